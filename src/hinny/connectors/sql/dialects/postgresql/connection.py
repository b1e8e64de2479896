"""A session with PostgreSQL. Rows travel as text, by COPY wherever that means the same as INSERT."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg import errors

from hinny import libpq
from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import LOCK_WAIT, Connection, Executed, Output, Page, Send, as_dicts
from hinny.connectors.sql.dialects.postgresql.activity import end_writers, holders, mark_writer, read_clock
from hinny.connectors.sql.dialects.postgresql.catalog import describe
from hinny.connectors.sql.dialects.postgresql.faults import copied_row, diagnose, inserted_column
from hinny.connectors.sql.dialects.postgresql.reading import ADAPTERS
from hinny.connectors.sql.dialects.postgresql.writing import copy_text, may_change_unseen, spell, spell_all
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import ExactFloat, Interval
from hinny.connectors.sql.fitting import refuse_change
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Kind, Table, rows_between
from hinny.connectors.sql.values import DOCUMENTS, as_text, standard
from hinny.model.call import is_trial
from hinny.watermarks.clock import Clock

log = logging.getLogger("hinny")
_KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}


def _is_news(entry: logging.LogRecord) -> bool:
    """After a bad row, the driver warns that the rows behind it were not run."""
    return not any(isinstance(each, errors.PipelineAborted) for each in entry.args or ())


logging.getLogger("psycopg").addFilter(_is_news)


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
        given = {"fallback_application_name": "hinny", **_KEEPALIVES, **address.login("dbname")}
        own = {"cursor_factory": psycopg.RawCursor, "context": ADAPTERS}
        connection = cls(address, libpq.connect({**given, **address.options, **own}, address))
        return connection.set_up(connection._set_up_session)

    def _set_up_session(self) -> None:
        # The server too must notice a lost client, or that one's receipt would stay locked for hours.
        keepalives = [f"SET tcp_{name} = {value}" for name, value in _KEEPALIVES.items()]
        self.run("; ".join(["SET DateStyle = ISO", *keepalives]))
        [(process, lock_timeout)] = self.rows("SELECT pg_backend_pid(), current_setting('lock_timeout')")
        self._is_pooled = process != self.driver.info.backend_pid
        self._has_own_lock_timeout = lock_timeout != "0"

    def _set_lock_wait(self, is_limited: bool) -> None:
        if self._has_own_lock_timeout:
            return
        setting = f"lock_timeout = {1000 * LOCK_WAIT * is_limited}"
        if self._is_pooled:  # The session's next user must not inherit it.
            self._begin = f"BEGIN; SET LOCAL {setting}"
        else:
            self.run(f"SET {setting}")

    def lock_holders(self) -> Callable[[Any], list[str]] | None:
        return None if self._is_pooled else partial(holders, self.driver.info.backend_pid)

    def end_writes(self, instance_id: str) -> None:
        end_writers(self, instance_id)

    def clock(self) -> Clock:
        return read_clock(self)

    def identity(self) -> list[Any]:
        [(schema, may_ask)] = self.rows(
            "SELECT current_schema(), has_function_privilege(to_regproc('pg_control_system'), 'execute')"
        )
        cluster = self.rows("SELECT system_identifier FROM pg_control_system()") if may_ask else None
        info = self.driver.info
        return [*place(info.host, info.port), info.dbname, schema, cluster]

    diagnose = staticmethod(diagnose)

    def refused_row(self, error: Exception) -> int | None:
        return copied_row(error) if self._is_copying else None

    def refused_column(self, error: Exception, insert: Insert, values: list[Any]) -> Column | None:
        return inserted_column(error, insert.columns, values) if isinstance(error, psycopg.Error) else None

    def describe(self, schema: str | None, name: str) -> Table | None:
        return describe(self, schema, name)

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
        if text and column.exact and may_change_unseen(value, column):
            wide = column.extra.widest_type
            with suppress(psycopg.DataError):  # The write will be refused as well, and say why.
                if not self.rows(f"SELECT $1::{column.type}::{wide} = $2::{wide}", (text, text))[0][0]:
                    refuse_change(value, column, "be cut or rounded")
        return text

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        return spell_all(values, column)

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

    def inserter(self, insert: Insert, values: ColumnValues) -> Send:
        is_plain = insert.table.plain and not insert.key and not insert.returning
        send = self._by_copy(insert, values) if is_plain else self._by_insert(insert, values)
        numbered = [(at, column) for at, column in enumerate(insert.columns) if column.extra.sequence]

        def send_and_advance(start: int, stop: int) -> list[Any] | None:
            self._is_copying = is_plain
            answers = send(start, stop)
            for at, column in numbered:
                if ids := [int(each) for each in values[at][start:stop] if each is not None]:
                    self._advance(column.extra.sequence, min(ids), max(ids))
            return answers

        return send_and_advance

    def table_inserter(self, insert: Insert, table: Any, convert: Callable[..., Any]) -> Send | None:
        if table.frame is None:
            return None
        from hinny.connectors.sql.dialects.postgresql.frames import copy_data, spelled

        is_numbered = any(column.extra.sequence for column in insert.columns)
        if not insert.table.plain or insert.key or insert.returning or is_numbered:
            return None
        if (frame := spelled(table, insert.columns, convert)) is None:
            return None

        def send(start: int, stop: int) -> None:
            self._is_copying = True
            self._copy(insert, copy_data(frame[start:stop]))

        return send

    def _copy(self, insert: Insert, data: bytes) -> None:
        with self.cursor.copy(f"COPY {insert.table.sql} ({self.names(insert.columns)}) FROM STDIN") as copy:
            copy.write(data)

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
        if self._may_advance[sequence] and not is_trial():
            self.run(
                f"SELECT setval(seqrelid, id) FROM {sequence}, pg_catalog.pg_sequence, "
                "LATERAL (SELECT CASE WHEN seqincrement > 0 THEN $2::bigint ELSE $3::bigint END) loaded (id) "
                "WHERE seqrelid = $1::text::regclass AND id BETWEEN seqmin AND seqmax "
                "AND sign(id::numeric - last_value) * seqincrement >= 0",
                (sequence, highest, lowest),
            )

    def _by_copy(self, insert: Insert, values: ColumnValues) -> Send:
        return lambda start, stop: self._copy(insert, copy_text(rows_between(values, start, stop)).encode())

    def _by_insert(self, insert: Insert, values: ColumnValues) -> Send:
        """One statement may not touch a row twice, so a repeated key starts the next.

        If two spellings of one key slip through, the server refuses them, and isolation parts them.
        """
        values = [[value if value is None else str(value) for value in column] for column in values]
        send_part = super().inserter(insert, values)
        keys = list(zip(*(values[insert.columns.index(column)] for column in insert.key), strict=True))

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
        marks = [self.receipts_text(rows), mark_writer(rows[0][2])] if rows else []
        self.run("; ".join([self._begin, *marks]))

    def savepoint(self, *, first: bool) -> None:
        self.run("SAVEPOINT hinny" if first else "RELEASE hinny; SAVEPOINT hinny")
