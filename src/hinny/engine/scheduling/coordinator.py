"""What the coordinating thread works with, whatever it is doing."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import POLL, Halted
from hinny.engine.execution.groups import GroupCall, Outcome
from hinny.engine.execution.retries import Caller
from hinny.engine.execution.step import SAVE_EVERY
from hinny.engine.execution.verdicts import Verdict
from hinny.engine.runners.runner import Runner
from hinny.engine.runners.threads import Threads
from hinny.engine.scheduling.cache import BlockCache
from hinny.engine.scheduling.committer import Committer
from hinny.store.block import Block
from hinny.store.log import InstanceLog
from hinny.store.selections import Selection
from hinny.store.values import Values

if TYPE_CHECKING:
    from hinny.engine.runners.dispatch import Dispatcher

T = TypeVar("T")
_BLOCKS_AT_A_TIME = 64

#: Of some records that are about to be written, those that a later write has superseded.
Superseded = Callable[[Block, Values], Selection]


class Coordinator:
    """It belongs to the thread that runs the instance. `on_tick` notices requests and shows progress."""

    def __init__(
        self,
        context: WorkerContext,
        log: InstanceLog,
        committer: Committer,
        on_tick: Callable[[], None],
        scratch: str | None,
    ) -> None:
        self.context, self.control, self.log, self.committer = context, context.control, log, committer
        self.scratch = scratch
        self.cache = BlockCache(log, has_frames=context.plan.has_frames)
        self.threads = Threads(context)
        self.workers: Dispatcher | None = None
        #: The steps that stay in this process although there are workers, and the aggregators that do not.
        self.local_steps: set[int] = set()
        self.remote_sinks: set[int] = set()
        #: How many more tasks are each noted on disk before they start, as they are after a crash.
        self.journal_tasks = 0
        #: By step: for an upsert, what tells an old record; and the replacements that a later instance made.
        self.superseded: dict[int, Superseded] = {}
        self.replaced_later: set[int] = set()
        self._on_tick, self._ticked_at = on_tick, time.monotonic()

    def runner(self, step: int) -> Runner:
        return self.workers if self.workers and step not in self.local_steps else self.threads

    def settle(self, outcomes: Sequence[Outcome], then: Callable[[Block], None]) -> list[GroupCall]:
        """Closes groups, and returns their children.

        `then` gets each of their blocks once, and adds its entry.
        """
        verdicts: dict[int, list[Verdict]] = {}
        for outcome in outcomes:
            for verdict in outcome.verdicts:
                verdicts.setdefault(verdict.block, []).append(verdict)
        numbers, children = list(verdicts), []
        # Under one lock, so that no other thread's commit stores half of it.
        with self.log.lock:
            # A few at a time, since a group of rare records may span the whole input.
            for start in range(0, len(numbers), _BLOCKS_AT_A_TIME):
                for block in self.cache.take(numbers[start : start + _BLOCKS_AT_A_TIME]):
                    for verdict in verdicts[block.number]:
                        verdict.apply(block)
                    then(block)
            for group, its_verdicts, its_children, _ in outcomes:
                self.log.close_group(group.number)
                if any(each.selection.bit_count() > len(each.failed) for each in its_verdicts):
                    self._note_written(group.step, group.number, group.id)
                for child in its_children:
                    stored = self.log.open_group(group.step, child.members)
                    children.append(GroupCall.of_child(self.context, stored, child))
        return children

    def _note_written(self, step: int, number: int, group_id: str) -> None:
        # A group of format 1 has an id that the target's receipts cannot be searched for.
        if group_id.startswith(self.log.summary.uid):
            state = self.log.summary.steps[step]
            state.last_written_group = max(state.last_written_group, number)

    def tick(self) -> None:
        """Is called often, and acts a few times a second."""
        if (now := time.monotonic()) - self._ticked_at >= SAVE_EVERY / 2:
            self._ticked_at = now
            self.control.ticks += 1
            summary = self.log.summary
            wait = min(self.context.waits.copy().values(), key=lambda each: each.since, default=None)
            has_changed, summary.wait = wait != summary.wait, wait
            if wait:
                # A death while the call waits for its target is not the record's doing.
                has_changed, summary.recovery.is_calling = has_changed or summary.recovery.is_calling, False
            self._on_tick()
            if has_changed or self.committer.seconds_since > 1:
                self.committer.commit()

    def call(self, step: int, work: Callable[[], T]) -> T:
        """Does an aggregator's work on one of its own threads, where its sink and resources are."""
        done, results = threading.Event(), []

        def guarded() -> None:
            with self.control.guard():
                results.append(work())
            done.set()

        self.context.pool(("groups", step), Caller.of(self.context, step).width).submit(guarded)
        while not done.wait(POLL):
            self.tick()
        if not results:
            raise Halted
        return results[0]
