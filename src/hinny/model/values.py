"""What every sink starts from: a payload's fields, a library's value as a built-in one, and that as text."""

from __future__ import annotations

import base64
import dataclasses
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from hinny.model.errors import BadRecord

#: For the usual types, by the exact type.
SPELLINGS: dict[type, Callable[[Any], str]] = {str: str, int: str, date: str, datetime: datetime.isoformat}
SPELLINGS |= {type(None): lambda _: "", bool: lambda truth: "true" if truth else "false"}
SPELLINGS[Decimal] = lambda number: format(number, "f") if abs(number.adjusted()) < 50 else str(number)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, a dataclass, a named tuple or a pydantic model. None for any other value."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    method = getattr(value, "_asdict", None) or getattr(value, "model_dump", None)
    return found if method and isinstance(found := method(), Mapping) else None


def built_in(value: Any) -> Any:
    """What an enum's member or a library's value stands for. Any other value is given back.

    The types are known by their names, so that no library need be imported.
    """
    module, name = type(value).__module__, type(value).__name__
    library = module.partition(".")[0]
    if isinstance(value, Enum):
        return built_in(value.value)
    if library == "numpy" and getattr(getattr(value, "dtype", None), "kind", "?") in "biufUS":
        return value.tolist()
    if library == "pandas" and name in ("NAType", "NaTType"):
        return None
    if library == "pandas" and isinstance(value, datetime):
        return value.isoformat() if value.nanosecond else value.to_pydatetime()  # type: ignore[attr-defined]
    if library == "pandas" and isinstance(value, timedelta):
        return str(value) if value.nanoseconds else value.to_pytimedelta()  # type: ignore[attr-defined]
    if library in ("ipaddress", "pathlib") or hasattr(value, "unicode_string"):  # pydantic's URLs
        return str(value)
    if module == "psycopg.types.multirange":
        return "{" + ",".join(map(built_in, value)) + "}"
    if module == "psycopg.types.range":
        ends = ",".join("" if end is None else _bound(str(end)) for end in (value.lower, value.upper))
        return "empty" if value.isempty else f"{value.bounds[0]}{ends}{value.bounds[1]}"
    return value


def spelled(value: Any) -> str | None:
    """A single built-in value as files and services have it. None for any other, such as a list."""
    if spell := SPELLINGS.get(type(value)):
        return spell(value)
    if isinstance(value, (str, int, float, Decimal, UUID, timedelta)):
        return str(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray | memoryview) else None


def naming_its_field(error: BadRecord, payload: Any, attempt: Callable[[Any], object]) -> BadRecord:
    """The error of the first field that `attempt` refuses alone, unless `error` names a field already."""
    fields = fields_of(payload) or {}
    names = [] if any(repr(name) in str(error) for name in fields) else list(fields)
    # By halves, since each attempt may cost as much as a whole row.
    while half := names[: max(1, len(names) // 2)]:
        try:
            attempt({name: fields[name] for name in half})
            names = names[len(half) :]
        except BadRecord as own:
            if len(half) == 1:
                return BadRecord(f"Field {half[0]!r}: {own}")
            names = half
    return error


def _bound(text: str) -> str:
    return text if re.fullmatch(r"[\w.:+-]+", text) else quoted(text)


def quoted(text: str) -> str:
    """As an element of PostgreSQL's array or range."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
