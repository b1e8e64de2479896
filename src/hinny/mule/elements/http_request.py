"""HTTP Request."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from hinny.connectors import http
from hinny.model.errors import HinnyError, Misconfigured, Unavailable
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import ERROR_TYPES, both, mule4
from hinny.mule.compiler.usage import Usage
from hinny.mule.elements import tls
from hinny.mule.elements.core import format_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import BINARY, Document, Format, as_document, opened
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import AnyCase, Event, Message, Processor

Fields = Callable[[Event], Mapping[str, Any]]
_ANY_STATUS = range(100, 1000)
_OUTAGES = (408, 429, 502, 503, 504)
_IDENTIFIERS = {
    400: "BAD_REQUEST",
    401: "UNAUTHORIZED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    405: "METHOD_NOT_ALLOWED",
    406: "NOT_ACCEPTABLE",
    415: "UNSUPPORTED_MEDIA_TYPE",
    429: "TOO_MANY_REQUESTS",
    500: "INTERNAL_SERVER_ERROR",
    502: "BAD_GATEWAY",
    503: "SERVICE_UNAVAILABLE",
    504: "GATEWAY_TIMEOUT",
}

ERROR_TYPES["http"] = "HTTP", lambda error: "CONNECTIVITY"


@dataclass
class _Config:
    base: str = ""
    timeout: float = 10.0
    body_mode: str = "AUTO"
    options: dict[str, Any] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    #: The default headers and query parameters.
    defaults: dict[str, Fields] = field(default_factory=dict)

    def default(self, name: str, event: Event) -> Mapping[str, Any]:
        return self.defaults[name](event) if name in self.defaults else {}


def named_values(compiler: Compiler, nodes: list[Node], key: str) -> Fields:
    """Elements that each give one name and its value."""
    values = [(each.need(key), compiler.expressions.value(each, each.get("value", ""))) for each in nodes]
    return lambda event: {name: opened(value(event)) for name, value in values}


@both.config("http:request-config")
def _config(compiler: Compiler, node: Node) -> _Config:
    connection = node if compiler.version == 3 else node.child("request-connection")
    node.ignore("name", "requestStreamingMode", "sendCorrelationId", "enableCookies", "preserveHeadersCase")
    node.only("followRedirects", "true")
    config = _Config(timeout=node.number("responseTimeout", 10_000) / 1000)
    config.body_mode = node.choice("sendBodyMode", ("AUTO", "ALWAYS", "NEVER"), "AUTO")
    with compiler.measuring() as config.usage:
        for name in ("headers", "query-params"):
            if group := node.child(f"default-{name}"):
                config.defaults[name] = named_values(
                    compiler, group.all("default-header", "query-param"), "key"
                )
    if connection:
        connection.ignore("usePersistentConnections", "maxConnections", "connectionIdleTimeout")
        connection.ignore("streamResponse", "responseBufferSize")
        connection.drop("client-socket-properties", "raml-api-configuration")
        scheme = connection.choice("protocol", ("HTTP", "HTTPS"), "HTTP").lower()
        host, port = connection.fixed("host"), connection.fixed("port")
        config.base = (
            host and f"{scheme}://{host}{':' * bool(port)}{port}/{node.fixed('basePath').strip('/')}"
        )
        config.options = {**tls.files_for(compiler, connection), "auth": _authentication(connection)}
    node.ignore("basePath")
    return config


def _authentication(connection: Node) -> http.Auth | None:
    holder = connection.child("authentication") or connection
    if basic := holder.child("basic-authentication"):
        basic.ignore("preemptive")
        return http.Basic(basic.fixed("username"), basic.secret("password"))
    if not (grant := holder.child("oauth:client-credentials-grant-type")):
        return None
    grant.ignore("tokenManager")
    in_body = (
        grant.choice("credentialsPlacement", ("BASIC_AUTH_HEADER", "BODY"), "BASIC_AUTH_HEADER") == "BODY"
    )
    return http.OAuth(
        grant.fixed("tokenUrl"),
        grant.fixed("clientId"),
        grant.secret("clientSecret"),
        scope=grant.fixed("scopes") or None,
        credentials_in="body" if in_body or grant.flag("encodeClientCredentialsInBody") else "header",
    )


def _validator(node: Node) -> Callable[[int], bool]:
    """Whether a status is a success."""
    holder = node.child("response-validator") or node
    if not (rule := holder.child("success-status-code-validator", "failure-status-code-validator")):
        return lambda status: status < 400
    spans = [re.fullmatch(r"(\d+)(?:\.\.(\d+))?", each.strip()) for each in rule.need("values").split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranges) < len(spans):
        raise rule.refusal("values lists statuses like 200,400..499.")
    return lambda status: any(status in each for each in ranges) == rule.name.startswith("success")


def _refused(response: http.Response, message: Message) -> MuleError:
    status = response.status
    fault: HinnyError | None = None
    identifier = _IDENTIFIERS.get(status, "")
    said = (
        f": {identifier.lower().replace('_', ' ')} ({status})"
        if identifier
        else f" with status code {status}"
    )
    description = f"HTTP {response.method} on resource '{response.url.partition('?')[0]}' failed{said}."
    if status in _OUTAGES:
        fault = Unavailable(description, retry_after=response.retry_after)
        vars(fault)["maybe_outage"] = response.status in (502, 504)
    elif status == 401:
        fault = Misconfigured(description)
    error = failure(f"HTTP:{identifier}" if identifier else "MULE:UNKNOWN", description, fault)
    error.message = message
    return error


def _built(compiler: Compiler, builder: Node, name: str, key: str) -> Fields:
    """Mule 3 lists them one by one, or gives a map of them."""
    whole = builder.child(f"{name}s")
    each = named_values(compiler, builder.all(name), key)
    mapped = compiler.expressions.fields(builder, whole.need("expression") if whole else None)
    return lambda event: {**mapped(event), **each(event)}


def _parts(compiler: Compiler, node: Node) -> list[Fields]:
    """The headers, the query's parameters and those of the path."""
    if compiler.version == 4:
        names, path = ("headers", "query-params", "uri-params"), node.get("url") or node.get("path", "")
        needed = [] if "#[" in path else re.findall(r"\{([\w.-]+)}", path)
        compiler.expressions.check_fields(node, node.child_text("uri-params"), needed, "uri-params")
        return [compiler.expressions.fields(node, node.child_text(name)) for name in names]
    builder = node.child("request-builder")
    kinds = (("header", "headerName"), ("query-param", "paramName"), ("uri-param", "paramName"))
    return [_built(compiler, builder, name, key) if builder else lambda event: {} for name, key in kinds]


