"""Calling functions whose parameters are known only at run time."""

import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from hinny.dataweave.errors import CoercionError, Error
from hinny.dataweave.runtime.coercion import describe
from hinny.dataweave.runtime.overloads import wrong_arguments
from hinny.dataweave.runtime.types import Type
from hinny.dataweave.runtime.values import Function

MAX_CALL_DEPTH = 256
MAX_TAIL_CALLS = 10_000_000
Callback = Callable[..., Any]


def arities(function: Any) -> Sequence[int]:
    if type(function) is FunctionType:
        most = function.__code__.co_argcount
        return range(most - len(function.__defaults__ or ()), most + 1)
    if isinstance(function, Function):
        return sorted(function.arities)
    raise Error(f"Cannot call {describe(function)}: it is not a function.")


def _miscount(function: Any, count: int) -> Error:
    return Error(f"A function of {arities(function)[-1]} parameters is called with {count} arguments.")


def not_ready(name: str) -> Error:
    return Error(f"The variable `{name}` is used before it has a value.")


def call(function: Any, *arguments: Any) -> Any:
    if type(function) is FunctionType and function.__code__.co_argcount == len(arguments):
        return function(*arguments)
    counts = arities(function)
    if len(arguments) not in counts:
        if not getattr(function, "lenient", False):
            raise _miscount(function, len(arguments))
        return taking(function, len(arguments))(*arguments)
    if type(function) is FunctionType and counts[0] == 0 and arguments:
        return function(*(function.__defaults__ or ())[: -len(arguments)], *arguments)
    return function(*arguments)


def taking(function: Any, count: int) -> Callback:
    """The callback as a function of `count` arguments, of which it may want only the first few."""
    if type(function) is FunctionType:
        most = function.__code__.co_argcount
        if most == count:
            return function
        if most == 1 and count:
            return lambda first, *_: function(first)
    wanted = max((each for each in arities(function) if each <= count), default=None)
    if wanted is None:
        raise _miscount(function, count)
    if wanted == count:
        return function  # type: ignore[no-any-return]
    return lambda *arguments: function(*arguments[:wanted])


def wants_one(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_argcount == 1


class Signature(NamedTuple):
    types: tuple[Type | None, ...]
    optional: tuple[bool, ...]

    def places(self, count: int) -> range | None:
        """The parameters that so many arguments fill: the last ones if the first has a default."""
        size = len(self.types)
        if count > size:
            return None
        if all(self.optional[: size - count]):
            return range(size - count, size)
        return range(count) if all(self.optional[count:]) else None


class Declared(Function):
    """A script's function that has typed parameters, overloads, or defaults that need working out.

    Each body takes all its parameters, and gets ABSENT for those that are left to their defaults.
    """

    def __init__(self, name: str, signatures: Sequence[Signature], *bodies: Callback) -> None:
        self.name, self.signatures, self.bodies = name, signatures, bodies

    @property
    def arities(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset(
            n for s in self.signatures for n in range(len(s.types) + 1) if s.places(n) is not None
        )

    def __call__(self, *arguments: Any) -> Any:
        body, values = self.choose(arguments)
        return body(*values)

    def choose(self, arguments: Sequence[Any]) -> tuple[Callback, list[Any]]:
        for coercing in (False, True):
            for signature, body in zip(self.signatures, self.bodies, strict=True):
                places = signature.places(len(arguments))
                if places is None:
                    continue
                values = [ABSENT] * len(signature.types)
                for place, value in zip(places, arguments, strict=True):
                    wanted = signature.types[place]
                    if wanted is not None and not wanted.admits(value):
                        try:
                            value = wanted.coerce(value) if coercing else ABSENT
                        except CoercionError:
                            break
                        if value is ABSENT:
                            break
                    values[place] = value
                else:
                    return body, values
        shapes = (", ".join(each.name if each else "Any" for each in s.types) for s in self.signatures)
        raise wrong_arguments(self.name, arguments, " or ".join(f"({shape})" for shape in shapes))


ABSENT: Any = object()


class TailCall(NamedTuple):
    arguments: tuple[Any, ...]


class Growth(NamedTuple):
    """Stands for `accumulator operator added`, so that `reduce` can add in place instead of copying."""

    operator: Any
    added: Any


class _Depth(threading.local):
    calls = 0


_depth = _Depth()


class Recursive(Declared):
    """Counts its depth, and turns calls of itself in tail position into a loop."""

    def __call__(self, *arguments: Any) -> Any:
        if _depth.calls >= MAX_CALL_DEPTH:
            raise Error(f"Stack overflow: `{self.name}` is more than {MAX_CALL_DEPTH} calls deep.")
        _depth.calls += 1
        try:
            for _ in range(MAX_TAIL_CALLS):
                body, values = self.choose(arguments)
                result = body(*values)
                if type(result) is not TailCall:
                    return result
                arguments = result.arguments
        finally:
            _depth.calls -= 1
        raise Error(f"`{self.name}` has called itself {MAX_TAIL_CALLS:,} times without an end.")
