"""One call to the REST API, under a session that all threads share."""

from __future__ import annotations

import json
import math
import threading
import time
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any

from hinny.connectors.http.response import Response
from hinny.connectors.http.transport import Transport
from hinny.connectors.network import MaybeOutage, blaming_no_record, patiently
from hinny.connectors.salesforce.errors import call_error
from hinny.connectors.salesforce.login import Login, Session
from hinny.model.errors import Misconfigured, Unavailable

# A firewall may forget a connection that is idle for longer, and tell neither end.
_TRUSTED_SECONDS = 60.0


def number(text: str) -> Decimal:
    """Salesforce writes ten million as 1.0E7."""
    return Decimal(f"{Decimal(text):f}") if "E" in text or "e" in text else Decimal(text)


def parsed(response: Response) -> Any:
    try:
        return json.loads(response.body, parse_float=number) if response.body else None
    except ValueError:
        message = f"{response.summary()}, which is not JSON."
        raise MaybeOutage(message, maybe_sent=response.method != "GET") from None


class Api:
    def __init__(
        self, login: Login, transport: Transport, version: str, assignment_rules: bool | str
    ) -> None:
        self.login, self.transport, self.assignment_rules = login, transport, assignment_rules
        self._base = f"/services/data/v{version}/"
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._last_answer = -math.inf
        self._descriptions: dict[str, dict[str, Any]] = {}

    def send(
        self, method: str, path: str, body: bytes | None = None, content_type: str = "application/json"
    ) -> Response:
        """`path` lies under the version's root, unless it starts with a slash. Raises unless 2xx."""
        path = path if path.startswith("/") else self._base + path
        # Left to itself, REST would run the rules, and so give each Case and Lead a new owner.
        rules = self.assignment_rules
        assign = rules if isinstance(rules, str) else str(rules).upper()
        headers = {} if body is None else {"content-type": content_type, "sforce-auto-assign": assign}
        session = self.session()
        response = self._exchange(session, method, path, headers, body)
        if response.status == 401:
            response = self._exchange(self._renew(session), method, path, headers, body)
        if not 200 <= response.status < 300:
            raise call_error(response)
        return response

    def get(self, path: str, patience: float = 0) -> Any:
        return patiently(lambda: parsed(self.send("GET", path)), patience)

    def session(self) -> Session:
        return self._session or self._renew(None)

    def now(self) -> datetime:
        """The org's own time, from the list of versions, which costs none of the quota."""
        with blaming_no_record():
            response = self._exchange(self.session(), "GET", "/services/data/", {}, None)
            if response.status >= 500:
                raise call_error(response)
        try:
            return parsedate_to_datetime(response.headers.get("Date", "")).astimezone(UTC)
        except ValueError:
            return datetime.now(UTC)

    def check_reachable(self) -> None:
        """Raises `Unavailable` in an outage, which a call that cannot be repeated must not be sent into."""
        if time.monotonic() - self._last_answer > _TRUSTED_SECONDS:
            self.now()

    def describe(self, object: str, patience: float = 0) -> dict[str, Any]:
        if object.lower() not in self._descriptions:
            self._descriptions[object.lower()] = self.get(f"sobjects/{object}/describe", patience)
        return self._descriptions[object.lower()]

    def field_type(self, object: str, path: str, patience: float) -> str:
        """The type of a field such as "Account.Name"."""
        name, dot, rest = path.lower().partition(".")
        for field in self.describe(object, patience)["fields"]:
            if not dot and field["name"].lower() == name:
                return str(field["type"])
            if dot and (field.get("relationshipName") or "").lower() == name:
                # A lookup to one of several objects gives only the fields that they share.
                parent = field["referenceTo"][0] if len(field["referenceTo"]) == 1 else "Name"
                return self.field_type(parent, rest, patience)
        raise Misconfigured(f"{object} has no field {path} that this user may read.")

    def _exchange(
        self, session: Session, method: str, path: str, headers: dict[str, str], body: bytes | None
    ) -> Response:
        headers = {**headers, "authorization": session.authorization}
        try:
            response = self.transport.send(method, session.origin + path, headers, body)
        except Unavailable as outage:
            outage.maybe_sent &= method != "GET"
            self._last_answer = -math.inf
            raise
        self._last_answer = time.monotonic() if response.status < 500 else -math.inf
        return response

    def _renew(self, expired: Session | None) -> Session:
        with self._lock, blaming_no_record():
            if self._session is None or self._session is expired:
                self._session = self.login.session(self.transport)
            return self._session
