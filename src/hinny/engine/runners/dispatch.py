"""What the coordinator does alike for worker processes and for a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import Halt, Restart
from hinny.engine.execution.groups import GroupCall, Outcome
from hinny.engine.execution.retries import Doubt
from hinny.engine.execution.stage import Task, lane_width
from hinny.engine.runners.runner import Finished, Post
from hinny.engine.runners.worker import GroupTask, Order, Report
from hinny.store.block import Block, StoredBlock
from hinny.store.entries import Entry


class Ticket(NamedTuple):
    """A block or a group that is with a worker. It ends once, so a second result counts for nothing."""

    #: As in its `Report`.
    number: int
    task: Task | GroupTask
    blocks: list[StoredBlock]
    #: Gets the report; or None, and whether the worker died under it.
    end: Callable[[Report | None, bool], None]


class Dispatcher(ABC):
    """A `Runner` whose workers are elsewhere. Their reports arrive on threads of the subclass."""

    def __init__(self, context: WorkerContext, workers: int, on_new_kind: Callable[[str, str], None]) -> None:
        self.context, self.control, self.workers = context, context.control, workers
        self._on_new_kind, self._told = on_new_kind, -1

    @abstractmethod
    def send(self, tickets: list[Ticket]) -> None:
        """They have one task."""

    @abstractmethod
    def tell(self, epoch: int, why: Halt | Restart) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def width(self, task: Task) -> int:
        return self.workers * lane_width(self.context, task, self.workers)

    def submit(self, blocks: list[Block], task: Task, post: Post) -> None:
        def ticket(block: Block) -> Ticket:
            def end(report: Report | None, worker_died: bool) -> None:
                if report is None or not isinstance(entry := report.result, Entry | None):
                    return post(Finished(block.number, task, worker_died=worker_died))
                with self.control.guard():
                    if entry:
                        block.apply(entry)
                        if entry.counts[1]:
                            self.control.count_failures(entry.counts[1])
                return post(Finished(block.number, task, block, entry, report.doubt), can_wait=self.is_busy())

            return Ticket(block.number, task, [block.stored], end)

        self.send([ticket(block) for block in blocks])

    def is_busy(self) -> bool:
        """Whether the workers have so much to do that the coordinator need not be woken."""
        return False

    def submit_group(
        self, call: GroupCall, blocks: list[Block], done: Callable[[Outcome | Doubt | None], None]
    ) -> None:
        """`done` gets what `groups.send` returned."""

        def end(report: Report | None, _: bool) -> None:
            outcome = report.result if report and isinstance(report.result, Outcome) else None
            for block, verdict in zip(blocks, outcome.verdicts if outcome else (), strict=False):
                if newly_failed := verdict.failed.keys() - block.failures.keys():
                    self.control.count_failures(len(newly_failed))
            done(outcome or (report and report.doubt))

        task = GroupTask(call.stored, self.context.state(call.number), call.is_tried, call.is_blamed)
        call.is_tried = True
        self.send([Ticket(-call.stored.number, task, [block.stored for block in blocks], end)])

    def attend(self) -> None:
        if (why := self.control.halted) and self._told != self.control.epoch:
            self._told = self.control.epoch
            self.tell(self._told, why)

    def order(self, tickets: list[Ticket]) -> Order:
        blocks = [block for ticket in tickets for block in ticket.blocks]
        return Order(self.control.epoch, self.control.allowance, tickets[0].task, blocks)

    def accept(self, ticket: Ticket, report: Report) -> None:
        for kind, text in report.new_kinds:
            self._on_new_kind(kind, text)
        if report.halted:
            self.control.halt(report.halted)
        ticket.end(report, False)
