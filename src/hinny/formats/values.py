"""Python values as the text that files hold."""

import base64
import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

from hinny.formats import limits
from hinny.model.errors import BadRecord

_SPELLINGS: dict[type, Callable[[Any], str]] = {str: str, int: str, date: str, datetime: datetime.isoformat}
_SPELLINGS |= {type(None): lambda _: "", bool: lambda truth: "true" if truth else "false"}
_SPELLINGS[Decimal] = lambda number: format(number, "f") if abs(number.adjusted()) < 50 else str(number)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named fields of a dict, a dataclass, a named tuple or a pydantic model. Otherwise None."""
    if isinstance(value, dict | Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return fields_of(value.model_dump()) if hasattr(type(value), "model_dump") else None


def plain(value: Any) -> Any:
    """The built-in value that a library's own stands for. NaN and NaT, pandas' empty cells, are None."""
    if type(value) in _SPELLINGS or type(value) in (dict, list):
        return value
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, Enum) or (library == "numpy" and value.dtype.kind in "biufUS"):
        return plain(value.value if isinstance(value, Enum) else value.tolist())
    if library == "pandas" and getattr(value, "nanosecond", None) == 0:
        return value.to_pydatetime()
    if library in ("ipaddress", "pathlib") or hasattr(value, "unicode_string"):  # pydantic's URLs
        return str(value)
    is_empty = value != value if isinstance(value, float) else type(value).__name__ in ("NaTType", "NAType")
    return None if is_empty else value


def as_text(value: Any) -> str:
    """The text of one cell. A nested value becomes JSON."""
    if spell := _SPELLINGS.get(type(value)) or _SPELLINGS.get(type(value := plain(value))):
        return spell(value)
    return as_json(value) if (text := _scalar(value)) is None else text


def _scalar(value: Any) -> str | None:
    if isinstance(value, (str, int, float, Decimal, UUID, timedelta)):
        return str(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray | memoryview) else None


def as_json(value: Any, depth: int = 0) -> str:
    """JSON in which a `Decimal` is a number with all its digits, which the json module cannot write."""
    if type(value) is str:
        return encode_basestring(value)
    if (value := plain(value)) is None:
        return "null"
    if isinstance(value, int | float | Decimal):
        if not isinstance(value, int) and not Decimal(value).is_finite():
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
