"""The sinks that write a group to a table, or through a statement."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

from hinny.connectors.sql import receipts
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.plans import Planner, StatementPlanner, TablePlanner, split_name
from hinny.connectors.sql.receipts import Receipt
from hinny.connectors.sql.sqlite import SQLite
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.transaction import GroupWriter
from hinny.model.call import Group
from hinny.model.errors import Misconfigured, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext

# Noted in the instance, so that after a restart too a record with a stray key fails alone.
_FITTED = "names fit"
_ROWS_TOGETHER = 4000


class DatabaseSink(Sink):
    """Holds a connection of its own, from `open` to `commit` or `abort`."""

    _creates_database = False
    _connection: Connection | None = None

    def __init__(self, url: str, name: str, receipts: bool) -> None:
        self._address, self.name, self._receipts = Address(url), name, receipts

    def __repr__(self) -> str:
        return f"<{self.name} in {self._address}>"

    @abstractmethod
    def _make_planner(self, connection: Connection) -> Planner: ...

    def open(self, context: SinkContext) -> Self:
        opened = copy(self)
        opened._context = context
        connection = opened._connection = self._address.connect(create=self._creates_database)
        with opened._closing_on_error():
            opened._planner = opened._make_planner(connection)
            opened._planner.names_have_fitted = opened._noted = bool(context.notes.get(_FITTED))
            opened._writer = GroupWriter(connection)
            if self._receipts:
                receipts.prepare(connection)
        return opened

    _context: SinkContext
    _planner: Planner
    _writer: GroupWriter
    _noted: bool

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.abort()
            raise self._address.explain(error) from None

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        answers = self._writer.write(payloads, self._planner, Receipt.next() if self._receipts else None)
        if not self._noted:
            self._context.notes[_FITTED] = self._noted = True
        return answers

    def commit(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def column_names(given: str | Sequence[str], option: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names or not all(isinstance(n, str) and n for n in names):
        raise UsageError(f"{option}= takes a column's name or a list of them, not {given!r}.")
    return list(names)


class TableSink(DatabaseSink):
    def __init__(
        self, url: str, table: str, key: Sequence[str], returning: str | Sequence[str] | None, receipts: bool
    ) -> None:
        split_name(table)
        if returning is not None:
            column_names(returning, "returning")
        super().__init__(url, f"{'upsert' if key else 'insert'}_{table}", receipts)
        self._table, self._key, self._returning = table, key, returning or ()
        # SQLite has one writer anyway, and its commits cost more than its rows.
        if self._address.kind == "sqlite" and receipts and not returning:
            self.takes_together = _ROWS_TOGETHER

    def write_together(self, groups: Sequence[Group], payloads: list[Any]) -> bool:
        connection, planner = self._connection, self._planner
        assert isinstance(connection, SQLite) and isinstance(planner, TablePlanner)
        if not self._noted or self._writer.is_wary or connection.has_foreign_keys(planner.table):
            return False
        return self._writer.write_together(planner(payloads), [Receipt.next(group) for group in groups])

    def _make_planner(self, connection: Connection) -> Planner:
        planner = TablePlanner(connection, self._table, self._key, self._returning)
        if self._receipts and not planner.table.transactional:
            raise Misconfigured(
                f"The table {self._table} has a storage engine without transactions, so a group could be "
                "written twice after a crash. Convert it to InnoDB, or accept that with receipts=False."
            )
        return planner


class StatementSink(DatabaseSink):
    def __init__(self, url: str, statement: str, receipts: bool) -> None:
        super().__init__(url, "", receipts)
        self._statement = parse(statement, self._address.kind)
        if not self._statement.names:
            raise UsageError(
                "The statement has no :name parameter, so it would be the same for every record."
            )
        self.name = self._statement.title()

    def _make_planner(self, connection: Connection) -> Planner:
        return StatementPlanner(connection, self._statement, counts=False)
