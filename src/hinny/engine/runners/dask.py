"""Hands blocks to a Dask cluster. A lost scheduler is an outage: it is waited for, and blocks run again."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import Halt, Restart
from hinny.engine.execution.pools import Loop
from hinny.engine.runners import address as addresses
from hinny.engine.runners import code, dask_worker
from hinny.engine.runners.dispatch import Dispatcher, Ticket
from hinny.engine.runners.worker import Assignment
from hinny.masking.errors import as_sentence
from hinny.model.errors import HinnyError, Misconfigured, needs_extra
from hinny.store.home import FORMAT

with needs_extra("dask"):
    import distributed

log = logging.getLogger("hinny")
_CONNECT_SECONDS = 5
_LOOK_EVERY = 0.25


class Cluster(Dispatcher):
    """Everything but `send`, `tell` and `close` runs on an event loop of its own."""

    def __init__(self, context: WorkerContext, address: str, on_new_kind: Callable[[str, str], None]) -> None:
        super().__init__(context, 1, on_new_kind)
        self._address, self._run = addresses.checked(address), os.urandom(12).hex()
        self._client: Any = None
        self._parcel: Any = None
        self._tasks: dict[asyncio.Task[None], Ticket] = {}
        self._usable, self._closing = asyncio.Event(), asyncio.Event()
        self._halts: list[tuple[int, Halt | Restart]] = []
        self._loop = Loop(copy_context(), self._disconnect)
        # Dask logs a traceback for each lost connection, which is reported here in a sentence.
        self._loop.loop.set_exception_handler(lambda _, context: log.debug("Dask: %s", context))
        for name in () if log.isEnabledFor(logging.DEBUG) else ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._loop.run(self._connect())
        except BaseException as error:
            self._loop.close()
            if isinstance(error, HinnyError) or not isinstance(error, Exception):
                raise
            raise Misconfigured(
                f"The Dask scheduler {address} cannot be reached. {as_sentence(error)}"
            ) from error
        self._watching = asyncio.run_coroutine_threadsafe(self._watch(), self._loop.loop)

    def send(self, tickets: list[Ticket]) -> None:
        self._loop.loop.call_soon_threadsafe(self._start, tickets)

    def tell(self, epoch: int, why: Halt | Restart) -> None:
        self._halts.append((epoch, why))

    def close(self) -> None:
        self._loop.loop.call_soon_threadsafe(self._closing.set)
        self._watching.result()
        self._loop.close()

    # The connection

    async def _connect(self) -> None:
        dask: Any = distributed
        security = dask.Security(require_encryption=self._address.startswith("tls://"))
        options = {"asynchronous": True, "set_as_default": False, "direct_to_workers": False}
        self._client = await dask.Client(
            self._address, security=security, timeout=_CONNECT_SECONDS, **options
        )
        await self._count_workers()
        self._parcel = self._client.submit(dask_worker.hold, self._pack(), pure=False)

    def _pack(self) -> dask_worker.Parcel:
        assignment = Assignment.of(self.context, self.workers)
        path = Path(assignment.reference.arguments[0])
        root = code.root_of(path)
        files = code.read(root, code.files_of(path))
        return dask_worker.Parcel(
            assignment, files, path.relative_to(root).as_posix(), code.digest(files), FORMAT
        )

    async def _count_workers(self) -> int:
        count = len(await asyncio.wait_for(self._client.nthreads(), 6 * _CONNECT_SECONDS))
        self.workers = count or self.workers
        return count

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _CONNECT_SECONDS)

    async def _watch(self) -> None:
        well_at, warned = time.monotonic(), False
        while not self._closing.is_set():
            if problem := await self._problem():
                if not warned:
                    log.warning("Waiting up to %.0f s. %s", self.context.plan.outage_wait, problem)
                warned = True
                self._usable.clear()
                self._call_back(
                    problem if time.monotonic() - well_at > self.context.plan.outage_wait else None
                )
            else:
                well_at, warned = time.monotonic(), False
                self._usable.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _LOOK_EVERY)
        if self._usable.is_set():
            with suppress(Exception):
                for errors in (await self._client.run(dask_worker.close, self._run)).values():
                    self.context.errors_on_closing += map(HinnyError, errors)

    async def _problem(self) -> str | None:
        try:
            if self._client is None:
                await self._connect()
            if self._client.status != "running" or self._parcel.cancelled():
                raise ConnectionError("the connection was lost")
            if not await self._count_workers():
                return f"The Dask scheduler {self._address} has no workers."
            while self._halts:
                await self._client.run(dask_worker.halt, self._run, *self._halts.pop(0), on_error="ignore")
        except Exception as error:
            self._usable.clear()
            for task in self._tasks:
                task.cancel()
            await self._disconnect()
            return f"The Dask scheduler {self._address} is unavailable. {as_sentence(error)}"
        return None

    def _call_back(self, reason: str | None) -> None:
        """While the cluster cannot work, a halted run does not wait for it."""
        if reason and self._tasks:
            self.control.interrupt(HinnyError(reason))
        for task in self._tasks if self.control.halted else ():
            task.cancel()

    # Blocks and groups

    def _start(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            task = self._loop.loop.create_task(self._run_ticket(ticket))
            self._tasks[task] = ticket
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        ticket = self._tasks.pop(task)
        error = None if task.cancelled() else task.exception()
        if task.cancelled() or error:
            died = isinstance(error, distributed.KilledWorker)
            if error and not died and not isinstance(error, OSError | distributed.CancelledError):
                self.control.interrupt(HinnyError(f"A Dask worker failed. {as_sentence(error)}"))
            ticket.end(None, died)

    async def _run_ticket(self, ticket: Ticket) -> None:
        await self._usable.wait()
        order = self.order([ticket])
        try:
            future = self._client.submit(
                dask_worker.run_order,
                self._run,
                self._parcel,
                order,
                pure=False,
                priority=-abs(ticket.number),
            )
            report = await future
        except Exception:
            # If the scheduler is gone, this leaves time to notice it, and the task is cancelled.
            await asyncio.sleep(2 * _LOOK_EVERY)
            raise
        self.accept(ticket, report)
