"""The operators of DataWeave 1: those of version 2, but none takes null, and an object is also an array."""

from collections.abc import Callable
from typing import Any

from hinny.dataweave import library
from hinny.dataweave.library import dates, strings
from hinny.dataweave.runtime.building import dynamic_key, object_entries
from hinny.dataweave.runtime.coercion import COERCIONS, refuse, to_string
from hinny.dataweave.runtime.operators import OPERATORS
from hinny.dataweave.runtime.overloads import Builtin, Module
from hinny.dataweave.runtime.values import TypeName, entries, is_null, items, kind, make_object, type_name

_SAME = """map mapObject pluck filter reduce groupBy orderBy distinctBy zip unzip flatten joinBy splitBy
    sum avg min max sizeOf contains startsWith endsWith find scan match matches replace with trim upper
    lower round sqrt ceil floor abs mod pow to ++ -- now random write log camelize capitalize dasherize
    underscore pluralize singularize ordinalize"""
_TRAITS = {"empty": "isEmpty", "blank": "isBlank", "even": "isEven", "odd": "isOdd"}
_TRAITS |= {"integer": "isInteger", "decimal": "isDecimal", "leap": "isLeapYear"}

CORE = Module({f"is :{trait}": library.CORE[name] for trait, name in _TRAITS.items()})


def _values(value: Any) -> list[Any]:
    return [item for _, item in entries(value)]


def _of_values(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *others: function(_values(value), *others)


def _take_over(builtin: Builtin) -> None:
    overloads = [(kinds, function) for kinds, function in builtin.overloads if "Null" not in kinds]
    takes_objects = builtin.name in ("filter", "-") or any(kinds[:1] == ("Object",) for kinds, _ in overloads)
    for kinds, function in overloads:
        CORE.add(builtin.name, " ".join(kinds), function)
        if kinds[:1] in (("Array",), ("Stream",)) and not takes_objects:
            CORE.add(builtin.name, " ".join(["Object", *kinds[1:]]), _of_values(function))
    CORE[builtin.name].shortcut = builtin.shortcut


# MuleSoft's manual has a difference of times run from the left one to the right one.
CORE.add("-", "Date Date", lambda left, right: dates.PERIODS["between"](right, left))
for _kind in ("DateTime", "Time"):
    CORE.add("-", f"{_kind} {_kind}", lambda left, right: OPERATORS["-"](right, left))
_take_over(OPERATORS["-"])
for _name in _SAME.split():
    _take_over(library.CORE.get(_name) or strings.MODULE[_name])


@CORE.define("as :object", "Any Any? Boolean?")
def _as_object(value: Any, key: Any = None, is_each: bool = False) -> Any:
    """`key` is the one that the value was selected by, or with `is_each`, the one that each item was."""
    if kind(value) == "Array":
        parts = ({dynamic_key(key): item} if is_each else _as_object(item, key) for item in items(value))
        return make_object([pair for part in parts for pair in object_entries(part)])
    if kind(value) == "Object":
        return value
    if key is None or is_null(value):
        raise refuse(value, "Object")
    return {dynamic_key(key): value}


def _type_of(value: Any) -> TypeName:
    return TypeName(f":{type_name(value).lower()}")


def _as_string(value: Any) -> str:
    return ",".join(map(str, value)) if type(value) is range else to_string(value)


CORE.add("with key", "Array Any", lambda values, key: _as_object(values, key, True), null=None)
CORE.add(
    "as :array", "Any", lambda value: _values(value) if kind(value) == "Object" else COERCIONS["Array"](value)
)
CORE.add("as :string", "Any", _as_string)
CORE.add("typeOf", "Any", _type_of)
CORE.add("filter", "Object Function", library.CORE["filterObject"])
for _kind in ("String", "Number", "Boolean", "Date", "DateTime", "Null"):
    CORE.add("zip", f"Array {_kind}", lambda array, item: [[each, item] for each in array])
CORE.add(
    "zip again",
    "Array Any",
    lambda rows, more: [library.CORE["flatten"]([row, [item]]) for row, item in CORE["zip"](rows, more)],
)
