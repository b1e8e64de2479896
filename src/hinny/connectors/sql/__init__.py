"""SQL databases: a source, sinks, a lookup, and statements for steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hinny.connectors.sql.connecting import address_of
from hinny.connectors.sql.connection import Executed
from hinny.connectors.sql.database import Database
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import JsonNull, JsonString
from hinny.connectors.sql.failures import DeadLetters
from hinny.connectors.sql.lookups import Lookup
from hinny.connectors.sql.record_plans import RowsOf
from hinny.connectors.sql.replacing import Replacement
from hinny.connectors.sql.sinks import StatementSink, TableSink, Together
from hinny.connectors.sql.source import Select
from hinny.connectors.sql.table_plans import TableOptions
from hinny.connectors.sql.tables import column_names
from hinny.model.durations import Duration
from hinny.model.errors import UsageError
from hinny.model.sink import Sink
from hinny.watermarks import Watermark

__all__ = [
    "JSON_NULL",
    "Database",
    "Executed",
    "JsonString",
    "Refused",
    "dead_letters",
    "execute",
    "insert",
    "lookup",
    "replace",
    "select",
    "together",
    "upsert",
]

JSON_NULL = JsonNull.NULL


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
) -> Select:
    """Streams a query's rows as dicts. With `watermark`, a column, only those that the job has not loaded."""
    if watermark is None and any(option is not None for option in (start, lookback, watermark_name)):
        raise UsageError("start=, lookback= and watermark_name= need watermark=, the column to follow.")
    mark = None if watermark is None else Watermark(watermark, start, lookback, watermark_name)
    return Select(address_of(url), query, params, fetch_size, mark)


def insert(
    url: str,
    table: str,
    *,
    rows: RowsOf | None = None,
    columns: Sequence[str] | None = None,
    create: bool = False,
    returning: str | Sequence[str] | None = None,
    exact: bool = True,
    override_identity: bool = False,
    drained: bool = False,
    receipts: bool = True,
) -> TableSink:
    """Inserts each payload as a row, or all the rows that `rows` gives for it.

    `columns` picks the fields to write, and `create` makes a missing table from their values' types. The
    `returning` columns go to `record.vars[step_name]`. Without `exact`, a column may round or cut a value.
    `override_identity` loads ids into a column that is GENERATED ALWAYS. `drained` marks a table that
    a consumer empties, so that missing rows are no sign of a loss.
    """
    options = TableOptions(table, (), returning, columns, create, exact, override_identity, drained)
    return TableSink(address_of(url), options, receipts, rows)


def upsert(
    url: str,
    table: str,
    key: str | Sequence[str],
    *,
    rows: RowsOf | None = None,
    columns: Sequence[str] | None = None,
    create: bool = False,
    returning: str | Sequence[str] | None = None,
    exact: bool = True,
    override_identity: bool = False,
    drained: bool = False,
    receipts: bool = True,
) -> TableSink:
    """As `insert`, but updates the row that has the payload's `key`. The later of two records wins."""
    options = TableOptions(
        table, column_names(key, "key"), returning, columns, create, exact, override_identity, drained
    )
    return TableSink(address_of(url), options, receipts, rows)


def replace(
    url: str,
    table: str,
    where: str | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    allow_empty: bool = False,
    rows: RowsOf | None = None,
    columns: Sequence[str] | None = None,
    create: bool = False,
    exact: bool = True,
    override_identity: bool = False,
    receipts: bool = True,
) -> Replacement:
    """Puts the rows in place of the table's, or of those that match `where`, in one last transaction.

    A `:name` in `where` is taken from `params`, or else from the job's. The rest is as for `insert`.
    """
    options = TableOptions(table, (), None, columns, create, exact, override_identity, drained=True)
    return Replacement(address_of(url), options, receipts, rows, where, params or {}, allow_empty=allow_empty)


def execute(
    url: str,
    statement: str,
    *,
    rows: RowsOf | None = None,
    allow_no_rows: bool = False,
    exact: bool = True,
    receipts: bool = True,
) -> StatementSink:
    """Runs a statement for each payload, whose fields fill its `:name` parameters.

    An UPDATE or DELETE that matches no row fails its record, unless `allow_no_rows` is set.
    """
    return StatementSink(address_of(url), statement, receipts, rows, exact=exact, allow_no_rows=allow_no_rows)


def together(*sinks: Sink) -> Together:
    """Several sinks of one database in one transaction, in their order. A record is in all or in none."""
    return Together(sinks)


def lookup(
    url: str, table: str, *, on: str | Sequence[str] | Mapping[str, str], into: str, missing: str = "fail"
) -> Lookup:
    """An aggregator that puts the table's matching row in each payload's field `into`.

    `on` names the columns, or maps the payload's fields to them. `missing` is "fail", "skip" or "none".
    """
    return Lookup(address_of(url), table, on, into, missing)


def dead_letters(url: str, table: str = "dead_letters") -> DeadLetters:
    """Keeps a row for each failed record, until it succeeds. Creates the table if there is none."""
    return DeadLetters(address_of(url), table)
