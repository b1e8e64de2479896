"""What a cell looks like, which is all that tells a table's records from the lines around them."""

import re
from collections.abc import Iterable
from functools import cached_property

from hinny.formats import spellings
from hinny.formats.stretch import Item
from hinny.formats.values import as_text

# The kind of any figure holds a 9.
NUMBER, DATE, ADDRESS = "9", "9-9-9", "9@9"
_NOTHING = re.compile(r"[-?.]*|#?n/?a|nan|-?inf|null|none|nil|unknown|missing|tbd|\\N|.{200,}", re.I | re.S)
_PLAIN = {
    DATE: re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d\d?:\d\d.{0,13}"),
    NUMBER: re.compile(r"[-+−($€£¥₹\s]*+[.,]?\d[\d.,'’\s]*+([eE][-+]?\d+)?[-)%$€£¥₹\s]*"),
    ADDRESS: re.compile(r"[^@\s]+@[^@\s]+\.\w+|\w+://\S+|(?=.*\d)[0-9a-fA-F-]{24,}"),
}


def _kind(cell: str) -> str:
    """One of the three plain kinds, the pattern of a code such as "AB-1234", a word itself, or nothing."""
    if _NOTHING.fullmatch(cell):
        return ""
    if plain := next((kind for kind, pattern in _PLAIN.items() if pattern.fullmatch(cell)), None):
        return plain
    if sum(map(str.isdigit, cell)) < 3:
        return re.sub(r"\d+", "9", cell)
    return DATE if any(spellings.moment(cell)) else re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "9", cell))


class Row:
    """A row that is not empty, with its cells as text."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self.line, self.text, self.error, self.gap = item.line, item.text, item.error, item.gap
        written = list(map(as_text, item.value)) or [item.text]
        # Where files were joined, a byte-order mark stands before the header, and hides its quotes.
        self.cells = [(c[1:].strip('"') if c[:1] == "\ufeff" else c).strip() for c in written]
        self.filled = [at for at, cell in enumerate(self.cells) if cell] or [0]
        #: A space follows each separator, as it follows the commas of a sentence.
        self.is_prose = len(self.filled) > 1 and all(written[at][0] == " " for at in self.filled[1:])

    @cached_property
    def kinds(self) -> list[str]:
        return list(map(_kind, self.cells))

    @property
    def has_figures(self) -> bool:
        return not _PLAIN.keys().isdisjoint(self.kinds)

    def fits(self, header: "Row") -> bool:
        """It is as wide as the header, but for separators that end one of the two."""
        width = len(self.cells)
        return not self.error and (width == len(header.cells) or self.filled[-1] <= header.filled[-1] < width)


def column(rows: Iterable[Row], at: int) -> list[str]:
    return [row.kinds[at] for row in rows if at < len(row.cells) and row.kinds[at]]


def are_figures(kinds: list[str]) -> bool:
    """They are numbers, dates or addresses, or codes of one pattern."""
    is_code = len(set(kinds)) == 1 and "9" in kinds[0] and " " not in kinds[0]
    return bool(kinds) and (is_code or set(kinds) <= _PLAIN.keys())


def words_over_figures(row: Row, rows: list[Row]) -> list[int]:
    """The positions at which the row has a word, and the others have only figures."""
    rows = [each for each in rows if each.cells != row.cells]
    words = (at for at in row.filled if row.kinds[at] and row.kinds[at] not in _PLAIN)
    return [at for at in words if are_figures(kinds := column(rows, at)) and row.kinds[at] != kinds[0]]


def most(answers: Iterable[object]) -> bool:
    return sum(1 if answer else -1 for answer in answers) > 0
