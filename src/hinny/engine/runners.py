"""Who calls the stage routine: this process's threads, or workers elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from hinny.engine.control import Control
from hinny.engine.stage import StageRun, Task, lane_pool, lanes
from hinny.engine.workshop import Workshop
from hinny.store.block import Block, Entry


class Finished(NamedTuple):
    """`block` has the entry's changes. It is None if the task came to nothing, and must be read again."""

    number: int
    task: Task
    block: Block | None = None
    entry: Entry | None = None
    worker_died: bool = False


Post = Callable[[Finished], None]


class Runner(Protocol):
    def width(self, task: Task) -> int:
        """How many blocks it works on at once."""

    def submit(self, blocks: list[Block], task: Task, control: Control, post: Post) -> None:
        """Posts one `Finished` for each block, from any thread."""

    def attend(self, control: Control) -> None:
        """Called often while tasks are out."""

    def close(self) -> None: ...


class Threads:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop

    def width(self, task: Task) -> int:
        return lanes(self._shop.plan, task, self._shop.workers)

    def submit(self, blocks: list[Block], task: Task, control: Control, post: Post) -> None:
        pool = lane_pool(self._shop, task)
        for block in blocks:
            pool.submit(partial(self._run, block, task, control, post))

    def _run(self, block: Block, task: Task, control: Control, post: Post) -> None:
        finished = Finished(block.number, task)
        if not control.ending:
            with control.guard():
                finished = Finished(
                    block.number, task, block, StageRun(self._shop, control, block, task).run()
                )
        post(finished)

    def attend(self, control: Control) -> None:
        pass

    def close(self) -> None:
        pass
