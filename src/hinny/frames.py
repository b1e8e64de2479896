"""Payloads held in the columns of a Polars frame."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from hinny.model.errors import BadRecord, needs_extra
from hinny.model.tables import Table, TextTable

with needs_extra("frames"):
    import polars as pl

__all__ = ["FrameTable", "frame_of", "from_arrow", "is_plain", "pl"]

# Once it has freed a buffer this large, glibc reuses the memory of smaller ones. Until then it asks the
# system anew for each block's, which costs a tenth of a job's time. These bytes are never touched.
bytes(30_000_000)


class FrameTable(Table):
    frame: pl.DataFrame

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.columns = frame, tuple(frame.columns)

    def __len__(self) -> int:
        return self.frame.height

    def column(self, name: str) -> list[Any]:
        return self.frame.to_series(self.columns.index(name)).to_list()

    def cut(self, start: int, stop: int) -> Self:
        return type(self)(self.frame.slice(start, stop - start))

    def pick(self, flags: bytes) -> Self:
        return type(self)(self.frame.filter(mask_of(flags.ljust(len(self), b"\0"))))

    def joined(self, others: Sequence[Any]) -> Self | None:
        if all(isinstance(other, FrameTable) and other.frame.schema == self.frame.schema for other in others):
            return type(self)(pl.concat([self.frame, *(other.frame for other in others)]))
        return None

    def encode(self) -> bytes:
        """As Arrow, which names no code to run."""
        self.frame.write_ipc(buffer := io.BytesIO())
        return buffer.getvalue()

    @staticmethod
    def decode(data: bytes) -> FrameTable:
        return FrameTable(pl.read_ipc(data))


def is_plain(values: pl.Series) -> bool:
    """Whether each is a single value that Python has a type for, and can hold."""
    dtype = values.dtype
    if dtype == pl.Date or (dtype == pl.Datetime and dtype.time_unit != "ns"):  # type: ignore[attr-defined]
        days = values.cast(pl.Date).cast(pl.Int32)
        # Days since 1970, with one to spare for a time zone.
        return bool(days.is_between(-719_161, 2_932_895).all())
    return dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Null)


def from_arrow(batch: Any, names: Sequence[str]) -> FrameTable | None:
    """None unless its values are those that Arrow itself would give."""
    import pyarrow as pa

    def simpler(kind: Any) -> Any:
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    kinds = [simpler(kind) for kind in batch.schema.types]
    if not all(
        re.match(r"u?int|double|float$|bool|(large_)?string|date32|timestamp|decimal128", str(it))
        for it in kinds
    ):
        return None
    try:
        frame = pl.DataFrame(batch.rename_columns(names).cast(pa.schema(zip(names, kinds, strict=True))))
        return FrameTable(frame) if all(map(is_plain, frame)) else None
    except (pa.ArrowException, pl.exceptions.PolarsError):
        # Such as nanoseconds, or a zone that is an offset.
        return None


def mask_of(flags: bytes) -> pl.Series:
    return pl.Series(list(flags), dtype=pl.UInt8).cast(pl.Boolean)


def frame_of(payloads: Sequence[Any]) -> pl.DataFrame:
    """Raises if they do not fit in columns unchanged, such as where one has text and another a number."""
    if isinstance(payloads, FrameTable):
        return payloads.frame
    if isinstance(payloads, TextTable) and _reads_alike(payloads):
        return pl.read_csv(
            payloads.text.encode() + b"\n",
            has_header=False,
            separator=payloads.separator,
            quote_char=None,
            schema=dict.fromkeys(payloads.columns, pl.String),
        ).fill_null("")
    if isinstance(payloads, Table):
        columns = {name: payloads.column(name) for name in payloads.columns}
    elif odd := [each for each in payloads if not isinstance(each, Mapping) or not each]:
        raise BadRecord(
            f"A frame step takes records that are dicts with fields, not a {type(odd[0]).__name__}."
        )
    else:
        names = dict.fromkeys(name for payload in payloads for name in payload)
        columns = {name: [payload.get(name) for payload in payloads] for name in names}
    return pl.DataFrame([_series(name, values) for name, values in columns.items()])


def _reads_alike(table: TextTable) -> bool:
    """Polars would drop these characters, and an empty line."""
    is_simple = len(table.columns) > 1 and table.separator.isascii() and len(table.separator) == 1
    return (
        is_simple and "\r" not in table.text and table.text[:1].isascii() and table.text[:1] not in "\x1fx("
    )


def _series(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    series = pl.Series(name, values, strict=kinds != {int, float})
    # Polars makes what it can of mixed values, so all but the simplest columns are checked.
    if series.dtype == pl.Object or (
        kinds not in ({str}, {int}, {float}, {bool}) and series.to_list() != values
    ):
        raise BadRecord(f"A column cannot hold the values of {name} unchanged.")
    return series
