"""Any database that SQLAlchemy has a dialect for. It is slower than the others: an upsert goes row by row."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import sqlalchemy as sa

from hinny.connectors.sql.address import SCHEMES, Address, place
from hinny.connectors.sql.connection import Connection, Page, Send
from hinny.connectors.sql.errors import Diagnosis, Fault, Refused
from hinny.connectors.sql.exact import ExactFloat, Interval, SessionTime
from hinny.connectors.sql.fitting import fit, refuse_change
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Kind, Table, closest
from hinny.connectors.sql.values import DOCUMENTS, as_text
from hinny.model.errors import Misconfigured, UsageError
from hinny.model.hosts import is_local
from hinny.watermarks import Clock

#: By SQLSTATE, or else by its class.
_FAULTS = {
    **dict.fromkeys(("21", "22", "23", "27", "44"), Fault.RECORD),
    "40": Fault.AGAIN,
    **dict.fromkeys(("08", "HYT00", "HYT01"), Fault.OUTAGE),
    **dict.fromkeys(("0A", "28", "42", "IM"), Fault.SETUP),
}
_UNREACHABLE = re.compile(
    r"refused|timed? ?out|unreachable|unavailable|network|reset by|shut(ting)? ?down", re.I
)
# A subclass comes before its base.
_KINDS: list[tuple[Any, Kind]] = [
    (sa.Boolean, Kind.BOOLEAN),
    (sa.Integer, Kind.INTEGER),
    (sa.REAL, Kind.SINGLE),
    (sa.Float, Kind.FLOAT),
    (sa.Numeric, Kind.DECIMAL),
    (sa.DateTime, Kind.TIMESTAMP),
    (sa.Date, Kind.DATE),
    (sa.Time, Kind.TIME),
    (sa.String, Kind.TEXT),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), Kind.BINARY),
    (sa.JSON, Kind.JSON),
]
#: The attribute of a type that tells its digits after the point.
_SCALES = {Kind.DECIMAL: "scale", **dict.fromkeys((Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT), "precision")}
_CREATED: dict[Kind, Any] = {
    **dict.fromkeys(Kind, sa.UnicodeText()),
    Kind.INTEGER: sa.BigInteger(),
    Kind.DECIMAL: sa.Numeric(38, 12),
    Kind.FLOAT: sa.DOUBLE_PRECISION(),
    Kind.BOOLEAN: sa.Boolean(),
    Kind.DATE: sa.Date(),
    Kind.TIME: sa.Time(),
    Kind.BINARY: sa.LargeBinary(),
    **dict.fromkeys((Kind.TIMESTAMP, Kind.INSTANT), sa.DateTime()),
}
_PLACEHOLDERS = {"qmark": "?", "format": "%s", "pyformat": "%s", "numeric_dollar": "${}", "named": ":p{}"}


class _Result:
    """As much of a cursor as `Connection` reads, for rows that have been fetched."""

    def __init__(self, result: Any) -> None:
        self.description = [(name,) for name in result.keys()] if result.returns_rows else None  # noqa: SIM118
        self.rowcount = result.rowcount
        self._rows = list(map(tuple, result)) if result.returns_rows else []

    def fetchall(self) -> list[Any]:
        return self._rows


class General(Connection):
    standalone = "create|alter|drop|truncate|rename|grant|revoke"
    first_row = ""
    can_rehearse_changes = False
    max_parameters = 1000
    #: Where SQLAlchemy's own choice would not do.
    own_types: ClassVar[dict[Kind, str]] = {}

    def __init__(self, address: Address, session: sa.Connection) -> None:
        super().__init__(address, session.connection)
        self._session, dialect = session, session.dialect
        self._dialect, self._in_transaction, self._has_savepoints = dialect, False, True
        self.percent = "%%" if dialect.paramstyle in ("format", "pyformat") else "%"
        self._result_names: dict[str, str] = {}
        self.key_type = sa.Unicode(200).compile(dialect)
        self.types = {
            kind: self.own_types.get(kind) or type.compile(dialect) for kind, type in _CREATED.items()
        }

    # The session

    @classmethod
    def check(cls, address: Address) -> None:
        try:
            sa.URL.create(address.scheme_and_driver).get_dialect()
        except sa.exc.NoSuchModuleError:
            raise UsageError(
                f"{SCHEMES}, not {address.scheme_and_driver}://. For another database, install its dialect "
                "for SQLAlchemy."
            ) from None

    @classmethod
    def options(cls, address: Address) -> dict[str, str]:
        """Those of the URL, and any that have a server on another machine verified."""
        options = dict(address.options)
        if options.pop("tls", None) != "driver" and not is_local(address.host):
            raise Misconfigured(
                f"hinny cannot verify {address}, which is not on this machine, before it gets the password. "
                "Set the driver's own options for TLS in the URL, if it has any, and add ?tls=driver."
            )
        return options

    @classmethod
    def open(cls, address: Address, *, create: bool) -> General:
        login = (address.user, address.password, address.host or None, address.port, address.database or None)
        url = sa.URL.create(address.scheme_and_driver, *login, query=cls.options(address))
        try:
            engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise Misconfigured(f"The driver for {address} is not installed: {error}.") from None
        connection = cls(address, engine.connect())
        return connection.set_up(connection._try_savepoints)

    def _try_savepoints(self) -> None:
        self.start_transaction()
        try:
            self.savepoint(first=True)
        except (sa.exc.DBAPIError, NotImplementedError) as error:
            if self.fault(error) is Fault.OUTAGE:
                raise
            self._has_savepoints = False
        self.rollback()

    def identity(self) -> list[Any]:
        address = self.address
        return [*place(address.host, address.port), address.database]

    def clock(self) -> Clock:
        [(moment,)] = self._execute(sa.select(sa.func.current_timestamp())).fetchall()
        if not isinstance(moment, datetime):
            return Clock()
        if moment.tzinfo:
            return Clock(moment.astimezone(UTC), (moment.utcoffset() or timedelta(0),))
        # No zone is less than a quarter of an hour from another.
        quarter, wall = timedelta(minutes=15), moment.replace(tzinfo=UTC)
        offset = round((wall - datetime.now(UTC)) / quarter) * quarter
        return Clock(wall - offset, (offset,))

    def close(self) -> None:
        with suppress(Exception):
            self.cursor.close()
        with suppress(Exception):
            self._session.close()

    # Errors

    @classmethod
    def diagnose(cls, error: Exception) -> Diagnosis | None:
        if not isinstance(error, sa.exc.StatementError) or (cause := error.orig) is None:
            return None
        message = " ".join(str(cause).split())
        first = cause.args[0] if cause.args else None
        state = getattr(cause, "sqlstate", None) or (
            first if isinstance(first, str) and len(first) == 5 else ""
        )
        if getattr(error, "connection_invalidated", False):
            return Diagnosis(Fault.OUTAGE, state or None, message)
        if own := cls.diagnose_own(cause, message):
            return own
        fault = _FAULTS.get(state) or _FAULTS.get(state[:2])
        if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError) or not isinstance(
            error, sa.exc.DBAPIError
        ):
            fault = Fault.RECORD
        elif fault is None and isinstance(error, sa.exc.OperationalError) and _UNREACHABLE.search(message):
            fault = Fault.OUTAGE
        return Diagnosis(fault or Fault.SETUP, state or None, message)

    @staticmethod
    def diagnose_own(cause: BaseException, message: str) -> Diagnosis | None:
        """For the errors whose SQLSTATE is missing or misleads."""
        return None

    # Names

    def describe(self, schema: str | None, name: str) -> Table | None:
        try:
            inspector = sa.inspect(self._session)
            found = closest(
                name, [*inspector.get_table_names(schema), *inspector.get_view_names(schema)], str
            )
            if found is None:
                return None
            table = sa.Table(
                found, sa.MetaData(), schema=schema, autoload_with=self._session, resolve_fks=False
            )
        finally:
            if not self._in_transaction:
                self._session.rollback()
        sql = ".".join(self.quote(part) for part in (schema, found) if part)
        return Table(found, sql, list(map(self.column, table.columns)), extra=schema)

    def column(self, reflected: sa.Column[Any]) -> Column:
        type, identity = reflected.type, reflected.identity
        kind = next((kind for types, kind in _KINDS if isinstance(type, types)), Kind.OTHER)
        if kind is Kind.TIMESTAMP and getattr(type, "timezone", False):
            kind = Kind.INSTANT
        attribute = _SCALES.get(kind)
        scale = getattr(type, attribute, None) if attribute else None
        size = getattr(type, "length", None) if kind is Kind.TEXT else None
        name = type.__visit_name__
        return Column(
            reflected.name, kind, name, scale, size, bool(identity), bool(identity and identity.always)
        )

    def quote(self, name: str) -> str:
        quoted = self._dialect.identifier_preparer.quote(name)
        return quoted.replace("%%", "%") if quoted.count("%") > name.count("%") else quoted

    def quote_result(self, name: str) -> str:
        return self.quote(self._result_names[name])

    def new_name(self, name: str) -> str:
        return self.quote(
            name.lower() if self._dialect.requires_name_normalize and name.isidentifier() else name
        )

    def heading(self, cursor: Any) -> tuple[str, ...]:
        names = super().heading(cursor)
        if self._dialect.requires_name_normalize:
            names = tuple(self._dialect.normalize_name(name) if name.isupper() else name for name in names)
        self._result_names = {str(name): name for name in names}
        return tuple(map(str.__str__, names))

    # Values

    def placeholder(self, index: int) -> str:
        return _PLACEHOLDERS.get(self._dialect.paramstyle, ":{}").format(index + 1)

    def adapt(self, value: Any) -> Any:
        if isinstance(value, ExactFloat):
            value = Decimal(value.text)
        if isinstance(value, Decimal) and not value.is_finite():
            raise Refused(f"this database cannot store {value}")
        if isinstance(value, SessionTime):
            return value.plain_value()
        return as_text(value) if isinstance(value, (*DOCUMENTS, UUID, Interval)) else value

    def convert(self, value: Any, column: Column) -> Any:
        if (value := fit(value, column)) is None:
            return None
        if column.kind is Kind.TIME:
            return time.fromisoformat(value)
        if column.kind is Kind.BOOLEAN and value not in (0, 1):
            raise Refused(f"{value} is neither true nor false")
        if isinstance(value, bytes) and column.kind is Kind.TEXT:
            refuse_change(value, column, "be taken for text")
        if isinstance(value, str) and len(value) > (column.size or len(value)) and column.exact:
            raise Refused(f"the text is too long for the column's {column.size} characters")
        return self.adapt(bool(value) if column.kind is Kind.BOOLEAN else value)

    def convert_all(self, values: list[Any], column: Column) -> None:
        return None

    # Statements

    def _start(self, statement: Any, values: Any = None) -> Any:
        try:
            if not isinstance(statement, str):
                return self._session.execute(statement, values)
            if values is None or not values:
                text = statement if values is None else statement.replace(self.percent, "%")
                return self._session.exec_driver_sql(text, execution_options={"no_parameters": True})
            is_named = self._dialect.paramstyle == "named"
            return self._session.exec_driver_sql(
                statement, {f"p{n}": each for n, each in enumerate(values, 1)} if is_named else tuple(values)
            )
        except (ValueError, TypeError, ArithmeticError) as error:
            if not values:
                raise
            raise Refused(f"The driver does not take a value: {error}") from None

    def _execute(self, statement: Any, values: Any = None) -> _Result:
        try:
            result = _Result(self._start(statement, values))
            if not self._in_transaction:
                self._session.commit()
            return result
        except Exception:
            if not self._in_transaction:
                self._session.rollback()
            raise

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        return self._execute(text, values)

    def rehearse(self, text: str, values: Sequence[Any] | None = None) -> None:
        query = parse(text, self.address.kind)
        needs_clause = query.has_clause(r"order\s+by") and not query.has_clause("top|offset")
        self.run(f"SELECT * FROM (\n{text}\n{self.keep_order * needs_clause}) hinny_rows WHERE 1 = 0", values)

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        with closing(self.pages(text, values, count)) as pages:
            return next(pages)

    def pages(self, text: str, values: Sequence[Any], size: int) -> Generator[Page]:
        try:
            with closing(self._start(text, values)) as result:
                heading = self.heading(result.cursor) if result.returns_rows else ()
                yield heading, list(map(tuple, result.fetchmany(size))) if heading else []
                while heading and (rows := result.fetchmany(size)):
                    yield heading, list(map(tuple, rows))
        finally:
            if not self._in_transaction:
                (self.rollback if self._session.invalidated else self.commit)()

    def execute_many(self, text: str, rows: list[Any]) -> list[Any]:
        # A server that does not count is not one that found no row.
        return [count if (count := self.run(text, row).rowcount) >= 0 else 1 for row in rows]

    def inserter(self, insert: Insert, values: ColumnValues) -> Send:
        # Without their types, so that SQLAlchemy casts no value that has been fitted already.
        columns: list[Any] = [sa.column(column.name) for column in insert.table.columns]
        table = sa.table(insert.table.name, *columns, schema=insert.table.extra)
        rows = [
            {column.name: value for column, value in zip(insert.columns, row, strict=True)}
            for row in zip(*values, strict=True)
        ]
        returning = [table.c[column.name] for column in insert.returning]

        def write(row: dict[str, Any]) -> Sequence[Any] | None:
            if not insert.key:
                return next(iter(self._execute(table.insert().returning(*returning), row).fetchall()), None)
            has_key = sa.and_(*(table.c[column.name] == row[column.name] for column in insert.key))
            look: Any = sa.select(sa.literal_column("1")).select_from(table).where(has_key)
            if not self._execute(look).fetchall():
                self._execute(table.insert(), row)
            elif insert.updated:
                self._execute(
                    table.update().where(has_key), {each.name: row[each.name] for each in insert.updated}
                )
            return self._execute(sa.select(*returning).where(has_key)).fetchall()[0] if returning else None

        def send(start: int, stop: int) -> list[Any] | None:
            if insert.key or returning:
                return list(map(write, rows[start:stop]))
            self._execute(table.insert(), rows[start:stop])
            return None

        return send

    # Transactions

    def start_transaction(self) -> None:
        self._in_transaction = True
        if not self._session.in_transaction():
            self._session.begin()

    def insert_receipt(self, receipt: Sequence[str]) -> None:
        # Some warehouses do not enforce a primary key.
        if self.rows(f"SELECT 1 FROM hinny_receipts WHERE id = {self.placeholder(0)}", receipt[:1]):
            raise Refused("The receipt is there.")
        super().insert_receipt(receipt)

    def commit(self) -> None:
        self._session.commit()
        self._in_transaction = False

    def rollback(self) -> None:
        self._in_transaction = False
        self._session.rollback()

    def savepoint(self, *, first: bool) -> None:
        if self._has_savepoints:
            self._dialect.do_savepoint(self._session, "hinny")

    def undo(self) -> bool:
        try:
            if self._has_savepoints:
                self._dialect.do_rollback_to_savepoint(self._session, "hinny")
        except sa.exc.DBAPIError as error:
            if self.fault(error) is Fault.OUTAGE:
                raise
            return False
        return self._has_savepoints


DIALECT = General
