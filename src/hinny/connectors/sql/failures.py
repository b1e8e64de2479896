"""The sink that keeps failed records in a table."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from hinny.connectors.sql import receipts
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.plans import Planner, TablePlanner, split_name
from hinny.connectors.sql.sinks import DatabaseSink
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.transaction import transact
from hinny.connectors.sql.values import as_json
from hinny.masking.secrets import scrub
from hinny.model.record import Record, StepError

_KEY = ("job", "instance_id", "record_number")
_COLUMNS = {
    "job": "name",
    "instance_id": "name",
    "record_number": "integer",
    "source": "text",
    "step": "name",
    "error_type": "name",
    "error": "text",
    "failed_at": "time",
    "payload": "text",
}


def _storable(text: str) -> str:
    """Whatever made the record fail must not also keep it out of this table."""
    return scrub(text).encode(errors="backslashreplace").decode().replace("\0", "\\u0000")


def _payload(payload: Any) -> str:
    try:
        return as_json(payload)
    except Refused:
        return as_json(repr(payload))


class DeadLetters(DatabaseSink):
    """Needs no receipts: a record has one row, which a repeat replaces."""

    accept_policy = "only_failures"
    withdraws = True
    _creates_database = True

    def __init__(self, url: str, table: str) -> None:
        split_name(table)
        super().__init__(url, table, receipts=False)
        self._table = table

    def _make_planner(self, connection: Connection) -> Planner:
        schema, name = split_name(self._table)
        columns = ", ".join(
            f"{column} {connection.types[kind]}{' NOT NULL' * (column in _KEY)}"
            for column, kind in _COLUMNS.items()
        )
        quoted = ".".join(connection.new_name(part) for part in (schema, name) if part)
        receipts.create_table(
            connection,
            lambda: connection.describe(schema, name),
            f"CREATE TABLE {quoted} ({columns}, PRIMARY KEY ({', '.join(_KEY)})){connection.table_options}",
            f"The dead-letter table {self._table} cannot be created.",
        )
        planner = TablePlanner(connection, self._table, _KEY)
        self._table_sql = planner.table.sql
        return planner

    def _key(self, record: Record) -> dict[str, Any]:
        job, instance = self._context.job[:200], self._context.instance_id[:200]
        return {"job": job, "instance_id": instance, "record_number": record.number}

    def _row(self, payload: Any, record: Record) -> dict[str, Any]:
        error = record.errors[-1] if record.errors else StepError("", "", "")
        return {
            **self._key(record),
            "source": record.source and _storable(str(record.source)),
            "step": error.step[:200],
            "error_type": error.type[:200],
            "error": _storable(error.message),
            "failed_at": datetime.fromtimestamp(error.at or time.time(), UTC),
            "payload": _storable(_payload(payload)),
        }

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        return super().write(list(map(self._row, payloads, records)), records)

    def withdraw(self, records: Sequence[Record]) -> None:
        connection = self._connection
        assert connection, "The sink is not open."
        condition = " AND ".join(f"{column} = :{column}" for column in _KEY)
        statement = parse(f"DELETE FROM {self._table_sql} WHERE {condition}", self._address.kind)
        bound = [connection.bind(statement, self._key(record)) for record in records]
        if bound:
            transact(
                connection, None, lambda: connection.execute_many(bound[0][0], [row for _, row in bound])
            )
