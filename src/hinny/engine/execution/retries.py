"""Decides what follows an error: another attempt, a wait for the target, a failed record, or a halt."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from hinny.engine.execution import faults
from hinny.engine.execution.attempts import Attempts
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import POLL, Halt, Halted
from hinny.engine.execution.pools import drive
from hinny.masking.errors import as_sentence
from hinny.model.call import current_call
from hinny.model.errors import Misconfigured, OutcomeUnknown, Skip, Stop
from hinny.model.result import Status, Wait

log = logging.getLogger("hinny")
T = TypeVar("T")


class Failed(NamedTuple):
    error: BaseException


class Deferred(NamedTuple):
    """The error may be the target's fault, so the records stay pending until other calls have shown."""

    error: BaseException


class Doubt(NamedTuple):
    """What is told to the scheduler of a block or a group that has deferred calls."""

    step: int
    reason: str
    #: For a block: the numbers of those records, and whether it has others that the step has not tried.
    records: frozenset[int] = frozenset()
    has_untried: bool = False


#: The run is halted, and the call was given up with no outcome, so its records stay pending.
ABANDONED = object()


class Caller:
    """The rules of one step. All of its threads share it."""

    def __init__(self, context: WorkerContext, number: int) -> None:
        self._context, self._control, self._number = context, context.control, number
        self._step = step = context.steps[number]
        usual = 1 if step.aggregates else context.plan.max_concurrency
        #: The calls that this process may have under way.
        self.width = max(1, (step.concurrency or usual) // context.workers)
        self.attempts = Attempts(context, number, self.width)
        #: When the latest call that succeeded here began.
        self.succeeded_at = 0.0
        #: How many quick calls have given a flat dict. After a result that can change, it stays below 0.
        self.flat_results = 0.0
        #: The calls in a row whose outcome is unknown since the target failed: how many, since when, and why.
        self.unknown: tuple[int, float, str] | None = None
        self._lock = threading.Lock()
        self._next_turn = 0.0
        self._last_warning = -1e9

    @staticmethod
    def of(context: WorkerContext, number: int) -> Caller:
        return context.shared(("caller", number), lambda: Caller(context, number))

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine of the step to its end, from a worker thread. A plain step's never suspends."""
        return self._context.loop.run(coroutine) if self._step.is_async else drive(coroutine)

    async def call_with_retries(self, call: StepCall, error: BaseException | None = None) -> Any:
        """The step's result, `Failed`, `Deferred` or `ABANDONED`.

        `error` is that of an attempt already made.
        """
        current_call.set(call)
        step = self._step
        while error is None or (ending := await self.recover(call, error)) is None:
            if step.rate or self.unknown:
                await self._sleep(call, max(self._take_turn(step.rate), self._pause_after_unknown()))
                if self._control.halted:
                    return ABANDONED
            began = time.monotonic()
            try:
                result = await self.attempts.on_loop(call) if step.is_async else self.attempts.on_thread(call)
            except BaseException as caught:
                error = caught
            else:
                self.succeeded_at = max(self.succeeded_at, began)
                if call.outages:
                    self._context.waits.pop(self._number, None)
                return result
        return ending

    def fails_at_once(self, call: StepCall, error: BaseException) -> bool:
        """The usual failure, of which `recover` would say the same: bad data, in a call that used nothing."""
        step = self._step
        return call.is_plain and faults.is_bad_data(error) and not (step.retry or step.unavailable_on)

    async def recover(self, call: StepCall, error: BaseException) -> Any:
        """How the call ends; or None, once it is time for the next attempt."""
        final = self.final_error(call, error)
        is_outage = final is None and faults.is_outage(self._step, error)
        if final is error and not call.is_blamed and not call.sent and faults.is_doubtful(error):
            if not call.is_alone:
                call.mark(False)
                return Deferred(error)
            if self._time_left(call) > 0:
                final, is_outage = None, True
        if final is not None:
            if call.outages:
                self._context.waits.pop(self._number, None)
            return Failed(final)
        if not call.sent and isinstance(error, Exception | Halted):
            call.mark(False)
        await self._sleep(call, self._outage_pause(call, error) if is_outage else self._pause(call, error))
        if not self.outwait(call) and is_outage:
            self._halt(Status.INTERRUPTED, f"At {call.step}: a call timed out and has not returned.")
        if self._control.halted:
            return ABANDONED
        if call.overdue and not call.overdue.is_set():
            return Failed(self._unless_written(call, error))
        call.attempt += 1
        call.restore()
        return None

    def final_error(self, call: StepCall, error: BaseException) -> BaseException | None:
        """The error with which the call ends. None if it is to be made again, or if it halts the run."""
        if isinstance(error, Skip):
            return error
        step, is_outage = self._step, faults.is_outage(self._step, error)
        if not is_outage and faults.halts(error):
            return None
        if (call.sent or (step.at_most_once and not call.is_accept and faults.may_have_happened(error))) and (
            is_outage or isinstance(error, TimeoutError) or faults.is_doubtful(error)
        ):
            unknown = OutcomeUnknown(f"The call may or may not have happened. {as_sentence(error)}")
            unknown.__cause__ = error
            return unknown
        may_retry = call.may_retry and not call.is_accept and not call.sent
        if is_outage or (step.retry and may_retry and step.retry.allows(error, call.attempt - call.outages)):
            return None
        return self._unless_written(call, error)

    def _unless_written(self, call: StepCall, error: BaseException) -> BaseException:
        """Rows written under a group's receipts would be written again under another group's."""
        if error is call.cut_off and self._context.state(self._number).uses_receipts:
            return OutcomeUnknown(f"Its rows may or may not have been written. {as_sentence(error)}")
        return error

    def gravest(self, errors: Iterable[BaseException]) -> BaseException:
        """Of errors that are not final, the one that decides how to wait."""
        return max(errors, key=lambda error: (faults.halts(error), faults.is_outage(self._step, error)))

    # Waiting

    def _halt(self, status: Status, reason: str) -> None:
        self._control.halt(Halt(status, reason))

    def _pause(self, call: StepCall, error: BaseException) -> float:
        """The seconds until the next attempt, unless the error halts the run."""
        if isinstance(error, Stop):
            reason = call.shown(error).removeprefix("Stop").removeprefix(":")
            self._halt(Status.STOPPED, f"The step {call.step} stopped it{':' if reason else '.'}{reason}")
        elif faults.halts(error) and not isinstance(error, Halted):
            self._halt(Status.INTERRUPTED, f"At {call.step}: {call.shown(error)}")
        retry = self._step.retry
        return max(retry.wait(call.attempt - call.outages), faults.retry_after(error)) if retry else 0

    def _time_left(self, call: StepCall) -> float:
        call.outage_began = call.outage_began or time.monotonic()
        return call.outage_began + self._context.plan.outage_wait - time.monotonic()

    def _outage_pause(self, call: StepCall, error: BaseException) -> float:
        left, asked = self._time_left(call), faults.retry_after(error)
        call.outages += 1
        if left <= asked:
            self.give_up(call.shown(error))
        else:
            self.note_wait(call.shown(error), left)
        return max(asked, min(faults.outage_pause(call.outages), left))

    def note_ending(self, entries: Sequence[Any]) -> None:
        """Takes the answer or the error with which a call has ended, for each of its records."""
        if all(isinstance(each, OutcomeUnknown) and each.__cause__ for each in entries):
            count, since, _ = self.unknown or (0, time.monotonic(), "")
            self.unknown = count + 1, since, f"{count + 1} calls in a row may or may not have happened."
        elif self.unknown:
            self.unknown = None
            self._context.waits.pop(self._number, None)

    def _pause_after_unknown(self) -> float:
        """Or an outage would fail an at-most-once step's records as fast as they can be tried."""
        count, since, reason = self.unknown or (0, 0.0, "")
        if count < 2:
            return 0
        if (left := since + self._context.plan.outage_wait - time.monotonic()) <= 0:
            self.give_up(reason)
        else:
            self.note_wait(reason, left)
        return min(0.05 * 2.0 ** min(count, 10), left)

    def give_up(self, reason: str) -> None:
        self._halt(Status.INTERRUPTED, f"The target of {self._step.name} is unavailable. {reason}")

    def note_wait(self, reason: str, left: float) -> None:
        waits, name = self._context.waits, self._step.name
        waits[self._number] = waits.get(self._number, Wait(name, time.time(), ""))._replace(reason=reason)
        if (now := time.monotonic()) - self._last_warning > 30:
            self._last_warning = now
            log.warning("%s is waiting up to %.0f s for its target. %s", name, left, reason)

    def outwait(self, call: StepCall) -> bool:
        """Waits a while for an attempt that timed out. False if it is still running."""
        deadline = time.monotonic() + max(10, 10 * (self._step.timeout or 0))
        while call.overdue and not call.overdue.wait(POLL):
            if self._control.halted or time.monotonic() > deadline:
                return False
        return True

    def _take_turn(self, rate: float | None) -> float:
        if not rate:
            return 0
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + 1 / rate
        return turn - now

    async def _sleep(self, call: StepCall, seconds: float) -> None:
        if self._step.is_async and not call.is_accept:
            await self._control.sleep_on_loop(seconds)
        else:
            self._control.sleep(seconds)


class _Errand(StepCall):
    is_alone = True

    def __init__(self, context: WorkerContext, number: int, work: Callable[[], Any]) -> None:
        super().__init__(context, number)
        self._work = work

    def bind(self) -> Callable[..., Any]:
        return self._work


def call_sink(context: WorkerContext, step: int, work: Callable[[], T]) -> T:
    """For work with a sink's target that writes no record. It waits out an outage, and may be repeated."""
    result = drive(Caller.of(context, step).call_with_retries(call := _Errand(context, step, work)))
    if result is ABANDONED:
        raise Halted
    if type(result) is Failed:
        raise Misconfigured(f"At {call.step}: {as_sentence(result.error)}")
    answer: T = result
    return answer
