"""What the connector needs of a database. The defaults are standard SQL over the DB-API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.errors import Diagnosis, Fault, Locked, Refused
from hinny.connectors.sql.fitting import fit, joined
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Kind, Table, rows_between
from hinny.connectors.sql.values import standard
from hinny.masking import secrets
from hinny.model.errors import HinnyError, Misconfigured, Unavailable, UsageError
from hinny.model.tables import row_after_row
from hinny.watermarks import Clock

#: Writes the rows from one index up to another, and returns None or an answer for each. It raises if any row
#: is refused, unless the database can refuse single rows: then that row's answer is a `Refused`.
Send = Callable[[int, int], list[Any] | None]
#: The names of a result's columns, and some of its rows.
Page = tuple[tuple[str, ...], list[Any]]
#: The seconds that a statement waits for a lock, where the engine will try again.
LOCK_WAIT = 2


@dataclass(frozen=True)
class Executed:
    """What a statement did."""

    affected_rows: int = 0
    #: What an insert generated, by column.
    generated_keys: dict[str, Any] = field(default_factory=dict)
    #: The rows of a RETURNING clause.
    rows: list[dict[str, Any]] = field(default_factory=list)
    #: A procedure's OUT and INOUT parameters, and the results that it selected.
    outputs: dict[str, Any] = field(default_factory=dict)
    result_sets: list[list[dict[str, Any]]] = field(default_factory=list)


class Output(NamedTuple):
    """Stands among a call's values for an OUT or INOUT parameter."""

    name: str
    value: Any
    type: type | None


def as_dicts(heading: tuple[str, ...], rows: Sequence[Any]) -> list[dict[str, Any]]:
    return [dict(zip(heading, row, strict=True)) for row in rows]


def check_heading(heading: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(heading)) < len(heading):
        twice = next(name for name in heading if heading.count(name) > 1)
        raise UsageError(f"The query gives two columns the name {twice!r}. Rename one with AS.")
    return heading


