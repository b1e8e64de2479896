"""The functions of dw::Core that go through arrays and objects."""

import operator
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from functools import reduce
from itertools import chain, count
from typing import Any

from hinny.dataweave.runtime import decimals, operators, temporal
from hinny.dataweave.runtime.building import dynamic_key, object_entries
from hinny.dataweave.runtime.coercion import COERCIONS, to_boolean, to_string
from hinny.dataweave.runtime.functions import Callback, Growth, taking, wants_one
from hinny.dataweave.runtime.operators import equal, has_name, identity, likeness, similar, sort_keys
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.values import (
    KINDS,
    Entries,
    Key,
    Pair,
    as_list,
    entries,
    is_lazy,
    items,
    keyed,
    make_object,
    stream,
)

MODULE = Module()
define = MODULE.define


def like(array: Any, made: Iterable[Any]) -> Any:
    """What is made from a stream is a stream."""
    return stream(made) if is_lazy(array) else list(made)


def results(array: Iterable[Any], function: Callback) -> Iterator[Any]:
    """The callback's answer for each item and its index."""
    return map(function, array) if wants_one(function) else map(taking(function, 2), array, count())


def entry_results(value: Any, function: Callback) -> Iterator[Any]:
    """The callback's answer for each value, key and index."""
    if wants_one(function):
        return (function(item) for _, item in entries(value))
    function = taking(function, 3)
    return (function(item, key, index) for index, (key, item) in enumerate(keyed(value)))


