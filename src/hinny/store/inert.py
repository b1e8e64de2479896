"""Reads stored values for display, importing and running nothing that the data names."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import io
import math
import pickle
from collections.abc import Mapping
from typing import Any

_HARMLESS: dict[tuple[str, str], Any] = {
    (kind.__module__, kind.__name__): kind
    for kind in (
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
        *(decimal.Decimal, complex, range, set, frozenset),
    )
}


class Foreign:
    """Stands in for an object of a class that is not imported, and holds what was stored of it."""

    class_name = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *arguments: Any, **_: Any) -> Foreign:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.elements = arguments, None, {}, []
        return self

    def __call__(self, *arguments: Any) -> Any:
        # How a class method that rebuilds an object is stored: getattr(the class, its name)(arguments).
        if self.arguments and getattr(self.arguments[0], "class_name", "") == "ZoneInfo":
            import zoneinfo

            if arguments[0] in zoneinfo.available_timezones():
                return zoneinfo.ZoneInfo(arguments[0])
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, elements: list[Any]) -> None:
        self.elements += elements

    def contents(self) -> Any:
        """Its fields as a dict, or its elements, or else the arguments that would rebuild it."""
        # A class with slots stores (its dict, its slots).
        parts = self.state if isinstance(self.state, tuple) else (self.state,)
        if self.entries or self.elements:
            return self.entries or self.elements
        if self.class_name == "UUID":
            import uuid

            return uuid.UUID(int=self.state["int"])
        if self.state is not None and all(part is None or isinstance(part, dict) for part in parts):
            found = {name: value for part in parts for name, value in (part or {}).items()}
            return found.get("__dict__", found)
        if self.state is not None:
            return self.state
        return self.arguments[0] if len(self.arguments) == 1 else list(self.arguments)

    def __repr__(self) -> str:
        return f"{self.class_name}({self.contents()!r})"


class _Zone(datetime.tzinfo):
    """A time zone of a class that is not imported. Its times show as they were on the wall."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...

    def utcoffset(self, moment: datetime.datetime | None) -> None: ...

    def dst(self, moment: datetime.datetime | None) -> None: ...

    def tzname(self, moment: datetime.datetime | None) -> None: ...


def _with_any_zone(kind: Any) -> Any:
    return lambda *parts: kind(*(_Zone() if isinstance(part, Foreign) else part for part in parts))


_HARMLESS["datetime", "datetime"] = _with_any_zone(datetime.datetime)
_HARMLESS["datetime", "time"] = _with_any_zone(datetime.time)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _HARMLESS.get((module, name)) or type("Foreign", (Foreign,), {"class_name": name})


def load(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()


def plain(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """The value as JSON can hold it. Decimals become text, so that no digit is lost."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if id(value) in _inside or len(_inside) > 100:
        return "..."
    inside = (*_inside, id(value))
    if isinstance(value, Foreign):
        return plain(value.contents(), inside)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(plain(key, inside)): plain(item, inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, inside) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, inside) for item in value), key=repr)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return str(value)
