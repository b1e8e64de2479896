"""Users' values as the text and JSON that services take, and back, with no value changed on the way."""

from __future__ import annotations

import json
import re
import uuid
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

from hinny.model.errors import BadRecord
from hinny.model.values import built_in, fields_of, naming_its_field, spelled

# json cannot write a Decimal's digits as they are, so they pass through it as marked text.
_MARK = uuid.uuid4().hex
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


def refuse_nan(value: Any, name: object = "A value") -> None:
    """pandas has NaN, NaT and NA for an empty cell, and a service would store each as a word."""
    is_nan = value.is_nan() if isinstance(value, Decimal) else isinstance(value, Real) and value != value
    if is_nan or type(value).__name__ in ("NaTType", "NAType"):
        raise BadRecord(f"{name} is {value}, which is not sent as data. For an empty value, give None.")


def as_text(value: object, name: object = "A value") -> str:
    if type(value) is str:
        return value
    refuse_nan(value, name)
    if (text := spelled(built_in(value))) is not None:
        return text
    return _encode(value).decode() if isinstance(value, dict | list | tuple) else str(value)


class LongFloat(float):
    """A float whose `repr` has more digits than it holds."""

    #: json takes it for any float, and the search for it is slow, so that waits until one has been made.
    is_in_use = False


def _with_all_digits(value: Any) -> Any:
    if isinstance(value, LongFloat):
        return Decimal(repr(value))
    if isinstance(value, list | tuple):
        return list(map(_with_all_digits, value))
    fields = fields_of(value)
    return value if fields is None else {name: _with_all_digits(each) for name, each in fields.items()}


def _plain(value: object) -> object:
    if isinstance(value, Decimal) and value.is_finite():
        return f"{_MARK}{spelled(value)}"
    if isinstance(value, date | time | uuid.UUID | bytes) and value == value:
        return spelled(value)
    if (plain := built_in(value)) is not value and (plain is not None or isinstance(value, Enum)):
        return plain
    if isinstance(value, set | frozenset):
        return sorted(value)
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    raise TypeError(f"it holds a {type(value).__name__} that JSON has no form for")


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def _encode(value: object) -> bytes:
    try:
        text = _encoder.encode(_with_all_digits(value) if LongFloat.is_in_use else value)
        return (_MARKED.sub(r"\1", text) if _MARK in text else text).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRecord(f"The value cannot be sent as JSON: {str(error).rstrip('.')}.") from None


def encode_json(value: object) -> bytes:
    """JSON with exact decimals, ISO dates and base64 bytes."""
    try:
        return _encode(value)
    except BadRecord as error:
        for name, each in (fields_of(value) or {}).items():
            refuse_nan(each, name)
        raise naming_its_field(error, value, _encode) from None


def _fraction(text: str) -> float | Decimal:
    near = float(text)
    if (len(text) <= 16 and 1e-300 < abs(near) < 1e300) or repr(near) == text:
        return near
    exact = Decimal(text)
    digits = len(text.lower().partition("e")[0].replace(".", "").strip("-0"))
    return near if Decimal(f"{near:.{max(digits - 1, 0)}e}") == exact else exact


def decode_json(content: bytes, *, decimals: bool = False) -> Any:
    """A fraction is a float, unless that would lose one of its digits or `decimals` is set."""
    return json.loads(content, parse_float=Decimal if decimals else _fraction)
