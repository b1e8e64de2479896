"""The source that streams a query's rows, all of them or those past a watermark."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Connection, closest
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.statement import Statement, parse
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source
from hinny.watermarks import Poll, Watermark, position
from hinny.watermarks.positions import has_zone


def check_heading(heading: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(heading)) < len(heading):
        twice = next(name for name in heading if heading.count(name) > 1)
        raise UsageError(f"The query gives two columns the name {twice!r}. Rename one with AS.")
    return heading


def check_fetch_size(size: int) -> int:
    if isinstance(size, bool) or not isinstance(size, int) or size < 1:
        raise UsageError(f"fetch_size={size!r}: give a whole number from 1 up.")
    return size


class Select(Source):
    def __init__(
        self,
        url: str,
        query: str,
        params: Mapping[str, Any] | None,
        fetch_size: int,
        watermark: Watermark | None,
    ) -> None:
        if params is not None and not isinstance(params, Mapping):
            raise UsageError("params= is a dict with a value for each :name in the query.")
        self._address, self._params = Address(url), dict(params or {})
        self._fetch_size, self._watermark = check_fetch_size(fetch_size), watermark
        self._start = watermark and watermark.start
        self._query = parse(query, self._address.kind)
        self._places_mark = watermark is not None and "watermark" in self._query.names
        try:
            self._query.values({**self._params, "watermark": None} if watermark else self._params)
        except Refused as error:
            raise UsageError(f"{error} Pass it in params=.") from None
        if watermark and self._query.has_clause(r"limit\s+[\d:(]+\w*|fetch\s+(?:first|next)|rownum"):
            raise UsageError(
                "A query with a watermark cannot limit its rows: those cut off would never be loaded. "
                "For a trial, use hinny run --limit."
            )
        if self._places_mark and re.search(r">\s*:watermark\b|:watermark\s*<(?!=)", self._query.outline):
            raise UsageError("Compare with >= :watermark, or rows that tie with the watermark would be lost.")
        if self._places_mark and watermark and watermark.start is None:
            raise UsageError("A query that uses :watermark needs start=, as its value for the first poll.")

    def __repr__(self) -> str:
        return f"<select from {self._address}>"

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        if self._address.label not in loading.sources:
            loading.sources.append(self._address.label)
        connection = self._address.connect()
        try:
            if self._watermark:
                owner, clock = connection.identity(), connection.clock()
                poll = self._watermark.poll(loading, self._identity(), owner=owner, clock=clock)
                yield from self._poll(connection, poll)
            else:
                for heading, rows in connection.pages(
                    *connection.bind(self._query, self._params), self._fetch_size
                ):
                    if check_heading(heading) and rows:
                        yield Chunk(rows, heading)
        except Exception as error:
            explained = self._address.explain(error)
            if isinstance(explained, Refused):
                explained = InputError(f"{self._address}: {explained}")
            raise explained from None
        finally:
            connection.close()

    def _identity(self) -> object:
        """What decides which rows are read. The columns may change."""
        start = re.search(r"\bfrom\b", self._query.outline)
        rest = self._query.text[start.start() if start else 0 :]
        database = self._address.database.replace("\\", "/").rpartition("/")[2]
        return [database, rest.split(), self._params]

    def _poll(self, connection: Connection, poll: Poll) -> Iterator[Chunk]:
        assert self._watermark
        query = self._query
        ordered = query.has_clause(r"order\s+by")
        rows_of = f"FROM (\n{query.text}\n{connection.keep_order * ordered}) hinny_rows"

        def bind(text: str, since: Any) -> tuple[str, list[Any]]:
            statement: Statement = parse(text, self._address.kind)
            return connection.bind(statement, {**self._params, "watermark": since})

        heading = connection.heading(connection.run(*bind(f"SELECT * {rows_of} WHERE 1 = 0", None)))
        name = closest(self._watermark.field, heading, str)
        if name is None:
            raise UsageError(
                f"watermark={self._watermark.field!r} is not among the query's columns: {', '.join(heading)}."
            )
        column, index = connection.quote_result(name), heading.index(name)
        like = poll.mark if poll.settled else poll.since
        if poll.since is not None and not poll.settled and not self._places_mark:
            sample = f"SELECT {column} {rows_of} WHERE {column} IS NOT NULL {connection.first_row}"
            for (like,) in connection.rows(*bind(sample, None)):
                if like != "":
                    poll.check(like, poll.since)
        bound = self._bound(poll, like)
        text = query.text
        if not self._places_mark and (bound is not None or not ordered):
            empty = f" OR {column} = ''" if self._address.kind == "sqlite" else ""
            where = f" WHERE {column} >= :watermark OR {column} IS NULL{empty}" if bound is not None else ""
            text = f"SELECT * {rows_of}{where}" + ("" if ordered else f" ORDER BY {column}")
        for heading, rows in connection.pages(
            *bind(text, poll.since if bound is None else bound), self._fetch_size
        ):
            if new := poll.new_rows([row[index] for row in rows], rows):
                yield Chunk(new, check_heading(heading))

        def highest() -> Any:
            known = f"FROM (\n{query.text}\n) hinny_rows WHERE {column} IS NOT NULL"
            last = f"SELECT {column} {known} ORDER BY {column} DESC {connection.first_row}"
            return next((value for (value,) in connection.rows(*bind(last, self._start))), None)

        if late := poll.finish(highest):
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
            if is_like_the_rows and not isinstance(like, str) and self._address.kind != "sqlite":
                return poll.since
            # A day earlier, and as a bare date, it holds for any zone and any spelling of the time.
            day = max(place.date(), datetime.min.date() + timedelta(days=1)) - timedelta(days=1)
            return day.isoformat() if isinstance(like, str) else day
        if isinstance(like, str):
            return None  # The database sorts text by its own collation, and "10" before "9".
        return int(place) if isinstance(place, Decimal) and place == int(place) else poll.since
