"""Building objects, taking values apart in `match`, and the `update` operator."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime import regex
from hinny.dataweave.runtime.coercion import (
    describe,
    refuse,
    to_key,
    to_namespace,
    to_number,
    to_regex,
    to_string,
)
from hinny.dataweave.runtime.operators import has_name
from hinny.dataweave.runtime.values import (
    KINDS,
    Key,
    LazyObject,
    Pair,
    as_list,
    entries,
    is_lazy,
    items,
    keyed,
    kind,
    make_key,
    make_object,
    sole,
)


def dynamic_key(value: Any) -> str:
    if type(value) is str:
        return value
    key = to_key(value)
    return make_key(key, key.namespace, key.attributes)


def full_key(name: str, namespace: Any, attributes: Any) -> str:
    """A key with a namespace or attributes, which replace those that it had."""
    namespace = getattr(name, "namespace", None) if namespace is None else to_namespace(namespace)
    if attributes is None:
        return make_key(name, namespace, getattr(name, "attributes", None))
    return make_key(name, namespace, make_object(list(entries(attributes))))


def object_entries(value: Any) -> Iterable[Pair]:
    if KINDS[type(value := sole(value))] != "Object":
        raise refuse(value, "Object")
    return entries(value)


def spread(value: Any) -> Iterable[Pair]:
    """The entries that `{(value)}` adds."""
    match KINDS[type(value)]:
        case "Object":
            return entries(value)
        case "Null":
            return ()
        case "Array":
            pairs = chain.from_iterable(map(object_entries, items(value)))
            return pairs if is_lazy(value) else list(pairs)
    raise Error(f"Cannot spread {describe(value)} into an object: it takes an Object or an Array of them.")


def join_parts(*parts: Iterable[Pair]) -> Any:
    for part in parts:
        if type(part) is chain:
            return LazyObject(chain(*parts))
    return make_object(list(chain(*parts)))


def regex_groups(value: Any, expression: Any) -> list[Any] | None:
    found = regex.pattern(to_regex(expression).source).fullmatch(to_string(value))
    return [found[0], *found.groups()] if found else None


def is_empty_of(value: Any, name: str) -> bool:
    return kind(value) == name and not (as_list(value) if name == "Array" else list(entries(value)))


def head_and_tail(value: Any, name: str) -> tuple[Any, ...] | None:
    if kind(value) != name or is_empty_of(value, name):
        return None
    if name == "Array":
        array = as_list(value)
        return array[0], array[1:]
    return *keyed(value)[0], make_object(list(entries(value))[1:])


def no_match(value: Any) -> Any:
    raise Error(f"No case of `match` fits {describe(value)}.")


class Case(NamedTuple):
    """A case of `update`. A step of its path is `name`, `all`, `attribute` or `index`, and its operand."""

    path: tuple[tuple[str, Any], ...]
    creates: bool
    guard: Callable[[Any, Any], bool] | None
    compute: Callable[[Any, Any], Any]

    def below(self) -> "Case":
        return Case(self.path[1:], *self[1:])


def update(value: Any, *cases: Case) -> Any:
    """Every case sees the value as it was. Of those that reach one place, the first and shallowest wins."""
    name = KINDS[type(value)]
    if name == "Object":
        return make_object(list(_update_object(list(entries(value)), cases)))
    if name != "Array":
        return value
    array = list(as_list(value))
    reaching: dict[int, list[Case]] = {}
    for case in cases:
        how, index = case.path[0]
        if how == "index" and not isinstance(index, str):
            index = int(to_number(index))
            reaching.setdefault(index + len(array) * (index < 0), []).append(case.below())
    for index, found in reaching.items():
        if 0 <= index < len(array):
            array[index] = _replace(array[index], index, found)[0]
        elif (created := _create(index, found))[1]:
            array.append(created[0])
    return array


def _update_object(pairs: list[Pair], cases: tuple[Case, ...]) -> Iterator[Pair]:
    named = [(case, dynamic_key(case.path[0][1])) for case in cases if case.path[0][0] != "attribute"]
    used: set[int] = set()
    for position, (key, item) in enumerate(pairs):
        found = []
        for number, (case, name) in enumerate(named):
            how, operand = case.path[0]
            fits = operand == position if how == "index" and type(operand) is int else has_name(key, name)
            if fits and (how == "all" or number not in used):
                used.add(number)
                found.append(case.below())
        yield (_with_attributes(key, found), _replace(item, position, found)[0]) if found else (key, item)
    absent: dict[str, list[Case]] = {}
    for number, (case, name) in enumerate(named):
        if number not in used:
            absent.setdefault(name, []).append(case.below())
    for name, found in absent.items():
        item, made = _create(len(pairs), found)
        if made:
            yield name, item


def _with_attributes(key: str, cases: list[Case]) -> str:
    aimed = [
        c._replace(path=(("name", c.path[0][1]),)) for c in cases if c.path and c.path[0][0] == "attribute"
    ]
    if not aimed:
        return key
    known = key if type(key) is Key else Key(key)
    return make_key(key, known.namespace, update(known.attributes or {}, *aimed))


def _replace(value: Any, position: int, cases: list[Case]) -> tuple[Any, bool]:
    for case in cases:
        if not case.path and (case.guard is None or case.guard(value, position)):
            return case.compute(value, position), True
    deeper = [case for case in cases if case.path]
    return (update(value, *deeper) if deeper else value), False


def _create(position: int, cases: list[Case]) -> tuple[Any, bool]:
    creating = [case for case in cases if case.creates]
    value, made = _replace(None, position, creating)
    deeper = [case for case in creating if case.path]
    if made or not deeper:
        return value, made
    how, operand = deeper[0].path[0]
    value = update([] if how == "index" and not isinstance(operand, str) else {}, *deeper)
    return value, bool(value)
