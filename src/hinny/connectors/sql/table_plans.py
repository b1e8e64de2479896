"""Plans the insert or upsert of a group into a table, a column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby
from typing import Any

from hinny.connectors.sql.connection import Connection, Send
from hinny.connectors.sql.creating import create_table, types_for
from hinny.connectors.sql.errors import NoSuchName, Refused
from hinny.connectors.sql.plans import Plan, Planner, Run, columns_of
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Table, closest, column_names, split_name
from hinny.connectors.sql.values import row_of
from hinny.model import tables
from hinny.model.call import is_trial
from hinny.model.errors import Misconfigured
from hinny.model.values import fields_of


@dataclass(frozen=True)
class TableOptions:
    """What a job says about writing to a table. The functions `insert` and `upsert` explain each."""

    name: str
    key: Sequence[str] = ()
    returning: str | Sequence[str] | None = None
    columns: Sequence[str] | None = None
    create: bool = False
    exact: bool = True
    override_identity: bool = False
    drained: bool = False

    def __post_init__(self) -> None:
        split_name(self.name)
        if self.returning is not None:
            column_names(self.returning, "returning")
        if self.columns is not None:  # One name alone becomes a list.
            object.__setattr__(self, "columns", column_names(self.columns, "columns"))


def find_table(connection: Connection, name: str) -> Table:
    if (table := connection.describe(*split_name(name))) is None:
        raise Misconfigured(f"{connection.address} has no table {name}, or this user may not see it.")
    return table


def field_named(fields: Mapping[Any, Any], name: str) -> Any:
    """The field's value. Its name matches in any letter case."""
    if (key := name if name in fields else closest(name, fields, str)) is None:
        raise NoSuchName(
            f"The payload has no field {name!r}. It has: {', '.join(map(str, fields)) or 'none'}."
        )
    return fields[key]


def convert_each(
    connection: Connection, values: list[Any], column: Column, refused: dict[int, Refused]
) -> list[Any]:
    """The general way. A value that is refused becomes None, and its error is noted under its index."""
    converted = []
    for at, value in enumerate(values):
        try:
            value = connection.convert(value, column)
            _ = type(value) is not str or value.isascii() or value.encode()
        except (Refused, ValueError, ArithmeticError, RecursionError) as error:
            refused.setdefault(at, Refused(f"Column {column.name}: {str(error).rstrip('.')}."))
            value = None
        converted.append(value)
    return converted


