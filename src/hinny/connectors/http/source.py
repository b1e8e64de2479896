"""Reads a JSON API page by page."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from hinny.connectors.http.client import Client, Values
from hinny.connectors.http.paging import Cursor, NextLink, Offset, Page, PageNumber, Paging
from hinny.connectors.http.response import StatusError, dig
from hinny.connectors.http.urls import shown, with_query
from hinny.connectors.network import patiently
from hinny.model.durations import Duration, seconds
from hinny.model.errors import InputError, Unavailable, UsageError
from hinny.model.source import Chunk, Loading, Source

# How services refuse a page past the last.
_PAST_THE_END = (400, 404, 416)
_ABSENT = object()


def read(
    client: Client | str,
    path: str = "",
    /,
    *,
    records: str | None = None,
    paging: Paging | None = None,
    params: Values | None = None,
    headers: Values | None = None,
    patience: Duration = "5m",
    trust_total: bool = True,
    **values: Any,
) -> Source:
    """A source of the records at `path`. `records` is the dotted path of their list in each page."""
    if paging is not None and not isinstance(paging, Paging):
        raise UsageError(
            "paging= takes http.NextLink(), http.Cursor(...), http.Offset() or http.PageNumber()."
        )
    client = Client(client) if isinstance(client, str) else client
    url = client.url_for(path, values, params)
    return _Pages(
        client, url, records, paging or NextLink(), headers, seconds(patience, "patience"), trust_total
    )


@dataclass(repr=False)
class _Pages(Source):
    client: Client
    url: str
    records: str | None
    paging: Paging
    headers: Values | None
    patience: float
    trust_total: bool

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        loading.sources.append(shown(self.url))
        paging, records, totals = self.paging, 0, set()
        if isinstance(paging, Offset | PageNumber):
            has_total = self.trust_total and paging.start <= 1
            pages = self._counted(paging, has_total)
        else:
            has_total, pages = self.trust_total, self._linked(paging)
        try:
            for page in (page for page in pages if page.rows):
                records += len(page.rows)
                totals.add(page.total)
                yield Chunk(page.rows)
        except StatusError as error:
            is_outage = error.maybe_outage and error.status != 403
            raise (Unavailable if is_outage else InputError)(str(error)) from None
        # A total that changed on the way proves nothing.
        if has_total and len(totals) == 1 and records < (total := totals.pop() or 0):
            raise InputError(
                f"{shown(self.url)} gave {records:,} records, but says that it has {total:,}. Check paging= "
                "and its start=, and whether the service limits how far it pages. If its total is only an "
                "estimate, pass trust_total=False."
            )

    def probe(self) -> str:
        return self.client.probe(self.url)

    def _counted(self, paging: Offset | PageNumber, has_total: bool) -> Iterator[Page]:
        records, pages, content, more = 0, 0, None, None
        while True:
            position = paging.start + (records if isinstance(paging, Offset) else pages)
            try:
                page = self._fetch(self._with(paging.param, position), first=not pages)
            except StatusError as error:
                if error.status not in _PAST_THE_END or not pages or more:
                    raise
                return
            if not page.rows:
                if self.trust_total and (flag := page.flag_of_more()):
                    raise InputError(
                        f"{shown(self.url)} gave an empty page, but has more, to judge by its {flag!r}. "
                        "If an empty page is its last all the same, pass trust_total=False."
                    )
                return
            if content == (content := hash(repr(page.rows))):
                # Some services give the last page for any number past it.
                if has_total and page.has_total_of(records):
                    return
                raise self._same_page()
            records, pages = records + len(page.rows), pages + 1
            more = page.sign_of_more(records, pages, totals=has_total)
            is_last = page.says_last or (has_total and not more and page.reaches_total(records, pages))
            yield page
            if is_last:
                return

    def _linked(self, paging: NextLink | Cursor) -> Iterator[Page]:
        first = page = self._fetch(self.url, first=True)
        field, visited, content = paging.field, {hash(self.url)}, None
        is_absent = not field or dig(first.body, field, _ABSENT) is _ABSENT
        by_record = is_absent and isinstance(paging, Cursor) and dig(first.rows, f"-1.{field}") is not None
        while True:
            if isinstance(paging, NextLink):
                link = page.next_link(field)
                url = link and self.client.resolve(page.response.url, link)
            else:
                cursor = dig(page.rows, f"-1.{field}") if by_record else dig(page.body, paging.field)
                is_last = cursor in (None, "") or cursor is False or page.says_last
                url = None if is_last else self._with(paging.param, cursor)
            if not url:
                break
            if (content == (content := hash(repr(page.rows))) and page.rows) or hash(url) in visited:
                raise self._same_page()
            visited.add(hash(url))
            yield page
            page = self._fetch(url, first=False)
        sign = page.flag_of_more()
        if by_record and page.rows and not page.says_last:
            sign = "last record"
        if page is first:
            # A last page often leaves its cursor out, so that alone proves no misspelling.
            sign = (is_absent and page.likely_cursor(paging)) or sign
            sign = sign or page.sign_of_more(len(page.rows), 1, totals=self.trust_total)
            sign = sign or (is_absent and not by_record and page.next_link(None) and "next link") or None
        if sign:
            lack = f", but nothing at {field!r}" if field else ""
            raise InputError(
                f"{shown(self.url)} has more pages, to judge by its {sign!r}{lack}. Say how to get them with "
                "paging=http.NextLink(...), http.Cursor(...), http.Offset(...) or http.PageNumber(...)."
            )
        yield page

    def _same_page(self) -> InputError:
        return InputError(f"{shown(self.url)} gives the same page again. Check the names in paging=.")

    def _fetch(self, url: str, *, first: bool) -> Page:
        same_host = url.split("/")[:3] == self.url.split("/")[:3]
        response = patiently(
            partial(self.client.fetch, url, self.headers if same_host else None), self.patience
        )
        body = response.json(decimals=self.client.decimals)
        return Page(response, body, self._rows(body, first=first))

    def _rows(self, page: Any, *, first: bool) -> list[Any]:
        if page is None:
            return []
        found = dig(page, self.records) if self.records else page
        if isinstance(found, list):
            return found
        keys = list(page) if isinstance(page, dict) else []
        lists = [key for key in keys if isinstance(page[key], list) and key not in ("errors", "links")]
        if not self.records and len(lists) == 1:
            return list(page[lists[0]])
        # Some services leave the list out of a page past the last.
        if found is None and not first and not any(key.lower().startswith("error") for key in keys):
            return []
        problem = f"has no list at {self.records!r}" if self.records else "is not one list of records"
        raise InputError(
            f"The answer from {shown(self.url)} {problem}. Name the list with records=. "
            f"Its keys are: {', '.join(keys[:20]) or 'none'}."
        )

    def _with(self, name: str, value: object) -> str:
        address, _, query = self.url.partition("?")
        kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != name]
        return with_query(f"{address}?{'&'.join(kept)}" if kept else address, {name: value})
