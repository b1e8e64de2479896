"""PostgreSQL, through psycopg. Rows travel as text, by COPY wherever that means the same as INSERT."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from operator import itemgetter
from typing import Any, ClassVar

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import Column, Connection, Insert, Page, Send, Table, closest
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.values import NULL, Kind, as_json, as_text, fit, standard
from hinny.masking import secrets
from hinny.watermarks.clock import LONG_AGO, Clock

#: By SQLSTATE, or else by its class.
_FAULTS = {
    **dict.fromkeys(("21", "22", "23", "44", "P0", "54000"), Fault.RECORD),
    **dict.fromkeys(("40", "55P03"), Fault.AGAIN),
    # 25006 is a primary that has become a standby.
    **dict.fromkeys(("08", "53", "57", "58", "25006", "25P03", "25P04"), Fault.OUTAGE),
    "08P01": Fault.SETUP,
}
# A trigger's RAISE can give any code, and a row's breach of row security shares that of a missing grant.
_JUDGES_OF_ROWS = ("exec_stmt_raise", "ExecWithCheckOptions")
# libpq gives no code for a failed login.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied"
    r"|not permitted to log in|certificate|does not support SSL|invalid \S+ value",
)
_COPY_PLACE = re.compile(r"^COPY [^\n,]+, \w+ (\d+)(?:, column ([^\n:]+))?", re.M)
_KINDS = {
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "citext"), Kind.TEXT),
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys(("float4", "float8"), Kind.FLOAT),
    "numeric": Kind.DECIMAL,
    "bool": Kind.BOOLEAN,
    "date": Kind.DATE,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.INSTANT,
    "bytea": Kind.BINARY,
}
_DAY, _TIME = r"\d\d\d\d-\d\d-\d\d", r"[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?"
#: A whole column of text, a value or none to a line, that the server reads just as `fit` would.
_READY = {
    kind: re.compile(rf"(?:(?:{value})?+\n)*+", re.A).fullmatch
    for kind, value in {
        Kind.INTEGER: r"-?\d++",
        Kind.DECIMAL: r"-?\d++(?:\.\d++)?",
        Kind.FLOAT: r"-?\d++(?:\.\d++)?",
        Kind.BOOLEAN: r"true|false|[tf01]",
        Kind.DATE: _DAY,
        Kind.TIMESTAMP: rf"{_DAY}(?:{_TIME})?",
        Kind.INSTANT: rf"{_DAY}(?:{_TIME}(?:Z|[+-]\d\d:\d\d)?)?",
    }.items()
}
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_TABLES = """
SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT c.relhasrules AND NOT c.relrowsecurity
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = lower($1) AND c.relkind IN ('r', 'p', 'v', 'f')
  AND coalesce(lower(n.nspname) = lower($2), pg_catalog.pg_table_is_visible(c.oid))"""
_COLUMNS = """
SELECT a.attname, coalesce(base.typname, t.typname), t.typcategory = 'A', a.attidentity = 'a'
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
  LEFT JOIN pg_catalog.pg_type base ON base.oid = t.typbasetype
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"""


_CLOCK = """
SELECT now(), txid_snapshot_xmax(txid_current_snapshot()),
  CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp() END,
  array(SELECT extract(timezone FROM now() + days * interval '1 day')::int
    FROM generate_series(-1, 1) days)"""
# Any user sees every transaction's lock on itself, but not when another user's transaction began. The row
# without a name stands for prepared transactions, and on a standby for those of its primary.
_TRANSACTIONS = """
SELECT l.virtualtransaction, a.xact_start
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
WHERE l.locktype = 'virtualxid' AND pid <> pg_backend_pid() AND a.datname = current_database()
  AND a.usesysid IS NOT NULL
