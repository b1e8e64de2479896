"""Turns Python values into what a column takes, by the same rules on every database."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from typing import Any
from uuid import UUID

from hinny.connectors.sql.errors import Refused

NULL = type(None)


class Kind(Enum):
    TEXT = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    BOOLEAN = auto()
    DATE = auto()
    #: A date and time without a zone.
    TIMESTAMP = auto()
    #: A date and time that the database ties to a zone.
    INSTANT = auto()
    BINARY = auto()
    ARRAY = auto()
    #: Any other type, for which the database judges the value.
    OTHER = auto()


_STANDARD = {NULL, bool, int, float, str, bytes, Decimal, date, datetime, time, timedelta, UUID, dict, list}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def as_mapping(payload: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, dataclass, named tuple or pydantic model."""
    if isinstance(payload, Mapping):
        return payload
    if is_dataclass(payload) and not isinstance(payload, type):
        return {each.name: getattr(payload, each.name) for each in fields(payload)}
    method = getattr(payload, "_asdict", None) or getattr(payload, "model_dump", None)
    return method() if method else None


def standard(value: Any) -> Any:
    """The value as one of the few types that the dialects know."""
    if type(value) in _STANDARD:
        return value
    if isinstance(value, Enum):
        return standard(value.value)
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if (mapping := as_mapping(value)) is not None:
        return dict(mapping)
    if type(value).__module__ == "ipaddress":
        return str(value)
    for family, convert in _FAMILIES:
        if isinstance(value, family):
            return convert(value)
    raise Refused(f"a value of type {type(value).__name__} cannot be stored. Convert it in a step")


_FAMILIES: list[tuple[Any, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (numbers.Integral, int),
    (float, float),
    (Decimal, Decimal),
    (bytes | bytearray | memoryview, bytes),
    (list | tuple | set | frozenset, list),
]


def as_text(value: Any) -> str:
    """A standard value other than None and bytes, spelled without loss."""
    if isinstance(value, dict | list):
        return as_json(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 1000:
        return format(value, "f")
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_json(value: Any) -> str:
    try:
        return json.dumps(value, default=_for_json, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"the value cannot be written as JSON: {error}") from None


def _for_json(value: Any) -> Any:
    value = standard(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return as_text(value) if isinstance(value, Decimal | UUID | timedelta) else value


def naive_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _shown(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def number(value: Any) -> int | float | Decimal:
    if isinstance(value, int | float | Decimal):
        return int(value) if isinstance(value, bool) else value
    try:
        if isinstance(value, str) and "_" not in value:
            return Decimal(value)
    except InvalidOperation:
        pass
    raise Refused(f"{_shown(value)} is not a number")


def _integer(value: Any) -> int:
    exact = Decimal(number(value))
    if not exact.is_finite() or exact != exact.to_integral_value():
        raise Refused(f"{_shown(value)} is not a whole number")
    if exact.adjusted() > 130:
        raise Refused(f"{_shown(value)} is out of range")
    return int(exact)


def _boolean(value: Any) -> Any:
    # MySQL's BOOLEAN is a small integer, and some tables use it as one.
    return _TRUTH.get(value.strip().lower(), value) if isinstance(value, str) else value


def _moment(value: Any) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return datetime.fromisoformat(value.strip())
    except (AttributeError, TypeError, ValueError):
        # Each database has its own guess at 01/02/26.
        raise Refused(
            f"{_shown(value)} is not a valid date written like 2026-01-31 or 2026-01-31 09:30:00. "
            "Convert other spellings in a step, or with columns= in files.read"
        ) from None


_FITTERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.TEXT: lambda value: value if isinstance(value, bytes) else as_text(value),
    Kind.INTEGER: _integer,
    Kind.DECIMAL: number,
    Kind.FLOAT: number,
    Kind.BOOLEAN: _boolean,
    Kind.DATE: lambda value: _moment(value).date(),
    Kind.TIMESTAMP: lambda value: naive_utc(_moment(value)),
    Kind.INSTANT: _moment,
    Kind.BINARY: lambda value: value.bytes if isinstance(value, UUID) else value,
}


def fit(value: Any, kind: Kind) -> Any:
    """A standard value that suits a column of this kind. Empty text is NULL where text cannot be meant."""
    value = standard(value)
    if value is None or (value == "" and kind is not Kind.TEXT):
        return None
    fitter = _FITTERS.get(kind)
    return fitter(value) if fitter else value
