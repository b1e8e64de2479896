"""Sends one group to a fixed-size aggregator, and splits off the members that need another call."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import is_not
from typing import Any, NamedTuple

from hinny.engine.execution import faults, members
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.failures import Shared
from hinny.engine.execution.members import LATER, Part, Records
from hinny.engine.execution.retries import ABANDONED, Caller, Deferred, Doubt, Failed
from hinny.engine.execution.stage import ENDED_DURING_THE_CALL
from hinny.engine.execution.verdicts import Verdict
from hinny.model import tables
from hinny.model.call import Group, current_call
from hinny.model.errors import Misconfigured, OutcomeUnknown, Skip
from hinny.store import selections
from hinny.store.log import Members, OpenGroup


class Child(NamedTuple):
    """Members that go on as a group of their own, and how far their call had come."""

    members: Members
    is_blamed: bool = False
    may_retry: bool = True
    attempt: int = 1
    outages: int = 0
    outage_began: float = 0.0
    error: BaseException | None = None


class Outcome(NamedTuple):
    """Closes a group. Each member has a verdict, or is in one of the children."""

    group: OpenGroup
    verdicts: list[Verdict]
    children: Sequence[Child] = ()
    #: The group was sent at most once, so a crash before this is stored would fail its records.
    was_marked: bool = False


class GroupCall(StepCall):
    """The coordinator makes it, and then it belongs to the thread that sends it."""

    #: What its values weigh, for the coordinator.
    weight = 0.0
    #: The error of the attempt that its members had in the group from which they were split.
    error: BaseException | None = None

    def __init__(
        self, context: WorkerContext, stored: OpenGroup, parts: list[Part] | None = None, *, maybe_sent: bool
    ) -> None:
        super().__init__(context, stored.step)
        self.stored, self._parts = stored, parts
        self.size = sum(records.bit_count() for _, records in stored.members)
        #: Whether any attempt has been made, also by an earlier run.
        self.is_tried = maybe_sent
        self._group = self.new_group(stored.id, maybe_sent)
        self._given: list[tuple[list[Any], list[Any]]] = []

    @staticmethod
    def of_child(context: WorkerContext, stored: OpenGroup, child: Child) -> GroupCall:
        call = GroupCall(context, stored, maybe_sent=False)
        _, call.is_blamed, call.may_retry, call.attempt, call.outages, call.outage_began, call.error = child
        return call

    @property
    def group(self) -> Group:
        return self._group

    @property
    def parts(self) -> list[Part]:
        if self._parts is None:
            blocks = ((self.context.port.block(number), records) for number, records in self.stored.members)
            self._parts = [
                Part.of(block, block.values(records, entering=self.number)) for block, records in blocks
            ]
        return self._parts

    def bind(self) -> Callable[..., Any]:
        self.context.port.confirm()
        step, self.is_tried = self.context.steps[self.number], True
        records = Records(self.context, self.number, self.parts, self.attempt)
        if step.function is None:
            return partial(self._write, _payloads_for_a_sink(self.context, [self]), records)
        payloads = list(chain.from_iterable(part.payloads for part in self.parts))
        given = {"records": list(records)} if step.function.takes_record else {}
        self._given = [(each, each.copy()) for each in (payloads, *given.values())]
        return partial(step.function.fn, payloads, **given)

    def _write(self, payloads: Any, records: Records) -> Any:
        with self.context.sink(self.number) as sink:
            return sink.write(payloads, records)

    def was_reordered(self) -> bool:
        """Whether the function has moved the members in a list that it was given."""
        for now, before in self._given:
            moved = {id(each) for each, was in zip(now, before, strict=False) if each is not was}
            if len(now) != len(before) or not moved.isdisjoint(map(id, before)):
                return True
        return False

    def restore(self) -> None:
        self._group = self.new_group(self.stored.id, self.is_tried)
        if self.context.steps[self.number].function:
            self._parts = None

    def forget_values(self) -> None:
        self.restore()
        self._parts, self._given = None, []

    def holders(self) -> Iterable[Any]:
        return members.holders(self.context, self.parts)

    def store_mark(self, marked: bool) -> None:
        self.context.port.mark_group(self.stored._replace(marked=marked))

    def members_at(self, flags: Sequence[bool]) -> Members:
        """Those whose flag is set. There is one for each member."""
        chosen, each = [], iter(flags)
        for number, records in self.stored.members:
            if own := [position for position in selections.positions(records) if next(each)]:
                chosen.append((number, selections.of(own)))
        return chosen


def _payloads_for_a_sink(context: WorkerContext, calls: Sequence[GroupCall]) -> Any:
    sink, parts = context.steps[calls[0].number].sink, [part for call in calls for part in call.parts]
    if sink and sink.takes_tables:
        return tables.join([part.values.payloads for part in parts])
    return list(chain.from_iterable(part.payloads for part in parts))


def send(call: GroupCall) -> Outcome | Doubt | None:
    """None if the run is halted, and the group stays open."""
    caller, started = Caller.of(call.context, call.number), time.perf_counter()
    if call.stored.marked:
        return fail(call, OutcomeUnknown(ENDED_DURING_THE_CALL))
    error, call.error = call.error, None
    result = caller.finish(caller.call_with_retries(call, error))
    if result is ABANDONED:
        return None
    if type(result) is Deferred:
        return Doubt(call.number, call.shown(result.error))
    if type(result) is not Failed:
        return _accept(caller, call, result, started)
    step = call.context.steps[call.number]
    may_split = step.isolate or (
        step.sink and step.sink.may_be_split and call.is_blamed and faults.is_doubtful(result.error)
    )
    may_split = may_split and not isinstance(result.error, Skip | OutcomeUnknown)
    # Once halted, the halves are only stored, so that no good record fails with the bad one.
    if may_split and call.size > 1 and (caller.outwait(call) or call.context.control.halted):
        return split(call, [range(call.size // 2), range(call.size // 2, call.size)])
    return fail(call, result.error, started)


def send_together(calls: Sequence[GroupCall]) -> list[Outcome]:
    """Tries the sink's shortcut. If it returns nothing, each group is still to be sent."""
    context, step, started, written = calls[0].context, calls[0].number, time.perf_counter(), False
    current_call.set(calls[0])
    context.port.confirm()
    with suppress(Exception), context.sink(step) as sink:
        written = sink.write_together([call.group for call in calls], _payloads_for_a_sink(context, calls))
    for call in calls:
        call.is_tried = True
        if not written:
            call.restore()
    return [_close(call, None, started if call is calls[0] else None) for call in calls] if written else []


