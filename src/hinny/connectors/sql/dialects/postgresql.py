"""PostgreSQL, through psycopg. Rows travel as text, by COPY wherever that means the same as INSERT."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any

import psycopg
from psycopg import errors

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import LOCK_WAIT, Connection, Executed, Output, Page, Send, as_dicts
from hinny.connectors.sql.dialects.postgresql_login import KEEPALIVES, TLS_ADVICE, arguments, default_tls
from hinny.connectors.sql.dialects.postgresql_reading import ADAPTERS
from hinny.connectors.sql.dialects.postgresql_writing import Details, copy_text, spell, spell_all
from hinny.connectors.sql.errors import Diagnosis, Fault, Refused
from hinny.connectors.sql.exact import ExactFloat, Interval
from hinny.connectors.sql.fitting import refuse_change
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.tables import Column, Insert, Kind, Table, closest
from hinny.connectors.sql.values import DOCUMENTS, as_text, standard
from hinny.masking import secrets
from hinny.model.errors import Misconfigured
from hinny.watermarks.clock import LONG_AGO, Clock

log = logging.getLogger("hinny")

#: By SQLSTATE, or else by its class.
_FAULTS = {
    **dict.fromkeys(("21", "22", "23", "44", "P0", "54000"), Fault.RECORD),
    "40": Fault.AGAIN,
    "55P03": Fault.LOCKED,
    # 25006 is a primary that has become a standby.
    **dict.fromkeys(("08", "53", "57", "58", "25006", "25P03", "25P04"), Fault.OUTAGE),
    "08P01": Fault.SETUP,
}
# A trigger's RAISE can give any code, and a row's breach of row security shares that of a missing grant.
_JUDGES_OF_ROWS = ("exec_stmt_raise", "ExecWithCheckOptions")
# libpq gives no code for a failed login, and a pooler gives one code for everything.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied"
    r"|not permitted to log in|certificate|does not support SSL|invalid \S+ value"
    r"|no such (user|database)|unsupported startup parameter",
)
_COPY_PLACE = re.compile(r"^COPY [^\n,]+, \w+ (\d+)(?:, column ([^\n:]+))?", re.M)
_PARAMETER = re.compile(r"portal.* parameter \$(\d+)")
_KINDS = {
    # With the types for which empty text is a value.
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "char", "citext", "xml", "varbit"), Kind.TEXT),
    **dict.fromkeys(("tsvector", "tsquery", "ltree", "hstore", "oidvector", "int2vector"), Kind.TEXT),
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys(("json", "jsonb"), Kind.JSON),
    "float4": Kind.SINGLE,
    "float8": Kind.FLOAT,
    "numeric": Kind.DECIMAL,
    "bool": Kind.BOOLEAN,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.INSTANT,
    "bytea": Kind.BINARY,
}
#: Types that cut or round in silence, each with one that would not.
_WIDER_TYPES = {"name": "text", "char": "text", "money": "numeric"}
_TABLES = """
SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p') AND NOT c.relhasrules AND NOT c.relrowsecurity,
  c.relhastriggers
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = lower($1) AND c.relkind IN ('r', 'p', 'v', 'f')
  AND coalesce(lower(n.nspname) = lower($2), pg_catalog.pg_table_is_visible(c.oid))"""
# Each column's type is followed through domains and arrays, down to that of its elements.
_COLUMNS = """
WITH RECURSIVE types (number, type, modifier, is_array, depth) AS (
    SELECT attnum, atttypid, atttypmod, false, 0 FROM pg_catalog.pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
      is_array OR typtype <> 'd', depth + 1
    FROM types JOIN pg_catalog.pg_type t ON t.oid = type WHERE typtype = 'd' OR typinput = 'array_in'::regproc
)
SELECT DISTINCT ON (number) a.attname, t.typname, format_type(type, modifier), format_type(type, -1),
  is_array, EXISTS (SELECT FROM pg_catalog.pg_enum WHERE enumtypid = type AND enumlabel = ''),
  a.attidentity = 'a',
  coalesce(
    pg_get_serial_sequence(a.attrelid::regclass::text, a.attname),
    (SELECT replace(
        substring(pg_get_expr(adbin, adrelid) FROM '^nextval\\(''(.*)''::regclass\\)$'), '''''', '''')
      FROM pg_catalog.pg_attrdef WHERE adrelid = $1 AND adnum = number))
FROM types JOIN pg_catalog.pg_type t ON t.oid = type
  JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = number
ORDER BY number, depth DESC"""
_HOLDERS = """
SELECT format('session %s (%s)', pid, concat_ws(', ', 'user ' || usename, nullif(application_name, ''), state,
  'since ' || date_trunc('second', xact_start)))
FROM pg_catalog.pg_stat_activity WHERE pid = ANY (pg_blocking_pids($1))"""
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
    return not any(isinstance(each, errors.PipelineAborted) for each in entry.args or ())


logging.getLogger("psycopg").addFilter(_is_news)


def _column(found: Sequence[Any]) -> Column:
    name, element, type, widest, is_array, has_empty_label, is_always, sequence = found
    kind = Kind.TEXT if has_empty_label else _KINDS.get(element, Kind.OTHER)
    numbers = [int(each) for each in re.findall(r"-?\d+", type.partition("(")[2])]
    size = numbers[0] if numbers and element in ("varchar", "numeric") else None
    has_scale = kind in (Kind.DECIMAL, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)
    brackets = "[]" * is_array
    details = Details(
        is_array, _WIDER_TYPES.get(element, widest) + brackets, sequence if kind is Kind.INTEGER else None
    )
    scale = numbers[-1] if numbers and has_scale else None
    return Column(name, kind, type + brackets, scale, size, bool(sequence), is_always, details)


class PostgreSQL(Connection):
    key_type = "text"
    types = {  # noqa: RUF012
        **{kind: kind.name.lower() for kind in Kind},
        Kind.INTEGER: "bigint",
        Kind.DECIMAL: "numeric",
        Kind.INSTANT: "timestamptz",
        Kind.BINARY: "bytea",
        Kind.JSON: "jsonb",
        Kind.OTHER: "text",
    }
    standalone = r"vacuum|(?:create|drop)\s+database|alter\s+system|(?:\w+\s+){2,3}concurrently"
    max_parameters = 65535

    def __init__(self, address: Address, driver: Any) -> None:
        super().__init__(address, driver)
        self._is_copying = self._types_vary = self._is_pooled = self._has_own_lock_timeout = False
        self._begin = "BEGIN"
        #: For each statement, the types that each parameter has had.
        self._types: dict[Statement, dict[int, set[type]]] = {}
        self._may_advance: dict[str, bool] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> PostgreSQL:
        secrets.register(os.environ.get("PGPASSWORD"))
        tls = default_tls(given := arguments(address))
        try:
            # Nothing is prepared, since a pooler in between may hand each transaction another session.
            driver = psycopg.connect(
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
                context=ADAPTERS,
                **given | tls,
            )
        except psycopg.OperationalError as error:
            if tls and re.search("certificate|does not support SSL", message := " ".join(str(error).split())):
                raise Misconfigured(
                    secrets.scrub(f"Cannot connect to {address}: {message}. {TLS_ADVICE}")
                ) from None
            raise
        connection = cls(address, driver)
        return connection.set_up(connection._set_up_session)

    def _set_up_session(self) -> None:
        # The server too must notice a lost client, or that one's receipt would stay locked for hours.
        self.run(
            "; ".join(
                ["SET DateStyle = ISO", *(f"SET tcp_{name} = {value}" for name, value in KEEPALIVES.items())]
            )
        )
        [(process, lock_timeout)] = self.rows("SELECT pg_backend_pid(), current_setting('lock_timeout')")
        self._is_pooled, self._has_own_lock_timeout = (
            process != self.driver.info.backend_pid,
            lock_timeout != "0",
        )

    def _set_lock_wait(self, is_limited: bool) -> None:
        if self._has_own_lock_timeout:
            return
        setting = f"lock_timeout = {1000 * LOCK_WAIT * is_limited}"
        if self._is_pooled:  # The session's next user must not inherit it.
            self._begin = f"BEGIN; SET LOCAL {setting}"
        else:
            self.run(f"SET {setting}")

    def lock_holders(self) -> Callable[[Any], list[str]] | None:
        process = self.driver.info.backend_pid
        return (
            None if self._is_pooled else lambda other: [name for (name,) in other.rows(_HOLDERS, (process,))]
        )

    def clock(self) -> Clock:
        [(now, next_xid, replayed, offsets)] = self.rows(_CLOCK)
        clock = Clock(now, tuple(timedelta(seconds=each) for each in offsets))
        try:
            found = self.rows(_TRANSACTIONS, (next_xid,))
        except errors.InsufficientPrivilege:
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

    @staticmethod
    def diagnose(error: Exception) -> Diagnosis | None:
        if not isinstance(error, psycopg.Error):
            return None
        code, report = error.sqlstate, error.diag
        if code is None or (code == "08P01" and not report.source_function):
            message = " ".join(str(error).split())
            if isinstance(error, psycopg.DataError):
                return Diagnosis(Fault.RECORD, None, message)
            is_lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
            return Diagnosis(
                Fault.OUTAGE if is_lost and not _REFUSED_LOGIN.search(message) else Fault.SETUP, code, message
            )
        message, context = report.message_primary or str(error), report.context or ""
        # For these the detail is the whole row, which may hold what the job redacts.
        if report.message_detail and code not in ("23502", "23514", "44000"):
            message += f". {report.message_detail}"
        column = (found := _COPY_PLACE.search(context)) and found[2]
        # A type's reader can give any code too, such as that of wrong SQL for a wrong jsonpath.
        is_value = column or _PARAMETER.search(context) or report.source_function in _JUDGES_OF_ROWS
        fault = _FAULTS.get(code) or _FAULTS.get(code[:2], Fault.RECORD if is_value else Fault.SETUP)
        return Diagnosis(fault, code, f"Column {column}: {message}" if column else message)

    def refused_row(self, error: Exception) -> int | None:
        context = error.diag.context if isinstance(error, psycopg.Error) else None
        places = _COPY_PLACE.findall(context or "")
        # The context quotes the row, so with two matches one of them is data.
        return int(places[0][0]) - 1 if len(places) == 1 and self._is_copying else None

    def refused_column(self, error: Exception, insert: Insert, values: list[Any]) -> Column | None:
        if not isinstance(error, psycopg.Error):
            return None
        if found := _PARAMETER.search(error.diag.context or ""):
            return insert.columns[(int(found[1]) - 1) % len(insert.columns)]
        # A type's size is applied after the parameters are read, and that error names only the type.
        message = f"{error.diag.message_primary} {error.diag.message_detail}"
        for column, value in zip(insert.columns, values, strict=False):
            type = column.type.removesuffix("[]")
            is_named = type in message or f"precision {column.size}, scale {column.scale}" in message
            size = re.search(r"\((\d+)", type)
            if value and size and is_named:
                digits = int(size[1]) - (column.scale or 0)
                is_number = column.kind is Kind.DECIMAL and not column.extra.is_array
                if abs(Decimal(value)) >= Decimal(10) ** digits if is_number else len(value) > digits:
                    return column
        return None

    def describe(self, schema: str | None, name: str) -> Table | None:
        found = closest(name, self.rows(_TABLES, (name, schema)), itemgetter(2))
        if found is None:
            return None
        oid, schema, name, plain, has_triggers = found
        columns = list(map(_column, self.rows(_COLUMNS, (oid,))))
        return Table(
            name, f"{self.quote(schema)}.{self.quote(name)}", columns, plain, checks_late=has_triggers
        )

    def new_name(self, name: str) -> str:
        return self.quote(name.lower())

    def placeholder(self, index: int) -> str:
        return f"${index + 1}"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, list) and not any(isinstance(item, dict) for item in map(standard, value)):
            return list(map(self.adapt, map(standard, value)))
        return as_text(value) if isinstance(value, (*DOCUMENTS, ExactFloat, Interval)) else value

    def convert(self, value: Any, column: Column) -> str | None:
        text = spell(value, column)
        if text and column.exact and self._is_for_the_server_to_check(value, column):
            wide = column.extra.widest_type
            with suppress(psycopg.DataError):  # The write will be refused as well, and say why.
                if not self.rows(f"SELECT $1::{column.type}::{wide} = $2::{wide}", (text, text))[0][0]:
                    refuse_change(value, column, "be cut or rounded")
        return text

    @staticmethod
    def _is_for_the_server_to_check(value: Any, column: Column) -> bool:
        """Whether the type may change the value in a way that `fit` cannot see. That costs a query."""
        if column.type == column.extra.widest_type or column.type.startswith(
            ("bit", "character(", "geo", "vector")
        ):
            return False
        is_unread_array = column.extra.is_array and isinstance(value, str)
        return column.kind is Kind.OTHER or is_unread_array or column.type.startswith(("name", '"char"'))

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        return None if self._is_for_the_server_to_check(None, column) else spell_all(values, column)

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
        except (errors.DatatypeMismatch, errors.UndefinedFunction) as error:
            if self._types_vary and (error.sqlstate == "42804" or error.diag.source_function == "op_error"):
                raise Refused(error.diag.message_primary or "", error.sqlstate) from None
            raise

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        if values and len(values) > self.max_parameters:
            raise Refused(f"The statement has {len(values):,} values, and PostgreSQL takes 65,535.")
        with self._blaming_odd_types():
            return super().run(text, values)

    def rehearse(self, text: str, values: Sequence[Any] | None = None) -> None:
        # A parameter that is only a stand-in has no type.
        with suppress(errors.IndeterminateDatatype, errors.AmbiguousFunction, errors.AmbiguousParameter):
            super().rehearse(text, values)

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        if text.lstrip()[:6].lower() == "select":  # Or the driver would fetch every row.
            text = f"SELECT * FROM (\n{text}\n) hinny_rows LIMIT {count}"
        return next(self._pages(self.run(text, values), count))

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        # A quick finish matters more than a quick start, and the other two keep values whole.
        settings = ("cursor_tuple_fraction = 1", "extra_float_digits = 3", "IntervalStyle = postgres")
        self.run("; SET LOCAL ".join([self._begin, *settings]))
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

    def call(self, text: str, values: list[Any]) -> Executed:
        names = [value.name for value in values if type(value) is Output]
        cursor = self.run(
            f"CALL {text}", [value.value if type(value) is Output else value for value in values]
        )
        columns, row = list(cursor.description or ()), cursor.fetchone() if cursor.description else ()
        result_sets = []
        for column, name in zip(columns, row, strict=True):
            if name and column.type_code == ADAPTERS.types["refcursor"].oid:
                rows = self.rows(f"FETCH ALL FROM {self.quote(name)}")
                result_sets.append(as_dicts(self.heading(cursor), rows))
        # They come in the order of the procedure's definition, under its names.
        is_in_order = len(names) == len(columns) and "=>" not in text
        outputs = dict(zip(names if is_in_order else (column.name for column in columns), row, strict=True))
        return Executed(outputs=outputs, result_sets=result_sets)

    def inserter(self, insert: Insert, values: list[Any]) -> Send:
        is_plain = insert.table.plain and not insert.key and not insert.returning
        send = self._by_copy(insert, values) if is_plain else self._by_insert(insert, values)
        numbered = [(at, column) for at, column in enumerate(insert.columns) if column.extra.sequence]
        width = len(insert.columns)

        def send_and_advance(start: int, stop: int) -> list[Any] | None:
            self._is_copying = is_plain
            answers = send(start, stop)
            for at, column in numbered:
                ids = [
                    int(each)
                    for each in values[start * width + at : stop * width : width]
                    if each is not None
                ]
                if ids and not column.extra.is_array:
                    self._advance(column.extra.sequence, min(ids), max(ids))
            return answers

        return send_and_advance

    def _advance(self, sequence: str, lowest: int, highest: int) -> None:
        """Takes a sequence past the ids that were loaded, or the application's next insert would clash."""
        if sequence not in self._may_advance:
            allowed = "SELECT has_sequence_privilege($1, 'SELECT') AND has_sequence_privilege($1, 'UPDATE')"
            [(self._may_advance[sequence],)] = self.rows(allowed, (sequence,))
            if not self._may_advance[sequence]:
                log.warning(
                    "The sequence %s stays behind the ids that are loaded, so a later insert may clash with "
                    "them. Grant this user SELECT and UPDATE on it.",
                    sequence,
                )
        if self._may_advance[sequence]:
            self.run(
                f"SELECT setval(seqrelid, id) FROM {sequence}, pg_catalog.pg_sequence, "
                "LATERAL (SELECT CASE WHEN seqincrement > 0 THEN $2::bigint ELSE $3::bigint END) loaded (id) "
                "WHERE seqrelid = $1::text::regclass AND id BETWEEN seqmin AND seqmax "
                "AND sign(id::numeric - last_value) * seqincrement >= 0",
                (sequence, highest, lowest),
            )

    def _by_copy(self, insert: Insert, values: list[Any]) -> Send:
        statement, width = (
            f"COPY {insert.table.sql} ({self.names(insert.columns)}) FROM STDIN",
            len(insert.columns),
        )

        def send(start: int, stop: int) -> None:
            part = values if (stop - start) * width == len(values) else values[start * width : stop * width]
            data = copy_text(part, width).encode()
            with self.cursor.copy(statement) as copy:
                copy.write(data)

        return send

    def _by_insert(self, insert: Insert, values: list[Any]) -> Send:
        """One statement may not touch a row twice, so a repeated key starts the next.

        If two spellings of one key slip through, the server refuses them, and isolation parts them.
        """
        values, width = [value if value is None else str(value) for value in values], len(insert.columns)
        send_part = super().inserter(insert, values)
        keys = list(
            zip(*(values[insert.columns.index(column) :: width] for column in insert.key), strict=True)
        )

        def send(start: int, stop: int) -> list[Any] | None:
            if keys and not insert.returning:
                seen: set[Any] = set()
                for at in range(start, stop):
                    if keys[at] in seen:
                        send_part(start, at)
                        start, seen = at, set()
                    seen.add(keys[at])
            return send_part(start, stop)

        return send

    def begin(self, *receipts: Sequence[str]) -> None:
        # In one message, since each wait for the server gives up the GIL.
        rows = [
            ["E'" + each.replace("\\", "\\\\").replace("'", "''") + "'" for each in receipt]
            for receipt in receipts
        ]
        self.run(f"{self._begin}; {self.receipts_text(rows) if rows else ''}")

    def savepoint(self, *, first: bool) -> None:
        self.run("SAVEPOINT hinny" if first else "RELEASE hinny; SAVEPOINT hinny")


DIALECT = PostgreSQL
