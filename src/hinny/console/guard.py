"""Lets in a script that has the token, and a browser that has signed in with it.

The cookie holds a time and its signature, so that any replica with the token knows it, and it does not give
the token away.
"""

from __future__ import annotations

import hmac
import time
from urllib.parse import parse_qsl, quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hinny.console import rendering
from hinny.console.probes import PROBES
from hinny.console.site import Site

#: Seconds.
SESSION = 7 * 86400
_LONGEST_SIGN_IN = 20_000
_HEADERS = {
    "Content-Security-Policy": f"{rendering.CONTENT_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), wanted.encode())


class Guard:
    def __init__(self, application: ASGIApp, token: str, site: Site) -> None:
        self._application, self._token, self._site = application, token, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # A proxy may take the prefix off, or leave it on.
        if f"{scope['path']}/".startswith(f"{self._site.prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._site.prefix) or "/"}
        answer = None if scope["path"] in PROBES else await self._own_answer(Request(scope, receive))
        await (answer or self._application)(scope, receive, send_with_headers)

    async def _own_answer(self, request: Request) -> Response | None:
        """None lets the request in."""
        host, query, path = request.headers.get("host", ""), request.query_params, request.scope["path"]
        if not self._site.answers_as(host):
            return PlainTextResponse("The console does not answer by this name. Give it with --url.\n", 403)
        if request.headers.get("origin") not in (None, f"http://{host}", *self._site.origins):
            return PlainTextResponse(
                "The console answers only its own pages. Give a proxy's with --url.\n", 403
            )
        if (request.method, path) == ("POST", "/sign-in"):
            return await self._take_form(request)
        is_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        rest = urlencode([pair for pair in query.multi_items() if pair[0] != "token"])
        page = quote(path) + "?" * bool(rest) + rest
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if _same(query.get("token", bearer), self._token) or self._is_signed_in(request):
            return self._sign_in(request, page) if is_page and "token" in query else None
        if is_page:
            return self._form(page, is_wrong="token" in query)
        advice = "Send the console's token as Authorization: Bearer TOKEN.\n"
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})

    def _form(self, page: str, *, is_wrong: bool) -> Response:
        form = rendering.render("sign_in.html", link=self._site.link, page=page, is_wrong=is_wrong)
        return HTMLResponse(form, 401, {"WWW-Authenticate": "Bearer"})

    async def _take_form(self, request: Request) -> Response:
        is_small = int(request.headers.get("content-length", _LONGEST_SIGN_IN)) < _LONGEST_SIGN_IN
        is_small &= "transfer-encoding" not in request.headers
        fields = dict(parse_qsl((await request.body()).decode("latin-1"))) if is_small else {}
        page = fields.get("page", "/")
        if _same(fields.get("token", ""), self._token):
            return self._sign_in(request, page)
        return self._form(page, is_wrong=True)

    # The cookie

    def _name(self, request: Request) -> str:
        """A browser keeps one cookie of a name for all ports, and a machine may have several consoles."""
        return "hinny" if self._site.origins else f"hinny-{request.headers['host'].rpartition(':')[2][:5]}"

    def _signed(self, ends: str) -> str:
        return f"{ends}.{hmac.new(self._token.encode(), f'session {ends}'.encode(), 'sha256').hexdigest()}"

    def _is_signed_in(self, request: Request) -> bool:
        cookie = request.cookies.get(self._name(request), "")
        ends = cookie.partition(".")[0]
        return _same(cookie, self._signed(ends)) and time.time() < int(ends)

    def _sign_in(self, request: Request, page: str) -> Response:
        # With one slash at its start, it cannot lead to another site.
        answer = RedirectResponse(f"{self._site.prefix}/{page.lstrip('/')}", 303)
        if "token" not in request.query_params or _same(request.query_params["token"], self._token):
            answer.set_cookie(
                self._name(request),
                self._signed(str(int(time.time() + SESSION))),
                max_age=SESSION,
                path=self._site.prefix or "/",
                secure=any(each.startswith("https:") for each in self._site.origins[:1]),
                httponly=True,
            )
        return answer
