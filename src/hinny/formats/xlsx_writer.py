"""Writes a workbook of one sheet, in which text is never a formula or a link."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import IO, Any

from hinny.formats.table_writer import MAX_COLUMNS, TableWriter
from hinny.formats.values import as_text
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


@dataclass(kw_only=True)
class XlsxWriter(TableWriter):
    sheet: str = "Sheet1"

    def __post_init__(self) -> None:
        self.check_columns()
        if not re.fullmatch(r"(?!')[^\[\]:*?/\\]{1,31}(?<!')", str(self.sheet)):
            raise UsageError(f"sheet={self.sheet!r} must be 1 to 31 characters, without any of []:*?/\\.")

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._scratch = tempfile.mkdtemp(prefix=self.scratch_prefix, dir=self.scratch_folder)
        options = {"constant_memory": True, "tmpdir": self._scratch, "use_zip64": True}
        self._book = xlsxwriter.Workbook(stream, options)
        # A fixed date makes the same records give the same bytes.
        self._book.set_properties({"created": datetime(2000, 1, 1)})
        self._sheet = self._book.add_worksheet(str(self.sheet))
        self._formats = {kind: self._book.add_format({"num_format": code}) for kind, code in _TIMES.items()}
        self._row = 0

    def make_row(self, cells: list[Any]) -> list[Any]:
        if len(cells) > MAX_COLUMNS:
            raise BadRecord(f"A sheet holds at most {MAX_COLUMNS:,} columns.")
        return list(map(_cell, cells))

    def check_room(self, rows: int) -> None:
        if rows > MAX_ROWS:
            raise Misconfigured(
                f"A sheet holds at most {MAX_ROWS:,} rows, and there are more. Write CSV instead."
            )

    def put_header(self, row: list[Any]) -> None:
        # Wide enough for a date and time, which a narrow column shows as ####.
        self._sheet.set_column(0, len(row) - 1, 20)
        self.put_row(row, 0)

    def put_row(self, row: list[Any], missing: int) -> None:
        for column, value in enumerate(row):
            self._put_cell(column, value)
        self._row += 1

    def _put_cell(self, column: int, value: Any) -> None:
        if isinstance(value, str):
            if _MARKUP.fullmatch(value):
                self._sheet.write_rich_string(self._row, column, value[:1], value[1:2], value[2:])
            elif value:
                self._sheet.write_string(self._row, column, value)
        elif isinstance(value, bool):
            self._sheet.write_boolean(self._row, column, value)
        elif type(value) in _TIMES:
            self._sheet.write_datetime(self._row, column, value, self._formats[type(value)])
        else:
            self._sheet.write_number(self._row, column, value)

    def finish(self) -> None:
        super().finish()
        try:
            self._book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None

    def close(self) -> None:
        super().close()
        try:
            self._sheet.row_data_fh.close()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _cell(value: Any) -> Any:
    """The value if a sheet can hold it without loss, and else its text."""
    kind = type(value)
    if kind is bool or (kind is float and abs(value) < 1e308):
        return value
    if (
        kind in (int, Decimal)
        and Decimal(value).is_finite()
        and Decimal(f"{float(Decimal(value)):.15g}") == value
    ):
        return value
    if kind in _TIMES and not getattr(value, "tzinfo", None) and getattr(value, "year", 2000) > 1900:
        return value
    text = as_text(value)
    if len(text) > _MAX_TEXT:
        raise BadRecord(f"A cell holds at most {_MAX_TEXT:,} characters, and a value has {len(text):,}.")
    if unfit := _SURROGATE.search(text) or (_MARKUP.fullmatch(text) and _ESCAPED.search(text)):
        raise BadRecord(f"{unfit[0]!r} cannot be written in a workbook.")
    return text
