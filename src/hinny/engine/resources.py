"""What a thread has opened for a run: the job's resources, and its sinks."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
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


class Resources(threading.local):
    def __init__(self) -> None:
        self._open: dict[Callable[[], Any], Any] = {}
        self._opening: dict[Callable[[], Any], Any] = {}
        self._sinks: dict[int, Sink] = {}
        self._stack = ExitStack()
        self._async_stack = AsyncExitStack()

    def get(self, opener: Callable[[], Any]) -> Any:
        """For an async generator, something to await."""
        if opener not in self._open:
            if inspect.isasyncgenfunction(opener):
                return self._get_async(opener)
            try:
                self._open[opener] = self._stack.enter_context(contextmanager(opener)())
            except Exception as error:
                raise _cannot_open(f"The resource {opener.__name__}", error)  # noqa: B904
        return self._open[opener]

    async def _get_async(self, opener: Callable[[], Any]) -> Any:
        import asyncio

        if opener not in self._opening:
            entering = self._async_stack.enter_async_context(asynccontextmanager(opener)())
            self._opening[opener] = asyncio.ensure_future(entering)
        try:
            return await asyncio.shield(self._opening[opener])
        except Exception as error:
            self._opening.pop(opener, None)
            raise _cannot_open(f"The resource {opener.__name__}", error)  # noqa: B904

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
            self._open.clear()
            self._stack.close()

    async def close_async(self) -> None:
        await self._async_stack.aclose()
