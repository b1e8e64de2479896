"""The ways to ask for the next page, and what a page says about those after it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from hinny.connectors.http.response import Response, dig

_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"[^"]*")*)')
_REL_NEXT = re.compile(r';\s*rel\s*=\s*(?:next\b|"(?:[^"]*\s)?next(?:\s[^"]*)?")', re.I)
_ENVELOPES = (
    *("", "links.", "_links.", "meta.", "paging.", "pagination.", "response_metadata."),
    *("meta.pagination.", "metadata.", "page.", "pageInfo.", "page_info."),
)
_USUAL_LINKS = (
    *("next", "next.href", "next_page", "next_url", "next_page_url", "next_page_uri"),
    *("nextLink", "nextPage", "nextUrl", "nextRecordsUrl", "@odata.nextLink"),
)
# These match a field's or a header's name, in lower case and with only its letters.
_HAS_MORE = re.compile(r"(has)?more(pages|results|records|items)?|hasnext(page)?")
_IS_LAST = re.compile(r"(is)?last(page)?|done")
_NAMES_NEXT = re.compile(
    r"(odata)?next(page|records)?(token|cursor|url|uri|link|offset|key|marker|number)?"
    r"|(ms)?continuation(token)?|(is)?truncated"
)
_IS_CURSOR = re.compile(r"after|(end|after)?cursor|bookmark|marker|scrollid|pagetoken|lastevaluatedkey")
_TOTAL = re.compile(r"(wp)?total(count|elements|results|records|items|entries|size)?")
_TOTAL_PAGES = re.compile(r"(wp)?(total|num)pages")
# The others may also count what this one page holds.
_COUNTS_RECORDS = re.compile(rf"{_TOTAL.pattern}|(odata)?count")
_COUNTS_PAGES = re.compile(rf"{_TOTAL_PAGES.pattern}|pagecount|lastpage")


@dataclass(frozen=True)
class NextLink:
    """Each page names the next: at `field` in its body, or else in its Link header or a usual field."""

    field: str | None = None


@dataclass(frozen=True)
class Cursor:
    """Each page, or its last record, has a token at `field`, which is sent as `param` to get the next."""

    field: str
    param: str = "cursor"


@dataclass(frozen=True)
class Offset:
    """`param` counts the records to pass over."""

    param: str = "offset"
    start: int = 0


@dataclass(frozen=True)
class PageNumber:
    """`param` counts pages."""

    param: str = "page"
    start: int = 1


Paging = NextLink | Cursor | Offset | PageNumber


class Page:
    """One answer. Its facts are the headers and fields in which services tell of paging."""

    def __init__(self, response: Response, body: Any, rows: list[Any]) -> None:
        self.response, self.body, self.rows = response, body, rows
        self._facts: dict[str, Any] = {
            name: value
            for name, value in response.headers.items()
            if name.lower().startswith("x-") and value.lower() not in ("false", "null")
        }
        for envelope in _ENVELOPES:
            if isinstance(found := dig(body, envelope[:-1]) if envelope else body, dict):
                self._facts.update({envelope + name: each for name, each in found.items()})

    def _named(self, pattern: re.Pattern[str]) -> dict[str, Any]:
        return {name: value for name, value in self._facts.items() if pattern.fullmatch(_word(name))}

    def _numbers(self, pattern: re.Pattern[str]) -> dict[str, int]:
        found = self._named(pattern).items()
        return {name: int(value) for name, value in found if re.fullmatch("[0-9]{1,18}", str(value))}

    @property
    def total(self) -> int | None:
        return max(self._numbers(_COUNTS_RECORDS).values(), default=None)

    @property
    def says_last(self) -> bool:
        return False in self._named(_HAS_MORE).values()

    def has_total_of(self, records: int) -> bool:
        return records in self._numbers(_TOTAL).values()

    def reaches_total(self, records: int, pages: int) -> bool:
        """On the first page, a total may be the size of that page."""
        return (pages > 1 and records == self.total) or pages in self._numbers(_TOTAL_PAGES).values()

    def flag_of_more(self) -> str | None:
        """The fact that says in so many words that this page is not the last."""
        flags = [name for name, value in self._named(_HAS_MORE).items() if value in (True, "true")]
        flags += [name for name, value in self._named(_IS_LAST).items() if value is False]
        return next(iter(flags), None)

    def sign_of_more(self, records: int, pages: int, *, totals: bool) -> str | None:
        """That, or a fact that names a next page, or a total that has not been reached."""
        signs = [name for name, value in self._named(_NAMES_NEXT).items() if value]
        for pattern, read in ((_COUNTS_RECORDS, records), (_COUNTS_PAGES, pages)):
            signs += [name for name, value in self._numbers(pattern).items() if totals and value > read]
        return None if self.says_last else self.flag_of_more() or next(iter(signs), None)

    def likely_cursor(self, paging: NextLink | Cursor) -> str | None:
        """A field with a value, whose name is nearly the one in `paging`, or is usual for a cursor."""
        sent = dict(parse_qsl(self.response.url.partition("?")[2])).values()
        fields = _paths(self.body) if paging.field else self._facts.items()
        for path in (path for path, value in fields if value and str(value) not in sent):
            word = _word(path)
            is_near = paging.field and difflib.get_close_matches(_word(paging.field), [word], 1, 0.8)
            # A service that gives links may show its cursors on the last page too.
            is_usual = _NAMES_NEXT.fullmatch(word) or (
                _IS_CURSOR.fullmatch(word) and (isinstance(paging, Cursor) or not paging.field)
            )
            if (is_near or is_usual) and not self.says_last:
                return path
        return None

    def next_link(self, field: str | None) -> str | None:
        if field:
            return str(dig(self.body, field) or "") or None
        for target, attributes in _LINK.findall(self.response.headers.get("Link", "")):
            if _REL_NEXT.search(attributes):
                return str(target)
        for link in (dig(self.body, envelope + name) for envelope in _ENVELOPES for name in _USUAL_LINKS):
            if isinstance(link, str) and link.startswith(("http://", "https://", "/", "?")):
                return link
        return None


def _word(name: str) -> str:
    return re.sub("^x-|[^a-z]", "", name.lower().rpartition(".")[2])


def _paths(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values that lie in no list, each with its dotted path."""
    for name, each in value.items() if isinstance(value, dict) else ():
        if isinstance(each, dict):
            yield from _paths(each, f"{prefix}{name}.")
        elif not isinstance(each, list):
            yield prefix + name, each
