"""Reads and searches an instance's records for display, with hidden fields hidden."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

from hinny.masking import secrets
from hinny.masking.fields import Unnamed, of_element
from hinny.masking.masker import Masker
from hinny.masking.text import MASK
from hinny.model.record import StepError
from hinny.operations import raw_lines
from hinny.operations.instances import NotFound
from hinny.store import inert, selections
from hinny.store.block import Block
from hinny.store.history import RecordHistory, Visit, block_histories
from hinny.store.log import InstanceLog
from hinny.store.summary import Summary

#: Records.
_AT_ONCE = 2000
_NOT_SEARCHED = "Hidden fields are not searched, nor the cells of an unparsed row that may be one."


def was_unparsed(history: RecordHistory) -> bool:
    """Whether its input is the raw text of a row."""
    return any(visit.error and visit.error.is_of_loading for visit in history.visits)


def is_unparsed(history: RecordHistory) -> bool:
    """Whether it still waits to be mended."""
    return any(error.is_of_loading for error in history.errors)


def for_display(history: RecordHistory, summary: Summary) -> RecordHistory:
    """A copy whose values are as JSON holds them, without secrets and without what the job hides."""
    if summary.redact:
        return _as_it_is(_masked(history, summary))
    shown = _as_it_is(history)
    # Nearly every record holds no secret, which one look at its text shows.
    said = [(it.error and it.error.message, it.note, it.payload) for it in shown.visits]
    said += [(it.message, None, []) for it in shown.errors]
    text = repr((shown.latest_input, shown.input, shown.payload, shown.mends, said, str(shown.source)))
    is_clean = "://" not in text and secrets.hide(text) == text and not shown.vars
    return shown if is_clean else _masked(shown, summary)


def _masked(history: RecordHistory, summary: Summary) -> RecordHistory:
    named = partial(_with_names, nameless=(nameless := Unnamed()))
    known = named([history.input, history.latest_input, history.payload, history.vars, *history.versions])
    masker = Masker(summary.redact, [known, nameless, summary.params])
    # A raw line has no names to go by. Until it is mended, neither has what a failure step makes of it.
    is_raw = bool(summary.redact) and is_unparsed(history)
    was_raw = is_raw or (bool(summary.redact) and was_unparsed(history))

    def as_input(value: Any) -> Any:
        return MASK if was_raw and value == history.input else masker.input(named(value))

    def as_payload(value: Any, is_raw: bool) -> Any:
        return MASK if is_raw else masker.payload(named(value), *known[:2])

    def error(each: StepError) -> StepError:
        if was_raw and each.is_of_loading:
            return each._replace(message=masker.unparsed(each.message, history.input))
        line = [Unnamed.of_line(str(history.input))] if is_raw else []
        return each._replace(message=masker.text(each.message, line))

    def visit(each: Visit) -> Visit:
        payload = [as_payload(it, was_raw and each.pass_number == 1) for it in each.payload]
        note = each.note and masker.text(each.note)
        return replace(each, error=each.error and error(each.error), note=note, payload=payload)

    variables = history.vars and as_payload(history.vars, is_raw)
    return replace(
        history,
        source=history.source and history.source._replace(file=masker.text(history.source.file, short=False)),
        input=as_input(history.input),
        latest_input=as_input(history.latest_input),
        mends=[(at, as_input(mended)) for at, mended in history.mends],
        payload=as_payload(history.payload, is_raw),
        # They are the job's own state, where a name such as `token` means what it says.
        vars=secrets.scrub_value(inert.plain(variables)),
        errors=list(map(error, history.errors)),
        visits=list(map(visit, history.visits)),
        versions=[],
    )


def _as_it_is(history: RecordHistory) -> RecordHistory:
    return replace(
        history,
        input=inert.plain(history.input),
        latest_input=inert.plain(history.latest_input),
        payload=inert.plain(history.payload),
        vars=inert.plain(history.vars),
        mends=[(at, inert.plain(mended)) for at, mended in history.mends],
        visits=[replace(visit, payload=inert.plain(visit.payload)) for visit in history.visits],
    )


def _with_names(value: Any, nameless: Unnamed, inside: tuple[int, ...] = ()) -> Any:
    """As dicts and lists. A named tuple is stored without its names, so any part may be a field to hide."""
    if isinstance(value, str | int | float):
        return value
    if id(value) in inside or len(inside) > 100:
        return "..."
    inside = (*inside, id(value))
    if isinstance(value, inert.Foreign):
        contents = _with_names(value.contents(), nameless, inside)
        if (
            isinstance(contents, list)
            and len(contents) > 1
            and not (value.elements or "Path" in value.class_name)
        ):
            nameless.append(contents)
            return MASK
        is_element = value.class_name == "Element" and isinstance(contents, dict) and "tag" in contents
        return of_element(contents.pop("tag"), contents) if is_element else contents
    if isinstance(value, dict):
        return {key: _with_names(item, nameless, inside) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=lambda item: repr(inert.plain(item)))
    return (
        [_with_names(item, nameless, inside) for item in value] if isinstance(value, list | tuple) else value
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
            lines = raw_lines.matching(block, query.where, tuple(summary.redact))
            chosen = _choose(block, query, lines)
            for start in range(0, max(len(chosen), 1), _AT_ONCE):
                end = start + _AT_ONCE
                found = block_histories(file, block, chosen[start:end], visits=visits or bool(summary.redact))
                if query.where:
                    # Or a search would confirm a guess at a hidden value.
                    found = [it for it in found if it.number in lines or _matches_shown(it, summary, query)]
                yield block.first + (chosen[end] if end < len(chosen) else block.size) - 1, found


def _failing_blocks(file: InstanceLog, first: int) -> Iterator[int]:
    """And now and then another, so that a long stretch without failures still shows progress."""
    return (number for number, _, failed in file.progress(first) if failed or not (number + 1) % 128)


def search(file: InstanceLog, query: Query) -> Iterator[RecordHistory]:
    """The matches in input order, for display."""
    return (for_display(each, file.summary) for _, found in scan(file, query) for each in found)


def _choose(block: Block, query: Query, lines: set[int]) -> Sequence[int]:
    skipped = max(0, query.start - block.first)
    indices: Sequence[int] = range(skipped, block.size)
    if query.status == "failed" or query.kind is not None:
        indices = [
            index
            for index, failures in sorted(block.failures.items())
            if index >= skipped and (query.kind is None or any(each[4] == query.kind for each in failures))
        ]
    if query.where:
        indices = _with_values(block, indices, query, lines)
    if query.status:
        wanted = ("successful", "filtered") if query.status == "successful" else (query.status,)
        indices = [index for index in indices if block.status(index) in wanted]
    return indices


def _with_values(block: Block, indices: Sequence[int], query: Query, lines: set[int]) -> list[int]:
    chunk = block.chunk()
    mended = {
        index for patch in block.patches if patch.step <= 1 for index in selections.positions(patch.selection)
    }
    if chunk.separator:
        # Lines of text: most are ruled out without being cut into cells.
        for _, value in query.where:
            indices = [index for index in indices if value in chunk.values[index] or index in mended]
    latest = block.values(selections.of(mended.intersection(indices)), entering=1).by_position()
    return [
        index
        for index in indices
        if _matches(chunk.payload(index), query)
        or (index in latest and _matches(latest[index], query))
        or block.first + index in lines
    ]


def _matches_shown(history: RecordHistory, summary: Summary, query: Query) -> bool:
    shown = _masked(history, summary)
    return _matches(shown.input, query) or _matches(shown.latest_input, query)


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
        return "No record matches." + (f" {_NOT_SEARCHED}" if summary.redact else "")
    return f"No record {'has failed' if query.status == 'failed' else 'matches'}."
