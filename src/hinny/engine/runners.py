"""Who calls the stage routine: this process's threads, or workers elsewhere."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import NamedTuple, Protocol

from hinny.engine.control import Control
from hinny.engine.stage import StageRun, Task, lane_key, lanes
from hinny.engine.workshop import Workshop
from hinny.store.block import Block, Entry

_JUDGE_EVERY = 0.05
_QUICK_BLOCKS_A_SECOND = 200
_BUSY_SHARE = 0.6


class Finished(NamedTuple):
    """`block` has the entry's changes. It is None if the task came to nothing, and must be read again."""

    number: int
    task: Task
    block: Block | None = None
    entry: Entry | None = None
    worker_died: bool = False


class Post(Protocol):
    def __call__(self, finished: Finished, /, *, can_wait: bool = False) -> None: ...


class Runner(Protocol):
    def width(self, task: Task) -> int:
        """How many blocks it works on at once."""

    def submit(self, blocks: list[Block], task: Task, control: Control, post: Post) -> None:
        """Posts one `Finished` for each block, from any thread."""

    def attend(self, control: Control) -> None:
        """Called often while tasks are out."""

    def close(self) -> None: ...


class Threads:
    """While blocks are quick and keep the processor busy, more threads would only fight over the GIL."""

    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._lanes: dict[object, _Lanes] = {}
        self._judged_at, self._cpu = time.monotonic(), time.process_time()

    def width(self, task: Task) -> int:
        return lanes(self._shop.plan, task, self._shop.workers)

    def submit(self, blocks: list[Block], task: Task, control: Control, post: Post) -> None:
        key = lane_key(self._shop.plan, task)
        its_lanes = self._lanes.setdefault(key, _Lanes(self._shop, key, self.width(task)))
        its_lanes.queue.extend([(block, task, control, post) for block in blocks])
        its_lanes.staff()

    def attend(self, control: Control) -> None:
        now = time.monotonic()
        if (elapsed := now - self._judged_at) < _JUDGE_EVERY:
            return
        cpu = time.process_time()
        is_busy = cpu - self._cpu > _BUSY_SHARE * elapsed
        self._judged_at, self._cpu = now, cpu
        if shared := self._lanes.get(("lanes", 0)):
            shared.one_is_enough = is_busy and shared.finished > _QUICK_BLOCKS_A_SECOND * elapsed
            shared.finished = 0
            shared.staff()

    def close(self) -> None:
        pass


class _Lanes:
    def __init__(self, shop: Workshop, key: object, width: int) -> None:
        self.queue: deque[tuple[Block, Task, Control, Post]] = deque()
        self.one_is_enough = False
        self.finished = 0
        self._shop, self._key, self._width = shop, key, width
        self._serving = 0
        self._lock = threading.Lock()

    def staff(self) -> None:
        with self._lock:
            more = min(len(self.queue), (1 if self.one_is_enough else self._width) - self._serving)
            for _ in range(more):
                self._serving += 1
                self._shop.pool(self._key, self._width).submit(self._serve)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self.queue or (self.one_is_enough and self._serving > 1):
                    self._serving -= 1
                    return
                block, task, control, post = self.queue.popleft()
            finished = Finished(block.number, task)
            if not control.ending:
                try:
                    finished = Finished(
                        block.number, task, block, StageRun(self._shop, control, block, task).run()
                    )
                except BaseException as error:
                    control.interrupt(error)
            self.finished += 1
            post(finished, can_wait=self.one_is_enough and bool(self.queue))
