"""Hides the fields that `Job(redact=...)` names, wherever records are shown or mailed.

Names match at any depth, whatever their case, spaces, hyphens and underscores. A dotted name such as
"card.number" matches only under that parent. The results are for display: objects become dicts.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

from hinny.masking.secrets import MASK
from hinny.model.record import Record
from hinny.model.result import ErrorKind, Result

_Names = frozenset[tuple[str, ...]]

_SPACING = re.compile(r"[\s_-]+")
_QUOTED = re.compile(r"'([^']+)'|\"([^\"]+)\"")
# A shorter value turns up by chance: it is masked in messages only, and only as a whole word.
_DISTINCTIVE = 6


def redact(value: Any, fields: Iterable[str]) -> Any:
    """A copy of the value, with the named fields masked."""
    names = _names(fields)
    return _masked(value, names, (), [], str) if names else value


def redact_text(text: str, fields: Iterable[str], *values: Any) -> str:
    """The text without whatever the named fields hold in any of `values`."""
    return _hide(text, _spellings(values, _names(fields)))


def redact_record(record: Record, fields: Iterable[str]) -> Record:
    """A copy of the record with the fields masked, and their values gone from its errors and its text."""
    names = _names(fields)
    if not names:
        return record
    if record.errors and record.errors[0].is_of_loading and isinstance(record.payload, str | bytes):
        return _redact_unparsed(record, names)
    spellings = _spellings((record.payload, record.input, record.vars, record.params), names)
    distinctive = [each for each in spellings if len(each) >= _DISTINCTIVE]

    def masked(value: Any) -> Any:
        if isinstance(value, str):
            return _hide(value, spellings)
        return _masked(value, names, (), [], lambda text: _hide(text, distinctive))

    return dataclasses.replace(
        record,
        payload=masked(record.payload),
        input=masked(record.input),
        vars=masked(record.vars),
        params=masked(record.params),
        errors=[error._replace(message=_hide(error.message, spellings)) for error in record.errors],
    )


def redact_result(result: Result) -> Result:
    """A copy whose params, messages and records are redacted by `result.redact`."""
    fields = result.redact
    if not fields:
        return result
    wanted = {kind.record for kind in result.errors}
    last, examples = max(wanted, default=0), {}
    for record in result.failures() if wanted else ():
        if record.number in wanted:
            examples[record.number] = record
        if record.number >= last:
            break

    def message(kind: ErrorKind) -> str:
        example = examples.get(kind.record)
        if example is None:
            return MASK
        told = dataclasses.replace(example, errors=[e._replace(message=kind.message) for e in example.errors])
        return redact_record(told, fields).errors[0].message if told.errors else MASK

    errors = [dataclasses.replace(kind, message=message(kind)) for kind in result.errors]
    known = [result.params, *(part for each in examples.values() for part in (each.payload, each.input))]

    def sentence(text: str | None) -> str | None:
        if text is None:
            return None
        for before, after in zip(result.errors, errors, strict=True):
            text = text.replace(before.message, after.message) if before.message else text
        return _hide(text, [each for each in _spellings(known, _names(fields)) if len(each) >= _DISTINCTIVE])

    def read_records(status: str | None) -> Iterator[Record]:
        return (redact_record(record, fields) for record in result.records(status))

    return dataclasses.replace(
        result,
        params=redact(result.params, fields),
        errors=errors,
        reason=sentence(result.reason),
        load_error=sentence(result.load_error),
        on_complete_error=sentence(result.on_complete_error),
        read_records=read_records,
    )


def _redact_unparsed(record: Record, names: _Names) -> Record:
    """In a row that could not be parsed no field can be told from another, so all of it is hidden."""
    raw = record.payload if isinstance(record.payload, str) else record.payload.decode(errors="replace")

    def unquote(match: re.Match[str]) -> str:
        quoted = match[1] or match[2]
        return MASK if quoted.strip(".…") in raw and (_normal(quoted),) not in names else match[0]

    errors = [
        error._replace(message=_QUOTED.sub(unquote, _hide(error.message, [raw] if raw.strip() else [])))
        for error in record.errors
    ]
    params, variables = (_masked(each, names, (), [], str) for each in (record.params, record.vars))
    return dataclasses.replace(record, payload=MASK, input=MASK, params=params, vars=variables, errors=errors)


def _normal(name: object) -> str:
    return _SPACING.sub("", str(name)).lstrip("@").casefold()


def _names(fields: Iterable[str]) -> _Names:
    given = [fields] if isinstance(fields, str) else fields
    return frozenset(tuple(_normal(name).split(".")) for name in given)


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, str | int | float | Enum | type | BaseException):
        return None
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return getattr(value, "__dict__", None) or None


def _masked(
    value: Any,
    names: _Names,
    path: tuple[str, ...],
    found: list[Any],
    clean: Callable[[str], str],
    depth: int = 0,
) -> Any:
    """Copies the value, adding what it masks to `found` and passing other text through `clean`."""
    if isinstance(value, str):
        return clean(value)
    if depth > 100:
        return MASK
    if (fields := _fields_of(value)) is not None:
        copy = {}
        for key, inner in fields.items():
            here = (*path, *_normal(key).split("."))
            if any(here[-len(name) :] == name for name in names):
                found.append(inner)
                copy[key] = MASK
            else:
                copy[key] = _masked(inner, names, here, found, clean, depth + 1)
        return copy
    if isinstance(value, list | tuple | set | frozenset):
        items = [_masked(each, names, path, found, clean, depth + 1) for each in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _spellings(values: Iterable[Any], names: _Names) -> list[str]:
    """The ways in which the hidden values may be written in a message, longest first."""
    found: list[Any] = []
    for value in values:
        _masked(value, names, (), found, str)
    spellings, seen = set(), set()
    for value in found:
        fields = _fields_of(value)
        if fields is not None or isinstance(value, list | tuple | set | frozenset):
            if id(value) not in seen:
                seen.add(id(value))
                found.extend(value if fields is None else fields.values())
        elif value is not None and not isinstance(value, bool):
            text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
            spellings |= {text, repr(text)[1:-1], json.dumps(text)[1:-1], text.replace("'", "''")}
            if not isinstance(value, str):
                spellings |= {repr(value), value.isoformat() if hasattr(value, "isoformat") else text}
    return sorted(filter(None, spellings), key=len, reverse=True)


def _hide(text: str, spellings: list[str]) -> str:
    lowered = text.lower()
    for spelling in spellings:
        if spelling.lower() in lowered:
            pattern = re.escape(spelling)
            if len(spelling) < _DISTINCTIVE:
                pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
            text = re.sub(pattern, MASK, text, flags=re.I)
    return text
