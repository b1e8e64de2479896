"""Gives SQLite each column as one value, with a line for each cell, and a query that cuts it into rows.

The driver binds values one by one and holds the GIL meanwhile, so the steps stand still. SQLite's own
cutting takes longer, but runs beside them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

#: The bytes in which a line's end is looked for. With the whole rest, each cell would copy it.
_WINDOW = 256
_FIT_THE_WINDOW = re.compile(rb"(?:.{0,%d}\n)*+" % (_WINDOW - 1), re.S).fullmatch
#: The query has two values for each, and SQLite may allow no more than 999.
_MOST_COLUMNS = 400


class _Column(NamedTuple):
    lines: bytes
    type: str
    #: A null is a line with the byte ff, which UTF-8 never has.
    has_nulls: bool = False


def _column(cells: str | list[Any]) -> _Column | None:
    if isinstance(cells, str):
        return _Column(f"{cells}\n".encode(), "TEXT")
    kinds = set(map(type, cells))
    # No floats, since SQLite does not read every one back exactly.
    if not (kinds <= {str, NoneType} or kinds <= {int, NoneType}):
        return None
    shown = ["\udcff" if cell is None else cell for cell in cells] if NoneType in kinds else cells
    lines = ("%s\n" * len(cells) % tuple(shown)).encode(errors="surrogateescape")
    if str in kinds and lines.count(b"\n") > len(cells):
        return None
    return _Column(lines, "TEXT" if str in kinds else "INTEGER", NoneType in kinds)


def query(columns: Sequence[str | list[Any]], count: int) -> tuple[str, dict[str, Any]] | None:
    """A SELECT of these rows in their order, with its values, if all cells are short texts or whole numbers.

    A column is a list of converted values, or a text with a line for each.
    """
    values: dict[str, Any] = {"last": count - 1}
    names, first, following, cells = "n", "-1", "n + 1", []
    for at, column in enumerate(map(_column, columns)):
        if not column or at == _MOST_COLUMNS:
            return None
        lines, width = column.lines, len(column.lines) // count
        values[f"lines{at}"] = lines
        if lines[width - 1 :: width] == b"\n" * count:
            # Cells of one width, such as ids and dates, need no search.
            values[f"width{at}"] = width
            cell = f"substr(:lines{at}, 1 + n * :width{at}, :width{at} - 1)"
        elif _FIT_THE_WINDOW(lines):
            names, first = f"{names}, start{at}, next{at}", f"{first}, 1, 1"
            following += f", next{at}, next{at} + instr(substr(:lines{at}, next{at}, {_WINDOW}), x'0a')"
            cell = f"substr(:lines{at}, start{at}, next{at} - start{at} - 1)"
        else:
            return None
        cell = f"nullif({cell}, x'ff')" if column.has_nulls else cell
        cells.append(f"CAST({cell} AS {column.type})")
    places = f"SELECT {first} UNION ALL SELECT {following} FROM place WHERE n < :last"
    return (
        f"WITH RECURSIVE place({names}) AS ({places}) SELECT {', '.join(cells)} FROM place WHERE n >= 0",
        values,
    )
