"""What CSV and xlsx share: the options that say which rows are records, and what holds without them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, takewhile
from statistics import mode

from hinny.formats import header, limits
from hinny.formats.footer import failing_totals, without_footer
from hinny.formats.kinds import Row
from hinny.formats.layout import Layout, first_rows
from hinny.formats.reader import File, Reader, distinct
from hinny.formats.stretch import Stretch
from hinny.model.errors import InputError, UsageError


@dataclass(kw_only=True)
class TableReader(Reader):
    header: bool = True
    header_line: int | None = None
    #: Rows under the header that are not records, such as one of units.
    subheader: int | None = None
    #: Rows at the end that are not records.
    footer: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.header, bool):
            raise UsageError("header= is True or False. To say where the header is, pass header_line=.")
        if self.header_line is not None and not (self.header_line and self.header):
            raise UsageError("header_line= is a line number, from 1, and does not go with header=False.")

    def is_declared(self, row: Row) -> bool:
        return self.declared is not None and self.declared.all_in(row.cells)

    def find_header(self, rows: list[Row]) -> int:
        """The position of the header among the first rows, or of the first record if there is none."""
        if self.header_line or not self.header:
            return 0
        found = header.find(rows)
        return next((at for at in (found, *range(len(rows))) if self.is_declared(rows[at])), found)

    def layout(self, rows: list[Row], file: File) -> Layout:
        at, wanted = self.find_header(rows), self.declared.names if self.declared else ()
        top, body = rows[at], [row for row in rows[at + 1 :] if row.fits(rows[at])]
        if len(top.cells) > limits.MAX_COLUMNS:
            raise InputError(f"{file.name} has more than {limits.MAX_COLUMNS:,} columns, which is the limit.")
        if not self.header:
            width = max(mode(len(row.cells) for row in rows), len(wanted))
            names = wanted or tuple(f"column_{n + 1}" for n in range(width))
            return Layout(names, [n < len(names) for n in range(width)])
        if broken := next((row for row in rows[: at + 1] if row.error), None):
            raise InputError(f"{file.name} line {broken.line}: {broken.error}")
        if not (self.header_line or self.is_declared(top)) and (doubt := header.doubt(rows, at)):
            raise InputError(f"{file.name}: {doubt}")
        for row in rows[:at]:
            file.pass_over(row.line, "title", row.text)
        # Some programs end only the header with a separator, and some only the records.
        width = mode([len(top.cells), *(len(row.cells) for row in body * 2)])
        used = {n for row in (top, *body) for n in row.filled}
        named = [n in used or f"column_{n + 1}" in wanted for n in range(width)]
        cells = (cell or f"column_{n}" for n, cell in enumerate(top.cells + [""] * width, 1))
        names = distinct(compress(cells, named))
        return Layout(names, named, top.line, None if self.header_line or len(names) < 2 else top.cells)

    def records(self, read: Callable[[], Iterable[Stretch]], file: File) -> Iterator[Stretch]:
        """`read` gives the file's rows from its start."""
        if not (rows := first_rows(chain.from_iterable(read()))):
            if self.header_line:
                raise InputError(f"{file.name} has nothing at header_line={self.header_line}.")
            return iter(())
        layout, top = self.layout(rows, file), rows[self.find_header(rows)]
        body = [row for row in rows if row.line > layout.line and row.cells != layout.header]
        for row in body[: self.subheader or 0]:
            file.pass_over(row.line, "header", row.text)
            layout.line = row.line
        fitted = (layout.fit(row.item) for row in body if row.line > layout.line)
        sample = [Row(item) for item in fitted if not item.error]
        if self.header and self.subheader is None and (second := header.second_header(sample)):
            advice = f"Pass subheader={len(second)} to leave it out, or subheader=0 if it is a record."
            # A title can be as wide as a narrow table, and then the names themselves are in doubt.
            if len(layout.names) < 3 and not (self.header_line or self.is_declared(top)):
                raise InputError(f"{file.name}: {header.either(top, second[-1])} Or: {advice}")
            layout.errors = {row.line: f"this may be units or a second header. {advice}" for row in second}
            del sample[: len(second)]
        if self.footer is None:
            layout.model = sample[:1] + list(takewhile(lambda row: not row.gap, sample[1:]))
        found = without_footer(layout.records(read(), file), self.footer or 0, file)
        again = None if self.footer else lambda: layout.records(read(), file)
        return found if self.footer == 0 else failing_totals(found, sample, again)
