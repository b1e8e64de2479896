"""Cuts delimited text into rows of cells. It knows nothing of headers."""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from hinny.formats import limits
from hinny.formats.text import count_lines, split_lines
from hinny.model.errors import InputError

#: Stands between the cells of a row whose quotes have been taken off.
UNIT = "\x1f"
_MOST_ROWS = 2000
_MOST_CELLS = 5 * limits.MAX_COLUMNS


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
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.padded,
            strict=True,
        )


@dataclass(slots=True)
class Stretch:
    """Consecutive rows: the text of each, the line on which it starts, and its cells."""

    texts: list[str]
    lines: Sequence[int]
    #: For each row a list of cells, or with `separator`, one line that splits into them.
    values: list[Any]
    separator: str | None = None
    #: Why a row could not be cut, by its position.
    errors: dict[int, str] = field(default_factory=dict)

    def rows(self) -> list[list[str]]:
        return [value.split(self.separator) for value in self.values] if self.separator else self.values

    def after(self, line: int) -> "Stretch":
        skip = bisect_right(self.lines, line)
        errors = {at - skip: why for at, why in self.errors.items() if at >= skip}
        return Stretch(self.texts[skip:], self.lines[skip:], self.values[skip:], self.separator, errors)

    def raw(self, position: int) -> str:
        return self.texts[position].rstrip("\r\n")


def stretches(blocks: Iterable[str], dialect: Dialect, name: str, line: int = 1) -> Iterator[Stretch]:
    """The rows in blocks of whole lines. A row with a stray quote is cut short at the end of its line."""
    blocks = iter(blocks)
    text, open_size, allowance = "", 0, limits.MAX_RECORD
    while True:
        block = next(blocks, None)
        text += block or ""
        allowance += 3 * len(block or "")
        # An open quote is looked at again only once the text has doubled, which keeps the work linear.
        if block is not None and len(text) < min(2 * open_size, limits.MAX_RECORD + 1):
            continue
        _check_width(text, dialect, name, line)
        if text and (stretch := _line_by_line(text, dialect, line)):
            yield stretch
            text, line = "", line + len(stretch.texts)
        elif text:
            texts = io.StringIO(text, newline="").readlines()
            cutter = _Cutter(texts, dialect, name, line, allowance, last=block is None)
            yield from cutter.cut()
            text, line, allowance = "".join(texts[cutter.done :]), line + cutter.done, cutter.allowance
        open_size = len(text)
        if block is None:
            return


def _check_width(text: str, dialect: Dialect, name: str, line: int) -> None:
    """Refuses a row of millions of cells before they are made, which would take far more than their text."""
    if len(text) <= _MOST_CELLS or text.count(dialect.delimiter) <= _MOST_CELLS:
        return
    delimiter, quote, escape = (
        re.escape(mark or "") for mark in (dialect.delimiter, dialect.quote, dialect.escape)
    )
    escaped = f"|{escape}." if escape else ""
    quoted = rf"|(?<![^{delimiter}\r\n ]){quote}(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+"
    pattern = rf"({delimiter})|([\r\n]){escaped}{quoted if quote else ''}"
    cells = 0
    for found in re.finditer(pattern, text, re.S):
        cells = 0 if found[2] else cells + bool(found[1])
        if cells > _MOST_CELLS:
            raise InputError(
                f"{name} line {line + count_lines(text[: found.start()])} has more than "
                f"{limits.MAX_COLUMNS:,} columns, which is the limit. If the file uses another separator "
                f"than {dialect.delimiter!r}, pass delimiter=."
            )


def _line_by_line(text: str, dialect: Dialect, line: int) -> Stretch | None:
    """The fast way, in which only lines with quotes are parsed. None unless each line is one sound row."""
    if dialect.padded or (dialect.escape and dialect.escape in text):
        return None
    texts, quote = split_lines(text), dialect.quote
    lines = range(line, line + len(texts))
    if not quote or quote not in text:
        return Stretch(texts, lines, texts, dialect.delimiter)
    if UNIT in text:
        return None
    quoted = [at for at, row in enumerate(texts) if quote in row]
    values = split_lines(text.replace(dialect.delimiter, UNIT))
    reader = dialect.reader(map(texts.__getitem__, quoted))
    try:
        for count, (at, cells) in enumerate(zip(quoted, reader, strict=False), 1):
            if reader.line_num != count:
                return None
            values[at] = UNIT.join(cells)
    except csv.Error:
        return None
    return Stretch(texts, lines, values, UNIT)


@dataclass
class _Cutter:
    """Cuts lines that hold quotes, up to a row that goes on in the next block."""

    texts: list[str]
    dialect: Dialect
    name: str
    line: int
    #: Characters that may still be read a second time because of stray quotes.
    allowance: int
    last: bool
    done: int = 0

    def cut(self) -> Iterator[Stretch]:
        while self.done < len(self.texts) and (stretch := self._next_rows()).texts:
            yield stretch

    def _next_rows(self) -> Stretch:
        rows: list[list[str]] = []
        errors: dict[int, str] = {}
        bounds = [self.done]
        while self.done < len(self.texts) and len(rows) < _MOST_ROWS:
            start = self.done
            reader = self.dialect.reader(map(self.texts.__getitem__, range(start, len(self.texts))))
            try:
                for row in islice(reader, _MOST_ROWS - len(rows)):
                    rows.append(row)
                    bounds.append(start + reader.line_num)
            except csv.Error as error:
                self.done = bounds[-1]
                problem = self._problem(error, start + reader.line_num)
                if problem is None:
                    break
                errors[len(rows)] = problem
                rows.append([])
                bounds.append(self.done + 1)
            self.done = bounds[-1]
        source = self.texts
        texts = [source[at] if end == at + 1 else "".join(source[at:end]) for at, end in pairwise(bounds)]
        lines = [self.line + at for at in bounds[:-1]]
        if len(longest := max(texts, key=len, default="")) > limits.MAX_RECORD:
            raise limits.too_large(self.name, lines[texts.index(longest)])
        if bounds[-1] - bounds[0] > limits.MAX_RECORD_LINES:
            for at, end in pairwise(bounds):
                if end - at > limits.MAX_RECORD_LINES:
                    raise InputError(
                        f"{self.name} line {self.line + at}: a record has more than "
                        f"{limits.MAX_RECORD_LINES:,} lines, which is the limit."
                    )
        return Stretch(texts, lines, rows, None, errors)

    def _problem(self, error: csv.Error, end: int) -> str | None:
        """What is wrong with the row, or None if more text may close its quote."""
        size = sum(map(len, self.texts[self.done : end]))
        ran_out = "end of data" in str(error)
        fits = size <= limits.MAX_RECORD and end - self.done <= limits.MAX_RECORD_LINES
        if ran_out and fits and not self.last:
            return None
        self.allowance -= size
        advice = "If quotes are plain text in this file, pass quote=None."
        if self.allowance < 0:
            raise InputError(
                f"{self.name} line {self.line + self.done}: quotes keep opening and never close. {advice}"
            )
        if ran_out and not fits:
            return (
                f"a quote opens here and is never closed within the limit of {limits.MAX_RECORD:,} "
                f"characters and {limits.MAX_RECORD_LINES:,} lines. {advice}"
            )
        if ran_out or end > self.done + 1:
            return f"a quote opens here and is never closed. {advice}"
        return f'text follows a closing quote. Inside quotes, write a quote twice (""). {advice}'
