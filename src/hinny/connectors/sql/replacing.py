"""The sink that puts an instance's rows in place of a table's.

The rows wait in the home until all have arrived. One transaction then deletes the old and inserts the new.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.plans import Plan
from hinny.connectors.sql.receipts import RECEIPTS, Receipt
from hinny.connectors.sql.record_plans import RowsOf
from hinny.connectors.sql.sinks import TableSink
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.table_plans import TableOptions, TablePlanner
from hinny.connectors.sql.tables import Table, split_name
from hinny.connectors.sql.transaction import finish
from hinny.model.call import is_trial
from hinny.model.errors import InputError, Misconfigured, UsageError
from hinny.model.sink import SinkContext

log = logging.getLogger("hinny")


class Replacement(TableSink):
    streaming = True
    size = 5000
    # Of the copy that `open` returns:
    _table: Table | None = None
    _written = 0

    def __init__(
        self,
        address: Address,
        options: TableOptions,
        receipts: bool,
        rows: RowsOf | None,
        where: str | None,
        params: Mapping[str, Any],
        *,
        allow_empty: bool,
    ) -> None:
        super().__init__(address, options, receipts, rows)
        self.name, self.adds, self.takes_together = f"replace_{options.name}", False, 0
        self._where, self._params, self._allow_empty = where, params, allow_empty
        self._names = parse(f"DELETE FROM t WHERE {where}", address.kind).names if where else ()

    def _values(self, context: SinkContext) -> dict[str, Any]:
        return {
            name: each[name]
            for each in (context.params, self._params)
            for name in self._names
            if name in each
        }

    def replaces(self, context: SinkContext) -> str | None:
        values = sorted((name, str(value)) for name, value in self._values(context).items())
        return f"{self.target} where {' '.join(self._where.split())} {values}" if self._where else self.target

    def check(self, context: SinkContext) -> None:
        if missing := [name for name in self._names if name not in self._values(context)]:
            raise UsageError(f"where= has :{missing[0]}, which is not in params= or among the job's params.")
        if context.polls and not self._where:
            raise UsageError(
                f"This job reads only what is new, so each run would leave only that in {self.options.name}. "
                "Write it with sql.upsert, or read without a watermark."
            )
        if not context.loaded_records and not self._allow_empty:
            raise InputError(
                f"The input has no records, so {self.options.name} keeps its rows. To have an empty input "
                "empty it, pass allow_empty=True."
            )

    def make_planner(self, connection: Connection) -> TablePlanner:
        planner = TablePlanner(connection, self.options)
        if not planner.is_to_be_created and not planner.table.transactional:
            raise Misconfigured(
                f"The table {self.options.name} has a storage engine without transactions, so its rows "
                "cannot be replaced at one go. Convert it to InnoDB."
            )
        return planner

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """What is refused here is no single record's fault."""
        try:
            yield
        except Exception as error:
            if isinstance(explained := self.connection.explain(error), Refused):
                raise Misconfigured(f"{self.options.name} keeps its old rows. {explained}") from None
            raise explained from None

    def _over_old_rows(self, table: Table, verb: str) -> Any:
        text = f"{verb} FROM {table.sql}{f' WHERE {self._where}' if self._where else ''}"
        return self.connection.run(
            *self.connection.bind(parse(text, self.address.kind), self._values(self._context))
        )

    def _begin(self) -> Table | None:
        """Once the table is there, since creating it would end a transaction."""
        connection, context = self.connection, self._context
        if self._table is None and (table := connection.describe(*split_name(self.options.name))):
            # Two replacements at once would each keep the other's rows, so this row has one of them wait.
            turn = f"replace-{hashlib.sha256(table.sql.encode()).hexdigest()[:40]}"
            if self.receipts and not is_trial():
                connection.begin(Receipt(turn, context.job[:200], context.instance_id[:200]).row())
                connection.run(f"DELETE FROM {RECEIPTS} WHERE id = {connection.placeholder(0)}", (turn,))
            else:
                connection.begin()
            self._over_old_rows(table, "DELETE")
            self._table = table
        return self._table

    def _write(self, count: int, plan_of: Callable[[int, int], Plan]) -> Sequence[Any] | None:
        with self._explained():
            plan = plan_of(0, count)
            answers = dict(self._writer.write_within(plan) if self._begin() else plan.refused)
        self._written += count - sum(isinstance(each, Exception) for each in answers.values())
        return list(map(answers.get, range(count))) if answers else None

    def commit(self) -> None:
        try:
            with self._explained():
                if not (self._written or self._allow_empty):
                    log.warning("No record reached %s, so %s keeps its rows.", self.name, self.options.name)
                elif table := self._begin():
                    self._check_where(table)
                    # Setting a note fails in a process that has lost its instance, which then commits
                    # nothing.
                    self._context.notes["commits"] = self._context.notes.get("commits", 0) + 1
                    finish(self.connection)
        finally:
            self.abort()

    def _check_where(self, table: Table) -> None:
        if self._where and not self.rows and table.plain:
            [(matching,)] = self._over_old_rows(table, "SELECT COUNT(*)").fetchall()
            if matching < self._written:
                raise Misconfigured(
                    f"{self._written - matching:,} of the new rows do not match where={self._where!r}, so a "
                    f"repeat would double them. {self.options.name} keeps its old rows."
                )
