"""The JMS connector, which reaches its broker over STOMP."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from typing import Any

from hinny.connectors import queue
from hinny.front.triggers import Subscription
from hinny.model.errors import HinnyError
from hinny.model.result import Result
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import ERROR_TYPES, mule4
from hinny.mule.elements.core import encoding_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Starter
from hinny.mule.runtime.documents import TEXT, Document, Format, as_document, declared, encoded
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.visit import Visit, pause
from hinny.triggers import Firing, QueueTrigger

_OPENWIRE, _STOMP = "61616", "61613"
#: Seconds without a message after which `hinny run` takes the queue for empty.
_QUIET = 1.5

ERROR_TYPES["jms"] = "JMS", lambda error: "PUBLISHING"


@dataclass
class _Config:
    url: str
    login: dict[str, str]
    content_type: str
    broker: queue.Broker
    encoding: str


@mule4.config("jms:config")
def _config(compiler: Compiler, node: Node) -> _Config:
    connection, setting = node.need_child("active-mq-connection"), f"hinny.jms.{node.need('name')}.url"
    node.ignore("sendCorrelationId")
    connection.ignore("specification", "clientId")
    connection.drop("caching-strategy")
    factory, given = connection.child("factory-configuration"), ""
    if factory:
        given = factory.fixed("brokerUrl")
        factory.ignore("initialRedeliveryDelay", "redeliveryDelay", "maxRedelivery", "trustAllPackages")
        factory.drop("trusted-packages")
    if not (url := compiler.properties.get(setting)):
        if not (found := re.search(r"\b(tcp|nio|ssl|stomp|amqp)://([\w.-]+)(?::(\d+))?", given)):
            raise (factory or connection).refusal(
                f"There is no broker inside hinny. Name one: -D {setting}=stomp://HOST"
            )
        port = found[3] if found[3] and found[3] != _OPENWIRE and found[1] != "amqp" else _STOMP
        url = f"stomp{'s' * (found[1] == 'ssl')}://{found[2]}:{port}"
    login = {"user": connection.fixed("username"), "password": connection.secret("password")}
    login = {name: value for name, value in login.items() if value}
    broker = queue.Broker(url, user=login.get("user"), password=login.get("password"))
    return _Config(url, login, node.fixed("contentType").replace("*/*", ""), broker, encoding_of(node))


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


class _Listener(Starter):
    keeps_track = True

    def __init__(self, compiler: Compiler, node: Node) -> None:
        self._node, config = node, compiler.config(node, "jms:config")
        node.ignore("numberOfConsumers", "primaryNodeOnly")
        self._encoding, self._usual_encoding = encoding_of(node, "inboundEncoding"), config.encoding
        node.only("ackMode", "AUTO", "IMMEDIATE", "DUPS_OK")
        node.only("transactionalAction", "NONE")
        if kind := node.child("consumer-type"):
            kind.need_child("queue-consumer")
        self._mime, self._usual_mime = node.fixed("inboundContentType"), config.content_type or TEXT
        self._subscription = Subscription(
            url=config.url, queue=node.fixed("destination"), options=config.login
        )

    def _event(self, message: queue.Message) -> Event:
        headers = message.headers
        mime = (
            self._mime or headers.get("MM_MESSAGE_CONTENT_TYPE") or message.content_type or self._usual_mime
        )
        known: dict[str, Any] = {
            "messageId": message.id,
            "correlationId": headers.get("correlation-id"),
            "type": headers.get("type"),
            "redelivered": message.redelivered,
            "destination": {"destination": self._subscription.queue, "destinationType": "QUEUE"},
        }
        attributes = {"headers": known, "properties": {"userProperties": dict(headers), "all": dict(headers)}}
        encoding = self._encoding or headers.get("MM_MESSAGE_ENCODING") or self._usual_encoding
        return Event(
            Document(Format(mime, {"encoding": encoding} if encoding else {}), data=message.body), attributes
        )

    def trigger(self, flow: Launch, visits: list[Visit] | None = None) -> QueueTrigger:
        def fire(firing: Firing[list[queue.Message]]) -> None:
            with flow.fired(firing, visits) as visit:
                flow.run(self._event(firing.data[0]))
                visit.wait_for_side_work()

        return QueueTrigger(flow.owner, self._subscription, fire, flow.settings)

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        """Without a payload, it takes the messages that are waiting, and ends at the first that fails."""
        if payload is not None:
            return super().once(flow, payload.retyped(declared(self._mime, self._encoding)(payload.format)))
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
            Visit.current().errors += (
                visits[-1].errors if visits and visits[-1].errors else [located(error, self._node)]
            )
        finally:
            trigger.close()
        return results + [result for visit in visits for result in visit.wait()]


mule4.source("jms:listener")(_Listener)
