"""Batch Step and Batch Aggregator. A step with processors and an aggregator is two of the engine's."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from hinny.model.call import Group
from hinny.model.errors import StoreError
from hinny.model.record import Record
from hinny.model.sink import Sink
from hinny.model.step import AcceptPolicy, Step, UserFunction
from hinny.model.tables import Table
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.usage import EVERY, Usage, folded, overlap
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import JSON, Document, Format, finished, opened
from hinny.mule.runtime.errors import MuleError
from hinny.mule.runtime.event import Event, Expression, Processor
from hinny.mule.runtime.members import Carried, Members
from hinny.mule.runtime.outcomes import AGGREGATOR
from hinny.mule.runtime.records import storable
from hinny.mule.runtime.spools import hold_items
from hinny.mule.runtime.variables import ACCEPTED, RecordVariables
from hinny.pickling import IMMUTABLE

_ROWS_TOGETHER = 4000
_POLICIES: dict[str, AcceptPolicy] = {
    "NO_FAILURES": "no_failures",
    "ONLY_FAILURES": "only_failures",
    "ALL": "all",
}


def speller(compiler: Compiler) -> Callable[[str], str]:
    """Mule 3 writes blockSize as block-size."""
    if compiler.version == 4:
        return str
    return lambda name: re.sub("[A-Z]", lambda letter: f"-{letter[0].lower()}", name)


@dataclass
class _Part:
    """A step's condition, its processors or its aggregator."""

    run: Callable[[Event], Any]
    usage: Usage
    variables: RecordVariables
    #: It needs the engine's record, whose making and storing is most of what a small step costs.
    needs_record: bool = False
    #: It sets a variable that a later part reads.
    hands_on: bool = False
    #: It is one script that needs only the payload, and this is the step's function for it.
    direct: Callable[[Any], Any] | None = None
    #: It only writes its rows, and this writes those of several groups at once.
    together: Callable[..., bool] | None = None


@dataclass
class _BatchStep:
    name: str
    policy: AcceptPolicy
    condition: str
    accept: _Part | None
    processors: _Part | None
    aggregator: _Part | None
    #: 0 is streaming.
    size: int


def build(compiler: Compiler, records: Node) -> tuple[tuple[Step, ...], int]:
    """The steps, and the size of a block unless the job gives one."""
    nodes = records.all("step")
    if not nodes:
        raise records.refusal("A job needs at least one <batch:step>.")
    written = [step for at, node in enumerate(nodes) if (step := compiler.attempt(node, _read, at))]
    names = [step.name for step in written]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise records.refusal(f"Two steps are named {twice}.")
    parts = [part for step in written for part in (step.accept, step.processors, step.aggregator) if part]
    for at, part in enumerate(parts):
        set_before = {name for earlier in parts[:at] for name in earlier.usage.sets}
        read_after = {name for later in parts[at + 1 :] for name in later.usage.reads}
        usage, part.variables.kept = part.usage, None if EVERY in read_after else folded(read_after)
        part.hands_on = overlap(usage.sets, read_after)
        part.needs_record = usage.sees_failures or part.hands_on or overlap(usage.reads, set_before)
        part.needs_record |= compiler.version == 3 and bool(usage.sets)
    # Mule's small blocks spread slow calls over threads. Scripts wait for nothing, so they need none.
    each_record = [part for step in written for part in (step.accept, step.processors) if part]
    are_scripts = bool(each_record) and all(part.direct and not part.usage.effects for part in each_record)
    return tuple(chain.from_iterable(map(_steps, written))), 1000 if are_scripts else 100


def _read(compiler: Compiler, node: Node, position: int) -> _BatchStep:
    def part(build: Callable[[], Callable[[Event], Any]]) -> _Part:
        with compiler.measuring() as usage:
            run = build()
        copies = usage.mutates and bool(usage.reads)
        variables = RecordVariables(compiler.properties, compiler.version, copies=copies)
        return _Part(run, usage, variables, together=compiler.together.get(run))

    spelled = speller(compiler)
    group = node.child("aggregator" if compiler.version == 4 else "commit")
    processors = part(lambda: compiler.chain(node.rest())) if node.rest() or not group else None
    if processors and (script := compiler.of_payload.get(processors.run)):
        processors.direct = _directly(*script, node.rest()[0])
    aggregator, size = part(lambda: compiler.chain(group.rest())) if group else None, 0
    if group:
        group.ignore("preserveMimeTypes")
        if group.flag("streaming") == bool(group.get("size")):
            raise group.refusal(f'<{group.tag}> takes either a size or streaming="true".')
        size = group.number("size", least=1) if group.get("size") else 0
    text = node.get(spelled("acceptExpression")) or node.get("filter-expression", "")
    accept = part(lambda: _placed(compiler.condition(node, text), node)) if text.strip() else None
    policy = _POLICIES[node.choice(spelled("acceptPolicy"), _POLICIES, "NO_FAILURES")]
    name = node.get("name") or f"Batch_Step{position or ''}"
    shown = " ".join(node.attributes.get(spelled("acceptExpression"), "").split())[:200]
    return _BatchStep(name, policy, shown, accept, processors, aggregator, size)


def _placed(condition: Callable[[Event], bool], node: Node) -> Callable[[Event], bool]:
    def evaluate(event: Event) -> bool:
        try:
            return condition(event)
        except Exception as error:
            raise located(error, node).for_engine() from None

    return evaluate


def _directly(script: Callable[[Any], Any], prepared: Expression, node: Node) -> Callable[[Any], Any]:
    are_simple = IMMUTABLE.issuperset

    def transform(payload: Any) -> Any:
        try:
            result = script(payload if type(payload) is dict else prepared(Event(payload)))
            if type(result) is dict and are_simple(map(type, result.values())):
                return result
            return storable(finished(result))
        except StoreError:
            raise
        except Exception as error:
            raise located(error, node).for_engine() from None

    return transform