def fail(call: GroupCall, error: BaseException, started: float | None = None) -> Outcome:
    return _close(call, [error] * call.size, started)


def split(call: GroupCall, pieces: Sequence[range]) -> Outcome:
    chosen = (call.members_at([place in piece for place in range(call.size)]) for piece in pieces)
    children = [
        Child(each, call.is_blamed, len(piece) == 1) for each, piece in zip(chosen, pieces, strict=True)
    ]
    return Outcome(call.stored, [], children)


def _accept(caller: Caller, call: GroupCall, result: Any, started: float) -> Outcome | Doubt | None:
    try:
        entries = members.check_entries(result, call.size)
        if entries and any(map(is_not, entries, [None] * call.size)) and call.was_reordered():
            raise Misconfigured(
                "It reordered its list in place, so hinny cannot tell which record each entry of its "
                "answer is for. Leave the list as it is, and answer in its order."
            )
    except Misconfigured as error:
        call.context.control.interrupt(Misconfigured(f"At {call.step}: {error}"))
        return None
    errors = {place: each for place, each in enumerate(entries or ()) if isinstance(each, BaseException)}
    if not entries or not errors:
        return _close(call, entries, started)
    # A sink's entry says what became of that record, whatever it sent for the others.
    call.sent *= call.context.steps[call.number].sink is None
    finals = {place: caller.final_error(call, error) for place, error in errors.items()}
    if (
        len(errors) == call.size
        and not call.is_blamed
        and all(it and faults.is_doubtful(it) for it in finals.values())
    ):
        call.mark(False)
        return Doubt(call.number, call.shown(errors[0]))
    for place, final in finals.items():
        entries[place] = LATER if final is None else final
    outcome = _close(call, entries, started)
    if again := [error for place, error in errors.items() if finals[place] is None]:
        progress = call.attempt, call.outages, call.outage_began, caller.gravest(again)
        later = call.members_at([each is LATER for each in entries])
        return outcome._replace(children=[Child(later, call.is_blamed, True, *progress)])
    return outcome


def _close(call: GroupCall, entries: list[Any] | None, started: float | None) -> Outcome:
    context, verdicts, each, failures = call.context, [], iter(entries or ()), 0
    known = Shared(call.holders)
    for part in call.parts:
        own = entries and list(islice(each, len(part.positions)))
        verdicts.append(verdict := members.judge(context, call.number, part, own, known))
        if call.attempt > 1:
            verdict.attempts = dict.fromkeys(selections.positions(verdict.selection), call.attempt)
        if verdict.failed:
            failures += (selections.of(verdict.failed) & ~part.failed).bit_count()
    Caller.of(context, call.number).note_ending(entries or [None])
    verdicts[0].seconds = 0 if started is None else time.perf_counter() - started
    if failures:
        context.control.count_failures(failures)
    return Outcome(call.stored, verdicts, (), call.is_marked)
