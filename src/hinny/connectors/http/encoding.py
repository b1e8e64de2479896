"""Turns users' values into paths, queries and JSON bodies, in which text stays text."""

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
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode

from hinny.model.errors import BadRecord, UsageError

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
# json cannot write a Decimal's digits as they are, so they pass through it as marked text.
_MARK = uuid.uuid4().hex
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Enum):
        return as_text(value.value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


@lru_cache(maxsize=512)
def _pieces(template: str) -> tuple[list[str], frozenset[str]]:
    pieces = _PLACEHOLDER.split(template)
    return pieces, frozenset(pieces[1::2])


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    """The template with each {name} replaced by its value, escaped so that it stays one segment."""
    pieces, names = _pieces(template)
    if names != values.keys():
        if missing := names - values.keys():
            raise UsageError(f"The path {shown_path(template)} needs a value for {min(missing)}=.")
        raise UsageError(
            f"The path {shown_path(template)} has no {{{min(values.keys() - names)}}}. "
            "Pass query parameters as params={...}."
        )
    path = pieces[0]
    for position in range(1, len(pieces), 2):
        value = values[pieces[position]]
        text = "" if value is None else as_text(value)
        # Servers resolve these to the collection or its parent, however they are escaped.
        if text in ("", ".", "..") and "?" not in path:
            raise BadRecord(
                f"{pieces[position]} is {value!r}, which cannot be part of {shown_path(template)}."
            )
        path += quote(text, safe="") + pieces[position + 1]
    return path


def shown_path(template: str) -> str:
    return template.partition("?")[0]


def encode_form(values: Mapping[str, Any]) -> str:
    """A query string. None leaves a name out, and a list repeats it."""
    pairs = [
        (name, as_text(each))
        for name, value in values.items()
        for each in (value if isinstance(value, list | tuple) else (value,))
        if each is not None
    ]
    return urlencode(pairs, quote_via=quote)


def with_query(url: str, params: Mapping[str, Any] | None) -> str:
    query = encode_form(params) if params else ""
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def _plain(value: object) -> object:
    if isinstance(value, Decimal) and value.is_finite():
        return f"{_MARK}{value:f}" if abs(value.adjusted()) < 100 else f"{_MARK}{value}"
    if isinstance(value, date | time | uuid.UUID):
        return as_text(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"it holds a {type(value).__name__} that JSON has no form for")


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def encode_json(value: object) -> bytes:
    """JSON with exact decimals, ISO dates and base64 bytes."""
    try:
        text = _encoder.encode(value)
        return (_MARKED.sub(r"\1", text) if _MARK in text else text).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRecord(f"The value cannot be sent as JSON: {error}.") from None


def dig(value: Any, path: str) -> Any:
    """The value at a dotted path, or None. A key may itself hold dots, as "@odata.nextLink" does."""
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    first, dot, rest = path.partition(".")
    return dig(value.get(first), rest) if dot else None
