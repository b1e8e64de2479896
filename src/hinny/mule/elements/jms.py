"""The JMS connector, which reaches its broker over STOMP."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hinny.connectors import queue
from hinny.front.triggers import Subscription
from hinny.model.errors import HinnyError
from hinny.model.result import Result
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import ERROR_TYPES, mule4
from hinny.mule.elements.core import encoding_of, format_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Starter
from hinny.mule.runtime.documents import PLAIN, TEXT, Document, Format, as_document, declared, encoded
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.visit import Visit, pause
from hinny.triggers import Firing, QueueTrigger

_OPENWIRE, _STOMP = "61616", "61613"
#: Seconds without a message after which `hinny run` takes the queue for empty.
_QUIET = 1.5

ERROR_TYPES["jms"] = "JMS", lambda error: "PUBLISHING"


@dataclass
class Config:
    url: str
    login: dict[str, str]
    broker: queue.Broker
    content_type: str = ""
    encoding: str = ""


def config_for(compiler: Compiler, node: Node, connection: Node, given: str) -> Config:
    """`given` is the broker's URL, as ActiveMQ's own client takes it."""
    setting = f"hinny.jms.{node.need('name')}.url"
    if not (url := compiler.properties.get(setting)):
        if not (found := re.search(r"\b(tcp|nio|ssl|stomp|amqp)://([\w.-]+)(?::(\d+))?", given)):
            raise connection.refusal(f"There is no broker inside hinny. Name one: -D {setting}=stomp://HOST")
        port = found[3] if found[3] and found[3] != _OPENWIRE and found[1] != "amqp" else _STOMP
        url = f"stomp{'s' * (found[1] == 'ssl')}://{found[2]}:{port}"
    login = {"user": connection.fixed("username"), "password": connection.secret("password")}
    login = {name: value for name, value in login.items() if value}
    return Config(url, login, queue.Broker(url, user=login.get("user"), password=login.get("password")))


@mule4.config("jms:config")
def _config(compiler: Compiler, node: Node) -> Config:
    connection = node.need_child("active-mq-connection")
    node.ignore("sendCorrelationId")
    connection.ignore("specification", "clientId")
    connection.drop("caching-strategy")
    if factory := connection.child("factory-configuration"):
        factory.ignore("initialRedeliveryDelay", "redeliveryDelay", "maxRedelivery", "trustAllPackages")
        factory.drop("trusted-packages")
    if consumer := node.child("consumer-config"):
        consumer.ignore("maxRedelivery")
        _check_consumer(consumer)
    config = config_for(compiler, node, connection, factory.fixed("brokerUrl") if factory else "")
    config.content_type, config.encoding = node.fixed("contentType").replace("*/*", ""), encoding_of(node)
    return config


def _check_consumer(node: Node) -> None:
    node.only("ackMode", "AUTO", "IMMEDIATE", "DUPS_OK")
    if kind := node.child("consumer-type"):
        kind.need_child("queue-consumer")


@mule4.processor("jms:publish")
def _publish(compiler: Compiler, node: Node) -> Processor:
    config, expressions = compiler.config(node, "jms:config"), compiler.expressions
    node.ignore("sendCorrelationId", "persistentDelivery", "disableMessageId", "disableMessageTimestamp")
    node.only("transactionalAction", "JOIN_IF_POSSIBLE", "NOT_SUPPORTED")
    prefix = "/topic/" if node.choice("destinationType", ("QUEUE", "TOPIC"), "QUEUE") == "TOPIC" else ""
    destination = expressions.text(node, node.need("destination"))
    message = node.child("message") or Node("jms:message", node.file, node.line, compiler.properties)
    message.ignore("sendContentType", "sendEncoding")
    encoding = encoding_of(message, "outboundEncoding") or config.encoding
    body = expressions.value(message, message.child_text("body") or "#[payload]")
    properties = expressions.fields(message, message.child_text("properties"))
    content_type, correlation, kind = (
        expressions.optional_text(message, message.get(name))
        for name in ("outboundContentType", "correlationId", "jmsType")
    )

    def run(event: Event) -> None:
        document = encoded(as_document(body(event)), encoding)
        mime = content_type(event) or document.format.mime
        own = {"MM_MESSAGE_CONTENT_TYPE": mime, "correlation-id": correlation(event), "type": kind(event)}
        own["MM_MESSAGE_ENCODING"] = document.format.parameters.get("encoding")
        config.broker.send(
            prefix + destination(event),
            document.open().read(),
            headers={**own, **properties(event)},
            content_type=mime,
        )

    return run


class Listener(Starter):
    keeps_track = True

    def __init__(
        self,
        node: Node,
        config: Config,
        name: str,
        event_of: Callable[[queue.Message], Event],
        format: Callable[[Format], Format],
    ) -> None:
        self._node, self._event, self._format = node, event_of, format
        self._subscription = Subscription(url=config.url, queue=name, options=config.login)

    def trigger(self, flow: Launch, visits: list[Visit] | None = None) -> QueueTrigger:
        def fire(firing: Firing[list[queue.Message]]) -> None:
            with flow.fired(firing, visits) as visit:
                flow.run(self._event(firing.data[0]))
                visit.wait_for_background()

        return QueueTrigger(flow.owner, self._subscription, fire, flow.settings)

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        """Without a payload, it takes the messages that are waiting, until the trigger gives up."""
        if payload is not None:
            return super().once(flow, payload.retyped(self._format(payload.format)))
        results, visits = flow.finish_all(), list[Visit]()
        trigger, heard = self.trigger(flow, visits), time.monotonic()
        try:
            # A consumer waits for a broker that is down, which would look like an empty queue.
            queue.Broker(self._subscription.url, **self._subscription.options).connect().close()
            while time.monotonic() - heard < _QUIET:
                taken, had_room = len(visits), trigger.has_room
                pause(trigger.step())
                heard = heard if had_room and taken == len(visits) else time.monotonic()
        except HinnyError as error:
            if not (visits and visits[-1].errors):
                Visit.current().errors.append(located(error, self._node))
        finally:
            trigger.close()
        Visit.current().errors += [error for visit in visits for error in visit.errors]
        return results + [result for visit in visits for result in visit.wait()]


@mule4.source("jms:listener")
def _listener(compiler: Compiler, node: Node) -> Starter:
    config, name = compiler.config(node, "jms:config"), node.fixed("destination")
    node.ignore("numberOfConsumers", "primaryNodeOnly")
    node.only("transactionalAction", "NONE")
    _check_consumer(node)
    format = format_of(node, "inboundContentType", "inboundEncoding")

    def event_of(message: queue.Message) -> Event:
        headers = message.headers
        mime = headers.get("MM_MESSAGE_CONTENT_TYPE") or message.content_type or config.content_type or TEXT
        sent = declared(mime, headers.get("MM_MESSAGE_ENCODING") or config.encoding)(PLAIN)
        known: dict[str, Any] = {
            "messageId": message.id,
            "correlationId": headers.get("correlation-id"),
            "type": headers.get("type"),
            "redelivered": message.redelivered,
            "destination": {"destination": name, "destinationType": "QUEUE"},
        }
        attributes = {"headers": known, "properties": {"userProperties": dict(headers), "all": dict(headers)}}
        return Event(Document(sent, data=message.body).retyped(format(sent)), attributes)

    return Listener(node, config, name, event_of, format)
