"""Parquet, whose columns have types. A value is read and written as it is, or its record fails."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any, NamedTuple
from uuid import UUID

from hinny.formats import limits
from hinny.formats.reader import File, Reader, distinct
from hinny.formats.stretch import Stretch, gathered
from hinny.formats.table_writer import TableWriter
from hinny.formats.values import as_text, plain
from hinny.model.errors import BadRecord, InputError, needs_extra
from hinny.model.values import fields_of

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_GROUP = 6  # Batches, of about a megabyte each, in a row group.
_PAGES = {"dictionary_pagesize_limit": 2**14, "data_page_size": 2**16}  # Each column holds both in memory.
_POOL = pa.system_memory_pool()  # Arrow's own keeps tens of megabytes that it no longer needs.
_UNFIT = (pa.ArrowException, ValueError, OverflowError, LookupError)
# Spark's times are in microseconds, and its year 9999 would overflow as nanoseconds.
_READING = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True, "pre_buffer": False}
_TIMES = {datetime: pa.timestamp("us"), time: pa.time64("us"), timedelta: pa.duration("us")}
_TYPES = _TIMES | {bool: pa.bool_(), str: pa.utf8(), bytes: pa.binary(), UUID: pa.uuid(), date: pa.date32()}


def _batches(table: Any, name: str) -> Iterator[Any]:
    for number, group in enumerate(map(table.metadata.row_group, range(table.num_row_groups))):
        if group.total_byte_size > limits.MAX_UNPACKED:
            raise InputError(f"{name} has a row group past the limit of {limits.MAX_UNPACKED:,} bytes.")
        for batch in table.iter_batches(1, [number], use_threads=False):
            # Repeated values are stored once, so only the rows that were read tell how large rows are.
            size = max(batch.nbytes / len(batch), group.total_byte_size / group.num_rows, 1)
            table.reader.set_batch_size(max(1, min(4 * len(batch), 2000, int(limits.CHUNK_SIZE / size))))
            yield batch


class ParquetReader(Reader):
    def read(self, file: File) -> Iterator[Stretch]:
        try:
            table = pq.ParquetFile(file.stream, buffer_size=2**16, **_READING)
            yield Stretch([], [], [], names=(names := distinct(table.schema_arrow.names)))
            line, keep = 1, None if self.declared else file.loading.in_columns
            for batch in _batches(table, file.name):
                lines, errors = range(line, line := line + len(batch)), dict[int, str]()
                if keep and (kept := keep(batch, names)):
                    yield Stretch(lines, kept, [])
                    continue
                columns = [self._values(*pair, errors) for pair in zip(names, batch.columns, strict=True)]
                rows = list(map(list, zip(*columns, strict=True)))
                texts = ["\t".join(["" if cell is None else str(cell) for cell in row]) for row in rows]
                yield from gathered(Stretch(lines, rows, texts, errors), names)
        except (*_UNFIT, OSError) as error:
            raise InputError(f"{file.name} is not a Parquet file, or is damaged: {error}") from None

    def _values(self, name: str, column: Any, errors: dict[int, str], at: int = 0) -> Any:
        try:
            if pa.types.is_temporal(column.type) and self.declared and self.declared.types.get(name) is str:
                return column.cast(pa.string()).to_pylist()
            if getattr(kind := column.type, "unit", None) == "ns":
                like = _TIMES[time if pa.types.is_time(kind) else timedelta]
                column = column.cast(pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else like)
            return column.to_pylist(maps_as_pydicts="strict")
        except _UNFIT as error:
            if len(column) > 1:
                return [self._values(name, column[n : n + 1], errors, n)[0] for n in range(len(column))]
            errors[at] = f"Python cannot hold this {name} ({error}). Declare a time as str in columns=."
            return [None]


class _Number(NamedTuple):
    kind: type
    #: The most digits before the point, and after it.
    whole: int = 0
    scale: int = 0

    def holding(self, value: Any) -> "_Number":
        """Whole numbers become decimals, or floats as far as those hold them exactly."""
        kind = Decimal if type(value) is int and not -(2**63) <= value < 2**63 else type(value)
        exact = Decimal(0 if kind is float else value)
        if {kind, self.kind} == {float, Decimal} or not exact.is_finite():
            raise ValueError(f"it is {value!r}")
        whole, scale = max(self.whole, exact.adjusted() + 1), max(self.scale, -int(exact.as_tuple().exponent))
        if whole + scale > (15 if float in (kind, self.kind) else 76):
            raise ValueError("the column would lose digits")
        return _Number(self.kind if kind is int else kind, whole, scale)


def _fit(value: Any, shape: Any, depth: int = 0) -> tuple[Any, Any]:
    """The value for Arrow, and the column's shape with it: a type, a `_Number`, or a list or dict of such."""
    kind: Any = type(value := plain(value))
    if value is None:
        return None, shape
    if kind in (int, float, Decimal) and type(shape := shape or _Number(int)) is _Number:
        return value, shape.holding(value)
    if kind in _TYPES:
        if getattr(value, "tzinfo", None) or (kind is timedelta and abs(value.days) > 10**8):
            kind = pa.timestamp("us", "UTC") if kind is datetime else None
        if kind is not None and shape in (None, kind) and (kind is not str or value.encode() is not None):
            return value, kind
    elif depth > 30:
        raise ValueError("it is nested more than 30 levels deep, which is the limit")
    elif (parts := fields_of(value)) is not None and type(shape := shape or {}) is dict and (parts or shape):
        fitted = {as_text(key): _fit(v, shape.get(as_text(key)), depth + 1) for key, v in parts.items()}
        return {key: v for key, (v, _) in fitted.items()}, shape | {key: s for key, (_, s) in fitted.items()}
    elif isinstance(value, list | tuple) and type(shape := shape or [None]) is list:
        items, shape = list(value), shape.copy()
        for at, item in enumerate(value):
            items[at], shape[0] = _fit(item, shape[0], depth + 1)
        return items, shape
    raise ValueError(f"it is of type {type(value).__name__}")


