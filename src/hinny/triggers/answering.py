"""Finds a request's route, and has that answer it on a thread."""

from __future__ import annotations

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.message import Message
from urllib.parse import unquote

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from hinny.triggers import web_server
from hinny.triggers.requests import LATER, HttpRequest, Refused, Reply, Route

_MOST_DRAINED = 256 * 2**20
_OURS_TO_SET = ("content-length", "connection", "transfer-encoding")


class _Body:
    def __init__(self, request: Request) -> None:
        self._headers, self._pieces = request.headers, request.stream()

    async def _next(self, patience: float) -> bytes:
        try:
            return await asyncio.wait_for(anext(self._pieces, b""), patience)
        except (TimeoutError, ClientDisconnect):
            raise Refused(400, "The body ended early, so nothing was stored.") from None

    async def read(self, limit: int) -> bytes:
        body, announced = bytearray(), int(self._headers.get("content-length", 0))
        while max(announced, len(body)) <= limit:
            if not (piece := await self._next(web_server.TIMEOUT)):
                return bytes(body)
            body += piece
        raise Refused(413, f"The body is larger than {limit:,} bytes, which is the limit. Send it in parts.")

    async def drain(self) -> None:
        """A caller that is still sending sees an answer only if what it sends is read."""
        left = _MOST_DRAINED
        with suppress(Refused):
            while left > 0 and (piece := await self._next(1)):
                left -= len(piece)


class Endpoints:
    """The application of one port."""

    def __init__(self, routes: list[Route]) -> None:
        self._routes, self._threads = routes, ThreadPoolExecutor(web_server.MOST_CONNECTIONS, "hinny-request")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, loop = _Body(request := Request(scope, receive)), asyncio.get_running_loop()

        def read(limit: int) -> bytes:
            return asyncio.run_coroutine_threadsafe(body.read(limit), loop).result()

        try:
            route, given = self._find(request)
            reply = await loop.run_in_executor(self._threads, route.answer, given, read)
        except Refused as refusal:
            reply = refusal.reply
        if any(re.search(r"[\r\n\0]", text) for text in (*reply.headers, *reply.headers.values())):
            reply = Reply.json(500, {"error": "A header of the answer holds a line break."})
        content = b"" if reply.status in (204, 304) else reply.body
        headers = {name: value for name, value in reply.headers.items() if name.lower() not in _OURS_TO_SET}
        headers |= {"Content-Length": str(len(content)), "Connection": "close"}
        encoded = [(name.encode(), value.strip().encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
        await send({"type": "http.response.body", "body": content, "more_body": True})
        await body.drain()
        await send({"type": "http.response.body"})

    def _find(self, request: Request) -> tuple[Route, HttpRequest]:
        scope = request.scope
        segments = [unquote(each) for each in scope["raw_path"].split(b"/") if each]
        routes = sorted(self._routes, key=lambda route: (route.vagueness(), not route.is_open))
        matches = [(route, found) for route in routes if (found := route.match(segments)) is not None]
        if not matches:
            raise Refused(404, "Nothing listens at this path.")
        for route, found in matches:
            if route.methods and request.method not in route.methods:
                continue
            if not route.is_open:
                raise Refused(503, "The server is starting or stopping. Send it again.", LATER)
            headers = Message()
            for name, value in request.headers.items():
                headers[name] = value
            return route, HttpRequest(
                method=request.method,
                path=scope["path"],
                query=scope["query_string"].decode("latin-1"),
                headers=headers,
                path_params=found,
                remote_address=request.client.host if request.client else "",
            )
        allowed = ", ".join(method for route, _ in matches for method in route.methods)
        raise Refused(405, f"This path takes {allowed}.", {"Allow": allowed})
