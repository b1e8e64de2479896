"""Reads a JSON API page by page."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from hinny.connectors.http.client import Client, Values
from hinny.connectors.http.encoding import dig, with_query
from hinny.connectors.http.response import Response, StatusError, shown
from hinny.connectors.network import patiently
from hinny.model.durations import Duration, seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source

_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"[^"]*")*)')
_REL_NEXT = re.compile(r';\s*rel\s*=\s*(?:next\b|"(?:[^"]*\s)?next(?:\s[^"]*)?")', re.I)
_ENVELOPES = ("", "links.", "_links.", "meta.", "paging.", "pagination.", "response_metadata.")
_USUAL_LINKS = ("next", "next.href", "next_page", "next_url", "next_page_url", "nextLink", "@odata.nextLink")
_SIGNS_OF_MORE = (*_USUAL_LINKS, "has_more", "hasMore", "next_cursor", "nextCursor", "nextPageToken")
_TOTALS = ("total", "total_count", "totalCount", "totalElements", "totalResults", "count")


@dataclass(frozen=True)
class NextLink:
    """Each page names the next: at `field` in its body, or else in its Link header or a usual field."""

    field: str | None = None


@dataclass(frozen=True)
class Cursor:
    """Each page has a token at `field`, which is sent as the parameter `param` to get the next."""

    field: str
    param: str = "cursor"


@dataclass(frozen=True)
class Offset:
    """`param` counts the records to pass over. Reading ends at the first empty page."""

    param: str = "offset"
    start: int = 0


@dataclass(frozen=True)
class PageNumber:
    """`param` counts pages. Reading ends at the first empty page."""

    param: str = "page"
    start: int = 1


Paging = NextLink | Cursor | Offset | PageNumber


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
    **values: Any,
) -> Source:
    """A source of the records at `path`. `records` is the dotted path of their list in each page."""
    if paging is not None and not isinstance(paging, Paging):
        raise UsageError(
            "paging= takes http.NextLink(), http.Cursor(...), http.Offset() or http.PageNumber()."
        )
    client = Client(client) if isinstance(client, str) else client
    url = client.url_for(path, values, params)
    return _Pages(client, url, records, paging, headers, seconds(patience, "patience"))


@dataclass(repr=False)
class _Pages(Source):
    client: Client
    url: str
    records: str | None
    paging: Paging | None
    headers: Values | None
    patience: float

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        loading.sources.append(shown(self.url))
        paging, count, pages = self.paging, 0, 0
        url: str | None = self.url
        if isinstance(paging, Offset | PageNumber):
            url = self._with(paging.param, paging.start)
        visited: set[int] = set()
        previous = None
        while url:
            visited.add(hash(url))
            response, page = self._fetch(url)
            rows = self._rows(page, first=not pages)
            count, pages = count + len(rows), pages + 1
            url = self._next(response, page, len(rows), count, pages)
            content = hash(repr(rows))
            if hash(url) in visited or (url and rows and content == previous):
                raise InputError(f"{shown(self.url)} gives the same page again. Check the names in paging=.")
            previous = content
            if rows:
                yield Chunk(rows)

    def _fetch(self, url: str) -> tuple[Response, Any]:
        same_host = url.split("/")[:3] == self.url.split("/")[:3]
        try:
            fetch = partial(self.client.fetch, url, self.headers if same_host else None)
            response = patiently(fetch, self.patience)
            return response, response.json(decimals=self.client.decimals)
        except StatusError as error:
            raise InputError(str(error)) from None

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

    def _next(self, response: Response, page: Any, rows: int, count: int, pages: int) -> str | None:
        paging = self.paging
        if isinstance(paging, Offset | PageNumber):
            done = count if isinstance(paging, Offset) else pages
            return self._with(paging.param, paging.start + done) if rows else None
        if isinstance(paging, Cursor):
            cursor = dig(page, paging.field)
            if cursor not in (None, "") and False not in (dig(page, "has_more"), dig(page, "hasMore")):
                return self._with(paging.param, cursor)
        elif link := _next_link(response, page, paging.field if paging else None):
            return self.client.resolve(response.url, link)
        if pages == 1 and (sign := _sign_of_more(page, count)):
            raise InputError(
                f"{shown(self.url)} has more pages, to judge by its field {sign!r}. Say how to get them with "
                "paging=http.NextLink(...), http.Cursor(...), http.Offset(...) or http.PageNumber(...)."
            )
        return None

    def _with(self, name: str, value: object) -> str:
        address, _, query = self.url.partition("?")
        kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != name]
        return with_query(f"{address}?{'&'.join(kept)}" if kept else address, {name: value})


def _next_link(response: Response, page: Any, field: str | None) -> str | None:
    if field:
        link = dig(page, field)
        return str(link) if link else None
    for target, attributes in _LINK.findall(response.headers.get("Link", "")):
        if _REL_NEXT.search(attributes):
            return str(target)
    for _, link in _usual(page, _USUAL_LINKS):
        if isinstance(link, str) and link.startswith(("http://", "https://", "/", "?")):
            return link
    return None


def _sign_of_more(page: Any, count: int) -> str | None:
    signs = [name for name, value in _usual(page, _SIGNS_OF_MORE) if value]
    signs += [name for name, total in _usual(page, _TOTALS) if isinstance(total, int) and total > count]
    said_to_be_all = False in (dig(page, "has_more"), dig(page, "hasMore"))
    return signs[0] if signs and not said_to_be_all else None


def _usual(page: Any, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    return [(envelope + name, dig(page, envelope + name)) for envelope in _ENVELOPES for name in names]