def _arrow(shape: Any) -> Any:
    if type(shape) is _Number:
        decimal, digits = (pa.decimal256, 76) if shape.whole + shape.scale > 38 else (pa.decimal128, 38)
        return {int: pa.int64(), float: pa.float64(), Decimal: decimal(digits, shape.scale)}[shape.kind]
    if type(shape) is dict:
        return pa.struct({key: _arrow(inner) for key, inner in shape.items()})
    return pa.list_(_arrow(shape[0])) if type(shape) is list else _TYPES.get(shape, shape or pa.null())


def _arrays(rows: Any, missing: int, kinds: list[Any]) -> Iterator[Any]:
    """`rows` are lists of cells, or an Arrow table."""
    columns = zip(*rows, strict=True) if type(rows) is list else rows.columns
    for values, kind in zip([*columns, *[[None] * len(rows)] * missing], kinds, strict=True):
        if isinstance(values, pa.ChunkedArray):
            try:
                values = values.cast(kind).combine_chunks()
            except pa.ArrowException:  # Arrow goes by the types, and not by the values.
                values = values.to_pylist()
        yield pa.array(values, kind, memory_pool=_POOL)


class ParquetWriter(TableWriter):
    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._shapes: dict[Any, Any] = {}
        self.header = True

    def write_unparsed(self, text: str) -> None:
        self.write({"_raw": text})

    def make_row(self, cells: list[Any], keys: Mapping[Any, None]) -> tuple[list[Any], int]:
        shapes = {}
        for at, key in enumerate(keys or cells):
            try:
                cells[at], shapes[key] = _fit(cells[at], old := self._shapes.get(key))
            except ValueError as error:
                raise BadRecord(f"The column {key!r} ({_arrow(old)}) cannot take a value: {error}.") from None
        self._shapes |= shapes if keys else {}
        return cells, sum(len(cell if type(cell) in (str, bytes) else str(cell)) for cell in cells)

    def put_table(self, names: list[str], batches: Iterator[tuple[list[Any], int]]) -> None:
        schema = pa.schema(zip(distinct(names), map(_arrow, map(self._shapes.get, self.keys)), strict=True))
        arrays = ([*_arrays(rows, missing, schema.types)] for rows, missing in batches)
        with pq.ParquetWriter(self.stream, schema, write_batch_size=64, memory_pool=_POOL, **_PAGES) as file:
            while group := [pa.record_batch(each, schema=schema) for each in islice(arrays, _GROUP)]:
                file.write_table(pa.Table.from_batches(group))
