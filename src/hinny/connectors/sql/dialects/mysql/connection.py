"""A session with MySQL or MariaDB."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import UUID

import pymysql
from pymysql.cursors import SSCursor

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import LOCK_WAIT, Connection, Executed, Output, Page, as_dicts
from hinny.connectors.sql.dialects.mysql.login import log_in
from hinny.connectors.sql.dialects.mysql.reading import Reading, reading_of, with_booleans
from hinny.connectors.sql.errors import Diagnosis, Fault, Refused
from hinny.connectors.sql.exact import ExactFloat, Interval
from hinny.connectors.sql.fitting import are_plain_numbers, fit, refuse_change, shown
from hinny.connectors.sql.tables import Column, Insert, Kind, Table, closest
from hinny.connectors.sql.values import DOCUMENTS, as_text, naive_utc
from hinny.model.errors import UsageError
from hinny.watermarks import Clock

_FAULTS = {
    # Those with SQLSTATE 22 or 23 are listed too, since older versions of the driver do not give it.
    **dict.fromkeys((1048, 1062, 1216, 1217, 1242, 1263, 1264, 1265, 1292, 1300, 1364, 1365), Fault.RECORD),
    **dict.fromkeys((1366, 1367, 1369, 1406, 1411, 1416, 1451, 1452, 1526, 1586, 1644, 1690), Fault.RECORD),
    **dict.fromkeys((1118, 1301, 1441, 1916, 1918, 1977, 3140, 3157, 3819, 3988, 4025, 4078), Fault.RECORD),
    **dict.fromkeys((1020, 1213), Fault.AGAIN),
    **dict.fromkeys((1205, 3572), Fault.LOCKED),
    # Full, busy, read-only, shutting down, timed out, or gone.
    **dict.fromkeys((1021, 1030, 1037, 1040, 1041, 1047, 1053, 1114, 1152, 1158, 1159, 1160), Fault.OUTAGE),
    **dict.fromkeys((1161, 1180, 1203, 1226, 1290, 1317, 1792, 1836, 1927, 1969, 3024, 4031), Fault.OUTAGE),
    **dict.fromkeys((2002, 2003, 2006, 2013, 2014, 2045, 2055), Fault.OUTAGE),
    1052: Fault.SETUP,  # An ambiguous column, whose SQLSTATE is 23000.
}
_SHAPES = ["geometry", "geometrycollection", "geomcollection", "point", "linestring", "polygon"]
_SHAPES += ["multipoint", "multilinestring", "multipolygon"]
_KINDS = {
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext"), Kind.TEXT),
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year"), Kind.INTEGER),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), Kind.BINARY),
    **dict.fromkeys(("tinyint(1)", "bit(1)"), Kind.BOOLEAN),
    **dict.fromkeys(_SHAPES, Kind.BINARY),
    "set": Kind.TEXT,
    "float": Kind.SINGLE,
    "double": Kind.FLOAT,
    "decimal": Kind.DECIMAL,
    "json": Kind.JSON,
    "time": Kind.TIME,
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
SELECT index_name, lower(column_name), sub_part FROM information_schema.statistics
WHERE table_schema = %s AND table_name = %s AND non_unique = 0"""
# MariaDB's JSON is text with a check.
_CHECKS = """
SELECT check_clause FROM information_schema.check_constraints
WHERE constraint_schema = %s AND table_name = %s"""
_HOLDERS = """
SELECT DISTINCT concat('session ', blocking_pid, coalesce(concat(' (user ', user, ', from ', host, ')'), ''))
FROM sys.innodb_lock_waits LEFT JOIN information_schema.processlist ON id = blocking_pid
WHERE waiting_pid = %s"""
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


def _add_mode(mode: str) -> str:
    return f"sql_mode = concat_ws(',', nullif(@@sql_mode, ''), '{mode}')"


def _column(name: str, type: str, full: str, extra: str, is_json: bool) -> Column:
    kind = Kind.JSON if is_json else _KINDS.get(full) or _KINDS.get(type, Kind.OTHER)
    members = [each.replace("''", "'") for each in re.findall(r"'((?:[^']|'')*)'", full)]
    numbers = [] if members else [int(each) for each in re.findall(r"\d+", full.partition("(")[2])]
    scale = numbers[1] if len(numbers) == 2 else None
    if kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT):
        scale = numbers[0] if numbers else 0
    size = numbers[0] if type == "binary" else None
    return Column(
        name,
        Kind.TEXT if "" in members else kind,
        type if members else full,
        scale,
        size,
        "auto_increment" in extra,
        extra=tuple(members),
    )


