"""From what a script computes to what Python code expects, as Mule's `application/java` writer does."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from hinny.dataweave.errors import OVERRUNS, Error, overrun
from hinny.dataweave.runtime.coercion import to_string
from hinny.dataweave.runtime.values import (
    KINDS,
    Entries,
    LazyObject,
    Noted,
    as_list,
    as_object,
    is_lazy,
    items,
)

SIMPLE = frozenset({str, int, bool, type(None), Decimal, float, date, datetime, time, timedelta, bytes})
all_simple = SIMPLE.issuperset


def plain(value: Any, keep_repeats: bool = False) -> Any:
    """The value with formats dropped, keys as str and, of a repeated key, only the last value.

    Elements read from XML keep their repeats and attributes. A stream stays a stream, unless it is inside
    something else.
    """
    if KINDS[type(value)] == "Array" and type(value) is not range and isinstance(value, Iterator):
        return guarded(_plain(item, keep_repeats) for item in items(value))
    return _plain(value, keep_repeats)


def _plain(value: Any, keep_repeats: bool) -> Any:
    cls = type(value)
    if cls in SIMPLE:
        return value
    if cls is dict:
        if all_simple(map(type, value.values())):
            return value
        return {k: v if type(v) in SIMPLE else _plain(v, keep_repeats) for k, v in value.items()}
    if cls is list:
        return value if all_simple(map(type, value)) else [_plain(item, keep_repeats) for item in value]
    if cls is Entries and _stays_entries(value, keep_repeats):
        kept = Entries((key, _plain(item, keep_repeats)) for key, item in value.pairs)
        kept.key = value.key
        return kept
    if cls is Entries or cls is LazyObject:
        return _plain(dict(value) if cls is Entries else as_object(value), keep_repeats)
    if isinstance(value, Noted):
        return value.bare()
    name = KINDS[cls]
    if name == "Array" and (cls is range or (is_lazy(value) and isinstance(value, Iterator))):
        return _plain(as_list(value), keep_repeats)
    if name == "Function":
        raise Error("The result holds a function. To use `f` on each item, write `map f($)`.")
    return to_string(value) if name in ("Key", "Uri", "Type", "Regex") else value


def _stays_entries(value: Entries, keep_repeats: bool) -> bool:
    if value.key is None:
        return keep_repeats and len(value.pairs) > len(value)
    return bool(value.key.attributes) or len(value.pairs) > len(value)


def guarded(stream: Iterable[Any]) -> Iterator[Any]:
    """A stream runs after its script has returned, so it must translate Python's errors itself."""
    try:
        yield from stream
    except OVERRUNS as error:
        raise overrun(error) from None
