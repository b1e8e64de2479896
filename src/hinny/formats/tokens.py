"""Cuts delimited text into rows of cells. It knows nothing of headers."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.formats import limits
from hinny.formats.text import split_lines
from hinny.model.errors import InputError


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    #: None if quotes mean nothing.
    quote: str | None = '"'
    escape: str | None = None
    #: Spaces after a delimiter are not part of the value.
    padded: bool = False

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        # The csv module has one limit for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_RECORD))
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.padded,
            strict=strict,
        )

    def is_plain(self, text: str) -> bool:
        """Splitting at line ends and delimiters is all that the text needs."""
        return not (self.padded or any(mark in text for mark in (self.quote, self.escape) if mark))


@dataclass(slots=True)
class Stretch:
    """Consecutive rows: the text of each, the line on which it starts, and its cells."""

    texts: list[str]
    lines: Sequence[int]
    #: None if splitting each text at the delimiter gives its cells.
    cells: list[list[str]] | None = None
    #: Why a row could not be cut, by its position.
    errors: dict[int, str] = field(default_factory=dict)

    def rows(self, delimiter: str) -> list[list[str]]:
        return [text.split(delimiter) for text in self.texts] if self.cells is None else self.cells

    def raw(self, position: int) -> str:
        return self.texts[position].rstrip("\r\n")


def stretches(blocks: Iterable[str], dialect: Dialect, name: str, line: int = 1) -> Iterator[Stretch]:
    """The rows in blocks of whole lines. A row with a stray quote is cut short at the end of its line."""
    blocks = iter(blocks)
    text, open_size, allowance = "", 0, 8 * limits.MAX_RECORD
    while True:
        block = next(blocks, None)
        text += block or ""
        allowance += 8 * len(block or "")
        # An open quote is looked at again only once the text has doubled, which keeps the work linear.
        if block is not None and len(text) < min(2 * open_size, limits.MAX_RECORD + 1):
            continue
        if text and dialect.is_plain(text):
            texts = split_lines(text)
            yield Stretch(texts, range(line, line + len(texts)))
            text, line = "", line + len(texts)
        elif text:
            texts = io.StringIO(text, newline="").readlines()
            cutter = _Cutter(texts, dialect, name, line, allowance, last=block is None)
            yield from cutter.cut()
            text, line, allowance = "".join(texts[cutter.done :]), line + cutter.done, cutter.allowance
        open_size = len(text)
        if block is None:
            return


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
        try:
            cells = list(self.dialect.reader(self.texts)) if len(self.texts) < 50_000 else []
        except csv.Error:
            cells = []
        if len(cells) == len(self.texts):
            self.done = len(cells)
            yield Stretch(self.texts, range(self.line, self.line + len(cells)), cells)
            return
        while self.done < len(self.texts) and (stretch := self._row_by_row()).texts:
            yield stretch

    def _row_by_row(self) -> Stretch:
        texts: list[str] = []
        lines: list[int] = []
        cells: list[list[str]] = []
        errors: dict[int, str] = {}
        reader = None
        while self.done < len(self.texts) and len(texts) < 2000:
            if reader is None:
                start = self.done
                reader = self.dialect.reader(map(self.texts.__getitem__, range(start, len(self.texts))))
            try:
                row, end = next(reader), start + reader.line_num
            except csv.Error as error:
                problem = self._problem(error, start + reader.line_num)
                if problem is None:
                    break
                errors[len(texts)] = problem
                row, end, reader = [], self.done + 1, None
            texts.append("".join(self.texts[self.done : end]))
            lines.append(self.line + self.done)
            cells.append(row)
            if len(texts[-1]) > limits.MAX_RECORD:
                raise limits.too_large(self.name, lines[-1])
            self.done = end
        return Stretch(texts, lines, cells, errors)

    def _problem(self, error: csv.Error, end: int) -> str | None:
        """What is wrong with the row, or None if more text may close its quote."""
        size = sum(map(len, self.texts[self.done : end]))
        ran_out = "end of data" in str(error)
        if ran_out and not self.last and size <= limits.MAX_RECORD:
            return None
        self.allowance -= size
        advice = "If quotes are plain text in this file, pass quote=None."
        if self.allowance < 0:
            raise InputError(
                f"{self.name} line {self.line + self.done}: quotes keep opening and never close. {advice}"
            )
        if ran_out or end > self.done + 1:
            return f"a quote opens here and is never closed. {advice}"
        return f'text follows a closing quote. Inside quotes, write a quote twice (""). {advice}'
