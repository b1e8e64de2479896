"""A workbook as Mule reads it: an object with an array of rows for each sheet."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.runtime.values import make_object
from hinny.formats.stretch import Item
from hinny.formats.values import as_text

MIME = "application/xlsx"
READER = {"header": True, "ignoreEmptyLine": True, "tableOffset": "A1", "zipBombCheck": True}


def read(source: Source, options: Options) -> dict[str, Any]:
    # Only a workbook needs the xlsx extra.
    from hinny.formats.workbook import open_workbook

    with open_workbook(source.stream, source.name) as book:
        return {
            sheet: list(_table(book.rows(sheet, errors_as_text=True), options, f"{source.name} ({sheet})"))
            for sheet in book.sheets
        }


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _corner(place: str) -> tuple[int, int]:
    found = re.fullmatch(r"([A-Z]{1,3})([0-9]{1,7})", place.upper())
    if not found:
        raise Error(f"`tableOffset` is a cell such as B3, not {place!r}.")
    return next(at for at in range(26**4) if _letters(at) == found[1]), int(found[2])


def _value(cell: Any) -> Any:
    return datetime.combine(cell, time()) if type(cell) is date else "" if cell is None else cell


def _table(rows: Iterator[Item], options: Options, name: str) -> Iterator[Any]:
    left, top = _corner(options["tableOffset"])
    names: list[str] = []
    wants_header, last = options["header"], 0
    for row in rows:
        if row.line < top:
            continue
        if row.error:
            raise Error(f"{name} row {row.line}: {row.error}")
        cells = row.value[left:]
        if not cells:
            continue
        if last and not options["ignoreEmptyLine"]:
            yield from (dict.fromkeys(names, "") for _ in range(last + 1, row.line))
        last = row.line
        if wants_header:
            names = [as_text(cell) or _letters(at) for at, cell in enumerate(cells, left)]
            wants_header = False
            continue
        names += map(_letters, range(left + len(names), left + len(cells)))
        cells += [None] * (len(names) - len(cells))
        yield make_object(list(zip(names, map(_value, cells), strict=True)))
