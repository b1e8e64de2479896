"""The one routine that takes a block through a stage, in whichever process it runs."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

from hinny.engine.control import Control
from hinny.engine.snapshots import Snapshot
from hinny.engine.steps import StepRun
from hinny.engine.workshop import Workshop
from hinny.model.errors import OutcomeUnknown
from hinny.model.step import Plan
from hinny.store.block import (
    ALREADY_WRITTEN,
    CALLING,
    RESOLVED,
    SKIPPED,
    UNVISITED,
    WAITING,
    Block,
    Entry,
    Values,
    only,
)

_UNVISITED = only(UNVISITED)


class Task(NamedTuple):
    """Steps `first` to `last`. If the last is an aggregator, its records are only admitted to it."""

    first: int
    last: int
    #: Only failed records are worked on, as after the limit was exceeded.
    failed_only: bool = False
    #: Only the record at this position is.
    only: int | None = None


def lanes(plan: Plan, task: Task, workers: int = 1) -> int:
    """How many blocks a process has open at once for this task's steps."""
    step = plan.step(task.first)
    if step.concurrency is None or step.aggregates:
        return -(-plan.max_concurrency // workers)
    width = max(1, step.concurrency // workers)
    # Enough to fill the step's slots, also when a block has few records for it.
    return 1 if width == 1 else min(width, 32) + -(-width // plan.block_size) + 1


def lane_key(plan: Plan, task: Task) -> tuple[str, int]:
    """A step with its own concurrency has lanes of its own; the others share theirs."""
    step = plan.step(task.first)
    return "lanes", task.first if step.concurrency and not step.aggregates else 0


class StageRun:
    def __init__(self, shop: Workshop, control: Control, block: Block, task: Task) -> None:
        self.shop = shop
        self.control = control
        self.block = block
        self.task = task
        self.live: Values = block.live or ({}, {})
        #: For each record whose values have changed since they were saved, their latest copy.
        self.unsaved: dict[int, Snapshot] = {}
        self.lock = threading.RLock()

    def run(self) -> Entry | None:
        self.visit()
        return self.block.entry()

    def visit(self) -> None:
        for number in range(self.task.first, self.task.last + 1):
            if CALLING in self.block.rows[number]:
                self._give_up_marked(number)
            if todo := self._due(number):
                step = self.shop.plan.step(number)
                if step.aggregates and not step.accept:
                    self.admit(number, todo)
                else:
                    self.block.fill(self.live, todo)
                    StepRun(self, number).run(todo)
        self.save(None)
        self.block.live = self.live

    def _give_up_marked(self, number: int) -> None:
        run = StepRun(self, number)
        for index in self.block.having(number, CALLING):
            run.fail(
                index, OutcomeUnknown("The run ended during this call, which may or may not have happened.")
            )
        run.checkpoint()

    def _due(self, number: int) -> list[int]:
        """Applies the accept policy, and returns the records that it lets in."""
        block, task = self.block, self.task
        row, before, failures = block.rows[number], block.rows[number - 1], block.failures
        if UNVISITED not in row:
            return []
        both = int.from_bytes(row.translate(_UNVISITED)) & int.from_bytes(before.translate(RESOLVED))
        due = bytearray(both.to_bytes(block.size))
        policy = self.shop.plan.step(number).accept_policy
        # At the limit a streaming step may never run, and must not keep a record from its dead letter.
        later = self.shop.plan.steps[number - 1 :] if task.failed_only else ()
        overtakes = any(step.accept_policy == "only_failures" for step in later)
        failed = []
        for index in failures:
            if due[index] or (overtakes and before[index] == WAITING and not row[index]):
                failed.append(index)
                due[index] = policy == "all"
        if policy == "no_failures":
            block.set(number, failed, SKIPPED)
            failed = []
        elif policy == "only_failures":
            block.set(number, compress(range(block.size), due), SKIPPED)
        todo = (
            sorted(failed)
            if task.failed_only or policy == "only_failures"
            else [*compress(range(block.size), due)]
        )
        if task.only is not None:
            todo = [task.only] if task.only in todo else []
        if block.written and not self.shop.plan.step(number).aggregates:
            block.set(number, (i for i in todo if (number, i) in block.written), ALREADY_WRITTEN)
            todo = [index for index in todo if not row[index]]
        return todo

    def admit(self, number: int, indices: list[int]) -> None:
        block = self.block
        block.set(number, indices, WAITING)
        if block.written:
            block.set(number, (i for i in indices if (number, i) in block.written), ALREADY_WRITTEN)

    def save(self, indices: Iterable[int] | None) -> None:
        """Adds the unsaved values of some records, or of all, to the block's next entry."""
        unsaved = self.unsaved
        if indices is None and len(set(unsaved.values())) == 1:
            self.block.patch(next(iter(unsaved.values())).patch(list(unsaved)))
            unsaved.clear()
        by_snapshot: dict[Snapshot, list[int]] = {}
        for index in list(unsaved) if indices is None else indices:
            if snapshot := unsaved.pop(index, None):
                by_snapshot.setdefault(snapshot, []).append(index)
        for snapshot, its_indices in by_snapshot.items():
            self.block.patch(snapshot.patch(its_indices))

    def forget(self, index: int) -> None:
        """Drops the values that a call may have changed; they are decoded again if they are needed."""
        self.live[0].pop(index, None)
        self.live[1].pop(index, None)

    def restore(self, index: int) -> None:
        with self.lock:
            if snapshot := self.unsaved.get(index):
                snapshot.restore([index], self.live)
            else:
                self.forget(index)
                self.block.fill(self.live, [index])

    def store_progress(self) -> None:
        """Hands what is done so far to the store, from the middle of a step."""
        if self.shop.file:
            self.save(None)
            self.shop.file.add_entry(self.block.entry())
