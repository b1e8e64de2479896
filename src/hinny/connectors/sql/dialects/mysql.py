"""MySQL and MariaDB, through PyMySQL."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.cursors import SSCursor

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import Column, Connection, Executed, Insert, Page, Table, closest
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.values import NULL, Kind, as_text, fit, naive_utc
from hinny.masking import secrets
from hinny.model.errors import UsageError
from hinny.watermarks import Clock

_FAULTS = {
    # Those with SQLSTATE 22 or 23 are listed too, since older versions of the driver do not give it.
    **dict.fromkeys((1048, 1062, 1216, 1217, 1242, 1263, 1264, 1265, 1292, 1300, 1364, 1365), Fault.RECORD),
    **dict.fromkeys((1366, 1367, 1369, 1406, 1411, 1416, 1451, 1452, 1526, 1586, 1644, 1690), Fault.RECORD),
    **dict.fromkeys((3140, 3819, 4025), Fault.RECORD),
    **dict.fromkeys((1205, 1213, 3572), Fault.AGAIN),
    # Full, busy, read-only, shutting down, timed out, or gone.
    **dict.fromkeys((1021, 1030, 1037, 1040, 1041, 1047, 1053, 1114, 1152, 1158, 1159, 1160), Fault.OUTAGE),
    **dict.fromkeys((1161, 1180, 1203, 1226, 1290, 1317, 1792, 1836, 1927, 1969, 3024, 4031), Fault.OUTAGE),
    **dict.fromkeys((2002, 2003, 2006, 2013, 2014, 2045, 2055), Fault.OUTAGE),
    1052: Fault.SETUP,  # An ambiguous column, whose SQLSTATE is 23000.
}
_KINDS = {
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext"), Kind.TEXT),
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year"), Kind.INTEGER),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), Kind.BINARY),
    **dict.fromkeys(("float", "double"), Kind.FLOAT),
    **dict.fromkeys(("tinyint(1)", "bit(1)"), Kind.BOOLEAN),
    "decimal": Kind.DECIMAL,
    "date": Kind.DATE,
    "datetime": Kind.TIMESTAMP,
    "timestamp": Kind.INSTANT,
}
_TABLES = """
SELECT t.table_schema, t.table_name, coalesce(e.transactions, 'YES') = 'YES'
FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
WHERE t.table_schema = coalesce(%s, database()) AND lower(t.table_name) = lower(%s)"""
_COLUMNS = """
SELECT column_name, data_type, column_type, extra FROM information_schema.columns
WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position"""
_UNIQUE_KEYS = """
SELECT index_name, lower(column_name) FROM information_schema.statistics
WHERE table_schema = %s AND table_name = %s AND non_unique = 0"""
_CLOCK = "SELECT utc_timestamp(6), " + ", ".join(
    f"timestampdiff(SECOND, {moment}, convert_tz({moment}, '+00:00', @@session.time_zone))"
    for moment in (f"utc_timestamp() + INTERVAL {days} DAY" for days in (-1, 0, 1))
)
_CLOCKS_CHANGE = """
SELECT timestampdiff(MINUTE, convert_tz(%s - INTERVAL 1 DAY, '+00:00', @@session.time_zone),
  convert_tz(%s + INTERVAL 2 DAY, '+00:00', @@session.time_zone)) <> 3 * 24 * 60"""
_COMES_BACK_CHANGED = """
SELECT convert_tz(convert_tz(%s, '+00:00', @@session.time_zone), @@session.time_zone, '+00:00') <> %s"""
# Added to anything but 0 it overflows, which is how an expression can refuse a row.
_LARGEST = "18446744073709551615"


class _Instant(NamedTuple):
    """A moment for a TIMESTAMP column, which takes values in the session's zone."""

    utc: datetime


def _as_bool(cell: Any) -> bool | None:
    return None if cell is None else cell not in (0, b"\0")


class _Driver(pymysql.Connection):
    def escape(self, obj: Any, mapping: Any = None) -> Any:
        if type(obj) is _Instant:
            return f"CONVERT_TZ('{obj.utc}', '+00:00', @@session.time_zone)"
        return super().escape(obj, mapping)

    literal = escape


