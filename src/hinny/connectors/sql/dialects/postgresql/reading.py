"""Has psycopg read every value of PostgreSQL's so that it can be written back as it was.

What Python has no value for, such as `infinity` or a date before Christ, comes as the server's own text.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format

from hinny.connectors.sql.exact import ExactFloat, Interval, JsonNull, JsonString

#: Days and less than a day, which is all that a `timedelta` tells apart.
_PLAIN_INTERVAL = re.compile(rb"(?:-?\d+ days? ?)?(?:\+?(?:[01]\d|2[0-3]):[\d:.]+)?")


class _OrText(Loader):
    """Wraps psycopg's own loader."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual
        self._usual = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual(data)
        except (psycopg.DataError, ValueError, OverflowError, NotImplementedError):
            return str(data, "utf-8")


class _Interval(_OrText):
    def load(self, data: Buffer) -> Any:
        span = super().load(data)
        if isinstance(span, str) or _PLAIN_INTERVAL.fullmatch(data):
            return span
        # psycopg's C code lets a span that is too long wrap around.
        return (
            str(data, "utf-8")
            if re.search(rb"\d{7} year|\d{10} day|\d{6}:", data)
            else Interval.of(span, str(data, "ascii"))
        )


class _Array(_OrText):
    def load(self, data: Buffer) -> Any:
        # A list has no lower bound of its own.
        return str(data, "utf-8") if data[:1] == b"[" else super().load(data)


class _JsonArray(_Array):
    def load(self, data: Buffer) -> Any:
        # A list in a list stands for a document, and not for a second dimension.
        return str(data, "utf-8") if data[:2] == b"{{" else super().load(data)


class _Float(Loader):
    def load(self, data: Buffer) -> float:
        number = float(data)
        return number if number == number else ExactFloat("NaN")


def _fraction(text: str) -> float:
    number = float(text)
    if len(text) < 16 and "e" not in text.lower():
        return number
    with suppress(ArithmeticError):
        if Decimal(repr(number)) == Decimal(text):
            return number
    return ExactFloat(text)


_decode = json.JSONDecoder(parse_float=_fraction).decode


_DEEPEST = 900


def _is_too_deep(document: Any) -> bool:
    """Newer Pythons read more levels than they can write back."""
    level = [document]
    for _ in range(_DEEPEST):
        inner = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        if not (level := list(chain.from_iterable(inner))):
            return False
    return True


class _Json(Loader):
    def load(self, data: Buffer) -> Any:
        text = str(data, "utf-8")
        try:
            document = _decode(text)
        except (ValueError, RecursionError):  # A number of thousands of digits, or as many levels.
            return text
        if text.count("[") + text.count("{") > _DEEPEST and _is_too_deep(document):
            return text
        return (
            JsonNull.NULL if document is None else JsonString(document) if type(document) is str else document
        )


def _adapters() -> AdaptersMap:
    adapters = AdaptersMap(psycopg.adapters)
    loaders: dict[str, type[Loader]] = {
        **dict.fromkeys(("date", "time", "timetz", "timestamp", "timestamptz"), _OrText),
        "interval": _Interval,
        "float4": _Float,
        "float8": _Float,
        "json": _Json,
        "jsonb": _Json,
    }
    for name, loader in loaders.items():
        adapters.register_loader(name, loader)
    for type in adapters.types:
        if type.array_oid and adapters.get_loader(type.array_oid, Format.TEXT):
            adapters.register_loader(type.array_oid, _JsonArray if type.name in ("json", "jsonb") else _Array)
    return adapters


ADAPTERS = _adapters()
