"""Writes a workbook of one sheet, in which text is never a formula or a link."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any

from hinny.formats.table_writer import MAX_COLUMNS, TableWriter
from hinny.formats.values import as_text, plain
from hinny.model.errors import BadRecord, Misconfigured, UsageError, needs_extra

with needs_extra("xlsx"):
    import xlsxwriter

MAX_ROWS = 1_048_576
_MAX_TEXT = 32_767
_TIMES = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}
# XlsxWriter takes such text for markup of its own, unless it comes in pieces. In those it garbles escapes.
_MARKUP = re.compile("<r>.*</r>", re.S)
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x[0-9a-fA-F]{4}_")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _AllDigits(float):
    def __format__(self, _: str) -> str:  # XlsxWriter would leave out the seventeenth.
        return repr(self)


@dataclass(kw_only=True)
class XlsxWriter(TableWriter):
    sheet: str = "Sheet1"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"(?!')[^\[\]:*?/\\]{1,31}(?<!')", str(self.sheet)):
            raise UsageError(f"sheet={self.sheet!r} must be 1 to 31 characters, without any of []:*?/\\.")

    def make_row(self, cells: list[Any], keys: Mapping[Any, None]) -> tuple[list[Any], int]:
        if len(cells) > MAX_COLUMNS:
            raise BadRecord(f"A sheet holds at most {MAX_COLUMNS:,} columns.")
        if self.header + self.count >= MAX_ROWS:
            raise Misconfigured(f"A sheet holds at most {MAX_ROWS:,} rows, and there are more. Write CSV.")
        row = list(map(_cell, cells))
        return row, sum(len(cell) + 50 if type(cell) is str else 50 for cell in row)

    def put_table(self, names: list[str], batches: Iterator[tuple[list[Any], int]]) -> None:
        scratch = tempfile.TemporaryDirectory(prefix=self.scratch_prefix, dir=self.scratch_folder)
        options = {"constant_memory": True, "tmpdir": self.cleanup.enter_context(scratch), "use_zip64": True}
        book = xlsxwriter.Workbook(self.stream, options)
        # A fixed date makes the same records give the same bytes.
        book.set_properties({"created": datetime(2000, 1, 1)})
        sheet = book.add_worksheet(str(self.sheet))
        self.cleanup.callback(sheet.row_data_fh.close)
        # Wide enough for a date and time, which a narrow column shows as ####.
        sheet.set_column(0, max(len(names) - 1, 0), 20)
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIMES.items()}
        for number, row in enumerate(chain([names] * self.header, (r for rows, _ in batches for r in rows))):
            for column, value in enumerate(row):
                if type(value) is not str:
                    sheet.write(number, column, value, formats.get(type(value)))
                elif _MARKUP.fullmatch(value):
                    sheet.write_rich_string(number, column, value[:1], value[1:2], value[2:])
                elif value:
                    sheet.write_string(number, column, value)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _cell(value: Any) -> Any:
    """The value if a sheet can hold it without loss, and else its text."""
    kind = type(value := plain(value))
    if kind is bool or (kind is float and abs(value) < 1e308):
        return value if kind is bool else _AllDigits(value)
    if kind in (int, Decimal) and (n := Decimal(value)).is_finite() and Decimal(f"{float(n):.15g}") == n:
        return value
    has_more = getattr(value, "tzinfo", None) or getattr(value, "microsecond", 0) % 1000
    if kind in _TIMES and not has_more and getattr(value, "year", 2000) > 1900:
        return value
    text = as_text(value)
    if len(text) > _MAX_TEXT:
        raise BadRecord(f"A cell holds at most {_MAX_TEXT:,} characters, and a value has {len(text):,}.")
    if unfit := _SURROGATE.search(text) or (_MARKUP.fullmatch(text) and _ESCAPED.search(text)):
        raise BadRecord(f"{unfit[0]!r} cannot be written in a workbook.")
    return text
