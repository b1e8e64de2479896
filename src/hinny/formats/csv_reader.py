"""Reads delimited text as people save it."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, NamedTuple

from hinny.formats.kinds import Row, most
from hinny.formats.layout import Layout, first_rows
from hinny.formats.reader import File
from hinny.formats.safe import unescape
from hinny.formats.stretch import Stretch
from hinny.formats.table import TableReader
from hinny.formats.text import decode, whole_lines
from hinny.formats.tokens import Dialect, check_marks, stretches
from hinny.model.errors import InputError
from hinny.model.source import Loading

_EXCEL_HINT = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*(\r\n|\r|\n|$)', re.I)
_OTHER_FORMAT = re.compile(r'PK\x03\x04|\s*(<(\?xml|!doctype|html)\b|\[?\s*\{\s*")', re.I)
_OTHER_MARK = re.compile(r"[;\t|^~¦\x01\x1f]|\S  +\S")


class Table(NamedTuple):
    """The first rows, as one dialect cuts them."""

    dialect: Dialect
    rows: list[Row]
    header: Row
    #: The lines from the header on whose rows are not as wide as it.
    misfits: list[int]
    layout: Layout = Layout((), [])


@dataclass(kw_only=True)
class CsvReader(TableReader):
    usual = ","

    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = '"'
    escape: str | None = None
    #: Take off the apostrophe that the writer puts before text such as "=1+1".
    spreadsheet_safe: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_marks(delimiter=self.delimiter, quote=self.quote, escape=self.escape)

    def read(self, file: File) -> Iterator[Stretch]:
        dialect = table.dialect if (table := self._choose(file)) else Dialect(self.delimiter or self.usual)
        file.point_is_decimal = dialect.delimiter == ","
        found = self.records(lambda: self._stretches(file, dialect), file)
        return map(_unescaped, found) if self.spreadsheet_safe else found

    def table(self, stream: IO[bytes], name: str) -> Table | None:
        """How the file is laid out, for one who adds to it. None if it holds no row at all."""
        if not (table := self._choose(file := File(stream, name, Loading()))):
            return None
        layout = self.layout(table.rows, file)
        layout.names = tuple(map(unescape, layout.names)) if self.spreadsheet_safe else layout.names
        return table._replace(layout=layout)

    def _blocks(self, file: File) -> Iterator[str]:
        file.stream.seek(0)
        return whole_lines(decode(file.stream, file.name, self.encoding), file.name)

    def _stretches(self, file: File, dialect: Dialect) -> Iterator[Stretch]:
        blocks, line = self._blocks(file), 1
        head = next(blocks, "")
        if hint := _EXCEL_HINT.match(head):
            file.pass_over(1, "separator", hint[0].strip())
            head, line = head[hint.end() :], 2
        # These are not cut into cells, so that a stray quote in a title does no harm.
        while line < (self.header_line or 0) and (head := head or next(blocks, "")):
            lines = io.StringIO(head, newline="")
            for text in islice(lines, (self.header_line or 0) - line):
                if text.strip(",;|\t\r\n "):
                    file.pass_over(line, "title", text.rstrip("\r\n"))
                line += 1
            head = lines.read()
        return stretches(filter(None, chain([head], blocks)), dialect, file.name, line)

    def _try(self, file: File, dialect: Dialect) -> Table | None:
        found = self._stretches(File(file.stream, file.name, Loading()), dialect)
        if not (rows := first_rows(chain.from_iterable(found))):
            return None
        header = rows[at := self.find_header(rows)]
        if header.is_prose and self.header and not dialect.padded:
            return self._try(file, replace(dialect, padded=True))
        return Table(dialect, rows, header, [row.line for row in rows[at:] if not row.fits(header)])

    def _choose(self, file: File) -> Table | None:
        """The one separator that cuts the header into several cells, and most rows into as many."""
        head = "".join(islice(self._blocks(file), 2))
        if not (self.delimiter or self.header_line) and _OTHER_FORMAT.match(head):
            raise InputError(f"{file.name} holds JSON, XML, a web page or an xlsx workbook. Pass format=.")
        hint, tab = _EXCEL_HINT.match(head), "\t" if self.usual == "\t" in head else None
        if told := self.delimiter or (hint[1] if hint else tab):
            return self._try(file, Dialect(told, self.quote, self.escape))
        found = [m for m in ",;\t|" if m in head and m not in (self.usual, self.quote, self.escape)]
        tables = [self._try(file, Dialect(mark, self.quote, self.escape)) for mark in [self.usual, *found]]
        return None if None in tables else self._best([each for each in tables if each], file.name)

    def _best(self, tables: list[Table], name: str) -> Table:
        def rank(each: Table) -> tuple[bool, ...]:
            header, is_split = each.header, len(each.header.cells) > 1
            is_even = is_split and 2 * len(each.misfits) <= sum(row.line >= header.line for row in each.rows)
            # A comma that stands only between digits, or only before spaces, is rather a part of the text.
            is_text = each.dialect.padded or not re.search(r"\D,|,\D|^[^,]*$", header.text)
            return self.is_declared(header), is_split, is_even, each.dialect.delimiter != "," or not is_text

        tied = [each for each in tables if rank(each) == max(map(rank, tables))]
        best = min(tied, key=lambda each: each.header.line)
        header = best.header
        # A line that is a sound record under one separator is no header under another.
        is_unclear: object = sum(each.header.line in (header.line, *best.misfits) for each in tied) > 1
        if (len(header.cells) == 1 or best.dialect.padded) and not self.is_declared(header):
            is_cut = any(most(len(row.cells) > 1 for row in e.rows) for e in tables[1:] if e is not best)
            is_unclear = is_cut or (not header.cells[1:] and _OTHER_MARK.search(header.text))
        if is_unclear:
            raise InputError(
                f"{name} line {header.line}: in {header.text[:60]!r}, more than one character "
                "could be the separator. Pass delimiter=, or header_line= if this line is a title."
            )
        return best


def _unescaped(stretch: Stretch) -> Stretch:
    values = [list(map(unescape, item.value)) for item in stretch]
    return replace(stretch, values=values, separator=None, names=tuple(map(unescape, stretch.names or ())))


class TsvReader(CsvReader):
    usual = "\t"
