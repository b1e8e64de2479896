"""Spells a frame for COPY, with no Python object for a value whose type fits its column."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from hinny.connectors.sql.tables import Column, Kind
from hinny.frames import FrameTable, pl

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def _fits(values: pl.Series, column: Column) -> bool:
    """Whether the column takes each of them unchanged, as Polars spells it, or else refuses it."""
    dtype, kind, scale = values.dtype, column.kind, column.scale
    if column.extra.is_array or column.type in ("name", '"char"'):
        return False
    if dtype == pl.String:
        would_change = "\0| $" if "varying(" in column.type else "\0"
        return kind is Kind.TEXT and not values.str.contains(would_change).any()
    if dtype.is_integer() or isinstance(dtype, pl.Decimal):
        digits = getattr(dtype, "scale", 0)
        return (kind is Kind.INTEGER and dtype.is_integer()) or (
            kind is Kind.DECIMAL and (scale is None or scale >= digits)
        )
    if dtype == pl.Datetime("us"):
        return kind is Kind.TIMESTAMP and dtype.time_zone is None and scale in (None, 6)  # type: ignore[attr-defined]
    if dtype == pl.Float64:
        return kind is Kind.FLOAT and bool(values.is_finite().all())
    return (dtype == pl.Date and kind is Kind.DATE) or (dtype == pl.Boolean and kind is Kind.BOOLEAN)


def spelled(
    table: FrameTable, columns: list[Column], convert: Callable[[list[Any], Column], list[Any] | None]
) -> pl.DataFrame | None:
    """`convert` is the general way, for the other columns. If it refuses a value, this gives None."""
    ready = []
    for values, column in zip(table.frame, columns, strict=True):
        if not _fits(values, column):
            if (converted := convert(table.column(values.name), column)) is None:
                return None
            values = pl.Series(values.name, [it if it is None else str(it) for it in converted], pl.String)
        if values.dtype == pl.String and values.str.contains_any(list(_ESCAPES)).any():
            values = values.str.replace_many(_ESCAPES)
        ready.append(values)
    return pl.DataFrame(ready)


def copy_data(frame: pl.DataFrame) -> bytes:
    frame.write_csv(
        data := io.BytesIO(), include_header=False, separator="\t", null_value="\\N", quote_style="never"
    )
    return data.getvalue()
