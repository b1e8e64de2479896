"""Transform Message of Mule 3."""

from __future__ import annotations

from hinny.dataweave import check_input
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.compiler.usage import EVERY
from hinny.mule.compiler.weave import source_of
from hinny.mule.mule3.core import mel_of
from hinny.mule.mule3.weave import retyped
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.event import Event, Expression, Processor, name_among

#: By the end of an element's name: the event's dict, and the attribute that names the entry.
_PLACES = {
    "payload": ("", ""),
    "variable": ("vars", "variableName"),
    "session-variable": ("session_vars", "variableName"),
    "record-variable": ("record_vars", "variableName"),
    "property": ("outbound", "propertyName"),
    "outbound-property": ("outbound", "propertyName"),
    "inbound-property": ("attributes", "propertyName"),
}


def _place(node: Node) -> tuple[str, str]:
    field, attribute = _PLACES[node.name.partition("-")[2]]
    return field, attribute and node.need(attribute)


def _put(event: Event, field: str, name: str, value: object) -> None:
    if field:
        setattr(event, field, {**getattr(event, field), name: value})
    else:
        event.payload = value


def _script(compiler: Compiler, node: Node) -> tuple[str, str, Expression]:
    return *_place(node), mel_of(compiler).weave.compile(node, *source_of(compiler, node))


def _input(compiler: Compiler, node: Node) -> Processor:
    (field, name), mime = _place(node), node.fixed("mimeType")
    properties = {each.need("name"): each.get("value", "") for each in node.all("reader-property")}
    if mime:
        check_input(mime, properties)

    def prepare(event: Event) -> None:
        values = getattr(event, field) or {} if field else {"": event.payload}
        if (spelt := name_among(values, name)) in values:
            _put(event, field, spelt, retyped(values[spelt], mime, properties))

    return prepare


@mule3.processor("dw:transform-message", harmless=True)
def _transform(compiler: Compiler, node: Node) -> Processor:
    node.ignore("mode")
    inputs = [compiler.build(each, _input) for each in node.all(*(f"input-{name}" for name in _PLACES))]
    setters = node.all(*(f"set-{name}" for name in _PLACES))
    if not setters:
        raise node.refusal("<dw:transform-message> has no script.")
    scripts = [script for each in setters if (script := compiler.attempt(each, _script))]
    compiler.usage.sets.update(EVERY for field, _, _ in scripts if field)

    def run(event: Event) -> None:
        """Every script sees the incoming event."""
        seen = event.fork() if inputs else event
        for prepare in inputs:
            prepare(seen)
        for field, name, value in [(field, name, script(seen)) for field, name, script in scripts]:
            _put(event, field, name, value)

    return run
