"""A place in the source, and the words and signs found there. What a sign means depends on the grammar."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hinny.dataweave.errors import CompileError

MAX_NESTING = 64
MAX_SOURCE = 1_000_000
T = TypeVar("T")

WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*(?:::[A-Za-z][A-Za-z0-9_]*)*")
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
COLON = re.compile(r":(?!:)")
EQUALS = re.compile(r"=(?!=)")
RESERVED = frozenset(
    {"if", "else", "unless", "using", "as", "is", "null", "true", "false", "default", "case", "fun", "input"}
    | {"output", "ns", "type", "import", "var", "and", "or", "throw", "do", "for", "yield", "enum", "private"}
    | {"async"}
)
_JAVA = re.compile(r"java!\w")
_SPACE = re.compile(r"(?:[\s\ufeff]+|//[^\n]*|/\*.*?\*/)*+", re.S)


class Scanner:
    reserved = RESERVED

    def __init__(self, source: str, name: str = "", at: int = 0) -> None:
        self.source, self.name, self.at = source, name, at
        self._depth = 0
        if len(source) > MAX_SOURCE:
            raise self.error(f"The script is longer than {MAX_SOURCE:,} characters, which is the limit.")

    def error(self, reason: str, at: int | None = None) -> CompileError:
        return CompileError(reason, self.source, self.at if at is None else at, self.name)

    def expected(self, what: str) -> CompileError:
        at = self.next()
        found = WORD.match(self.source, at)
        shown = f"`{found[0] if found else self.source[at]}`" if at < len(self.source) else "the end"
        return self.error(f"Expected {what}, but found {shown}.", at)

    def next(self) -> int:
        """Where the next thing starts, after spaces and comments."""
        return _SPACE.match(self.source, self.at).end()  # type: ignore[union-attr]

    def on_same_line(self) -> bool:
        return "\n" not in self.source[self.at : self.next()]

    def sees(self, what: str | re.Pattern[str]) -> str:
        at = self.next()
        if not isinstance(what, str):
            found = what.match(self.source, at)
            return found[0] if found else ""
        if what[0].isalpha():
            return what if self.sees(NAME) == what else ""
        return what if self.source.startswith(what, at) else ""

    def take(self, what: str | re.Pattern[str]) -> str:
        if found := self.sees(what):
            self.at = self.next() + len(found)
        return found

    def touch(self, pattern: re.Pattern[str]) -> str:
        """Like `take`, for what must follow without a space."""
        found = pattern.match(self.source, self.at)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def need(self, what: str | re.Pattern[str], description: str = "") -> str:
        if found := self.take(what):
            return found
        raise self.expected(description or f"`{what}`")

    def refuse_java(self) -> None:
        if self.sees(_JAVA):
            raise self.error("Calling Java is not supported.", self.next())

    def new_name(self) -> str:
        if (word := self.sees(WORD)) in self.reserved:
            raise self.error(f"`{word}` is a reserved word, so it cannot be a name.", self.next())
        return self.need(WORD, "a name")

    def listed(self, closing: str, item: Callable[[], T]) -> list[T]:
        found = []
        while not self.take(closing):
            found.append(item())
            if not self.take(",") and not self.sees(closing):
                raise self.expected(f"`,` or `{closing}`")
        return found

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise self.error(f"This is nested more than {MAX_NESTING} levels deep, which is the limit.")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
