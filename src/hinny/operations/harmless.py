"""Tells, without calling it, whether a job's input does no more than make a source.

It goes by the names that the function uses, each of which must be known to be harmless. So it turns down many
an input that would do no harm either, and that is the safe side.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Collection, Iterator, Mapping
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from os import PathLike
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hinny.front.functions import parameters_of

_BUILTINS = "bool dict float int len list max min print range sorted str tuple ValueError"
_SOURCES = "read select query locate Client Bearer Basic OAuth NextLink Cursor Offset PageNumber"
_PATHS = "environ getenv path basename dirname expanduser parent name stem suffix resolve read_text"
_TEXTS = "get format join lower upper strip split startswith endswith items keys values debug info warning"
_TIMES = "date datetime timedelta timezone UTC utc now today year month day isoformat fromisoformat strftime"
#: Built-in functions, and attributes of the values below.
_NAMES = {*f"{_BUILTINS} {_SOURCES} {_PATHS} {_TEXTS} {_TIMES}".split()}
_MODULES = ("hinny", "datetime", "decimal", "logging", "os", "pathlib", "posixpath", "ntpath", "zoneinfo")
_DATA = (str, bytes, int, float, Decimal, date, time, timedelta, tzinfo, PathLike, type(None))
#: Of what can be imported from those modules, what does nothing when it is called.
_CALLABLES = {*_NAMES, "Decimal", "Path", "ZoneInfo", "Watermarked", "grouped", "time"}


def names_in(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The names that it uses, also in its lambdas and comprehensions, and whether each is a global."""
    for each in dis.get_instructions(code):
        if each.opcode in dis.hasname:
            yield each.argval, each.opname == "LOAD_GLOBAL"
        elif isinstance(each.argval, CodeType):
            yield from names_in(each.argval)


def globals_of(fn: Any) -> dict[str, Any]:
    """Those that a function uses, and the variables of the functions around it."""
    if type(fn) is not FunctionType:
        return {}
    names = [name for name, is_global in names_in(fn.__code__) if is_global and name in fn.__globals__]
    return {**{name: fn.__globals__[name] for name in names}, **inspect.getclosurevars(fn).nonlocals}


def why_not_call(fn: Any, resources: Collection[str], params: Mapping[str, Any]) -> str | None:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        return "it is a generator, which has no source until it is read"
    for each in parameters_of(fn) or ():
        if each.name not in params and each.name in resources:
            return f"it opens the resource {each.name}"
        is_single = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in params and each.default is each.empty and is_single:
            return f"it needs -p {each.name}=VALUE"
    name = _first_unknown(fn, set()) if type(fn) is FunctionType else type(fn).__name__
    return name and f"it uses {name}, which may have an effect"


def _first_unknown(fn: FunctionType, seen: set[Any]) -> str | None:
    defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
    values = {**globals_of(fn), "a default value": defaults}
    names = [name for name, is_global in names_in(fn.__code__) if not (is_global and name in values)]
    # A dict's `get` and `sql.select` do nothing yet, but a client's methods of those names do.
    kinds = {*names, *values, *(type(value).__name__ for value in _leaves(list(values.values())))}
    known = _NAMES - {method for kind, method in (("Client", "get"), ("Database", "select")) if kind in kinds}
    unknown = [name for name in names if name not in known]
    for name, value in values.items():
        unknown += [name for each in _leaves(value) if not _is_harmless(each, seen | {fn})]
    return unknown[0] if unknown else None


def _leaves(value: Any) -> list[Any]:
    if type(value) not in (dict, list, tuple):
        return [value]
    return [leaf for each in (value.values() if type(value) is dict else value) for leaf in _leaves(each)]


def _is_harmless(value: Any, seen: set[Any]) -> bool:
    if isinstance(value, _DATA):
        return True
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _MODULES
    if not callable(value):
        return type(value).__module__.partition(".")[0] in _MODULES
    module = str(getattr(value, "__module__", "")).partition(".")[0]
    if module in (*_MODULES, "builtins"):
        return getattr(value, "__name__", "") in _CALLABLES
    return type(value) is FunctionType and (value in seen or _first_unknown(value, seen) is None)
