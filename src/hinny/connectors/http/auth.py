"""Ways to sign in. A credential may be None until the first call, so that a job loads without it."""

from __future__ import annotations

import base64
import math
import threading
import time
from abc import ABC, abstractmethod
from urllib.parse import quote_plus

from hinny.connectors.http.response import StatusError, dig
from hinny.connectors.http.transport import Transport
from hinny.connectors.http.urls import encode_form, origin_of, shown
from hinny.connectors.network import blaming_no_record
from hinny.masking.secrets import register
from hinny.model.errors import Misconfigured, Unavailable, UsageError

FORM = "application/x-www-form-urlencoded"


def required(value: str | None, what: str) -> str:
    if not value:
        raise Misconfigured(f"{what} is empty. If it comes from an environment variable, set that.")
    return value


def _basic(user: str, password: str) -> str:
    encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
    register(encoded)
    return f"Basic {encoded}"


class Auth(ABC):
    @abstractmethod
    def header(self, transport: Transport) -> str:
        """The value of the Authorization header."""

    def renew(self, refused: str) -> bool:
        """Told that a header was answered with 401. Returns whether the next one may do better."""
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Bearer(Auth):
    def __init__(self, token: str | None) -> None:
        # A token read from a file usually ends in a line break.
        self._token = token and token.strip()
        register(self._token)

    def header(self, transport: Transport) -> str:
        return f"Bearer {required(self._token, 'The bearer token')}"


class Basic(Auth):
    def __init__(self, user: str | None, password: str | None) -> None:
        register(password)
        self._header = None if user is None or password is None else _basic(user, password)

    def header(self, transport: Transport) -> str:
        return required(self._header, "The user or the password")


class OAuth(Auth):
    """The client-credentials grant. One token serves all threads, and is renewed before it expires."""

    def __init__(
        self,
        token_url: str,
        client_id: str | None,
        client_secret: str | None,
        *,
        scope: str | None = None,
        audience: str | None = None,
        credentials_in: str = "header",
    ) -> None:
        origin_of(token_url)
        if credentials_in not in ("header", "body"):
            raise UsageError(f'credentials_in is "header" or "body", not {credentials_in!r}.')
        register(client_secret)
        self._url, self._id, self._secret = token_url, client_id, client_secret
        self._form = {"grant_type": "client_credentials", "scope": scope, "audience": audience}
        self._in_body = credentials_in == "body"
        self._lock = threading.Lock()
        self._current = ("", 0.0)

    def header(self, transport: Transport) -> str:
        header, good_until = self._current
        if time.monotonic() < good_until:
            return header
        with self._lock:
            if time.monotonic() >= self._current[1]:
                self._current = self._fetch(transport)
            return self._current[0]

    def renew(self, refused: str) -> bool:
        with self._lock:
            if self._current[0] == refused:
                self._current = ("", 0.0)
        return True

    def _fetch(self, transport: Transport) -> tuple[str, float]:
        client_id, secret = required(self._id, "client_id"), required(self._secret, "client_secret")
        form, headers = dict(self._form), {"content-type": FORM, "accept": "application/json"}
        if self._in_body:
            form.update(client_id=client_id, client_secret=secret)
        else:
            headers["authorization"] = _basic(quote_plus(client_id), quote_plus(secret))
        with blaming_no_record():
            response = transport.send("POST", self._url, headers, encode_form(form).encode())
        if response.status in (408, 429) or response.status >= 500:
            raise Unavailable(f"{response.summary()}.", retry_after=response.retry_after)
        if response.status != 200:
            raise Misconfigured(f"No token was granted. {response.summary()}")
        try:
            granted = response.json()
            token, lifetime = dig(granted, "access_token"), float(dig(granted, "expires_in") or math.inf)
        except (StatusError, TypeError, ValueError):
            token = None
        if not isinstance(token, str):
            raise Misconfigured(f"{shown(self._url)} did not answer with an OAuth token.")
        register(token)
        return f"Bearer {token}", time.monotonic() + max(lifetime - 60, lifetime / 2)
