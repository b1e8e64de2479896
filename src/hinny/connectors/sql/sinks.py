"""The sinks that write a group to a table, through a statement, or through several of these at once."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import partial
from typing import Any, Self

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import connect, connected
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.ledger import DatabaseLedger
from hinny.connectors.sql.plans import Plan, Planner
from hinny.connectors.sql.receipts import Receipt, prepare_receipts
from hinny.connectors.sql.record_plans import Part, RecordPlanner, RowsOf
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.statement_plans import StatementPlanner
from hinny.connectors.sql.table_plans import TableOptions, TablePlanner, field_named
from hinny.connectors.sql.transaction import GroupWriter
from hinny.connectors.sql.values import row_of
from hinny.model.call import Group, is_trial
from hinny.model.errors import Misconfigured, UsageError
from hinny.model.record import Record
from hinny.model.sink import Ledger, Sink, SinkContext
from hinny.model.tables import Table

# Noted in the instance, so that after a restart too a record with a stray key fails alone.
_FITTED = "names fit"
_ROWS_TOGETHER = 15_000


class DatabaseSink(Sink):
    """Holds a connection of its own, from `open` to `commit` or `abort`. A subclass plans its groups."""

    creates_database = False
    #: The tables that keep what it writes, each with whether a record leaves exactly one row there.
    kept_in: Mapping[str, bool] = {}
    #: What it writes to, within its database.
    writes: str
    # Of the copy that `open` returns:
    connection: Connection
    _context: SinkContext
    _planner: Planner
    _writer: GroupWriter
    _has_fitted: bool

    def __init__(self, address: Address, name: str, receipts: bool, rows: RowsOf | None = None) -> None:
        if rows is not None and not callable(rows):
            raise UsageError("rows= takes a function, which is given a payload and returns its rows.")
        self.address, self.name, self.receipts, self.rows = address, name, receipts, rows
        self.writes = name

    @property
    def target(self) -> str:  # type: ignore[override]
        return f"{self.writes} in {self.address.target}"

    @property
    def _is_still_to_be_made(self) -> bool:
        return self.address.kind == "sqlite" and not os.path.exists(self.address.path)

    @contextmanager
    def _ledger(self, context: SinkContext) -> Iterator[Ledger]:
        is_absent = self._is_still_to_be_made and not self.creates_database
        with nullcontext() if is_absent else connected(self.address, create=True) as connection:
            if connection:
                connection.limit_lock_waits(True)
            yield DatabaseLedger(connection, dict(self.kept_in), context, receipts=self.receipts)

    def ledger(self, context: SinkContext) -> AbstractContextManager[Ledger | None]:
        return self._ledger(context)

    def for_trial(self, folder: Callable[[], str]) -> Sink | None:
        """Each transaction is rolled back, since `finish` knows a trial."""
        return None if self.creates_database and self._is_still_to_be_made else self

    def __repr__(self) -> str:
        return f"<{self.name} in {self.address}>"

    @abstractmethod
    def make_planner(self, connection: Connection) -> Planner:
        """For payloads that are one row each."""

    @abstractmethod
    def rehearse(self, connection: Connection) -> str:
        """Checks what can be checked without writing, and says what was reached."""

    def part(self, connection: Connection) -> Part:
        return Part(self.name, self.make_planner(connection), self.rows)

    def probe(self) -> str:
        """Tries the login and the table, and writes nothing. Raises `Misconfigured` or `Unavailable`."""
        if self.creates_database and self._is_still_to_be_made:
            if not os.access(folder := os.path.dirname(self.address.path), os.W_OK):
                raise Misconfigured(
                    f"{self.address} cannot be created, since {folder} is missing or read-only."
                )
            return f"{self.address}: the file will be created"
        with connected(self.address) as connection:
            connection.limit_lock_waits(True)
            return f"{self.address}: {self.rehearse(connection)}"

    def open(self, context: SinkContext) -> Self:
        opened = copy(self)
        connection = opened.connection = connect(self.address, create=self.creates_database)
        connection.is_beside_steps = not context.has_workers
        try:
            connection.prepare_to_load()
            connection.limit_lock_waits(True)
            opened._planner = (
                RecordPlanner([self.part(connection)]) if self.rows else opened.make_planner(connection)
            )
            if self.receipts and not is_trial():
                prepare_receipts(connection)
        except Exception as error:
            connection.close()
            raise connection.explain(error) from None
        opened._context, opened._writer = context, GroupWriter(connection)
        opened._planner.names_have_fitted = opened._has_fitted = bool(context.notes.get(_FITTED))
        return opened

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        return self._write(len(payloads), lambda start, stop: self._planner(payloads[start:stop]))

    def _write(self, count: int, plan_of: Callable[[int, int], Plan]) -> Sequence[Any] | None:
        answers = self._writer.write(count, plan_of, Receipt.next() if self.receipts else None)
        if not self._has_fitted:
            self._context.notes[_FITTED] = self._has_fitted = True
        return answers

    def commit(self) -> None:
        self.abort()

    def abort(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close()


def _rehearse(connection: Connection, text: str, values: Sequence[Any] | None = None) -> None:
    try:
        connection.rehearse(text, values)
    except Exception as error:
        if connection.fault(error) is not Fault.RECORD:  # The values are stand-ins.
            raise


class TableSink(DatabaseSink):
    def __init__(self, address: Address, options: TableOptions, receipts: bool, rows: RowsOf | None) -> None:
        super().__init__(address, f"{'upsert' if options.key else 'insert'}_{options.name}", receipts, rows)
        self.options, self.creates_database = options, options.create
        self.writes, self.adds, self.takes_tables = options.name.lower(), not options.key, not rows
        self.kept_in = {} if options.drained else {options.name: not (options.key or rows)}
        if options.key:
            self.keys_of = self._keys_of
        # On these a commit costs more than a small group's rows.
        if address.kind in ("sqlite", "postgresql") and receipts and not options.returning and not rows:
            self.takes_together = _ROWS_TOGETHER

    def _keys_of(self, payload: Any) -> list[Sequence[Any]]:
        rows = map(row_of, self.rows(payload) if self.rows else [payload])
        return [[field_named(row, name) for name in self.options.key] for row in rows]

    def make_planner(self, connection: Connection) -> TablePlanner:
        planner = TablePlanner(connection, self.options)
        if self.receipts and not planner.is_to_be_created and not planner.table.transactional:
            raise Misconfigured(
                f"The table {self.options.name} has a storage engine without transactions, so a group could "
                "be written twice after a crash. Convert it to InnoDB, or accept that with receipts=False."
            )
        return planner

    def rehearse(self, connection: Connection) -> str:
        if (planner := self.make_planner(connection)).is_to_be_created:
            return f"the table {self.options.name} will be created"
        table = planner.table
        names = connection.names(table.columns[:1])
        if connection.can_rehearse_changes:
            _rehearse(connection, f"INSERT INTO {table.sql} ({names}) VALUES ({connection.default_value})")
        return f"the table {self.options.name}, with {', '.join(column.name for column in table.columns)}"

    def _plan(self, payloads: Any, start: int, stop: int) -> Plan:
        if isinstance(payloads, Table):
            some = payloads if stop - start == len(payloads) else payloads.cut(start, stop)
            return self._planner.plan_table(some)
        return self._planner(payloads[start:stop])

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        return self._write(len(payloads), partial(self._plan, payloads))

    def write_together(self, groups: Sequence[Group], payloads: list[Any]) -> bool:
        planner = self._planner
        if not self._has_fitted or self._writer.is_wary or not isinstance(planner, TablePlanner):
            return False
        if planner.is_to_be_created or planner.table.checks_late:
            return False
        plan = self._plan(payloads, 0, len(payloads))
        return self._writer.write_together(plan, [Receipt.next(group) for group in groups])


class StatementSink(DatabaseSink):
    adds = True

    def __init__(
        self,
        address: Address,
        statement: str,
        receipts: bool,
        rows: RowsOf | None,
        *,
        exact: bool,
        allow_no_rows: bool,
    ) -> None:
        self._statement, self._exact = parse(statement, address.kind), exact
        if not self._statement.names:
            raise UsageError(
                "The statement has no :name parameter, so it would be the same for every record."
            )
        super().__init__(address, self._statement.title(), receipts, rows)
        self._needs_a_row = self._statement.action in ("update", "delete") and not allow_no_rows

    def _answer(self, changed: int) -> Refused | None:
        if changed or not self._needs_a_row:
            return None
        return Refused(
            f"The {self._statement.action.upper()} matched no row. If that is no fault, pass "
            "allow_no_rows=True."
        )

    def make_planner(self, connection: Connection) -> Planner:
        return StatementPlanner(connection, self._statement, self._answer, exact=self._exact)

    def rehearse(self, connection: Connection) -> str:
        if not connection.can_rehearse(self._statement):
            return "logged in"
        _rehearse(connection, *connection.bind(self._statement, dict.fromkeys(self._statement.names)))
        return f"the statement {self.name}"


class Together(DatabaseSink):
    def __init__(self, given: Sequence[Sink]) -> None:
        sinks = [each for sink in given for each in (sink.sinks if isinstance(sink, Together) else [sink])]
        self.sinks: list[DatabaseSink] = [
            each for each in sinks if isinstance(each, TableSink | StatementSink) and not each.streaming
        ]
        if not sinks or len(self.sinks) < len(sinks):
            raise UsageError("sql.together takes sinks made by sql.insert, sql.upsert and sql.execute.")
        first = self.sinks[0]
        if others := [sink for sink in self.sinks if not sink.address.is_same_login(first.address)]:
            raise UsageError(
                "sql.together writes in one transaction, so its sinks need one URL. That of "
                f"{others[0].name} differs from that of {first.name}."
            )
        name = "_and_".join(sink.name for sink in self.sinks)
        super().__init__(first.address, name, any(sink.receipts for sink in self.sinks))
        self.creates_database = any(sink.creates_database for sink in self.sinks)
        self.writes = " and ".join(sink.writes for sink in self.sinks)
        # The first table's key stands for the record, as an order's does for its lines.
        self.adds, self.keys_of, self.kept_in = (
            any(sink.adds for sink in self.sinks),
            first.keys_of,
            first.kept_in,
        )

    def make_planner(self, connection: Connection) -> Planner:
        parts: list[Part] = []
        for number, sink in enumerate(self.sinks, 1):
            is_taken = any(part.name == sink.name for part in parts)
            parts.append(
                sink.part(connection)._replace(name=f"{sink.name}_{number}" if is_taken else sink.name)
            )
        return RecordPlanner(parts)

    def rehearse(self, connection: Connection) -> str:
        return "; ".join(sink.rehearse(connection) for sink in self.sinks)
