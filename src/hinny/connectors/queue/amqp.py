"""AMQP 0-9-1, which RabbitMQ speaks, through pika."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from hinny.connectors.network import MaybeOutage, tls_context
from hinny.connectors.queue.link import HEARTBEAT_SECONDS, Address, Destination, Settlement
from hinny.connectors.queue.message import Message
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError, Misconfigured, Unavailable, needs_extra

with needs_extra("amqp"):
    import pika
    from pika import exceptions
    from pika.adapters.utils.connection_workflow import AMQPConnectorException

_FAILURES = (exceptions.AMQPError, AMQPConnectorException, OSError)
_REFUSALS = ("ACCESS_REFUSED", "NOT_ALLOWED", "NOT_FOUND", "PRECONDITION_FAILED", "RESOURCE_LOCKED")
# What passes: a full queue, a queue whose node is down, and a message held for too long.
_PASSING = ("partial tx completion", "is down or inaccessible", "timed out")

# pika logs each failure several times over, with tracebacks, before it raises it.
if logging.getLogger("pika").level == logging.NOTSET:
    logging.getLogger("pika").setLevel(logging.CRITICAL)


class AmqpLink:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._in_transaction = False
        self._returned: list[Any] = []
        self._prefetch = 0
        tls = tls_context(address.ca_file, address.cert_file, address.key_file) if address.tls else None
        parameters = pika.ConnectionParameters(
            host=address.host,
            port=address.port,
            virtual_host=address.vhost or "/",
            credentials=pika.PlainCredentials(address.user or "guest", address.password or "guest"),
            ssl_options=pika.SSLOptions(tls, address.host) if tls else None,
            heartbeat=HEARTBEAT_SECONDS * 2,
            socket_timeout=min(address.timeout, 10),
            stack_timeout=address.timeout,
            blocked_connection_timeout=address.timeout,
            client_properties={"connection_name": "hinny"},
        )
        with self._explained():
            self._connection = pika.BlockingConnection(parameters)
            self._channel = self._connection.channel()

    def check(self, destination: Destination) -> None:
        with self._explained():
            if destination.exchange:
                self._channel.exchange_declare(destination.exchange, passive=True)
                return
            try:
                # Passive first, since a queue that exists may have settings that differ from ours.
                self._channel.queue_declare(destination.name, passive=True)
            except exceptions.ChannelClosedByBroker as error:
                if error.reply_code != 404:
                    raise
                with suppress(exceptions.ChannelClosedByBroker):
                    self._connection.process_data_events(0)  # pika raises it once more here.
                self._channel, self._in_transaction = self._connection.channel(), False
                self._channel.queue_declare(destination.name, durable=True)

    def publish(self, destination: Destination, messages: Sequence[Message]) -> None:
        with self._explained(maybe_sent=True):
            if not self._in_transaction:
                # One commit confirms a whole group, where pika would wait for each message's own confirm.
                self._channel.tx_select()
                self._channel.add_on_return_callback(lambda *returned: self._returned.append(returned))
                self._in_transaction = True
            for message in messages:
                properties = pika.BasicProperties(
                    content_type=message.content_type,
                    message_id=message.id,
                    headers=dict(message.headers) or None,
                    correlation_id=_short(message.headers.get("correlation-id")),
                    reply_to=_short(message.headers.get("reply-to")),
                    delivery_mode=2,
                )
                self._channel.basic_publish(
                    destination.exchange or "", destination.name, message.body, properties, mandatory=True
                )
            self._channel.tx_commit()
            self._connection.process_data_events(0)
        if self._returned:
            raise Misconfigured(
                f"{self._address} has no queue for {destination.name!r} at the exchange "
                f"{destination.exchange or ''!r}, so the messages were not kept. Bind a queue to it."
            )

    def subscribe(self, queue: str, prefetch: int, deliver: Callable[[Message], None]) -> None:
        def on_message(channel: Any, method: Any, properties: Any, body: bytes) -> None:
            headers = dict(properties.headers or {})
            named = {"correlation-id": properties.correlation_id, "reply-to": properties.reply_to}
            headers.update({name: value for name, value in named.items() if value})
            id, delivery = properties.message_id or None, (self, method.delivery_tag)
            deliver(Message(body, id, headers, properties.content_type, method.redelivered, delivery))

        self.check(Destination(queue))
        self._prefetch = prefetch
        with self._explained():
            self._channel.basic_qos(prefetch_count=prefetch)
            self._channel.basic_consume(queue, on_message)

    def pump(self, seconds: float) -> None:
        with self._explained():
            self._connection.process_data_events(seconds)
        if not (self._channel.is_open and self._channel.consumer_tags):
            raise Unavailable(f"{self._address} ended the subscription.")

    def wake(self) -> None:
        with suppress(*_FAILURES):
            self._connection.add_callback_threadsafe(lambda: None)

    def settle(self, tags: Sequence[Any], settlement: Settlement) -> None:
        with self._explained():
            for tag in tags:
                if settlement == "ack":
                    self._channel.basic_ack(tag)
                else:
                    self._channel.basic_reject(tag, requeue=settlement == "requeue")
            # Those have no reply, but this has, and the broker takes them in order.
            self._channel.basic_qos(prefetch_count=self._prefetch)

    def close(self) -> None:
        with suppress(*_FAILURES):
            self._connection.close()

    @contextmanager
    def _explained(self, *, maybe_sent: bool = False) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise self._explain(error, maybe_sent) from None

    def _explain(self, error: BaseException, maybe_sent: bool) -> HinnyError:
        while error.args and isinstance(error.args[0], BaseException):
            error = error.args[0]
        error = getattr(error, "exception", error)
        said = scrub(getattr(error, "reply_text", None) or str(error))
        if any(word in said for word in _PASSING) and isinstance(error, exceptions.ChannelClosed):
            return Unavailable(f"{self._address} could not take it for now: {said}", maybe_sent=maybe_sent)
        if maybe_sent and "PRECONDITION_FAILED" in said:
            # Such as a message over the broker's own limit on size.
            return MaybeOutage(f"{self._address} declined a message: {said}", maybe_sent=True)
        if any(word in said for word in _REFUSALS):
            return Misconfigured(f"{self._address} refused: {said}")
        if isinstance(error, exceptions.ConnectionBlockedTimeout):
            return Unavailable(f"{self._address} is short of memory or disk.", maybe_sent=maybe_sent)
        explained = self._address.unreachable(error)
        if isinstance(explained, Unavailable):
            explained.maybe_sent = maybe_sent
        return explained


def _short(header: object) -> str | None:
    """The header, if it fits in the property of the same name, where other clients look for it."""
    return header if isinstance(header, str) and len(header.encode()) <= 255 else None
