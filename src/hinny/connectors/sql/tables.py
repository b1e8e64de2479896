"""What the connector knows of a table and its columns, and how it finds them by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from hinny.connectors.sql.errors import NoSuchName
from hinny.model.errors import UsageError

T = TypeVar("T")
_PART = r'"[^"]+"|`[^`]+`|[^.]+'
_TABLE_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")

#: Rows to write, as a list of values for each column.
ColumnValues = Sequence[list[Any]]


class Kind(Enum):
    TEXT = auto()
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    #: A float of four bytes.
    SINGLE = auto()
    BOOLEAN = auto()
    DATE = auto()
    #: A time of day without a zone.
    TIME = auto()
    #: A date and time without a zone.
    TIMESTAMP = auto()
    #: A date and time that the database ties to a zone.
    INSTANT = auto()
    BINARY = auto()
    JSON = auto()
    #: Any other type, for which the database judges the value.
    OTHER = auto()


class Column(NamedTuple):
    name: str
    #: Of an array, the kind of its elements.
    kind: Kind
    #: The database's own name for the type.
    type: str = ""
    #: The digits that it keeps after the point, of a number or of the seconds. None is all of them.
    scale: int | None = None
    #: The number in the type's brackets, where a dialect needs it: characters, bytes or digits.
    size: int | None = None
    #: The database numbers it, unless it is given a value.
    automatic: bool = False
    #: The database numbers it, and takes a value only if it is told to.
    always_automatic: bool = False
    #: What else the dialect keeps for itself.
    extra: Any = None
    #: A value that the column would change is refused.
    exact: bool = True


@dataclass(frozen=True)
class Table:
    name: str
    #: Quoted, and with its schema if the user gave one.
    sql: str
    columns: list[Column]
    #: Plain storage, with no view, rule or row security in the way.
    plain: bool = True
    transactional: bool = True
    #: A row may pass a foreign key thanks to a later row of the same statement.
    checks_late: bool = False
    #: The lower-case columns of each unique key, where the database does not itself check an upsert's key.
    unique_keys: list[set[str]] | None = None
    #: What else the dialect keeps for itself.
    extra: Any = None

    def column(self, name: Any) -> Column:
        if (column := closest(str(name), self.columns, attrgetter("name"))) is None:
            names = ", ".join(each.name for each in self.columns)
            raise NoSuchName(f"The table {self.name} has no column {name!r}. Its columns are: {names}.")
        return column


@dataclass(frozen=True)
class Insert:
    """An insert of some columns, which with a `key` is an upsert."""

    table: Table
    columns: list[Column]
    key: list[Column]
    returning: list[Column]
    #: The statements that the connection has built, by their number of rows.
    texts: dict[int, str] = field(default_factory=dict)

    @property
    def updated(self) -> list[Column]:
        return [column for column in self.columns if column not in self.key]

    def key_values(self, row: Sequence[Any]) -> list[Any]:
        return [row[self.columns.index(column)] for column in self.key]


def closest(name: str, candidates: Iterable[T], key: Callable[[T], str]) -> T | None:
    """The candidate with exactly this name, or else the only one that has it in another case, or None."""
    same = [each for each in candidates if key(each).lower() == name.lower()]
    return next((each for each in same if key(each) == name), same[0] if len(same) == 1 else None)


def unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 2 and name[0] + name[-1] in ('""', "``", "[]") else name


def split_name(table: str) -> tuple[str | None, str]:
    match = _TABLE_NAME.fullmatch(table) if isinstance(table, str) else None
    if not match:
        raise UsageError(f"{table!r} is not a table's name. Write it like orders or sales.orders.")
    return match[1] and unquoted(match[1]), unquoted(match[2])


def column_names(given: str | Sequence[str], option: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names or not all(isinstance(n, str) and n for n in names):
        raise UsageError(f"{option}= takes a column's name or a list of them, not {given!r}.")
    return list(names)


def rows_between(values: ColumnValues, start: int, stop: int) -> ColumnValues:
    return values if stop - start == len(values[0]) else [each[start:stop] for each in values]
