"""Runs tasks on this process's threads."""

from __future__ import annotations

import threading
import time
from collections import deque
from functools import partial

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.stage import StageRun, Task, lane, lane_width
from hinny.engine.runners.runner import Finished, Post
from hinny.store.block import Block

_JUDGE_EVERY = 0.05
_QUICK_RECORDS_A_SECOND = 20_000
_BUSY_SHARE = 0.6


class Threads:
    """While blocks are quick and keep the processor busy it uses one, since more only fight over the GIL.

    Frames count as quick, since Polars has threads of its own.
    """

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._lanes: dict[int, _Lane] = {}
        self._judged_at, self._cpu = time.monotonic(), time.process_time()
        self._has_frames = context.plan.has_frames

    def width(self, task: Task) -> int:
        return lane_width(self._context, task, self._context.workers)

    def submit(self, blocks: list[Block], task: Task, post: Post) -> None:
        if (number := lane(self._context, task)) not in self._lanes:
            self._lanes[number] = _Lane(self._context, number, self.width(task))
            self._lanes[number].one_is_enough = self._has_frames and not number
        self._lanes[number].queue.extend([(block, task, post) for block in blocks])
        self._lanes[number].staff()

    def attend(self) -> None:
        now = time.monotonic()
        if (elapsed := now - self._judged_at) < _JUDGE_EVERY:
            return
        cpu = time.process_time()
        is_busy = cpu - self._cpu > _BUSY_SHARE * elapsed
        self._judged_at, self._cpu = now, cpu
        if shared := self._lanes.get(0):
            is_quick = self._has_frames or shared.finished > _QUICK_RECORDS_A_SECOND * elapsed
            shared.one_is_enough = is_busy and is_quick
            shared.finished = 0
            shared.staff()

    def close(self) -> None:
        pass


class _Lane:
    """A queue of blocks, which the coordinator fills and up to `width` threads empty."""

    def __init__(self, context: WorkerContext, number: int, width: int) -> None:
        self.queue: deque[tuple[Block, Task, Post]] = deque()
        self.one_is_enough = False
        self.finished = 0
        self._context, self._number, self._width = context, number, width
        #: The numbers of the threads that are at work.
        self._serving: set[int] = set()
        self._lock = threading.Lock()

    def staff(self) -> None:
        """The lowest numbers first, since work that changes its thread is slower and takes more memory."""
        with self._lock:
            free = [it for it in range(1 if self.one_is_enough else self._width) if it not in self._serving]
            for thread in free[: len(self.queue)]:
                self._serving.add(thread)
                self._context.pool(("lane", self._number, thread), 1).submit(partial(self._serve, thread))

    def _serve(self, thread: int) -> None:
        control = self._context.control
        while True:
            with self._lock:
                if not self.queue or (self.one_is_enough and thread):
                    self._serving.remove(thread)
                    return
                block, task, post = self.queue.popleft()
            finished = Finished(block.number, task)
            if not control.halted:
                try:
                    doubt = StageRun(self._context, block, task).run()
                    finished = Finished(block.number, task, block, block.entry(), doubt)
                except BaseException as error:
                    control.interrupt(error)
            self.finished += block.size
            post(finished, can_wait=self.one_is_enough and bool(self.queue))
