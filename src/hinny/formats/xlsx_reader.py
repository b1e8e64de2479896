"""Reads one sheet of an xlsx workbook."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from hinny.formats.kinds import Row
from hinny.formats.layout import first_rows
from hinny.formats.reader import File
from hinny.formats.stretch import Item, Stretch, gathered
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
        def rows(sheet: str, width: int = 0) -> Iterator[Item]:
            found = book.rows(sheet, width, self.errors_as_text)
            return (row for row in found if row.line >= (self.header_line or 0))

        file.point_is_decimal = False
        with open_workbook(file.stream, file.name) as book:
            sheet = self._choose(book, file, lambda name: first_rows(rows(name)))
            for row in takewhile(lambda row: row.line < (self.header_line or 0), book.rows(sheet)):
                file.pass_over(row.line, "title", row.text)
            width = max((len(row.cells) for row in first_rows(rows(sheet))), default=0)
            yield from self.records(lambda: gathered(rows(sheet, width)), file)

    def _choose(self, book: Workbook, file: File, top: Callable[[str], list[Row]]) -> str:
        if self.sheet is not None:
            for position, name in enumerate(book.sheets, 1):
                if self.sheet == position or (type(self.sheet) is str and self.sheet.lower() == name.lower()):
                    return name
            raise InputError(f"{file.name} has no sheet {self.sheet!r}. It has: {', '.join(book.sheets)}.")
        tops = {name: top(name) for name in book.visible or book.sheets}
        tables = [name for name, rows in tops.items() if not _is_note(rows)]
        declared = [name for name, rows in tops.items() if any(map(self.is_declared, rows))]
        chosen, *others = declared or tables or [max(tops, key=lambda n: len(tops[n]))]
        if others:
            raise InputError(f"{file.name} has the sheets {str([chosen, *others])[1:-1]}. Pass sheet=.")
        for name in (name for name, rows in tops.items() if rows and name != chosen):
            file.pass_over(tops[name][0].line, "sheet", f"{name}: {tops[name][0].text}")
        return chosen


def _is_note(rows: list[Row]) -> bool:
    """It is one cell, or a few sentences."""
    return len(rows) < 20 and all(not r.filled[1:] and (not rows[1:] or r.text.count(" ") > 1) for r in rows)
