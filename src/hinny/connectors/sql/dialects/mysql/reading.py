"""Reads MySQL's values whole. Unasked, it sends six digits of a FLOAT, and no zone with a TIMESTAMP."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import FIELD_TYPE

from hinny.connectors.sql.connection import Connection, Page
from hinny.connectors.sql.errors import Fault
from hinny.connectors.sql.exact import SessionTime
from hinny.connectors.sql.fitting import as_single
from hinny.connectors.sql.statement import parse

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A FLOAT's scale when it has none.
_ANY_SCALE = 31


def _shortest(single: float) -> float:
    """The number with the fewest digits that is this float of four bytes."""
    candidates = (float(f"{single:.{digits}g}") for digits in range(6, 10))
    return next((each for each in candidates if abs(each) <= 3.4e38 and as_single(each) == single), single)


class Reading(NamedTuple):
    """A query that ends with a column for each of its FLOATs and then for each of its TIMESTAMPs."""

    text: str
    singles: Sequence[int] = ()
    stamps: Sequence[int] = ()

    def mend(self, page: Page) -> Page:
        heading, rows = page
        width = len(heading) - len(self.singles) - len(self.stamps)
        return (
            page if width == len(heading) else (heading[:width], [self._mended(row, width) for row in rows])
        )

    def _mended(self, given: Sequence[Any], width: int) -> list[Any]:
        row, added = list(given[:width]), iter(given[width:])
        for at, whole in zip(self.singles, added, strict=False):
            row[at] = whole and _shortest(whole)
        for at, seconds in zip(self.stamps, added, strict=True):
            if isinstance(row[at], datetime):
                row[at] = SessionTime.of(row[at], _EPOCH + timedelta(microseconds=int(seconds * 10**6)))
        return row


def reading_of(connection: Connection, text: str, values: Sequence[Any], *, is_in_utc: bool) -> Reading:
    query = parse(text, "mysql")
    if query.action != "select":
        return Reading(text)
    needs_limit = query.has_clause(r"order\s+by") and not query.has_clause("limit|fetch")
    rows_of = f"FROM (\n{text}\n{connection.keep_order * needs_limit}) hinny_rows"
    try:
        columns = connection.run(f"SELECT * {rows_of} LIMIT 0", values).description
    except pymysql.MySQLError as error:
        if connection.fault(error) is not Fault.SETUP:
            raise
        return Reading(text)  # Not every query can be a subquery, and a wrong one fails next.
    names = [connection.literal(connection.quote(column[0])) for column in columns]
    singles = [at for at, each in enumerate(columns) if each[1] == FIELD_TYPE.FLOAT and each[5] >= _ANY_SCALE]
    stamps = [at for at, each in enumerate(columns) if each[1] == FIELD_TYPE.TIMESTAMP and not is_in_utc]
    # A subquery renames a column whose name is a long expression.
    if not (singles or stamps) or any("Name_exp_" in name for name in names):
        return Reading(text)
    added = [*(f"{names[at]} + 0e0" for at in singles), *(f"unix_timestamp({names[at]})" for at in stamps)]
    return Reading(f"SELECT hinny_rows.*, {', '.join(added)} {rows_of}", singles, stamps)


def with_booleans(pages: Iterator[Page], description: Any) -> Iterator[Page]:
    """Gives TINYINT(1) and BIT(1) as `bool`, as JDBC does."""
    columns = enumerate(description or ())
    flags = {at for at, each in columns if each[1] in (FIELD_TYPE.TINY, FIELD_TYPE.BIT) and each[3] == 1}

    def cell(at: int, value: Any) -> Any:
        return value not in (0, b"\0") if at in flags and value is not None else value

    for heading, rows in pages:
        yield heading, [list(map(cell, range(len(heading)), row)) for row in rows] if flags else rows