class TablePlanner(Planner):
    def __init__(self, connection: Connection, options: TableOptions) -> None:
        self._connection, self._options = connection, options
        self._inserts: dict[tuple[Any, ...], Insert] = {}
        #: The table waits for the first rows, whose values give its types.
        self.is_to_be_created = options.create and not connection.describe(*split_name(options.name))
        if not self.is_to_be_created:
            _ = self._empty_insert

    @property
    def table(self) -> Table:
        return self._empty_insert.table

    @cached_property
    def _empty_insert(self) -> Insert:
        options, table = self._options, find_table(self._connection, self._options.name)
        table = replace(table, columns=[column._replace(exact=options.exact) for column in table.columns])
        returning = column_names(options.returning, "returning") if options.returning else ()
        try:
            key, returned, _ = (
                list(map(table.column, each)) for each in (options.key, returning, options.columns or ())
            )
        except NoSuchName as error:
            raise Misconfigured(str(error)) from None
        if (
            key
            and table.unique_keys is not None
            and {each.name.lower() for each in key} not in table.unique_keys
        ):
            raise Misconfigured(
                f"To upsert, {options.name} needs a primary key or a unique index on exactly "
                f"({', '.join(options.key)})."
            )
        return Insert(table, [], key, returned)

    def _insert(self, names: tuple[Any, ...]) -> Insert:
        if insert := self._inserts.get(names):
            return insert
        columns = list(map(self.table.column, names))
        if not columns:
            raise Refused("The payload has no fields to write.")
        for column in columns:
            if columns.count(column) > 1:
                raise Refused(f"The payload has two keys for the column {column.name}.")
            if column.always_automatic and not self._options.override_identity:
                raise Misconfigured(
                    f"The column {column.name} of {self._options.name} is GENERATED ALWAYS. Leave it out of "
                    "the rows, or pass override_identity=True to load their ids."
                )
        if missing := [column.name for column in self._empty_insert.key if column not in columns]:
            raise NoSuchName(f"The payload has no {missing[0]!r}, which is the key to upsert by.")
        if len(self._inserts) > 256:
            self._inserts.clear()
        insert = self._inserts[names] = replace(self._empty_insert, columns=columns, texts={})
        return insert

    def plan(self, payloads: list[Any]) -> Plan:
        if is_trial() and (self.is_to_be_created or not self.table.transactional):
            return Plan()  # Neither could be undone.
        if self.is_to_be_created:
            self._create(payloads)
        plan = self._plan_once(payloads)
        if not self.is_to_be_created and any(isinstance(each, NoSuchName) for each in plan.refused.values()):
            del self._empty_insert  # The column may have been added since.
            self._inserts.clear()
            return self._plan_once(payloads)
        return plan

    def plan_table(self, table: tables.Table) -> Plan:
        def convert(cells: list[Any], column: Column) -> list[Any] | None:
            refused: dict[int, Refused] = {}
            converted = connection.convert_all(cells, column) or convert_each(
                connection, cells, column, refused
            )
            return None if refused else converted

        connection = self._connection
        if not (self.is_to_be_created or self._options.columns or is_trial()):
            # The general way says what is wrong with a name.
            with suppress(Refused):
                insert, plan, positions = self._insert(table.columns), Plan(), range(len(table))
                if send := connection.table_inserter(insert, table, convert):
                    plan.runs.append(Run(positions, send))
                else:
                    self.add(plan, table.columns, positions, list(map(table.column, table.columns)))
                return self._checked(plan, len(table))
        return super().plan_table(table)

    def _create(self, payloads: list[Any]) -> None:
        options, (rows, _) = self._options, self._rows([each for each in payloads if fields_of(each)])
        if rows:
            types = types_for(self._connection, rows.values(), options.key)
            create_table(self._connection, options.name, types, options.key)
            self.is_to_be_created = False

    def _rows(self, payloads: list[Any]) -> tuple[dict[int, Mapping[Any, Any]], dict[int, Exception]]:
        rows, refused, wanted = {}, dict[int, Exception](), self._options.columns
        for position, payload in enumerate(payloads):
            try:
                if not (fields := row_of(payload)):
                    raise Refused("The payload has no fields to write.")
                rows[position] = {name: field_named(fields, name) for name in wanted} if wanted else fields
            except Refused as error:
                refused[position] = error
        return rows, refused

    def _plan_once(self, payloads: list[Any]) -> Plan:
        wanted = self._options.columns
        names = tuple(wanted or (payloads[0] if payloads and type(payloads[0]) is dict else ()))
        columns = columns_of(payloads, names)
        # Each has all these keys, so the sum says that none has more.
        if columns and (wanted or sum(map(len, payloads)) == len(names) * len(payloads)):
            self.add(plan := Plan(), names, range(len(payloads)), columns)
            return plan
        rows, refused = self._rows(payloads)
        plan = Plan(refused=refused)
        # Only neighbours share a statement, so that rows land in their order.
        for keys, alike in groupby(rows, lambda position: rows[position].keys()):
            positions = list(alike)
            self.add(plan, tuple(keys), positions, [[rows[at][key] for at in positions] for key in keys])
        return plan

    def add(
        self, plan: Plan, names: tuple[Any, ...], positions: Sequence[int], columns: ColumnValues
    ) -> None:
        """Adds a run to the plan, from a list of values for each name."""
        try:
            insert = self._insert(names)
        except Refused as error:
            plan.refused.update(dict.fromkeys(positions, error))
            return
        connection, fitted = self._connection, []
        refused: dict[int, Refused] = {}
        for cells, column in zip(columns, insert.columns, strict=True):
            converted = connection.convert_all(cells, column) or convert_each(
                connection, cells, column, refused
            )
            fitted.append(converted)
            if column in insert.key and None in converted:
                empty = Refused(f"{column.name} is empty, but it is the key to upsert by.")
                refused = {**{at: empty for at, value in enumerate(converted) if value is None}, **refused}
        if refused:
            plan.refused.update({positions[at]: error for at, error in refused.items()})
            kept = [at not in refused for at in range(len(positions))]
            positions = list(compress(positions, kept))
            fitted = [list(compress(cells, kept)) for cells in fitted]
        plan.undoable = insert.table.transactional
        if positions:
            send = connection.inserter(insert, fitted)
            plan.runs.append(Run(positions, self._naming(send) if insert.returning else send))

    def _naming(self, send: Send) -> Send:
        names = self._options.returning or ()

        def answer(row: Any) -> Any:
            if row is None or isinstance(row, Refused):
                return row
            return row[0] if isinstance(names, str) else dict(zip(names, row, strict=True))

        return lambda start, stop: list(map(answer, send(start, stop) or ()))