class _Driver(pymysql.Connection):
    def escape(self, obj: Any, mapping: Any = None) -> Any:
        if type(obj) is _Instant:
            return f"CONVERT_TZ('{obj.utc}', '+00:00', @@session.time_zone)"
        return f"@hinny_{obj.name}" if type(obj) is Output else super().escape(obj, mapping)

    literal = escape


class MySQL(Connection):
    key_type = "VARCHAR(200)"
    types = {  # noqa: RUF012
        **{kind: kind.name for kind in Kind},
        **dict.fromkeys((Kind.TEXT, Kind.OTHER), "LONGTEXT"),
        **dict.fromkeys((Kind.TIMESTAMP, Kind.INSTANT), "DATETIME(6)"),
        Kind.INTEGER: "BIGINT",
        Kind.DECIMAL: "DECIMAL(65, 30)",
        Kind.FLOAT: "DOUBLE",
        Kind.TIME: "TIME(6)",
        Kind.BINARY: "LONGBLOB",
    }
    table_options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    percent = "%%"
    standalone = "create|alter|drop|truncate|rename|grant|revoke|analyze|optimize|repair|flush"
    keep_order = f"LIMIT {_LARGEST}"
    _max_bytes = 1 << 20

    def __init__(self, address: Address, driver: Any) -> None:
        super().__init__(address, driver)
        self._clocks_change: dict[date, bool] = {}
        self._readings: dict[str, Reading] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> MySQL:
        connection = cls(address, log_in(address, _Driver))
        return connection.set_up(connection._set_up_session)

    def _set_up_session(self) -> None:
        # Unless it is strict, the server cuts values to fit. And it drops a reader that pauses for a minute.
        self.run(f"SET {_add_mode('STRICT_ALL_TABLES')}, net_write_timeout = 86400")
        [(packet, zone, *self._usual_lock_waits)] = self.rows(
            "SELECT @@max_allowed_packet, if(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone), "
            "@@innodb_lock_wait_timeout, @@lock_wait_timeout"
        )
        self._max_bytes, self._is_in_utc = packet - 16, zone in ("UTC", "+00:00")

    def prepare_to_load(self) -> None:
        self.run(f"SET {_add_mode('NO_AUTO_VALUE_ON_ZERO')}")

    def _set_lock_wait(self, is_limited: bool) -> None:
        waits = [min(each, LOCK_WAIT) if is_limited else each for each in self._usual_lock_waits]
        self.run("SET innodb_lock_wait_timeout = %s, lock_wait_timeout = %s", waits)

    def lock_holders(self) -> Callable[[Any], list[str]]:
        session = self.driver.thread_id()
        return lambda other: [name for (name,) in other.rows(_HOLDERS, (session,))]

    @staticmethod
    def diagnose(error: Exception) -> Diagnosis | None:
        if not isinstance(error, pymysql.MySQLError):
            return None
        if isinstance(error, pymysql.InterfaceError) or str(error).startswith("Packet sequence"):
            return Diagnosis(Fault.OUTAGE, None, "The connection is closed.")
        if len(error.args) < 2:
            return Diagnosis(Fault.SETUP, None, str(error))
        code, message = error.args[:2]
        if code == 1690 and _LARGEST in message:
            return Diagnosis(
                Fault.RECORD, "1062", "Another row, with another key, has this row's value in a unique index."
            )
        # Collations clash when a value has a character that the column's character set lacks.
        if code == 1271 or (code in (1267, 1270) and "COERCIBLE" in message):
            return Diagnosis(
                Fault.RECORD, str(code), f"A value has a character that its column cannot hold. {message}"
            )
        is_data = (getattr(error, "sqlstate", None) or "")[:2] in ("22", "23", "45")
        fault = _FAULTS.get(code, Fault.RECORD if is_data else Fault.SETUP)
        # The row's place in a statement means nothing to the user.
        return Diagnosis(fault, str(code), message.removesuffix(" at row 1"))

    def refused_column(self, error: Exception, insert: Insert, values: list[Any]) -> Column | None:
        shapes = [column for column in insert.columns if column.type in _SHAPES]
        return shapes[0] if len(shapes) == 1 and error.args[0] == 1416 else None

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = closest(name, self.rows(_TABLES, (schema, name)), itemgetter(1))
        if found is None:
            return None
        schema, name, transactional = found
        checks = self.rows(_CHECKS, (schema, name)) if "MariaDB" in self.driver.server_version else []
        columns = [
            _column(column, type, full, extra, (f"json_valid({self.quote(column)})",) in checks)
            for column, type, full, extra in self.rows(_COLUMNS, (schema, name))
        ]
        keys: dict[str, set[str]] = {}
        for index, column, _ in (parts := self.rows(_UNIQUE_KEYS, (schema, name))):
            keys.setdefault(index, set()).add(column)
        return Table(
            name,
            f"{self.quote(schema)}.{self.quote(name)}",
            columns,
            transactional=bool(transactional),
            unique_keys=list(keys.values()),
            extra=len(keys) > 1 or any(prefix for _, _, prefix in parts),  # Rows with two keys can clash.
        )

    def clock(self) -> Clock:
        [(now, *offsets)] = self.rows(_CLOCK)
        return Clock(now.replace(tzinfo=UTC), tuple(timedelta(seconds=each) for each in offsets))

    def identity(self) -> list[Any]:
        return [*place(self.driver.host, self.driver.port), self.driver.unix_socket]

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def placeholder(self, index: int) -> str:
        return "%s"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, ExactFloat):
            value = Decimal(value.text)
        if isinstance(value, float | Decimal) and not (
            math.isfinite(value) and Decimal(value).adjusted() > -400
        ):
            raise Refused(f"MySQL cannot store {shown(value)}")
        if isinstance(value, datetime):
            return naive_utc(value)
        return as_text(value) if isinstance(value, (*DOCUMENTS, UUID, Interval)) else value

    def convert(self, value: Any, column: Column) -> Any:
        if (value := fit(value, column)) is None:
            return None
        if column.kind is Kind.INSTANT and value.tzinfo:
            self._refuse_repeated_hour(naive_utc(value))
            return _Instant(naive_utc(value))
        if column.type.startswith("bit") and column.kind is Kind.OTHER:
            if isinstance(value, bytes | int):
                return value
            raise Refused(f"{shown(value)} could stand for bits, digits or characters. Give an int or bytes")
        if isinstance(value, bytes):
            if column.kind is not Kind.BINARY and not column.type.startswith("bit"):
                refuse_change(value, column, "be taken for text")
            if len(value) < (column.size or 0):
                refuse_change(value, column, "be padded with zeros")
            return value
        if column.type.startswith("year") and 0 < value < 100:
            refuse_change(value, column, "get a century")
        # A number that is no member of an ENUM or a SET stands for the member at that place.
        if (
            column.extra
            and re.fullmatch(r"\s*[+-]?\d+\s*", text := as_text(value))
            and text not in column.extra
        ):
            refuse_change(value, column, "be taken for a position")
        return self.adapt(as_text(value) if column.kind is Kind.OTHER else value)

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
        if column.extra or column.type.startswith("year"):
            return None
        return values if are_plain_numbers(values, column) else super().convert_all(values, column)

    def _encoded(self, text: str, values: Sequence[Any] | None) -> bytes:
        statement: bytes = self.cursor.mogrify(text, values).encode(self.driver.encoding)
        # The server would answer by hanging up, which looks like an outage.
        if len(statement) > self._max_bytes:
            raise Refused(f"The statement has {len(statement):,} bytes, more than max_allowed_packet.")
        return statement

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        self.cursor.execute(self._encoded(text, values))
        return self.cursor

    def _stream(self, text: str, values: Sequence[Any], size: int) -> tuple[Any, Iterator[Page]]:
        if len(self._readings) > 64:
            self._readings.clear()
        if text not in self._readings:
            self._readings[text] = reading_of(self, text, values, is_in_utc=self._is_in_utc)
        reading, cursor = self._readings[text], self.driver.cursor(SSCursor)
        cursor.execute(self._encoded(reading.text, values))
        return cursor, map(reading.mend, self._pages(cursor, size))

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        cursor, pages = self._stream(text, values, count)
        with closing(cursor):
            return next(pages)

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        # Kept, since a cursor that is dropped first reads all of its rows.
        self._streaming, pages = self._stream(text, values, size)
        return pages

    def _pages(self, cursor: Any, size: int) -> Iterator[Page]:
        pages = super()._pages(cursor, size)
        return (
            with_booleans(pages, cursor.description)
            if self.address.options.get("booleans") == "true"
            else pages
        )

    def call(self, text: str, values: list[Any]) -> Executed:
        outputs = [value for value in values if type(value) is Output]
        for output in outputs:
            self.run("SET %s = %s", (output, output.value))
        cursor, result_sets = self.run(f"CALL {text}", values), []
        while cursor.description:
            result_sets.append(as_dicts(self.heading(cursor), cursor.fetchall()))
            cursor.nextset()
        changed = max(cursor.rowcount, 0)
        found = {output.name: self.rows("SELECT %s", (output,))[0][0] for output in outputs}
        return Executed(changed, outputs=found, result_sets=result_sets)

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
        if insert.table.extra:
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
