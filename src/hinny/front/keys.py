"""The key of a record, as `grouped` and `distinct` take it: a field, a list of fields, or a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from hinny.model.errors import BadRecord, UsageError
from hinny.model.values import built_in, fields_of

Key = str | Sequence[str] | Callable[[Any], Any]


def _field(payload: Any, name: str) -> Any:
    try:
        return payload[name] if isinstance(payload, dict | Mapping) else getattr(payload, name)
    except (KeyError, AttributeError):
        has = f" It has: {', '.join(map(str, payload))}." if isinstance(payload, Mapping) else ""
        raise BadRecord(f"The record has no field {name!r}, which is its key.{has}") from None


def _fields(payload: Any, names: Sequence[str]) -> list[Any]:
    """Rows that only share the lack of a key are not the same."""
    values = [_field(payload, name) for name in names]
    for value in values:
        if value is not None and (type(value) is not str or value.strip()):
            return values
    raise BadRecord(f"Its key, {' and '.join(names)}, is empty. To allow that, give a function as the key.")


def _comparable(key: Any) -> str:
    """The same text for keys that are equal in Python, and another for those that are not."""
    if isinstance(key, str):
        return ascii(key if type(key) is str else str.__str__(key))
    if isinstance(key, tuple | list):
        return f"({','.join(map(_comparable, key))})"
    if isinstance(key, int | float | Decimal):
        number = f"{Decimal(key):f}"
        return (number.rstrip("0").rstrip(".") if "." in number else number) if key else "0"
    if isinstance(key, datetime) and key.tzinfo:
        return repr(key.astimezone(UTC))
    if isinstance(key, Mapping | set | frozenset):
        return f"{{{','.join(sorted(map(_comparable, key.items() if isinstance(key, Mapping) else key)))}}}"
    if key is None or isinstance(key, date | time | timedelta | UUID | Enum | bytes):
        return ascii(key)
    if (fields := fields_of(key)) is not None:
        return type(key).__name__ + _comparable(fields)
    if (plain := built_in(key)) is not key:
        return _comparable(plain)
    # Its repr may leave out just what tells two of them apart.
    raise BadRecord(
        f"A {type(key).__name__} cannot be a key. Give text, a number, a date or a tuple of such."
    )


def reader_of(key: Key) -> Callable[[Any], str]:
    """Gives a payload's key as text."""
    if callable(key):
        return lambda payload: _comparable(key(payload))
    if isinstance(key, str):
        return lambda payload: _comparable(_fields(payload, [key])[0])
    if not isinstance(key, list | tuple) or not key or not all(isinstance(name, str) for name in key):
        raise UsageError(f"key={key!r}: give a field, a list of fields, or a function of the record.")
    return lambda payload: _comparable(_fields(payload, key))
