"""One record, as a step sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """Where a record was read. In a spreadsheet, `line` is the row."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file} line {self.line}"

    @property
    def lines(self) -> tuple[int | str, ...]:
        """One for each of the record's rows. One in another file is text that names it."""
        return () if self.line is None else (self.line,)


class GroupOrigin(Origin):
    """That of a record of several rows. `line` is the first."""

    lines: tuple[int | str, ...] = ()

    def __str__(self) -> str:
        more = f" and {len(self.lines) - 50:,} more" if len(self.lines) > 50 else ""
        return f"{self.file} lines {', '.join(map(str, self.lines[:50]))}{more}"

    def _replace(self, /, **changes: Any) -> Any:
        return origin_of(changes.get("file", self.file), self.lines)


def origin_of(file: str, lines: Any) -> Origin:
    """From a line, or from a tuple of them."""
    if not isinstance(lines, tuple) or len(lines) == 1:
        return Origin(file, lines[0] if isinstance(lines, tuple) else lines)
    origin = GroupOrigin(file, lines[0])
    origin.lines = lines
    return origin


class PassedLine(NamedTuple):
    """A line of the input that is no record, such as a title or a row of totals."""

    file: str
    line: int
    #: What it was taken for: "title", "separator", "header", "footer" or "sheet".
    kind: str
    text: str


class StepError(NamedTuple):
    """What is kept of an exception. `kind` is the same for errors that have one cause."""

    step: str
    type: str
    message: str
    at: float = 0.0
    kind: str = ""

    @property
    def is_of_loading(self) -> bool:
        """The row could not be parsed. A user's step may be named `load` too, but its number is not 0."""
        return self.step == "load" and self.kind.partition(" ")[0] in ("", "0")


@dataclass(slots=True, kw_only=True)
class Record:
    """Given to a step that has a parameter named `record`. Every field has a default, for unit tests."""

    number: int = 1
    payload: Any = None
    input: Any = None
    source: Origin | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    vars: dict[str, Any] = field(default_factory=dict)
    errors: list[StepError] = field(default_factory=list)
    attempt: int = 1
    key: str = ""
    status: str = "pending"
    #: The instance is a trial, in which hinny's connectors leave nothing behind.
    trial: bool = False
