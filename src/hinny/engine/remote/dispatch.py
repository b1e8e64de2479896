"""What the coordinator does alike for worker processes and for a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from hinny.engine.control import Control, Ending
from hinny.engine.remote.worker import Order, Report
from hinny.engine.runners import Finished, Post
from hinny.engine.stage import Task, lanes
from hinny.engine.workshop import Workshop
from hinny.store.block import Block


class Lease(NamedTuple):
    """A block that is with a worker. A lease ends once, so a second result counts for nothing."""

    block: Block
    task: Task
    control: Control
    post: Post

    def give_back(self, *, worker_died: bool = False) -> None:
        self.post(Finished(self.block.number, self.task, worker_died=worker_died))


class Dispatcher(ABC):
    def __init__(self, shop: Workshop, workers: int, on_new_kind: Callable[[str, str], None]) -> None:
        self.shop, self.workers, self._on_new_kind = shop, workers, on_new_kind
        self.epoch = 0
        self._control: Control | None = None
        self._is_over = self._is_told = False

    @abstractmethod
    def send(self, leases: list[Lease]) -> None: ...

    @abstractmethod
    def tell(self, ending: Ending) -> None: ...

    def width(self, task: Task) -> int:
        return self.workers * lanes(self.shop.plan, task, self.workers)

    def submit(self, blocks: list[Block], task: Task, control: Control, post: Post) -> None:
        if control is not self._control or (self._is_over and not control.ending):
            self.epoch, self._control, self._is_over, self._is_told = self.epoch + 1, control, False, False
        self.send([Lease(block, task, control, post) for block in blocks])

    def attend(self, control: Control) -> None:
        if control is self._control and control.ending and not self._is_told:
            self._is_over = self._is_told = True
            self.tell(control.ending)

    def order(self, leases: list[Lease]) -> Order:
        first = leases[0]
        return Order(self.epoch, first.task, first.control.allowance, [each.block.stored for each in leases])

    def accept(self, lease: Lease, report: Report) -> None:
        block, control = lease.block, lease.control
        with control.guard():
            for kind, text in report.new_kinds:
                self._on_new_kind(kind, text)
            if report.entry:
                block.apply(report.entry)
                if failures := report.entry.counts[1]:
                    control.count_failures(failures)
        if report.ending:
            self._is_over = True
            control.halt(report.ending)
        lease.post(Finished(block.number, lease.task, block, report.entry))
