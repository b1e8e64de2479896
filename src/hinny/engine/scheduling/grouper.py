"""Forms the groups of one fixed-size aggregator, in input order, and has them sent once they are on disk."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from hinny.engine.execution import groups
from hinny.engine.execution.control import POLL
from hinny.engine.execution.groups import GroupCall, Outcome
from hinny.engine.execution.members import Part
from hinny.engine.execution.retries import Caller, Doubt
from hinny.engine.execution.stage import Scope
from hinny.engine.scheduling.coordinator import Coordinator
from hinny.engine.scheduling.doubts import Doubts, Turn
from hinny.engine.scheduling.inbox import Inbox
from hinny.model.tables import Table
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import SUPERSEDED, WAITING
from hinny.store.log import OpenGroup
from hinny.store.selections import Selection

#: Encoded bytes at which a group is cut short.
GROUP_BYTES = 16_000_000
#: So many may wait for an aggregator. With fewer, the steps would pause for each commit of large groups.
_LEAST_BACKLOG = 4_000_000
#: A record that waits as objects, and not in a table, takes far more than its bytes.
_OBJECT_WEIGHT = 150


def input_order(group: OpenGroup) -> tuple[int, int]:
    """By its last record, since a retried one may share a group with records that come much later."""
    block, records = group.members[-1]
    return block, records.bit_length()


class Grouper:
    """It belongs to the coordinator, but for `_send`.

    `move` takes a block on, if it has no more to wait for.
    """

    def __init__(
        self, coordinator: Coordinator, step: int, scope: Scope, inbox: Inbox, move: Callable[[Block], None]
    ) -> None:
        self._coordinator, self._context, self._log = coordinator, coordinator.context, coordinator.log
        self._step, self._scope, self._inbox, self._move = step, scope, inbox, move
        self._definition = definition = self._context.steps[step]
        self.width = Caller.of(self._context, step).width
        sink, has_rules = definition.sink, definition.rate or definition.timeout or definition.at_most_once
        self._together = max(1, sink.takes_together // definition.size) if sink and not has_rules else 1
        #: Groups that wait for a commit, since their members and id must be on disk before they are sent.
        self.formed: list[GroupCall] = []
        #: Groups that are on disk and not handed out, by number.
        self._held: dict[int, GroupCall] = {}
        self.out = 0
        self._backlog = 0.0
        self._doubts = Doubts(self._context)
        #: Set by the thread that meets a doubt, so that the groups behind it come back unsent.
        self._is_in_doubt = threading.Event()
        self._is_complete = False
        self._has_written = False
        self._parts: list[Part] = []
        self._room, self._weight = definition.size, 0.0
        # Those that an earlier run left open are sent as they were, once all their blocks have arrived.
        self._left_open = sorted(
            (each for each in self._log.open_groups() if each.step == step), key=input_order
        )
        self._in_open_groups: dict[int, Selection] = {}
        for number, records in (member for group in self._left_open for member in group.members):
            self._in_open_groups[number] = self._in_open_groups.get(number, 0) | records
        if scope.failed_only and definition.accept_policy == "no_failures":
            self._left_open = []

    @property
    def is_full(self) -> bool:
        """So much waits for the aggregator that the steps before it pause."""
        undoubted = len(self.formed) + self.out + len(self._held) - len(self._doubts.waiting)
        return (
            self._backlog >= max(_LEAST_BACKLOG, self._coordinator.cache.most_bytes / 3)
            and undoubted >= (1 if self._backlog > GROUP_BYTES else 2) * self.width
        )

    @property
    def has_work(self) -> bool:
        return bool(self.formed or self._held)

    @property
    def _is_for_workers(self) -> bool:
        return self._step in self._coordinator.remote_sinks - self._coordinator.local_steps

    def waiting(self, block: Block) -> Selection:
        return block.having(self._step, WAITING) & self._scope.of(block)

    # Forming

    def add(self, block: Block) -> None:
        """For each block that waits here, in order."""
        self._take_up_open_groups(block.number)
        records = self.waiting(block) & ~self._in_open_groups.get(block.number, 0)
        values = block.take_values(records)
        if (superseded := self._coordinator.superseded.get(self._step)) and (
            old := superseded(block, values)
        ):
            block.set(self._step, old, SUPERSEDED)
            records &= ~old
        each = block.weight / block.size
        while records:
            some = selections.first(
                records, min(self._room, max(1, int((GROUP_BYTES - self._weight) / each)))
            )
            self._parts.append(Part.of(block, values.only(some)))
            records, count = records & ~some, some.bit_count()
            self._room, self._weight = self._room - count, self._weight + each * count
            if not self._room or self._weight + each > GROUP_BYTES:
                self._form()
        if superseded:
            self._move(block)
        else:
            self._coordinator.cache.keep(block)

    def complete(self) -> None:
        """No further block will come."""
        self._is_complete = True
        self._take_up_open_groups(self._log.summary.blocks)
        if self._parts:
            self._form()

    def _take_up_open_groups(self, arrived: int) -> None:
        while self._left_open and self._left_open[0].members[-1][0] <= arrived:
            self.formed.append(GroupCall(self._context, self._left_open.pop(0), maybe_sent=True))

    def _form(self) -> None:
        stored = self._log.open_group(
            self._step, [(part.block, part.values.selection) for part in self._parts]
        )
        self.formed.append(call := GroupCall(self._context, stored, self._parts, maybe_sent=False))
        objects = sum(len(it) for part in self._parts if not isinstance(it := part.values.payloads, Table))
        call.weight = self._weight + objects * _OBJECT_WEIGHT + 1000
        self._backlog += call.weight
        self._parts, self._room, self._weight = [], self._definition.size, 0.0

    def dissolve(self) -> None:
        """At a halt, groups that were never sent are taken apart, so that their records may change."""
        for call in (*self.formed, *self._held.values()):
            if not call.is_tried:
                self._log.close_group(call.stored.number)

    # Handing out

    def committed(self) -> None:
        self._held |= {call.stored.number: call for call in self.formed}
        self.formed = []

    def hand_out(self) -> None:
        doubts = self._doubts
        if not self._held or (self._is_in_doubt.is_set() and self.out):
            return
        calls = sorted(self._held.values(), key=lambda call: input_order(call.stored))
        if doubts.waiting:
            new = [call for call in calls if call.stored.number not in doubts.waiting][:1]
            has_others = bool(new or self.formed) or not self._is_complete
            turn = doubts.next(has_new_one=bool(new), has_others=has_others)
            if doubts.waiting:
                chosen = [self._held[number] for number in turn] if isinstance(turn, list) else []
                self._submit(new if turn is Turn.A_NEW_ONE else chosen, is_trying=True)
                return
        if not self.out:
            # Else a call may have set it since the look above.
            self._is_in_doubt.clear()
        if self._is_for_workers and not self._has_written:
            # The first is sent from here, since a sink then takes the notes that a worker could not store.
            calls = [] if self.out else calls[:1]
        size = self._together if self.width == 1 else 1
        for start in range(0, len(calls), size):
            self._submit(calls[start : start + size])

    def _submit(self, calls: list[GroupCall], *, is_trying: bool = False) -> None:
        if not calls:
            return
        for call in calls:
            del self._held[call.stored.number]
            call.is_blamed |= call.stored.number in self._doubts.blamed
        self.out += len(calls)
        coordinator, [first, *_] = self._coordinator, calls
        is_remote = self._is_for_workers and self._has_written
        if coordinator.workers and is_remote and not (first.stored.marked or first.error or first.is_tried):
            blocks = self._log.blocks([number for number, _ in first.stored.members])
            coordinator.workers.submit_group(first, blocks, partial(self._after_worker, first))
        else:
            self._context.pool(("groups", self._step), self.width).submit(
                partial(self._send, calls, is_trying)
            )

    # On the aggregator's own threads

    def _send(self, calls: list[GroupCall], is_trying: bool) -> None:
        control, todo, outcomes = self._context.control, calls[::-1], list[Outcome]()
        doubted: list[tuple[GroupCall, Doubt]] = []
        with control.guard():
            if len(calls) > 1 and not (control.halted or self._is_in_doubt.is_set()):
                outcomes = groups.send_together(calls)
                todo = [] if outcomes else todo
            while (
                todo and not control.halted and not doubted and (is_trying or not self._is_in_doubt.is_set())
            ):
                sent = groups.send(todo[-1])
                if isinstance(sent, Doubt):
                    self._is_in_doubt.set()
                    doubted.append((todo[-1], sent))
                elif sent:
                    outcomes.append(sent)
                    todo.pop()
                    if sent.children or sent.was_marked or todo:
                        todo += self._store(outcomes, waits=bool(sent.children) or sent.was_marked)[::-1]
                        outcomes = []
        has_more = self._context.pool(("groups", self._step), self.width).has_work
        self._inbox.put(partial(self._returned, calls, outcomes, todo, doubted), can_wait=has_more)

    def _store(self, outcomes: list[Outcome], *, waits: bool) -> list[GroupCall]:
        """With `waits`, returns the children once they and the outcomes are on disk."""
        stored = Future[list[GroupCall]]()

        def store() -> None:
            children = self._settle(outcomes)
            if waits:
                self._coordinator.committer.commit()
            stored.set_result(children)

        self._inbox.put(store, can_wait=not waits)
        while waits and not self._context.control.halted:
            with suppress(TimeoutError):
                return stored.result(POLL)
        return []

    def _after_worker(self, call: GroupCall, sent: Outcome | Doubt | None) -> None:
        def returned() -> None:
            call.restore()
            if isinstance(sent, Doubt):
                self._is_in_doubt.set()
                self._returned([call], [], [call], [(call, sent)])
            else:
                self._returned([call], [sent] if sent else [], [] if sent else [call], [])

        self._inbox.put(returned)

    # Coming back

    def _settle(self, outcomes: list[Outcome]) -> list[GroupCall]:
        for group, verdicts, _, _ in outcomes:
            succeeded = any(each.selection.bit_count() > len(each.failed) for each in verdicts)
            self._has_written |= succeeded
            self._doubts.note(group.number, None, {self._step} if succeeded else set())
        return self._coordinator.settle(outcomes, self._move)

    def _returned(
        self,
        calls: list[GroupCall],
        outcomes: list[Outcome],
        unsent: list[GroupCall],
        doubted: list[tuple[GroupCall, Doubt]],
    ) -> None:
        self.out -= len(calls)
        for call, doubt in doubted:
            call.forget_values()
            self._backlog, call.weight = self._backlog - call.weight, 0
            self._doubts.note(call.stored.number, doubt, set())
        self._held |= {call.stored.number: call for call in unsent}
        self._backlog -= sum(call.weight for call in calls if call.stored.number not in self._held)
        self.formed += self._settle(outcomes)
