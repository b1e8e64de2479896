"""Makes one call of a step, on a record or a group, with its rate, timeout, retries and outages."""

from __future__ import annotations

import errno
import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import copy_context
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from hinny.engine.control import POLL, Control, Ending, as_sentence, log
from hinny.engine.pools import drive
from hinny.engine.resources import CannotOpen
from hinny.engine.workshop import Phase, Workshop
from hinny.masking.redaction import redact_text
from hinny.model.call import current_call
from hinny.model.errors import Misconfigured, OutcomeUnknown, Skip, Stop, StoreError, Unavailable
from hinny.model.result import Status

T = TypeVar("T")

_LONGEST_OUTAGE_PAUSE = 5.0
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class Failed(NamedTuple):
    error: BaseException


#: The call was given up with no outcome, so its records stay pending.
ABANDONED = object()


class Halt(BaseException):
    """Unwinds the user's code once the run is halted."""


class StepCall(Phase):
    #: Calls made so far, the one under way included.
    attempt = 1
    #: Of those, the ones that an outage cut short.
    outages = 0
    outage_began = 0.0
    #: How many things this attempt has sent that must not be sent again.
    sent = 0
    is_marked = False
    may_retry = True
    is_accept = False
    #: Set while an attempt that timed out is still running; it then ends with the event.
    overdue: threading.Event | None = None
    #: The error with which the step's own timeout last ended an attempt.
    cut_off: BaseException | None = None
    #: A lock, for a call with a timeout: it becomes overdue before or after it notes a send, never during.
    sending: AbstractContextManager[Any] = nullcontext()

    def bind(self) -> Callable[..., Any]:
        """The function with this attempt's payload and record bound to it."""
        raise NotImplementedError

    def restore(self) -> None:
        """Undoes what an attempt changed in the payload and vars."""

    def holders(self) -> list[Any]:
        """The values that an error's message may quote."""
        return []

    def shown(self, error: BaseException) -> str:
        redact = self.shop.plan.redact
        return redact_text(as_sentence(error), redact, *self.holders()) if redact else as_sentence(error)

    def store_mark(self, marked: bool) -> None:
        raise NotImplementedError

    def mark(self, marked: bool) -> None:
        if marked != self.is_marked:
            self.store_mark(marked)
            self.is_marked = marked

    @contextmanager
    def in_time(self) -> Iterator[None]:
        with self.sending:
            if self.overdue and not self.overdue.is_set():
                raise TimeoutError("The step has timed out, so nothing more is sent for it.")
            yield

    def at_most_once(self) -> None:
        with self.in_time():
            self.mark(True)
            self.sent += 1

    def nothing_sent(self) -> None:
        self.sent -= 1


