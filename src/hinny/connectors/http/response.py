"""What a service answered, and the errors that an answer can be."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, HinnyError


def shown(url: str) -> str:
    """A URL for messages. Its query is left out, since keys and signatures travel there."""
    return scrub(url.partition("?")[0])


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
            return json.loads(self.body, parse_float=Decimal) if decimals else json.loads(self.body)
        except (ValueError, RecursionError):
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

    def __init__(self, message: str, response: Response | None = None) -> None:
        super().__init__(message)
        self.response = response
        self.status = response.status if response else None


class Rejected(StatusError, BadRecord):
    """The service refused this request, and would do so again."""


class NotFound(Rejected):
    """A 404 or 410."""


class ServerError(StatusError):
    """The service keeps failing on this request, while it serves others."""
