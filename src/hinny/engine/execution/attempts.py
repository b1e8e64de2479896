"""Makes one attempt at a call: with its resources, its mark and its timeout, on a thread or on the loop."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any

from hinny.engine.execution import faults
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import POLL, Halted
from hinny.engine.execution.pools import drive
from hinny.model.errors import Misconfigured, Skip, Unavailable


class Attempts:
    """Those of one step. All of its threads share it."""

    def __init__(self, context: WorkerContext, number: int, width: int) -> None:
        self._context, self._number, self._width = context, number, width
        self._step = step = context.steps[number]
        self._resources = step.function.resources if step.function else ()
        self._slots = threading.Semaphore(width)

    def _spoils_resources(self, error: BaseException) -> bool:
        return faults.is_outage(self._step, error) or faults.is_doubtful(error)

    def _mark(self, call: StepCall) -> None:
        call.mark(self._step.at_most_once or call.is_marked)

    def _timed_out(self, call: StepCall) -> BaseException:
        message = f"The call took more than {self._step.timeout:g} s."
        call.cut_off = Unavailable(message, maybe_sent=True) if self._step.sink else TimeoutError(message)
        return call.cut_off

    # On a thread

    def on_thread(self, call: StepCall) -> Any:
        if self._step.timeout is not None:
            return self._with_timeout(call, self._step.timeout)
        self._mark(call)
        return self._invoke(call, call.bind())

    def _invoke(self, call: StepCall, bound: Callable[..., Any]) -> Any:
        try:
            result = bound(**{name: call.resource(opener) for name, opener in self._resources})
            self.commit(call)
        except BaseException as error:
            self.after_error(call, error)
            raise
        return result

    def commit(self, call: StepCall) -> None:
        if call.transactions:
            with call.in_time():
                drive(call.end_transactions(commit=True))

    def after_error(self, call: StepCall, error: BaseException) -> None:
        """On the thread that made the call. A record that `Skip` ends is successful, so its writes stay."""
        if isinstance(error, Skip):
            self.commit(call)
        elif call.transactions:
            drive(call.end_transactions(commit=False))
        if self._context.resources.has_any and self._spoils_resources(error):
            self._context.resources.renew()

    def _with_timeout(self, call: StepCall, timeout: float) -> Any:
        pool = self._context.pool(("timed", self._number), self._width)
        deadline = time.monotonic() + self._context.plan.outage_wait + timeout
        while not self._slots.acquire(timeout=POLL):
            if self._context.control.halted:
                raise Halted
            if time.monotonic() > deadline:
                raise Misconfigured("Every slot is held by a call that timed out and has not returned.")
        try:
            self._mark(call)
            bound = call.bind()
        except BaseException:
            self._slots.release()
            raise
        done, outcome, variables = threading.Event(), Future[Any](), copy_context()
        call.sending = threading.Lock()

        def work() -> None:
            pool.stuck.add(thread := threading.current_thread())
            try:
                outcome.set_result(variables.run(self._invoke, call, bound))
            except BaseException as error:
                outcome.set_exception(error)
            pool.stuck.discard(thread)
            done.set()
            self._slots.release()

        pool.submit(work)
        if not done.wait(timeout):
            with call.sending:
                call.overdue = done
            raise self._timed_out(call)
        return outcome.result()

    # On the event loop

    async def on_loop(self, call: StepCall) -> Any:
        async with self._context.resources.shared_on_loop(self._spoils_resources):
            went_well = False
            try:
                result, went_well = await self._await(call), True
                return result
            except Skip:
                went_well = True
                raise
            finally:
                if call.transactions:
                    await call.end_transactions(commit=went_well)

    async def _await(self, call: StepCall) -> Any:
        given = {name: await call.resource_on_loop(opener) for name, opener in self._resources}
        self._mark(call)
        if self._step.timeout is None:
            return await call.bind()(**given)
        import asyncio

        try:
            async with asyncio.timeout(self._step.timeout) as timer:
                return await call.bind()(**given)
        except TimeoutError:
            if timer.expired():
                raise self._timed_out(call) from None
            raise
