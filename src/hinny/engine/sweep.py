"""Takes every block through a run of steps: hands out tasks, forms groups, and stores what comes back."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from hinny.engine.control import Control, Ending
from hinny.engine.desk import CACHE_BYTES, COMMIT_EVERY, Desk
from hinny.engine.gates import Gate, Judged, Returned
from hinny.engine.inbox import Inbox
from hinny.engine.recovery import Suspect, note_in_flight
from hinny.engine.runners import Finished, Runner
from hinny.engine.stage import StageRun, Task, lane_key
from hinny.model.result import Status
from hinny.store.block import Block

#: Blocks queued for each one being worked on, so that workers do not wait for the coordinator.
_AHEAD = 8
_INLINE_IN_A_TURN = 32
_NO_ENTRY = 2


def cut(desk: Desk, steps: range, *, failed_only: bool) -> list[Task]:
    """A stage ends at an aggregator, around a step with its own concurrency, and at a change of process."""
    tasks: list[Task] = []
    for number in steps:
        step, joins = desk.plan.step(number), False
        if tasks and not desk.plan.step(number - 1).aggregates:
            joins = (step.aggregates and not step.accept) or (
                not desk.plan.step(number - 1).concurrency
                and (step.aggregates or not step.concurrency)
                and desk.runner(number) is desk.runner(number - 1)
            )
        tasks.append(Task(tasks.pop().first if joins else number, number, failed_only))
    return tasks


class Sweep:
    """Only the last of `steps` may be a streaming one, and its records are left waiting.

    With `failed_only`, only failed records move, so that they reach the failure steps.
    """

    def __init__(self, desk: Desk, control: Control, steps: range, *, failed_only: bool) -> None:
        self._desk, self._control, self._file, self._failed_only = desk, control, desk.file, failed_only
        self._tasks = cut(desk, steps, failed_only=failed_only)
        self._stage_of = {task: stage for stage, task in enumerate(self._tasks)}
        self._events: Inbox[Any] = Inbox()
        self._gates = {
            stage: Gate(desk, control, task.last, 2 * stage + 1, self._events, failed_only=failed_only)
            for stage, task in enumerate(self._tasks)
            if desk.plan.step(task.last).kind == "aggregator"
        }
        self._done = 2 * len(self._tasks)
        self._place_at = [self._place(position) for position in range(2 * len(desk.plan.steps) + 3)]
        #: For each block, twice its stage, plus 1 if it waits at that stage's gate.
        self._places = self._read_places()
        #: The same for the blocks that can be handed out, and 255 for the others.
        self._ready = self._places.copy()
        self._ready_count = [self._ready.count(2 * stage) for stage in range(len(self._tasks))]
        self._first_ready = [0] * len(self._tasks)
        self._out: dict[int, Task] = {}
        self._lanes = [(desk.runner(task.first), lane_key(desk.plan, task)) for task in self._tasks]
        self._out_by_lane: Counter[object] = Counter()
        self._block_weight = 1
        self._deaths: Counter[int] = Counter()
        #: The tasks under which a worker died again and again.
        self.suspects: list[Suspect] = []

    def _place(self, position: int) -> int:
        for stage, task in enumerate(self._tasks):
            if position <= 2 * task.last:
                return 2 * stage
            if position == 2 * task.last + 1 and stage in self._gates:
                return 2 * stage + 1
        return self._done

    def _read_places(self) -> bytearray:
        untouched = self._done if self._failed_only else self._place_at[_NO_ENTRY]
        places = bytearray([untouched]) * self._file.summary.blocks
        for number, position, failed in self._file.progress():
            if not self._failed_only:
                places[number] = self._place_at[position]
            elif failed:
                places[number] = 0
        return places

    def run(self) -> None:
        busy = True
        while busy or self._in_flight():
            try:
                self._receive(wait=not busy)
                busy = not self._control.ending and self._hand_out()
                self._commit_if_due(busy)
                self._desk.pulse(self._control)
            except Exception as error:
                # The calls under way still finish.
                self._control.interrupt(error)
                busy = False
        self._desk.forget_blocks()

    def _in_flight(self) -> bool:
        return bool(self._out) or any(gate.sent for gate in self._gates.values())

    # Handing out

    def _hand_out(self) -> bool:
        """Later stages go first, so that blocks leave memory. Returns whether there is more to do at once."""
        busy = paused = False
        for stage in reversed(range(len(self._tasks))):
            if gate := self._gates.get(stage):
                is_behind = gate.collect(self._places)
                busy, paused = busy or is_behind, paused or is_behind or gate.is_full
            if self._ready_count[stage] and not paused:
                busy |= self._start(stage)
        return busy

    def _start(self, stage: int) -> bool:
        task, lane = self._tasks[stage], self._lanes[stage]
        runner = lane[0]
        room = self._room(runner, task, self._out_by_lane[lane])
        if self._admits_only(task):
            room = _INLINE_IN_A_TURN
        blocks = self._desk.take(self._next_ready(stage, room))
        given = []
        for block in blocks:
            self._block_weight = block.weight
            if self._needs_no_call(block, task):
                self._move(block, 2 * stage)
            else:
                given.append(block)
        if given:
            self._out.update((block.number, task) for block in given)
            self._out_by_lane[lane] += len(given)
            self._submit(runner, given, task)
        return len(given) < len(blocks)

    def _room(self, runner: Runner, task: Task, out: int) -> int:
        width = runner.width(task)
        if self._desk.wary or self._block_weight == 1:
            return width - out
        most = max(width, min(width * _AHEAD, width + 64, CACHE_BYTES // self._block_weight))
        # Several at a time, since each read of the file hands the GIL over.
        return most - out if out <= max(width, most // 2) else 0

    def _submit(self, runner: Runner, blocks: list[Block], task: Task) -> None:
        try:
            if self._desk.wary:
                self._desk.wary = max(0, self._desk.wary - len(blocks))
                self._commit()
            runner.submit(blocks, task, self._control, self._events.put)
        except Exception:
            for block in blocks:
                self._events.put(Finished(block.number, task))
            raise

    def _next_ready(self, stage: int, most: int) -> list[int]:
        numbers = []
        for _ in range(min(most, self._ready_count[stage])):
            number = self._first_ready[stage] = self._ready.index(2 * stage, self._first_ready[stage])
            self._ready[number] = 255
            numbers.append(number)
        self._ready_count[stage] -= len(numbers)
        return numbers

    def _make_ready(self, number: int, stage: int) -> None:
        self._ready[number] = 2 * stage
        self._ready_count[stage] += 1
        self._first_ready[stage] = min(self._first_ready[stage], number)

    def _admits_only(self, task: Task) -> bool:
        step = self._desk.plan.step(task.first)
        return step.aggregates and not step.accept

    def _needs_no_call(self, block: Block, task: Task) -> bool:
        for step in self._desk.plan.steps[task.first - 1 : task.last]:
            passes_by = step.accept_policy == "only_failures" and not block.failures
            if not passes_by and (step.accept or not step.aggregates):
                return False
        return True

    # Receiving

    def _receive(self, *, wait: bool) -> None:
        for runner in (self._desk.threads, self._desk.workers):
            if runner:
                runner.attend(self._control)
        for event in self._events.take(COMMIT_EVERY / 2 if wait else 0):
            self._handle(event)

    def _handle(self, event: Finished | Judged | Returned) -> None:
        if isinstance(event, Finished):
            self._finished(event)
        elif isinstance(event, Returned):
            event.gate.returned(event.weights)
        else:
            self._desk.settle(event.outcomes, lambda block: self._move(block, event.gate.place))
            if event.stored:
                self._commit()
                event.stored.set()

    def _finished(self, event: Finished) -> None:
        stage = self._stage_of[self._out.pop(event.number)]
        self._out_by_lane[self._lanes[stage]] -= 1
        self._file.add_entry(event.entry)
        if event.block is None:
            self._make_ready(event.number, stage)
        elif not self._control.ending:
            self._move(event.block, 2 * stage + 1)
        if event.worker_died:
            self._deaths[event.number] += 1
            if self._deaths[event.number] >= 2:
                self.suspects.append(Suspect(event.number, event.task.first, event.task.last))
                self._control.halt(Ending(Status.RUNNING))

    def _move(self, block: Block, place: int) -> None:
        """Takes a block on from a place, as far as it goes with no call, and adds its entry."""
        while place < self._done:
            stage, past_steps = divmod(place, 2)
            if past_steps:
                if stage in self._gates and self._gates[stage].waiting(block):
                    break
            elif self._needs_no_call(block, self._tasks[stage]):
                StageRun(self._desk.shop, self._control, block, self._tasks[stage]).visit()
            else:
                self._make_ready(block.number, stage)
                break
            place += 1
        self._file.add_entry(block.entry())
        self._places[block.number] = place
        if place < self._done:
            self._desk.keep(block)

    # Committing

    def _commit_if_due(self, busy: bool) -> None:
        gates = [] if self._control.ending else [gate for gate in self._gates.values() if gate.formed]
        if not (gates or self._file.is_dirty):
            return
        since = time.monotonic() - self._desk.committed_at
        starving = any(gate.sent < gate.width for gate in gates)
        if (
            since >= COMMIT_EVERY
            or (starving and (since >= 5 * self._desk.commit_took or not (busy or self._out)))
            or (self._desk.wary and not busy)
        ):
            self._commit()

    def _commit(self) -> None:
        note_in_flight(self._desk, self._out)
        self._desk.commit(self._control)
        if not self._control.ending:
            for gate in self._gates.values():
                gate.release()
