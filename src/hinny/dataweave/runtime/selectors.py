"""Selectors: `.a`, `.*a`, `.&a`, `..a`, `.@a`, `[i]`, `[a to b]`, `[?(...)]`, `?` and `!`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from hinny.dataweave.errors import CoercionError, Error
from hinny.dataweave.runtime import decimals, temporal
from hinny.dataweave.runtime.coercion import describe, to_boolean, to_string
from hinny.dataweave.runtime.functions import taking
from hinny.dataweave.runtime.operators import has_name
from hinny.dataweave.runtime.overloads import wrong_arguments
from hinny.dataweave.runtime.values import (
    KINDS,
    Entries,
    Key,
    Noted,
    Pair,
    Single,
    as_list,
    as_object,
    entries,
    is_null,
    items,
    keyed,
    kind,
    make_object,
    schema_of,
    sole,
)

MISSING: Any = object()


def _cannot(selector: str, value: Any) -> Error:
    hint = " To select from JSON or XML text, `read` it first." if kind(value) in ("String", "Binary") else ""
    return Error(f"Cannot select `{selector}` from {describe(value)}.{hint}")


def _lookup(value: Any, name: str) -> Any:
    """The first value under the name in an object, or MISSING."""
    if type(value) is dict and type(name) is str:
        return value.get(name, MISSING)
    value = as_object(value)
    if type(name) is Key or (type(value) is Entries and len(value.pairs) != len(value)):
        found = next((item for key, item in entries(value) if has_name(key, name)), MISSING)
        if found is not MISSING or getattr(name, "namespace", None):
            return found
    if not isinstance(value, defaultdict):
        # A host's mapping may know more spellings of a key than it lists.
        try:
            return value[name]
        except KeyError:
            pass
    return value.get(name, MISSING)


def _objects(array: Any) -> Iterator[Any]:
    return (item for item in map(sole, items(array)) if KINDS[type(item)] == "Object")


def find(value: Any, name: str) -> Any:
    """`.name`, with MISSING for what is not there."""
    match KINDS[type(value)]:
        case "Object":
            return _lookup(value, name)
        case "Null":
            return MISSING
        case "Array":
            found = [_lookup(item, name) for item in _objects(value)]
            found = [item for item in found if item is not MISSING]
            return (Single(found) if type(value) is Single else found) or MISSING
        case "Date" | "DateTime" | "Time" | "Period":
            moment = value
        case "Number":
            moment = temporal.EPOCH + temporal.duration(int(decimals.exact(value)) % 10**11, 1)
        case "String" if moment := temporal.parse_iso(to_string(value)):
            pass
        case "Namespace":
            return {"prefix": value.prefix, "uri": value.uri}.get(name, MISSING)
        case _:
            raise _cannot(f".{name}", value)
    part = temporal.field(moment, name)
    return MISSING if part is None else part


def select(value: Any, name: str) -> Any:
    if value is None:
        return None
    found = find(value, name)
    return None if found is MISSING else found


def required(found: Any, name: Any) -> Any:
    if found is MISSING:
        what = f"key named {name!r}" if isinstance(name, str) else f"item at {describe(name)}"
        raise Error(f"There is no {what}.")
    return found


def _matching(value: Any, name: str) -> list[Pair]:
    value = as_object(value)
    if type(value) is Entries or type(value) is dict or type(name) is Key:
        return [pair for pair in entries(value) if has_name(pair[0], name)]
    return [] if (found := _lookup(value, name)) is MISSING else [(name, found)]


def _each_object(value: Any, selector: str) -> Iterable[Any]:
    name = kind(value)
    if name not in ("Object", "Array", "Null"):
        raise _cannot(selector, value)
    return [value] if name == "Object" else _objects(value) if name == "Array" else ()


def find_all(value: Any, name: str) -> Any:
    return [item for each in _each_object(value, f".*{name}") for _, item in _matching(each, name)] or MISSING


def find_pairs(value: Any, name: str) -> Any:
    found = [_matching(each, name) for each in _each_object(value, f".&{name}")]
    made = [make_object(pairs) for pairs in found if pairs]
    return MISSING if not made else made if kind(value) == "Array" else made[0]


def _walk(value: Any) -> Iterator[Any]:
    """Every value below this one, parents first."""
    name = KINDS[type(value)]
    children = (
        (item for _, item in entries(value)) if name == "Object" else items(value) if name == "Array" else ()
    )
    for child in children:
        yield child
        yield from _walk(child)


def descendants(value: Any) -> Any:
    """`..`. With a name after it, the value itself is searched too."""
    if is_null(value):
        return None
    if kind(value) not in ("Object", "Array"):
        raise _cannot("..", value)
    return list(_walk(value))


def self_and_descendants(value: Any) -> Any:
    return None if is_null(value) else [value, *descendants(value)]


def _key_of(value: Any) -> Any:
    return value if type(value) is Key else value.key if isinstance(value, Noted) else None


def carrying_key(value: Any, name: str, every: bool) -> Any:
    """The keys that `.name` or `.*name` finds, for a selector of attributes or the namespace to follow."""
    if kind(value) not in ("Object", "Array"):
        return select(value, name)
    found = [_matching(each, name)[: None if every else 1] for each in _each_object(value, name)]
    keys = [key if type(key) is Key else item for pairs in found for key, item in pairs]
    return None if not keys else keys if every or kind(value) == "Array" else keys[0]


def find_attributes(value: Any) -> Any:
    if kind(value) == "Array":
        return [found for item in items(value) if (found := find_attributes(item)) is not MISSING] or MISSING
    key = _key_of(value)
    return key.attributes if key is not None and key.attributes else MISSING


def find_attribute(value: Any, name: str) -> Any:
    attributes = find_attributes(value)
    return MISSING if attributes is MISSING else find(attributes, name)


def find_namespace(value: Any) -> Any:
    return getattr(_key_of(value), "namespace", None) or MISSING


def find_schema(value: Any) -> Any:
    return dict(schema_of(value)) or MISSING


def find_metadata(value: Any, name: str) -> Any:
    return schema_of(value).get(name, MISSING)


def _sequence(value: Any, index: Any) -> Any:
    name = KINDS[type(value)]
    if name == "Array":
        return value if isinstance(value, tuple | range) else as_list(value)
    if name == "Binary":
        return bytes(value)
    try:
        return to_string(value)
    except CoercionError:
        raise wrong_arguments("[]", (value, index)) from None


def find_slice(value: Any, first: Any, last: Any) -> Any:
    if is_null(value):
        return MISSING
    sequence = _sequence(value, [first, last])
    size = len(sequence)
    first, last = first + size * (first < 0), last + size * (last < 0)
    if not (0 <= first < size and 0 <= last < size):
        return MISSING
    part = sequence[first : last + 1] if first <= last else sequence[last : first + 1][::-1]
    return as_list(part) if isinstance(part, tuple | range) else part


def find_at(value: Any, index: Any) -> Any:
    """`[index]`, where the index is a position, a name or a range."""
    if type(index) is not int:
        name = KINDS[type(index)]
        if type(index) is range:
            return find_slice(value, index[0], index[-1])
        if name in ("Null", "Object", "Array", "Function", "Unknown"):
            raise wrong_arguments("[]", (value, index))
        if name != "Number":
            return find(value, index if name == "Key" else to_string(index))
        index = int(decimals.exact(index))
    if type(value) is not list:
        name = KINDS[type(value)]
        if name == "Null":
            return MISSING
        if name == "Array" and index >= 0 and not isinstance(value, tuple | range):
            return next(islice(items(value), index, None), MISSING)
        value = [item for _, item in entries(value)] if name == "Object" else _sequence(value, index)
    if not -len(value) <= index < len(value):
        return MISSING
    return bytes([value[index]]) if type(value) is bytes else value[index]


def find_where(value: Any, test: Callable[..., Any]) -> Any:
    test = taking(test, 2)
    match kind(value):
        case "Null":
            return MISSING
        case "Array":
            return [item for n, item in enumerate(items(value)) if to_boolean(test(item, n))] or MISSING
        case "Object":
            pairs = zip(entries(value), keyed(value), strict=True)
            return (
                make_object([pair for pair, (key, item) in pairs if to_boolean(test(item, key))]) or MISSING
            )
    raise _cannot("[?(...)]", value)
