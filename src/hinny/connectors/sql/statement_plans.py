"""Plans a user's statement for each payload of a group."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

from hinny.connectors.sql.connection import Connection, Send
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.plans import Plan, Planner, Run, columns_of
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.table_plans import TableOptions, TablePlanner
from hinny.connectors.sql.values import row_of
from hinny.model.tables import Table


class StatementPlanner(Planner):
    """`answer` gives a row's answer from the number of rows that it changed, unless that is one."""

    def __init__(
        self, connection: Connection, statement: Statement, answer: Callable[[int], Any], *, exact: bool
    ) -> None:
        self._connection, self._statement, self._answer = connection, statement, answer
        # A statement that only fills columns takes the table's way.
        plain = statement.plain_insert()
        self._table = TablePlanner(connection, TableOptions(plain[0], exact=exact)) if plain else None
        self._columns = tuple(plain[1]) if plain else ()

    def plan(self, payloads: list[Any]) -> Plan:
        plan, connection, statement = Plan(), self._connection, self._statement
        if self._table and (columns := columns_of(payloads, statement.names)):
            self._table.add(plan, self._columns, range(len(payloads)), columns)
            return plan
        bound: list[tuple[int, str, list[Any]]] = []
        for position, payload in enumerate(payloads):
            try:
                fields = row_of(payload)
                text, row = (
                    ("", statement.values(fields)) if self._table else connection.bind(statement, fields)
                )
                bound.append((position, text, row))
            except Refused as error:
                plan.refused[position] = error
            except (ValueError, ArithmeticError) as error:
                plan.refused[position] = Refused(f"A value cannot be sent: {error}.")
        for text, alike in groupby(bound, itemgetter(1)):
            positions, _, rows = zip(*alike, strict=True)
            if self._table:
                self._table.add(plan, self._columns, positions, list(map(list, zip(*rows, strict=True))))
            else:
                plan.runs.append(Run(positions, self._sender(text, list(rows))))
        return plan

    def plan_at_once(self, rows: Table) -> Plan | None:
        """None unless it is a plain insert whose rows are checked at once."""
        wanted = self._statement.names
        if not self._table or self._table.table.checks_late or not set(wanted) <= set(rows.columns):
            return None
        self._table.add(plan := Plan(), self._columns, range(len(rows)), list(map(rows.column, wanted)))
        return plan

    def _sender(self, text: str, rows: list[Any]) -> Send:
        def send(start: int, stop: int) -> list[Any]:
            counts = self._connection.execute_many(text, rows[start:stop])
            return [
                each if isinstance(each, Refused) else None if each == 1 else self._answer(each)
                for each in counts
            ]

        return send
