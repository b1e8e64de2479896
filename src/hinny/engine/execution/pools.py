"""Worker threads that clean up after themselves, and the event loop of async steps."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, None]]


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends. It lets plain and async steps share one retry loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a plain step's coroutine suspended")


class Pool:
    """Unlike the standard one, it runs `on_exit` on each thread, and can leave a stuck thread behind.

    Any thread may submit work.
    """

    def __init__(self, size: int, context: Context, on_exit: Callable[[], None]) -> None:
        self.size = size
        self.stuck: set[threading.Thread] = set()
        self._context = context
        self._on_exit = on_exit
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._growing = threading.Lock()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[[], object]) -> None:
        """`work` must not raise."""
        self._queue.put(work)
        # No thread is started beside an idle one, since each keeps memory of its own.
        if len(self._threads) < self.size and not self._idle.acquire(blocking=False):
            with self._growing:
                if len(self._threads) < self.size:
                    run = self._context.copy().run
                    thread = threading.Thread(
                        target=run, args=(self._serve,), name="hinny-worker", daemon=True
                    )
                    thread.start()
                    self._threads.append(thread)

    @property
    def has_work(self) -> bool:
        return not self._queue.empty()

    def _serve(self) -> None:
        while work := self._queue.get():
            work()
            del work
            if len(self._threads) < self.size and self._queue.empty():
                self._idle.release()
        self._on_exit()

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            if thread not in self.stuck:
                thread.join()


class Loop:
    """One event loop for all async steps, on a thread of its own, so that they can share a session."""

    def __init__(self, context: Context, on_exit: Callable[[], Coroutine[Any, Any, None]]) -> None:
        import asyncio

        self._asyncio = asyncio
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()

        async def live() -> None:
            await self._closing.wait()
            await on_exit()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                living = runner.get_loop().create_task(live())
                while not living.done():
                    # In a task these also end the loop. Whoever awaits that task gets them all the same.
                    with suppress(SystemExit, KeyboardInterrupt):
                        self.loop.run_until_complete(living)

        self._thread = threading.Thread(
            target=context.copy().run, args=(serve,), name="hinny-loop", daemon=True
        )
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


class LoopPool:
    """Runs up to `size` coroutines at a time on the loop, in the order given. Its state is the loop's."""

    def __init__(self, size: int, loop: Loop) -> None:
        self._size = size
        self._loop = loop.loop
        self._queue: deque[Work] = deque()
        self._tasks: set[Any] = set()
        self._serving = 0

    def submit(self, works: list[Work]) -> None:
        self._loop.call_soon_threadsafe(self._add, works)

    def _add(self, works: list[Work]) -> None:
        self._queue.extend(works)
        for _ in range(min(len(works), self._size - self._serving)):
            self._serving += 1
            task = self._loop.create_task(self._serve())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self) -> None:
        while self._queue:
            await self._queue.popleft()()
        self._serving -= 1
