"""HTTP Listener."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from email.message import Message as Headers
from typing import Any
from urllib.parse import parse_qsl

from hinny.front.triggers import Endpoint
from hinny.model.hosts import is_local
from hinny.model.result import Result
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import both, mule3
from hinny.mule.elements.core import format_of
from hinny.mule.elements.http_request import named_values
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Starter
from hinny.mule.runtime.documents import BINARY, Document, Format, as_document, as_text
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import AnyCase, Event
from hinny.mule.runtime.visit import log
from hinny.triggers import Firing, HttpRequest, HttpTrigger, Reply, Trigger

_MOST_BYTES = 64 * 2**20


@both.config("http:listener-config")
def _config(compiler: Compiler, node: Node) -> Endpoint:
    connection = node if compiler.version == 3 else node.need_child("listener-connection")
    connection.ignore("usePersistentConnections", "connectionIdleTimeout", "readTimeout", "parseRequest")
    connection.drop("worker-threading-profile")
    if connection.choice("protocol", ("HTTP", "HTTPS"), "HTTP") == "HTTPS":
        raise connection.refusal("Listeners speak plain HTTP. For TLS, put a proxy in front.")
    host, port = connection.fixed("host", "localhost"), connection.number("port", 8081)
    return Endpoint(path=node.fixed("basePath"), host=host, port=port, token=False, max_bytes=_MOST_BYTES)


class _Response:
    def __init__(self, compiler: Compiler, node: Node | None, listener: Node, status: int, body: str) -> None:
        node = node or Node("", listener.file, listener.line, compiler.properties)
        expressions = compiler.expressions
        self._status = expressions.number(node, "statusCode", status)
        node.ignore("reasonPhrase")
        self._body = expressions.value(node, node.child_text("body") or body)
        self._headers = expressions.fields(node, node.child_text("headers"))
        self._header_list = named_values(compiler, node.all("header"), "headerName")

    def reply(self, event: Event) -> Reply:
        document, given = as_document(self._body(event)), {**event.outbound, **self._header_list(event)}
        status = given.pop("http.status", self._status(event))
        given.pop("http.reason", None)
        if not str(status).isdecimal() or not 200 <= int(status) <= 599:
            raise failure("MULE:EXPRESSION", f"{status} is not the status of an HTTP response.")
        headers = {name: as_text(value) for name, value in {**given, **self._headers(event)}.items()}
        if "content-type" not in map(str.lower, headers):
            mime, encoding = document.format.mime, document.format.parameters.get("encoding", "UTF-8")
            headers["Content-Type"] = (
                mime if "charset" in mime or mime == BINARY else f"{mime}; charset={encoding}"
            )
        return Reply(int(status), document.open().read(), headers)


class _Listener(Starter):
    def __init__(self, compiler: Compiler, node: Node) -> None:
        node.ignore("responseStreamingMode", "parseRequest", "primaryNodeOnly")
        node.drop("redelivery-policy")
        node.ignore("exchange-pattern", "keep-alive", "keepAlive", "responseTimeout")
        is_own = node.name == "inbound-endpoint"
        base: Endpoint = _config(compiler, node) if is_own else compiler.config(node, "http:listener-config")
        self._base = f"/{base.path.strip('/')}"
        self._is_mule3 = compiler.version == 3
        self._public = compiler.public
        path = "/" + "/".join(filter(None, f"{base.path}/{node.get('path', '/')}".split("/")))
        methods = tuple(node.fixed("allowedMethods").upper().replace(",", " ").split())
        self._endpoint = replace(base, path=path, methods=methods)
        self._format = format_of(node) if is_own else format_of(node, "outputMimeType", "outputEncoding")
        described = "#[exception.message]" if self._is_mule3 else "#[error.description]"
        self._response = _Response(
            compiler, node.child("response", "response-builder"), node, 200, "#[payload]"
        )
        failed = node.child("error-response", "error-response-builder")
        self._error_response = _Response(compiler, failed, node, 500, described)

    def _attributes(self, request: HttpRequest) -> Mapping[str, Any]:
        headers = AnyCase({name.lower(): value for name, value in request.headers.items()})
        query = dict(parse_qsl(request.query, keep_blank_values=True))
        uri = request.path + "?" * bool(request.query) + request.query
        relative = "/" + request.path.removeprefix(self._base).lstrip("/")
        if self._is_mule3:
            known = {
                "method": request.method,
                "request.path": request.path,
                "request.uri": uri,
                "relative.path": relative,
            }
            known |= {
                "query.string": request.query,
                "remote.address": request.remote_address,
                "scheme": "http",
            }
            maps = {"http.query.params": query, "http.uri.params": dict(request.path_params)}
            return AnyCase({**headers, **{f"http.{name}": value for name, value in known.items()}, **maps})
        stem = self._endpoint.path.removesuffix("/*")
        return {
            "method": request.method,
            "listenerPath": self._endpoint.path,
            **dict.fromkeys(("requestPath", "rawRequestPath"), request.path),
            **dict.fromkeys(("requestUri", "rawRequestUri"), uri),
            "relativePath": relative,
            "maskedRequestPath": request.path.removeprefix(stem) if stem != self._endpoint.path else None,
            "queryString": request.query,
            "queryParams": query,
            "uriParams": dict(request.path_params),
            "headers": headers,
            "remoteAddress": request.remote_address,
            "scheme": "http",
            "version": "HTTP/1.1",
        }

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        headers = Headers()
        if payload is not None:
            payload = payload.retyped(self._format(payload.format))
            headers["content-type"] = payload.format.mime
        method = next(iter(self._endpoint.methods), "GET" if payload is None else "POST")
        request = HttpRequest(
            method=method,
            path=self._endpoint.path,
            query="",
            headers=headers,
            path_params={},
            remote_address="127.0.0.1",
        )
        flow.run(Event("" if payload is None else payload, self._attributes(request)))
        return []

    def trigger(self, flow: Launch) -> Trigger:
        def fire(firing: Firing[HttpRequest]) -> Reply:
            request = firing.data
            format = self._format(Format(request.headers.get("Content-Type") or BINARY))
            event = Event(
                Document(format, data=request.body, name="The request") if request.body else "",
                self._attributes(request),
            )
            with flow.fired(firing):
                try:
                    flow.run(event)
                    return self._response.reply(event)
                except MuleError as error:
                    log.error("The flow %s failed with %s. %s", flow.owner, error.type, error)
                    event.error = error
                    return self._error_response.reply(event)

        endpoint = self._endpoint
        if not self._public and not is_local(endpoint.host):
            log.info(
                "%s listens on loopback only, not on %s. To change that, pass --public.",
                flow.owner,
                endpoint.host,
            )
        if not self._public or endpoint.host == "localhost":
            endpoint = replace(endpoint, host="127.0.0.1")
        return HttpTrigger(flow.owner, endpoint, fire, flow.settings)


both.source("http:listener")(_Listener)
mule3.source("http:inbound-endpoint")(_Listener)
