"""Picks up after a crash: sends the groups that were open, and finds a record that kills its process.

After a crash, tasks are noted on disk before they start. One that was in flight at two crashes, with no
progress between them, runs a record at a time, each marked first.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from hinny.engine.calls import Caller
from hinny.engine.control import POLL, Control
from hinny.engine.desk import Desk
from hinny.engine.groups import GroupCall, GroupRun, Outcome, read_parts
from hinny.engine.inbox import Inbox
from hinny.engine.runners import Finished
from hinny.engine.stage import StageRun, Task
from hinny.engine.steps import StepRun
from hinny.model.errors import BadRecord, OutcomeUnknown
from hinny.store.block import CALLING, RESOLVED, UNVISITED, Block
from hinny.store.instance import StoredGroup

_WARY_TASKS = 512
_DEATHS = 2


class ProcessDied(BadRecord):
    def __init__(self) -> None:
        super().__init__("The process died twice while it worked on this record alone.")


class Suspect(NamedTuple):
    block: int
    first: int
    last: int


def note_in_flight(desk: Desk, tasks: Mapping[int, Task]) -> None:
    if desk.wary or desk.has_noted_tasks:
        noted = (
            [Suspect(number, task.first, task.last) for number, task in tasks.items()] if desk.wary else []
        )
        desk.file.set_note("in flight", noted)
        desk.has_noted_tasks = bool(noted)


def after_crash(desk: Desk) -> None:
    """Notes which tasks are now suspects, for `run_suspects`."""
    file = desk.file
    desk.wary = _WARY_TASKS
    earlier = file.note("crash", {})
    tasks = [Suspect(*task) for task in file.note("in flight", [])]
    now = {str(task.block): len(file.block(task.block).stored.bodies) for task in tasks}
    now["all"] = sum(sum(counts[:3]) for counts in file.summary.step_counts)
    stuck = [task for task in tasks if any(earlier.get(key) == now[key] for key in ("all", str(task.block)))]
    if stuck:
        file.set_note("suspects", sorted(stuck))
    desk.mark.count_death()
    file.set_note("crash", now)
    file.set_note("in flight", [])


def _mark(desk: Desk, control: Control, what: list[Any]) -> int:
    """Notes on disk what runs next, and returns how often the process has died under it."""
    deaths = desk.mark.set(what)
    desk.commit(control)
    return deaths


# Records


def run_suspects(desk: Desk, control: Control, *, failed_only: bool) -> None:
    suspects = [Suspect(*task) for task in desk.file.note("suspects", [])]
    for block, step in ((each.block, n) for each in suspects for n in range(each.first, each.last + 1)):
        if control.ending or _run_singly(desk, control, block, Task(step, step, failed_only)):
            break
    if suspects:
        desk.mark.clear()
        desk.file.set_note("suspects", [])


def _run_singly(desk: Desk, control: Control, number: int, task: Task) -> bool:
    """Returns True once it has failed the record that is to blame."""
    block, step = desk.file.block(number), task.first
    for index in range(block.size):
        deaths = 0
        while block.rows[step][index] in (UNVISITED, CALLING) and RESOLVED[block.rows[step - 1][index]]:
            if control.ending or (task.failed_only and index not in block.failures):
                break
            # A record that runs in a worker can kill only that worker.
            if desk.runner(step) is desk.threads:
                deaths = _mark(desk, control, [number, step, index])
            if deaths >= _DEATHS:
                _blame(desk, control, block, task, index)
                return True
            finished = _run_one(desk, control, block, task._replace(only=index))
            desk.file.add_entry(finished.entry)
            block = finished.block or desk.file.block(number)
            deaths += finished.worker_died
    return False


def _run_one(desk: Desk, control: Control, block: Block, task: Task) -> Finished:
    results: Inbox[Finished] = Inbox()
    runner = desk.runner(task.first)
    runner.submit([block], task, control, results.put)
    while True:
        for finished in results.take(POLL):
            return finished
        runner.attend(control)
        desk.pulse(control)


def _blame(desk: Desk, control: Control, block: Block, task: Task, index: int) -> None:
    run = StepRun(StageRun(desk.shop, control, block, task), task.first)
    run.fail(index, ProcessDied())
    run.checkpoint()
    desk.file.add_entry(block.entry())


# Groups


def send_open_groups(desk: Desk, control: Control, *, failed_only: bool) -> None:
    """One at a time and in order, with the members and the id that they had."""
    groups = [
        group
        for group in sorted(desk.file.open_groups(), key=lambda group: (group.step, group.members))
        if not failed_only or desk.plan.step(group.step).accept_policy != "no_failures"
    ]
    for group in groups:
        if not control.ending:
            width = Caller.of(desk.shop, group.step).width
            desk.call(group.step, width, partial(_send_again, desk, control, group), control)
    if groups:
        desk.mark.clear()


def _send_again(desk: Desk, control: Control, group: StoredGroup) -> None:
    def report(outcomes: list[Outcome]) -> None:
        desk.settle(outcomes)
        desk.commit(control)

    run = GroupRun(desk.shop, control, group.step, desk.group_numbers, report)
    call = GroupCall(desk.shop, group, read_parts(desk.shop, group), maybe_sent=True)
    step = desk.plan.step(group.step)
    if step.sink and not step.timeout:
        # Connecting is slow and no record's doing, so it comes before the mark. The call reports errors.
        with suppress(Exception), desk.shop.sink(group.step):
            pass
    now = time.perf_counter()
    if group.marked:
        run.fail(
            call, OutcomeUnknown("The run ended during this call, which may or may not have happened."), now
        )
    # A receipt stands for the whole group, which therefore cannot be split or given up.
    elif _mark(desk, control, [group.id]) < _DEATHS or desk.shop.uses_receipts(group.step):
        run.send(call)
    elif call.size == 1:
        run.fail(call, ProcessDied(), now)
    else:
        for single in run.split(call, [[place] for place in range(call.size)]):
            if not control.ending:
                _send_again(desk, control, single.stored)
