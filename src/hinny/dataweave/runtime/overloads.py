"""Built-in functions and operators, chosen by the classes of their arguments.

Generated code says `table[type(a), type(b)](a, b)`. The table works out the overload the first time that
it sees those classes, so a call costs one lookup, and often lands straight in a C function.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from hinny.dataweave.errors import CoercionError, Error, Recoverable
from hinny.dataweave.runtime import decimals, temporal
from hinny.dataweave.runtime.coercion import COERCIONS, describe, refuse, to_string
from hinny.dataweave.runtime.values import KINDS, Entries, Function, as_list, as_object, is_null

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)


def _moment_of_text(value: Any) -> Any:
    """Unlike `as`, a call does not take a number for a moment."""
    if not isinstance(value, str):
        raise refuse(value, "DateTime")
    return COERCIONS["DateTime"](value)


def _time_of_text(value: Any) -> Any:
    if not isinstance(value, str) or KINDS[type(temporal.parse_iso(value))] != "Time":
        raise refuse(value, "Time")
    return COERCIONS["Time"](value)


_IMPLICIT = {**COERCIONS, "DateTime": _moment_of_text, "Time": _time_of_text}
_IMPLICIT["Stream"] = COERCIONS["Array"]
# For a parameter's kind: the classes that an implementation takes as they are, and what mends the others.
_ADAPTERS: dict[str, tuple[tuple[type, ...], Implementation]] = {
    "String": ((str,), to_string),
    "Number": ((int, Decimal), decimals.exact),
    "Array": ((list,), as_list),
    "Object": ((dict, Entries), as_object),
    "Binary": ((bytes,), bytes),
    "Null": ((type(None),), lambda value: None),
}


def wrong_arguments(name: str, arguments: Sequence[Any], expected: str = "") -> Error:
    given = " and ".join(map(describe, arguments)) or "no arguments"
    message = f"Cannot call `{name}` with {given}." + (f" It takes {expected}." if expected else "")
    return Recoverable(message) if any(map(is_null, arguments)) else Error(message)


def _fits(wanted: str, cls: type) -> bool:
    return wanted in ("Any", KINDS[cls]) or (wanted == "Stream" and KINDS[cls] == "Array")


def _converting(function: Implementation, steps: list[Implementation | None]) -> Implementation:
    if not any(steps):
        return function
    return lambda *given: function(*[s(v) if s else v for s, v in zip(steps, given, strict=True)])


class Table(dict[Any, Implementation]):
    def __init__(self, builtin: Builtin) -> None:
        self.builtin = builtin

    def __missing__(self, classes: Any) -> Implementation:
        found = self[classes] = self.builtin.resolve(classes if type(classes) is tuple else (classes,))
        return found


class Builtin(Function):
    """A parameter's kind is as in `values.KINDS`, or `Any`, or `Stream` for an array that may stay lazy."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.overloads: list[tuple[tuple[str, ...], Implementation]] = []
        self.arities = frozenset()
        self.table = Table(self)
        #: For two arguments of this class, the Python operator that does the same.
        self.shortcut: tuple[type, str] | None = None

    def add(self, kinds: str, function: Implementation) -> None:
        """`kinds` is like "String Number String?", where `?` marks what the function has a default for."""
        names = kinds.replace("?", "").split()
        for count in range(len(names) - kinds.count("?"), len(names) + 1):
            self.overloads.append((tuple(names[:count]), function))
            self.arities |= {count}

    @property
    def takes_callback(self) -> bool:
        return any(kinds[1:] == ("Function",) for kinds, _ in self.overloads)

    def __call__(self, *arguments: Any) -> Any:
        classes = type(arguments[0]) if len(arguments) == 1 else tuple(map(type, arguments))
        return self.table[classes](*arguments)

    def resolve(self, classes: tuple[type, ...]) -> Implementation:
        candidates = []
        for kinds, function in self.overloads:
            if len(kinds) == len(classes):
                steps: list[Implementation | None] = []
                coercions = []
                for at, (wanted, cls) in enumerate(zip(kinds, classes, strict=True)):
                    taken, adapter = _ADAPTERS.get(wanted, ((cls,), None))
                    steps.append(None if cls in taken or not _fits(wanted, cls) else adapter)
                    if not _fits(wanted, cls):
                        coercions.append((at, _IMPLICIT[wanted]))
                if not coercions:
                    return _converting(function, steps)
                candidates.append((coercions, _converting(function, steps)))
        candidates.sort(key=lambda candidate: len(candidate[0]))

        def coercing(*arguments: Any) -> Any:
            for coercions, function in candidates:
                values = list(arguments)
                try:
                    for at, coerce in coercions:
                        values[at] = coerce(values[at])
                except CoercionError:
                    continue
                # The same classes mostly need the same overload, but only their values can tell.
                return function(*values)
            raise wrong_arguments(self.name, arguments, self._signatures())

        return coercing

    def _signatures(self) -> str:
        shown = dict.fromkeys(f"({', '.join(kinds)})" for kinds, _ in self.overloads if "Null" not in kinds)
        return " or ".join(list(shown)[:4]).replace("Stream", "Array") + ", among others" * (len(shown) > 4)


_NO_NULL: Any = object()


class Module(dict[str, Any]):
    """A built-in module: its functions and constants by name."""

    def add(self, name: str, kinds: str, function: Implementation, *, null: Any = _NO_NULL) -> None:
        """`null` is the answer when the first argument is null, which is otherwise an error."""
        builtin = self.setdefault(name, Builtin(name))
        builtin.add(kinds, function)
        if null is not _NO_NULL:
            rest = ["Any?" if kind.endswith("?") else "Any" for kind in kinds.split()[1:]]
            builtin.add(" ".join(["Null", *rest]), lambda *_: null)

    def define(self, name: str, kinds: str, *, null: Any = _NO_NULL) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.add(name, kinds, function, null=null)
            return function

        return register
