"""Takes every block through a run of steps: hands out tasks, has groups formed, and stores the results."""

from __future__ import annotations

from collections import Counter
from functools import partial

from hinny.engine.execution.control import Restart
from hinny.engine.execution.stage import Scope, StageRun, Task, lane
from hinny.engine.runners.runner import Finished
from hinny.engine.scheduling.committer import COMMIT_EVERY
from hinny.engine.scheduling.coordinator import Coordinator
from hinny.engine.scheduling.doubts import Doubts, Turn
from hinny.engine.scheduling.grouper import Grouper
from hinny.engine.scheduling.inbox import Inbox
from hinny.store.block import Block
from hinny.store.entries import Position
from hinny.store.summary import Suspect

# Where a block stands with respect to one stage.
_BEFORE, _READY, _OUT, _IN_DOUBT, _WAITING, _PAST = range(6)
#: Blocks queued for each one being worked on, so that workers do not wait for the coordinator.
_AHEAD = 12
#: Blocks that the coordinator moves itself before it looks at its inbox again.
_IN_A_TURN = 64


def cut(coordinator: Coordinator, numbers: range, scope: Scope) -> list[Task]:
    """A stage ends at an aggregator, around a step with its own concurrency, and at a change of process."""
    tasks: list[Task] = []
    for number in numbers:
        step = coordinator.context.steps[number]
        before = coordinator.context.steps.get(number - 1)
        joins = False
        if tasks and before and not before.aggregates:
            joins = (step.aggregates and not step.accept) or (
                not before.concurrency
                and (step.aggregates or not step.concurrency)
                and coordinator.runner(number) is coordinator.runner(number - 1)
            )
        tasks.append(Task(tasks.pop().first if joins else number, number, scope))
    return tasks


class _Stage:
    """Steps that one thread takes a block through at one go, and where each block stands there."""

    def __init__(self, coordinator: Coordinator, task: Task) -> None:
        context = coordinator.context
        self.task, self.runner = task, coordinator.runner(task.first)
        self.lane = self.runner, lane(context, task)
        steps = [context.steps[number] for number in range(task.first, task.last + 1)]
        called = [step for step in steps if step.accept or not step.aggregates]
        #: Whether it calls the user's code for any block, and for one that has no failed record.
        self.calls_any = bool(called)
        self.calls_all = any(step.accept_policy != "only_failures" for step in called)
        self.states = bytearray()
        self.ready = self.out = 0
        #: No block before the first is ready, and the grouper has had all before the second.
        self.first_ready = self.grouped = 0
        self.grouper: Grouper | None = None
        self.doubts = Doubts(context)

    def state_at(self, position: Position) -> int:
        if position.step > self.task.last or position == (self.task.last, True):
            return _WAITING if self.grouper and position.step == self.task.last else _PAST
        return _READY if position.step >= self.task.first else _BEFORE

    def make_ready(self, number: int) -> None:
        self.states[number] = _READY
        self.ready += 1
        self.first_ready = min(self.first_ready, number)

    def take_ready(self, most: int) -> list[int]:
        numbers = []
        for _ in range(min(most, self.ready)):
            self.first_ready = self.states.index(_READY, self.first_ready)
            self.states[self.first_ready] = _OUT
            numbers.append(self.first_ready)
        self.ready -= len(numbers)
        return numbers


