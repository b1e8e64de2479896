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

from hinny.engine.control import Ending, as_sentence, log
from hinny.engine.pools import Loop
from hinny.engine.remote import address as addresses
from hinny.engine.remote import cluster_worker, code
from hinny.engine.remote.dispatch import Dispatcher, Lease
from hinny.engine.remote.worker import Assignment
from hinny.engine.workshop import Workshop
from hinny.model.errors import HinnyError, Misconfigured, needs_extra
from hinny.store.database import FORMAT

with needs_extra("dask"):
    import distributed

_CONNECT_SECONDS = 5
_LOOK_EVERY = 0.25


class Cluster(Dispatcher):
    """Everything but `send`, `tell` and `close` runs on an event loop of its own."""

    def __init__(self, shop: Workshop, address: str, on_new_kind: Callable[[str, str], None]) -> None:
        super().__init__(shop, 1, on_new_kind)
        self._address, self._run = addresses.checked(address), os.urandom(12).hex()
        self._client: Any = None
        self._parcel: Any = None
        self._tasks: dict[asyncio.Task[None], Lease] = {}
        self._usable, self._closing = asyncio.Event(), asyncio.Event()
        self._endings: list[tuple[int, Ending]] = []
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

    def send(self, leases: list[Lease]) -> None:
        self._loop.loop.call_soon_threadsafe(self._start, leases)

    def tell(self, ending: Ending) -> None:
        self._endings.append((self.epoch, ending))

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
        self._parcel = self._client.submit(cluster_worker.hold, self._pack(), pure=False)

    def _pack(self) -> cluster_worker.Parcel:
        assignment = Assignment.of(self.shop, self.workers)
        path = Path(assignment.reference.arguments[0])
        root = code.root_of(path)
        files = code.read(root, code.files_of(path))
        return cluster_worker.Parcel(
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
                    log.warning("Waiting up to %.0f s. %s", self.shop.plan.outage_wait, problem)
                warned = True
                self._usable.clear()
                self._call_back(problem if time.monotonic() - well_at > self.shop.plan.outage_wait else None)
            else:
                well_at, warned = time.monotonic(), False
                self._usable.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _LOOK_EVERY)
        if self._usable.is_set():
            with suppress(Exception):
                for errors in (await self._client.run(cluster_worker.close, self._run)).values():
                    self.shop.errors_on_closing += map(HinnyError, errors)

    async def _problem(self) -> str | None:
        try:
            if self._client is None:
                await self._connect()
            if self._client.status != "running" or self._parcel.cancelled():
                raise ConnectionError("the connection was lost")
            if not await self._count_workers():
                return f"The Dask scheduler {self._address} has no workers."
            while self._endings:
                await self._client.run(
                    cluster_worker.halt, self._run, *self._endings.pop(0), on_error="ignore"
                )
        except Exception as error:
            self._usable.clear()
            for task in self._tasks:
                task.cancel()
            await self._disconnect()
            return f"The Dask scheduler {self._address} is unavailable. {as_sentence(error)}"
        return None

    def _call_back(self, reason: str | None) -> None:
        """While the cluster cannot work, a halted run does not wait for it."""
        for task, lease in self._tasks.items():
            if reason:
                lease.control.interrupt(HinnyError(reason))
            if lease.control.ending:
                task.cancel()

    # Blocks

    def _start(self, leases: list[Lease]) -> None:
        for lease in leases:
            task = self._loop.loop.create_task(self._run_block(lease))
            self._tasks[task] = lease
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        lease = self._tasks.pop(task)
        error = None if task.cancelled() else task.exception()
        if task.cancelled() or error:
            died = isinstance(error, distributed.KilledWorker)
            if error and not died and not isinstance(error, OSError | distributed.CancelledError):
                lease.control.interrupt(HinnyError(f"A Dask worker failed. {as_sentence(error)}"))
            lease.give_back(worker_died=died)

    async def _run_block(self, lease: Lease) -> None:
        await self._usable.wait()
        order = self.order([lease])
        try:
            future = self._client.submit(
                cluster_worker.run_order,
                self._run,
                self._parcel,
                order,
                pure=False,
                priority=-lease.block.number,
            )
            report = await future
        except Exception:
            # If the scheduler is gone, this leaves time to notice it, and the task is cancelled.
            await asyncio.sleep(2 * _LOOK_EVERY)
            raise
        self.accept(lease, report)