class Caller:
    """The rules of one step. All of its threads share it."""

    def __init__(self, shop: Workshop, number: int) -> None:
        self.shop = shop
        self.number = number
        self.step = step = shop.plan.step(number)
        usual = 1 if step.aggregates else shop.plan.max_concurrency
        #: The calls that this process may have under way.
        self.width = max(1, (step.concurrency or usual) // shop.workers)
        self._resources = step.function.resources if step.function else ()
        self._slots = threading.Semaphore(self.width)
        self._lock = threading.Lock()
        self._next_turn = 0.0
        self._last_warning = -1e9

    @staticmethod
    def of(shop: Workshop, number: int) -> Caller:
        caller: Caller = shop.shared(("caller", number), lambda: Caller(shop, number))
        return caller

    def finish(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs one of the coroutines below to its end, from a worker thread."""
        return self.shop.loop.run(coroutine) if self.step.is_async else drive(coroutine)

    async def persist(self, call: StepCall, control: Control, error: BaseException | None = None) -> Any:
        """The step's result, or `Failed`, or `ABANDONED`. `error` is that of an attempt already made."""
        current_call.set(call)
        while True:
            if error is not None and (verdict := await self.recover(call, control, error)) is not None:
                return verdict
            if self.step.rate:
                await self._sleep(call, control, self._take_turn(self.step.rate))
                if control.ending:
                    return ABANDONED
            try:
                return await (self._await(call) if self.step.is_async else self._call(call, control))
            except BaseException as caught:
                error = caught.args[0] if isinstance(caught, _Carried) else caught

    async def recover(self, call: StepCall, control: Control, error: BaseException) -> Any:
        """`Failed` or `ABANDONED`; or None, once it is time for the next attempt."""
        if (final := self.final_error(call, error)) is not None:
            return Failed(final)
        await self._pause(call, control, error)
        if control.ending:
            return ABANDONED
        if call.overdue and not call.overdue.is_set():
            return Failed(self._in_doubt(call, error))
        call.attempt += 1
        call.restore()
        return None

    # One attempt

    async def _await(self, call: StepCall) -> Any:
        async with self.shop.resources.shared_on_loop(self._is_outage):
            return await self._await_in_time(call)

    async def _await_in_time(self, call: StepCall) -> Any:
        import asyncio

        given = {name: self.shop.resources.get(opener) for name, opener in self._resources}
        for name, opener in self._resources:
            if inspect.isasyncgenfunction(opener):
                given[name] = await given[name]
        call.mark(self.step.at_most_once or call.is_marked)
        if self.step.timeout is None:
            return await call.bind()(**given)
        try:
            async with asyncio.timeout(self.step.timeout) as timer:
                return await call.bind()(**given)
        except TimeoutError:
            if timer.expired():
                raise self._timed_out(call) from None
            raise

    async def _call(self, call: StepCall, control: Control) -> Any:
        if self.step.timeout is not None:
            return self._call_timed(call, control, self.step.timeout)
        call.mark(self.step.at_most_once or call.is_marked)
        try:
            return self.invoke(call.bind())
        except StopIteration as error:
            # A coroutine would turn it into a RuntimeError.
            raise _Carried(error) from None

    def invoke(self, bound: Callable[..., Any]) -> Any:
        try:
            if not self._resources:
                return bound()
            return bound(**{name: self.shop.resources.get(opener) for name, opener in self._resources})
        except Exception as error:
            self.renew_after(error)
            raise

    def renew_after(self, error: BaseException) -> None:
        """On the thread that made the call."""
        if self._is_outage(error):
            self.shop.resources.renew()

    def _call_timed(self, call: StepCall, control: Control, timeout: float) -> Any:
        pool = self.shop.pool(("timed", self.number), self.width)
        deadline = time.monotonic() + self.shop.plan.outage_wait + timeout
        while not self._slots.acquire(timeout=POLL):
            if control.ending:
                raise Halt
            if time.monotonic() > deadline:
                raise Misconfigured("Every slot is held by a call that timed out and has not returned.")
        try:
            call.mark(self.step.at_most_once or call.is_marked)
            bound = call.bind()
        except BaseException:
            self._slots.release()
            raise
        done, call.sending = threading.Event(), threading.Lock()
        outcome: list[Any] = []
        context = copy_context()

        def work() -> None:
            thread = threading.current_thread()
            pool.stuck.add(thread)
            try:
                outcome.append(context.run(self.invoke, bound))
            except BaseException as error:
                outcome.append(Failed(_Carried(error) if isinstance(error, StopIteration) else error))
            pool.stuck.discard(thread)
            done.set()
            self._slots.release()

        pool.submit(work)
        if not done.wait(timeout):
            with call.sending:
                call.overdue = done
            raise self._timed_out(call)
        if isinstance(outcome[0], Failed):
            raise outcome[0].error
        return outcome[0]

    def _timed_out(self, call: StepCall) -> BaseException:
        message = f"The call took more than {self.step.timeout:g} s."
        call.cut_off = Unavailable(message, maybe_sent=True) if self.step.sink else TimeoutError(message)
        return call.cut_off

    def outwait(self, call: StepCall, control: Control) -> bool:
        """Waits a while for an attempt that timed out. False if it is still running."""
        deadline = time.monotonic() + max(10, 10 * (self.step.timeout or 0))
        while call.overdue and not call.overdue.wait(POLL):
            if control.ending or time.monotonic() > deadline:
                return False
        return True

    def _take_turn(self, rate: float) -> float:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + 1 / rate
        return turn - now

    async def _sleep(self, call: StepCall, control: Control, seconds: float) -> None:
        if self.step.is_async and not call.is_accept:
            await control.sleep_on_loop(seconds)
        else:
            control.sleep(seconds)

    # After an error

    def _is_outage(self, error: BaseException) -> bool:
        if isinstance(error, CannotOpen) and error.__cause__:
            error = error.__cause__
        if isinstance(error, OSError) and error.errno in _FULL_DISK:
            return True
        return isinstance(error, (Unavailable, *self.step.unavailable_on))

    def final_error(self, call: StepCall, error: BaseException) -> BaseException | None:
        """The error with which the call ends. None if it is to be made again, or if it halts the run."""
        if isinstance(error, Skip):
            return error
        outage = self._is_outage(error)
        if not outage and _halts(error):
            return None
        if (outage or isinstance(error, TimeoutError)) and (
            call.sent or (self.step.at_most_once and not call.is_accept and _may_have_happened(error))
        ):
            return OutcomeUnknown(f"The call may or may not have happened. {as_sentence(error)}")
        retry = self.step.retry
        if outage or (
            retry and call.may_retry and not call.sent and retry.allows(error, call.attempt - call.outages)
        ):
            return None
        return self._in_doubt(call, error)

    def _in_doubt(self, call: StepCall, error: BaseException) -> BaseException:
        """Rows written under a group's receipts would be written again under another group's."""
        if error is call.cut_off and self.step.aggregates and self.shop.uses_receipts(self.number):
            return OutcomeUnknown(f"Its rows may or may not have been written. {as_sentence(error)}")
        return error

    def gravest(self, errors: Iterable[BaseException]) -> BaseException:
        """Of errors that are not final, the one that decides how to wait."""
        return max(errors, key=lambda error: (_halts(error), self._is_outage(error)))

    async def _pause(self, call: StepCall, control: Control, error: BaseException) -> None:
        """Waits for the next attempt, or halts the run."""
        if not call.sent and isinstance(error, Exception | Halt):
            call.mark(False)
        name, wait = self.step.name, 0.0
        if self._is_outage(error):
            wait = self._outage_pause(call, control, error)
        elif isinstance(error, Stop):
            reason = call.shown(error).removeprefix("Stop").removeprefix(":")
            control.halt(
                Ending(Status.STOPPED, f"The step {name} stopped it{':' if reason else '.'}{reason}")
            )
        elif _halts(error):
            if not isinstance(error, Halt):
                control.halt(Ending(Status.INTERRUPTED, f"At {name}: {call.shown(error)}"))
        elif self.step.retry:
            wait = max(self.step.retry.wait(call.attempt - call.outages), _retry_after(error))
        await self._sleep(call, control, wait)
        if not self.outwait(call, control) and self._is_outage(error):
            control.halt(Ending(Status.INTERRUPTED, f"At {name}: a call timed out and has not returned."))

    def _outage_pause(self, call: StepCall, control: Control, error: BaseException) -> float:
        now, patience = time.monotonic(), self.shop.plan.outage_wait
        call.outage_began = call.outage_began or now
        left = call.outage_began + patience - now
        asked = _retry_after(error)
        call.outages += 1
        self.shop.met_outage = True
        if left <= asked:
            reason = f"The target of {self.step.name} is unavailable. {call.shown(error)}"
            control.halt(Ending(Status.INTERRUPTED, reason))
        elif now - self._last_warning > 30:
            self._last_warning = now
            log.warning(
                "%s is waiting up to %.0f s for its target. %s", self.step.name, left, call.shown(error)
            )
        return max(asked, min(0.1 * 2.0 ** min(call.outages - 1, 10), _LONGEST_OUTAGE_PAUSE, left))


class _Carried(Exception):
    """Carries a StopIteration out of a coroutine."""


def _retry_after(error: BaseException) -> float:
    """Other libraries' errors have this attribute too, some with a header's text or a timedelta."""
    given: Any = getattr(error, "retry_after", 0)
    with suppress(TypeError, ValueError):
        return given.total_seconds() if isinstance(given, timedelta) else float(given)
    return 0.0


def _halts(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return isinstance(error, Stop | Misconfigured | StoreError)
    return type(error).__name__ != "CancelledError"


def _may_have_happened(error: BaseException) -> bool:
    if isinstance(error, Unavailable):
        return error.maybe_sent
    return not isinstance(error, ConnectionRefusedError | CannotOpen)
