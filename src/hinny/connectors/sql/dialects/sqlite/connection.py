"""A connection to SQLite. Each call into it gives up the GIL, so a group makes few."""

from __future__ import annotations

import math
import os
import re
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import LOCK_WAIT, Connection, Executed, Send
from hinny.connectors.sql.dialects.sqlite import lines
from hinny.connectors.sql.errors import Diagnosis, Fault, Refused
from hinny.connectors.sql.fitting import (
    are_plain_numbers,
    content,
    fit,
    is_encodable,
    joined,
    number,
    refuse_change,
    shown,
)
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.tables import Column, Insert, Kind, Table
from hinny.connectors.sql.values import DOCUMENTS, as_text, standard
from hinny.model.errors import Misconfigured
from hinny.model.tables import ColumnTable

_FAULTS = {
    **dict.fromkeys(("CONSTRAINT", "MISMATCH", "TOOBIG"), Fault.RECORD),
    **dict.fromkeys(("BUSY", "LOCKED"), Fault.LOCKED),
    "PROTOCOL": Fault.AGAIN,
    **dict.fromkeys(("FULL", "IOERR", "NOMEM"), Fault.OUTAGE),
}
# Errors of an expression's value, which share their code with errors of syntax.
_BAD_VALUES = ("malformed JSON", "integer overflow")
# In the order of SQLite's own rules of affinity.
_KINDS = [
    ("INTERVAL POINT", Kind.OTHER),
    ("INT", Kind.INTEGER),
    ("CHAR CLOB TEXT", Kind.TEXT),
    ("BLOB", Kind.BINARY),
    ("REAL FLOA DOUB", Kind.FLOAT),
    ("BOOL", Kind.BOOLEAN),
    ("NUM DEC MONEY", Kind.DECIMAL),
    ("DATE TIME", Kind.TIMESTAMP),
    ("JSON", Kind.JSON),
]
_NUMERIC = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)
_WITHOUT_AFFINITY = ("", "ANY")
#: What a column with numeric affinity turns into a number.
_NUMERAL = r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?"
_IS_NUMERAL = re.compile(rf"\s*+{_NUMERAL}\s*+", re.A).fullmatch
_HAS_NUMERAL = re.compile(rf"^[^\S\n]*+{_NUMERAL}[^\S\n]*+$", re.A | re.M).search
_WHOLE_NUMBERS = re.compile(r"(?:-?\d{1,15}+\n)*+", re.A).fullmatch
_FRACTIONS = re.compile(r"(?:-?\d{1,11}+(?:\.\d{1,4}+)?+\n)*+", re.A).fullmatch
_FRAME_KINDS = {"String": Kind.TEXT, "Int64": Kind.INTEGER, "Int32": Kind.INTEGER}
_USUAL_WAIT = 5


def _exact(value: Decimal) -> int | float | None:
    """The number as SQLite holds numbers, if that loses nothing."""
    if not value.is_finite():
        return None if value.is_nan() else float(value)
    if value.adjusted() < 19 and value == value.to_integral_value() and -(2**63) <= value < 2**63:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else None


