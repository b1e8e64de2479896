"""Why something in an application cannot run."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Problem:
    #: Relative to the application's folder.
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file} line {self.line}: {self.message}"


class Refusal(Exception):
    """Ends the compiling of one element."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems


class Unresolved(Exception):
    """A property has no value, or a resource is missing. Whoever asked knows the place."""
