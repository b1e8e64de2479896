"""Walks JSON text of any size, a value at a time, and knows the line that it is on."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from hinny.formats import limits
from hinny.model.errors import InputError

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# A value or an error this near the end of the text at hand may only be cut short, as "1.5e" or "-Infinit" is.
_MARGIN = 16
_LONG = 2**20
_TOO_DEEP, _OUT_OF_RANGE = f"the record is {limits.TOO_DEEP}", "a number is out of range."


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError(f"two fields are named {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}.")
    return fields


_exact = json.JSONDecoder(parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=_object)
_extent = json.JSONDecoder(parse_float=len, parse_int=len, object_pairs_hook=len)


def _depth_problem(value: Any, text: str) -> str | None:
    is_nested = text[0] != '"' and ("[" in text or text.rfind("{") > 0)
    level = [value] if is_nested and text.count("[") + text.count("{") > limits.MAX_DEPTH else []
    for _ in range(limits.MAX_DEPTH if level else 0):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return _TOO_DEEP if level else None


def loads(text: str) -> Any:
    """One JSON value, with fractions as exact `Decimal`s. Raises `ValueError` with a clause that says why."""
    try:
        value, end = _exact.raw_decode(text) if text[:1] == "{" else (None, -1)
        value = value if end == len(text) else _exact.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}.") from None
    except (RecursionError, ArithmeticError) as error:
        raise ValueError(_TOO_DEEP if type(error) is RecursionError else _OUT_OF_RANGE) from None
    if problem := _depth_problem(value, text):
        raise ValueError(problem)
    return value


class JsonCursor:
    """After each step of `elements` or `members`, the caller must move past that value."""

    def __init__(self, blocks: Iterable[str], name: str) -> None:
        self._blocks, self._name = iter(blocks), name
        self._text, self._at, self._depth = "", 0, 0
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def error(self, problem: str) -> InputError:
        return InputError(f"{self._name} line {self.line}: {problem}")

    def peek(self) -> str:
        """The first character of what comes next, or "" at the end."""
        if (first := self._text[self._at : self._at + 1]) not in " \t\r\n":
            return first
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _read_more(self) -> bool:
        """At least doubles the text at hand, so that a long value is not parsed again for each block."""
        self._line = self.line
        parts, size = [self._text[self._at :]], 0
        for block in self._blocks:
            parts.append(block)
            size += len(block)
            if size > len(parts[0]) or size + len(parts[0]) > limits.MAX_RECORD + _MARGIN:
                break
        self._text, self._at, self._counted = "".join(parts), 0, 0
        return size > 0

    def value(self) -> tuple[Any, str, str | None]:
        """The next value, its text, and what is wrong with it if it is well formed but unfit for a record."""
        self.peek()
        try:
            (value, end), problem = self._parse(_exact), None
        except (ValueError, ArithmeticError) as error:
            problem = str(error) if isinstance(error, ValueError) else _OUT_OF_RANGE
            value, end = None, self._parse(_extent)[1]
        if end - self._at > limits.MAX_RECORD:
            raise limits.too_large(self._name, self.line)
        text, self._at = self._text[self._at : end], end
        return value, text, problem or _depth_problem(value, text)

    def _parse(self, decoder: json.JSONDecoder) -> tuple[Any, int]:
        at_end = False
        while True:
            # A long value is measured before it is built, which takes many times the room of its text.
            if decoder is _exact and not at_end and len(self._text) - self._at > _LONG:
                if self._parse(_extent)[1] - self._at > limits.MAX_RECORD:
                    raise limits.too_large(self._name, self.line)
                at_end = True
            try:
                value, end = decoder.raw_decode(self._text, self._at)
                if at_end or end + _MARGIN < len(self._text):
                    return value, end
            except json.JSONDecodeError as error:
                if at_end or not (error.pos + _MARGIN > len(self._text) or "Unterminated" in error.msg):
                    self._at = error.pos
                    raise self.error(f"not JSON: {error.msg.removesuffix(' at')}.") from None
            except RecursionError:
                raise self.error(_TOO_DEEP) from None
            if len(self._text) - self._at > limits.MAX_RECORD + _MARGIN:
                raise limits.too_large(self._name, self.line)
            at_end = not self._read_more()

    def _take(self, allowed: str) -> str:
        if not (found := self.peek()) or found not in allowed:
            expected, found = " or ".join(map(repr, allowed)), repr(found) if found else "the end"
            raise self.error(f"not JSON: expected {expected}, but found {found}.")
        self._at += 1
        return found

    def _inside(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        self._depth += 1
        if self._depth > limits.MAX_DEPTH:
            raise self.error(f"the file is {limits.TOO_DEEP}")
        if self.peek() == closing:
            self._take(closing)
        else:
            yield
            while self._take("," + closing) == ",":
                yield
        self._depth -= 1

    def elements(self) -> Iterator[None]:
        """Stops before each element of the array that comes next."""
        return self._inside("[", "]")

    def members(self) -> Iterator[str]:
        """Stops before each value of the object that comes next, and gives its key."""
        for _ in self._inside("{", "}"):
            if self.peek() != '"':
                self._take('"')
            key = self.value()[0]
            self._take(":")
            yield key

    def skip(self) -> None:
        """Moves past the next value, however large it is."""
        if self.peek() == "[":
            for _ in self.elements():
                self.value()
        elif self.peek() == "{":
            for _ in self.members():
                self.skip()
        else:
            self.value()
