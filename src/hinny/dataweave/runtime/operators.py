"""Arithmetic, equality and order."""

import operator
from collections.abc import Callable, Hashable
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

from hinny.dataweave.errors import CoercionError, Error
from hinny.dataweave.runtime import decimals, temporal
from hinny.dataweave.runtime.coercion import COERCIONS, describe, to_boolean, to_date, to_string
from hinny.dataweave.runtime.decimals import EXACT
from hinny.dataweave.runtime.overloads import Builtin, Module
from hinny.dataweave.runtime.values import (
    KINDS,
    Key,
    Single,
    as_list,
    entries,
    is_lazy,
    items,
    kind,
    make_object,
    sole,
    stream,
    type_name,
)

_PLAIN = frozenset({str, int, Decimal, bool, date, type(None)})
_ORDERED = frozenset({"String", "Key", "Number", "Boolean", "Date", "DateTime", "Time"})


def identity(value: Any) -> Hashable:
    """Something hashable that is equal exactly when the values are `==`."""
    if type(value) is str or type(value) is int:
        return value
    match name := KINDS[type(value)]:
        case "String":
            return to_string(value)
        case "Number":
            return decimals.exact(value)
        case "Null":
            return None
        case "Object":
            return name, tuple([(str(key), identity(item)) for key, item in entries(value)])
        case "Array":
            return name, tuple(map(identity, as_list(value)))
        case "DateTime" | "Time":
            return type_name(value), rank(value)
        case "Binary":
            return bytes(value)
        case "Unknown" | "Function":
            return name, id(value)
    return name, value


def equal(left: Any, right: Any) -> bool:
    if type(left) is type(right) and type(left) in _PLAIN:
        return left == right  # type: ignore[no-any-return]
    if KINDS[type(left)] != KINDS[type(right)]:
        return Single in (type(left), type(right)) and equal(sole(left), sole(right))
    return identity(left) == identity(right)


def similar(left: Any, right: Any) -> bool:
    """`~=`: equal once one side is coerced to the other's type."""
    names = type_name(left), type_name(right)
    if kind(left) == kind(right) == "Array":
        left, right = as_list(left), as_list(right)
        return len(left) == len(right) and all(map(similar, left, right))
    if names == ("Object", "Object"):
        return similar([[str(k), v] for k, v in entries(left)], [[str(k), v] for k, v in entries(right)])
    if names[0] == names[1] or "Null" in names:
        return equal(left, right)
    for one, other, name in ((left, right, names[0]), (right, left, names[1])):
        try:
            if name in COERCIONS and equal(one, COERCIONS[name](other)):
                return True
        except CoercionError:
            continue
    return False


def likeness(value: Any) -> Hashable:
    """Something hashable that is equal for values that are `~=`, and for a few others."""
    match KINDS[type(value)]:
        case "String" | "Key" | "Boolean" | "Date":
            text = to_string(value).lower()
            number = decimals.parse(text) if "e" not in text else None
            return text if number is None else number
        case "Object":
            return tuple([(str(key), likeness(item)) for key, item in entries(value)])
        case "Array":
            return tuple(map(likeness, as_list(value)))
    return identity(value)


def rank(value: Any) -> Any:
    """What Python can order in place of a value of an ordered kind."""
    match KINDS[type(value)]:
        case "Number":
            return decimals.exact(value)
        case "Date" | "DateTime":
            return temporal.instant(value), getattr(value, "nanos", 0)
        case "Time":
            return temporal.time_of_day(value), getattr(value, "nanos", 0)
        case "String":
            return to_string(value)
    return value


def incomparable(left: Any, right: Any) -> Error:
    return Error(f"{describe(left)} and {describe(right)} cannot be compared.")


def _ranks(left: Any, right: Any) -> tuple[Any, Any]:
    left, right = sole(left), sole(right)
    names = KINDS[type(left)], KINDS[type(right)]
    if not _ORDERED.issuperset(names):
        raise incomparable(left, right)
    if names[0] != names[1]:
        if names[1] in ("String", "Key"):
            right = COERCIONS[type_name(left)](right)
        elif names[0] in ("String", "Key"):
            left = COERCIONS[type_name(right)](left)
        elif set(names) != {"Date", "DateTime"}:
            raise incomparable(left, right)
    return rank(left), rank(right)


