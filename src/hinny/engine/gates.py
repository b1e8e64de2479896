"""Forms the groups of one fixed-size aggregator, in input order, from the blocks that wait for it."""

from __future__ import annotations

import threading
from functools import partial
from typing import NamedTuple

from hinny.engine.calls import Caller
from hinny.engine.control import POLL, Control
from hinny.engine.desk import Desk
from hinny.engine.groups import GroupCall, GroupRun, Outcome, new_group
from hinny.engine.inbox import Inbox
from hinny.engine.members import Part
from hinny.engine.pools import Pool
from hinny.model.step import Step
from hinny.store.block import WAITING, Block

#: Encoded bytes of formed groups, beyond which the steps before them pause.
_BACKLOG_BYTES = 1_500_000
_BLOCKS_IN_A_TURN = 64


class Judged(NamedTuple):
    gate: Gate
    outcomes: list[Outcome]
    #: To be set once the outcomes are on disk.
    stored: threading.Event | None


class Returned(NamedTuple):
    """The gate's thread has done all that it will with some groups."""

    gate: Gate
    weights: list[float]


def _groups_together(step: Step) -> int:
    if step.sink is None or step.rate or step.timeout or step.at_most_once:
        return 1
    return max(1, step.sink.takes_together // step.size)


class Gate:
    def __init__(
        self,
        desk: Desk,
        control: Control,
        step: int,
        place: int,
        inbox: Inbox[Judged | Returned],
        *,
        failed_only: bool,
    ) -> None:
        self.step = step
        #: What the sweep's `places` holds for a block that waits here.
        self.place = place
        #: Groups that wait for a commit, since their members and id must be on disk before they are sent.
        self.formed: list[tuple[GroupCall, float]] = []
        self.sent = 0
        self.width = Caller.of(desk.shop, step).width
        self._desk, self._control, self._inbox, self._failed_only = desk, control, inbox, failed_only
        self._definition = desk.plan.step(step)
        self._run = GroupRun(desk.shop, control, step, desk.group_numbers, self._report)
        self._together = _groups_together(self._definition) if self.width == 1 else 1
        self._cursor = 0
        self._parts: list[Part] = []
        self._room = self._definition.size
        self._weight = self._backlog = 0.0

    @property
    def is_full(self) -> bool:
        return self._backlog >= _BACKLOG_BYTES and len(self.formed) + self.sent >= 2 * self.width

    def waiting(self, block: Block) -> list[int]:
        indices = block.having(self.step, WAITING)
        return [index for index in indices if index in block.failures] if self._failed_only else indices

    def collect(self, places: bytearray) -> bool:
        """Returns whether it has more to collect right away."""
        taken = 0
        while self._cursor < len(places) and places[self._cursor] >= self.place and not self.is_full:
            if places[self._cursor] == self.place:
                if (taken := taken + 1) > _BLOCKS_IN_A_TURN:
                    return True
                [block] = self._desk.take([self._cursor])
                self._add(block)
                self._desk.keep(block)
            self._cursor += 1
        if self._cursor == len(places) and self._parts:
            self._form()
        return False

    def _add(self, block: Block) -> None:
        indices, live = self.waiting(block), block.live or ({}, {})
        block.fill(live, indices)
        # A function may change its payloads, so the block does not keep them.
        block.live = live if self._definition.sink else None
        each = block.weight / block.size
        while indices:
            some, indices = indices[: self._room], indices[self._room :]
            self._parts.append(Part.of(block, some, live))
            self._room -= len(some)
            self._weight += each * len(some)
            if not self._room:
                self._form()

    def _form(self) -> None:
        stored = new_group(next(self._desk.group_numbers), self.step, self._parts)
        self._desk.file.add_group(stored)
        weight = self._weight + 1000
        self.formed.append((GroupCall(self._desk.shop, stored, self._parts, maybe_sent=False), weight))
        self._backlog += weight
        self._parts, self._room, self._weight = [], self._definition.size, 0.0

    def release(self) -> None:
        """Sends the formed groups, after a commit."""
        pool = self._desk.shop.pool(("groups", self.step), self.width)
        for start in range(0, len(self.formed), self._together):
            pool.submit(partial(self._send, pool, self.formed[start : start + self._together]))
        self.sent += len(self.formed)
        self.formed = []

    def returned(self, weights: list[float]) -> None:
        self.sent -= len(weights)
        self._backlog -= sum(weights)

    # On the gate's own threads

    def _send(self, pool: Pool, groups: list[tuple[GroupCall, float]]) -> None:
        calls = [call for call, _ in groups]
        with self._control.guard():
            if len(calls) == 1 or self._control.ending or not self._run.send_together(calls):
                for call in calls:
                    self._run.send(call)
        self._inbox.put(Returned(self, [weight for _, weight in groups]), can_wait=pool.has_work)

    def _report(self, outcomes: list[Outcome]) -> None:
        stored = threading.Event() if any(each.children or each.was_marked for each in outcomes) else None
        self._inbox.put(Judged(self, outcomes, stored), can_wait=not stored)
        while stored and not stored.wait(POLL) and not self._control.ending:
            pass
