"""What Salesforce made of a record, and whose fault a refused call is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hinny.connectors.http.response import Response, StatusError
from hinny.connectors.network import MaybeOutage
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, HinnyError, Misconfigured, Unavailable

# The quota is counted over a rolling day, so little of it comes back sooner.
_QUOTA_PAUSE = 900.0
_BUSY = ("SERVER_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED", "UNABLE_TO_LOCK_ROW")
QUOTAS = ("STORAGE_LIMIT_EXCEEDED", "REQUEST_LIMIT_EXCEEDED")


class Refused(BadRecord):
    """Salesforce refused a record or a query. `code` is its own, such as "REQUIRED_FIELD_MISSING"."""

    def __init__(self, code: str, message: str, fields: Sequence[str] = ()) -> None:
        super().__init__(code, message, tuple(fields))
        self.code, self.message, self.fields = code, message, tuple(fields)
        self.maybe_outage = code == "UNKNOWN_EXCEPTION"

    def __str__(self) -> str:
        unnamed = [field for field in self.fields if field not in self.message]
        return f"{self.code}: {self.message}" + (f" ({', '.join(unnamed)})" if unnamed else "")


class QuotaExhausted(Unavailable):
    """The org has used up its API calls for the day, or its storage."""

    def __init__(self, reason: object = "") -> None:
        super().__init__(reason, retry_after=_QUOTA_PAUSE)


class Outcome(NamedTuple):
    """What became of one record."""

    id: str | None = None
    created: bool = False
    error: HinnyError | None = None

    @property
    def success(self) -> bool:
        return self.error is None


def item_error(errors: list[dict[str, Any]]) -> Refused:
    first, *others = errors or [{}]
    more = "".join(f"; {each.get('statusCode')}: {each.get('message')}" for each in others)
    fields = [field for each in errors for field in each.get("fields") or ()]
    return Refused(first.get("statusCode", "UNKNOWN_EXCEPTION"), f"{first.get('message', '')}{more}", fields)


def is_lock(error: Refused) -> bool:
    """A trigger or a flow that meets a lock reports it under a code of its own."""
    is_wrapper = error.code in ("CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY", "CANNOT_EXECUTE_FLOW_TRIGGER")
    return "UNABLE_TO_LOCK_ROW" in (error.message if is_wrapper else error.code)


def call_error(response: Response) -> HinnyError:
    """The error for an answer outside 2xx."""
    status, (code, message) = response.status, _first_error(response)
    said = f"Salesforce answered {code}: {message}" if code else response.summary()
    if (code == "REQUEST_LIMIT_EXCEEDED" and "Concurrent" not in message) or code == "LIMIT_EXCEEDED":
        return QuotaExhausted(f"The org's quota is used up. {said}")
    if code in _BUSY or status in (408, 429, 503):
        return Unavailable(said, retry_after=response.retry_after)
    if status >= 500 or code == "QUERY_TIMEOUT":
        return MaybeOutage(said, retry_after=response.retry_after, maybe_sent=response.method != "GET")
    if status in (413, 414, 431):
        return Refused("REQUEST_TOO_LARGE", f"The request is too large for Salesforce ({status}).")
    return Refused(code, message) if status == 400 and code else Misconfigured(said)


def _first_error(response: Response) -> tuple[str, str]:
    try:
        first = response.json()[0]
        return str(first["errorCode"]), " ".join(scrub(str(first.get("message", ""))).split())
    except (StatusError, LookupError, TypeError):
        return "", ""
