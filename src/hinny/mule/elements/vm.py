"""VM queues. A message goes straight to the flow that listens, or else waits to be consumed."""

from __future__ import annotations

import time
import uuid
from datetime import datetime

from hinny.mule.compiler.compiler import Compiler, Flow
from hinny.mule.compiler.table import mule4
from hinny.mule.compiler.usage import Usage
from hinny.mule.elements.object_store import ObjectStore
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Starter
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.visit import Visit, pause


@mule4.config("vm:config")
def _config(compiler: Compiler, node: Node) -> dict[str, ObjectStore]:
    node.drop("connection")
    queues = {}
    for each in node.need_child("queues").all("queue"):
        each.ignore("maxOutstandingMessages")
        persistent = each.choice("queueType", ("TRANSIENT", "PERSISTENT"), "TRANSIENT") == "PERSISTENT"
        queues[each.need("queueName")] = ObjectStore(
            compiler, f"vm:{each.need('queueName')}", persistent=persistent
        )
    return queues


def _queue(compiler: Compiler, node: Node) -> tuple[str, ObjectStore]:
    queues, name = compiler.config(node, "vm:config"), node.fixed("queueName") or node.need("queueName")
    node.ignore("sendCorrelationId", "correlationId", "numberOfConsumers", "primaryNodeOnly")
    node.only("transactionalAction", "JOIN_IF_POSSIBLE", "NONE", "NOT_SUPPORTED")
    if name not in queues:
        raise node.refusal(f"The configuration has no queue {name}. It has: {', '.join(queues)}.")
    return name, queues[name]


def _attributes(event: Event, name: str) -> dict[str, object]:
    return {"queueName": name, "correlationId": event.correlation_id, "timestamp": datetime.now()}


def _listening(compiler: Compiler, user: Node, name: str) -> Flow | None:
    for node in compiler.elements:
        source = node.children[0] if node.tag == "flow" and node.children else node
        is_listening = source.tag == "vm:listener" and source.get("queueName") == name
        if is_listening and node.get("initialState") != "stopped":
            return compiler.call(user, node)
    return None


@mule4.source("vm:listener")
def _listener(compiler: Compiler, node: Node) -> Starter:
    name, _ = _queue(compiler, node)
    node.ignore("timeout", "timeoutUnit")
    node.drop("redelivery-policy")
    if (response := node.child("response")) and (text := response.child_text("content")):
        compiler.shared["vm response", name] = compiler.expressions.value(response, text)
    return Starter()


@mule4.processor("vm:publish", "vm:publish-consume")
def _publish(compiler: Compiler, node: Node) -> Processor:
    name, store = _queue(compiler, node)
    node.ignore("timeout", "timeoutUnit")
    content = compiler.expressions.value(node, node.child_text("content") or "#[payload]")
    if flow := _listening(compiler, node, name):
        compiler.usage.effects += (flow.usage or Usage.unknown()).effects
        compiler.usage.is_unordered = True
    elif node.name == "publish-consume":
        raise node.refusal(f"No flow listens to the queue {name}, so nothing would answer.")

    def run(event: Event) -> None:
        sent = Event(content(event), _attributes(event, name))
        if flow is None:
            store.put(str(uuid.uuid4()), sent.payload)
        elif node.name == "publish":
            Visit.current().in_background(lambda: flow.run(sent), f"vm {name}")
        else:
            try:
                flow.run(sent)
            except MuleError as error:
                raise failure("VM:PUBLISH_CONSUMER_FLOW_ERROR", str(error), error.fault) from None
            response = compiler.shared.get(("vm response", name))
            event.set_message(response(sent) if response else sent.payload, _attributes(event, name))

    return run


@mule4.processor("vm:consume")
def _consume(compiler: Compiler, node: Node) -> Processor:
    (name, store), timeout = _queue(compiler, node), node.seconds("timeout", 5, "timeoutUnit", "SECONDS")

    def run(event: Event) -> None:
        deadline = time.monotonic() + timeout
        while True:
            with store.lock:
                for key, payload in store.all().items():
                    store.change({key: None})
                    return event.set_message(payload, _attributes(event, name))
            if time.monotonic() >= deadline:
                raise failure("VM:EMPTY_QUEUE", f"The queue {name} is still empty after {timeout:g} s.")
            pause(0.05)

    return run
