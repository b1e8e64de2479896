"""Takes a pandas, Polars or Arrow table as records. Iterating over one would give its columns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hinny.model.errors import UsageError
from hinny.model.source import Chunk, Loading, Source

_ROWS = 1000
_TABLES = {("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}


def as_records(given: Any) -> Any:
    """Anything but a table is returned as it is."""
    if type(given).__name__ == "LazyFrame":
        given = given.collect()
    # By its class's library, since a cursor or a worksheet has some of a table's attributes too.
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(given).__mro__}
    is_table = hasattr(type(given), "itertuples") or names & _TABLES
    return _Rows(given) if is_table else given


class _Rows(Source):
    def __init__(self, table: Any) -> None:
        # An index that has a name holds data, as after `set_index` or `groupby`.
        is_indexed = hasattr(type(table), "itertuples") and any(table.index.names)
        self._table = table = table.reset_index() if is_indexed else table
        self._names = tuple(
            map(str, table.column_names if hasattr(type(table), "column_names") else table.columns)
        )
        if twice := [name for name in self._names if self._names.count(name) > 1]:
            raise UsageError(f"The table has two columns named {twice[0]}. Rename one.")

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        table = self._table
        for start in range(0, len(table) if self._names else 0, _ROWS):
            if hasattr(type(table), "itertuples"):
                columns = [_of_pandas(column) for _, column in table.iloc[start : start + _ROWS].items()]
            elif hasattr(type(table), "iter_rows"):
                columns = [column.to_list() for column in table.slice(start, _ROWS)]
            else:
                columns = [column.to_pylist() for column in table.slice(start, _ROWS).columns]
            yield Chunk(list(zip(*columns, strict=True)), self._names)


def _of_pandas(column: Any) -> list[Any]:
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if is_empty else _standard(value) for value, is_empty in cells]


def _standard(value: Any) -> Any:
    """pandas' own times stay only where they have nanoseconds, which Python's would lose."""
    if type(value).__name__ == "Timestamp" and not value.nanosecond:
        return value.to_pydatetime()
    if type(value).__name__ == "Timedelta" and not value.nanoseconds:
        return value.to_pytimedelta()
    return value.tolist() if type(value).__module__ == "numpy" else value
