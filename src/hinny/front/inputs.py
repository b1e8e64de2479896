"""Turns params into the arguments of a job's input function."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

from hinny.front.functions import name_of, parameters_of
from hinny.model.errors import UsageError

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FROM_TEXT: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (int, "a whole number"),
    float: (float, "a number"),
    Decimal: (Decimal, "a number"),
    bool: (lambda text: _TRUTHS[text.lower()], "true or false"),
    date: (date.fromisoformat, "a date like 2026-12-31"),
    datetime: (datetime.fromisoformat, "a time like 2026-12-31T23:00"),
    Path: (Path, "a path"),
}


class OtherParams(NamedTuple):
    """What the rest of a job does with params that its input does not take."""

    can_be_read: bool
    are_read: bool


def refuse_a_table(records: object) -> None:
    """Iterating over a data frame gives its columns, which would pass for records."""
    if any(hasattr(type(records), name) for name in ("itertuples", "iter_rows", "to_batches")):
        raise UsageError(
            f'A {type(records).__name__} gives its columns, not its rows. Pass .to_dict("records") in '
            "pandas, .iter_rows(named=True) in Polars, or .to_pylist() in Arrow."
        )


def bind(
    fn: Callable[..., Any],
    resources: Mapping[str, Callable[[], Any]],
    params: Mapping[str, Any],
    *,
    others: OtherParams,
) -> Callable[[], Any]:
    parameters = parameters_of(fn) or []
    named = {
        each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in parameters)
    wanted = {name: resources[name] for name in named if name in resources and name not in params}
    takes = ", ".join(name for name in named if name not in wanted) or "none"
    unfilled = [name for name in named if name not in params and name not in wanted]
    # With `-p file=x.csv` for `path`, the input would load its default, and the run would look right.
    may_be_for_others = others.are_read or (others.can_be_read and not unfilled)
    for name in params:
        if name not in named and not takes_any and (not may_be_for_others or _is_misspelt(name, unfilled)):
            raise UsageError(f"The input {name_of(fn)} has no param {name}. It takes: {takes}.")
    for name, each in named.items():
        if name not in params and name not in wanted and each.default is Parameter.empty:
            raise UsageError(f"The input {name_of(fn)} needs the param {name}. Give it as -p {name}=VALUE.")
    given = {
        name: _convert(fn, named[name], params[name]) if name in named else params[name]
        for name in params
        if name in named or takes_any
    }

    def open_records() -> Any:
        records = fn(**given, **{name: resource() for name, resource in wanted.items()})
        if records is None:
            raise UsageError(f"The input {name_of(fn)} returned None. It must return or yield the records.")
        refuse_a_table(records)
        return records

    return open_records


def _is_misspelt(name: str, unfilled: list[str]) -> bool:
    import difflib

    return bool(difflib.get_close_matches(name, unfilled, cutoff=0.75))


def _convert(fn: Callable[..., Any], parameter: Parameter, value: Any) -> Any:
    """The command gives every param as text; an annotation or a default tells its type."""
    if not isinstance(value, str):
        return value
    kind = parameter.annotation
    if isinstance(kind, str):
        with suppress(Exception):
            kind = inspect.signature(fn, eval_str=True).parameters[parameter.name].annotation
    if kind is Parameter.empty:
        kind = type(parameter.default)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        options = [each for each in typing.get_args(kind) if each is not type(None)]
        kind = options[0] if len(options) == 1 else str
    if not isinstance(kind, type) or kind not in _FROM_TEXT:
        return value
    convert, expected = _FROM_TEXT[kind]
    try:
        return convert(value)
    except (ValueError, ArithmeticError, KeyError):
        raise UsageError(f"The param {parameter.name} must be {expected}, not {value!r}.") from None
