"""Takes the records of one block through one step."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from hinny.engine.calls import ABANDONED, Caller, Failed, Halt, StepCall
from hinny.engine.control import Ending
from hinny.engine.failures import message_of
from hinny.engine.pools import drive
from hinny.engine.snapshots import Snapshot
from hinny.model.call import current_call
from hinny.model.errors import Misconfigured, Skip
from hinny.model.record import Record
from hinny.model.result import Status
from hinny.model.source import Chunk
from hinny.store.block import CALLING, SUCCESSFUL, TURNED_AWAY, UNVISITED, Failure

if TYPE_CHECKING:
    from hinny.engine.stage import StageRun

T = TypeVar("T")
SAVE_EVERY = 0.25


class RecordCall(StepCall):
    _record: Record | None = None

    def __init__(self, run: StepRun, index: int) -> None:
        self.run = run
        self.index = index
        self.shop = run.shop
        self.step = run.step.name

    @property
    def record(self) -> Record:
        if self._record is None:
            self._record = self.run.record(self.index)
            self._record.attempt = self.attempt
            self.run.plain_so_far = False
        return self._record

    def bind(self) -> Callable[..., Any]:
        function = self.run.step.function
        assert function
        if function.takes_record:
            return partial(function.fn, self.run.payloads[self.index], record=self.record)
        if self.run.step.timeout:
            # Built now, since the call may still ask for it once the block has moved on.
            _ = self.record
        return partial(function.fn, self.run.payloads[self.index])

    def restore(self) -> None:
        self.run.stage.restore(self.index)
        self._record = None

    def holders(self) -> list[Any]:
        return self.run.holders(self.index)

    def store_mark(self, marked: bool) -> None:
        self.run.mark(self.index, marked)


class AcceptCall(RecordCall):
    """An `accept` is asked once, but waits out an outage as its step does."""

    may_retry = False
    is_accept = True

    def bind(self) -> Callable[..., Any]:
        accept = self.run.step.accept
        assert accept
        given = {name: self.resource(opener) for name, opener in accept.resources}
        if accept.takes_record:
            given["record"] = self.record
        return partial(accept.fn, self.run.payloads[self.index], **given)


class StepRun:
    """Calls only note their outcomes, on any thread and with no lock. `checkpoint` puts them in the block."""

    def __init__(self, stage: StageRun, number: int) -> None:
        self.stage = stage
        self.number = number
        self.shop, self.control, self.block = stage.shop, stage.control, stage.block
        self.caller = Caller.of(self.shop, number)
        self.step = self.caller.step
        self.payloads, self.vars = stage.live
        #: No call has yet asked for its record, made a mark or raised.
        self.plain_so_far = True
        self._succeeded: list[int] = []
        self._turned_away: list[int] = []
        self._ended: list[tuple[int, str]] = []
        self._failed: list[tuple[int, Failure, str]] = []
        self._abandoned: list[int] = []
        self._attempts: dict[int, int] = {}
        self._inputs: tuple[Chunk, dict[int, Any]] | None = None
        self._todo: list[int] = []
        self._since = time.perf_counter()
        self._tick = -1 if self.control.ending else self.control.tick

    def run(self, todo: list[int]) -> None:
        step, self._todo = self.step, todo
        if step.aggregates:
            admitted = list(self._accepted(todo))
            self.checkpoint()
            self.stage.admit(self.number, admitted)
            return
        if step.concurrency:
            self._run_side_by_side(todo)
        elif step.is_async or step.rate or step.timeout or step.at_most_once:
            self.caller.finish(self._run_with_care(todo))
        else:
            self._run_directly(todo)
        self.checkpoint()

    def _run_directly(self, todo: list[int]) -> None:
        """The usual case, and the engine's innermost loop."""
        function = self.step.function
        assert function
        if self.step.accept or self.step.kind == "filter" or function.takes_record or function.resources:
            for index in self._accepted(todo):
                call = RecordCall(self, index)
                current_call.set(call)
                try:
                    result = self.caller.invoke(call.bind())
                except BaseException as error:
                    result = self._after_error(call, error)
                self._settle(call, result)
            return
        fn, payloads, control, succeeded = function.fn, self.payloads, self.control, self._succeeded.append
        call = self._new_call()
        for index in todo:
            if control.tick != self._tick and not self._look_up():
                return
            call.index = index
            try:
                result = fn(payloads[index])
            except BaseException as error:
                self.caller.renew_after(error)
                result, self.plain_so_far = self._after_error(call, error), False
            if self.plain_so_far:
                if result is not None:
                    payloads[index] = result
                succeeded(index)
            else:
                self._settle(call, result)
                call = self._new_call()

    def _new_call(self) -> RecordCall:
        """One call object serves record after record, until a call has made use of it."""
        call = RecordCall(self, 0)
        current_call.set(call)
        self.plain_so_far = True
        return call

    def _after_error(self, call: RecordCall, error: BaseException) -> Any:
        if (final := self.caller.final_error(call, error)) is not None:
            return Failed(final)
        return drive(self.caller.persist(call, self.control, error))

    async def _run_with_care(self, todo: list[int]) -> None:
        for index in self._accepted(todo):
            call = RecordCall(self, index)
            self._settle(call, await self.caller.persist(call, self.control))

    def _run_side_by_side(self, todo: list[int]) -> None:
        left = list(self._accepted(todo))
        finished = threading.Event()

        async def visit(index: int) -> None:
            try:
                if not self.control.ending:
                    call = RecordCall(self, index)
                    self._settle(call, await self.caller.persist(call, self.control))
            except Exception as error:
                self.control.interrupt(error)
            left.pop()
            if not left:
                finished.set()

        key, width, indices = ("calls", self.number), self.caller.width, left.copy()
        if self.step.is_async:
            self.shop.loop_pool(key, width).submit([partial(visit, index) for index in indices])
        else:
            pool = self.shop.pool(key, width)
            for index in indices:
                pool.submit(partial(_drive, visit, index))
        while indices and not finished.wait(SAVE_EVERY):
            self._look_up()

    def _look_up(self) -> bool:
        """Saves the progress of a slow block. False once the run is halted."""
        self._tick = self.control.tick
        if self.control.ending:
            self._tick = -1
            return False
        if self.shop.file and time.perf_counter() - self._since >= SAVE_EVERY / 2:
            self._store_progress()
        return True

    def _store_progress(self) -> None:
        with self.stage.lock:
            self.checkpoint()
            self.stage.store_progress()

    def _accepted(self, todo: list[int]) -> Iterator[int]:
        control = self.control
        for index in todo:
            if control.tick != self._tick and not self._look_up():
                return
            if not self.step.accept or self._accepts(index):
                yield index

    def _accepts(self, index: int) -> bool:
        call = AcceptCall(self, index)
        current_call.set(call)
        while True:
            try:
                if _not_a_coroutine(call.bind()()):
                    return True
                self._turned_away.append(index)
                return False
            except BaseException as error:
                self.caller.renew_after(error)
                if (verdict := drive(self.caller.recover(call, self.control, error))) is not None:
                    self._settle(call, verdict)
                    return False

    # Outcomes

    def _settle(self, call: RecordCall, result: Any) -> None:
        index = call.index
        if call.attempt > 1:
            self._attempts[index] = call.attempt
        if result is ABANDONED:
            self._abandoned.append(index)
        elif type(result) is Failed and not isinstance(result.error, Skip):
            self.fail(index, result.error)
        else:
            if record := call._record:
                self.payloads[index], self.vars[index] = record.payload, record.vars
                if self.shop.are_initial(record.vars):
                    del self.vars[index]
            self._succeed(index, result)
        if call.is_marked and result is not ABANDONED:
            self._store_progress()

    def _succeed(self, index: int, result: Any) -> None:
        if type(result) is Failed:
            self._ended.append((index, message_of(result.error)))
            return
        if self.step.kind == "filter":
            try:
                if not _not_a_coroutine(result):
                    self._ended.append((index, ""))
                    return
            except Misconfigured as error:
                self._give_up(index, error)
                return
            except Exception as error:
                self.fail(index, error)
                return
        elif result is not None:
            self.payloads[index] = result
        self._succeeded.append(index)

    def _give_up(self, index: int, error: Misconfigured) -> None:
        self._abandoned.append(index)
        self.control.interrupt(Misconfigured(f"At {self.step.name}: {error}"))

    def holders(self, index: int) -> list[Any]:
        return [
            self.payloads.get(index),
            self.vars.get(index),
            self.block.values([index], entering=1)[0][index],
        ]

    def fail(self, index: int, error: BaseException) -> None:
        block, holders = self.block, partial(self.holders, index)
        described = self.shop.describer.describe(
            error, self.number, self.step.name, block.first + index, holders
        )
        self._failed.append((index, *described))
        if index not in block.failures:
            self.control.count_failures(1)

    def checkpoint(self) -> None:
        stage, block, number = self.stage, self.block, self.number
        with stage.lock:
            succeeded, ended = _take(self._succeeded), dict(_take(self._ended))
            if kept := succeeded + list(ended):
                audit = self.shop.plan.audit_payloads
                is_last = number + self.shop.plan.step(stage.task.last).aggregates == stage.task.last
                snapshot = Snapshot(number + 1, kept, stage.live, encode=is_last or audit)
                block.set(number, succeeded, SUCCESSFUL)
                for index, error in snapshot.unstorable.items():
                    ended.pop(index, None)
                    try:
                        _not_a_coroutine(self.payloads[index])
                        self.fail(index, error)
                    except Misconfigured as mistake:
                        block.rows[number][index] = UNVISITED
                        self._give_up(index, mistake)
                for index in ended:
                    block.end(number, index)
                stage.unsaved.update(dict.fromkeys(snapshot.indices, snapshot))
                if audit:
                    stage.save(snapshot.indices)
            block.set(number, _take(self._turned_away), TURNED_AWAY)
            spoiled = _take(self._abandoned)
            for index, failure, example in _take(self._failed):
                block.fail(index, failure, example)
                spoiled.append(index)
            if spoiled:
                stage.save(spoiled)
                for index in spoiled:
                    stage.forget(index)
            now = time.perf_counter()
            notes = {index: reason for index, reason in ended.items() if reason}
            block.visited(number, now - self._since, self._attempts.copy(), notes)
            self._since = now

    def mark(self, index: int, marked: bool) -> None:
        file = self.shop.file
        if file is None:
            self.control.halt(Ending(Status.RUNNING, local_step=self.number))
            raise Halt
        self.plain_so_far = False
        with self.stage.lock:
            self.block.rows[self.number][index] = CALLING if marked else UNVISITED
            self._store_progress()
        if marked:
            file.commit()

    def record(self, index: int) -> Record:
        with self.stage.lock:
            if self._inputs is None:
                self._inputs = self.block.chunk(), self.block.values(self._todo, entering=1)[0]
        chunk, inputs = self._inputs
        payload, variables = self.payloads[index], self.vars.get(index)
        return self.shop.record(self.block, chunk, index, self.number, payload, inputs[index], variables)


def _not_a_coroutine(result: Any) -> Any:
    if isinstance(result, CoroutineType):
        result.close()
        raise Misconfigured("A plain function returned a coroutine. Make the step `async def`, and await it.")
    return result


def _drive(visit: Callable[[int], Any], index: int) -> None:
    drive(visit(index))


def _take(items: list[T]) -> list[T]:
    """Empties a list to which other threads may be appending."""
    taken = items[:]
    del items[: len(taken)]
    return taken