class Scheduler:
    """It belongs to the coordinator.

    Only the last of its steps may be a streaming one, whose records then wait.
    """

    def __init__(self, coordinator: Coordinator, numbers: range, scope: Scope) -> None:
        self._coordinator, self._context, self._log = coordinator, coordinator.context, coordinator.log
        self._control, self._cache, self._inbox = coordinator.control, coordinator.cache, Inbox()
        self._stages = [_Stage(coordinator, task) for task in cut(coordinator, numbers, scope)]
        for index, stage in enumerate(self._stages):
            if self._context.steps[stage.task.last].kind == "aggregator":
                move = partial(self._move, index=index, past_steps=True)
                stage.grouper = Grouper(coordinator, stage.task.last, scope, self._inbox, move)
        self._groupers = [stage.grouper for stage in self._stages if stage.grouper]
        self._place_blocks(numbers, scope)
        self._out: dict[int, Task] = {}
        self._out_by_lane = Counter[object]()
        self._block_weight = 0
        self._deaths = Counter[int]()

    def _place_blocks(self, numbers: range, scope: Scope) -> None:
        """From the log, so that a new run and one that goes on after a crash begin alike."""
        start, done, count = Position(numbers.start), Position(numbers.stop), self._log.summary.blocks
        positions = [done if scope.failed_only else start] * count
        for number, position, failed in self._log.progress():
            if failed or not scope.failed_only:
                positions[number] = start if scope.failed_only else max(position, start)
        if scope.records is not None:
            beyond = self._log.block_of(scope.records[-1]) + 1
            positions[beyond:] = [done] * (count - beyond)
        for stage in self._stages:
            states = {position: stage.state_at(position) for position in set(positions)}
            stage.states = bytearray(map(states.__getitem__, positions))
            stage.ready = stage.states.count(_READY)

    def run(self) -> None:
        busy = True
        while busy or self._out or any(each.out for each in self._groupers) or self._has_work():
            try:
                for runner in (self._coordinator.threads, self._coordinator.workers):
                    if runner:
                        runner.attend()
                self._inbox.serve(0 if busy else COMMIT_EVERY / 2)
                busy = not self._control.halted and self._hand_out()
                self._commit_if_due(busy)
                self._coordinator.tick()
            except Exception as error:
                # The calls under way still finish.
                self._control.interrupt(error)
                busy = False
        for grouper in self._groupers:
            grouper.dissolve()
        self._cache.clear()

    def _has_work(self) -> bool:
        stages, groupers = self._stages, self._groupers
        is_left = any(each.ready or each.doubts.waiting for each in stages) or any(
            it.has_work for it in groupers
        )
        return is_left and not self._control.halted

    # Handing out

    def _hand_out(self) -> bool:
        """Later stages go first, so that blocks leave memory. Returns whether there is more to do at once."""
        busy = paused = False
        for index, stage in reversed(list(enumerate(self._stages))):
            if grouper := stage.grouper:
                grouper.hand_out()
                is_behind = self._collect(stage, grouper)
                busy, paused = busy or is_behind, paused or is_behind or grouper.is_full
            if stage.doubts.waiting:
                self._try_one(index, stage)
            elif stage.ready and not paused:
                busy |= self._start(index, stage, stage.take_ready(self._room(stage)))
        return busy

    def _collect(self, stage: _Stage, grouper: Grouper) -> bool:
        """Gives the grouper the blocks that have arrived, in order.

        Returns whether it has given any that moved on.
        """
        states, taken = stage.states, 0
        while stage.grouped < len(states) and states[stage.grouped] >= _WAITING and not grouper.is_full:
            if states[stage.grouped] == _WAITING:
                if (taken := taken + 1) > _IN_A_TURN:
                    return True
                grouper.add(self._cache.take([stage.grouped])[0])
            stage.grouped += 1
        if stage.grouped == len(states):
            grouper.complete()
        return bool(taken) and stage.task.last in self._coordinator.superseded

    def _room(self, stage: _Stage) -> int:
        width, out = stage.runner.width(stage.task), self._out_by_lane[stage.lane]
        if not self._block_weight:
            return 1
        fitting = max(1, self._cache.most_bytes // self._block_weight)
        if not stage.calls_any:
            return min(_IN_A_TURN, fitting)
        if not lane(self._context, stage.task) and stage.runner is self._coordinator.threads:
            # A block in work takes many times its weight. But a step's own concurrency stands.
            width = min(width, 2 * fitting - 1)
        if self._coordinator.journal_tasks:
            return width - out
        most = max(width, min(width * _AHEAD, width + 64, fitting))
        # Several at a time, since each read of the log hands the GIL over.
        return most - out if out <= max(width, most // 2) else 0

    def _try_one(self, index: int, stage: _Stage) -> None:
        if stage.out:
            return
        turn = stage.doubts.next(
            has_new_one=bool(stage.ready), has_others=stage.ready > 0 or _BEFORE in stage.states
        )
        for number in turn if isinstance(turn, list) else stage.take_ready(turn is Turn.A_NEW_ONE):
            stage.states[number] = _OUT
            self._start(index, stage, [number])

    def _start(self, index: int, stage: _Stage, numbers: list[int]) -> bool:
        """Returns whether there may be more to hand out at once."""
        is_first, plain = not self._block_weight, []
        for block in self._cache.take(numbers):
            self._block_weight = block.weight
            doubts = stage.doubts
            if doubt := doubts.waiting.get(block.number) or doubts.blamed.get(block.number):
                self._submit(
                    index, [block], stage.task._replace(doubt=doubt, blames=block.number in doubts.blamed)
                )
            elif stage.calls_all or (stage.calls_any and block.failures):
                plain.append(block)
            else:
                self._move(block, index)
        if plain:
            self._submit(index, plain, stage.task)
        return is_first or len(plain) < len(numbers)

    def _submit(self, index: int, blocks: list[Block], task: Task) -> None:
        coordinator, stage = self._coordinator, self._stages[index]

        def post(finished: Finished, *, can_wait: bool = False) -> None:
            self._inbox.put(partial(self._finished, index, finished), can_wait=can_wait)

        self._out.update((block.number, task) for block in blocks)
        self._out_by_lane[stage.lane] += len(blocks)
        stage.out += len(blocks)
        try:
            if coordinator.journal_tasks:
                coordinator.journal_tasks = max(0, coordinator.journal_tasks - len(blocks))
                self._commit()
            stage.runner.submit(blocks, task, post)
        except Exception:
            for block in blocks:
                post(Finished(block.number, task))
            raise

    # Receiving

    def _finished(self, index: int, finished: Finished) -> None:
        number, task, block, entry, doubt, worker_died = finished
        stage = self._stages[index]
        del self._out[number]
        self._out_by_lane[stage.lane] -= 1
        stage.out -= 1
        self._log.add_entry(entry)
        if worker_died:
            self._deaths[number] += 1
            if self._deaths[number] >= 2:
                self._log.summary.recovery.suspects.append(Suspect(number, task.first, task.last))
                self._control.halt(Restart())
        if self._control.halted:
            return
        if doubt or task.doubt or stage.doubts.waiting:
            succeeded = {step for step, successful, *_ in entry.steps if successful > 0} if entry else set()
            for again in stage.doubts.note(number, doubt, succeeded):
                stage.make_ready(again)
        if block is None:
            stage.make_ready(number)
        elif doubt:
            stage.states[number] = _IN_DOUBT
        else:
            # The blocks that go out next will grow as this one has.
            self._block_weight = block.weight
            self._move(block, index, past_steps=True)

    def _move(self, block: Block, index: int, past_steps: bool = False) -> None:
        """Takes a block on as far as it goes with no call, and adds its entry."""
        for stage in self._stages[index:]:
            if not past_steps:
                if stage.calls_all or (stage.calls_any and block.failures):
                    stage.make_ready(block.number)
                    break
                StageRun(self._context, block, stage.task).run()
            past_steps = False
            if stage.grouper and stage.grouper.waiting(block):
                stage.states[block.number] = _WAITING
                break
            stage.states[block.number] = _PAST
        else:
            self._log.add_entry(block.entry())
            return
        self._log.add_entry(block.entry())
        self._cache.keep(block)

    # Committing

    def _commit_if_due(self, busy: bool) -> None:
        formed = [] if self._control.halted else [each for each in self._groupers if each.formed]
        if (formed or self._log.is_dirty) and (
            (self._coordinator.journal_tasks and not busy)
            or self._coordinator.committer.is_due(
                sink_is_idle=any(each.out < each.width for each in formed),
                coordinator_is_idle=not (busy or self._out),
            )
        ):
            self._commit()

    def _commit(self) -> None:
        noted = self._out if self._coordinator.journal_tasks else {}
        self._log.summary.recovery.in_flight = [
            Suspect(n, task.first, task.last) for n, task in noted.items()
        ]
        self._coordinator.committer.commit()
        for grouper in self._groupers:
            grouper.committed()
            if not self._control.halted:
                grouper.hand_out()
