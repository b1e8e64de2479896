"""Transform Message."""

from __future__ import annotations

from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule4
from hinny.mule.compiler.weave import Weave, source_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import opened
from hinny.mule.runtime.event import Event, Expression, Processor


def _script(compiler: Compiler, node: Node) -> Expression:
    weave = compiler.expressions.language
    assert isinstance(weave, Weave)
    text, file = source_of(compiler, node)
    return (
        compiler.expressions.value(node, text) if text.startswith("#[") else weave.compile(node, text, file)
    )


@mule4.processor("ee:transform", harmless=True)
def _transform(compiler: Compiler, node: Node) -> Processor:
    def compiled(part: Node | None) -> Expression | None:
        return compiler.attempt(part, _script) if part else None

    message, variables = node.child("message"), node.child("variables")
    payload = compiled(message and message.child("set-payload"))
    attributes = compiled(message and message.child("set-attributes"))
    setters = variables.all("set-variable") if variables else []
    scripts = [(each.need("variableName"), compiled(each)) for each in setters]
    named = [(name, script) for name, script in scripts if script]
    compiler.usage.sets.update(name for name, _ in named)

    def run(event: Event) -> None:
        """Every script sees the incoming event."""
        new_payload = payload(event) if payload else event.payload
        new_attributes = opened(attributes(event)) if attributes else event.attributes
        if named:
            event.vars = {**event.vars, **{name: script(event) for name, script in named}}
        event.payload, event.attributes = new_payload, new_attributes

    if payload is None or attributes or named:
        return run

    def set_payload(event: Event) -> None:
        event.payload = payload(event)

    if payload in compiler.of_payload:
        compiler.of_payload[set_payload] = compiler.of_payload[payload]
    return set_payload