class MySQL(Connection):
    types: ClassVar = {"name": "VARCHAR(200)", "text": "LONGTEXT", "integer": "BIGINT", "time": "DATETIME(6)"}
    table_options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    percent = "%%"
    standalone = "create|alter|drop|truncate|rename|grant|revoke|analyze|optimize|repair|flush"
    keep_order = f"LIMIT {_LARGEST}"
    _max_bytes = 1 << 20

    def __init__(self, address: Address, driver: Any) -> None:
        super().__init__(address, driver)
        self._clocks_change: dict[date, bool] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> MySQL:
        arguments = {"charset": "utf8mb4", **address.driver_arguments(), "autocommit": True}
        password = arguments.pop("password", None) or os.environ.get("MYSQL_PWD", "")
        secrets.register(password)
        # As bytes, since the driver would encode it as Latin-1.
        connection = cls(address, _Driver(password=password.encode(), **arguments))
        # Unless it is strict, the server cuts values to fit. And it drops a reader that pauses for a minute.
        connection.set_up(
            "SET sql_mode = concat_ws(',', nullif(@@sql_mode, ''), 'STRICT_ALL_TABLES'), "
            "net_write_timeout = 86400"
        )
        connection._max_bytes = connection.rows("SELECT @@max_allowed_packet")[0][0] - 16
        return connection

    @staticmethod
    def diagnose(error: Exception) -> tuple[Fault, str | None, str] | None:
        if not isinstance(error, pymysql.MySQLError):
            return None
        if isinstance(error, pymysql.InterfaceError) or str(error).startswith("Packet sequence"):
            return Fault.OUTAGE, None, "The connection is closed."
        if len(error.args) < 2:
            return Fault.SETUP, None, str(error)
        code, message = error.args[:2]
        if code == 1690 and _LARGEST in message:
            return (
                Fault.RECORD,
                "1062",
                "Another row, with another key, has this row's value in a unique column.",
            )
        if code == 2003 and "CERTIFICATE_VERIFY_FAILED" in message:
            return Fault.SETUP, str(code), message
        is_data = (getattr(error, "sqlstate", None) or "")[:2] in ("22", "23", "45")
        fault = _FAULTS.get(code, Fault.RECORD if is_data else Fault.SETUP)
        # The row's place in a statement means nothing to the user.
        return fault, str(code), message.removesuffix(" at row 1")

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = closest(name, self.rows(_TABLES, (schema, name)), itemgetter(1))
        if found is None:
            return None
        schema, name, transactional = found
        columns = [
            Column(column, _KINDS.get(full) or _KINDS.get(type, Kind.OTHER), type, "auto_increment" in extra)
            for column, type, full, extra in self.rows(_COLUMNS, (schema, name))
        ]
        keys: dict[str, set[str]] = {}
        for index, column in self.rows(_UNIQUE_KEYS, (schema, name)):
            keys.setdefault(index, set()).add(column)
        sql = f"{self.quote(schema)}.{self.quote(name)}"
        return Table(name, sql, columns, transactional=bool(transactional), unique_keys=list(keys.values()))

    def clock(self) -> Clock:
        [(now, *offsets)] = self.rows(_CLOCK)
        return Clock(now.replace(tzinfo=UTC), tuple(timedelta(seconds=each) for each in offsets))

    def identity(self) -> list[Any]:
        return [*place(self.driver.host, self.driver.port), self.driver.unix_socket]

    @staticmethod
    def quote(name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    @staticmethod
    def placeholder(index: int) -> str:
        return "%s"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, float | Decimal) and not math.isfinite(value):
            raise Refused(f"MySQL cannot store {value}")
        if isinstance(value, datetime):
            return naive_utc(value)
        return as_text(value) if isinstance(value, dict | list | UUID) else value

    def convert(self, value: Any, column: Column) -> Any:
        value = fit(value, column.kind)
        if column.kind is Kind.INSTANT and value is not None and value.tzinfo:
            self._refuse_repeated_hour(naive_utc(value))
            return _Instant(naive_utc(value))
        return self.adapt(value)

    def _refuse_repeated_hour(self, utc: datetime) -> None:
        """When clocks go back, the server reads the times of one of two hours as those of the other."""
        day = utc.date()
        if day not in self._clocks_change:
            self._clocks_change[day] = bool(self.rows(_CLOCKS_CHANGE, (day, day))[0][0])
        if self._clocks_change[day] and self.rows(_COMES_BACK_CHANGED, (utc, utc))[0][0]:
            raise Refused(
                f"{utc} UTC is in an hour that the session's time zone has twice, so it would be stored an "
                "hour off. Add ?init_command=SET time_zone='%2B00:00' to the URL"
            )

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        if column.kind is Kind.INTEGER and set(map(type, values)) <= {int, NULL}:
            return values
        return super().convert_all(values, column)

    def _encoded(self, text: str, values: Sequence[Any] | None) -> bytes:
        statement: bytes = self.cursor.mogrify(text, values).encode(self.driver.encoding)
        # The server would answer by hanging up, which looks like an outage.
        if len(statement) > self._max_bytes:
            raise Refused(f"The statement has {len(statement):,} bytes, more than max_allowed_packet.")
        return statement

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        self.cursor.execute(self._encoded(text, values))
        return self.cursor

    def _stream(self, text: str, values: Sequence[Any]) -> Any:
        cursor = self.driver.cursor(SSCursor)
        cursor.execute(self._encoded(text, values))
        return cursor

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        with closing(self._stream(text, values)) as cursor:
            return next(self._pages(cursor, count))

    def _pages(self, cursor: Any, size: int) -> Iterator[Page]:
        wanted = self.address.options.get("booleans") == "true"
        columns = enumerate(cursor.description or () if wanted else ())
        flags = {
            at for at, column in columns if column[1] in (FIELD_TYPE.TINY, FIELD_TYPE.BIT) and column[3] == 1
        }
        for heading, rows in super()._pages(cursor, size):
            if flags:
                rows = [
                    [_as_bool(cell) if at in flags else cell for at, cell in enumerate(row)] for row in rows
                ]
            yield heading, rows

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        # Kept, since a cursor that is dropped first reads all of its rows.
        self._streaming = self._stream(text, values)
        return self._pages(self._streaming, size)

    def execute(self, text: str, values: Sequence[Any] | None, keys: Sequence[str]) -> Executed:
        can_return = "MariaDB" in self.driver.server_version
        if len(keys) > 1 and not can_return:
            raise UsageError("MySQL can return only one column of an insert, its AUTO_INCREMENT one.")
        executed = super().execute(text, values, keys if can_return else ())
        generated = self.cursor.lastrowid
        while self.cursor.nextset():  # A procedure's error can follow its first result.
            pass
        if generated and not executed.generated_keys:
            return replace(executed, generated_keys={keys[0] if keys else "insert_id": generated})
        return executed

    def on_conflict(self, insert: Insert) -> str:
        key = [self.quote(column.name) for column in insert.key]
        unchanged = key[0]
        if len(insert.table.unique_keys or ()) > 1:
            # The clause fires for any unique index, and would then overwrite a row with another key.
            same = " AND ".join(f"{name} <=> VALUES({name})" for name in key)
            unchanged = f"IF({_LARGEST} + (NOT ({same})), {key[0]}, {key[0]})"
        updates = [f"{name} = VALUES({name})" for name in (self.quote(each.name) for each in insert.updated)]
        return f" ON DUPLICATE KEY UPDATE {', '.join([f'{key[0]} = {unchanged}', *updates])}"

    def insert_one(self, insert: Insert, values: list[Any]) -> Sequence[Any] | None:
        """Reads the row back, since MySQL has no RETURNING."""
        automatic = [column for column in insert.table.columns if column.automatic]
        if not insert.key and not automatic:
            return super().insert_one(insert, values)
        generated = self.run(self.insert_text(insert, 1, returning=False), values).lastrowid
        if insert.key:
            return self.read_back(insert, insert.key, insert.key_values(values))
        return (
            (generated,) if insert.returning == automatic else self.read_back(insert, automatic, [generated])
        )

    def close(self) -> None:
        if result := self.driver._result:
            result.unbuffered_active = False  # Or the driver would go on reading from the closed socket.
        super().close()


DIALECT = MySQL
