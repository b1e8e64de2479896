"""Finds the header of a table, in delimited text or in a sheet, and holds its rows to it."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from hinny.formats import limits
from hinny.formats.columns import Columns
from hinny.formats.subheader import looks_like_subheader
from hinny.model.errors import InputError, UsageError

log = logging.getLogger("hinny.files")

#: Rows that are looked at to find the header.
SAMPLE_ROWS = 100
_MOST_TITLES = 30
_FIGURE = re.compile(r"[-+]?\d[\d.,:/ T+-]*")
_WORDS = re.compile(r"[^\d@]+")
_YEAR = re.compile(r"(19|20)\d\d")
_MEASURE = re.compile(r"-?(\d+[.,]\d+|\d{7,})")


@dataclass
class Row:
    """A row that is not empty, with its cells as text."""

    line: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @cached_property
    def span(self) -> int:
        """Cells up to the last that holds something."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    def fits(self, header: "Row") -> bool:
        return len(self.cells) == len(header.cells) or self.span <= header.span <= len(self.cells)


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    #: The position of each name's cell in a row.
    positions: tuple[int, ...]
    #: Cells in a row, those of empty columns without a name included.
    width: int
    #: The header's line, or the line before the first record.
    line: int
    #: The header's cells, as they come again where files or pages were joined. Such rows are not records.
    repeats: tuple[list[str], ...] = ()
    #: The first row under the header, if it looks like units or more names.
    subheader_line: int | None = None

    def pick(self, cells: list[Any]) -> list[Any] | str:
        """The named cells of a row that is not too short, or what is wrong with it."""
        if len(cells) == len(self.names):
            return cells
        for position in sorted(set(range(len(cells))).difference(self.positions)):
            if cells[position] is not None and str(cells[position]).strip():
                return f"field {position + 1} holds a value, but the header has no name for it."
        return [cells[position] for position in self.positions]


@dataclass(frozen=True)
class HeaderRule:
    """What the user said about the header."""

    present: bool = True
    line: int | None = None
    columns: Columns | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.present, bool):
            raise UsageError("header= is True or False. To say where the header is, pass header_line=.")
        if self.line is not None and (type(self.line) is not int or self.line < 1 or not self.present):
            raise UsageError("header_line= is a line number, from 1, and does not go with header=False.")

    def find(self, rows: Sequence[Row]) -> int:
        """The position of the header among the first rows, or of the first record if there is none."""
        if self.line or not self.present:
            return 0
        top = rows[:_MOST_TITLES]
        if self.columns:
            for position, row in enumerate(top):
                if self.columns.all_in(row.cells):
                    return position
        comments = next((at for at, row in enumerate(top) if not _is_comment(row)), 0)
        return next((at for at in range(1, len(top)) if _follows_titles(rows, at)), comments)

    def layout(self, rows: Sequence[Row], name: str) -> Layout:
        if len(rows[self.find(rows)].cells) > limits.MAX_COLUMNS:
            raise InputError(f"{name} has more than {limits.MAX_COLUMNS:,} columns, which is the limit.")
        if not self.present:
            width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
            names = self.columns.names if self.columns else [f"column_{n + 1}" for n in range(width)]
            if width < len(names) or all(row.span > len(names) for row in rows):
                width = len(names)
            return Layout(tuple(names), tuple(range(len(names))), width, rows[0].line - 1)
        position = self.find(rows)
        header, body = rows[position], rows[position + 1 :]
        where = f"{name} line {header.line}"
        if position:
            log.info("%s is the header. What stands above it is taken for a title.", where)
        if not self.line and not self.columns:
            _refuse_doubtful(header, body, where)
        named = _names(header, body)
        if repeated := [text for text, count in Counter(named.values()).items() if count > 1]:
            raise InputError(
                f"{where}: two columns are named {repeated[0]!r}. Rename one, or pass header_line= if this "
                "line is not the header."
            )
        # Some programs end only the header with a separator, and some only the records.
        widths = Counter([len(header.cells)])
        widths.update(len(row.cells) for row in body for _ in range(2) if row.fits(header))
        width = max(widths.most_common(1)[0][0], max(named) + 1)
        marked = ["\ufeff" + header.cells[0], *header.cells[1:]]
        repeats = (header.cells, marked) if len(named) > 1 and not self.line else ()
        below = [row for row in body if row.fits(header) and row.cells not in repeats]
        is_doubtful = below and below[0] is body[0] and looks_like_subheader([row.cells for row in below])
        doubtful = body[0].line if is_doubtful else None
        return Layout(tuple(named.values()), tuple(named), width, header.line, repeats, doubtful)


