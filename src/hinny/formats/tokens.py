"""Cuts delimited text into rows of cells. It knows nothing of headers."""

import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hinny.formats import limits
from hinny.formats.stretch import Item, Stretch, gathered
from hinny.formats.text import split_lines
from hinny.model.errors import InputError, UsageError

#: Stands between the cells of a row whose quotes have been taken off.
UNIT = "\x1f"
_MOST_CELLS = 5 * limits.MAX_COLUMNS
_ADVICE = "If quotes are plain text in this file, pass quote=None."


def check_marks(**marks: str | None) -> None:
    given = [mark for mark in marks.values() if mark is not None]
    for option, mark in marks.items():
        if mark is not None and (len(str(mark)) != 1 or str(mark) in "\r\n" or given.count(mark) > 1):
            raise UsageError(f"{option}={mark!r} must be one character that has no other role.")


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    #: None if quotes mean nothing.
    quote: str | None = '"'
    escape: str | None = None
    #: Spaces after a delimiter are not part of the value.
    padded: bool = False

    def reader(self, lines: Iterable[str]) -> Any:
        # The csv module has one limit for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_RECORD))
        # Without a quote character, the module takes no quotes.
        marks: Any = {"delimiter": self.delimiter, "quotechar": self.quote, "escapechar": self.escape}
        return csv.reader(lines, skipinitialspace=self.padded, strict=True, **marks)


def stretches(blocks: Iterable[str], dialect: Dialect, name: str, line: int = 1) -> Iterator[Stretch]:
    """The rows in blocks of whole lines. A row with a stray quote is cut short at the end of its line."""
    cutter = _Cutter(iter(blocks), dialect, name, line)
    while text := cutter.next_block():
        if stretch := _line_by_line(text, dialect, cutter.line):
            cutter.line += len(stretch)
            yield stretch
        else:
            yield from gathered(cutter.rows(text))


def _line_by_line(text: str, dialect: Dialect, line: int) -> Stretch | None:
    """The fast way, in which only lines with quotes are parsed. None unless each line is one sound row."""
    is_wide = len(text) > _MOST_CELLS and text.count(dialect.delimiter) > _MOST_CELLS
    if is_wide or dialect.padded or (dialect.escape and dialect.escape in text):
        return None
    texts, quote = split_lines(text), dialect.quote
    lines = range(line, line + len(texts))
    if not quote or quote not in text:
        return Stretch(lines, texts, texts, separator=dialect.delimiter)
    quoted = [at for at, row in enumerate(texts) if quote in row]
    values = "\n".join(texts).replace(dialect.delimiter, UNIT).split("\n")
    try:
        # There are fewer rows than lines if a quote runs on into the next.
        for at, row in zip(quoted, map(UNIT.join, dialect.reader([texts[at] for at in quoted])), strict=True):
            values[at] = row
    except (csv.Error, ValueError):
        return None
    return None if UNIT in text else Stretch(lines, values, texts, separator=UNIT)


class _Cutter:
    """The slow way, which follows a row from line to line, and into the next block."""

    def __init__(self, blocks: Iterator[str], dialect: Dialect, name: str, line: int) -> None:
        self._blocks, self._dialect, self._name, self.line = blocks, dialect, name, line
        self._waiting: deque[str] = deque()
        #: The lines of the row at hand, and their length.
        self._taken: list[str] = []
        self._size = 0
        #: Characters that may still be read a second time because of stray quotes.
        self._allowance = limits.MAX_RECORD

    def next_block(self) -> str:
        text = next(self._blocks, "")
        self._allowance += 3 * len(text)
        return text

    def rows(self, text: str) -> Iterator[Item]:
        """Goes on until a row ends where a block does."""
        self._waiting.extend(io.StringIO(text, newline=""))
        reader = self._dialect.reader(self._feed())
        while self._waiting:
            self._taken.clear()
            self._size = 0
            try:
                cells, problem = next(reader) or [""], None
            except csv.Error as error:
                cells, problem = [], self._problem(error)
                while len(self._taken) > 1:
                    self._waiting.appendleft(self._taken.pop())
                reader = self._dialect.reader(self._feed())
            if len(row := "".join(self._taken).rstrip("\r\n")) > limits.MAX_RECORD:
                raise limits.too_large(self._name, self.line)
            yield Item(self.line, cells, row, problem)
            self.line += len(self._taken)

    def _feed(self) -> Iterator[str]:
        waiting, taken = self._waiting, self._taken
        while self._size <= limits.MAX_RECORD and len(taken) < limits.MAX_RECORD_LINES:
            if not waiting:
                waiting.extend(io.StringIO(self.next_block(), newline=""))
            if not waiting:
                return
            taken.append(line := waiting.popleft())
            self._size += (size := len(line))
            if size > _MOST_CELLS:
                self._check_width("".join(taken))
            yield line

    def _check_width(self, row: str) -> None:
        """Refuses a row of millions of cells before they are made, which takes far more than their text."""
        unquoted = row.split(self._dialect.quote)[::2] if self._dialect.quote else [row]
        if sum(part.count(self._dialect.delimiter) for part in unquoted) > _MOST_CELLS:
            raise InputError(
                f"{self._name} line {self.line} has more than {limits.MAX_COLUMNS:,} columns, which is the "
                f"limit. If {self._dialect.delimiter!r} is not the file's separator, pass delimiter=."
            )

    def _problem(self, error: csv.Error) -> str:
        self._allowance -= self._size
        if self._allowance < 0:
            raise InputError(f"{self._name} line {self.line}: quotes keep opening and never close. {_ADVICE}")
        if self._size > limits.MAX_RECORD or len(self._taken) >= limits.MAX_RECORD_LINES:
            limit = f"{limits.MAX_RECORD:,} characters and {limits.MAX_RECORD_LINES:,} lines"
            return f"a quote opens here and is never closed within the limit of {limit}. {_ADVICE}"
        if "end of data" in str(error) or len(self._taken) > 1:
            return f"a quote opens here and is never closed. {_ADVICE}"
        return f'text follows a closing quote. Inside quotes, write a quote twice (""). {_ADVICE}'
