"""What the coordinating thread works with: the instance's file, the blocks at hand, and the clock."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import count

from hinny.engine.control import POLL, Control
from hinny.engine.groups import Outcome
from hinny.engine.marks import Mark
from hinny.engine.members import Verdict
from hinny.engine.runners import Runner, Threads
from hinny.engine.steps import SAVE_EVERY
from hinny.engine.workshop import Workshop
from hinny.store.block import Block
from hinny.store.instance import InstanceFile

#: Encoded bytes. Decoded, the blocks take several times as much.
CACHE_BYTES = 4_000_000
COMMIT_EVERY = 0.05
_BLOCKS_AT_A_TIME = 64
#: A block counts for this much in the cache, however small its input compresses.
_LEAST_WEIGHT = 10_000


class Desk:
    """`look_around(control)` is called a few times a second, to notice requests and to show progress."""

    def __init__(self, shop: Workshop, file: InstanceFile, look_around: Callable[[Control], None]) -> None:
        self.shop = shop
        self.plan = shop.plan
        self.file = file
        self.threads = Threads(shop)
        self.workers: Runner | None = None
        #: The steps that stay in this process although there are workers.
        self.local_steps: set[int] = set()
        #: How many more tasks are each noted on disk before they start, as they are after a crash.
        self.wary = 0
        self.mark = Mark(file)
        self.has_noted_tasks = False
        self.group_numbers = count(max((group.number for group in file.open_groups()), default=0) + 1)
        self.committed_at = self._looked_at = time.monotonic()
        self.commit_took = 0.0
        self._look_around = look_around
        self._cache: OrderedDict[int, tuple[Block, int]] = OrderedDict()
        self._cached_bytes = 0

    def runner(self, step: int) -> Runner:
        return self.workers if self.workers and step not in self.local_steps else self.threads

    # Blocks. Whoever takes one has it alone, and adds its entry before keeping it here again.

    def take(self, numbers: Sequence[int]) -> list[Block]:
        missing = [number for number in numbers if number not in self._cache]
        read = iter(self.file.blocks(missing) if missing else ())
        return [self._uncache(number) if number in self._cache else next(read) for number in numbers]

    def keep(self, block: Block) -> None:
        weight = max(block.weight, _LEAST_WEIGHT)
        self._cache[block.number] = block, weight
        self._cached_bytes += weight
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 2:
            self._uncache(next(iter(self._cache)))

    def _uncache(self, number: int) -> Block:
        block, weight = self._cache.pop(number)
        self._cached_bytes -= weight
        return block

    def forget_blocks(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def settle(self, outcomes: Sequence[Outcome], then: Callable[[Block], None] | None = None) -> None:
        """Closes groups. `then` gets each of their blocks once, and adds the entry."""
        verdicts: dict[int, list[tuple[Verdict, int]]] = {}
        for outcome in outcomes:
            for verdict in outcome.verdicts:
                verdicts.setdefault(verdict.block, []).append((verdict, outcome.group.step))
        numbers = list(verdicts)
        # Under one lock, so that no other thread's commit stores half of it.
        with self.file.lock:
            # A few at a time, since a group of rare records may span the whole input.
            for start in range(0, len(numbers), _BLOCKS_AT_A_TIME):
                for block in self.take(numbers[start : start + _BLOCKS_AT_A_TIME]):
                    for verdict, step in verdicts[block.number]:
                        verdict.apply(block, step)
                    then(block) if then else self.file.add_entry(block.entry())
            for outcome in outcomes:
                self.file.close_group(outcome.group.number)
                for child in outcome.children:
                    self.file.add_group(child)

    # Time

    def commit(self, control: Control) -> None:
        started = time.monotonic()
        self.file.summary.limit_exceeded |= control.allowance < 0
        self.file.commit()
        self.committed_at = time.monotonic()
        self.commit_took = self.committed_at - started

    def pulse(self, control: Control) -> None:
        if (now := time.monotonic()) - self._looked_at >= SAVE_EVERY / 2:
            self._looked_at = now
            control.tick += 1
            self._look_around(control)
            met_outage, self.shop.met_outage = self.shop.met_outage, False
            if met_outage:
                self.mark.disarm()
            if now - self.committed_at > 1 or (met_outage and self.file.is_dirty):
                self.commit(control)

    def wait(self, done: threading.Event, control: Control) -> None:
        while not done.wait(POLL):
            self.pulse(control)

    def call(self, step: int, width: int, work: Callable[[], object], control: Control) -> None:
        """Does an aggregator's work on one of its own threads, where its sink and resources are."""
        done = threading.Event()

        def guarded() -> None:
            with control.guard():
                work()
            done.set()

        self.shop.pool(("groups", step), width).submit(guarded)
        self.wait(done, control)
