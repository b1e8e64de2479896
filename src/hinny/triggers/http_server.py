"""A small HTTP server, which the endpoints on one host and port share."""

from __future__ import annotations

import json
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from hinny.model.errors import Misconfigured, UsageError

log = logging.getLogger("hinny")
#: Seconds for which a caller may say nothing.
TIMEOUT = 30
MOST_CONNECTIONS = 128
_PIECE = 2**16
# A caller that is still sending sees an answer only if what it sends is read.
_MOST_DRAINED = 256 * 2**20


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    method: str
    #: Decoded, and without the query.
    path: str
    #: As it was sent, without the "?".
    query: str
    #: Looked up in any letter case.
    headers: Message = field(repr=False)
    #: What each {name} in the endpoint's path stood for.
    path_params: Mapping[str, str]
    remote_address: str
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    reason: str | None = None

    @staticmethod
    def json(status: int, value: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> Reply:
        body = json.dumps(value).encode() + b"\n"
        return Reply(status, body, {"Content-Type": "application/json", **(headers or {})})


class Refused(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.reply = Reply.json(status, {"error": message}, headers)


@dataclass(frozen=True)
class Route:
    path: str
    methods: tuple[str, ...]
    #: Gets the request without its body, and the function that reads the body up to a size.
    answer: Callable[[HttpRequest, Callable[[int], bytes]], Reply]

    @property
    def parts(self) -> list[str]:
        return [part for part in self.path.split("/") if part]

    def match(self, segments: list[str]) -> dict[str, str] | None:
        parts, found = self.parts, {}
        if parts[-1:] == ["*"]:
            parts, segments = parts[:-1], segments[: len(parts) - 1]
        if len(parts) != len(segments):
            return None
        for part, segment in zip(parts, segments, strict=True):
            if part.startswith("{") and part.endswith("}"):
                found[part[1:-1]] = segment
            elif part not in ("*", segment):
                return None
        return found

    def vagueness(self) -> list[int]:
        return [2 if part == "*" else part.startswith("{") for part in self.parts]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = TIMEOUT
    server: Server

    def version_string(self) -> str:
        return "hinny"

    def log_message(self, format: str, *args: Any) -> None:
        """The request line may hold a secret."""

    def handle_expect_100(self) -> bool:
        """Put off until the body is wanted."""
        return True

    def _serve(self) -> None:
        self._has_read = False
        try:
            reply = self._answer()
        except Refused as refusal:
            reply = refusal.reply
        if any(
            re.search(r"[\r\n\0]", text)
            for text in (*reply.headers, *reply.headers.values(), reply.reason or "")
        ):
            reply = Reply.json(500, {"error": "A header of the answer holds a line break."})
        self.send_response(reply.status, reply.reason)
        for name, value in reply.headers.items():
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                self.send_header(name, value.encode().decode("latin-1"))
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)
        if not self._has_read:
            self._drain()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _drain(self) -> None:
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(1)
        for _ in range(_MOST_DRAINED // _PIECE):
            if not self.rfile.read(_PIECE):
                return

    def _answer(self) -> Reply:
        path, _, query = self.path.partition("?")
        segments = [unquote(each) for each in path.split("/") if each]
        matches = [
            (route, found) for route in self.server.routes if (found := route.match(segments)) is not None
        ]
        if not matches:
            raise Refused(404, "Nothing listens at this path.")
        for route, found in matches:
            if not route.methods or self.command in route.methods:
                request = HttpRequest(
                    method=self.command,
                    path=unquote(path),
                    query=query,
                    headers=self.headers,
                    path_params=found,
                    remote_address=self.client_address[0],
                )
                return route.answer(request, self._read_body)
        allowed = ", ".join(method for route, _ in matches for method in route.methods)
        raise Refused(405, f"This path takes {allowed}.", {"Allow": allowed})

    def _read_body(self, limit: int) -> bytes:
        too_large = Refused(
            413, f"The body is larger than {limit:,} bytes, which is the limit. Send it in parts."
        )
        is_chunked = self.headers.get("Transfer-Encoding", "").lower() == "chunked"
        size = 0 if is_chunked else _size(self.headers.get("Content-Length", "0"), 10)
        if size > limit:
            raise too_large
        if self.headers.get("Expect", "").lower() == "100-continue":
            super().handle_expect_100()
        body = bytearray(self._exactly(size))
        while is_chunked and (
            size := _size(self.rfile.readline(1000).partition(b";")[0].decode("latin-1"), 16)
        ):
            if len(body) + size > limit:
                raise too_large
            body += self._exactly(size + 2)[:size]
        self._has_read = not is_chunked
        return bytes(body)

    def _exactly(self, size: int) -> bytes:
        if len(data := self.rfile.read(size)) < size:
            raise Refused(400, "The body ended early, so nothing was stored.")
        return data


def _size(text: str, base: int) -> int:
    with suppress(ValueError):
        if (size := int(text, base)) >= 0:
            return size
    raise Refused(400, "The body's length cannot be read, so nothing was stored.")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes: list[Route] = []
        self._connections = threading.BoundedSemaphore(MOST_CONNECTIONS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(timeout=1)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # The caller has gone.
                super().finish_request(request, client_address)
        finally:
            self._connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("A request could not be answered.")


_servers: dict[tuple[str, int], Server] = {}
_lock = threading.Lock()


def attach(host: str, port: int, route: Route) -> int:
    """Returns the port, which the system chooses if it is given as 0."""
    with _lock:
        server = _servers.get((host, port))
        if server is None:
            try:
                server = _servers[host, port] = Server(host, port)
            except OSError as error:
                raise Misconfigured(
                    f"Port {port} on {host} cannot be listened at: {error.strerror}."
                ) from None
            threading.Thread(target=server.serve_forever, args=(0.1,), name="hinny-http", daemon=True).start()
        for other in server.routes:
            shared = not (route.methods and other.methods) or set(route.methods) & set(other.methods)
            if shared and other.parts == route.parts:
                raise UsageError(f"Another trigger already listens at {route.path} on port {port}.")
        server.routes = sorted([*server.routes, route], key=Route.vagueness)
        return int(server.server_address[1])


def detach(host: str, port: int, route: Route) -> None:
    with _lock:
        server = _servers[host, port]
        server.routes = [each for each in server.routes if each is not route]
        if not server.routes:
            del _servers[host, port]
            server.shutdown()
            server.server_close()
