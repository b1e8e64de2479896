"""Sends one group to a fixed-size aggregator, and splits off the members that need another call."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from hinny.engine.calls import ABANDONED, Caller, Failed, StepCall
from hinny.engine.control import Control
from hinny.engine.members import Part, Records, Verdict, check_entries, choose, judge
from hinny.engine.workshop import Workshop
from hinny.model.call import Group, current_call
from hinny.model.errors import Misconfigured, OutcomeUnknown, Skip
from hinny.store.instance import StoredGroup


class Outcome(NamedTuple):
    """Closes a stored group. Each member has a verdict, or is in one of the children."""

    group: StoredGroup
    verdicts: list[Verdict]
    children: list[StoredGroup]
    #: The group was sent at most once, so a crash before this is stored would fail its records.
    was_marked: bool = False


def new_group(number: int, step: int, parts: list[Part]) -> StoredGroup:
    return StoredGroup(number, os.urandom(12).hex(), step, [(part.block, part.indices) for part in parts])


class GroupCall(StepCall):
    def __init__(self, shop: Workshop, stored: StoredGroup, parts: list[Part], *, maybe_sent: bool) -> None:
        self.shop, self.stored, self.parts = shop, stored, parts
        self.step = shop.names[stored.step]
        self.size = sum(len(part.indices) for part in parts)
        self._group = shop.group(stored.step, stored.id, maybe_sent)
        self.records: Records | None = None

    @property
    def group(self) -> Group:
        return self._group

    def bind(self) -> Callable[..., Any]:
        step = self.shop.plan.step(self.stored.step)
        payloads = list(chain.from_iterable(part.payloads for part in self.parts))
        self.records = records = Records(self.shop, self.stored.step, self.parts, self.attempt)
        if step.function is None:
            return partial(self._write, payloads, records)
        if step.function.takes_record:
            return partial(step.function.fn, payloads, records=list(records))
        return partial(step.function.fn, payloads)

    def _write(self, payloads: list[Any], records: Records) -> Any:
        with self.shop.sink(self.stored.step) as sink:
            return sink.write(payloads, records)

    def restore(self) -> None:
        maybe_sent = self._group.maybe_sent or self.records is not None
        self._group = self.shop.group(self.stored.step, self.stored.id, maybe_sent)
        if self.shop.plan.step(self.stored.step).function:
            self.parts = read_parts(self.shop, self.stored)

    def holders(self) -> list[Any]:
        return [values for part in self.parts for values in (part.payloads, list(part.vars.values()))]

    def store_mark(self, marked: bool) -> None:
        assert self.shop.file
        self.shop.file.mark_group(self.stored.number, marked)
        self.shop.file.commit()


def read_parts(shop: Workshop, stored: StoredGroup) -> list[Part]:
    assert shop.file
    blocks = ((shop.file.block(number), indices) for number, indices in stored.members)
    return [Part.of(block, indices, block.values(indices)) for block, indices in blocks]


class GroupRun:
    """`report` returns at once, except that an outcome which has children or was marked is stored first."""

    def __init__(
        self,
        shop: Workshop,
        control: Control,
        step: int,
        numbers: Iterator[int],
        report: Callable[[list[Outcome]], None],
    ) -> None:
        self._shop, self._control, self._numbers, self._report = shop, control, numbers, report
        self._caller = Caller.of(shop, step)
        self._step = self._caller.step

    def send(self, call: GroupCall) -> None:
        caller, control = self._caller, self._control
        todo: list[tuple[GroupCall, BaseException | None]] = [(call, None)]
        while todo and not control.ending:
            call, error = todo.pop()
            started = time.perf_counter()
            result = caller.finish(caller.persist(call, control, error))
            if result is ABANDONED:
                return
            if type(result) is not Failed:
                todo += self._accept(call, result, started)
            elif self._may_split(call, result.error):
                halves = [range(call.size // 2), range(call.size // 2, call.size)]
                todo += [(half, None) for half in reversed(self.split(call, halves))]
            else:
                self.fail(call, result.error, started)

    def _may_split(self, call: GroupCall, error: BaseException) -> bool:
        if not self._step.isolate or call.size == 1 or isinstance(error, Skip | OutcomeUnknown):
            return False
        # Once halted, the halves are only stored, so that no good record fails with the bad one.
        return self._caller.outwait(call, self._control) or self._control.ending is not None

    def send_together(self, calls: list[GroupCall]) -> bool:
        """Tries the sink's shortcut. If it returns False, each group is still to be sent."""
        started, written = time.perf_counter(), False
        payloads = list(chain.from_iterable(part.payloads for call in calls for part in call.parts))
        current_call.set(calls[0])
        with suppress(Exception), self._shop.sink(self._caller.number) as sink:
            written = sink.write_together([call.group for call in calls], payloads)
        if not written:
            for call in calls:
                call.group.calls, call.group.maybe_sent = 0, True
            return False
        outcomes = [
            Outcome(call.stored, [Verdict(part.block, part.indices) for part in call.parts], [])
            for call in calls
        ]
        outcomes[0].verdicts[0].seconds = time.perf_counter() - started
        self._report(outcomes)
        return True

    def fail(self, call: GroupCall, error: BaseException, started: float) -> None:
        self._close(call, call.parts, [error] * call.size, [], started, changed=False)

    def split(self, call: GroupCall, pieces: Sequence[Collection[int]]) -> list[GroupCall]:
        call.restore()
        children = [self._child(call, places) for places in pieces]
        for child in children:
            child.may_retry = child.size == 1
        self._report([Outcome(call.stored, [], [child.stored for child in children])])
        return children

    def _child(self, call: GroupCall, places: Collection[int]) -> GroupCall:
        parts = choose(call.parts, places)
        stored = new_group(next(self._numbers), call.stored.step, parts)
        return GroupCall(self._shop, stored, parts, maybe_sent=False)

    def _accept(self, call: GroupCall, result: Any, started: float) -> list[tuple[GroupCall, BaseException]]:
        """Returns the call for the members whose entries ask for another attempt."""
        try:
            entries = check_entries(result, call.size)
        except Misconfigured as error:
            self._control.interrupt(Misconfigured(f"At {self._step.name}: {error}"))
            return []
        changed = self._step.function is not None
        if changed and call.records:
            call.records.keep_changes()
        again: dict[int, BaseException] = {}
        if entries:
            entries = list(entries)
            # A sink's entry says what became of that record, whatever it sent for the others.
            call.sent *= changed
            for place, entry in enumerate(entries):
                if isinstance(entry, BaseException):
                    entries[place] = self._caller.final_error(call, entry)
                    if entries[place] is None:
                        again[place] = entry
        if not again or not entries:
            self._close(call, call.parts, entries, [], started, changed=changed)
            return []
        child = self._child(call, again)
        child.attempt, child.outages, child.outage_began = call.attempt, call.outages, call.outage_began
        done = {place: entry for place, entry in enumerate(entries) if place not in again}
        self._close(
            call, choose(call.parts, done), [*done.values()], [child.stored], started, changed=changed
        )
        return [(child, self._caller.gravest(again.values()))]

    def _close(
        self,
        call: GroupCall,
        parts: list[Part],
        entries: Sequence[Any] | None,
        children: list[StoredGroup],
        started: float,
        *,
        changed: bool,
    ) -> None:
        verdicts, start = [], 0
        for part in parts:
            own = entries and entries[start : start + len(part.indices)]
            verdict = judge(self._shop, call.stored.step, part, own, changed=changed)
            verdict.attempts = call.attempt
            verdicts.append(verdict)
            start += len(part.indices)
        if verdicts:
            verdicts[0].seconds = time.perf_counter() - started
        if failures := sum(verdict.newly_failed for verdict in verdicts):
            self._control.count_failures(failures)
        self._report([Outcome(call.stored, verdicts, children, call.is_marked)])
