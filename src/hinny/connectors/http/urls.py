"""Turns users' values into paths and queries, in which text stays text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from hinny.connectors.encoding import as_text
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, UsageError

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


def shown(url: str) -> str:
    """A URL for messages. Its query is left out, since keys and signatures travel there."""
    return scrub(url.partition("?")[0])


def origin_of(url: str) -> str:
    """The scheme, host and port, in one spelling."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise UsageError("The URL's host or port is malformed. Escape any / ? # in a password.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError(f"{shown(url)!r} is not an http:// or https:// URL.")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    usual = port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{host}" + ("" if usual else f":{port}")


@lru_cache(maxsize=512)
def _pieces(template: str) -> tuple[list[str], frozenset[str]]:
    pieces = _PLACEHOLDER.split(template)
    return pieces, frozenset(pieces[1::2])


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    """The template with each {name} replaced by its value, escaped so that it stays one segment."""
    pieces, names = _pieces(template)
    if names != values.keys():
        if missing := names - values.keys():
            raise UsageError(f"The path {shown(template)} needs a value for {min(missing)}=.")
        raise UsageError(
            f"The path {shown(template)} has no {{{min(values.keys() - names)}}}. "
            "Pass query parameters as params={...}, and options such as auth= to http.Client."
        )
    path = pieces[0]
    for position in range(1, len(pieces), 2):
        value = values[pieces[position]]
        text = "" if value is None else as_text(value, pieces[position])
        # Servers resolve these to the collection or its parent, however they are escaped.
        if text in ("", ".", "..") and "?" not in path:
            raise BadRecord(f"{pieces[position]} is {value!r}, which cannot be part of {shown(template)}.")
        path += quote(text, safe="") + pieces[position + 1]
    return path


def encode_form(values: Mapping[str, Any]) -> str:
    """A query string. None leaves a name out, and a list repeats it."""
    pairs = [
        (name, as_text(each, name))
        for name, value in values.items()
        for each in (value if isinstance(value, list | tuple | set | frozenset) else (value,))
        if each is not None
    ]
    return urlencode(pairs, quote_via=quote)


def with_query(url: str, params: Mapping[str, Any] | None) -> str:
    query = encode_form(params) if params else ""
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url
