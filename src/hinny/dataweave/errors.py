"""What a script can raise."""

from __future__ import annotations

from decimal import DecimalException
from typing import Any

from hinny.model.errors import HinnyError, UsageError

_EXCERPT = 100


class Error(HinnyError):
    """A script cannot be compiled, or failed on the values that it was given."""

    kind = "ExecutionException"


class Recoverable(Error):
    """A null where a value is needed. `default` recovers from these, as it does in Mule."""

    kind = "UnexpectedFunctionCallTypesException"


class CoercionError(Recoverable):
    kind = "InvalidCoercionException"


class DivisionByZero(Error):
    kind = "DivisionByZeroException"


class UserError(Error):
    """Raised by the script itself, with `fail`."""

    kind = "UserException"


class CompileError(Error, UsageError):
    """The script is refused. The message shows the line, with a caret under the place."""

    def __init__(self, reason: str, source: str, offset: int, name: str = "") -> None:
        self._arguments = (reason, source, offset, name)
        start = source.rfind("\n", 0, offset) + 1
        self.reason = reason
        self.line = source.count("\n", 0, offset) + 1
        self.column = offset - start + 1
        start = max(start, offset - _EXCERPT)
        excerpt = source[start : offset + _EXCERPT].split("\n")[0].rstrip().replace("\t", " ")
        place = f"{name} line {self.line}, column {self.column}".lstrip()
        super().__init__(f"{place}: {reason}\n  {excerpt}\n  {' ' * (offset - start)}^")

    def __reduce__(self) -> tuple[Any, ...]:
        return CompileError, self._arguments


# Python's own signs that a limit was passed. They can arise anywhere, so they are translated at the edge.
OVERRUNS = (RecursionError, DecimalException, OverflowError, MemoryError)


def overrun(error: BaseException) -> Error:
    if isinstance(error, RecursionError):
        return Error("Stack overflow: calls or values are nested too deeply.")
    if isinstance(error, MemoryError):
        return Error("The result does not fit in memory.")
    return Error("A number or a date is out of range.")
