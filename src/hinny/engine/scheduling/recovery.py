"""Picks up after a crash: sends the groups that were open, and finds a record that kills its process.

After a crash, tasks are noted on disk before they start. One that was in flight at two crashes, with no
progress between them, runs a record at a time, each noted first.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from hinny.engine.execution import groups
from hinny.engine.execution.control import POLL
from hinny.engine.execution.groups import GroupCall, Outcome
from hinny.engine.execution.stage import Scope, Task, fail_records
from hinny.engine.runners.runner import Finished
from hinny.engine.scheduling.coordinator import Coordinator
from hinny.engine.scheduling.grouper import input_order
from hinny.engine.scheduling.inbox import Inbox
from hinny.model.errors import BadRecord
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import MARKED, RESOLVED, UNVISITED, among
from hinny.store.log import InstanceLog

JOURNALLED_TASKS = 512
_DEATHS = 2
_UNFINISHED = among(UNVISITED, MARKED)


class ProcessDied(BadRecord):
    def __init__(self) -> None:
        super().__init__("The process died twice while it worked on this record alone.")


def note_crash(log: InstanceLog) -> None:
    """Works out which tasks are now suspects."""
    recovery = log.summary.recovery
    entries = {str(task.block): len(log.block(task.block).stored.bodies) for task in recovery.in_flight}
    outcomes = sum(step.successful + step.failed + step.filtered for step in log.summary.steps)
    stuck = [
        task
        for task in recovery.in_flight
        if outcomes == recovery.outcomes or recovery.entries.get(str(task.block)) == entries[str(task.block)]
    ]
    recovery.suspects = sorted(stuck) or recovery.suspects
    recovery.deaths, recovery.is_calling = recovery.deaths + recovery.is_calling, False
    recovery.entries, recovery.outcomes, recovery.in_flight = entries, outcomes, []


def _runs_alone(coordinator: Coordinator, what: str | None) -> int:
    """Notes on disk what runs next, and returns how often the process has died under it."""
    recovery = coordinator.log.summary.recovery
    recovery.deaths = recovery.deaths if what == recovery.alone else 0
    recovery.alone, recovery.is_calling = what, what is not None
    coordinator.committer.commit()
    return recovery.deaths


# Records


def run_suspects(coordinator: Coordinator, scope: Scope) -> None:
    recovery = coordinator.log.summary.recovery
    if not recovery.suspects:
        return
    steps = ((block, step) for block, first, last in recovery.suspects for step in range(first, last + 1))
    for number, step in steps:
        is_found = step in coordinator.context.steps and _run_singly(coordinator, number, step, scope)
        if recovery.is_calling:
            # At once, or a death during whatever comes next would count against the last record.
            _runs_alone(coordinator, None)
        if is_found or coordinator.control.halted:
            break
    recovery.suspects = []


def _run_singly(coordinator: Coordinator, number: int, step: int, scope: Scope) -> bool:
    """Returns True once it has failed the record that is to blame."""
    log, block = coordinator.log, coordinator.log.block(number)
    due = block.having(step, _UNFINISHED) & block.having(step - 1, RESOLVED) & scope.of(block)
    for position in selections.positions(due):
        deaths, record = 0, block.first + position
        while _UNFINISHED[block.outcomes[step][position]] and not coordinator.control.halted:
            # A record that runs in a worker can kill only that worker.
            if coordinator.runner(step) is coordinator.threads:
                deaths = _runs_alone(coordinator, f"record {record} at {step}")
            if deaths >= _DEATHS:
                fail_records(coordinator.context, block, step, selections.of([position]), ProcessDied())
                log.add_entry(block.entry())
                return True
            finished = _run_one(
                coordinator, block, Task(step, step, scope._replace(records=range(record, record + 1)))
            )
            log.add_entry(finished.entry)
            if finished.doubt:
                return False
            block, deaths = finished.block or log.block(number), deaths + finished.worker_died
    return False


def _run_one(coordinator: Coordinator, block: Block, task: Task) -> Finished:
    inbox, results, runner = Inbox(), list[Finished](), coordinator.runner(task.first)
    runner.submit(
        [block], task, lambda finished, can_wait=False: inbox.put(partial(results.append, finished))
    )
    while not results:
        inbox.serve(POLL)
        runner.attend()
        coordinator.tick()
    return results[0]


# Groups


def send_open_groups(coordinator: Coordinator, scope: Scope) -> None:
    """One at a time and in order, with the members and the id that they had. A doubt leaves the rest open."""
    context = coordinator.context
    for step, definition in context.steps.items():
        if scope.failed_only and definition.accept_policy == "no_failures":
            continue
        left_open = sorted(
            (each for each in coordinator.log.open_groups() if each.step == step), key=input_order
        )
        todo = [GroupCall(context, group, maybe_sent=True) for group in reversed(left_open)]
        while todo and not context.control.halted and (outcome := _send_again(coordinator, todo.pop())):
            children = coordinator.settle([outcome], lambda block: coordinator.log.add_entry(block.entry()))
            todo += children[::-1]
            _runs_alone(coordinator, None)


def _send_again(coordinator: Coordinator, call: GroupCall) -> Outcome | None:
    context, step = coordinator.context, call.number

    def connect() -> None:
        with suppress(Exception), context.sink(step):
            pass

    if context.steps[step].sink and not context.steps[step].timeout:
        # Connecting is slow and no record's doing, so it comes first. The call reports its errors.
        coordinator.call(step, connect)
    # A receipt stands for the whole group, which therefore cannot be split or given up.
    is_suspect = _runs_alone(coordinator, f"group {call.stored.id}") >= _DEATHS
    if is_suspect and not (call.stored.marked or context.state(step).uses_receipts):
        singles = [range(place, place + 1) for place in range(call.size)]
        return groups.fail(call, ProcessDied()) if call.size == 1 else groups.split(call, singles)
    sent = coordinator.call(step, partial(groups.send, call))
    coordinator.log.summary.recovery.is_calling = False
    return sent if isinstance(sent, Outcome) else None
