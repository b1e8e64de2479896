"""The aggregator that fetches a table's row for each record of a group, in one query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from typing import Any
from weakref import WeakKeyDictionary

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import connected
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault, NoSuchName, Refused
from hinny.connectors.sql.fitting import shown
from hinny.connectors.sql.pool import Pool
from hinny.connectors.sql.table_plans import convert_each, field_named, find_table
from hinny.connectors.sql.tables import Column, Table, column_names, split_name
from hinny.connectors.sql.values import row_of
from hinny.model.errors import Misconfigured, Skip, UsageError
from hinny.model.values import fields_of

Key = tuple[Any, ...]
_MISSING = ("fail", "skip", "none")
# SQLite nests no more than 1,000 conditions, and Oracle takes no longer a list.
_MOST_KEYS = 900


class Lookup:
    """A function for `job.aggregator`. Where a payload is a list of rows, each of them is looked up."""

    size = 200

    def __init__(
        self,
        address: Address,
        table: str,
        on: str | Sequence[str] | Mapping[str, str],
        into: str,
        missing: str,
    ) -> None:
        split_name(table)
        self._fields = column_names(list(on) if isinstance(on, Mapping) else on, "on")
        self._columns = column_names(list(on.values()), "on") if isinstance(on, Mapping) else self._fields
        if not isinstance(into, str) or not into:
            raise UsageError(f"into= names the payload's field that gets the row, not {into!r}.")
        if missing not in _MISSING:
            raise UsageError(f'missing={missing!r}: give "fail", "skip" or "none".')
        self.address, self._name, self._into, self._missing = address, table, into, missing
        self._pool, self.__name__ = Pool(address, 10), f"lookup_{table}"
        self._described = WeakKeyDictionary[Connection, tuple[Table, list[Column]]]()

    def __repr__(self) -> str:
        return f"<{self.__name__} in {self.address}>"

    def probe(self) -> str:
        """Tries the login and the table. Raises `Misconfigured` or `Unavailable`."""
        with connected(self.address) as connection:
            connection.limit_lock_waits(True)
            table, _ = self._describe(connection)
            connection.rows(f"SELECT * FROM {table.sql} WHERE 1 = 0")
        return f"{self.address}: the table {self._name}"

    def _describe(self, connection: Connection) -> tuple[Table, list[Column]]:
        table = find_table(connection, self._name)
        try:
            return table, list(map(table.column, self._columns))
        except NoSuchName as error:
            raise Misconfigured(str(error)) from None

    def __call__(self, payloads: list[Any]) -> list[Any]:
        answers: list[Any] = [None] * len(payloads)
        wanted: list[tuple[int, Any, list[Any]]] = []
        for position, payload in enumerate(payloads):
            try:
                rows = payload if isinstance(payload, list) else [payload]
                wanted += [
                    (position, row, [field_named(row_of(row), name) for name in self._fields]) for row in rows
                ]
            except Refused as error:
                answers[position] = error
        found = self._pool.use(lambda connection: self._find(connection, [key for _, _, key in wanted]))
        for (position, row, key), matches in zip(wanted, found, strict=True):
            if not isinstance(answers[position], Exception):
                filled = self._fill(row, key, matches)
                is_one_of_many = isinstance(payloads[position], list) and not isinstance(filled, Exception)
                if is_one_of_many:
                    answers[position] = answers[position] or []
                    answers[position].append(filled)
                else:
                    answers[position] = filled
        return answers

    def _fill(self, row: Any, key: list[Any], matches: list[dict[str, Any]] | Exception) -> Any:
        if isinstance(matches, Exception):
            return matches
        if len(matches) > 1 or (not matches and self._missing != "none"):
            named = " and ".join(
                f"{name} = {shown(value)}" for name, value in zip(self._columns, key, strict=True)
            )
            message = f"The table {self._name} has {'more than one' if matches else 'no'} row with {named}."
            return Skip(message) if not matches and self._missing == "skip" else Refused(message)
        match, fields = deepcopy(matches[0]) if matches else None, fields_of(row) or {}
        if isinstance(row, Mapping) or self._into not in fields:
            return {**fields, self._into: match}
        if isinstance(row, tuple):
            return row._replace(**{self._into: match})  # type: ignore[attr-defined]
        object.__setattr__(filled := copy(row), self._into, match)
        return filled

    def _find(self, connection: Connection, keys: list[list[Any]]) -> list[Any]:
        """For each key, the rows that have it, or why it cannot be looked for."""
        if connection not in self._described:
            self._described[connection] = self._describe(connection)
        table, columns = self._described[connection]
        refused: dict[int, Refused] = {}
        cells = [
            convert_each(connection, [key[at] for key in keys], column, refused)
            for at, column in enumerate(columns)
        ]
        converted = list(zip(*cells, strict=True))
        distinct = [key for key in dict.fromkeys(converted) if None not in key]
        found: dict[Key, Any] = {}
        most = min(_MOST_KEYS, connection.max_parameters // (3 * len(columns)))
        for start in range(0, len(distinct), most):
            found |= _rows_by_key(connection, table, columns, distinct[start : start + most])
        return [refused.get(at) or found.get(key, []) for at, key in enumerate(converted)]


def _rows_by_key(
    connection: Connection, table: Table, columns: list[Column], keys: list[Key]
) -> dict[Key, Any]:
    """The database says which key a row has, since it may ignore case or padding where Python would not."""
    width, count = len(columns), len(keys)

    def which(order: Sequence[int], first: int) -> str:
        cases = (
            f"WHEN {connection.matches(columns, (first + n) * width)} THEN {at}" for n, at in enumerate(order)
        )
        return f"CASE {' '.join(cases)} END"

    starts = range(2 * count * width, 3 * count * width, width)
    if width == 1:
        marks = ", ".join(connection.expression(start, columns[0]) for start in starts)
        where = f"{connection.literal(connection.names(columns))} IN ({marks})"
    else:
        where = " OR ".join(f"({connection.matches(columns, start)})" for start in starts)
    text = (
        f"SELECT {which(range(count), 0)} AS hinny_first, {which(range(count)[::-1], count)} AS hinny_last, "
        f"t.* FROM {connection.literal(table.sql)} t WHERE {where}"
    )
    try:
        found, is_shared = dict[Key, Any](), False
        for heading, rows in connection.pages(
            text, [each for key in (*keys, *keys[::-1], *keys) for each in key], 1000
        ):
            for first, last, *row in rows:
                is_shared |= first != last
                if len(matches := found.setdefault(keys[first], [])) < 2:
                    matches.append(dict(zip(heading[2:], row, strict=True)))
    except Exception as error:
        if connection.fault(error) is not Fault.RECORD:
            raise
        connection.rollback()
        if count == 1:
            return {keys[0]: connection.explain(error)}
        first_half = _rows_by_key(connection, table, columns, keys[: count // 2])
        return first_half | _rows_by_key(connection, table, columns, keys[count // 2 :])
    if is_shared:  # Two of the keys are one to the database, and only the first got the row.
        found |= _rows_by_key(connection, table, columns, [key for key in keys if key not in found])
    return found
