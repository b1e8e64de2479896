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
_ENVELOPES: tuple[str, ...] = (
    "",
    "links.",
    "_links.",
    "meta.",
    "paging.",
    "pagination.",
    "response_metadata.",
)
_ENVELOPES += ("meta.pagination.", "metadata.", "page.", "pageInfo.", "page_info.")
_USUAL_LINKS = (
    *("next", "next.href", "next_page", "next_url", "next_page_url", "next_page_uri"),
    *("nextLink", "nextPage", "nextUrl", "nextRecordsUrl", "@odata.nextLink"),
)
# These match a field's or a header's name, in lower case and with only its letters.
_SAYS_MORE = re.compile(
    r"(odata)?next(page|records)?(token|cursor|url|uri|link|offset|key|marker|number)?"
    r"|(has)?more(pages|results|records|items)?|hasnext(page)?|(ms)?continuation(token)?|(is)?truncated"
)
_SAYS_LAST = re.compile(r"(is)?last(page)?|done")
_COUNTS_RECORDS = re.compile(r"(odata)?count|(wp)?total(count|elements|results|records|items|entries|size)?")
_COUNTS_PAGES = re.compile(r"(wp)?(total|num)pages|pagecount|lastpage")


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
        if pages == 1 and (sign := _sign_of_more(response, page, count)):
            raise InputError(
                f"{shown(self.url)} has more pages, to judge by its {sign!r}. Say how to get them with "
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


def _sign_of_more(response: Response, page: Any, count: int) -> str | None:
    """The field or header by which the only page that was read says that it is not the last."""
    if False in (dig(page, "has_more"), dig(page, "hasMore")):
        return None
    fields: dict[str, Any] = {
        name: int(value) if re.fullmatch("[0-9]{1,18}", value) else value
        for name, value in response.headers.items()
        if name.lower().startswith("x-") and value.lower() not in ("false", "null")
    }
    for envelope in _ENVELOPES:
        if isinstance(found := dig(page, envelope[:-1]) if envelope else page, dict):
            fields.update({envelope + name: value for name, value in found.items()})
    for name, value in fields.items():
        word = re.sub("^x-|[^a-z]", "", name.lower().rpartition(".")[2])
        most = count if _COUNTS_RECORDS.fullmatch(word) else 1 if _COUNTS_PAGES.fullmatch(word) else None
        if (
            (value and _SAYS_MORE.fullmatch(word))
            or (value is False and _SAYS_LAST.fullmatch(word))
            or (most is not None and isinstance(value, int) and value > most)
        ):
            return name
    return None


def _usual(page: Any, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    return [(envelope + name, dig(page, envelope + name)) for envelope in _ENVELOPES for name in names]
