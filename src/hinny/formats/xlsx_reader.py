"""Reads one sheet of an xlsx workbook."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from hinny.formats.kinds import Row
from hinny.formats.layout import first_rows
from hinny.formats.reader import File
from hinny.formats.stretch import Stretch, gathered
from hinny.formats.table import TableReader
from hinny.formats.workbook import Workbook, open_workbook
from hinny.model.errors import InputError


@dataclass(kw_only=True)
class XlsxReader(TableReader):
    #: A name, or a position from 1.
    sheet: str | int | None = None
    #: Read a cell such as #N/A as that text.
    errors_as_text: bool = False

    def read(self, file: File) -> Iterator[Stretch]:
        def stretches(sheet: str, width: int = 0) -> Iterator[Stretch]:
            rows = book.rows(sheet, width, self.errors_as_text)
            return gathered(row for row in rows if row.line >= (self.header_line or 0))

        file.point_is_decimal = False
        with open_workbook(file.stream, file.name) as book:
            sheet = self._choose(book, file.name, lambda name: first_rows(stretches(name)))
            for row in takewhile(lambda row: row.line < (self.header_line or 0), book.rows(sheet)):
                file.pass_over(row.line, "title", row.text)
            width = max((len(row.cells) for row in first_rows(stretches(sheet))), default=0)
            yield from self.records(lambda: stretches(sheet, width), file)

    def _choose(self, book: Workbook, file: str, top: Callable[[str], list[Row]]) -> str:
        if self.sheet is not None:
            for position, name in enumerate(book.sheets, 1):
                if self.sheet == position or (type(self.sheet) is str and self.sheet.lower() == name.lower()):
                    return name
            raise InputError(f"{file} has no sheet {self.sheet!r}. It has: {', '.join(book.sheets)}.")
        tops = {name: top(name) for name in book.visible or book.sheets}
        filled = [name for name, rows in tops.items() if sum(len(row.filled) for row in rows) > 1]
        likely = [name for name in tops if any(map(self.is_declared, tops[name]))] or filled
        if len(likely) > 1:
            raise InputError(f"{file} has rows on the sheets {', '.join(map(repr, likely))}. Pass sheet=.")
        return (likely or sorted(tops, key=lambda name: not tops[name]))[0]
