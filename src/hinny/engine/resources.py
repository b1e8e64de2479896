"""What a thread has opened for a run: the job's resources, and its sinks."""

from __future__ import annotations

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from hinny.engine.control import as_sentence, log
from hinny.model.errors import Misconfigured, Unavailable
from hinny.model.sink import Sink, SinkContext


class CannotOpen(Misconfigured):
    """Opening is never a record's fault. The cause tells whether it is an outage."""


def _cannot_open(what: str, error: Exception) -> Exception:
    if isinstance(error, Unavailable | Misconfigured):
        return error
    wrapped = CannotOpen(f"{what} cannot be opened. {as_sentence(error)}")
    wrapped.__cause__ = error
    return wrapped


@contextmanager
def _after_an_outage() -> Iterator[None]:
    """A lost connection often cannot be closed, and that error must not take the outage's place."""
    try:
        yield
    except Exception as error:
        log.warning("A resource could not be closed after an outage. %s", as_sentence(error))


class _Opened:
    """The resources that a thread has opened since its last outage."""

    def __init__(self) -> None:
        self.values: dict[Callable[[], Any], Any] = {}
        self.opening: dict[Callable[[], Any], Any] = {}
        self.stack, self.async_stack = ExitStack(), AsyncExitStack()
        #: The async calls under way that may be using them.
        self.users = 0

    async def get_async(self, opener: Callable[[], Any]) -> Any:
        import asyncio

        if opener not in self.opening:
            entering = self.async_stack.enter_async_context(asynccontextmanager(opener)())
            self.opening[opener] = asyncio.ensure_future(entering)
        try:
            return await asyncio.shield(self.opening[opener])
        except Exception as error:
            self.opening.pop(opener, None)
            raise _cannot_open(f"The resource {opener.__name__}", error)  # noqa: B904

    async def discard(self) -> None:
        with _after_an_outage(), self.stack:
            await self.async_stack.aclose()


class Resources(threading.local):
    def __init__(self) -> None:
        self._opened = _Opened()
        #: Replaced after an outage, and still to be closed on the event loop.
        self._replaced: set[_Opened] = set()
        self._sinks: dict[int, Sink] = {}

    def get(self, opener: Callable[[], Any]) -> Any:
        """For an async generator, something to await."""
        opened = self._opened
        if opener not in opened.values:
            if inspect.isasyncgenfunction(opener):
                return opened.get_async(opener)
            try:
                opened.values[opener] = opened.stack.enter_context(contextmanager(opener)())
            except Exception as error:
                raise _cannot_open(f"The resource {opener.__name__}", error)  # noqa: B904
        return opened.values[opener]

    def renew(self) -> None:
        """After an outage: what failed may be one of them, so the next attempt gets new ones."""
        old, self._opened = self._opened, _Opened()
        if old.users or old.opening:
            self._replaced.add(old)
        else:
            with _after_an_outage():
                old.stack.close()

    @asynccontextmanager
    async def shared_on_loop(self, is_outage: Callable[[BaseException], bool]) -> AsyncIterator[None]:
        """For an async call. Resources that were replaced are closed by the last call that had them."""
        opened = self._opened
        opened.users += 1
        try:
            yield
        except Exception as error:
            if opened is self._opened and is_outage(error):
                self.renew()
            raise
        finally:
            opened.users -= 1
            if not opened.users and opened in self._replaced:
                self._replaced.remove(opened)
                await opened.discard()

    def sink(self, step: int, sink: Sink, context: SinkContext) -> Sink:
        if step not in self._sinks:
            try:
                opened = sink.open(context)
            except Exception as error:
                raise _cannot_open(f"The sink of {context.step}", error)  # noqa: B904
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
        try:
            if step in self._sinks:
                self._sinks.pop(step).abort()
        except Exception as error:
            log.warning("A sink could not be aborted cleanly. %s", as_sentence(error))

    def close(self, *, commit: bool = False) -> None:
        """Whatever is asked for afterwards is opened anew."""
        try:
            for step in list(self._sinks):
                self.commit_sink(step) if commit else self.abort_sink(step)
        finally:
            self._opened.values.clear()
            self._opened.stack.close()

    async def close_async(self) -> None:
        while self._replaced:
            await self._replaced.pop().discard()
        await self._opened.async_stack.aclose()
