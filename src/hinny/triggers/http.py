"""Fires for each HTTP request."""

from __future__ import annotations

import hmac
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from logging import INFO, WARNING
from pathlib import Path
from secrets import token_urlsafe
from urllib.parse import urlsplit

from hinny.engine import POLL, Notes, Settings, locate_home
from hinny.front.triggers import Endpoint
from hinny.masking import secrets
from hinny.model.errors import Misconfigured, StoreError
from hinny.model.hosts import is_local
from hinny.triggers import ports
from hinny.triggers.base import STANDBY_WAIT, Trigger
from hinny.triggers.firing import PASSING, Firing
from hinny.triggers.requests import LATER, HttpRequest, Refused, Reply, Route

TOKEN_VARIABLE = "HINNY_LISTEN_TOKEN"
TOKEN_FILE = "listen-token"
#: Seconds for which a request waits for room.
_PATIENCE = 10.0


class HttpTrigger(Trigger):
    """A request that repeats the Idempotency-Key and body of an earlier one gets the earlier instances."""

    # Each machine listens on its own port. The lease only shows that one of them does.
    exclusive = False
    most_underway = 16

    def __init__(
        self,
        owner: str,
        endpoint: Endpoint,
        fire: Callable[[Firing[HttpRequest]], Reply],
        settings: Settings,
    ) -> None:
        path = "/" + endpoint.path.lstrip("/")
        super().__init__(owner, f"{' '.join(endpoint.methods) or 'HTTP'} {path}", settings)
        self._endpoint, self._fire = endpoint, fire
        self._route = Route(path, tuple(method.upper() for method in endpoint.methods), self._answer)
        self._address = endpoint.host, endpoint.port
        ports.expect(self._address, self._route)
        self._held = ExitStack()
        #: Where it listens, once it does.
        self.url: str | None = None
        self._token = ""
        #: The requests being answered, each with its id if it has one.
        self._open: list[str | None] = []
        self._lock = threading.Lock()

    @property
    def is_ready(self) -> bool:
        return self.url is not None or not self.is_working

    def step(self) -> float:
        lease = self.lease = self.lease or self._held.enter_context(self.notes.lease(f"trigger {self.key}"))
        if self.url is None:
            host, about_token = self._endpoint.host, self._find_token()
            try:
                port = ports.open_route(self._address, self._route)
            except Misconfigured:
                if not lease.is_held():
                    raise
                if self.is_working:
                    self.say(INFO, "Another process has its port, so this one stands by.")
                self.is_working = False
                return STANDBY_WAIT
            self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}{self._route.path}"
            self.is_working, is_open_to_all = True, not self._token and not is_local(host)
            self.say(WARNING if is_open_to_all else INFO, f"Listening at {self.url}. {about_token}")
        if not lease.is_held():
            lease.acquire()
        return 1

    def close(self) -> None:
        if self.url:
            self.url = None
            ports.close_route(self._address, self._route)
            while self._open:
                time.sleep(POLL)
        self.lease = None
        self._held.close()

    def _find_token(self) -> str:
        given, path = self._endpoint.token, Path(locate_home(self.settings.home), TOKEN_FILE)
        if given is False:
            return "It asks for no token."
        if given:
            token, where = given, "It asks for its token."
        elif token := os.environ.get(TOKEN_VARIABLE, "").strip():
            where = f"It asks for the token in ${TOKEN_VARIABLE}."
        else:
            token, where = self._kept_token(path), f"It asks for the token in {path}"
        self._token = token.strip()
        secrets.register(self._token)
        return where

    def _kept_token(self, path: Path) -> str:
        if "://" in locate_home(self.settings.home):
            raise Misconfigured(
                f"This home has no folder to keep a token in. Set ${TOKEN_VARIABLE}, or pass token=."
            )
        with Notes(self.settings.home, "").lease(TOKEN_FILE) as lease:
            if not lease.acquire(10):
                raise Misconfigured(f"Another process is making {path}.")
            path.touch(0o600)
            if not path.read_text().strip():
                path.write_text(token_urlsafe(32) + "\n")
            return path.read_text()

    def _check_caller(self, request: HttpRequest) -> None:
        if self._token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refused(
                    401, "Send the token as Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
                )
        elif is_local(self._endpoint.host):
            # Any page that is open in a browser on this machine can reach loopback.
            origin = request.headers.get("Origin")
            is_foreign = origin is not None and not is_local(urlsplit(origin).hostname)
            if is_foreign or request.headers.get("Sec-Fetch-Site") == "cross-site":
                raise Refused(403, "A page from another site may not call this endpoint.")

    @contextmanager
    def _turn(self, request_id: str | None) -> Iterator[None]:
        deadline = time.monotonic() + _PATIENCE
        while True:
            with self._lock:
                if self.is_stopping or time.monotonic() > deadline:
                    why = "is stopping" if self.is_stopping else "has too many instances under way"
                    raise Refused(503, f"The server {why}, so nothing was stored. Send it again.", LATER)
                has_room = len(self.underway) + len(self._open) < self.most_underway
                if has_room and (request_id is None or request_id not in self._open):
                    self._open.append(request_id)
                    break
            time.sleep(POLL)
        try:
            yield
        finally:
            with self._lock:
                self._open.remove(request_id)

    def _answer(self, request: HttpRequest, read_body: Callable[[int], bytes]) -> Reply:
        self._check_caller(request)
        request = replace(request, body=read_body(self._endpoint.max_bytes))
        key = request.headers.get("Idempotency-Key")
        request_id = (
            f"{key} {request.path}?{request.query} {sha256(request.body).hexdigest()}" if key else None
        )
        with self._turn(request_id):
            firing = self.firing(request, request_id)
            try:
                reply = self._fire(firing)
                if firing.cut_short:
                    raise firing.cut_short
            except Exception as error:
                self.report(error, "A request failed.")
                self.note(f"request-{self.id}", f"Its last request ({self.what}) was not taken.", error)
                if isinstance(error, PASSING):
                    raise Refused(503, "The request cannot be taken now. Send it again.", LATER) from None
                raise Refused(500, "The request failed. The server's log says why.") from None
            if reply.status < 400:
                with suppress(StoreError):
                    self.reports.clear(f"request-{self.id}")
        return reply
