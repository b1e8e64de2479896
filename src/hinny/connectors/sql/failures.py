"""The sink that keeps failed records in a table."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.creating import create_table
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.sinks import DatabaseSink
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.table_plans import TableOptions, TablePlanner
from hinny.connectors.sql.tables import Kind, split_name
from hinny.connectors.sql.transaction import transact
from hinny.connectors.sql.values import as_json
from hinny.masking.secrets import scrub
from hinny.model.record import Record, StepError
from hinny.model.sink import SinkContext

_KEY = ("job", "instance_id", "record_number")
#: None is text of at most 200 characters.
_COLUMNS = {
    "job": None,
    "instance_id": None,
    "record_number": Kind.INTEGER,
    "source": Kind.TEXT,
    "step": None,
    "error_type": None,
    "error": Kind.TEXT,
    "failed_at": Kind.INSTANT,
    "payload": Kind.TEXT,
}


def _storable(text: str) -> str:
    """Whatever made the record fail must not also keep it out of this table."""
    return scrub(text).encode(errors="backslashreplace").decode().replace("\0", "\\u0000")


def _payload(payload: Any) -> str:
    try:
        return as_json(payload, decimals_as_text=True)
    except Refused:
        return as_json(repr(payload))


class DeadLetters(DatabaseSink):
    """Needs no receipts: a record has one row, which a repeat replaces."""

    accept_policy = "only_failures"
    withdraws = True
    adds = False
    creates_database = True

    def __init__(self, address: Address, table: str) -> None:
        super().__init__(address, table, receipts=False)
        self._options = TableOptions(table, _KEY, exact=False)

    def ledger(self, context: SinkContext) -> AbstractContextManager[None]:
        return nullcontext()

    def for_trial(self, folder: Callable[[], str]) -> None:
        return None

    def make_planner(self, connection: Connection) -> TablePlanner:
        types = {
            name: connection.types[kind] if kind else connection.key_type for name, kind in _COLUMNS.items()
        }
        create_table(connection, self._options.name, types, _KEY)
        planner = TablePlanner(connection, self._options)
        self._table_sql = planner.table.sql
        return planner

    def rehearse(self, connection: Connection) -> str:
        is_there = connection.describe(*split_name(self._options.name))
        if is_there:
            TablePlanner(connection, replace(self._options, columns=list(_COLUMNS)))
        return f"the table {self._options.name}{'' if is_there else ' will be created'}"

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
        connection = self.connection
        condition = " AND ".join(f"{column} = :{column}" for column in _KEY)
        statement = parse(f"DELETE FROM {self._table_sql} WHERE {condition}", self.address.kind)
        bound = [connection.bind(statement, self._key(record)) for record in records]
        if bound:
            transact(
                connection, None, lambda: connection.execute_many(bound[0][0], [row for _, row in bound])
            )
