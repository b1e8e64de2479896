"""Reads a user's function: its name, what it asks for, and how params become its arguments."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from hinny.model.errors import UsageError
from hinny.model.step import UserFunction

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_LONGEST_TEXT = 200


def _innermost(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    return fn


def name_of(fn: Any) -> str:
    inner = _innermost(fn)
    return str(getattr(inner, "__name__", type(inner).__name__))


def is_async(fn: Any) -> bool:
    inner = _innermost(fn)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


def parameters_of(fn: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # Some built-ins do not say.
        return None


def read(
    fn: Callable[..., Any], what: str, record_name: str, resources: Mapping[str, Callable[[], Any]]
) -> UserFunction:
    """`what` names it in errors. `record_name` is the parameter that gets the record or the records."""
    inner = _innermost(fn)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise UsageError(f"{what} yields. Return the new payload instead; a step gives one record for one.")
    parameters = parameters_of(fn)
    if parameters is None:
        return UserFunction(fn)
    if not parameters or parameters[0].kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
        raise UsageError(f"{what} must take the payload as its first parameter.")
    named = [each.name for each in parameters[1:] if each.kind in _BY_NAME]
    for each in parameters[1:]:
        is_given = each.name in named and (each.name == record_name or each.name in resources)
        if not is_given and each.default is Parameter.empty and each.kind not in _VARIABLE:
            raise UsageError(
                f"{what} has a parameter {each.name} that nothing fills. After the payload it may take "
                f"`{record_name}`, and a resource by its name."
            )
    wanted = tuple((name, resources[name]) for name in named if name in resources and name != record_name)
    return UserFunction(fn, is_async(fn), record_name in named, wanted)


def _can_take(fn: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(fn).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Some built-ins do not say.
        pass
    return True


def check_hook(fn: Callable[..., Any], hook: str, takes: str = "Result") -> None:
    inner = _innermost(fn)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner) or not _can_take(fn, None):
        raise UsageError(
            f"The {hook} function {name_of(fn)} must take one parameter, the {takes}, and not yield."
        )


def check_resource(fn: Callable[..., Any]) -> None:
    if not (inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)):
        hint = " It needs no @contextmanager." if hasattr(fn, "__wrapped__") else ""
        raise UsageError(f"The resource {name_of(fn)} must yield what it opens.{hint}")
    if not _can_take(fn):
        raise UsageError(f"The resource {name_of(fn)} has a parameter that nothing fills.")


def as_condition(fn: Any) -> str:
    """A condition as a person reads it: a lambda's body, a script's source, or a function's name."""
    if isinstance(source := getattr(fn, "source", None), str):
        return " ".join(source.split())[:_LONGEST_TEXT]
    if name_of(fn) != "<lambda>":
        return name_of(fn)
    import ast

    code = _innermost(fn).__code__
    with suppress(SyntaxError, ValueError):
        source = "".join(linecache.getlines(code.co_filename))
        given = (
            each.value
            for each in ast.walk(ast.parse(source))
            if isinstance(each, ast.keyword) and each.arg == "accept"
        )
        for each in given:
            if isinstance(each, ast.Lambda) and each.lineno == code.co_firstlineno:
                return " ".join(str(ast.get_source_segment(source, each.body)).split())[:_LONGEST_TEXT]
    return "lambda"
