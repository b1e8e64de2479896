"""Reads and searches an instance's records for display, with hidden fields hidden."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from typing import Any

from hinny.masking.redaction import redact_record, redact_text
from hinny.masking.secrets import MASK
from hinny.model.record import Record, StepError
from hinny.model.step import LOAD
from hinny.operations.instances import NotFound
from hinny.store import inert, selections
from hinny.store.block import Block
from hinny.store.history import RecordHistory, block_histories
from hinny.store.log import InstanceLog
from hinny.store.summary import Summary

#: Records.
_AT_ONCE = 2000


def was_unparsed(history: RecordHistory) -> bool:
    """Whether its input is the raw text of a row."""
    return any(visit.error and visit.error.is_of_loading for visit in history.visits)


def is_unparsed(history: RecordHistory) -> bool:
    """Whether it still waits to be mended."""
    return any(error.is_of_loading for error in history.errors)


def for_display(history: RecordHistory, summary: Summary) -> RecordHistory:
    """A copy whose values are as JSON holds them, without the fields that the job hides."""
    nameless: list[Any] = []

    def plain(value: Any) -> Any:
        return inert.plain(_without_nameless(value, nameless) if summary.redact else value)

    history = replace(
        history,
        input=plain(history.input),
        latest_input=plain(history.latest_input),
        payload=plain(history.payload),
        vars=plain(history.vars),
        mends=[(at, plain(mended)) for at, mended in history.mends],
        visits=[replace(visit, payload=plain(visit.payload)) for visit in history.visits],
    )
    return _redacted(history, summary, inert.plain(nameless)) if summary.redact else history


def _without_nameless(value: Any, found: list[Any], inside: tuple[int, ...] = ()) -> Any:
    """A named tuple is stored without its names, so any part of it may be a field to hide."""
    if isinstance(value, str | int | float):
        return value
    if id(value) in inside or len(inside) > 100:
        return "..."
    inside = (*inside, id(value))
    if isinstance(value, inert.Foreign):
        if len(value.arguments) > 1 and value.state is None and not value.class_name.endswith("Path"):
            found.append(value)
            return MASK
        return _without_nameless(value.contents(), found, inside)
    if isinstance(value, dict):
        return {key: _without_nameless(item, found, inside) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_without_nameless(item, found, inside) for item in value]
    return value


def _redacted(history: RecordHistory, summary: Summary, nameless: list[Any]) -> RecordHistory:
    fields = summary.redact
    raw = history.input if is_unparsed(history) or was_unparsed(history) else None
    after = [visit.payload for visit in history.visits]
    known = [
        history.input,
        history.latest_input,
        history.payload,
        history.vars,
        summary.params,
        *after,
        history.mends,
    ]
    # What is hidden whole must not show in a message either.
    known.append({fields[0]: [raw, nameless]})

    def value(shown: Any) -> Any:
        if raw is not None and shown == raw:
            return MASK
        return redact_record(Record(payload=shown, input=known), fields).payload

    def error(shown: StepError) -> StepError:
        if raw is not None and (shown.is_of_loading or is_unparsed(history)):
            unparsed = Record(payload=str(raw), errors=[shown._replace(step=LOAD, kind="")])
            return shown._replace(message=redact_record(unparsed, fields).errors[0].message)
        return shown._replace(message=redact_text(shown.message, fields, *known))

    return replace(
        history,
        input=value(history.input),
        latest_input=value(history.latest_input),
        payload=value(history.payload),
        vars=value(history.vars),
        mends=[(at, value(mended)) for at, mended in history.mends],
        errors=list(map(error, history.errors)),
        visits=[
            replace(
                visit,
                error=visit.error and error(visit.error),
                note=visit.note and redact_text(visit.note, fields, *known),
                payload=list(map(value, visit.payload)),
            )
            for visit in history.visits
        ],
    )


def as_dict(history: RecordHistory) -> dict[str, Any]:
    """A record from `for_display`, as `--json` prints it."""

    def error(each: StepError) -> dict[str, str]:
        return {"step": each.step, "type": each.type, "message": each.message}

    steps = [
        {
            "step": visit.step,
            "outcome": visit.outcome,
            "attempts": visit.attempts,
            "at": visit.at,
            "error": visit.error and error(visit.error),
            "pass": visit.pass_number,
            **({"note": visit.note} if visit.note else {}),
            **({"payload": visit.payload[0]} if visit.payload else {}),
        }
        for visit in history.visits
    ]
    return {
        "number": history.number,
        "source": history.source and history.source._asdict(),
        "input": history.input,
        **({"mended_input": history.latest_input} if history.latest_input != history.input else {}),
        "status": history.status,
        "errors": list(map(error, history.errors)),
        "steps": steps,
    }


def story(file: InstanceLog, number: int) -> RecordHistory:
    """One record, for display."""
    summary = file.summary
    if not summary.is_loaded:
        raise NotFound(f"{summary.id} has no records, since its loading has not ended well.")
    if not 1 <= number <= summary.loaded:
        has = f"Its records are numbered 1 to {summary.loaded}." if summary.loaded else "It has no records."
        raise NotFound(f"{summary.id} has no record {number}. {has}")
    block = file.block(file.block_of(number), inert.load)
    return for_display(block_histories(file, block, [number - block.first], visits=True)[0], summary)


@dataclass(frozen=True, kw_only=True)
class Query:
    """Which records are wanted. Values are matched whole, against the input as it is shown."""

    #: "successful" takes in the filtered ones, as the counts do.
    status: str | None = None
    #: (field, value). A dotted name reaches inside, and no name stands for any field.
    where: Sequence[tuple[str, str]] = ()
    #: The key of a kind of error.
    kind: str | None = None
    start: int = 1


def scan(
    file: InstanceLog, query: Query, *, visits: bool = True
) -> Iterator[tuple[int, list[RecordHistory]]]:
    """Piece by piece: the number of the last record looked at, and the matches as they are stored."""
    summary = file.summary
    if not summary.is_loaded or query.start > summary.loaded:
        return
    first = file.block_of(max(query.start, 1))
    only_failed = query.status == "failed" or query.kind is not None
    numbers = _failing_blocks(file, first) if only_failed else iter(range(first, summary.blocks))
    while some := list(islice(numbers, min(32, 1 + _AT_ONCE // summary.block_size))):
        for block in file.blocks(some, inert.load):
            chosen = _choose(block, query)
            for start in range(0, max(len(chosen), 1), _AT_ONCE):
                end = start + _AT_ONCE
                found = block_histories(file, block, chosen[start:end], visits=visits or bool(summary.redact))
                if query.where and summary.redact:
                    # Or a search would confirm a guess at a hidden value.
                    found = [each for each in found if _matches_shown(for_display(each, summary), query)]
                yield block.first + (chosen[end] if end < len(chosen) else block.size) - 1, found


def _failing_blocks(file: InstanceLog, first: int) -> Iterator[int]:
    """And now and then another, so that a long stretch without failures still shows progress."""
    return (number for number, _, failed in file.progress(first) if failed or not (number + 1) % 128)


def search(file: InstanceLog, query: Query) -> Iterator[RecordHistory]:
    """The matches in input order, for display."""
    return (for_display(each, file.summary) for _, found in scan(file, query) for each in found)


def _choose(block: Block, query: Query) -> Sequence[int]:
    skipped = max(0, query.start - block.first)
    indices: Sequence[int] = range(skipped, block.size)
    if query.status == "failed" or query.kind is not None:
        indices = [
            index
            for index, failures in sorted(block.failures.items())
            if index >= skipped and (query.kind is None or any(each[4] == query.kind for each in failures))
        ]
    if query.where:
        indices = _with_values(block, indices, query)
    if query.status:
        wanted = ("successful", "filtered") if query.status == "successful" else (query.status,)
        indices = [index for index in indices if block.status(index) in wanted]
    return indices


def _with_values(block: Block, indices: Sequence[int], query: Query) -> list[int]:
    chunk = block.chunk()
    mended = {
        index for patch in block.patches if patch.step <= 1 for index in selections.positions(patch.selection)
    }
    if chunk.separator:
        # Lines of text: most are ruled out without being cut into cells.
        lines = chunk.values
        for _, value in query.where:
            indices = [index for index in indices if value in lines[index] or index in mended]
    latest = block.values(selections.of(mended.intersection(indices)), entering=1).by_position()
    return [
        index
        for index in indices
        if _matches(chunk.payload(index), query) or (index in latest and _matches(latest[index], query))
    ]


def _matches_shown(history: RecordHistory, query: Query) -> bool:
    return _matches(history.input, query) or _matches(history.latest_input, query)


def _matches(payload: Any, query: Query) -> bool:
    return all(_holds(payload, field, value) for field, value in query.where)


def _holds(stored: Any, field: str, value: str) -> bool:
    """Only as much of a payload is made plain as is looked at."""
    if type(stored) is str:
        return not field and value in (stored, stored.strip())
    payload = stored if type(stored) is dict and field in stored else inert.plain(stored)
    if isinstance(payload, list):
        return any(_holds(item, field, value) for item in payload)
    if not isinstance(payload, dict):
        return not field and (
            payload == value or _is_spelled(stored if isinstance(stored, Decimal) else payload, value)
        )
    if field in payload:
        return _holds(payload[field], "", value)
    return any(
        _holds(item, field[len(name) + 1 :], value)
        for name, item in payload.items()
        if not field or field.startswith(f"{name}.")
    )


def _is_spelled(item: Any, value: str) -> bool:
    if item is None or isinstance(item, bool):
        return value.lower() in {None: ("", "null"), True: ("true",), False: ("false",)}[item]
    try:
        return not isinstance(item, str) and Decimal(str(item)) == Decimal(value)
    except ArithmeticError:
        return False


def why_none(file: InstanceLog, query: Query) -> str:
    """What to say when nothing matches."""
    summary = file.summary
    if not summary.is_loaded:
        return f"{summary.id} has no records, since its loading has not ended well."
    first = inert.plain(file.block(0, inert.load).chunk().payload(0)) if summary.loaded else None
    names = list(first) if isinstance(first, Mapping) else []
    for field, _ in query.where:
        if names and field and field not in names and field.partition(".")[0] not in names:
            return f"No record matches. The first has no field {field}, but: {', '.join(names)}."
    if query.where:
        return "No record matches." + (" Hidden fields are not searched." if summary.redact else "")
    return f"No record {'has failed' if query.status == 'failed' else 'matches'}."
