"""Brings payloads and their values down to the few types that the dialects know, and spells those as text."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import ExactFloat, Interval, JsonNull, JsonString, SessionTime
from hinny.model.values import built_in, fields_of

__all__ = ["DOCUMENTS", "NULL", "as_json", "as_text", "naive_utc", "row_of", "standard"]

NULL = type(None)
#: What is written as JSON wherever text is wanted.
DOCUMENTS = (dict, list, JsonString, JsonNull)
_STANDARD = {NULL, bool, str, bytes, Decimal, date, datetime, time, timedelta, UUID, *DOCUMENTS}
_STANDARD |= {ExactFloat, Interval, SessionTime}
# Python spells no longer an int.
_MOST_BITS = 14_000
_FAMILIES: list[tuple[Any, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (numbers.Integral, int),
    (float, float),
    (Decimal, Decimal),
    (bytes | bytearray | memoryview, bytes),
    (list | tuple | set | frozenset, list),
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
]


def row_of(payload: Any) -> Mapping[Any, Any]:
    if (found := fields_of(payload)) is None:
        raise Refused(
            f"A row is a dict or a dataclass, but this payload is of type {type(payload).__name__}."
        )
    return found


def standard(value: Any) -> Any:
    if type(value) in _STANDARD:
        return value
    if type(value) is int:
        if value.bit_length() > _MOST_BITS:
            raise Refused("a whole number of over 4,000 digits cannot be spelled. Give it as a Decimal")
        return value
    if type(value) is float:
        if math.isnan(value):
            raise Refused(
                'NaN is no value to store. Give None for an empty one, or Decimal("NaN") if it is meant'
            )
        return value
    if (mapping := fields_of(value)) is not None:
        return dict(mapping)
    if (plain := built_in(value)) is not value:
        return standard(plain)
    for family, convert in _FAMILIES:
        if isinstance(value, family):
            return standard(convert(value))
    raise Refused(f"a value of type {type(value).__name__} cannot be stored. Convert it in a step")


def as_text(value: Any) -> str:
    """A standard value other than None and bytes, spelled without loss."""
    if isinstance(value, DOCUMENTS):
        return as_json(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 1000:
        return format(value, "f")
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_json(value: Any, *, decimals_as_text: bool = False) -> str:
    """The json module cannot write a number with more digits than a float has."""
    try:
        return _json(value, decimals_as_text)
    except RecursionError:
        raise Refused("the value is nested too deeply to be written as JSON") from None


def _json(value: Any, decimals_as_text: bool) -> str:
    if type(value) is str or isinstance(value := standard(value), str):
        return encode_basestring(value)
    if type(value) is int:
        return str(value)
    if type(value) is dict:
        pairs = {key if type(key) is str else _json_text(standard(key)): item for key, item in value.items()}
        if len(pairs) < len(value):
            raise Refused("two keys are the same once they are written as JSON")
        items = [f"{encode_basestring(key)}: {_json(item, decimals_as_text)}" for key, item in pairs.items()]
        return "{" + ", ".join(items) + "}"
    if type(value) is list:
        return "[" + ", ".join([_json(item, decimals_as_text) for item in value]) + "]"
    if value is None or value is JsonNull.NULL:
        return "null"
    if isinstance(value, bool | float) or (isinstance(value, Decimal) and not decimals_as_text):
        if (text := as_text(value))[-1].isdigit() or type(value) is bool:
            return text
        raise Refused(f"JSON has no way to write the number {text}")
    return encode_basestring(_json_text(value))


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    return "null" if value is None else value.hex() if isinstance(value, bytes) else as_text(value)


def naive_utc(moment: datetime) -> datetime:
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return datetime.combine(moment, moment.time())
