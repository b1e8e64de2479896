"""dw::util::Coercions: `as`, in the form of functions."""

from contextlib import suppress
from functools import partial
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime.building import object_entries
from hinny.dataweave.runtime.coercion import COERCIONS, refuse, to_string
from hinny.dataweave.runtime.overloads import Module

MODULE = Module()


def _coerce(target: str, options: str, value: Any, *given: Any) -> Any:
    schema = {name: each for name, each in zip(options.split(), given, strict=False) if each is not None}
    return COERCIONS[target](value, schema or None)


def _first_fit(target: str, required: bool, text: str, formats: list[Any]) -> Any:
    for schema in formats:
        with suppress(Error):
            return COERCIONS[target](text, dict(object_entries(schema)))
    if required:
        raise refuse(text, target, "with any of the formats")
    return None


def _add(target: str, kind: str, options: str = "") -> None:
    MODULE.add("to" + target, kind + " Any?" * len(options.split()), partial(_coerce, target, options))


MODULE.add("toArray", "String", list)
MODULE.add("toString", "Array", lambda array: "".join(map(to_string, array)))
_add("String", "Binary", "encoding")
_add("String", "Any", "format locale roundMode")
_add("Number", "DateTime", "unit")
_add("Number", "Period", "unit")
_add("DateTime", "Number", "unit")
_add("Binary", "String", "encoding")
for _target in ("Number", "Date", "DateTime", "LocalDateTime", "LocalTime", "Time"):
    MODULE.add("to" + _target, "String Array", partial(_first_fit, _target, True))
    MODULE.add(f"to{_target}OrNull", "String Array", partial(_first_fit, _target, False))
    _add(_target, "Any", "format locale")
for _target in ("Boolean", "Period", "Regex", "TimeZone", "Uri"):
    _add(_target, "Any")