class Connection(ABC):
    """Commits each statement by itself, except between `begin` and `commit`. For one thread at a time."""

    #: The types of the columns that the connector creates, and that of text in a key.
    types: Mapping[Kind, str]
    key_type: str
    table_options: ClassVar[str] = ""
    #: How a literal % is written in a statement with parameters.
    percent = "%"
    #: The first words of statements that cannot be part of a transaction.
    standalone: ClassVar[str]
    #: What makes a subquery keep its order.
    keep_order: ClassVar[str] = ""
    first_row: ClassVar[str] = "LIMIT 1"
    default_value: ClassVar[str] = "DEFAULT"
    can_rehearse_changes: ClassVar[bool] = True
    max_parameters = 32766
    #: The numbers of rows in an INSERT, before the rest.
    statement_sizes: ClassVar[tuple[int, ...]] = (1000,)

    def __init__(self, address: Address, driver: Any) -> None:
        self.address, self.driver = address, driver
        self.cursor = driver.cursor()
        self.has_receipts = self.limits_lock_waits = False
        #: Whether a job's steps wait while it holds the GIL.
        self.is_beside_steps = False
        #: By width and count. A `Database` plans each call anew, since its table may have changed.
        self._placeholder_rows: dict[tuple[int, int], str] = {}

    # The session

    @classmethod  # noqa: B027
    def check(cls, address: Address) -> None:
        """Raises `UsageError` for an address that can never be connected to."""

    @classmethod
    @abstractmethod
    def open(cls, address: Address, *, create: bool) -> Connection: ...

    def set_up(self, *steps: Callable[[], object]) -> Self:
        try:
            for step in steps:
                step()
        except BaseException:
            self.close()
            raise
        return self

    def prepare_to_load(self) -> None:  # noqa: B027
        """Settings for a sink's connection, which a statement from a step must not meet."""

    def limit_lock_waits(self, wanted: bool) -> None:
        """Has a wait for a lock end after `LOCK_WAIT`, or last as long as the database lets it."""
        if wanted != self.limits_lock_waits:
            self._set_lock_wait(wanted)
            self.limits_lock_waits = wanted

    def _set_lock_wait(self, is_limited: bool) -> None:  # noqa: B027
        pass

    def lock_holders(self) -> Callable[[Any], list[str]] | None:
        """What asks, on a second connection, whom this one is waiting for. None if that cannot be asked."""
        return None

    def end_writes(self, instance_id: str) -> None:  # noqa: B027
        """Ends the open transactions of an instance's earlier owner, if the database lets it."""

    @abstractmethod
    def identity(self) -> list[Any]:
        """What tells this database from one of the same name on another server. It holds no password."""

    def clock(self) -> Clock:
        return Clock()

    def close(self) -> None:
        with suppress(Exception):
            self.driver.close()

    # Errors

    @staticmethod
    @abstractmethod
    def diagnose(error: Exception) -> Diagnosis | None:
        """None for an error that is not the driver's."""

    def _diagnosis(self, error: Exception) -> Diagnosis | None:
        if isinstance(error, HinnyError):
            return None
        # Drivers raise these for a value that they cannot encode.
        is_value = isinstance(error, UnicodeError | OverflowError)
        return self.diagnose(error) or (Diagnosis(Fault.RECORD, None, str(error)) if is_value else None)

    def fault(self, error: Exception) -> Fault | None:
        diagnosis = self._diagnosis(error)
        return diagnosis.fault if diagnosis else Fault.RECORD if isinstance(error, Refused) else None

    def explain(
        self, error: Exception, *, maybe_sent: bool = False, holders: Sequence[str] = ()
    ) -> Exception:
        """A driver's error as one that tells the engine whose fault it is. Any other is returned as it is."""
        if (diagnosis := self._diagnosis(error)) is None:
            return error
        fault, code, message = diagnosis
        if fault is Fault.RECORD:
            return Refused(secrets.scrub(message), code)
        if fault is Fault.LOCKED:
            holder = " and ".join(holders) or "another session"
            return Locked(
                secrets.scrub(f"{self.address}: waiting for a lock that is held by {holder} ({message}).")
            )
        message = secrets.scrub(f"{self.address}: {message}")
        if fault is Fault.SETUP:
            return Misconfigured(message)
        return Unavailable(message, maybe_sent=maybe_sent and fault is Fault.OUTAGE)

    def refused_row(self, error: Exception) -> int | None:
        """The index, among those sent, of the row that the error names."""
        return None

    def refused_column(self, error: Exception, insert: Insert, values: list[Any]) -> Column | None:
        """The column whose value was refused, if the error does not name it and it can be told."""
        return None

    # Names

    @abstractmethod
    def describe(self, schema: str | None, name: str) -> Table | None:
        """Finds a table, in any letter case unless only the case tells two apart."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def quote_result(self, name: str) -> str:
        """Quotes a name that `heading` gave."""
        return self.quote(name)

    def new_name(self, name: str) -> str:
        """The quoted name for something new, in the case that the database gives an unquoted one."""
        return self.quote(name)

    def names(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.quote(column.name) for column in columns)

    def literal(self, text: str) -> str:
        """Makes text safe to stand in a statement with parameters."""
        return text.replace("%", self.percent)

    # Values

    @abstractmethod
    def placeholder(self, index: int) -> str: ...

    def expression(self, index: int, column: Column) -> str:
        """What stands in a statement for a converted value."""
        return self.placeholder(index)

    def matches(self, columns: Sequence[Column], first: int = 0) -> str:
        """The condition that the columns equal converted values, which are numbered from `first`."""
        return " AND ".join(
            f"{self.literal(self.quote(column.name))} = {self.expression(index, column)}"
            for index, column in enumerate(columns, first)
        )

    @abstractmethod
    def adapt(self, value: Any) -> Any:
        """A standard value as the driver takes it, for a column of unknown type."""

    def convert(self, value: Any, column: Column) -> Any:
        """Any value as `inserter` takes it for this column. Raises `Refused`."""
        return self.adapt(fit(value, column))

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        """The short way: a whole column at once, best the list itself. None leaves it to `convert`."""
        return values if column.kind is Kind.TEXT and joined(values) is not None else None

    def bind(self, statement: Statement, params: Mapping[Any, Any]) -> tuple[str, list[Any]]:
        text, values = statement.bind(params, self.placeholder, self.percent)
        return text, [value if type(value) is Output else self.adapt(standard(value)) for value in values]

    # Statements

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        self.cursor.execute(*((text,) if values is None else (text, values)))
        return self.cursor

    def rows(self, text: str, values: Sequence[Any] | None = None) -> list[Any]:
        return list(self.run(text, values).fetchall())

    def can_rehearse(self, statement: Statement) -> bool:
        if ";" in statement.outline:
            return False
        if self.can_rehearse_changes:
            return statement.changes_rows or statement.action == "select"
        return statement.verb == "select"

    def rehearse(self, text: str, values: Sequence[Any] | None = None) -> None:
        """Has the database check a query or a change of rows, and run neither."""
        self.rows(f"EXPLAIN {text}", values)

    def heading(self, cursor: Any) -> tuple[str, ...]:
        return tuple(each[0] for each in cursor.description or ())

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        # On a cursor of its own, since closing it is what drops the rest, and with that any read lock.
        with closing(self.driver.cursor()) as cursor:
            cursor.execute(text, values)
            return next(self._pages(cursor, count))

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        """Streams a result. A page may be empty. If it is not read to its end, `close` must follow."""
        return self._pages(self.run(text, values), size)

    def _pages(self, cursor: Any, size: int) -> Iterator[Page]:
        heading = self.heading(cursor)
        yield heading, list(cursor.fetchmany(size)) if heading else []
        while heading and (rows := cursor.fetchmany(size)):
            yield heading, list(rows)

    def execute(self, text: str, values: Sequence[Any] | None, keys: Sequence[str]) -> Executed:
        """Runs one statement. `keys` are the generated columns that the caller wants."""
        cursor = self.run(f"{text}\nRETURNING {', '.join(keys)}" if keys else text, values)
        heading = self.heading(cursor)
        rows = as_dicts(heading, cursor.fetchall()) if heading else []
        generated = dict(zip(keys, rows[0].values(), strict=True)) if keys and rows else {}
        return Executed(max(cursor.rowcount, 0), generated, rows)

    def execute_many(self, text: str, rows: list[Any]) -> list[Any]:
        """The number of rows that each execution changed."""
        return [self.execute(text, row, ()).affected_rows for row in rows]

    def call(self, text: str, values: list[Any]) -> Executed:
        """Calls a procedure. `text` is its name and arguments, and some of the values are `Output`s."""
        raise UsageError(
            f"hinny cannot read OUT parameters from {self.address}. If a statement can select them, as with "
            "EXECUTE PROCEDURE or EXEC and SELECT, execute() gives its rows."
        )

    # Inserts

    def inserter(self, insert: Insert, values: ColumnValues) -> Send:
        """Takes converted values."""

        def send(start: int, stop: int) -> list[Any] | None:
            answers = []
            while start < stop:
                count = self._rows_to_send(insert, stop - start)
                part = row_after_row(rows_between(values, start, start + count))
                answers += self._insert_rows(insert, count, part)
                start += count
            return answers or None

        return send

    def table_inserter(self, insert: Insert, table: Any, convert: Callable[..., Any]) -> Send | None:
        """As `inserter`, for a `Table`, if the database has a shorter way for its columns."""
        return None

    def _rows_to_send(self, insert: Insert, left: int) -> int:
        if insert.returning:  # No database promises to return several rows in the order of their values.
            return 1
        # Large statements come in few sizes, since a driver keeps each one compiled.
        wanted = next((size for size in self.statement_sizes if size <= left), left)
        return max(1, min(wanted, self.max_parameters // len(insert.columns)))

    def _insert_rows(self, insert: Insert, count: int, values: list[Any]) -> list[Any]:
        try:
            if insert.returning:
                return [self.insert_one(insert, values)]
            self.run(self.insert_text(insert, count), values)
            return []
        except Exception as error:
            if self.fault(error) is not Fault.RECORD or not (
                column := self.refused_column(error, insert, values)
            ):
                raise
            refusal = self.explain(error)
            raise Refused(f"Column {column.name}: {refusal}", getattr(refusal, "code", None)) from None

    def insert_text(self, insert: Insert, count: int, *, returning: bool = True) -> str:
        """The statement for `count` rows."""
        if (text := insert.texts.get(count)) is None:
            rows = self._rows_of_placeholders(len(insert.columns), count)
            overriding = " OVERRIDING SYSTEM VALUE" * any(
                column.always_automatic for column in insert.columns
            )
            head = f"INSERT INTO {insert.table.sql} ({self.names(insert.columns)}){overriding} VALUES "
            tail = self.on_conflict(insert) if insert.key else ""
            if insert.returning and returning:
                tail += f" RETURNING {self.names(insert.returning)}"
            if len(insert.texts) > 32:
                insert.texts.clear()
            text = insert.texts[count] = self.literal(head) + rows + self.literal(tail)
        return text

    def _rows_of_placeholders(self, width: int, count: int) -> str:
        if (width, count) not in (known := self._placeholder_rows):
            if len(known) > 8:
                known.clear()
            rows = (map(self.placeholder, range(at, at + width)) for at in range(0, count * width, width))
            known[width, count] = ",".join(f"({','.join(row)})" for row in rows)
        return known[width, count]

    def on_conflict(self, insert: Insert) -> str:
        # With nothing else to set, setting the key to itself still returns the row.
        names = [self.quote(column.name) for column in insert.updated or insert.key * bool(insert.returning)]
        action = (
            "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in names) if names else "NOTHING"
        )
        return f" ON CONFLICT ({self.names(insert.key)}) DO {action}"

    def insert_one(self, insert: Insert, values: list[Any]) -> Sequence[Any] | None:
        """Inserts a row, and returns its `returning` columns."""
        return next(iter(self.rows(self.insert_text(insert, 1), values)), None)

    def read_back(self, insert: Insert, key: list[Column], values: list[Any]) -> Sequence[Any] | None:
        """The `returning` columns of the row with this key."""
        head = self.literal(f"SELECT {self.names(insert.returning)} FROM {insert.table.sql}")
        return next(iter(self.rows(f"{head} WHERE {self.matches(key)}", values)), None)

    # Transactions

    def start_transaction(self) -> None:
        self.run("BEGIN")

    def begin(self, *receipts: Sequence[str]) -> None:
        """Each of `receipts` is the id, job, instance and time of a receipt to insert first."""
        self.start_transaction()
        for receipt in receipts:
            self.insert_receipt(receipt)

    def insert_receipt(self, receipt: Sequence[str]) -> None:
        self.run(self.receipts_text([list(map(self.placeholder, range(4)))]), receipt)

    @staticmethod
    def receipts_text(rows: Sequence[Sequence[str]]) -> str:
        """From an SQL expression for each field of each receipt."""
        values = ", ".join(f"({', '.join(row)})" for row in rows)
        return f"INSERT INTO hinny_receipts (id, job, instance_id, written_at) VALUES {values}"

    def commit(self) -> None:
        self.driver.commit()

    def rollback(self) -> None:
        self.driver.rollback()

    def savepoint(self, *, first: bool) -> None:
        """Marks the place that `undo` returns to. Unless it is the `first`, it replaces the last one."""
        self.run("SAVEPOINT hinny")

    def undo(self) -> bool:
        """Returns to the savepoint. False if the error has taken the whole transaction with it."""
        self.run("ROLLBACK TO SAVEPOINT hinny")
        return True
