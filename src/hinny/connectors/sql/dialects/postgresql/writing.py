"""Spells values as the text that PostgreSQL reads, and rows as the text of a COPY."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from hinny.connectors.sql.dialects.postgresql.catalog import Details
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import Interval
from hinny.connectors.sql.fitting import are_plain_numbers, fit, joined, refuse_change
from hinny.connectors.sql.tables import Column, ColumnValues, Kind
from hinny.connectors.sql.values import as_text, standard
from hinny.model.tables import Lines
from hinny.model.values import quoted

_DAY = r"\d\d\d\d-\d\d-\d\d"
#: The dates and times that PostgreSQL has and Python has not, as the server spells them.
_BEYOND_PYTHON = re.compile(rf"-?infinity|\d+{_DAY}(?: [\d:.+-]+)?(?: BC)?|{_DAY}(?: [\d:.+-]+)? BC", re.A)
_JSON_LIST = re.compile(r"\s*\[(?!-?\d+:)")
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, timedelta) and not (isinstance(value, Interval) and value.text):
        return f"{value.days} days +{value.seconds}.{value.microseconds:06} seconds"
    return as_text(value)


def _element(value: Any, column: Column) -> str | None:
    if (
        type(value) is str
        and column.kind in (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)
        and _BEYOND_PYTHON.fullmatch(value)
    ):
        return value
    if (value := fit(value, column)) is None:
        return None
    if isinstance(value, bytes) and column.kind is not Kind.BINARY:
        raise Refused(f"bytes cannot go into a column of type {column.type}. Decode them in a step")
    if "\0" in (text := _spelled(value)):
        raise Refused("PostgreSQL cannot store the character NUL")
    if change := _silent_change(text, column):
        refuse_change(text, column, change)
    return text


def _silent_change(text: str, column: Column) -> str | None:
    match column.extra.widest_type.removesuffix("[]"):
        case "character varying" if column.size and len(text.rstrip(" ")) <= column.size < len(text):
            return "lose its last spaces"
        case "name" if len(text.encode()) > 63:
            return "be cut"
        case '"char"' if len(text.encode()) > 1 and not re.fullmatch(r"\\[0-3][0-7]{2}", text):
            return "be cut"
        case "money" if re.fullmatch(r"-?\d*\.\d\d0*[1-9]\d*", text):
            return "be rounded"
    return None


def may_change_unseen(value: Any, column: Column) -> bool:
    """Whether the type may cut or round the value in a way that only the server can tell."""
    if column.type == column.extra.widest_type:
        return False
    is_unread_array = column.extra.is_array and isinstance(value, str) and not column.type.startswith("bit")
    return is_unread_array or (column.kind is Kind.OTHER and column.type.startswith(("interval", "time")))


def _array(items: list[Any], column: Column) -> str:
    def spell(item: Any) -> str:
        item = standard(item)
        if isinstance(item, list) and column.kind is not Kind.JSON:
            return _array(item, column)
        return "NULL" if (text := _element(item, column)) is None else quoted(text)

    return "{" + (";" if column.type.startswith("box") else ",").join(map(spell, items)) + "}"


def spell(value: Any, column: Column) -> str | None:
    if not column.extra.is_array:
        return _element(value, column)
    value = standard(value)
    if isinstance(value, str) and _JSON_LIST.match(value):  # As a list comes out of a file or a text column.
        value = json.loads(value, parse_float=Decimal)
    if not isinstance(value, list):
        return _element(value, Column(column.name, Kind.OTHER, column.type, extra=Details(False, "", None)))
    return _array(value, column)


@cache
def _ready(kind: Kind, scale: int | None) -> Callable[[str], object] | None:
    """Matches a column of text, a value or none to a line, that the server reads just as `fit` would."""
    most = 1000 if scale is None else scale
    fraction = rf"(?:\.\d{{1,{most if kind is Kind.DECIMAL else min(most, 6)}}}+)?+" if most > 0 else ""
    time = rf"[ T](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d{fraction})?"
    value = {
        Kind.INTEGER: r"-?\d{1,18}+",
        Kind.DECIMAL: rf"-?\d{{1,100}}+{fraction}" if most >= 0 else None,
        Kind.FLOAT: r"-?(?=[\d.]{1,15}\n)\d++(?:\.\d++)?",
        Kind.BOOLEAN: r"true|false|[tf01]",
        Kind.DATE: _DAY,
        Kind.TIMESTAMP: rf"{_DAY}(?:{time})?",
        Kind.INSTANT: rf"{_DAY}(?:{time}(?:Z|[+-]\d\d:[0-5]\d)?)?",
    }.get(kind)
    return re.compile(rf"(?:(?:{value})?+\n)*+", re.A).fullmatch if value else None


def spell_all(values: list[Any], column: Column) -> list[Any] | None:
    """Numbers stay numbers, since `str` spells them as the server wants them."""
    if column.extra.is_array or column.type in ("name", '"char"'):
        return None
    if (lines := joined(values)) is None:
        return values if are_plain_numbers(values, column) else None
    if column.kind is Kind.TEXT:
        may_lose_spaces = "varying(" in column.type and (" \n" in lines or lines.endswith(" "))
        return None if "\0" in lines or may_lose_spaces else values
    if (is_ready := _ready(column.kind, column.scale)) and is_ready(lines + "\n"):
        return [value or None for value in values] if "" in values else values
    return None


def copy_text(columns: ColumnValues) -> str:
    return "\n".join(map("\t".join, zip(*map(_for_copy, columns), strict=True))) + "\n"


def _for_copy(values: list[Any]) -> list[str]:
    """A few scans of the whole column prove that no value needs more."""
    if isinstance(values, Lines) and not any(mark in values.text for mark in "\\\t\r"):
        return values
    whole = "".join(texts := list(map(str, values)))
    if any(mark in whole for mark in "\\\t\r\n"):
        texts = [text.translate(_ESCAPES) for text in texts]
    if "N" not in whole or "None" not in whole:  # The search for one letter is ten times as fast.
        return texts
    return ["\\N" if value is None else text for value, text in zip(values, texts, strict=True)]
