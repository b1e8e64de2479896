"""Python source in the making.

It is made only of this package's own fragments and of numbered names. Every string, number and name of a
script reaches it as a value in the function's globals, and so is never read as Python.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from hinny.dataweave.errors import OVERRUNS, overrun
from hinny.dataweave.runtime.plain import SIMPLE
from hinny.dataweave.runtime.values import hold

_NO_STREAMS = SIMPLE | {dict, list}


@dataclass(eq=False)
class Variable:
    """A name of the script that stands for a Python variable."""

    code: str
    #: How many functions enclose its definition.
    depth: int
    #: A stream that is used more than once has to be held in memory.
    uses: int = 0
    ready: bool = True
    #: Its second parameter is a function, so that the right side of an infix call may use `$`.
    takes_callback: bool = False
    #: For a `fun`, the numbers of arguments with which it needs no checking.
    arities: frozenset[int] = frozenset()


class Code:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {"__builtins__": {}, "type": type, "str": str, "int": int, "dict": dict}
        self.depth = 0
        self._lines: list[tuple[int, str | Variable]] = []
        self._indent = 2
        self._numbers = count()
        self._constants: dict[int, str] = {}

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        if id(value) not in self._constants:
            name = self._constants[id(value)] = f"k{next(self._numbers)}"
            self.values[name] = value
        return self._constants[id(value)]

    def line(self, text: str) -> None:
        self._lines.append((self._indent, text))

    def assign(self, expression: str) -> str:
        self.line(f"{(name := self.name())} = {expression}")
        return name

    def calling(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def call(self, function: Any, *arguments: str) -> str:
        return self.assign(self.calling(function, *arguments))

    def hold(self, variable: Variable) -> None:
        """Keeps the variable's stream from here on, should it turn out to be used more than once."""
        self._lines.append((self._indent, variable))

    @contextmanager
    def under(self, heading: str) -> Iterator[int]:
        """Gives the heading's place, for `reword`."""
        self.line(heading + ":")
        self._indent += 1
        yield len(self._lines) - 1
        self._indent -= 1

    def reword(self, place: int, heading: str) -> None:
        self._lines[place] = self._lines[place][0], heading + ":"

    def _holding(self, variable: Variable) -> str:
        if variable.uses < 2:
            return ""
        name = variable.code
        return f"if type({name}) not in {self.constant(_NO_STREAMS)}: {name} = {self.calling(hold, name)}"

    def finish(self, parameters: list[Variable], result: str) -> Any:
        lines = [f"def script({', '.join(each.code for each in parameters)}):", " try:"]
        for indent, line in [*((2, each) for each in parameters), *self._lines, (2, f"return {result}")]:
            lines.append(" " * indent + (line if isinstance(line, str) else self._holding(line)))
        lines.append(f" except {self.constant(OVERRUNS)} as e: raise {self.calling(overrun, 'e')} from None")
        exec(compile("\n".join(lines), "<dataweave>", "exec"), self.values)
        return self.values["script"]
