"""What the scheduler asks of whoever runs tasks."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from hinny.engine.execution.retries import Doubt
from hinny.engine.execution.stage import Task
from hinny.store.block import Block
from hinny.store.entries import Entry


class Finished(NamedTuple):
    """`block` has the entry's changes. It is None if the task came to nothing, and must be read again."""

    number: int
    task: Task
    block: Block | None = None
    entry: Entry | None = None
    doubt: Doubt | None = None
    worker_died: bool = False


class Post(Protocol):
    def __call__(self, finished: Finished, /, *, can_wait: bool = False) -> None: ...


class Runner(Protocol):
    """Only the coordinator's thread calls it."""

    def width(self, task: Task) -> int:
        """How many blocks it works on at once."""

    def submit(self, blocks: list[Block], task: Task, post: Post) -> None:
        """Posts one `Finished` for each block, from any thread."""

    def attend(self) -> None:
        """Is called often while tasks are out."""

    def close(self) -> None: ...
