"""What a service answered, and the errors that an answer can be."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from hinny.connectors.encoding import decode_json
from hinny.connectors.http.urls import shown
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, HinnyError, Unavailable


def dig(value: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path. A key may hold dots, as "@odata.nextLink" does, or be a list's index."""
    if isinstance(value, dict) and path in value:
        return value[path]
    first, dot, rest = path.partition(".")
    try:
        inner = value[int(first)] if isinstance(value, list) else value[first]
    except (LookupError, TypeError, ValueError):
        return default
    return dig(inner, rest, default) if dot else inner


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    #: Looked up whatever their case.
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    method: str = "GET"
    url: str = field(default="", repr=False)
    reason: str = ""

    @property
    def text(self) -> str:
        header = Message()
        header["Content-Type"] = self.headers.get("Content-Type", "")
        return self.body.decode(header.get_content_charset("utf-8"))

    def json(self, *, decimals: bool = False) -> Any:
        """The parsed body, or None if it is empty."""
        if not self.body:
            return None
        try:
            return decode_json(self.body, decimals=decimals)
        except (ValueError, ArithmeticError, RecursionError):
            raise StatusError(f"{self.summary()}, which is not JSON.", self) from None

    @property
    def retry_after(self) -> float | None:
        """The seconds that the Retry-After header asks for, in either of its forms."""
        value = self.headers.get("Retry-After", "").strip()
        if value.isascii() and value.replace(".", "", 1).isdigit():
            return float(value)
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else None

    def summary(self) -> str:
        excerpt = " ".join(scrub(self.body[:8000].decode(errors="replace")).split())[:300]
        status = f"{self.status} {self.reason}".strip()
        return f"{self.method} {shown(self.url)} answered {status}" + (f": {excerpt}" if excerpt else "")


class StatusError(HinnyError):
    """The answer fails this record. `Retry` repeats the call, unless the error is a `Rejected`."""

    def __init__(
        self,
        message: str,
        response: Response | None = None,
        *,
        maybe_outage: bool = False,
        maybe_sent: bool = False,
    ) -> None:
        super().__init__(message)
        self.response = response
        self.status = response.status if response else None
        self.retry_after = response.retry_after if response else None
        #: The service may be at fault, so the record fails only if the step's other calls succeed.
        self.maybe_outage = maybe_outage
        #: The request may have taken effect.
        self.maybe_sent = maybe_sent


class Rejected(StatusError, BadRecord):
    """The service refused this request, and would do so again."""


class NotFound(Rejected):
    """A 404 or 410."""


class ServerError(StatusError):
    """The service failed on this request."""


class NoAnswer(ServerError, Unavailable):
    """The request was sent, but the connection broke or the time ran out."""
