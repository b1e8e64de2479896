"""The source that streams a query's records, all of them or those past a watermark."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from hinny.connectors.network import patiently
from hinny.connectors.salesforce.client import Client
from hinny.connectors.salesforce.errors import Refused
from hinny.connectors.salesforce.reading import Row, pages
from hinny.connectors.salesforce.soql import Outline, bind, check_name, literal, placeholders
from hinny.model.durations import Duration
from hinny.model.errors import BadRecord, InputError, UsageError
from hinny.model.source import Chunk, Loading, Source
from hinny.watermarks import Clock, Poll, Watermark, position

# These are times, and never empty.
_AUDIT_FIELDS = ("systemmodstamp", "lastmodifieddate", "createddate")


def query(
    org: Client,
    soql: str,
    params: Mapping[str, Any] | None = None,
    *,
    watermark: str | None = None,
    start: Any = None,
    lookback: Duration | None = None,
    watermark_name: str | None = None,
    include_deleted: bool = False,
    bulk: bool = False,
) -> Source:
    """A source of a query's records. With `watermark`, such as "SystemModstamp", only of what is new."""
    if not isinstance(org, Client):
        raise UsageError("salesforce.query takes a salesforce.Client first.")
    outline, params, followed = Outline(soql), dict(params or {}), None
    has_placeholder = watermark is not None and "watermark" in placeholders(soql)
    try:
        bind(soql, {**params, "watermark": None} if has_placeholder else params)
    except BadRecord as error:
        raise UsageError(str(error)) from None
    outline.check_gives_records()
    if watermark is not None:
        followed = Watermark(check_name(watermark, "a field"), start, lookback, watermark_name)
        if outline.has("(limit|offset)"):
            raise UsageError(
                "A query with a watermark cannot have LIMIT or OFFSET: the records cut off would never be "
                "loaded. For a trial, use hinny run --limit."
            )
        if has_placeholder and start is None:
            raise UsageError("A query that uses :watermark needs start=, as its value for the first poll.")
    elif (start, lookback, watermark_name) != (None, None, None):
        raise UsageError("start=, lookback= and watermark_name= need watermark=.")
    return _Query(org, soql, outline, params, followed, has_placeholder, include_deleted, bulk)


@dataclass(repr=False)
class _Query(Source):
    org: Client
    soql: str
    outline: Outline
    params: dict[str, Any]
    watermark: Watermark | None
    has_placeholder: bool
    include_deleted: bool
    bulk: bool

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        if (label := f"Salesforce {self.outline.object}") not in loading.sources:
            loading.sources.append(label)
        try:
            if self.watermark:
                # A query is no snapshot, so only the org's time at its start says how far it has seen.
                clock = Clock(patiently(self.org.api.now, self.org.patience))
                rows, org = [self.outline.rows, self.params], self.org.api.session().org
                found = self._poll(
                    self.watermark.poll(loading, rows, owner=org, clock=clock), self.watermark.field
                )
            else:
                found = self._pages(bind(self.soql, self.params), bulk=self.bulk)
            yield from map(Chunk, filter(None, found))
        except Refused as refusal:
            raise InputError(f"Salesforce refused the query. {refusal}") from None

    def probe(self) -> str:
        return self.org.probe(self.outline.object, self.watermark.field if self.watermark else None)

    def _pages(self, soql: str, *, bulk: bool) -> Iterator[list[Row]]:
        org = self.org
        return pages(org.api, soql, include_deleted=self.include_deleted, bulk=bulk, patience=org.patience)

    def _poll(self, poll: Poll, field: str) -> Iterator[list[Row]]:
        selected = self.outline.selected
        added = field.lower() not in selected and not any(each.startswith("fields?") for each in selected)
        since = None if poll.since is None else self._typed(poll.since, field)
        condition = None if since is None or self.has_placeholder else f"{field} >= {literal(since)}"
        if condition and field.lower() not in _AUDIT_FIELDS:
            condition = f"({condition} OR {field} = null)"
        soql = self.outline.rewritten(
            also_select=field if added else None,
            also_where=condition,
            # Sorting would turn off the chunking that makes a bulk query fast.
            order_by=None if self.bulk else field,
        )

        def without_added(rows: list[Row]) -> list[Row]:
            for row in rows if added else ():
                del row[_spelling(field, row)]
            return rows

        params = {**self.params, "watermark": since} if self.has_placeholder else self.params
        for rows in self._pages(bind(soql, params), bulk=self.bulk):
            name = _spelling(field, rows[0]) if rows else field
            yield without_added(poll.new_rows([row[name] for row in rows], rows))
        yield without_added(poll.finish(lambda: self._highest(field)))

    def _highest(self, field: str) -> Any:
        soql = f"SELECT {field} FROM {self.outline.object} ORDER BY {field} DESC NULLS LAST LIMIT 1"
        return next((row[_spelling(field, row)] for row in next(self._pages(soql, bulk=False))), None)

    def _typed(self, since: Any, field: str) -> Any:
        kind = "datetime"
        if field.lower() not in _AUDIT_FIELDS:
            kind = self.org.api.field_type(self.outline.object, field, self.org.patience)
        place = position(since)
        if kind in ("date", "datetime"):
            if not isinstance(place, datetime):
                raise UsageError(f"{field} holds times, so its watermark cannot be {since!r}.")
            return place.date() if kind == "date" else place
        if kind in ("int", "long", "double", "currency", "percent"):
            return place
        # Salesforce sorts text in its own way, so the poll is left to choose among all the records.
        return str(since) if self.has_placeholder else None


def _spelling(field: str, row: Row) -> str:
    """The field's name as Salesforce spells it."""
    if field in row:
        return field
    if name := next((each for each in row if each.lower() == field.lower()), None):
        return name
    raise UsageError(f"watermark={field!r} is not among the query's fields: {', '.join(row)}.")
