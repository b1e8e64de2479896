"""How a table's rows lie under its header."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress

from hinny.formats.kinds import Row, words_over_figures
from hinny.formats.reader import File
from hinny.formats.stretch import Item, Stretch, first_items, gathered
from hinny.formats.text import BLANK, contains, count_lines
from hinny.formats.values import as_text
from hinny.model.errors import InputError


def _filled(items: Iterable[Item]) -> Iterator[Item]:
    """The rows that hold something. Each says whether an empty line stands between it and the one before."""
    end = None
    for item in items:
        cells = item.value if len(item.value) > 1 or item.text.strip(BLANK) else []
        if item.error or cells.count(None) + cells.count("") < len(cells):
            yield item._replace(gap=True) if end and item.line > end + 1 else item
            end = item.line + count_lines(item.text)


def first_rows(items: Iterable[Item]) -> list[Row]:
    return list(map(Row, first_items(_filled(items))))


@dataclass
class Layout:
    names: tuple[str, ...]
    #: For each cell of a row, whether it has a name. Those without must be empty.
    named: list[bool]
    #: The records start below this line.
    line: int = 0
    #: The header's cells, if a row that repeats them, where files or pages were joined, is no record.
    header: list[str] | None = None
    #: The records above the first empty line, by which the header of another table is known.
    model: list[Row] = field(default_factory=list)
    #: Why the rows on these lines fail.
    errors: dict[int, str] = field(default_factory=dict)

    def fit(self, item: Item) -> Item:
        """The row with only its named cells, or with what is wrong with it."""
        cells, width, error = item.value, len(self.named), item.error or self.errors.get(item.line)
        if not error and len(cells) != width:
            error = f"{len(cells)} field{'s' * (len(cells) != 1)}, but "
            error += "the header has" if self.line and all(self.named) else "the file's rows have"
            more = count_lines(item.text)
            why = f"A quote opens here and closes {more} line{'s' * (more != 1)} later."
            error += f" {width}. {why if more else 'If the file uses another separator, pass delimiter=.'}"
        elif not error and width > len(self.names):
            for n, cell in enumerate(cells, 1):
                if not self.named[n - 1] and as_text(cell).strip():
                    error = f'field {n} holds a value, but has no name. Declare "column_{n}" in columns=.'
            cells = list(compress(cells, self.named))
        return Item(item.line, cells, item.text, error, item.gap)

    def records(self, stretches: Iterable[Stretch], file: File) -> Iterator[Stretch]:
        yield Stretch([], [], [], names=self.names)
        for stretch in stretches:
            if stretch.lines[0] <= self.line:
                stretch = stretch.part(sum(line <= self.line for line in stretch.lines), len(stretch))
            stretch.names = self.names
            is_regular = stretch and self._is_regular(stretch)
            yield from [stretch] if is_regular else gathered(self._row_by_row(stretch, file), self.names)

    def _is_regular(self, stretch: Stretch) -> bool:
        """Each row is a record as it stands. Looking at their text as a whole is what makes this fast."""
        mark, rows, name = stretch.separator, stretch.values, max(self.names, key=len)
        if stretch.errors or not all(self.named) or any(line in stretch.lines for line in self.errors):
            return False
        text, width = "\n".join(rows if mark else stretch.texts) + "\n", len(self.named)
        may_repeat = self.header and contains(text, name)
        if not mark:
            lines = stretch.lines[-1] - stretch.lines[0] + 1 + count_lines(stretch.texts[-1])
            is_even = {*map(len, rows)} == {width} != {1} and all(map(any, rows))
            return is_even and lines == count_lines(text) and not may_repeat
        bare, others = mark * (width - 1), bytes(range(256)).translate(None, f"{mark}\n\x1a".encode())
        if text.encode(errors="replace").translate(None, others) != f"{bare}\n".encode() * len(stretch):
            return False
        has_empty = bare in rows or (not bare and any(map(str.isspace, rows)))
        return not (has_empty or (may_repeat and (name + mark in text or mark + name in text)))

    def _row_by_row(self, stretch: Stretch, file: File) -> Iterator[Item]:
        names, since_gap = set(self.header or ()) or None, 3
        for item in _filled(stretch):
            since_gap = 0 if item.gap else since_gap + 1
            cells = [cell.strip(' "\ufeff') if type(cell) is str else cell or "" for cell in item.value]
            if cells == self.header:
                file.pass_over(item.line, "header", item.text)
                continue
            item = self.fit(item)
            if self.model and (set(cells) == names or (since_gap < 3 and self._heads_a_table(item))):
                raise InputError(
                    f"{file.name} line {item.line} may be another table's header: {item.text[:60]!r}. "
                    "Choose one table with header_line= and footer=, or pass footer=0 if it is a record."
                )
            yield item

    def _heads_a_table(self, item: Item) -> bool:
        is_words = not (item.error or re.search(r"\d", item.text)) and len((row := Row(item)).filled) > 1
        return is_words and bool(words_over_figures(row, self.model))
