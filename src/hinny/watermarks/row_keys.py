"""Knows a row again after it was edited: by its watermark value and the fields that serve as its key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any

from hinny.watermarks.digests import digest

KEY_BYTES = 6


def fields_in(row: Any, columns: Sequence[str]) -> dict[Any, Any]:
    if names := columns or (getattr(row, "_fields", ()) if isinstance(row, tuple) else ()):
        return dict(zip(names, row, strict=True))
    if is_dataclass(row):
        return {each.name: getattr(row, each.name) for each in fields(row)}
    return dict(row if isinstance(row, Mapping) else getattr(row, "__dict__", {"": row}))


def key_of(place: Any, row: Mapping[Any, Any], names: Sequence[Any]) -> bytes:
    text = repr([place.timestamp() if type(place) is datetime else str(place), *_spelled(row, names)])
    return blake2b(text.encode(), digest_size=KEY_BYTES).digest()


def _spelled(row: Mapping[Any, Any], names: Iterable[Any]) -> list[Any]:
    return [each if type(each) in (int, str) else digest(each) for each in map(row.get, names)]


class KeyFields:
    """They begin as `id` or the first field, and gain one whenever two neighbours agree in all of them."""

    def __init__(self, watermark: str, names: Sequence[Any]) -> None:
        self._watermark, self.names = watermark.lower(), tuple(names)
        self._last: Mapping[Any, Any] = {}

    def learn(self, row: Mapping[Any, Any]) -> None:
        last, self._last = self._last, row
        if _spelled(row, self.names) == _spelled(last, self.names):
            others = [name for name in _id_first(row) if str(name).lower() != self._watermark]
            differing = (name for name in others if _spelled(row, [name]) != _spelled(last, [name]))
            self.names += tuple(differing if self.names else others)[:1]

    def is_watermark(self, row: Mapping[Any, Any]) -> bool:
        """Whether the row's key is the watermark's own field."""
        return str(next(iter(_id_first(row)), "")).lower() == self._watermark


def _id_first(row: Mapping[Any, Any]) -> list[Any]:
    return sorted(row, key=lambda name: str(name).lower() != "id")
