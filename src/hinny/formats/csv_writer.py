"""Writes delimited text."""

import re
from dataclasses import dataclass
from typing import Any

from hinny.formats.csv_reader import check_marks
from hinny.formats.safe import SUSPECT, escape
from hinny.formats.table_writer import TableWriter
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
        self.check_columns()
        check_marks(delimiter=self.delimiter, quote='"')
        if self.newline not in ("\n", "\r\n", "\r"):
            raise UsageError(f'newline={self.newline!r} must be "\\n" or "\\r\\n".')
        # Semicolons and tabs are quoted too, since a spreadsheet may take either for the separator.
        self._needs_quotes = re.compile(f'[";\t\r\n{re.escape(self.delimiter)}]').search
        self._suspect = re.compile(re.escape(self.delimiter) + SUSPECT).search
        self._specials = '";\t\r\n'.replace(self.delimiter, "")

    def make_row(self, cells: list[Any]) -> str:
        line = self._line(cells)
        try:
            line.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise self.unfit(error) from None
        return line

    def put_row(self, row: str, missing: int) -> None:
        self.put(row + (self.delimiter + '""' * self.quote_all) * missing + self.newline)

    def put_header(self, row: str) -> None:
        self.head_size += self.put(row + self.newline)

    def _line(self, cells: list[Any]) -> str:
        texts = [cell if type(cell) is str else as_text(cell) for cell in cells]
        line = self.delimiter.join(texts)
        if self.spreadsheet_safe and self._suspect(self.delimiter + line):
            texts = list(map(escape, texts))
        elif line and not self.quote_all and self._is_plain(line, len(texts)):
            return line
        quoted = [
            '"' + text.replace('"', '""') + '"' if self.quote_all or self._needs_quotes(text) else text
            for text in texts
        ]
        return self.delimiter.join(quoted) or '""'

    def _is_plain(self, line: str, width: int) -> bool:
        return line.count(self.delimiter) == width - 1 and not any(map(line.__contains__, self._specials))


@dataclass(kw_only=True)
class TsvWriter(CsvWriter):
    delimiter: str = "\t"
