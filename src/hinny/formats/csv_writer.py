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

_UNSURE = re.compile(rf"\n{SUSPECT}").search
_SUSPECT = re.compile(rf"\n{SUSPECT}(?<!\n\n)(?<!-(?=\d[\d.]*$))", re.M).search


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
        # Semicolons and tabs are quoted too, since a spreadsheet may take either for the separator.
        self._quoted = re.compile(f'[";\t\r\n{re.escape(self.delimiter)}]').search

    def make_row(self, cells: list[Any], keys: Mapping[Any, None]) -> tuple[str, int]:
        mark, texts = self.delimiter, [cell if type(cell) is str else as_text(cell) for cell in cells]
        # A look at the whole line spares most rows a look at each cell.
        line = "\n".join(texts)
        is_odd = line.count("\n") >= len(texts) or "\r" in line or ";" in line or "\t" in line
        if self.spreadsheet_safe and (_UNSURE if is_odd else _SUSPECT)("\n" + line):
            texts = list(map(escape, texts))
        if self.quote_all:
            texts = ['"' + f'"{mark}"'.join([t.replace('"', '""') for t in texts]) + '"']
        elif is_odd:
            texts = ['"' + t.replace('"', '""') + '"' if self._quoted(t) else t for t in texts]
        elif mark in line or '"' in line:
            texts = ['"' + t.replace('"', '""') + '"' if mark in t or '"' in t else t for t in texts]
        line = mark.join(texts) or '""'
        return line if line.isascii() else self.encodable(line), len(line)

    def put_table(self, names: list[str], batches: Iterator[tuple[list[str], int]]) -> None:
        if self.header and names:
            self.head_size += self.put(self.make_row(names, {})[0] + self.newline)
        for rows, missing in batches:
            end = (self.delimiter + '""' * self.quote_all) * missing + self.newline
            self.put(end.join(rows) + end)


@dataclass(kw_only=True)
class TsvWriter(CsvWriter):
    delimiter: str = "\t"
