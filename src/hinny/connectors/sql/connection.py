"""What the connector needs of a database. The defaults are standard SQL over the DB-API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from hinny.connectors.sql.errors import Fault
from hinny.connectors.sql.statement import Statement
from hinny.connectors.sql.values import Kind, fit, standard
from hinny.watermarks import Clock

if TYPE_CHECKING:
    from hinny.connectors.sql.address import Address

#: Writes the rows from one index up to another, and returns None or an answer for each. It raises if any row
#: is refused, unless the database can refuse single rows: then that row's answer is a `Refused`.
Send = Callable[[int, int], list[Any] | None]
#: The names of a result's columns, and some of its rows.
Page = tuple[tuple[str, ...], list[Any]]


class Column(NamedTuple):
    name: str
    kind: Kind
    #: The database's own name for the type.
    type: str = ""
    #: The database numbers it (on PostgreSQL: and refuses any other value).
    automatic: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    #: Quoted, and with its schema if the user gave one.
    sql: str
    columns: list[Column]
    #: Plain storage, with no view, rule or row security in the way.
    plain: bool = True
    transactional: bool = True
    #: The lower-case columns of each unique key, where the database does not itself check an upsert's key.
    unique_keys: list[set[str]] | None = None


@dataclass(frozen=True)
class Insert:
    """An insert of some columns, which with a `key` is an upsert."""

    table: Table
    columns: list[Column]
    key: list[Column]
    returning: list[Column]
    #: For the connection to keep the statements that it has built.
    cache: dict[Any, str] = field(default_factory=dict)

    @property
    def updated(self) -> list[Column]:
        return [column for column in self.columns if column not in self.key]

    def key_values(self, row: Sequence[Any]) -> list[Any]:
        return [row[self.columns.index(column)] for column in self.key]


@dataclass(frozen=True)
class Executed:
    """What a statement did."""

    affected_rows: int = 0
    #: What an insert generated, by column.
    generated_keys: dict[str, Any] = field(default_factory=dict)
    #: The rows of a RETURNING clause.
    rows: list[dict[str, Any]] = field(default_factory=list)


class Connection(ABC):
    """Commits each statement by itself, except between `begin` and `commit`. For one thread at a time."""

    #: The types of the connector's own tables.
    types: ClassVar[dict[str, str]]
    table_options: ClassVar[str] = ""
    #: How a literal % is written in a statement with parameters.
    percent: ClassVar[str] = "%"
    #: The first words of statements that cannot be part of a transaction.
    standalone: ClassVar[str]
    #: What makes a subquery keep its order.
    keep_order: ClassVar[str] = ""
    first_row: ClassVar[str] = "LIMIT 1"
    max_parameters = 32766

    def __init__(self, address: Address, driver: Any) -> None:
        self.address, self.driver = address, driver
        self.cursor = driver.cursor()
        self.has_receipts = False

    @classmethod
    @abstractmethod
    def open(cls, address: Address, *, create: bool) -> Connection:
        """`create` allows a database that is a file to be created."""

    def set_up(self, settings: str) -> Self:
        try:
            self.run(settings)
        except BaseException:
            self.close()
            raise
        return self

    @staticmethod
    @abstractmethod
    def diagnose(error: Exception) -> tuple[Fault, str | None, str] | None:
        """Whose fault, the code and the message, or None for an error that is not the driver's."""

    @abstractmethod
    def describe(self, schema: str | None, name: str) -> Table | None:
        """Finds a table, in any letter case unless only the case tells two apart."""

    @staticmethod
    @abstractmethod
    def placeholder(index: int) -> str: ...

    def expression(self, index: int, column: Column) -> str:
        """What stands in a statement for a converted value."""
        return self.placeholder(index)

    @abstractmethod
    def adapt(self, value: Any) -> Any:
        """A standard value as the driver takes it, for a column of unknown type."""

    def convert(self, value: Any, column: Column) -> Any:
        """Any value as `inserter` takes it for this column. Raises `Refused`."""
        return self.adapt(fit(value, column.kind))

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        """A whole column at once, or None if the values need converting singly."""
        return values if column.kind is Kind.TEXT and set(map(type, values)) <= {str, type(None)} else None

    def clock(self) -> Clock:
        return Clock()

    @abstractmethod
    def identity(self) -> list[Any]:
        """What tells this database from one of the same name on another server. It holds no password."""

    def refused_row(self, error: Exception) -> int | None:
        """The index, among those sent, of the row that the error names."""
        return None

    @staticmethod
    def quote(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def quote_result(self, name: str) -> str:
        """Quotes a name that `heading` gave."""
        return self.quote(name)

    def new_name(self, name: str) -> str:
        """The quoted name for a table to be created, in the case that the database gives an unquoted one."""
        return self.quote(name)

    def names(self, columns: Sequence[Column]) -> str:
        return ", ".join(self.quote(column.name) for column in columns)

    def bind(self, statement: Statement, params: Mapping[Any, Any]) -> tuple[str, list[Any]]:
        text, values = statement.bind(params, self.placeholder, self.percent)
        return text, [self.adapt(standard(value)) for value in values]

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        self.cursor.execute(*((text,) if values is None else (text, values)))
        return self.cursor

    def rows(self, text: str, values: Sequence[Any] | None = None) -> list[Any]:
        return list(self.run(text, values).fetchall())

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
        rows = [dict(zip(heading, row, strict=True)) for row in cursor.fetchall()] if heading else []
        generated = dict(zip(keys, rows[0].values(), strict=True)) if keys and rows else {}
        return Executed(max(cursor.rowcount, 0), generated, rows)

    def execute_many(self, text: str, rows: list[Any]) -> list[Any]:
        """The number of rows that each execution changed."""
        return [self.execute(text, row, ()).affected_rows for row in rows]

    def insert_text(self, insert: Insert, count: int, *, returning: bool = True) -> str:
        """The statement for `count` rows."""
        if (text := insert.cache.get(count)) is None:
            width = len(insert.columns)
            rows = ",".join(
                f"({','.join(map(self.placeholder, range(first, first + width)))})"
                for first in range(0, count * width, width)
            )
            head = f"INSERT INTO {insert.table.sql} ({self.names(insert.columns)}) VALUES "
            tail = self.on_conflict(insert) if insert.key else ""
            if insert.returning and returning:
                tail += f" RETURNING {self.names(insert.returning)}"
            if len(insert.cache) > 16:
                insert.cache.clear()
            text = insert.cache[count] = (
                head.replace("%", self.percent) + rows + tail.replace("%", self.percent)
            )
        return text

    def on_conflict(self, insert: Insert) -> str:
        # With nothing else to set, setting the key to itself still returns the row.
        names = [self.quote(column.name) for column in insert.updated or insert.key * bool(insert.returning)]
        action = (
            "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in names) if names else "NOTHING"
        )
        return f" ON CONFLICT ({self.names(insert.key)}) DO {action}"

    def inserter(self, insert: Insert, columns: list[list[Any]]) -> Send:
        """Takes converted values, a list for each column."""
        width = len(columns)
        flat: list[Any] = [None] * (width * len(columns[0]))
        for offset, column in enumerate(columns):
            flat[offset::width] = column
        most = max(1, min(self.max_parameters // width, 1000))

        def send(start: int, stop: int) -> list[Any] | None:
            if insert.returning:
                # Singly, since no database promises to return several rows in the order of their values.
                return [
                    self.insert_one(insert, flat[at * width : (at + 1) * width]) for at in range(start, stop)
                ]
            for first in range(start, stop, most):
                last = min(first + most, stop)
                values = flat if (last - first) * width == len(flat) else flat[first * width : last * width]
                self.run(self.insert_text(insert, last - first), values)
            return None

        return send

    def insert_one(self, insert: Insert, values: list[Any]) -> Sequence[Any] | None:
        """Inserts a row, and returns its `returning` columns."""
        return next(iter(self.rows(self.insert_text(insert, 1), values)), None)

    def read_back(self, insert: Insert, key: list[Column], values: list[Any]) -> Sequence[Any] | None:
        """The `returning` columns of the row with this key."""
        marks = map(self.expression, range(len(key)), key)
        names = [self.quote(column.name).replace("%", self.percent) for column in key]
        head = f"SELECT {self.names(insert.returning)} FROM {insert.table.sql}".replace("%", self.percent)
        where = " AND ".join(f"{name} = {mark}" for name, mark in zip(names, marks, strict=True))
        return next(iter(self.rows(f"{head} WHERE {where}", values)), None)

    def start_transaction(self) -> None:
        self.run("BEGIN")

    def begin(self, *receipts: Sequence[str]) -> None:
        """Each of `receipts` is the id, job, instance and time of a receipt to insert first."""
        self.start_transaction()
        for receipt in receipts:
            self.insert_receipt(receipt)

    def insert_receipt(self, receipt: Sequence[str]) -> None:
        marks = ", ".join(map(self.placeholder, range(4)))
        self.run(f"INSERT INTO hinny_receipts (id, job, instance_id, written_at) VALUES ({marks})", receipt)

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

    def close(self) -> None:
        with suppress(Exception):
            self.driver.close()


def closest(name: str, candidates: Sequence[Any], key: Callable[[Any], str]) -> Any:
    """The candidate with exactly this name, or else the only one that has it in another case, or None."""
    same = [each for each in candidates if key(each).lower() == name.lower()]
    return next((each for each in same if key(each) == name), same[0] if len(same) == 1 else None)
