"""Hands a frame to a file's writer column by column. The file is the same as if it had come row by row."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from hinny.formats.csv_writer import CsvWriter
from hinny.formats.parquet import ParquetWriter
from hinny.formats.safe import escape
from hinny.formats.values import as_text
from hinny.formats.writer import Writer
from hinny.frames import FrameTable, is_plain, pl
from hinny.model.errors import BadRecord

# Whatever `escape` changes starts with none of these.
_UNSUSPECTED = r"^(?:[0-9A-Za-z]|-[0-9.]+$|$)"


def write_frame(writer: Writer, table: FrameTable) -> bool:
    """False, with nothing written, if its rows have to go one by one."""
    if not isinstance(writer, CsvWriter | ParquetWriter) or table.columns != tuple(writer.keys):
        return False
    with suppress(BadRecord):
        rows = _lines(writer, table) if isinstance(writer, CsvWriter) else _arrow(writer, table)
        if rows is not None:
            writer.add_batch(rows)
            return True
    return False


def _texts(table: FrameTable, values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if is_plain(values) and isinstance(dtype, pl.Datetime) and not dtype.time_zone:
        return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").str.strip_suffix(".000000")
    # Outside this range Python and Polars spell an exponent differently.
    is_decimal = dtype == pl.Float64 and ((values == 0) | values.abs().is_between(1e-4, 1e15)).all()
    if (
        is_decimal
        or dtype.is_integer()
        or (dtype in (pl.String, pl.Boolean, pl.Date, pl.Decimal) and is_plain(values))
    ):
        return values.cast(pl.String)
    return pl.Series(values.name, map(as_text, table.column(values.name)), pl.String)


def _lines(writer: CsvWriter, table: FrameTable) -> list[str]:
    cells = []
    for values in table.frame:
        texts = _texts(table, values).fill_null("")
        if writer.spreadsheet_safe and len(odd := texts.filter(~texts.str.contains(_UNSUSPECTED)).unique()):
            texts = texts.replace(odd, pl.Series(map(escape, odd), dtype=pl.String))
        quoted = '"' + texts.str.replace_all('"', '""', literal=True) + '"'
        is_odd = texts.str.contains_any([*'";\t\r\n', writer.delimiter]) | writer.quote_all
        cells.append(quoted.zip_with(is_odd, texts))
    lines = pl.select(pl.concat_str(cells, separator=writer.delimiter)).to_series().replace("", '""')
    if not re.fullmatch("utf.?8", writer.encoding, re.I):
        writer.encodable(lines.str.join().item())
    return lines.to_list()


def _arrow(writer: ParquetWriter, table: FrameTable) -> Any:
    frame = table.frame.fill_nan(None)
    if not all(map(is_plain, frame)):
        return None
    # A column that holds the least and the greatest of them holds all.
    for end in (frame.min(), frame.max()):
        writer.make_row(list(end.row(0)), writer.keys)
    return frame.to_arrow()