@mule4.processor("http:request")
def request(compiler: Compiler, node: Node) -> Processor:
    expressions, url = compiler.expressions, node.get("url")
    config: _Config = _Config(options=tls.files_for(compiler, node))
    if node.get("config-ref") or not url:
        config = compiler.config(node, "http:request-config")
    compiler.usage.add(config.usage)
    if not (url or config.base):
        raise node.refusal("The request has no url, and its configuration has no host.")
    node.ignore("requestStreamingMode", "sendCorrelationId", "correlationId", "parseResponse")
    node.only("followRedirects", "true")
    address = expressions.text(node, url or node.get("path", "/"))
    method = expressions.text(node, node.get("method", "GET"))
    node.ignore("path")
    body = expressions.value(node, node.child_text("body") or node.get("source") or "#[payload]")
    mode = node.choice("sendBodyMode", ("AUTO", "ALWAYS", "NEVER"), config.body_mode)
    timeout = node.number("responseTimeout", round(config.timeout * 1000)) / 1000 or 86400
    (headers, query, path_params), is_success = _parts(compiler, node), _validator(node)
    format, clients = format_of(node, "outputMimeType", "outputEncoding"), dict[str, http.Client]()

    def send(event: Event) -> http.Response:
        base, path, verb = config.base, address(event).strip(), method(event).upper()
        if url:
            parts = urlsplit(path)
            base = f"{parts.scheme}://{parts.netloc}"
            path = path[len(base) :]
        if base not in clients:
            clients[base] = http.Client(base, timeout=timeout, headers={"accept": "*/*"}, **config.options)
        given = {**event.outbound, **config.default("headers", event), **headers(event)}
        given, content = {str(name).lower(): value for name, value in given.items()}, None
        if mode == "ALWAYS" or (mode == "AUTO" and verb not in ("GET", "HEAD", "OPTIONS")):
            document = as_document(body(event))
            if content := document.open().read():
                given.setdefault("content-type", document.format.with_charset)
        return clients[base].request(
            verb,
            path,
            path_params={name: value for name, value in path_params(event).items() if f"{{{name}}}" in path},
            params={**config.default("query-params", event), **query(event)},
            headers=given,
            body=content or None,
            allow=_ANY_STATUS,
        )

    def run(event: Event) -> None:
        try:
            response = send(event)
        except Unavailable as outage:
            is_late = re.search(r"timed? ?out|in time|within", str(outage), re.I)
            raise failure("HTTP:TIMEOUT" if is_late else "HTTP:CONNECTIVITY", str(outage), outage) from None
        answered = AnyCase({name.lower(): value for name, value in response.headers.items()})
        document = Document(format(Format(answered.get("content-type") or BINARY)), data=response.body)
        attributes: Any = {
            "statusCode": response.status,
            "reasonPhrase": response.reason,
            "headers": answered,
        }
        if compiler.version == 3:
            attributes = AnyCase({**answered, "http.status": response.status, "http.reason": response.reason})
        if not is_success(response.status):
            raise _refused(response, Message(document, attributes))
        event.set_message(document, attributes)

    return run
