"""SQLite, through the standard library. Each call into it gives up the GIL, so a group makes few."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from operator import ne
from typing import Any, ClassVar

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Column, Connection, Executed, Table
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.values import NULL, Kind, as_text, fit, number, standard
from hinny.model.errors import Misconfigured

_FAULTS = {
    **dict.fromkeys(("CONSTRAINT", "MISMATCH", "TOOBIG"), Fault.RECORD),
    **dict.fromkeys(("BUSY", "LOCKED", "PROTOCOL"), Fault.AGAIN),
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
]
_NUMERIC = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)
_TEXTS, _NUMBERS = {str, NULL}, {int, bool, float, NULL}


def _exact(value: Decimal) -> int | float | None:
    """The number as SQLite holds numbers, if that loses nothing."""
    if not value.is_finite():
        return None
    if value.adjusted() < 19 and value == value.to_integral_value() and -(2**63) <= value < 2**63:
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else None


class SQLite(Connection):
    types: ClassVar = {"name": "TEXT", "text": "TEXT", "integer": "INTEGER", "time": "TEXT"}
    table_options = " WITHOUT ROWID"
    standalone = "vacuum|pragma|attach|detach"

    @classmethod
    def open(cls, address: Address, *, create: bool) -> SQLite:
        path = os.path.abspath(os.path.expanduser(address.database))
        if not create and not os.path.exists(path):
            raise Misconfigured(f"There is no database file {path}.")
        timeout = float(address.options.get("timeout", 5))
        driver = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        connection = cls(address, driver)
        try:
            # With anything less, a power cut can undo a commit. In WAL mode it costs one sync for each.
            driver.executescript("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON")
        except sqlite3.Error:
            connection.close()
            raise
        connection.max_parameters = min(driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 32766)
        return connection

    @staticmethod
    def diagnose(error: Exception) -> tuple[Fault, str | None, str] | None:
        if not isinstance(error, sqlite3.Error):
            return None
        code = getattr(error, "sqlite_errorname", None)
        if isinstance(error, sqlite3.DataError | sqlite3.IntegrityError) or str(error) in _BAD_VALUES:
            return Fault.RECORD, code, str(error)
        return _FAULTS.get((code or "_").split("_")[-1 if not code else 1], Fault.SETUP), code, str(error)

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = self.rows("SELECT name, upper(type) FROM pragma_table_info(?, ?)", (name, schema or "main"))
        columns = [
            Column(
                column,
                next((kind for words, kind in _KINDS if any(map(type.count, words.split()))), Kind.OTHER),
                type,
            )
            for column, type in found
        ]
        return Table(name, self.quote(name), columns) if columns else None

    def identity(self) -> list[Any]:
        return [os.path.realpath(os.path.expanduser(self.address.database))]

    @staticmethod
    def placeholder(index: int) -> str:
        return "?"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, float) and value != value:
            raise Refused("SQLite would store NaN as NULL. Give None if that is meant")
        if isinstance(value, Decimal):
            # As text it would compare as greater than any sum or product.
            exact = _exact(value)
            return as_text(value) if exact is None else exact
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return str(value)
        return value if isinstance(value, int | float | str | bytes | None) else as_text(value)

    def convert(self, value: Any, column: Column) -> Any:
        value, kind = standard(value), column.kind
        if value is None or (value == "" and kind not in (Kind.TEXT, Kind.OTHER)):
            return None
        if kind in _NUMERIC:
            return self._number(value, column)
        if kind is Kind.TEXT and not isinstance(value, bool | bytes):
            return as_text(value)
        if isinstance(value, Decimal):
            has_no_affinity = kind is Kind.BINARY or column.type in ("", "ANY")
            return as_text(value) if has_no_affinity else self._number(value, column)
        return self.adapt(fit(value, kind) if kind in (Kind.BOOLEAN, Kind.BINARY) else value)

    def _number(self, value: Any, column: Column) -> Any:
        if isinstance(value, str) and value.lower() in ("true", "false"):
            return value.lower() == "true"
        parsed = number(value)
        if isinstance(parsed, float):
            return self.adapt(parsed)
        parsed = Decimal(parsed)
        if column.kind is Kind.FLOAT and isinstance(value, str) and parsed.is_finite():
            return float(parsed)
        exact = _exact(parsed)
        if (
            exact is None
            or (isinstance(value, int) and exact != value)
            or (column.kind is Kind.FLOAT and float(exact) != exact)
        ):
            raise Refused(
                f"SQLite cannot hold {parsed:.40} exactly in a column of type {column.type}. "
                "Round it, or make the column TEXT"
            )
        return exact

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        kind = column.kind
        if kind is Kind.TEXT:
            try:
                "".join(values)  # The quickest proof that all are text.
            except TypeError:
                return super().convert_all(values, column)
            return values
        types = set(map(type, values))
        if types <= _NUMBERS:
            return None if float in types and any(map(ne, values, values)) else values
        if types <= _TEXTS and (kind is Kind.OTHER or (kind is Kind.TIMESTAMP and "" not in values)):
            return values
        if types == {str} and kind in _NUMERIC and 0 < min(map(len, values)) <= max(map(len, values)) <= 15:
            digits = "".join(values)
            try:
                if digits.isascii() and digits.replace(".", "").replace("-", "").isdigit():
                    return list(map(float if "." in digits else int, values))
            except ValueError:
                pass
        return None

    def execute(self, text: str, values: Sequence[Any] | None, keys: Sequence[str]) -> Executed:
        executed = super().execute(text, values, keys)
        words = text.lower().split()
        if (
            not keys
            and executed.affected_rows == 1
            and words[0] == "insert"
            and "conflict" not in text.lower()
        ):
            return replace(executed, generated_keys={"rowid": self.cursor.lastrowid})
        return executed

    def has_foreign_keys(self, table: Table) -> bool:
        """They are checked late, so a row could pass thanks to a later group in the same transaction."""
        if table.name not in self._referring:
            self._referring[table.name] = bool(
                self.rows("SELECT 1 FROM pragma_foreign_key_list(?)", (table.name,))
            )
        return self._referring[table.name]

    @cached_property
    def _referring(self) -> dict[str, bool]:
        return {}

    def begin(self, *receipts: Sequence[str]) -> None:
        # A script gives up the GIL once for each statement, where `execute` does so five times.
        script = "BEGIN IMMEDIATE"
        if receipts:
            rows = ("', '".join([each.replace("'", "''") for each in receipt]) for receipt in receipts)
            values = "'), ('".join(rows)
            script += f"; INSERT INTO hinny_receipts (id, job, instance_id, written_at) VALUES ('{values}')"
        self.cursor.executescript(script)

    def savepoint(self, *, first: bool) -> None:
        if not first:
            self.run("RELEASE hinny")
        self.run("SAVEPOINT hinny")

    def undo(self) -> bool:
        return bool(self.driver.in_transaction) and super().undo()


DIALECT = SQLite
