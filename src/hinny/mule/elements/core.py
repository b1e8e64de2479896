"""The core processors that have no children."""

from __future__ import annotations

import logging
from collections.abc import Callable
from itertools import islice
from typing import Any

from hinny.dataweave import check_input
from hinny.masking.secrets import scrub
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import both, mule4
from hinny.mule.compiler.usage import EVERY
from hinny.mule.reading.markup import Node
from hinny.mule.reading.property_files import read_text
from hinny.mule.runtime.documents import (
    BINARY,
    JAVA,
    PLAIN,
    TEXT,
    Document,
    Format,
    declared,
    encoded,
    format_of_file,
    is_long,
    opened,
    shown,
    with_type,
)
from hinny.mule.runtime.errors import failure, qualified
from hinny.mule.runtime.event import Event, Expression, Processor, name_among

_LEVELS = {name: getattr(logging, name) for name in ("ERROR", "WARN", "INFO", "DEBUG")} | {"TRACE": 5}
_MOST_LOGGED, _MOST_ITEMS_LOGGED = 1_000_000, 1000


def format_of(node: Node, mime: str = "mimeType", encoding: str = "encoding") -> Callable[[Format], Format]:
    """What the element's media type and encoding make of the format that its content would have."""
    return declared(node.fixed(mime), node.fixed(encoding))


def encoding_of(node: Node, name: str = "encoding") -> str:
    check_input("", {"encoding": (encoding := node.fixed(name))})
    return encoding


def typed_value(compiler: Compiler, node: Node, text: str) -> Expression:
    value, format = compiler.expressions.value(node, text), format_of(node)
    if (usual := format(PLAIN)) == PLAIN:
        return value

    def evaluate(event: Event) -> Any:
        if usual.kind != JAVA or not usual.properties:
            return with_type(value(event), usual)
        # With only an encoding, text stays what it is.
        if isinstance(found := value(event), str | bytes):
            return Document(format(Format(TEXT)), data=found)
        return encoded(found, usual.properties["encoding"]) if type(found) is Document else found

    return evaluate


def _logged(value: Any) -> str:
    if type(value) is Document and value.format.kind != JAVA:
        return value.text(_MOST_LOGGED)
    if is_long(value := opened(value)):
        return shown(list(islice(value, _MOST_ITEMS_LOGGED))) + "... (cut)"
    return shown(value)


@both.processor("logger", harmless=True)
def _logger(compiler: Compiler, node: Node) -> Processor:
    level, category = _LEVELS[node.choice("level", _LEVELS, "INFO")], node.get("category", "").strip()
    logger = logging.getLogger(
        f"hinny.mule.{category}" if category and "#[" not in category else "hinny.mule"
    )
    text = node.child_text("message")
    message = compiler.expressions.value(node, text) if text else _outline

    def run(event: Event) -> None:
        if logger.isEnabledFor(level):
            logger.log(level, "%s", scrub(_logged(message(event))))

    return run


def _outline(event: Event) -> str:
    """Like Mule, a logger without a message tells of the message and does not show its content."""
    payload = event.payload
    mime = payload.format.mime if type(payload) is Document else JAVA
    return f"Message{{mediaType={mime}, attributes={'<not set>' if event.attributes is None else '<set>'}}}"


@both.processor("set-payload", harmless=True)
def _set_payload(compiler: Compiler, node: Node) -> Processor:
    value = typed_value(compiler, node, node.child_text("value") or "")

    def run(event: Event) -> None:
        event.payload = value(event)

    return run


@both.processor("set-variable", harmless=True)
def _set_variable(compiler: Compiler, node: Node) -> Processor:
    given = node.need("variableName")
    name = compiler.expressions.text(node, given)
    value = typed_value(compiler, node, node.child_text("value") or "")
    compiler.usage.sets.add(EVERY if "#[" in given else given)
    return lambda event: event.set_variable(name(event), value(event))


@both.processor("remove-variable", harmless=True)
def _remove_variable(compiler: Compiler, node: Node) -> Processor:
    given = node.need("variableName")
    name = compiler.expressions.text(node, given)
    compiler.usage.sets.add(EVERY if "#[" in given else given)

    def run(event: Event) -> None:
        unwanted = name_among(event.vars, name(event))
        event.vars = {key: value for key, value in event.vars.items() if key != unwanted}

    return run


@mule4.processor("raise-error", harmless=True)
def _raise_error(compiler: Compiler, node: Node) -> Processor:
    kind = qualified(node.need("type"))
    description = compiler.expressions.shown(node, node.get("description") or "An error occurred.")

    def run(event: Event) -> None:
        raise failure(kind, description(event))

    return run


@both.processor("parse-template", harmless=True)
def _parse_template(compiler: Compiler, node: Node) -> Processor:
    location, format = node.fixed("location"), format_of(node, "outputMimeType", "outputEncoding")
    text, own = node.child_text("content"), PLAIN
    if text is None:
        text = read_text(compiler.layout.find(location or node.need("location")), node.fixed("encoding"))
        own = PLAIN if format_of_file(location).kind == BINARY else format_of_file(location)
    node.ignore("encoding")
    template, typed = compiler.expressions.shown(node, text), format(own)

    def run(event: Event) -> None:
        event.payload = template(event) if typed.kind == JAVA else Document(typed, data=template(event))

    return run
