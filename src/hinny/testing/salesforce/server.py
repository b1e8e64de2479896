"""The server: routes, sessions, the quota, and the faults that a test can ask for."""

from __future__ import annotations

import gzip
import re
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from hinny.connectors.salesforce import Client
from hinny.testing.salesforce.bulk import Bulk
from hinny.testing.salesforce.logins import (
    CLIENT_ID,
    CLIENT_SECRET,
    PASSWORD,
    SECURITY_TOKEN,
    USERNAME,
    Logins,
)
from hinny.testing.salesforce.org import Org
from hinny.testing.salesforce.rest import Rest
from hinny.testing.salesforce.schema import Field
from hinny.testing.salesforce.wire import ApiError, Reply, Request, json_reply, not_found

_MAX_BODY = 150 * 2**20
_MAX_URI = 16_384
_VERSIONS = range(47, 68)


class Server:
    """An empty org with Account, Contact, Lead and Case. It serves from its creation until `stop`."""

    client_id, client_secret = CLIENT_ID, CLIENT_SECRET
    username, password, security_token = USERNAME, PASSWORD, SECURITY_TOKEN

    def __init__(
        self, port: int = 0, *, daily_limit: int = 100_000, page_size: int = 2000, sandbox: bool = False
    ) -> None:
        self._http = _Listener(port, self._answer, lambda: self._org.clock())
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.soap_url = f"{self.url}/services/Soap/u/64.0"
        #: API calls are refused once `calls` adds up to this.
        self.daily_limit = daily_limit
        #: The API calls served, by kind: "query", "collections", "sobjects", "bulk" and "limits".
        self.calls: Counter[str] = Counter()
        self._lock = threading.RLock()
        self._faults: deque[ApiError | None] = deque()
        self._org, self._logins = Org(), Logins(self.url, sandbox=sandbox)
        rest, bulk = Rest(self._org), Bulk(self._org)
        rest.page_size, bulk.page_size = page_size, page_size * 25
        self._routes: list[tuple[str, str, str, Callable[..., Reply]]] = [
            ("collections", "POST PATCH", r"composite/sobjects", rest.save_collection),
            ("collections", "PATCH", r"composite/sobjects/(\w+)/(\w+)", rest.save_collection),
            ("collections", "DELETE", r"composite/sobjects", rest.delete_collection),
            ("query", "GET", r"(query|queryAll)(?:/([^/]+))?", rest.query),
            ("sobjects", "GET", r"sobjects/(\w+)/describe", rest.describe),
            ("sobjects", "POST", r"sobjects/(\w+)", rest.create_one),
            ("sobjects", "GET PATCH DELETE", r"sobjects/(\w+)(?:/(\w+))?/([^/]+)", rest.one),
            ("bulk", "POST", r"jobs/(ingest|query)", bulk.create),
            ("bulk", "GET PATCH DELETE", r"jobs/(ingest|query)/(\w+)", bulk.job),
            ("bulk", "PUT", r"jobs/ingest/(\w+)/batches", bulk.upload),
            ("bulk", "GET", r"jobs/ingest/(\w+)/(\w+Results|unprocessed[Rr]ecords)", bulk.ingest_results),
            ("bulk", "GET", r"jobs/query/(\w+)/results", bulk.query_results),
            ("limits", "GET", r"limits", self._limits),
        ]
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._http.stop()

    def client(self, **options: Any) -> Client:
        """A hinny client that signs in to this server."""
        return Client(self.url, client_id=self.client_id, client_secret=self.client_secret, **options)

    @property
    def environment(self) -> dict[str, str]:
        """The address and the credentials, as variables for a job in another process."""
        names = ("url", "client_id", "client_secret", "username", "password", "security_token")
        return {f"SALESFORCE_{name.upper()}": getattr(self, name) for name in names}

    @property
    def logins(self) -> int:
        return self._logins.granted

    def define(self, object: str, **fields: Field | str) -> None:
        """Adds an object, or fields to one. A field is a `Field`, or just its type."""
        with self._lock:
            self._org.define(object, {k: Field(v) if isinstance(v, str) else v for k, v in fields.items()})

    def add_external_id(self, object: str, field: str, type: str = "string") -> None:
        self.define(object, **{field: Field(type, external_id=True, unique=True)})

    def add_rule(self, object: str, rule: Callable[[dict[str, Any]], str | None]) -> None:
        """A validation rule: it is given the record as it would be saved, and returns a complaint or None."""
        self._org.table(object).rules.append(rule)

    def add_assignment_rule(self, object: str, **values: Any) -> None:
        """Sets these fields of each record that is saved with assignment rules on."""
        table = self._org.table(object)
        table.assignment = self._org.parse(table, values)

    def trust_jwt(self, pem: bytes) -> None:
        """Accepts JWT logins that this certificate or public key verifies."""
        self._logins.trust(pem)

    def insert(self, object: str, records: Iterable[Mapping[str, Any]]) -> list[str]:
        """Adds records without an API call, and returns their ids. They may set LastModifiedDate."""
        with self._lock:
            return self._org.seed("insert", object, records)

    def update(self, object: str, records: Iterable[Mapping[str, Any]]) -> None:
        with self._lock:
            self._org.seed("update", object, records)

    def records(self, object: str) -> list[dict[str, Any]]:
        """All the live records, oldest first, with their values as the API gives them."""
        with self._lock:
            table = self._org.table(object)
            return [table.shown(row) for row in table.rows.values() if not row["IsDeleted"]]

    def set_time(self, now: datetime) -> None:
        """Stops the clock that stamps records and answers at this moment."""
        self._org.clock = lambda: now

    def expire_sessions(self) -> None:
        self._logins.sessions.clear()

    def lock_rows(self, count: int) -> None:
        """The next `count` rows to be written fail with UNABLE_TO_LOCK_ROW."""
        self._org.locks = count

    def fail_next(
        self,
        status: int = 503,
        code: str = "SERVER_UNAVAILABLE",
        message: str = "Try later",
        *,
        times: int = 1,
    ) -> None:
        """The next API calls are refused, and change nothing."""
        self._faults.extend([ApiError(code, message, status)] * times)

    def lose_next_reply(self) -> None:
        """The next API call takes effect, but its connection is closed before the answer."""
        self._faults.append(None)

    def _answer(self, request: Request) -> Reply | None:
        with self._lock:
            if request.path == "/services/oauth2/token":
                return self._logins.oauth(request)
            if soap := re.fullmatch(r"/services/Soap/u/(\d\d)\.0/?", request.path):
                return self._logins.soap(request, int(soap[1]))
            if request.path.rstrip("/") == "/services/data":
                return json_reply([{"version": f"{n}.0", "url": f"/services/data/v{n}.0"} for n in _VERSIONS])
            lost = False
            try:
                kind, handler, arguments = self._route(request)
                self._admit(request)
                if self._faults:
                    if fault := self._faults.popleft():
                        return fault.reply()
                    lost = True
                self.calls[kind] += 1
                reply = handler(request, *arguments)
            except ApiError as error:
                reply = error.reply()
            reply.headers["Sforce-Limit-Info"] = f"api-usage={self.calls.total()}/{self.daily_limit}"
            return None if lost else reply

    def _route(self, request: Request) -> tuple[str, Callable[..., Reply], list[str | None]]:
        versioned = re.fullmatch(r"(/services/data/v(\d\d)\.0)/(.*?)/?", request.path)
        if not versioned or int(versioned[2]) not in _VERSIONS:
            raise not_found()
        error = not_found()
        for kind, methods, pattern, handler in self._routes:
            if match := re.fullmatch(pattern, versioned[3]):
                if request.method in methods.split():
                    return kind, handler, [versioned[1], *(each and unquote(each) for each in match.groups())]
                error = ApiError("METHOD_NOT_ALLOWED", f"HTTP Method '{request.method}' not allowed.", 405)
        raise error

    def _admit(self, request: Request) -> None:
        scheme, _, session = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or session not in self._logins.sessions:
            raise ApiError("INVALID_SESSION_ID", "Session expired or invalid", 401)
        if self.calls.total() >= self.daily_limit:
            raise ApiError("REQUEST_LIMIT_EXCEEDED", "TotalRequests Limit exceeded.", 403)

    def _limits(self, request: Request, base: str) -> Reply:
        remaining = self.daily_limit - self.calls.total()
        return json_reply({"DailyApiRequests": {"Max": self.daily_limit, "Remaining": remaining}})


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(
        self, port: int, answer: Callable[[Request], Reply | None], clock: Callable[[], datetime]
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.clock = answer, clock
        self.connections: set[socket.socket] = set()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def serve(self) -> None:
        try:
            body = self._body()
        except ValueError:
            return self.send_error(400)
        if body is None or len(self.path) > _MAX_URI:
            return self.send_error(413 if body is None else 414)
        path, _, query = self.path.partition("?")
        reply = self.server.answer(Request(self.command, path, dict(parse_qsl(query)), self.headers, body))
        if reply is None:
            self.close_connection = True
            return None
        if reply.content_type == "text/csv" and "gzip" in self.headers.get("Accept-Encoding", ""):
            reply.body, reply.headers["Content-Encoding"] = gzip.compress(reply.body, 1), "gzip"
        self.send_response(reply.status)
        headers = {
            "Content-Type": reply.content_type,
            "Content-Length": str(len(reply.body)),
            **reply.headers,
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)
        return None

    def _body(self) -> bytes | None:
        """None if it is too large."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            length = int(self.headers.get("Content-Length", "0"))
            return self.rfile.read(length) if 0 <= length <= _MAX_BODY else None
        body = bytearray()
        while True:
            length = int(self.rfile.readline(100).partition(b";")[0], 16)
            if not 0 <= length <= _MAX_BODY - len(body):
                return None
            body += self.rfile.read(length + 2)[:length]
            if not length:
                return bytes(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def date_time_string(self, timestamp: float | None = None) -> str:
        return super().date_time_string(self.server.clock().timestamp())

    def log_message(self, format: str, *args: Any) -> None:
        pass
