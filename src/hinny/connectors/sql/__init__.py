"""SQLite, PostgreSQL, MySQL, MariaDB and Oracle: a source, sinks, and statements for steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hinny.connectors.sql.connection import Executed
from hinny.connectors.sql.database import Database
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.failures import DeadLetters
from hinny.connectors.sql.sinks import StatementSink, TableSink, column_names
from hinny.connectors.sql.source import Select
from hinny.model.durations import Duration
from hinny.model.errors import UsageError
from hinny.model.sink import Sink
from hinny.model.source import Source
from hinny.watermarks import Watermark

__all__ = ["Database", "Executed", "Refused", "dead_letters", "execute", "insert", "select", "upsert"]


def select(
    url: str,
    query: str,
    params: Mapping[str, Any] | None = None,
    *,
    fetch_size: int = 1000,
    watermark: str | None = None,
    start: Any = None,
    lookback: Duration | None = None,
    watermark_name: str | None = None,
) -> Source:
    """Streams a query's rows as dicts. With `watermark`, a column, only those that the job has not loaded."""
    if watermark is None and any(option is not None for option in (start, lookback, watermark_name)):
        raise UsageError("start=, lookback= and watermark_name= need watermark=, the column to follow.")
    mark = None if watermark is None else Watermark(watermark, start, lookback, watermark_name)
    return Select(url, query, params, fetch_size, mark)


def insert(
    url: str, table: str, *, returning: str | Sequence[str] | None = None, receipts: bool = True
) -> Sink:
    """Inserts each payload as a row. The `returning` columns go to `record.vars[step_name]`."""
    return TableSink(url, table, (), returning, receipts)


def upsert(
    url: str,
    table: str,
    key: str | Sequence[str],
    *,
    returning: str | Sequence[str] | None = None,
    receipts: bool = True,
) -> Sink:
    """Inserts each payload, or updates the row that has its `key`. The later of two records wins."""
    return TableSink(url, table, column_names(key, "key"), returning, receipts)


def execute(url: str, statement: str, *, receipts: bool = True) -> Sink:
    """Runs a statement for each payload, whose fields fill its `:name` parameters."""
    return StatementSink(url, statement, receipts)


def dead_letters(url: str, table: str = "dead_letters") -> Sink:
    """Keeps a row for each failed record, until it succeeds. Creates the table if there is none."""
    return DeadLetters(url, table)