UNION ALL SELECT NULL, NULL WHERE txid_snapshot_xmin(txid_current_snapshot()) < $1
  AND (pg_is_in_recovery()
    OR EXISTS (SELECT FROM pg_catalog.pg_prepared_xacts WHERE database = current_database()))"""


def _is_news(entry: logging.LogRecord) -> bool:
    """After a bad row, the driver warns that the rows behind it were not run."""
    return not any(isinstance(each, psycopg.errors.PipelineAborted) for each in entry.args or ())


logging.getLogger("psycopg").addFilter(_is_news)


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, timedelta):
        return f"{value.days} days +{value.seconds}.{value.microseconds:06} seconds"
    return as_text(value)


def _array(value: Any) -> str:
    value = standard(value)
    if isinstance(value, list):
        return "{" + ",".join(map(_array, value)) + "}"
    return "NULL" if value is None else '"' + _spelled(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _for_copy(values: list[Any]) -> list[str]:
    try:
        together, has_nulls = "".join(values), False
    except TypeError:
        together, has_nulls = "".join(filter(None, values)), True
    if any(map(together.__contains__, "\\\t\n\r")):
        values = [value and value.translate(_ESCAPES) for value in values]
    return ["\\N" if value is None else value for value in values] if has_nulls else values


class PostgreSQL(Connection):
    types: ClassVar = {"name": "text", "text": "text", "integer": "bigint", "time": "timestamptz"}
    standalone = r"vacuum|(?:create|drop)\s+database|alter\s+system|(?:\w+\s+){2,3}concurrently"
    max_parameters = 65535

    def __init__(self, address: Address, driver: Any) -> None:
        super().__init__(address, driver)
        self._is_copying = self._types_vary = False
        #: For each statement, the types that each parameter has had.
        self._types: dict[Statement, dict[int, set[type]]] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> PostgreSQL:
        secrets.register(os.environ.get("PGPASSWORD"))
        keepalives = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
        arguments: dict[str, Any] = {
            "connect_timeout": 10,
            "fallback_application_name": "hinny",
            **keepalives,
            **address.login,
            **address.options,
            "client_encoding": "utf8",
        }
        # Nothing is prepared, since a pooler in between may hand each transaction another session.
        driver = psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **arguments
        )
        connection = cls(address, driver)
        # The server too must notice a lost client, or that one's receipt would stay locked for hours.
        settings = [f"SET tcp_{name} = {value}" for name, value in keepalives.items()]
        return connection.set_up("; ".join(["SET DateStyle = ISO", *settings]))

    @staticmethod
    def diagnose(error: Exception) -> tuple[Fault, str | None, str] | None:
        if not isinstance(error, psycopg.Error):
            return None
        code, report = error.sqlstate, error.diag
        if code is None:
            message = " ".join(str(error).split())
            if isinstance(error, psycopg.DataError):
                return Fault.RECORD, None, message
            is_lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
            return (
                Fault.OUTAGE if is_lost and not _REFUSED_LOGIN.search(message) else Fault.SETUP,
                None,
                message,
            )
        otherwise = Fault.RECORD if report.source_function in _JUDGES_OF_ROWS else Fault.SETUP
        message = report.message_primary or str(error)
        # For these two the detail is the whole row, which may hold what the job redacts.
        if report.message_detail and code not in ("23502", "23514", "44000"):
            message += f". {report.message_detail}"
        if (place := _COPY_PLACE.search(report.context or "")) and place[2]:
            message = f"Column {place[2]}: {message}"
        return _FAULTS.get(code) or _FAULTS.get(code[:2], otherwise), code, message

    def refused_row(self, error: Exception) -> int | None:
        context = error.diag.context if isinstance(error, psycopg.Error) else None
        places = _COPY_PLACE.findall(context or "")
        # The context quotes the row, so with two matches one of them is data.
        return int(places[0][0]) - 1 if len(places) == 1 and self._is_copying else None

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = closest(name, self.rows(_TABLES, (name, schema)), itemgetter(2))
        if found is None:
            return None
        oid, schema, name, plain = found
        columns = [
            Column(column, Kind.ARRAY if is_array else _KINDS.get(type, Kind.OTHER), type, automatic)
            for column, type, is_array, automatic in self.rows(_COLUMNS, (oid,))
        ]
        return Table(name, f"{self.quote(schema)}.{self.quote(name)}", columns, plain)

    def clock(self) -> Clock:
        [(now, next_xid, replayed, offsets)] = self.rows(_CLOCK)
        clock = Clock(now, tuple(timedelta(seconds=each) for each in offsets))
        try:
            found = self.rows(_TRANSACTIONS, (next_xid,))
        except psycopg.errors.InsufficientPrivilege:
            return clock
        starts = [start for start in (replayed, *(start for _, start in found)) if start]
        undated = {name for name, start in found if start is None}
        # Most end in a moment. Each that does not will keep the next poll's floor down.
        for _ in range(10):
            if undated:
                time.sleep(0.05)
                undated &= {name for name, _ in self.rows(_TRANSACTIONS, (next_xid,))}
        oldest = LONG_AGO if None in undated else min(starts, default=None)
        return replace(clock, oldest_transaction=oldest, undated_transactions=frozenset(undated - {None}))

    def identity(self) -> list[Any]:
        [(schema, may_ask)] = self.rows(
            "SELECT current_schema(), has_function_privilege(to_regproc('pg_control_system'), 'execute')"
        )
        cluster = self.rows("SELECT system_identifier FROM pg_control_system()") if may_ask else None
        info = self.driver.info
        return [*place(info.host, info.port), info.dbname, schema, cluster]

    def new_name(self, name: str) -> str:
        return self.quote(name.lower())

    @staticmethod
    def placeholder(index: int) -> str:
        return f"${index + 1}"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, list):
            items = list(map(standard, value))
            return as_json(value) if any(isinstance(item, dict) for item in items) else items
        return as_json(value) if isinstance(value, dict) else value

    def convert(self, value: Any, column: Column) -> str | None:
        if isinstance(value, Range | Multirange):
            dumper = Transformer(self.driver).get_dumper(value, PyFormat.TEXT)
            return bytes(dumper.dump(value) or b"").decode()
        value = fit(value, column.kind)
        if value is None:
            return None
        if column.kind is Kind.BINARY:
            return _spelled(value if isinstance(value, bytes) else as_text(value).encode())
        if isinstance(value, bytes):
            raise Refused(f"bytes cannot go into a column of type {column.type}. Decode them in a step")
        text = _array(value) if column.kind is Kind.ARRAY and isinstance(value, list) else _spelled(value)
        if "\0" in text:
            raise Refused("PostgreSQL cannot store the character NUL")
        return text

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        kind = column.kind
        try:
            lines = "\n".join(values)
        except TypeError:
            types = set(map(type, values))
            if types <= {int, NULL} and kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.TEXT):
                return [None if value is None else str(value) for value in values]
            if not types <= {str, NULL}:
                return None
            lines = "\n".join(filter(None, values))
        if kind is Kind.TEXT:
            return None if "\0" in lines else values
        if kind in _READY and _READY[kind](lines + "\n"):
            return values if all(values) else [value or None for value in values]
        return None

    def bind(self, statement: Statement, params: Mapping[Any, Any]) -> tuple[str, list[Any]]:
        if len(self._types) > 256:
            self._types.clear()
        seen = self._types.setdefault(statement, {})
        for index, value in enumerate(statement.values(params)):
            if value is not None:
                seen.setdefault(index, set()).add(type(value))
        self._types_vary = any(len(types) > 1 for types in seen.values())
        return super().bind(statement, params)

    @contextmanager
    def _blaming_odd_types(self) -> Iterator[None]:
        """A value of the wrong type reads as wrong SQL. Where the types vary, it is the record's fault."""
        try:
            yield
        except (psycopg.errors.DatatypeMismatch, psycopg.errors.UndefinedFunction) as error:
            if self._types_vary and (error.sqlstate == "42804" or error.diag.source_function == "op_error"):
                raise Refused(error.diag.message_primary or "", error.sqlstate) from None
            raise

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        if values and len(values) > self.max_parameters:
            raise Refused(f"The statement has {len(values):,} values, and PostgreSQL takes 65,535.")
        with self._blaming_odd_types():
            return super().run(text, values)

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        if text.lstrip()[:6].lower() == "select":  # Or the driver would fetch every row.
            text = f"SELECT * FROM (\n{text}\n) hinny_rows LIMIT {count}"
        return next(self._pages(self.run(text, values), count))

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        # Or the planner would favour a quick start over a quick finish.
        self.run("BEGIN; SET LOCAL cursor_tuple_fraction = 1")
        self.run(f"DECLARE hinny NO SCROLL CURSOR FOR\n{text}", values)
        while True:
            rows = self.rows(f"FETCH {size} FROM hinny")
            yield self.heading(self.cursor), rows
            if len(rows) < size:
                break
        self.commit()

    def execute_many(self, text: str, rows: list[Any]) -> list[Any]:
        self._is_copying, cursor = False, self.cursor
        with self._blaming_odd_types():
            cursor.executemany(text, rows, returning=True)
        counts = [max(cursor.rowcount, 0)]
        while cursor.nextset():
            counts.append(max(cursor.rowcount, 0))
        return counts

    def inserter(self, insert: Insert, columns: list[list[Any]]) -> Send:
        # COPY would overrule GENERATED ALWAYS.
        if (
            insert.key
            or insert.returning
            or not insert.table.plain
            or any(c.automatic for c in insert.columns)
        ):
            return self._by_insert(insert, columns)
        statement = f"COPY {insert.table.sql} ({self.names(insert.columns)}) FROM STDIN"
        lines = list(map("\t".join, zip(*map(_for_copy, columns), strict=True)))

        def send(start: int, stop: int) -> None:
            self._is_copying = True
            data = ("\n".join(lines[start:stop]) + "\n").encode()
            with self.cursor.copy(statement) as copy:
                copy.write(data)

        return send

    def _by_insert(self, insert: Insert, columns: list[list[Any]]) -> Send:
        """One statement may not touch a row twice, so a repeated key starts the next.

        If two spellings of one key slip through, the server refuses them, and isolation parts them.
        """
        send_part = super().inserter(insert, columns)
        keys = list(zip(*(columns[insert.columns.index(column)] for column in insert.key), strict=True))

        def send(start: int, stop: int) -> list[Any] | None:
            self._is_copying = False
            if keys and not insert.returning:
                seen: set[Any] = set()
                for at in range(start, stop):
                    if keys[at] in seen:
                        send_part(start, at)
                        start, seen = at, set()
                    seen.add(keys[at])
            return send_part(start, stop)

        return send

    def savepoint(self, *, first: bool) -> None:
        self.run("SAVEPOINT hinny" if first else "RELEASE hinny; SAVEPOINT hinny")


DIALECT = PostgreSQL
