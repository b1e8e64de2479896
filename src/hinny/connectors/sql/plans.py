"""Makes a group's payloads ready to write, a column at a time, for a table or for a user's statement."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any

from hinny.connectors.sql.connection import Column, Connection, Insert, Send, Table, closest
from hinny.connectors.sql.errors import NoSuchName, Refused
from hinny.connectors.sql.statement import Statement, unquoted
from hinny.connectors.sql.transaction import Plan, Run
from hinny.connectors.sql.values import as_mapping
from hinny.model.errors import Misconfigured, UsageError

_PART = r'"[^"]+"|`[^`]+`|[^.]+'
_TABLE_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")
_DICTS = {dict}


def split_name(table: str) -> tuple[str | None, str]:
    match = _TABLE_NAME.fullmatch(table) if isinstance(table, str) else None
    if not match:
        raise UsageError(f"{table!r} is not a table's name. Write it like orders or sales.orders.")
    return match[1] and unquoted(match[1]), unquoted(match[2])


def _fields(payload: Any) -> Mapping[Any, Any]:
    fields = as_mapping(payload)
    if fields is None:
        raise Refused(
            f"A row is a dict or a dataclass, but this payload is of type {type(payload).__name__}."
        )
    return fields


def _columns(payloads: list[Any], keys: tuple[Any, ...]) -> list[list[Any]]:
    if len(keys) < 2:
        return [[payload[key] for payload in payloads] for key in keys]
    cells = list(chain.from_iterable(map(itemgetter(*keys), payloads)))
    return [cells[offset :: len(keys)] for offset in range(len(keys))]


class Planner:
    """Tells a job whose names are wrong from a record whose names are."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.names_have_fitted = False

    def __call__(self, payloads: list[Any]) -> Plan:
        plan = self._plan(payloads)
        if not self.names_have_fitted:
            misnamed = sum(isinstance(each, NoSuchName) for each in plan.refused.values())
            if misnamed and misnamed == len(payloads):
                raise Misconfigured(str(plan.refused[0]))
            self.names_have_fitted = True
        return plan

    def _plan(self, payloads: list[Any]) -> Plan:
        raise NotImplementedError


