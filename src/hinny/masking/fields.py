"""The names in `Job(redact=...)`, and the values that they stand for.

A name matches at any depth, also inside lists, whatever its case, spaces, hyphens and underscores. A dotted
name such as "card.number" matches only under that parent.
"""

from __future__ import annotations

import dataclasses
import re
import sys
from collections import deque
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import repeat
from typing import Any

from hinny.masking.secrets import is_secret_name
from hinny.masking.text import pairs
from hinny.model.tables import ColumnTable, FlatTable

#: The last names on the way to a value; None inside a hidden field.
Path = tuple[str, ...] | None
LISTS = (list, tuple, set, frozenset, deque)
_PLAIN = frozenset({str, int, float, bool, type(None), bytes, Decimal, date, datetime, time, timedelta})
_are_plain = _PLAIN.issuperset
_SINGLE = (str, int, float, date, time, Enum, type, BaseException)
#: The objects of these modules, such as a UUID or a path, are one value.
_OPAQUE = sys.stdlib_module_names - {"argparse", "collections", "types"}


class Unnamed(list[Any]):
    """Values whose names cannot be told, and which therefore all count as hidden."""

    @staticmethod
    def of_line(line: str) -> Unnamed:
        """A raw line and its cells, but for those so short that a message has them by chance."""
        cells = re.split(r'"[^"]*"\s*:|<[^<>]*>|[,;\t|"{}\[\]\n]|  ', line)
        return Unnamed([line, *(cell for cell in cells if len(cell.strip()) > 2)])


def members(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict or an object."""
    if isinstance(value, Mapping):
        return value
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if hasattr(kind, "_asdict"):  # A named tuple, or SQLAlchemy's row.
        return dict(value._asdict())
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if library == "pandas" and hasattr(kind, "to_dict"):
        return dict(value.to_dict())
    if (library, kind.__name__) == ("xml", "Element"):
        return of_element(value.tag, [value.text, value.attrib, *value, value.tail])
    if isinstance(value, _SINGLE + LISTS) or library in _OPAQUE:
        return None
    slots = (it for base in kind.__mro__ for it in vars(base).get("__slots__", ()) if it[:2] != "__")
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    for holder in ("__dict__", "__pydantic_extra__"):
        if isinstance(more := getattr(value, holder, None), dict):
            found |= more
    return found or None


def of_element(tag: object, contents: Any) -> dict[str, Any]:
    """An XML element is a field, by its name without the namespace."""
    return {str(tag).rpartition("}")[2]: contents}


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)


def _parts(name: object) -> tuple[str, ...]:
    return tuple(re.sub(r"[\s_-]+", "", str(name)).lstrip("@").casefold().split("."))


class Fields:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = set(map(_parts, names))
        self._depth = max(map(len, self._names), default=1) - 1
        self.enter = lru_cache(4096)(self._enter)
        self.has = lru_cache(1024)(lambda name: self.enter((), name) is None)
        self.has_or_is_secret = lru_cache(1024)(lambda name: self.has(name) or is_secret_name(name))
        self._hidden_keys = lru_cache(256)(
            lambda path, keys: [key for key in keys if self.enter(path, key) is None]
        )

    def _enter(self, path: Path, key: object) -> Path:
        here = (*(path or ()), *_parts(key))
        if path is None or any(here[-len(name) :] == name for name in self._names):
            return None
        return here[-self._depth :] if self._depth else ()

    def values_in(self, holder: Any) -> set[str]:
        """What the hidden fields hold, as text."""
        found: list[Any] = []
        todo: list[tuple[Any, Path]] = [(holder, ())]
        seen: set[tuple[int, Path]] = set()
        for value, path in todo:
            if (kind := type(value)) is dict and path is not None and _are_plain(map(type, value.values())):
                found += map(value.get, self._hidden_keys(path, tuple(value)))
            elif kind in (FlatTable, ColumnTable) and path is not None:
                for name in self._hidden_keys(path, value.columns):
                    found += value.column(name)
            elif kind not in _PLAIN and (id(value), path) in seen:
                continue
            elif kind is not list and kind not in _PLAIN and (fields := members(value)) is not None:
                seen.add((id(value), path))
                todo += [(item, self.enter(path, key)) for key, item in list(fields.items())]
            elif isinstance(value, LISTS):
                seen.add((id(value), path))
                todo += zip(value, repeat(None if kind is Unnamed else path))
            elif path is None:
                found.append(value)
            elif not path and kind in (str, bytes) and value[:1] in ("{", b"{", "<", b"<"):
                # A document that no step has parsed yet.
                text = text_of(value)
                found += [text[start:end] for start, end in pairs(text, self.has)]
        return {
            each if type(each) is str else text_of(each)
            for each in found
            if each is not None and type(each) is not bool
        }


@lru_cache(64)
def fields_named(names: tuple[str, ...]) -> Fields:
    return Fields(names)