def _most(rows: Sequence[Row], test: Callable[[Row], object]) -> bool:
    return 2 * sum(1 for row in rows if test(row)) > len(rows)


def _names(header: Row, body: Sequence[Row]) -> dict[int, str]:
    names = {}
    for at, cell in enumerate(header.cells):
        if cell.strip():
            names[at] = cell.strip()
        elif 2 * sum(at < row.span and bool(row.cells[at].strip()) for row in body) > len(body):
            names[at] = f"column_{at + 1}"
    return names


def _reads_as_names(row: Row) -> bool:
    cells = [cell.strip() for cell in row.filled]
    figures = [cell for cell in cells if _FIGURE.fullmatch(cell)]
    return len(figures) < len(cells) and all(map(_YEAR.fullmatch, figures))


def _is_comment(row: Row) -> bool:
    """Such as "# Source: x". "# of items" is a name."""
    return row.span == 1 and row.cells[0].startswith("# ") and ": " in row.cells[0]


def _follows_titles(rows: Sequence[Row], position: int) -> bool:
    header, above, body = rows[position], rows[:position], rows[position + 1 :]
    size = len(header.filled)
    if size < 2 or not _reads_as_names(header) or (body and not _most(body, lambda row: row.fits(header))):
        return False
    over_figures = bool(body) and not _most(body, _reads_as_names)
    set_apart = header.line > above[-1].line + 1

    def is_title(row: Row) -> bool:
        if row.cells[0].startswith("#") and row.span != header.span:
            return True
        if over_figures and row.span == 2 < size:  # A label and its value
            return True
        if set_apart:
            return len(row.filled) < size and (len(row.filled) == 1 or row.span < header.span)
        if len(row.cells) == len(header.cells):
            return len(row.filled) == 1 and (size > 2 or bool(row.cells[0]))
        # "Smith, John" under "name" is a value with a comma in it, and "Sales, March" above a header a title.
        if not body or 2 * len(row.filled) > size or (size == 2 and header.cells[1].startswith(" ")):
            return False
        return len(row.filled) == 1 or row.cells[1].startswith(" ") or not _reads_as_names(row)

    return all(map(is_title, above))


def _either(one: Row, other: Row) -> str:
    return (
        f"line {other.line} could be the header too. Pass header_line={one.line} or header_line={other.line}."
    )


def _refuse_doubtful(header: Row, body: Sequence[Row], where: str) -> None:
    settle = f"If it is the header, pass header_line={header.line}."
    cells = [cell.strip() for cell in header.cells]
    numbered = body and cells[0] == "1" and body[0].cells[0] == "2" and cells[1:2] != ["2"]
    if numbered or any(map(_MEASURE.fullmatch, cells)):
        raise InputError(
            f"{where} looks like a record, not a header. If the file has no header, pass header=False. "
            + settle
        )
    after_gaps = [row for above, row in pairwise([header, *body]) if row.line > above.line + 1]
    if header.span == 1 and " " in cells[0] and len(after_gaps) == 1:
        (other,) = after_gaps
        if other in body[:-1][:3] and _WORDS.fullmatch(other.cells[0]):
            raise InputError(f"{where} may be a title, and {_either(header, other)}")
    if body and _reads_as_names(body[0]) and len(body[0].cells) == len(cells):
        choice = _either(header, body[0])
        unnamed = [at for at, cell in enumerate(cells) if at and not cell and body[0].cells[at].strip()]
        if unnamed and (len(unnamed) > 1 or not all(map(_reads_as_names, body))):
            raise InputError(f"{where} has no name for column {unnamed[0] + 1}, and {choice}")
        like_title = body[0].line > header.line + 1 or cells[0][:2] == "# " or not _reads_as_names(header)
        if like_title and len(cells) < 3 and body[1:] and not any(map(_reads_as_names, body[1:])):
            raise InputError(f"{where} may be a title, and {choice}")