def spliced(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if KINDS[type(value)] == "Array":
            yield from items(value)
        else:
            yield value


@define("map", "Stream Function", null=None)
def _map(array: Any, function: Callback) -> Any:
    return like(array, results(items(array), function))


@define("filter", "Stream Function", null=None)
def _filter(array: Any, test: Callback) -> Any:
    if wants_one(test):
        return like(array, (item for item in items(array) if to_boolean(test(item))))
    test = taking(test, 2)
    return like(array, (item for index, item in enumerate(items(array)) if to_boolean(test(item, index))))


MODULE.add("filter", "String Function", lambda text, test: "".join(_filter(list(text), test)))
MODULE.add("flatten", "Stream", lambda array: like(array, spliced(items(array))), null=None)
MODULE.add(
    "flatMap", "Stream Function", lambda array, f: like(array, spliced(results(items(array), f))), null=None
)


@define("reduce", "Stream Function", null=None)
def _reduce(array: Any, function: Callback) -> Any:
    rest, step = iter(items(array)), taking(function, 2)
    defaults = getattr(function, "__defaults__", None)
    total = defaults[-1] if defaults and not wants_one(function) else next(rest, None)
    own = None  # an accumulator that was made here, and that nothing else refers to
    for item in rest:
        made = step(item, total)
        if type(made) is not Growth:
            total, own = made, own if made is own else None
        elif total is not own or not _grow(total, made):
            total = own = made.operator(total, made.added)
    return total


def _grow(total: Any, growth: Growth) -> bool:
    """Adds in place, if that gives what the operator would."""
    added, joins = growth.added, growth.operator.name == "++"
    if type(total) is list and (not joins or type(added) is list):
        total += added if joins else [added]
    elif joins and type(total) is dict is type(added) and total.keys().isdisjoint(added):
        total |= added
    else:
        return False
    return True


MODULE.add("reduce", "String Function", lambda text, function: _reduce(list(text), function))


@define("mapObject", "Object Function", null=None)
def _map_object(value: Any, function: Callback) -> Any:
    return make_object([pair for made in entry_results(value, function) for pair in object_entries(made)])


@define("filterObject", "Object Function", null=None)
def _filter_object(value: Any, test: Callback) -> Any:
    answers = zip(entries(value), entry_results(value, test), strict=True)
    return make_object([pair for pair, answer in answers if to_boolean(answer)])


MODULE.add("pluck", "Object Function", lambda value, f: list(entry_results(value, f)), null=None)


def _groups(members: Iterable[Any], labels: Iterable[Any]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for member, label in zip(members, labels, strict=True):
        groups.setdefault(to_string(label), []).append(member)
    return groups


def _ordered(members: list[Any], labels: Iterable[Any]) -> list[Any]:
    keys = sort_keys(list(labels))
    return [members[at] for at in sorted(range(len(members)), key=keys.__getitem__)]


def _distinct(labelled: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
    seen = set()
    for member, label in labelled:
        if (mark := identity(label)) not in seen:
            seen.add(mark)
            yield member


MODULE.add("groupBy", "Array Function", lambda array, f: _groups(array, results(array, f)), null=None)
MODULE.add("orderBy", "Array Function", lambda array, f: _ordered(array, results(array, f)), null=None)


@define("groupBy", "Object Function")
def _group_entries(value: Any, function: Callback) -> Any:
    groups = _groups(entries(value), entry_results(value, function))
    return {label: make_object(pairs) for label, pairs in groups.items()}


@define("groupBy", "String Function")
def _group_characters(text: str, function: Callback) -> Any:
    return {label: "".join(found) for label, found in _groups(text, results(text, function)).items()}


@define("orderBy", "Object Function")
def _order_entries(value: Any, function: Callback) -> Any:
    return make_object(_ordered(list(entries(value)), entry_results(value, function)))


@define("distinctBy", "Stream Function", null=None)
def _distinct_items(array: Any, function: Callback) -> Any:
    label = taking(function, 2)
    return like(array, _distinct((item, label(item, index)) for index, item in enumerate(items(array))))


@define("distinctBy", "Object Function")
def _distinct_entries(value: Any, function: Callback) -> Any:
    return make_object(list(_distinct(zip(entries(value), entry_results(value, function), strict=True))))


def _extreme(array: Any, function: Callback, beats: Callback) -> Any:
    best = best_label = None
    function = taking(function, 1)
    for index, item in enumerate(items(array)):
        label = function(item)
        if not index or beats(label, best_label):
            best, best_label = item, label
    return best


def total(values: Iterable[Any]) -> Any:
    return reduce(operators.add, values, 0)


def _extremes(name: str, beats: Callback) -> None:
    MODULE.add(name, "Stream", lambda array: _extreme(array, lambda item: item, beats))
    MODULE.add(name + "By", "Stream Function", lambda array, function: _extreme(array, function, beats))


_extremes("max", operators.OPERATORS[">"])
_extremes("min", operators.OPERATORS["<"])
MODULE.add("sum", "Stream", lambda array: total(items(array)))
MODULE.add("avg", "Array", lambda array: decimals.divide(total(array), len(array)))


def _entry(key: Key, value: Any) -> dict[str, Any]:
    return {"key": key, "value": value, "attributes": key.attributes or {}}


MODULE.add("keysOf", "Object", lambda value: [key for key, _ in keyed(value)], null=None)
MODULE.add("namesOf", "Object", lambda value: [to_string(key) for key, _ in entries(value)], null=None)
MODULE.add("valuesOf", "Object", lambda value: [item for _, item in entries(value)], null=None)
MODULE.add("entriesOf", "Object", lambda value: [_entry(*pair) for pair in keyed(value)], null=None)
MODULE.add("zip", "Array Array", lambda left, right: list(map(list, zip(left, right, strict=False))))


@define("unzip", "Array")
def _unzip(rows: list[Any]) -> list[Any]:
    lists = [as_list(COERCIONS["Array"](row)) for row in rows]
    return list(map(list, zip(*lists, strict=False))) if rows else [[], []]


@define("to", "Number Number")
def _range(first: Any, last: Any) -> Any:
    step = 1 if first <= last else -1
    size = int(decimals.EXACT.subtract(last, first).copy_abs()) + 1
    if first == int(first):
        return range(int(first), int(first) + step * size, step)
    return [decimals.EXACT.add(first, offset) for offset in as_list(range(0, step * size, step))]


def size_of(array: Any) -> int:
    return len(array) if isinstance(array, list | tuple | range) else sum(1 for _ in items(array))


MODULE.add("sizeOf", "String", len, null=None)
MODULE.add("sizeOf", "Stream", size_of)
MODULE.add("sizeOf", "Object", lambda value: len(value.pairs if type(value) is Entries else value))
MODULE.add("sizeOf", "Binary", len)
MODULE.add("isEmpty", "String", operator.not_, null=True)
MODULE.add("isEmpty", "Stream", lambda array: not any(True for _ in items(array)))
MODULE.add("isEmpty", "Object", operator.not_)


def positions(array: Any, wanted: Any) -> Iterator[int]:
    return (index for index, item in enumerate(items(array)) if equal(item, wanted))


@define("contains", "Stream Any", null=False)
def _contains(array: Any, wanted: Any) -> bool:
    if type(array) is list and type(wanted) is str and wanted not in array:
        return any(equal(item, wanted) for item in array if type(item) is not str)
    return next(positions(array, wanted), -1) >= 0


def _same_entry(one: Pair, other: Pair) -> bool:
    return has_name(one[0], other[0]) and similar(one[1], other[1])


@define("--", "Array Array", null=None)
def _without_items(array: list[Any], unwanted: list[Any]) -> list[Any]:
    alike: dict[Any, list[Any]] = {}
    for each in unwanted:
        alike.setdefault(likeness(each), []).append(each)
    return [item for item in array if not any(similar(item, each) for each in alike.get(likeness(item), ()))]


@define("--", "Object Object")
def _without_entries(value: Any, unwanted: Any) -> Any:
    others = entries(unwanted)
    return make_object([pair for pair in entries(value) if not any(_same_entry(pair, o) for o in others)])


@define("--", "Object Array")
def _without_keys(value: Any, unwanted: list[Any]) -> Any:
    names = list(map(dynamic_key, unwanted))
    return make_object(
        [pair for pair in entries(value) if not any(has_name(pair[0], name) for name in names)]
    )


def _join_arrays(left: Any, right: Any) -> Any:
    if type(left) is list and type(right) is list:
        return left + right
    both = chain(items(left), items(right))
    return stream(both) if is_lazy(left) or is_lazy(right) else list(both)


def _join_objects(left: Any, right: Any) -> Any:
    if type(left) is dict and type(right) is dict and len(both := left | right) == len(left) + len(right):
        return both
    return make_object([*entries(left), *entries(right)])


def _zoned(value: Any, zone: Any) -> Any:
    if not isinstance(value, datetime | time):
        value = datetime.combine(value, time())
    return temporal.past_gap(temporal.bare(value).replace(tzinfo=zone))


def _with_text(text: str, other: Any, order: int) -> Any:
    """Beside a time or a zone, a text that spells a date is that date."""
    day = temporal.parse_iso(text)
    if isinstance(day, date):
        return MODULE["++"](day, other)
    return "".join([text, to_string(other)][::order])


MODULE.add("++", "String String", operator.add)
MODULE.add("++", "Stream Stream", _join_arrays)
MODULE.add("++", "Object Object", _join_objects)
MODULE.add("++", "Date Time", datetime.combine)
MODULE.add("++", "Time Date", lambda clock, day: datetime.combine(day, clock))
for _kind in ("Date", "DateTime", "Time"):
    MODULE.add("++", f"{_kind} TimeZone", _zoned)
    MODULE.add("++", f"TimeZone {_kind}", lambda zone, value: _zoned(value, zone))
for _kind in ("Time", "TimeZone"):
    MODULE.add("++", f"String {_kind}", lambda text, other: _with_text(text, other, 1))
    MODULE.add("++", f"{_kind} String", lambda other, text: _with_text(text, other, -1))
MODULE["++"].shortcut = str, "+"
