"""What `submit` gives back: an instance that goes on in the background."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future

from hinny.engine.lifecycle import signals
from hinny.masking.errors import with_full_stop
from hinny.model.result import JobFailed, Result, Status


def checked(result: Result) -> Result:
    """Raises `JobFailed` unless the status is one of the two completed ones."""
    if not result.status.is_completed:
        hint = (
            f" The same call continues it, as does: hinny resume {result.instance_id}" if result.open else ""
        )
        ended = "failed" if result.status == Status.FAILED else f"was {result.status}"
        raise JobFailed(f"{result.instance_id} {ended}. {with_full_stop(result.reason or '')}{hint}", result)
    return result


class Handle:
    """Any thread may use it. The program waits for its instance before it exits."""

    def __init__(
        self,
        instance_id: str,
        rest: Callable[[], Result] | Result,
        stop: Callable[[], None] = lambda: None,
        load_error: Exception | None = None,
    ) -> None:
        #: Empty after a poll that found nothing.
        self.id = instance_id
        #: Whether the records are safe in the store, and if the input raised, what.
        self.is_loaded, self.load_error = not isinstance(rest, Result), load_error
        self._stop, self._outcome = stop, Future[Result]()
        if isinstance(rest, Result):
            self._outcome.set_result(rest)
        else:
            work = contextvars.copy_context().run
            threading.Thread(
                target=work, args=(self._finish, rest), name="hinny-instance", daemon=False
            ).start()

    def _finish(self, rest: Callable[[], Result]) -> None:
        try:
            self._outcome.set_result(rest())
        except BaseException as error:
            self._outcome.set_exception(error)

    @property
    def done(self) -> bool:
        return self._outcome.done()

    def when_done(self, then: Callable[[], object]) -> None:
        self._outcome.add_done_callback(lambda _: then())

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the ending, whatever it is. Raises `TimeoutError` after `timeout` seconds."""
        with signals.handled():
            return self._outcome.result(timeout)

    def wait(self, timeout: float | None = None) -> Result:
        """As `result`, but raises `JobFailed` unless the instance completed."""
        return checked(self.result(timeout))

    def stop(self) -> None:
        """Lets the calls under way finish, and leaves the rest pending. It does not wait."""
        if not self.done:
            self._stop()
