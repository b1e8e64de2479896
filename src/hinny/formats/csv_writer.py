"""Writes delimited text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hinny.formats.safe import SUSPECT, escape
from hinny.formats.table_writer import TableWriter
from hinny.formats.tokens import check_marks
from hinny.formats.values import as_text
from hinny.formats.writer import TextWriter
from hinny.model.errors import UsageError


@dataclass(kw_only=True)
class CsvWriter(TableWriter, TextWriter):
    appendable = True

    delimiter: str = ","
    newline: str = "\n"
    quote_all: bool = False
    #: Put an apostrophe before text that a spreadsheet would run as a formula.
    spreadsheet_safe: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_marks(delimiter=self.delimiter, quote='"')
        if self.newline not in ("\n", "\r\n", "\r"):
            raise UsageError(f'newline={self.newline!r} must be "\\n" or "\\r\\n".')
        mark = re.escape(self.delimiter)
        # Semicolons and tabs are quoted too, since a spreadsheet may take either for the separator.
        self._quoted = re.compile("" if self.quote_all else f'[";\t\r\n{mark}]').search
        self._unsure = re.compile(mark + SUSPECT).search
        self._suspect = re.compile(rf"{mark}{SUSPECT}(?<!-(?=\d[\d.]*(?:{mark}|$)))").search

    def make_row(self, cells: list[Any], keys: Mapping[Any, None]) -> tuple[str, int]:
        mark, texts = self.delimiter, [cell if type(cell) is str else as_text(cell) for cell in cells]
        line = mark.join(texts)
        # Most rows need no look at single cells.
        is_plain = line.count(mark) < len(texts) and not (self.quote_all or '"' in line or "\n" in line)
        is_plain &= not ("\r" in line or (";" in line and mark != ";") or ("\t" in line and mark != "\t"))
        if self.spreadsheet_safe and (self._suspect if is_plain else self._unsure)(mark + line):
            texts, is_plain = list(map(escape, texts)), False
        if not is_plain:
            line = mark.join(['"' + t.replace('"', '""') + '"' if self._quoted(t) else t for t in texts])
        return self.encodable(line or '""'), len(line)

    def put_table(self, names: list[str], batches: Iterator[tuple[list[str], int]]) -> None:
        if self.header and names:
            self.head_size += self.put(self.make_row(names, {})[0] + self.newline)
        for rows, missing in batches:
            end = (self.delimiter + '""' * self.quote_all) * missing + self.newline
            self.put(end.join(rows) + end)


@dataclass(kw_only=True)
class TsvWriter(CsvWriter):
    delimiter: str = "\t"
