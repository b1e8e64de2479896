"""The source that streams a query's rows, all of them or those past a watermark."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import connected
from hinny.connectors.sql.connection import Connection, check_heading
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.statement import parse
from hinny.connectors.sql.tables import closest
from hinny.model.errors import InputError, Misconfigured, UsageError
from hinny.model.source import Chunk, Loading, Source
from hinny.watermarks import Poll, Watermark, position
from hinny.watermarks.positions import has_zone

# What a column of times may hold that is no time for Python: infinity, a year out of range, MySQL's zeros.
_NO_TIME = re.compile(
    r"-?infinity$|(?:\d{5,}-\d\d-\d\d|0000-\d\d-\d\d|\d{4}-00-\d\d|\d{4}-\d\d-00)\b|\d.* BC$"
)
_LIMITS = r"limit\s+[\d:(]+\w*|fetch\s+(?:first|next)|rownum|select\s+(?:top|first)\b\s*[\d:(]+\w*"


def check_fetch_size(size: int) -> int:
    if isinstance(size, bool) or not isinstance(size, int) or size < 1:
        raise UsageError(f"fetch_size={size!r}: give a whole number from 1 up.")
    return size


def _orderable(value: Any) -> Any:
    """A value that has no place in the order counts as empty: its row is loaded, and moves no watermark."""
    if type(value) is str:
        return None if _NO_TIME.match(value) else value
    return None if isinstance(value, float | Decimal) and not Decimal(value).is_finite() else value


class Select(Source):
    def __init__(
        self,
        address: Address,
        query: str,
        params: Mapping[str, Any] | None,
        fetch_size: int,
        watermark: Watermark | None,
    ) -> None:
        if params is not None and not isinstance(params, Mapping):
            raise UsageError("params= is a dict with a value for each :name in the query.")
        self.address, self._params = address, dict(params or {})
        self._fetch_size, self._watermark = check_fetch_size(fetch_size), watermark
        self._query = parse(query, address.kind)
        self._places_mark = watermark is not None and "watermark" in self._query.names
        try:
            self._query.values({**self._params, "watermark": None} if watermark else self._params)
        except Refused as error:
            raise UsageError(f"{error} Pass it in params=.") from None
        if watermark and self._query.has_clause(_LIMITS):
            raise UsageError(
                "A query with a watermark cannot limit its rows: those cut off would never be loaded. "
                "For a trial, use hinny run --limit."
            )
        if self._places_mark and re.search(r">\s*:watermark\b|:watermark\s*<(?!=)", self._query.outline):
            raise UsageError("Compare with >= :watermark, or rows that tie with the watermark would be lost.")
        if self._places_mark and watermark and watermark.start is None:
            raise UsageError("A query that uses :watermark needs start=, as its value for the first poll.")

    def __repr__(self) -> str:
        return f"<select from {self.address}>"

    def probe(self) -> str:
        """Tries the login and the query, without running it. Raises `Misconfigured` or `Unavailable`."""
        try:
            with connected(self.address) as connection:
                connection.limit_lock_waits(True)
                if self._watermark:
                    column = self._column(connection, self._watermark)
                    return f"{self.address}: the query, with a watermark on {column}"
                if not connection.can_rehearse(self._query):
                    return f"{self.address}: logged in"
                connection.rehearse(*connection.bind(self._query, self._params))
                return f"{self.address}: the query"
        except (Refused, UsageError) as error:
            raise Misconfigured(f"{self.address}: {error}") from None

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        if self.address.label not in loading.sources:
            loading.sources.append(self.address.label)
        try:
            with connected(self.address) as connection:
                if self._watermark:
                    yield from self._poll(connection, self._watermark, loading)
                    return
                for heading, rows in connection.pages(
                    *connection.bind(self._query, self._params), self._fetch_size
                ):
                    if check_heading(heading) and rows:
                        yield Chunk(rows, heading)
        except Refused as error:
            raise InputError(f"{self.address}: {error}") from None

    def _identity(self) -> object:
        """What decides which rows are read. The columns may change."""
        start = re.search(r"\bfrom\b", self._query.outline)
        rest = self._query.text[start.start() if start else 0 :]
        database = self.address.database.replace("\\", "/").rpartition("/")[2]
        return [database, rest.split(), self._params]

    def _rows_of(self, connection: Connection) -> str:
        keep_order = connection.keep_order * self._query.has_clause(r"order\s+by")
        return f"FROM (\n{self._query.text}\n{keep_order}) hinny_rows"

    def _bind(self, connection: Connection, text: str, since: Any) -> tuple[str, list[Any]]:
        return connection.bind(parse(text, self.address.kind), {**self._params, "watermark": since})

    def _column(self, connection: Connection, watermark: Watermark) -> str:
        empty = self._bind(connection, f"SELECT * {self._rows_of(connection)} WHERE 1 = 0", None)
        heading = connection.heading(connection.run(*empty))
        if (name := closest(watermark.field, heading, str)) is None:
            raise UsageError(
                f"watermark={watermark.field!r} is not among the query's columns: {', '.join(heading)}."
            )
        return name

    def _poll(self, connection: Connection, watermark: Watermark, loading: Loading) -> Iterator[Chunk]:
        poll = watermark.poll(
            loading, self._identity(), owner=connection.identity(), clock=connection.clock()
        )
        name = self._column(connection, watermark)
        column, rows_of, text = connection.quote_result(name), self._rows_of(connection), self._query.text

        def first_value(order: str = "") -> Any:
            known = f"SELECT {column} {rows_of} WHERE {column} IS NOT NULL {order} {connection.first_row}"
            _, rows = connection.first_rows(*self._bind(connection, known, watermark.start), 1)
            return _orderable(rows[0][0]) if rows else None

        like = poll.mark if poll.settled else poll.since
        needs_sample = poll.since is not None and not poll.settled and not self._places_mark
        if needs_sample and (sample := first_value()) is not None and (like := sample) != "":
            poll.check(like, poll.since)
        bound, is_ordered = self._bound(poll, like), self._query.has_clause(r"order\s+by")
        if not self._places_mark and (bound is not None or not is_ordered):
            empty = f" OR {column} = ''" if self.address.kind == "sqlite" else ""
            where = f" WHERE {column} >= :watermark OR {column} IS NULL{empty}" if bound is not None else ""
            text = f"SELECT * {rows_of}{where}" + ("" if is_ordered else f" ORDER BY {column}")
        bound_query = self._bind(connection, text, poll.since if bound is None else bound)
        for heading, rows in connection.pages(*bound_query, self._fetch_size):
            index = check_heading(heading).index(name)
            if new := poll.new_rows([_orderable(row[index]) for row in rows], rows, heading):
                yield Chunk(new, heading)
        if late := poll.finish(lambda: first_value(f"ORDER BY {column} DESC")):
            yield Chunk(late, heading)

    def _bound(self, poll: Poll, like: Any) -> Any:
        """A value at or below every wanted row in the database's own order, or None if there is none.

        It may be well below: the poll itself drops what is too old. `like` is a value of the column.
        """
        if poll.since is None:
            return None
        place = position(poll.since)
        if isinstance(place, datetime):
            is_like_the_rows = type(poll.since) is type(like) and has_zone(poll.since) == has_zone(like)
            if is_like_the_rows and not isinstance(like, str) and self.address.kind != "sqlite":
                return poll.since
            # A day earlier, and as a bare date, it holds for any zone and any spelling of the time.
            day = max(place.date(), datetime.min.date() + timedelta(days=1)) - timedelta(days=1)
            return day.isoformat() if isinstance(like, str) else day
        if isinstance(like, str):
            return None  # The database sorts text by its own collation, and "10" before "9".
        return int(place) if isinstance(place, Decimal) and place == int(place) else poll.since
