"""Turns params into the arguments of a job's input function."""

from __future__ import annotations

import inspect
import logging
import types
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from inspect import Parameter
from pathlib import Path
from typing import Any

from hinny.front import data_frames
from hinny.front.functions import name_of, parameters_of
from hinny.model.errors import UsageError

log = logging.getLogger("hinny")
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


def bind(
    fn: Callable[..., Any],
    resources: Mapping[str, Callable[[], Any]],
    params: Mapping[str, Any],
    *,
    are_read_elsewhere: bool,
) -> Callable[[], Any]:
    """`are_read_elsewhere` says that a step, sink or hook can read params that the input does not take."""
    parameters = parameters_of(fn) or []
    named = {
        each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in parameters)
    wanted = {name: resources[name] for name in named if name in resources and name not in params}
    takes = ", ".join(name for name in named if name not in wanted) or "none"
    unfilled = [name for name in named if name not in params and name not in wanted]
    for name in params.keys() - named.keys() if not takes_any else ():
        if not are_read_elsewhere or any(
            _may_be_meant_for(named[each], name, params[name]) for each in unfilled
        ):
            raise UsageError(f"The input {name_of(fn)} has no param {name}. It takes: {takes}.")
        if unfilled:
            log.warning(
                "The input %s does not take the param %s, and uses its default %s.",
                name_of(fn),
                name,
                unfilled[0],
            )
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
        return data_frames.as_records(records)

    return open_records


def _may_be_meant_for(parameter: Parameter, name: str, value: Any) -> bool:
    """With `-p file=x.csv` for `path`, the input would load its default, and the run would look right."""
    import difflib

    suffix = Path(str(value)).suffix
    is_a_like_file = suffix and suffix == Path(str(parameter.default)).suffix
    return bool(is_a_like_file or difflib.get_close_matches(name, [parameter.name], cutoff=0.75))


def defaults_of(fn: Callable[..., Any], resources: Collection[str]) -> dict[str, Any]:
    parameters = parameters_of(fn) or []
    return {
        it.name: it.default for it in parameters if it.default is not it.empty and it.name not in resources
    }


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
