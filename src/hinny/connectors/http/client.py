"""The client that steps call. It decides whether the record, the service or the job is at fault."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urldefrag, urljoin, urlsplit

from hinny.connectors.encoding import as_text, encode_json
from hinny.connectors.http.auth import FORM, Auth, Basic
from hinny.connectors.http.cache import Cache
from hinny.connectors.http.response import NotFound, Rejected, Response, ServerError, StatusError
from hinny.connectors.http.transport import MAX_RESPONSE_BYTES, Transport
from hinny.connectors.http.urls import encode_form, fill_path, origin_of, shown, with_query
from hinny.connectors.idempotency import next_key
from hinny.connectors.network import FilePath, note_write, patiently
from hinny.masking.secrets import is_secret_name, register
from hinny.model.call import Call, current_call
from hinny.model.durations import Duration, seconds
from hinny.model.errors import Misconfigured, Unavailable, UsageError
from hinny.model.step import LOAD
from hinny.model.values import fields_of

Values = Mapping[str, Any]

_READS = ("GET", "HEAD", "OPTIONS")
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 10
# Outside a step no engine waits out a Retry-After, so the client does, for this long in all.
_OWN_PATIENCE = 300.0


@dataclass(slots=True)
class _Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


class Client:
    """Calls one service. Define it once, beside the job: it connects on first use and is thread-safe."""

    def __init__(
        self,
        url: str,
        *,
        auth: Auth | None = None,
        headers: Values | None = None,
        params: Values | None = None,
        timeout: Duration = 30,
        cache: int = 0,
        cache_for: Duration = "10m",
        decimals: bool = False,
        fail_on: Collection[int] = (),
        idempotency_header: str | None = "Idempotency-Key",
        max_response_bytes: int = MAX_RESPONSE_BYTES,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
    ) -> None:
        if auth is not None and not isinstance(auth, Auth):
            raise UsageError("auth= takes http.Bearer(token), http.Basic(user, password) or http.OAuth(...).")
        if not isinstance(cache, int) or isinstance(cache, bool) or cache < 0:
            raise UsageError(f"cache={cache!r}: give the number of answers to keep, such as 10_000.")
        self._origin, parts = origin_of(url), urlsplit(url)
        if parts.username is not None:
            # A user without a password is an API key.
            register(parts.password or parts.username, unquote(parts.password or parts.username))
            auth = auth or Basic(unquote(parts.username), unquote(parts.password or ""))
        self.url = self._origin + (parts.path or "/")
        self.decimals = decimals
        self._auth = auth
        self._headers = {"accept": "application/json, */*;q=0.5", **_lowered(headers)}
        self._params: dict[str, Any] = {}
        for name, value in parse_qsl(parts.query, keep_blank_values=True):
            self._params.setdefault(name, []).append(value)
        self._params.update(params or {})
        register(*_credentials(self._headers, encode_form(self._params)))
        self._fail_on = frozenset(fail_on)
        self._idempotency_header = idempotency_header and idempotency_header.lower()
        self._cache = Cache(cache, seconds(cache_for, "cache_for")) if cache else None
        self._transport = Transport(
            timeout=seconds(timeout, "timeout"),
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            max_bytes=max_response_bytes,
        )
        self._has_succeeded = False
        self._paused_until = 0.0

    def __repr__(self) -> str:
        return f"http.Client({shown(self.url)!r})"

    def get(
        self, path: str = "", /, *, params: Values | None = None, headers: Values | None = None, **values: Any
    ) -> Any:
        """The parsed JSON at `path`, whose {placeholders} are filled from the keywords."""
        response = self.request("GET", path, path_params=values, params=params, headers=headers)
        return response.json(decimals=self.decimals)

    def post(self, path: str = "", /, json: Any = None, **options: Any) -> Any:
        return self._change("POST", path, json, options)

    def put(self, path: str = "", /, json: Any = None, **options: Any) -> Any:
        return self._change("PUT", path, json, options)

    def patch(self, path: str = "", /, json: Any = None, **options: Any) -> Any:
        return self._change("PATCH", path, json, options)

    def delete(self, path: str = "", /, json: Any = None, **options: Any) -> Any:
        return self._change("DELETE", path, json, options)

    def request(
        self,
        method: str,
        path: str = "",
        *,
        path_params: Values | None = None,
        params: Values | None = None,
        headers: Values | None = None,
        json: Any = None,
        form: Values | None = None,
        body: bytes | str | None = None,
        allow: Collection[int] = (),
        idempotency_key: str | None = None,
    ) -> Response:
        """Any request. A status outside 2xx raises, unless it is in `allow`."""
        method, own_headers = method.upper(), _lowered(headers)
        content = _content(json, form, body, own_headers)
        header = self._idempotency_header
        if header and method in ("POST", "PATCH") and header not in own_headers:
            own_headers.update(_lowered({header: idempotency_key or next_key()}))
        url = self.url_for(path, path_params or {}, params)
        request = _Request(method, url, own_headers, content)
        if call := current_call.get():
            return self._call_in_step(call, request, allow)
        return patiently(lambda: self._call(request, allow), _OWN_PATIENCE, _asks_for_a_pause)

    def url_for(self, path: str, path_params: Values, params: Values | None = None) -> str:
        filled = fill_path(path, path_params)
        if path.startswith(("http://", "https://")):
            return with_query(self.resolve(self.url, filled), params)
        url = self.url + filled if filled[:1] in "?" else f"{self.url.rstrip('/')}/{filled.lstrip('/')}"
        return with_query(url, {**self._params, **params} if params else self._params)

    def resolve(self, base: str, link: str) -> str:
        """The URL that a redirect or a next link names."""
        url = urldefrag(urljoin(base, link)).url
        origin, parts = origin_of(url), urlsplit(url)
        if base.startswith("https:") and origin.startswith("http:"):
            raise Misconfigured(f"{shown(base)} points to {shown(url)}, which is not encrypted.")
        url = origin + (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        if origin != self._origin:
            return url
        present = dict(parse_qsl(parts.query, keep_blank_values=True))
        return with_query(url, {name: value for name, value in self._params.items() if name not in present})

    def fetch(self, url: str, headers: Values | None = None) -> Response:
        """Reads a URL from `url_for` or `resolve`, past the cache."""
        request = _Request("GET", url, _lowered(headers), None)
        return self._judged(request, self._exchange(request), ())

    def probe(self, url: str | None = None) -> str:
        """Gets a token if one is needed, and sends OPTIONS, since some services act even on a GET."""
        url = url or self.url_for("", {})
        headers = self._headers if self._is_own(url) else {}
        response = (self._send_signed if headers else self._transport.send)("OPTIONS", url, {**headers}, None)
        self.close()
        if response.status in (401, 407, 502, 503, 504):
            raise (Misconfigured if response.status < 500 else Unavailable)(response.summary())
        return f"{shown(url)} answers OPTIONS with {response.status}; no other request was tried"

    def close(self) -> None:
        """Closes the idle connections. The client can be used again."""
        self._transport.close()

    def _change(self, method: str, path: str, json: Any, values: dict[str, Any]) -> Any:
        options = {name: values.pop(name) for name in ("params", "headers", "form", "body") if name in values}
        response = self.request(method, path, path_params=values, json=json, **options)
        try:
            return response.json(decimals=self.decimals)
        except StatusError:
            # The change was made, so an answer such as a bare "OK" must not fail the record.
            return response.body.decode(errors="replace")

    def _call_in_step(self, call: Call, request: _Request, allow: Collection[int]) -> Response:
        # An input may have to ask for its records with a POST.
        if request.method not in _READS and call.trial and call.step != LOAD:
            return Response(204, {}, b"", request.method, request.url, "Not sent in a trial")
        response = self._call(request, allow)
        if request.method not in _READS and response.status < 400:
            note_write()
        return response

    def _call(self, request: _Request, allow: Collection[int]) -> Response:
        return self._judged(request, self._answer(request), allow)

    def _answer(self, request: _Request) -> Response:
        if self._cache is None:
            return self._exchange(request)
        if request.method == "GET" and request.body is None:
            variant = tuple(request.headers.items())
            return self._cache.get(request.url, variant, lambda: self._exchange(request))
        try:
            return self._exchange(request)
        finally:
            self._cache.forget(request.url)

    def _exchange(self, request: _Request) -> Response:
        if self._paused_until and (wait := self._paused_until - time.monotonic()) > 0:
            raise Unavailable(f"{self._origin} asked for a pause in calls.", retry_after=wait)
        method, url, body = request.method, request.url, request.body
        for _ in range(_MAX_REDIRECTS + 1):
            # Any header may be a credential, so only the origin that they were meant for gets them.
            if self._is_own(url):
                response = self._send_signed(method, url, {**self._headers, **request.headers}, body)
            else:
                response = self._transport.send(
                    method, url, request.headers if url == request.url else {}, body
                )
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response
            url = self.resolve(url, response.headers["location"])
            if response.status == 303:
                if method not in _READS:
                    note_write()
                method, body = "HEAD" if method == "HEAD" else "GET", None
            elif method not in _READS and (response.status < 307 or not self._is_own(url)):
                raise Misconfigured(
                    f"{method} {shown(request.url)} is redirected to {shown(url)} with {response.status}, so "
                    "it may not have taken effect. Give the client the address to write to."
                )
        raise StatusError(f"{method} {shown(request.url)} is redirected over {_MAX_REDIRECTS} times.")

    def _is_own(self, url: str) -> bool:
        return url.startswith(self._origin) and url[len(self._origin) : len(self._origin) + 1] in "/?"

    def _send_signed(self, method: str, url: str, headers: dict[str, str], body: bytes | None) -> Response:
        if self._auth is None or "authorization" in headers:
            return self._transport.send(method, url, headers, body)
        headers["authorization"] = self._auth.header(self._transport)
        response = self._transport.send(method, url, headers, body)
        if response.status == 401 and self._auth.renew(headers["authorization"]):
            headers["authorization"] = self._auth.header(self._transport)
            response = self._transport.send(method, url, headers, body)
        return response

    def _judged(self, request: _Request, response: Response, allow: Collection[int]) -> Response:
        status = response.status
        self._has_succeeded |= status < 300
        if 200 <= status < 300 or status in allow:
            return response
        # Those of a single call may differ for each record, so only one that is quoted back is remembered.
        given = _credentials(request.headers, urlsplit(request.url).query)
        register(*(each for each in given if each.encode(errors="replace") in response.body))
        summary, wait = response.summary(), response.retry_after
        if status in (404, 410):
            raise NotFound(summary, response)
        if status in self._fail_on:
            raise (ServerError if status >= 500 else Rejected)(summary, response)
        if status in (408, 425, 429, 503) or (wait is not None and status in (403, 409, 413)):
            if wait:
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
            raise Unavailable(summary, retry_after=wait)
        if status == 403:
            if self._has_succeeded:
                raise Rejected(summary, response, maybe_outage=True)
            raise Misconfigured(f"{summary}. If a 403 concerns only its record, pass fail_on=[403].")
        if status in (401, 405, 407, 501, 505, 511):
            raise Misconfigured(summary)
        if status >= 500:
            # Also for a GET, since some services act on one.
            raise ServerError(summary, response, maybe_outage=True, maybe_sent=True)
        # A conflict or a lock may pass, so Retry is allowed to repeat those.
        raise (StatusError if status in (409, 423) else Rejected)(summary, response)


def _asks_for_a_pause(error: Exception) -> bool:
    return isinstance(error, Unavailable) and error.retry_after is not None


def _credentials(headers: Mapping[str, str], query: str) -> list[str]:
    return [
        each
        for name, value in (*headers.items(), *parse_qsl(query))
        if is_secret_name(name) or (name.lower().endswith(("key", "cookie")) and "idempotency" not in name)
        for each in (value, value.rpartition(" ")[2])
    ]


def _lowered(headers: Values | None) -> dict[str, str]:
    if not headers:
        return {}
    return {name.lower(): as_text(value, name) for name, value in headers.items() if value is not None}


def _content(
    json: Any, form: Values | None, body: bytes | str | None, headers: dict[str, str]
) -> bytes | None:
    if (json is not None) + (form is not None) + (body is not None) > 1:
        raise UsageError("Give only one of json=, form= and body=.")
    if json is not None:
        headers.setdefault("content-type", "application/json")
        return encode_json(json)
    if form is not None:
        headers.setdefault("content-type", FORM)
        return encode_form(fields_of(form) or form).encode()
    if isinstance(body, str):
        headers.setdefault("content-type", "text/plain; charset=utf-8")
        return body.encode()
    if body is not None and not isinstance(body, bytes):
        raise UsageError(f"body= takes text or bytes. Pass a {type(body).__name__} as json=.")
    return body
