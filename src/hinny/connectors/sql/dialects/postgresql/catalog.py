"""Describes a table from PostgreSQL's catalog."""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.tables import Column, Kind, Table, closest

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


class Details(NamedTuple):
    """A column's `extra`."""

    is_array: bool
    #: The type without the size, scale or fields that can make it change a value.
    widest_type: str
    #: The sequence that numbers it, quoted.
    sequence: str | None


def _column(found: Sequence[Any]) -> Column:
    name, element, type, widest, is_array, has_empty_label, is_always, sequence = found
    kind = Kind.TEXT if has_empty_label else _KINDS.get(element, Kind.OTHER)
    numbers = [int(each) for each in re.findall(r"-?\d+", type.partition("(")[2])]
    size = numbers[0] if numbers and element in ("varchar", "bpchar", "bit", "varbit", "numeric") else None
    scale = (
        numbers[-1] if numbers and kind in (Kind.DECIMAL, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT) else None
    )
    brackets = "[]" * is_array
    details = Details(
        is_array, widest + brackets, sequence if kind is Kind.INTEGER and not is_array else None
    )
    return Column(name, kind, type + brackets, scale, size, bool(sequence), is_always, details)


def describe(connection: Connection, schema: str | None, name: str) -> Table | None:
    if (found := closest(name, connection.rows(_TABLES, (name, schema)), itemgetter(2))) is None:
        return None
    oid, found_schema, name, plain, has_triggers = found
    columns = list(map(_column, connection.rows(_COLUMNS, (oid,))))
    sql = f"{connection.quote(found_schema)}.{connection.quote(name)}"
    return Table(name, sql, columns, plain, checks_late=has_triggers)
