"""SOQL has no bind parameters, so values are written into the query, as literals that stay values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from hinny.connectors.encoding import refuse_nan
from hinny.model.errors import BadRecord, UsageError

_STRING = r"'(?:[^'\\]|\\.)*'"
_PLACEHOLDER = re.compile(rf"{_STRING}|(?<!\w):([A-Za-z_]\w*)", re.S)
_PIECE = re.compile(rf"{_STRING}|[()]|[^'()]+|'", re.S)
_AFTER_WHERE = re.compile(
    r"\b(with|group\s+by|order\s+by|limit|offset|for\s+(view|reference|update))\b(?!\s*[=<>!.])|$"
)
_ESCAPES = str.maketrans(
    {"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f"}
)
_NAME = re.compile(r"[A-Za-z]\w*", re.A)


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f'{name!r} is not the API name of {what}. Those read like "Contact" or "Order_No__c".'
        )
    return name


def literal(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Enum):
        return literal(value.value)
    if isinstance(value, str | UUID):
        return f"'{str(value).translate(_ESCAPES)}'"
    refuse_nan(value)
    if isinstance(value, datetime):
        moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return moment.isoformat(timespec="seconds") + "Z"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int | float | Decimal) and math.isfinite(value):
        return f"{Decimal(str(value)):f}"
    if isinstance(value, list | tuple | set | frozenset):
        if not value:
            raise BadRecord("SOQL has no empty list. Leave the query out when there is nothing to look for.")
        return f"({','.join(map(literal, value))})"
    raise BadRecord(f"{value!r} cannot be a value in a SOQL query.")


def placeholders(text: str) -> set[str]:
    return set(filter(None, _PLACEHOLDER.findall(text)))


def bind(text: str, params: Mapping[str, Any]) -> str:
    """The query with a literal in place of each :name."""
    names = placeholders(text)
    if missing := names - params.keys():
        raise UsageError(f"The query needs a value for :{min(missing)}. Pass it in params=.")
    if unused := params.keys() - names:
        raise UsageError(f"The query has no :{min(unused)}. Write the placeholder without quotes around it.")
    return _PLACEHOLDER.sub(lambda match: literal(params[match[1]]) if match[1] else match[0], text)


class Outline:
    """The clauses of the outermost query."""

    def __init__(self, text: str) -> None:
        self._text, depth, pieces = text, 0, []
        for piece in _PIECE.findall(text):
            depth += piece == "("
            hidden = depth > 0 or piece.startswith("'") or len(piece.lower()) != len(piece)
            pieces.append("?" * len(piece) if hidden else piece.lower())
            depth -= piece == ")"
        self._outer = _PLACEHOLDER.sub(lambda match: "?" * len(match[0]), "".join(pieces))
        found = re.match(r"\s*select\b(.*?)\bfrom\s+(\w+)", self._outer, re.S)
        if not found:
            raise UsageError("A SOQL query reads SELECT fields FROM object.")
        self._selection_ends = found.end(1)
        self.object = text[found.start(2) : found.end(2)]
        self.rows = text[found.end(1) :].split()
        self._clauses_start = found.end()
        #: In lower case, and without the object's name or alias before them. "?" hides what is in brackets.
        self.selected = [self._unqualified(each.strip()) for each in found[1].split(",")]
        self.is_count = bool(re.fullmatch(r"\s*count\s*\?+\s*\w*\s*", found[1])) and not self.has(
            r"group\s+by"
        )

    def _unqualified(self, field: str) -> str:
        first, dot, rest = field.partition(".")
        return rest if dot and first in (each.lower().rstrip(",") for each in self.rows[1:3]) else field

    def check_gives_records(self) -> None:
        if re.match(r"\s*select\s+count\s*\(\s*\)", self._text, re.I):
            raise UsageError("SELECT COUNT() gives no records. Use the client's count.")

    def has(self, clause: str) -> bool:
        return re.search(rf"\b{clause}\b", self._outer[self._clauses_start :]) is not None

    def rewritten(
        self, *, also_select: str | None, also_where: str | None = None, order_by: str | None = None
    ) -> str:
        text, start = self._text, self._clauses_start
        after = _AFTER_WHERE.search(self._outer, start)
        head, tail = text[: after.start() if after else None], text[after.start() :] if after else ""
        if also_where and (where := re.compile(r"\bwhere\b").search(self._outer, start)):
            head = f"{head[: where.end()]} ({head[where.end() :].strip()}) AND {also_where}"
        elif also_where:
            head = f"{head} WHERE {also_where}"
        if also_select:
            head = f"{head[: self._selection_ends].rstrip()}, {also_select} {head[self._selection_ends :]}"
        if order_by and not self.has(r"(order\s+by|group\s+by|for)"):
            tail = f"{tail} ORDER BY {order_by}"
        return f"{head} {tail}".strip()