def _steps(written: _BatchStep) -> list[Step]:
    name, processors, aggregator = written.name, written.processors, written.aggregator
    accept = replace(_condition(written.accept), text=written.condition) if written.accept else None
    step = Step(name=name, accept=accept, accept_policy=written.policy)
    steps = []
    if processors:
        marks = bool(accept and aggregator)
        steps.append(replace(step, function=_processing(processors, name if marks else None)))
        step = replace(step, name=name + AGGREGATOR, accept=_passed(name, marks, written.policy))
    if aggregator:
        function = _aggregating(aggregator, is_streaming=not written.size)
        if not written.size:
            steps.append(replace(step, kind="streaming", function=function))
            if aggregator.hands_on:
                unpack = UserFunction(_unpack, takes_record=True)
                steps.append(Step(name=f"{name} (variables)", function=unpack, accept_policy="all"))
        elif aggregator.needs_record or aggregator.usage.mutates:
            steps.append(replace(step, kind="aggregator", size=written.size, function=function))
        else:
            sink = _Writing(function.fn, aggregator.together)
            steps.append(replace(step, kind="aggregator", size=written.size, sink=sink))
    return steps


def _unpack(payload: Any, record: Record) -> Any:
    if type(payload) is not Carried:
        return None
    record.vars = dict(payload.vars)
    return storable(payload.payload)


def _event_for(part: _Part, payload: Any, record: Record | None) -> Event:
    event = Event(payload)
    if record:
        part.variables.load(event, record)
    elif part.usage.reads:
        event.vars = part.variables.of_flow()
    return event


def _condition(part: _Part) -> UserFunction:
    def accepts(payload: Any, record: Record | None = None) -> Any:
        return part.run(_event_for(part, payload, record))

    return UserFunction(accepts, takes_record=part.needs_record)


def _passed(name: str, is_marked: bool, policy: AcceptPolicy) -> UserFunction | None:
    """An aggregator gets the records that its step accepted, and that did not fail there."""

    def accepts(payload: Any, record: Record) -> bool:
        was_accepted = not is_marked or record.vars.get(ACCEPTED) == name
        return was_accepted and not any(error.step == name for error in record.errors)

    needless = policy == "no_failures" and not is_marked
    return None if needless else UserFunction(accepts, takes_record=True, text=f"passed {name}")


def _processing(part: _Part, mark: str | None) -> UserFunction:
    body: Processor = part.run

    def plain(payload: Any) -> Any:
        event = Event(payload)
        try:
            body(event)
        except MuleError as error:
            raise error.for_engine() from None
        result = event.payload
        return result if type(result) is dict else storable(result)

    def with_variables(payload: Any, record: Record | None = None) -> Any:
        event = _event_for(part, payload, record)
        before = event.vars
        try:
            body(event)
        except MuleError as error:
            raise error.for_engine() from None
        if record:
            part.variables.save(event, before, record)
            if mark:
                record.vars[ACCEPTED] = mark
        return storable(event.payload)

    takes_record = part.needs_record or mark is not None
    return UserFunction(
        with_variables if takes_record or part.usage.reads else part.direct or plain,
        takes_record=takes_record,
    )


class _Writing(Sink):
    """An aggregator that leaves its records as they are, so that the engine need not store them again."""

    # Each half would repeat the writes that came before the error.
    may_be_split = False

    def __init__(self, aggregate: Callable[..., Any], together: Callable[..., bool] | None) -> None:
        self._aggregate, self._together = aggregate, together
        self.takes_tables, self.takes_together = bool(together), _ROWS_TOGETHER if together else 0
        self._was_last_clean = False

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any] | None:
        entries: list[Any] | None = self._aggregate(list(payloads))
        self._was_last_clean = entries is None
        return entries

    def write_together(self, groups: Sequence[Group], payloads: Sequence[Any]) -> bool:
        is_worth_trying = self._was_last_clean and isinstance(payloads, Table)
        return bool(is_worth_trying and self._together and self._together(groups, payloads))


def _gathered(payloads: Iterable[Any]) -> tuple[Any, int]:
    """The aggregator's payload, which is JSON if its first record is, and its length."""
    if type(payloads) is list and Document not in map(type, payloads):
        return payloads, len(payloads)
    first: list[Any] = []

    def opening(payload: Any) -> Any:
        if not first:
            first.append(payload)
        return opened(payload)

    items = list(map(opening, payloads)) if type(payloads) is list else hold_items(map(opening, payloads))
    is_json = first and type(first[0]) is Document and first[0].format.kind == JSON
    return Format(JSON)(items) if is_json else items, len(items)


def _aggregating(part: _Part, *, is_streaming: bool) -> UserFunction:
    def aggregate(payloads: Iterable[Any], records: Iterable[Record] | None = None) -> list[Any] | None:
        payload, count = _gathered(payloads)
        if not count:
            return None
        if is_streaming and records is not None:
            records = hold_items(
                Record(
                    payload=each.payload if part.hands_on else None, vars=dict(each.vars), errors=each.errors
                )
                for each in records
            )
        event = _event_for(part, payload, None if records is None else next(iter(records)))
        members = event.members = Members(
            payload, records, part.variables.each_record, range(count), event.vars
        )
        members.changed = {} if is_streaming and part.hands_on else None
        try:
            part.run(event)
        except MuleError as error:
            raise error.for_engine() from None
        return members.entries()

    return UserFunction(aggregate, takes_record=part.needs_record)
