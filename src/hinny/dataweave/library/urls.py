"""dw::core::URL."""

import re
from itertools import zip_longest
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from hinny.dataweave.runtime.coercion import to_string
from hinny.dataweave.runtime.overloads import Module

MODULE = Module()
_INVALID = re.compile(r'[\x00-\x20"<>\\^`{|}]|%(?![0-9a-fA-F]{2})')


@MODULE.define("encodeURIComponent", "String", null=None)
def _encode(text: str, safe: str = "") -> str:
    return quote(text, "!*'()" + safe, errors="replace")


MODULE.add("encodeURI", "String", lambda text: _encode(text, ";,/?:@&=+$#"))
MODULE.add("decodeURI", "String", unquote_plus)
MODULE.add("decodeURIComponent", "String", unquote_plus, null=None)


@MODULE.define("compose", "Array Array")
def _compose(texts: list[Any], values: list[Any]) -> str:
    pairs = zip_longest(texts, values, fillvalue="")
    return "".join(to_string(text) + _encode(to_string(value)) for text, value in pairs)


@MODULE.define("parseURI", "String")
def _parse(text: str) -> dict[str, Any]:
    invalid = {"isValid": False, "raw": text}
    if _INVALID.search(text):
        return invalid
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        return invalid
    opaque = bool(url.scheme) and not text.partition(":")[2].startswith("/")
    user, _, host = url.netloc.rpartition("@")
    parts = {
        "host": re.sub(r":\d*$", "", host) or None,
        "authority": unquote(url.netloc) or None,
        "fragment": unquote(url.fragment) or None,
        "path": None if opaque else unquote(url.path),
        "port": port,
        "query": None if opaque else unquote(url.query) or None,
        "scheme": url.scheme or None,
        "user": unquote(user) or None,
    }
    present = {name: part for name, part in parts.items() if part is not None}
    return {"isValid": True, "raw": text, **present, "isAbsolute": bool(url.scheme), "isOpaque": opaque}
