"""dw::core::Arrays and dw::core::Objects."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import dropwhile, islice, takewhile
from typing import Any

from hinny.dataweave.library import CORE
from hinny.dataweave.library.core_collections import entry_results, like, positions, results, total
from hinny.dataweave.runtime.coercion import to_boolean, to_string
from hinny.dataweave.runtime.functions import Callback, taking
from hinny.dataweave.runtime.operators import condition
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.values import entries, items, make_object

ARRAYS, OBJECTS = Module(), Module()
add = partial(ARRAYS.add, null=None)
define = partial(ARRAYS.define, null=None)


def _test(function: Callback) -> Callback:
    function = taking(function, 1)
    return lambda item: condition(function(item))


def _count(number: Any) -> int:
    return max(0, min(int(number), 2**62))


def _pieces(members: Iterable[Any], size: Any) -> Iterator[list[Any]]:
    rest = iter(members)
    return iter(lambda: list(islice(rest, _count(size) or 1)), [])


def _index_where(array: Any, function: Callback) -> int:
    return next((at for at, fits in enumerate(map(_test(function), items(array))) if fits), -1)


def _split_at(array: list[Any], index: Any) -> dict[str, Any]:
    return {"l": array[: _count(index)], "r": array[_count(index) :]}


ARRAYS.add("every", "Stream Function", lambda array, f: all(map(_test(f), items(array))), null=True)
ARRAYS.add("some", "Stream Function", lambda array, f: any(map(_test(f), items(array))), null=False)
add("countBy", "Stream Function", lambda array, f: sum(map(_test(f), items(array))))
add("sumBy", "Stream Function", lambda array, f: total(results(items(array), f)))
add("take", "Stream Number", lambda array, size: like(array, islice(items(array), _count(size))))
add("drop", "Stream Number", lambda array, size: like(array, islice(items(array), _count(size), None)))
add(
    "slice",
    "Stream Number Number",
    lambda a, start, end: like(a, islice(items(a), _count(start), _count(end))),
)
add("takeWhile", "Stream Function", lambda array, f: like(array, takewhile(_test(f), items(array))))
add("dropWhile", "Stream Function", lambda array, f: like(array, dropwhile(_test(f), items(array))))
add("divideBy", "Stream Number", lambda array, size: like(array, _pieces(items(array), size)))
add("indexWhere", "Stream Function", _index_where)
add("splitAt", "Array Number", _split_at)
add("splitWhere", "Array Function", lambda array, f: _split_at(array, _index_where(array, f)))
ARRAYS.add("indexOf", "Stream Any", lambda array, wanted: next(positions(array, wanted), -1))


@define("firstWith", "Stream Function")
def _first_with(array: Any, test: Callback) -> Any:
    test = taking(test, 2)
    return next((item for index, item in enumerate(items(array)) if to_boolean(test(item, index))), None)


@define("partition", "Stream Function")
def _partition(array: Any, function: Callback) -> dict[str, list[Any]]:
    test = _test(function)
    parts: dict[str, list[Any]] = {"success": [], "failure": []}
    for item in items(array):
        parts["success" if test(item) else "failure"].append(item)
    return parts


def _joined(name: str, left: Any, right: list[Any], left_key: Callback, right_key: Callback) -> Iterator[Any]:
    labels = [to_string(label) for label in results(right, right_key)]
    partners: dict[str, list[Any]] = {}
    for label, item in zip(labels, right, strict=True):
        partners.setdefault(label, []).append(item)
    unmatched, left_key = set(partners), taking(left_key, 1)
    for item in items(left):
        label = to_string(left_key(item))
        unmatched.discard(label)
        yield from ({"l": item, "r": partner} for partner in partners.get(label, ()))
        if label not in partners and name != "join":
            yield {"l": item}
    if name == "outerJoin":
        yield from ({"r": item} for label, item in zip(labels, right, strict=True) if label in unmatched)


def _join(name: str, left: Any, *rest: Any) -> Any:
    return like(left, _joined(name, left, *rest))


for _name in ("join", "leftJoin", "outerJoin"):
    ARRAYS.add(_name, "Stream Array Function Function", partial(_join, _name))

OBJECTS.update(
    entrySet=CORE["entriesOf"], keySet=CORE["keysOf"], nameSet=CORE["namesOf"], valueSet=CORE["valuesOf"]
)
OBJECTS.add(
    "divideBy", "Object Number", lambda value, size: [*map(make_object, _pieces(entries(value), size))]
)
OBJECTS.add("everyEntry", "Object Function", lambda v, f: all(map(condition, entry_results(v, f))), null=True)
OBJECTS.add("someEntry", "Object Function", lambda v, f: any(map(condition, entry_results(v, f))), null=False)


@OBJECTS.define("mergeWith", "Object Object")
def _merge(source: Any, target: Any) -> Any:
    return make_object([*(pair for pair in entries(source) if pair[0] not in target), *entries(target)])


OBJECTS.add("mergeWith", "Null Object", lambda _, target: target)
OBJECTS.add("mergeWith", "Object Null", lambda source, _: source)


@OBJECTS.define("takeWhile", "Object Function")
def _take_entries(value: Any, test: Callback) -> Any:
    kept = takewhile(condition, entry_results(value, test))
    return make_object([pair for pair, _ in zip(entries(value), kept, strict=False)])
