"""Python values as the text that files hold. One that would be read back as another is refused."""

import re
from decimal import Decimal
from json.encoder import encode_basestring as quoted
from typing import Any

from hinny.formats import limits
from hinny.model.errors import BadRecord
from hinny.model.values import SPELLINGS, built_in, fields_of, spelled

#: A database's JSON null, and those of its JSON strings that are empty or could be JSON themselves.
_UNCLEAR = re.compile(r'null|"( |\\[nrt])*([-\d\[{"]|\\"|true|false|null)').match


def plain(value: Any) -> Any:
    """NaN is pandas' empty cell. A database's JSON string or null is its source, as in a text column."""
    if type(value) in SPELLINGS or type(value) in (dict, list):
        return value
    value = getattr(value, "json_source", None) or built_in(value)
    return None if type(value) is float and value != value else value


def as_text(value: Any) -> str:
    """The text of one cell. A nested value becomes JSON."""
    if spell := SPELLINGS.get(type(value)) or SPELLINGS.get(type(value := plain(value))):
        return spell(value)
    return as_json(value) if (text := _single(value)) is None else text


def _single(value: Any) -> str | None:
    if (text := spelled(value)) == "" and not isinstance(value, str):
        raise BadRecord("Empty bytes would be read back as no value. Make them None or text in a step.")
    return text


def as_json(value: Any, depth: int = 0) -> str:
    """JSON in which a `Decimal` is a number with all its digits, which the json module cannot write."""
    if (source := getattr(value, "json_source", "")) and _UNCLEAR(source):
        raise BadRecord(f"The JSON {source:.40} would be read back as another value. Select it as text.")
    if (value := value if source else plain(value)) is None:
        return "null"
    if isinstance(value, (int, float, Decimal)):
        if "n" in (text := as_text(value)).lower():  # NaN and infinity
            raise BadRecord(f"JSON has no way to write the number {value}.")
        return text
    if type(value) is not dict and (single := _single(value)) is not None:
        return quoted(single)
    if depth >= limits.MAX_DEPTH:
        raise BadRecord(f"The payload is {limits.TOO_DEEP}")
    if (fields := fields_of(value)) is not None:
        if {*map(type, fields)} != {str}:
            fields, count = {as_text(key): item for key, item in fields.items()}, len(fields)
            if len(fields) < count:
                raise BadRecord("Two keys of the payload are the same once they are written as text.")
        texts = [quoted(item) if type(item) is str else as_json(item, depth + 1) for item in fields.values()]
        return "{" + ", ".join(map(": ".join, zip(map(quoted, fields), texts, strict=True))) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = [as_json(item, depth + 1) for item in value]
        return "[" + ", ".join(items if isinstance(value, list | tuple) else sorted(items)) + "]"
    raise BadRecord(f"A value of type {type(value).__name__} cannot be written. Make it text in a step.")
