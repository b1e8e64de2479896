"""Creates a table that is missing: one of the connector's own, or one for the rows that a job gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.exact import ExactFloat
from hinny.connectors.sql.tables import Kind, split_name
from hinny.connectors.sql.values import DOCUMENTS, standard
from hinny.model.errors import Misconfigured

_KINDS: list[tuple[Any, Kind]] = [
    (DOCUMENTS, Kind.JSON),
    (bool, Kind.BOOLEAN),
    (int, Kind.INTEGER),
    (Decimal | ExactFloat, Kind.DECIMAL),
    (float, Kind.FLOAT),
    (datetime, Kind.TIMESTAMP),
    (date, Kind.DATE),
    (time, Kind.TIME),
    (bytes, Kind.BINARY),
]
#: In each, a later kind holds the values of the earlier ones.
_WIDENINGS = [
    [Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL],
    [Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT],
    [Kind.BOOLEAN],
    [Kind.TIME],
    [Kind.BINARY],
    [Kind.JSON],
]


def _kind(value: Any) -> Kind:
    if getattr(value, "tzinfo", None):
        return Kind.INSTANT if isinstance(value, datetime) else Kind.TEXT
    if type(value) is int and not -(2**63) <= value < 2**63:
        return Kind.DECIMAL
    return next((kind for types, kind in _KINDS if isinstance(value, types)), Kind.TEXT)


def _common_kind(kinds: set[Kind]) -> Kind:
    if not kinds:
        return Kind.OTHER
    return next((max(kinds, key=each.index) for each in _WIDENINGS if kinds <= set(each)), Kind.TEXT)


def types_for(
    connection: Connection, rows: Iterable[Mapping[Any, Any]], key: Sequence[str]
) -> dict[str, str]:
    """A type for each field of the rows, in the order in which they first appear."""
    names: dict[str, str] = {}
    kinds: dict[str, set[Kind]] = {}
    for row in rows:
        for name, value in row.items():
            seen = kinds.setdefault(names.setdefault(str(name).lower(), str(name)), set())
            with suppress(Refused):  # That record will fail by itself.
                if (value := standard(value)) is not None and value != "":
                    seen.add(_kind(value))
    if absent := [name for name in key if name.lower() not in names]:
        raise Misconfigured(f"The payloads have no {absent[0]!r}, which is the key to upsert by.")
    found = {name: _common_kind(seen) for name, seen in kinds.items()}
    keys = [names[name.lower()] for name in key]
    return {
        name: connection.key_type
        if name in keys and kind in (Kind.TEXT, Kind.OTHER)
        else connection.types[kind]
        for name, kind in found.items()
    }


def definition(connection: Connection, table: str, types: Mapping[str, str], key: Sequence[str]) -> str:
    keys = [name for wanted in key for name in types if name.lower() == wanted.lower()]
    parts = [
        f"{connection.new_name(name)} {type}{' NOT NULL' * (name in keys)}" for name, type in types.items()
    ]
    parts += [f"PRIMARY KEY ({', '.join(map(connection.new_name, keys))})"] * bool(keys)
    name = ".".join(connection.new_name(part) for part in split_name(table) if part)
    return f"CREATE TABLE {name} ({', '.join(parts)}){connection.table_options}"


def create_table(
    connection: Connection, table: str, types: Mapping[str, str], key: Sequence[str], advice: str = ""
) -> None:
    """Does nothing if the table is there, or if another process has just created it."""
    if connection.describe(*split_name(table)):
        return
    statement = definition(connection, table, types, key)
    try:
        connection.run(statement)
    except Exception as error:
        if connection.fault(error) not in (Fault.SETUP, Fault.RECORD):
            raise
        if not connection.describe(*split_name(table)):
            cause = str(connection.explain(error)).rstrip(".")
            raise Misconfigured(
                f"{cause}. The table {table} cannot be created.{advice} Have it created with: {statement}"
            ) from None
