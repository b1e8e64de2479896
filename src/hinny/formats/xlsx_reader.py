"""Reads one sheet of an xlsx workbook."""

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import IO

from hinny.formats.header import SAMPLE_ROWS, Layout, Row
from hinny.formats.reader import Item, TableReader, in_chunks
from hinny.formats.values import as_text
from hinny.formats.workbook import Sheet, SheetRow, Workbook
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, LookupError, ValueError, ArithmeticError)


@dataclass(kw_only=True)
class XlsxReader(TableReader):
    """The stream must be seekable."""

    #: A name, or a position from 1.
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sheet, str | int | None):
            raise UsageError("sheet= is a sheet's name, or its position from 1.")

    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        if stream.read(4) == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{name} has a password, or is an old .xls workbook. Save it as a plain .xlsx.")
        with refusing_damage(name), ExitStack() as cleanup:
            book = Workbook(stream, name, cleanup)
            rows = self._rows(book, self._choose(book, name))
            first = list(islice(rows, SAMPLE_ROWS))
            sample = _as_text(first)
            if not sample:
                if first or self.header_line:
                    raise InputError(f"{name} has no header. {first[0].problem if first else ''}".strip())
                return
            layout = self.rule.layout(sample, name)
            body = (row for row in chain(first, rows) if row.number > layout.line)
            records = self.only_records(in_chunks(_items(body, layout), name, layout.names), layout)
            yield from self.converted(records, name, layout.names, point_is_decimal=False)

    def _rows(self, book: Workbook, sheet: Sheet) -> Iterator[SheetRow]:
        return dropwhile(lambda row: row.number < (self.header_line or 0), book.rows(sheet))

    def _choose(self, book: Workbook, name: str) -> Sheet:
        if self.sheet is not None:
            wanted = self.sheet.casefold() if isinstance(self.sheet, str) else self.sheet
            for position, sheet in enumerate(book.sheets, 1):
                if wanted in (position, sheet.name.casefold()):
                    return sheet
            raise InputError(f"{name} has no sheet {self.sheet!r}. It has: {_names(book.sheets)}.")
        sheets = [sheet for sheet in book.sheets if sheet.visible] or book.sheets
        if len(sheets) == 1:
            return sheets[0]
        tops = {sheet: _as_text(list(islice(self._rows(book, sheet), 30))) for sheet in sheets}

        def rank(sheet: Sheet) -> tuple[bool, bool, bool]:
            declared = any(self.declared.all_in(row.cells) for row in tops[sheet]) if self.declared else False
            return declared, any(len(row.filled) > 1 for row in tops[sheet]), bool(tops[sheet])

        best = max(map(rank, sheets))
        likely = [sheet for sheet in sheets if rank(sheet) == best]
        if len(likely) > 1 and any(best):
            raise InputError(f"{name} has tables on the sheets {_names(likely)}. Pass sheet=.")
        return likely[0]


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{name} is not an xlsx workbook, or is damaged: {error}.") from None


def _names(sheets: Iterable[Sheet]) -> str:
    return ", ".join(repr(sheet.name) for sheet in sheets)


def _as_text(rows: list[SheetRow]) -> list[Row]:
    width = max((len(row.cells) for row in rows), default=0)
    padded = [Row(row.number, [*map(as_text, row.cells), *[""] * (width - len(row.cells))]) for row in rows]
    return [row for row in padded if row.span]


def _items(rows: Iterable[SheetRow], layout: Layout) -> Iterator[Item]:
    for row in rows:
        picked = row.problem or layout.pick(row.cells + [None] * (layout.width - len(row.cells)))
        raw = "\t".join(map(as_text, row.cells))
        if isinstance(picked, str):
            yield Item(row.number, None, raw, picked, row.size)
        elif raw.strip() and not (layout.repeats and tuple(picked) == layout.names):
            yield Item(row.number, picked, raw, None, row.size)