def sort_keys(values: list[Any]) -> list[Any]:
    """Python's sort keys for these values, which must be of one kind."""
    classes = set(map(type, values))
    if len(values) < 2 or classes == {str} or classes <= {int, Decimal}:
        return values
    first = kind(values[0])
    for value in values[1:]:
        if first not in _ORDERED or kind(value) != first:
            raise incomparable(values[0], value)
    return list(map(rank, values))


OPERATORS = Module()


def _comparison(name: str, test: Callable[[Any, Any], Any]) -> None:
    for same in ("Number Number", "String String", "Date Date"):
        OPERATORS.add(name, same, test)
    OPERATORS.add(name, "Any Any", lambda left, right: test(*_ranks(left, right)))
    OPERATORS[name].shortcut = int, name


_comparison("<", operator.lt)
_comparison("<=", operator.le)
_comparison(">", operator.gt)
_comparison(">=", operator.ge)


def _append(array: Any, item: Any) -> Any:
    return stream(chain(items(array), [item])) if is_lazy(array) else [*array, item]


def prepend(item: Any, array: Any) -> Any:
    return stream(chain([item], items(array))) if is_lazy(array) else [item, *array]


def has_name(key: str, name: str) -> bool:
    """A name without a namespace matches a key in any."""
    if key != name:
        return False
    wanted = name.namespace if type(name) is Key else None
    if wanted is None:
        return True
    return type(key) is Key and key.namespace is not None and key.namespace.uri == wanted.uri


def _without_key(value: Any, name: str) -> Any:
    return make_object([pair for pair in entries(value) if not has_name(pair[0], name)])


OPERATORS.add("+", "Number Number", EXACT.add)
OPERATORS.add("-", "Number Number", EXACT.subtract)
OPERATORS.add("*", "Number Number", decimals.multiply)
OPERATORS.add("/", "Number Number", decimals.divide)
OPERATORS["+"].table[int, int] = operator.add
OPERATORS["+"].shortcut = int, "+"
OPERATORS["-"].shortcut = int, "-"
OPERATORS.add("+", "Stream Any", _append)
OPERATORS.add("<<", "Stream Any", _append)
OPERATORS.add(">>", "DateTime TimeZone", temporal.in_zone)
OPERATORS.add(">>", "Any Stream", prepend)
OPERATORS.add("~", "Any Stream", prepend)
OPERATORS.add("-", "Array Any", lambda array, item: [each for each in array if not equal(each, item)])
OPERATORS.add("-", "Object String", _without_key)
OPERATORS.add("-", "Object Key", _without_key)
for _kind in ("DateTime", "Date", "Time"):
    OPERATORS.add("+", f"{_kind} Period", temporal.shift)
    OPERATORS.add("+", f"Period {_kind}", lambda period, value: temporal.shift(value, period))
    OPERATORS.add("-", f"{_kind} Period", lambda value, period: temporal.shift(value, period, -1))
    OPERATORS.add("-", f"Period {_kind}", lambda period, value: temporal.shift(value, period, -1))
OPERATORS.add("-", "DateTime DateTime", lambda left, right: temporal.instant(left) - temporal.instant(right))
for _kinds in ("Date Date", "DateTime Date", "Date DateTime"):
    OPERATORS.add("-", _kinds, lambda left, right: to_date(left) - to_date(right))
OPERATORS.add("-", "Time Time", lambda left, right: temporal.time_of_day(left) - temporal.time_of_day(right))

add: Builtin = OPERATORS["+"]
negate = Builtin("-")
negate.add("Number", lambda number: -number if type(number) is int else EXACT.minus(number))
invert = Builtin("not")
invert.add("Boolean", operator.not_)


def condition(value: Any) -> bool:
    """The test of an `if`, from which `default` does not recover."""
    try:
        return to_boolean(value)
    except CoercionError:
        raise Error(f"A condition must be a Boolean, but is {describe(value)}.") from None
