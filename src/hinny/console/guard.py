"""Lets a request in only from this machine's own address, with the token.

The token travels in each link and not in a cookie, since a browser sends cookies to every port of a host.
"""

from __future__ import annotations

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hinny.console.rendering import CONTENT_POLICY

TOKEN_VARIABLE = "HINNY_CONSOLE_TOKEN"

# Any port, since a tunnel may change it.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)
_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, application: ASGIApp, token: str) -> None:
        self._application, self._token = application, token.encode()

    def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("The console answers only as 127.0.0.1 or localhost.\n", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The console answers only its own pages.\n", 403)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = request.query_params.get("token", bearer).encode(errors="replace")
        if request.scope["path"] != "/healthz" and not hmac.compare_digest(given, self._token):
            advice = "Open the address that the console printed when it started, with its token.\n"
            return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self._application)(scope, receive, send_with_headers)
