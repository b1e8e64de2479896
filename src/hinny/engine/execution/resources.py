"""What a thread has opened for a run: the job's resources, and its sinks."""

from __future__ import annotations

import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from hinny.engine.execution.faults import CannotOpen
from hinny.masking.errors import as_sentence
from hinny.model.errors import Misconfigured, Unavailable
from hinny.model.sink import Sink, SinkContext

log = logging.getLogger("hinny")
Opener = Callable[[], Any]


@contextmanager
def _opening(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Unavailable | Misconfigured) and not getattr(error, "maybe_outage", False):
            raise
        raise CannotOpen(f"{what} cannot be opened. {as_sentence(error)}") from error


@contextmanager
def after_an_error(what: str) -> Iterator[None]:
    """A lost connection often cannot be closed or rolled back, which must not hide the first error."""
    try:
        yield
    except Exception as error:
        log.warning("%s. %s", what, as_sentence(error))


def has_transactions(resource: object) -> bool:
    return callable(getattr(resource, "commit", None)) and callable(getattr(resource, "rollback", None))


class _Opened:
    """The resources that a thread has opened since its last outage."""

    def __init__(self) -> None:
        self.values: dict[Opener, Any] = {}
        self.opening: dict[Opener, Any] = {}
        self.stack, self.async_stack = ExitStack(), AsyncExitStack()
        #: The async calls under way that may be using them.
        self.users = 0

    async def get_async(self, opener: Opener) -> Any:
        import asyncio

        if opener not in self.opening:
            entering = self.async_stack.enter_async_context(asynccontextmanager(opener)())
            self.opening[opener] = asyncio.ensure_future(entering)
        with _opening(f"The resource {opener.__name__}"):
            try:
                return await asyncio.shield(self.opening[opener])
            except Exception:
                self.opening.pop(opener, None)
                raise

    async def discard(self) -> None:
        with after_an_error("A resource could not be closed after an outage"), self.stack:
            await self.async_stack.aclose()


class Resources(threading.local):
    """Each thread sees only its own."""

    def __init__(self) -> None:
        self._opened = _Opened()
        #: Replaced after an outage, and still to be closed on the event loop.
        self._replaced: set[_Opened] = set()
        self._sinks: dict[int, Sink] = {}

    @property
    def has_any(self) -> bool:
        return bool(self._opened.values or self._opened.opening)

    def get(self, opener: Opener) -> Any:
        """For an async generator, something to await."""
        opened = self._opened
        if opener not in opened.values:
            if inspect.isasyncgenfunction(opener):
                return opened.get_async(opener)
            with _opening(f"The resource {opener.__name__}"):
                opened.values[opener] = opened.stack.enter_context(contextmanager(opener)())
        return opened.values[opener]

    def renew(self) -> None:
        """After an outage: what failed may be one of them, so the next attempt gets new ones."""
        old, self._opened = self._opened, _Opened()
        if old.users or old.opening:
            self._replaced.add(old)
        else:
            with after_an_error("A resource could not be closed after an outage"):
                old.stack.close()

    @asynccontextmanager
    async def shared_on_loop(self, spoils: Callable[[BaseException], bool]) -> AsyncIterator[None]:
        """For an async call. Resources that were replaced are closed by the last call that had them."""
        opened = self._opened
        opened.users += 1
        try:
            yield
        except Exception as error:
            if opened is self._opened and spoils(error):
                self.renew()
            raise
        finally:
            opened.users -= 1
            if not opened.users and opened in self._replaced:
                self._replaced.remove(opened)
                await opened.discard()

    def sink(self, step: int, sink: Sink, context: Callable[[], SinkContext]) -> Sink:
        if step not in self._sinks:
            with _opening(f"The sink of {(given := context()).step}"):
                opened = sink.open(given)
            self._sinks[step] = sink if opened is None else opened
        return self._sinks[step]

    def commit_sink(self, step: int) -> None:
        try:
            self._sinks[step].commit()
        except BaseException:
            self.abort_sink(step)
            raise
        del self._sinks[step]

    def abort_sink(self, step: int) -> None:
        if step in self._sinks:
            with after_an_error("A sink could not be aborted cleanly"):
                self._sinks.pop(step).abort()

    def close(self) -> None:
        """Whatever is asked for afterwards is opened anew."""
        try:
            for step in list(self._sinks):
                self.commit_sink(step)
        finally:
            self._opened.values.clear()
            self._opened.stack.close()

    async def close_async(self) -> None:
        while self._replaced:
            await self._replaced.pop().discard()
        await self._opened.async_stack.aclose()