class TablePlanner(Planner):
    def __init__(
        self, connection: Connection, name: str, key: Sequence[str] = (), returning: str | Sequence[str] = ()
    ) -> None:
        super().__init__(connection)
        self._name, self._key_names, self._returning_names = name, key, returning
        self._describe()

    def _describe(self) -> None:
        table = self._connection.describe(*split_name(self._name))
        if table is None:
            raise Misconfigured(
                f"{self._connection.address} has no table {self._name}, or this user may not see it."
            )
        self.table: Table = table
        self._inserts: dict[tuple[Any, ...], Insert] = {}
        returning = self._returning_names
        try:
            self._key = list(map(self._column, self._key_names))
            self._returning = list(
                map(self._column, [returning] if isinstance(returning, str) else returning)
            )
        except NoSuchName as error:
            raise Misconfigured(str(error)) from None
        key = {column.name.lower() for column in self._key}
        if key and table.unique_keys is not None and key not in table.unique_keys:
            raise Misconfigured(
                f"To upsert, {self._name} needs a primary key or a unique index on exactly "
                f"({', '.join(self._key_names)})."
            )

    def _column(self, name: Any) -> Column:
        column: Column | None = closest(str(name), self.table.columns, attrgetter("name"))
        if column is None:
            names = ", ".join(each.name for each in self.table.columns)
            raise NoSuchName(f"The table {self._name} has no column {name!r}. Its columns are: {names}.")
        return column

    def _insert(self, keys: tuple[Any, ...]) -> Insert:
        if insert := self._inserts.get(keys):
            return insert
        columns = list(map(self._column, keys))
        if not columns:
            raise Refused("The payload has no fields to write.")
        if len(set(columns)) < len(columns):
            twice = next(column for column in columns if columns.count(column) > 1)
            raise Refused(f"The payload has two keys for the column {twice.name}.")
        if missing := [column.name for column in self._key if column not in columns]:
            raise NoSuchName(f"The payload has no {missing[0]!r}, which is the key to upsert by.")
        if len(self._inserts) > 256:
            self._inserts.clear()
        insert = self._inserts[keys] = Insert(self.table, columns, self._key, self._returning)
        return insert

    def _plan(self, payloads: list[Any]) -> Plan:
        plan = self._plan_once(payloads)
        if plan.refused and any(isinstance(each, NoSuchName) for each in plan.refused.values()):
            self._describe()  # The column may have been added since.
            return self._plan_once(payloads)
        return plan

    def _plan_once(self, payloads: list[Any]) -> Plan:
        plan = Plan(undoable=self.table.transactional)
        if set(map(type, payloads)) == _DICTS:
            keys = tuple(payloads[0])
            # If each has all these keys, the sum says that none has more.
            if sum(map(len, payloads)) == len(keys) * len(payloads):
                try:
                    columns = _columns(payloads, keys)
                except KeyError:
                    pass
                else:
                    self.add(plan, keys, range(len(payloads)), columns)
                    return plan
        rows = []
        for position, payload in enumerate(payloads):
            try:
                rows.append((position, _fields(payload)))
            except Refused as error:
                plan.refused[position] = error
        # Only neighbours share a statement, so that rows land in their order.
        for _, alike in groupby(rows, lambda row: row[1].keys()):
            positions, fields = zip(*alike, strict=True)
            keys = tuple(fields[0])
            self.add(plan, keys, positions, [list(map(itemgetter(key), fields)) for key in keys])
        return plan

    def add(
        self, plan: Plan, keys: tuple[Any, ...], positions: Sequence[int], columns: list[list[Any]]
    ) -> None:
        """Adds a run to the plan, from a list of values for each key."""
        try:
            insert = self._insert(keys)
        except Refused as error:
            plan.refused.update(dict.fromkeys(positions, error))
            return
        refused: dict[int, Refused] = {}
        convert_all = self._connection.convert_all
        columns = [
            convert_all(values, column) or self._convert_each(values, column, refused)
            for values, column in zip(columns, insert.columns, strict=True)
        ]
        for column in insert.key:
            values = columns[insert.columns.index(column)]
            if None in values:
                empty = Refused(f"{column.name} is empty, but it is the key to upsert by.")
                refused = {**{at: empty for at, value in enumerate(values) if value is None}, **refused}
        if refused:
            plan.refused.update({positions[at]: error for at, error in refused.items()})
            kept = [at for at in range(len(positions)) if at not in refused]
            positions, *columns = [list(map(each.__getitem__, kept)) for each in (positions, *columns)]
        if positions:
            send = self._connection.inserter(insert, columns)
            plan.runs.append(Run(positions, self._naming(send) if self._returning else send))

    def _convert_each(self, values: list[Any], column: Column, refused: dict[int, Refused]) -> list[Any]:
        converted, convert = [], self._connection.convert
        for at, value in enumerate(values):
            try:
                converted.append(convert(value, column))
            except (Refused, ValueError, ArithmeticError) as error:
                refused.setdefault(at, Refused(f"Column {column.name}: {error}."))
                converted.append(None)
        return converted

    def _naming(self, send: Send) -> Send:
        names = self._returning_names

        def answer(row: Any) -> Any:
            if row is None or isinstance(row, Refused):
                return row
            return row[0] if isinstance(names, str) else dict(zip(names, row, strict=True))

        return lambda start, stop: list(map(answer, send(start, stop) or ()))


class StatementPlanner(Planner):
    """With `counts`, a row's answer is the number of rows that it changed, unless that is one."""

    def __init__(self, connection: Connection, statement: Statement, *, counts: bool) -> None:
        super().__init__(connection)
        self._statement, self._counts = statement, counts
        # A statement that only fills columns takes the table's fast path.
        plain = statement.plain_insert()
        self._table = TablePlanner(connection, plain[0]) if plain else None
        self._columns = tuple(plain[1]) if plain else ()

    def _plan(self, payloads: list[Any]) -> Plan:
        plan, connection, statement = Plan(), self._connection, self._statement
        if self._table and set(map(type, payloads)) == _DICTS:
            try:
                columns = _columns(payloads, tuple(statement.names))
            except KeyError:
                pass
            else:
                plan.undoable = self._table.table.transactional
                self._table.add(plan, self._columns, range(len(payloads)), columns)
                return plan
        bound: list[tuple[int, str, list[Any]]] = []
        for position, payload in enumerate(payloads):
            try:
                fields = _fields(payload)
                text, values = (
                    ("", statement.values(fields)) if self._table else connection.bind(statement, fields)
                )
                bound.append((position, text, values))
            except Refused as error:
                plan.refused[position] = error
        for text, alike in groupby(bound, itemgetter(1)):
            positions, _, rows = zip(*alike, strict=True)
            if self._table:
                plan.undoable = self._table.table.transactional
                self._table.add(plan, self._columns, positions, list(map(list, zip(*rows, strict=True))))
            else:
                plan.runs.append(Run(positions, self._sender(text, list(rows))))
        return plan

    def _sender(self, text: str, rows: list[Any]) -> Send:
        def send(start: int, stop: int) -> list[Any]:
            answers = self._connection.execute_many(text, rows[start:stop])
            return [
                each if isinstance(each, Refused) or (self._counts and each != 1) else None
                for each in answers
            ]

        return send
