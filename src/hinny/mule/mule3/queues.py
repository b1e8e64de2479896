"""Mule 3's endpoints for VM and JMS queues."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hinny.connectors import queue
from hinny.mule.compiler.compiler import Compiler, unless_filtered
from hinny.mule.compiler.table import mule3
from hinny.mule.compiler.usage import Usage
from hinny.mule.elements import jms
from hinny.mule.elements.core import format_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Starter
from hinny.mule.runtime.documents import TEXT, Document, Format, as_document
from hinny.mule.runtime.event import AnyCase, Event, Processor
from hinny.mule.runtime.visit import Visit

_CONNECTOR = "jms:activemq-connector"


def _path(node: Node) -> str:
    node.ignore("connector-ref", "exchange-pattern", "responseTimeout")
    return node.get("path") or node.need("address").removeprefix("vm://")


@mule3.source("vm:inbound-endpoint")
def _vm_inbound(compiler: Compiler, node: Node) -> Starter:
    _path(node)
    return Starter()


@mule3.processor("vm:outbound-endpoint")
def _vm_outbound(compiler: Compiler, node: Node) -> Processor:
    """Only the payload and the session's variables cross, and outbound properties become inbound ones."""
    path, waits = _path(node), node.get("exchange-pattern") == "request-response"
    heads = {each: each.children[0] for each in compiler.elements if each.children}
    heads = {
        top: head.children[0] if head.tag == "batch:input" and head.children else head
        for top, head in heads.items()
    }
    listening = [
        top for top, head in heads.items() if head.tag == "vm:inbound-endpoint" and _path(head) == path
    ]
    if not listening:
        raise node.refusal(f"No flow listens at the VM path {path}.")
    flow = compiler.call(node, listening[0])
    compiler.usage.effects += (flow.usage or Usage.unknown()).effects
    compiler.usage.is_unordered |= not waits

    def run(event: Event) -> None:
        sent = Event(event.payload, AnyCase(event.outbound))
        sent.session_vars = event.session_vars
        if not waits:
            return Visit.current().in_background(lambda: unless_filtered(flow.run)(sent), f"vm {path}")
        flow.run(sent)
        event.session_vars, event.outbound = sent.session_vars, {}
        return event.set_message(sent.payload, AnyCase(sent.outbound))

    return run


@mule3.config(_CONNECTOR)
def _connector(compiler: Compiler, node: Node) -> jms.Config:
    node.ignore("specification", "validateConnections", "persistentDelivery", "maxRedelivery", "clientId")
    node.ignore("numberOfConsumers", "cacheJmsSessions", "disableTemporaryReplyToDestinations")
    return jms.config_for(compiler, node, node, node.fixed("brokerURL"))


def _config(compiler: Compiler, node: Node) -> jms.Config:
    node.only("exchange-pattern", "one-way")
    if len(only := [each for each in compiler.elements if each.tag == _CONNECTOR]) == 1:
        node.attributes.setdefault("connector-ref", only[0].attributes.get("name", ""))
    config: jms.Config = compiler.config(node, _CONNECTOR, attribute="connector-ref")
    return config


@mule3.processor("jms:outbound-endpoint")
def _jms_outbound(compiler: Compiler, node: Node) -> Processor:
    broker, topic = _config(compiler, node).broker, node.get("topic")
    destination = compiler.expressions.text(node, f"/topic/{topic}" if topic else node.need("queue"))

    def run(event: Event) -> None:
        document = as_document(event.payload)
        broker.send(
            destination(event),
            document.open().read(),
            headers=event.outbound,
            content_type=document.format.with_charset,
        )

    return run


@mule3.source("jms:inbound-endpoint")
def _jms_inbound(compiler: Compiler, node: Node) -> Starter:
    if node.get("topic"):
        raise node.refusal("A JMS listener takes a queue. Topics are not supported.")
    format = format_of(node)

    def event_of(message: queue.Message) -> Event:
        properties: Mapping[str, Any] = AnyCase({**message.headers, "JMSMessageID": message.id})
        return Event(Document(format(Format(message.content_type or TEXT)), data=message.body), properties)

    return jms.Listener(node, _config(compiler, node), node.need("queue"), event_of, format)
