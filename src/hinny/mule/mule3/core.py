"""Mule 3's own core processors, and its transformers."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from hinny import dataweave
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.compiler.usage import EVERY
from hinny.mule.elements.core import format_of, typed_value
from hinny.mule.elements.http_request import named_values, request
from hinny.mule.mule3.mel import Mel
from hinny.mule.mule3.mel.scope import seen
from hinny.mule.mule3.weave import retyped
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import (
    AS_JSON,
    JAVA,
    JSON,
    PLAIN,
    TEXT,
    Document,
    as_document,
    opened,
    shown,
)
from hinny.mule.runtime.event import Event, Processor

# Mule 3 writes no space after a colon.
_SPACED = re.compile(r'"(?:[^"\\]|\\.)*+"|: ')
_SCOPES = {"outbound": "outbound", "invocation": "vars", "session": "session_vars"}
#: By element: the event's dict, and the attribute that names the entry.
_SETTERS = {
    "property": ("outbound", "propertyName"),
    "session-variable": ("session_vars", "variableName"),
    "record-variable": ("record_vars", "variableName"),
}


def mel_of(compiler: Compiler) -> Mel:
    language = compiler.expressions.language
    assert isinstance(language, Mel)
    return language


@mule3.processor("processor-chain", harmless=True)
def _chain(compiler: Compiler, node: Node) -> Processor:
    node.ignore("name")
    return compiler.chain(node.rest())


@mule3.processor("expression-component", harmless=True)
def _component(compiler: Compiler, node: Node) -> Processor:
    statements = compiler.expressions.bare(node, compiler.text_of(node))
    return lambda event: statements(event) and None


@mule3.processor("expression-transformer", harmless=True)
def _transformer(compiler: Compiler, node: Node) -> Processor:
    value, keeps = compiler.expressions.bare(node, node.need("expression")), node.flag("returnSourceIfNull")

    def run(event: Event) -> None:
        if (result := value(event)) is not None or not keeps:
            event.payload = result

    return run


@mule3.processor("http:request")
def _request(compiler: Compiler, node: Node) -> Processor:
    send, assign = request(compiler, node), mel_of(compiler).target(node, node.get("target", "#[payload]"))

    def run(event: Event) -> None:
        send(inner := event.fork())
        event.attributes, event.outbound = inner.attributes, {}
        assign(event, inner.payload)

    return run


@mule3.processor("enricher", harmless=True)
def _enricher(compiler: Compiler, node: Node) -> Processor:
    rules = [
        (
            compiler.expressions.bare(each, each.get("source") or "payload"),
            mel_of(compiler).target(each, each.need("target")),
            # A variable keeps the media type of its text, and a field cannot.
            re.search(r"payload\W*\w", each.need("target")),
        )
        for each in node.all("enrich") or [node]
    ]
    body = compiler.chain(node.rest())

    def run(event: Event) -> None:
        body(inner := event.fork())
        for source, assign, is_field in rules:
            assign(event, seen(source(inner)) if is_field else source(inner))

    return run


@mule3.processor(
    *(f"{verb}-{name}" for verb in ("set", "remove") for name in ("property", "session-variable")),
    *(f"batch:{verb}-record-variable" for verb in ("set", "remove")),
    harmless=True,
)
def _setter(compiler: Compiler, node: Node) -> Processor:
    verb, _, kind = node.name.partition("-")
    field, attribute = _SETTERS[kind]
    name = compiler.expressions.text(node, node.need(attribute))
    value = typed_value(compiler, node, node.get("value", "")) if verb == "set" else None
    compiler.usage.sets.add(EVERY)

    def run(event: Event) -> None:
        key = name(event)
        others = {each: item for each, item in getattr(event, field).items() if each != key}
        setattr(event, field, {**others, key: value(event)} if value else others)
        if value and field == "outbound" and key.lower() == "content-type":
            event.payload = retyped(event.payload, shown(event.outbound[key]), {})

    return run


@mule3.processor("message-properties-transformer", harmless=True)
def _properties(compiler: Compiler, node: Node) -> Processor:
    field, overwrites = _SCOPES[node.choice("scope", _SCOPES, "outbound")], node.flag("overwrite", True)
    added = named_values(compiler, node.all("add-message-property"), "key")
    patterns = [each.need("key") for each in node.all("delete-message-property")]
    compiler.usage.sets.add(EVERY)

    def run(event: Event) -> None:
        kept = {
            name: value
            for name, value in getattr(event, field).items()
            if not any(fnmatchcase(name, each) for each in patterns)
        }
        setattr(event, field, {**kept, **added(event)} if overwrites else {**added(event), **kept})

    return run


@mule3.processor("copy-properties", harmless=True)
def _copy_properties(compiler: Compiler, node: Node) -> Processor:
    pattern = node.need("propertyName").lower()

    def run(event: Event) -> None:
        inbound = (event.attributes or {}).items()
        event.outbound = {
            **event.outbound,
            **{name: value for name, value in inbound if fnmatchcase(name.lower(), pattern)},
        }

    return run


@mule3.processor(
    "object-to-string-transformer",
    "byte-array-to-string-transformer",
    "object-to-byte-array-transformer",
    "file:file-to-string-transformer",
    harmless=True,
)
def _to_string(compiler: Compiler, node: Node) -> Processor:
    format = format_of(node)

    def run(event: Event) -> None:
        """The text keeps its media type, by which DataWeave will read it."""
        own = event.payload.format if type(event.payload) is Document else PLAIN
        typed = format(own)
        if type(event.payload) is Document and own.kind != JAVA:
            text = event.payload.retyped(typed).text()
        else:
            text = (
                dataweave.to_string(value, typed.properties)
                if isinstance(value := opened(event.payload), bytes)
                else shown(value)
            )
        event.payload = typed.of_data(text) if typed.is_text and typed.kind != TEXT else text

    return run


@mule3.processor("json:object-to-json-transformer", harmless=True)
def _to_json(compiler: Compiler, node: Node) -> Processor:
    node.ignore("mimeType")

    def run(event: Event) -> None:
        value = seen(event.payload)
        if not isinstance(value, str):
            value = _SPACED.sub(
                lambda found: found[0].rstrip(), dataweave.render(value, JSON, {"indent": False})
            )
        event.payload = AS_JSON.of_data(value)

    return run


@mule3.processor("json:json-to-object-transformer", harmless=True)
def _from_json(compiler: Compiler, node: Node) -> Processor:
    if not (kind := node.get("returnClass", "java.lang.Object")).startswith(
        ("java.util.", "java.lang.Object")
    ):
        raise node.refusal(f"The Java class {kind} is not supported. Maps and lists are.")
    node.ignore("mimeType")
    return lambda event: setattr(
        event, "payload", opened(Document(AS_JSON, data=as_document(event.payload).data))
    )
