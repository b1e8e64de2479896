"""Users' values as the text and JSON that services take, and back, with no value changed on the way."""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import uuid
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

from hinny.model.errors import BadRecord

# json cannot write a Decimal's digits as they are, so they pass through it as marked text.
_MARK = uuid.uuid4().hex
_MARKED = re.compile(f'"{_MARK}([^"]*)"')
# A pydantic model may hold these, and each is its own text.
_TEXT_LIKE = ("pydantic.networks", "pydantic_core", "ipaddress", "pathlib")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, a dataclass, a named tuple or a pydantic model. None for any other value."""
    if isinstance(value, dict | Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    method = getattr(value, "model_dump", None) or getattr(value, "_asdict", None)
    return method() if method else None


def refuse_nan(value: Any, name: object = "A value") -> None:
    """pandas has NaN, NaT and NA for an empty cell, and a service would store each as a word."""
    is_nan = value.is_nan() if isinstance(value, Decimal) else isinstance(value, Real) and value != value
    if is_nan or type(value).__name__ in ("NaTType", "NAType"):
        raise BadRecord(f"{name} is {value}, which is not sent as data. For an empty value, give None.")


def as_text(value: object, name: object = "A value") -> str:
    if type(value) is str:
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Enum):
        return as_text(value.value, name)
    refuse_nan(value, name)
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _plain(value: object) -> object:
    if isinstance(value, Decimal) and value.is_finite():
        return f"{_MARK}{value:f}" if abs(value.adjusted()) < 100 else f"{_MARK}{value}"
    if isinstance(value, date | time | uuid.UUID) or type(value).__module__.startswith(_TEXT_LIKE):
        return as_text(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, set | frozenset):
        return sorted(value)
    if (fields := fields_of(value)) is not None:
        return dict(fields) if isinstance(fields, Mapping) else fields
    raise TypeError(f"it holds a {type(value).__name__} that JSON has no form for")


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def encode_json(value: object) -> bytes:
    """JSON with exact decimals, ISO dates and base64 bytes."""
    try:
        text = _encoder.encode(value)
        return (_MARKED.sub(r"\1", text) if _MARK in text else text).encode()
    except (TypeError, ValueError, RecursionError, BadRecord) as error:
        if isinstance(fields := fields_of(value), Mapping):
            for name, each in fields.items():
                refuse_nan(each, name)
        raise BadRecord(f"The value cannot be sent as JSON: {str(error).rstrip('.')}.") from None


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
