"""Python values as the text that files hold."""

import base64
import dataclasses
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from pathlib import PurePath
from typing import Any
from uuid import UUID

from hinny.formats import limits
from hinny.model.errors import BadRecord


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named fields of a dict, a dataclass or a named tuple. None for any other value."""
    if isinstance(value, dict | Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return None


def as_text(value: Any) -> str:
    """The text of one cell. A nested value becomes JSON."""
    if type(value) is str:
        return value
    text = _scalar(value)
    return as_json(value) if text is None else text


def _scalar(value: Any) -> str | None:
    if value is None:
        return ""
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        return format(value, "f") if abs(value.adjusted()) < 50 else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | int | float | UUID | PurePath | timedelta):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    return None


def as_json(value: Any, depth: int = 0) -> str:
    """JSON in which a `Decimal` is a number with all its digits, which the json module cannot write."""
    if type(value) is str:
        return encode_basestring(value)
    if value is None:
        return "null"
    if isinstance(value, Enum):
        return as_json(value.value, depth)
    if isinstance(value, int | float | Decimal):
        if not (
            isinstance(value, int)
            or (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value))
        ):
            raise BadRecord(f"JSON has no way to write the number {value}.")
        return as_text(value)
    if type(value) is not dict and (text := _scalar(value)) is not None:
        return encode_basestring(text)
    if depth >= limits.MAX_DEPTH:
        raise BadRecord(f"The payload is {limits.TOO_DEEP}")
    if (fields := fields_of(value)) is not None:
        pairs = {as_text(key): as_json(item, depth + 1) for key, item in fields.items()}
        if len(pairs) < len(fields):
            raise BadRecord("Two keys of the payload are the same once they are written as text.")
        return "{" + ", ".join([f"{encode_basestring(key)}: {item}" for key, item in pairs.items()]) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = [as_json(item, depth + 1) for item in value]
        return "[" + ", ".join(items if isinstance(value, list | tuple) else sorted(items)) + "]"
    raise BadRecord(f"A value of type {type(value).__name__} cannot be written. Make it text in a step.")