class SQLite(Connection):
    key_type = "TEXT"
    types = {  # noqa: RUF012
        **{kind: kind.name for kind in Kind},
        Kind.DECIMAL: "NUMERIC",
        Kind.FLOAT: "REAL",
        Kind.INSTANT: "TIMESTAMP",
        Kind.BINARY: "BLOB",
        Kind.JSON: "TEXT",
        Kind.OTHER: "",
    }
    standalone = "vacuum|pragma|attach|detach"
    default_value = "NULL"
    statement_sizes = (4000, 2000, 1000)

    @classmethod
    def open(cls, address: Address, *, create: bool) -> SQLite:
        if not create and not os.path.exists(address.path):
            raise Misconfigured(f"There is no database file {address.path}.")
        driver = sqlite3.connect(
            address.path,
            timeout=float(address.options.get("timeout", _USUAL_WAIT)),
            isolation_level=None,
            check_same_thread=False,
            cached_statements=24,  # One that inserts a large group takes megabytes.
        )
        # Text that is not UTF-8 fails its own record when it is written, and not the whole query.
        driver.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection = cls(address, driver)
        connection.max_parameters = min(driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 32766)
        # With anything less, a power cut can undo a commit. In WAL mode it costs one sync for each.
        settings = "PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON"
        return connection.set_up(lambda: driver.executescript(settings))

    def _set_lock_wait(self, is_limited: bool) -> None:
        if "timeout" not in self.address.options:
            self.run(f"PRAGMA busy_timeout = {1000 * (LOCK_WAIT if is_limited else _USUAL_WAIT)}").fetchall()

    def identity(self) -> list[Any]:
        return [self.address.path]

    @staticmethod
    def diagnose(error: Exception) -> Diagnosis | None:
        if not isinstance(error, sqlite3.Error):
            return None
        code = getattr(error, "sqlite_errorname", None)
        if isinstance(error, sqlite3.DataError | sqlite3.IntegrityError) or str(error) in _BAD_VALUES:
            return Diagnosis(Fault.RECORD, code, str(error))
        return Diagnosis(
            _FAULTS.get(code.split("_")[1], Fault.SETUP) if code else Fault.SETUP, code, str(error)
        )

    def refused_column(self, error: Exception, insert: Insert, values: list[Any]) -> Column | None:
        is_mismatch = getattr(error, "sqlite_errorname", None) == "SQLITE_MISMATCH"
        return next((column for column in insert.columns if is_mismatch and column.automatic), None)

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = self.rows(
            "SELECT name, upper(type), pk FROM pragma_table_info(?, ?)", (name, schema or "main")
        )
        columns = [
            Column(
                column,
                next((kind for words, kind in _KINDS if any(map(type.count, words.split()))), Kind.OTHER),
                type,
                automatic=bool(is_key) and type == "INTEGER",
            )
            for column, type, is_key in found
        ]
        if not columns:
            return None
        refers = self.rows("SELECT 1 FROM pragma_foreign_key_list(?)", (name,))
        return Table(name, self.quote(name), columns, checks_late=bool(refers))

    def placeholder(self, index: int) -> str:
        return "?"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, Decimal | float) and type(value) is not float:
            if math.isnan(value):
                raise Refused("SQLite would store NaN as NULL. Give None if that is meant")
            # As text it would compare as greater than any sum or product.
            exact = _exact(number(value))
            return as_text(value) if exact is None else exact
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return str(value)
        return value if isinstance(value, int | float | bytes | None) else as_text(value)

    def convert(self, value: Any, column: Column) -> Any:
        value, kind = standard(value), column.kind
        if kind not in (Kind.TEXT, Kind.JSON, Kind.OTHER):
            value = content(value)
        if value is None or (type(value) is str and not value and kind not in (Kind.TEXT, Kind.OTHER)):
            return None
        if kind in _NUMERIC:
            return self._number(value, column)
        if kind is Kind.BINARY and not column.exact:
            return self.adapt(value)
        if kind in (Kind.TEXT, Kind.BOOLEAN, Kind.BINARY, Kind.JSON):
            value = fit(value, column)
        if kind is Kind.TEXT or column.type in _WITHOUT_AFFINITY:
            return as_text(value) if isinstance(value, Decimal) else self.adapt(value)
        # Any other column turns what looks like a number into one.
        adapted = self.adapt(value)
        if isinstance(adapted, str) and _IS_NUMERAL(adapted):
            stored = self._number(adapted, column)
            if kind is not Kind.JSON and isinstance(value, str) and str(stored) != value:
                refuse_change(value, column, "become a number")
            return stored
        return adapted

    def _number(self, value: Any, column: Column) -> Any:
        if type(value) is float:
            return value
        if isinstance(value, str) and value.lower() in ("true", "false"):
            return value.lower() == "true"
        if isinstance(value, DOCUMENTS):
            raise Refused(f"{shown(value)} is not a number")
        if column.kind is Kind.FLOAT:
            stored = fit(value, column)
            return stored if type(stored) is float else self.adapt(stored)
        parsed = number(value)
        exact = _exact(parsed)
        if exact is None or (isinstance(value, int) and exact != value):
            raise Refused(
                f"SQLite cannot hold {parsed:.40} exactly in a column of type {column.type}. "
                "Round it, or make the column TEXT"
            )
        return exact

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        if (kind := column.kind) in (Kind.TEXT, Kind.BINARY, Kind.JSON):
            return super().convert_all(values, column)
        if (text := joined(values)) is None:
            # Only a REAL column changes a whole number, and none changes a float.
            ways = {Kind.FLOAT: [Kind.FLOAT], Kind.BOOLEAN: [Kind.INTEGER]}.get(
                kind, [Kind.INTEGER, Kind.FLOAT]
            )
            return (
                values if any(are_plain_numbers(values, column._replace(kind=way)) for way in ways) else None
            )
        if column.type in _WITHOUT_AFFINITY:
            return values
        if kind in (Kind.TIMESTAMP, Kind.OTHER):
            return None if "" in values or _HAS_NUMERAL(text) else values
        if kind in _NUMERIC and all(values) and text.count("\n") == len(values) - 1:
            if _WHOLE_NUMBERS(text + "\n"):
                return list(map(int, values))
            if _FRACTIONS(text + "\n"):
                return list(map(float, values))
        return None

    def table_inserter(self, insert: Insert, table: Any, convert: Callable[..., Any]) -> Send | None:
        if insert.returning:
            return None
        if isinstance(table, ColumnTable) and self.is_beside_steps:
            return self._by_lines(insert, table, convert)
        if table.frame is None or insert.key:
            return None
        # The driver takes only Python's values, but their types need no second look.
        kinds = [_FRAME_KINDS.get(str(dtype)) for dtype in table.frame.dtypes]
        fits = kinds == [column.kind for column in insert.columns]
        return self.inserter(insert, list(map(table.column, table.columns))) if fits else None

    @cached_property
    def _is_utf8(self) -> bool:
        return self.rows("PRAGMA encoding") == [("UTF-8",)]

    def _by_lines(self, insert: Insert, table: ColumnTable, convert: Callable[..., Any]) -> Send | None:
        """None if a row is to be refused, which the general way explains."""
        columns: list[Any] = []
        for name, packed, column in zip(table.columns, table.packed, insert.columns, strict=True):
            is_ready = type(packed) is str and column.kind is Kind.TEXT and is_encodable(packed)
            columns.append(cells := packed if is_ready else convert(table.column(name), column))
            if cells is None or (column in insert.key and not is_ready and None in cells):
                return None
        query = self._is_utf8 and lines.query(columns, len(table))
        usual = cache(
            lambda: self.inserter(insert, [it.split("\n") if type(it) is str else it for it in columns])
        )

        def send(start: int, stop: int) -> list[Any] | None:
            # Only the search for a bad row sends less than all.
            if not query or stop - start < len(table):
                return usual()(start, stop)
            (select, values), names = query, self.names(insert.columns)
            tail = self.on_conflict(insert) if insert.key else ""
            self.cursor.execute(f"INSERT INTO {insert.table.sql} ({names}) {select}{tail}", values)
            return None

        return send

    def execute(self, text: str, values: Sequence[Any] | None, keys: Sequence[str]) -> Executed:
        before = self.driver.total_changes
        executed, lower = super().execute(text, values, keys), text.lower()
        if not executed.affected_rows and parse(text, "sqlite").changes_rows:
            # The driver counts no rows after WITH, nor those that a view's trigger changes.
            return replace(executed, affected_rows=self.driver.total_changes - before)
        if (
            not keys
            and executed.affected_rows == 1
            and lower.split()[0] == "insert"
            and "conflict" not in lower
        ):
            return replace(executed, generated_keys={"rowid": self.cursor.lastrowid})
        return executed

    def begin(self, *receipts: Sequence[str]) -> None:
        # A script gives up the GIL once for each statement, where `execute` does so five times.
        rows = [["'" + each.replace("'", "''") + "'" for each in receipt] for receipt in receipts]
        self.cursor.executescript(f"BEGIN IMMEDIATE; {self.receipts_text(rows) if rows else ''}")

    def savepoint(self, *, first: bool) -> None:
        if not first:
            self.run("RELEASE hinny")
        self.run("SAVEPOINT hinny")

    def undo(self) -> bool:
        return bool(self.driver.in_transaction) and super().undo()
