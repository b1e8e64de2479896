"""One broker: its address, and the connections that messages are sent over."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hinny.connectors.idempotency import next_key
from hinny.connectors.network import FilePath, note_write, split_url
from hinny.connectors.queue.link import Address, Destination, Link
from hinny.connectors.queue.message import Message, compose
from hinny.masking.secrets import scrub
from hinny.model.call import current_call, is_trial
from hinny.model.durations import Duration, seconds
from hinny.model.errors import HinnyError, UsageError

_PORTS = {"amqp": 5672, "amqps": 5671, "stomp": 61613, "stomps": 61614}
# A parked message must not expire, and starts its count of deliveries anew.
_NOT_PARKED = ("expires", "expiration", "x-delivery-count")


class Broker:
    """`url` is amqp://user:password@host/vhost or stomp://user:password@host; amqps and stomps add TLS.

    It connects on first use, and is thread-safe.
    """

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        timeout: Duration = 30,
        max_message_bytes: int = 16 * 2**20,
        ca_file: FilePath | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
    ) -> None:
        form = "A broker's URL reads amqp://user:password@host/vhost, or starts with amqps, stomp or stomps"
        scheme, host, port, vhost, user, password = split_url(url, _PORTS, form, user, password)
        if not scheme.endswith("s") and (ca_file or cert_file):
            raise UsageError(f"ca_file= and cert_file= are for TLS, which takes {scheme}s:// in the URL.")
        self.address = Address(
            protocol=scheme.removesuffix("s"),
            tls=scheme.endswith("s"),
            host=host,
            port=port,
            vhost=vhost or None,
            user=user or None,
            password=password,
            timeout=seconds(timeout, "timeout"),
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
        )
        if not self.address.timeout:
            raise UsageError("timeout must be more than zero.")
        self.max_message_bytes = max_message_bytes
        self._idle: list[Link] = []
        self._pid = os.getpid()

    def __repr__(self) -> str:
        return f"queue.Broker({self.address.protocol} {self.address.host}:{self.address.port})"

    def send(
        self,
        queue: str,
        body: Any,
        *,
        id: str | None = None,
        headers: Mapping[str, Any] | None = None,
        content_type: str | None = None,
        exchange: str | None = None,
    ) -> str:
        """Returns the message's id, once the broker has stored it. A repeated step sends the same id."""
        destination = self.destination(queue, exchange)
        id = str(id or next_key() or uuid.uuid4())
        message = compose(
            body, id=id, headers=headers or {}, content_type=content_type, max_bytes=self.max_message_bytes
        )
        if not is_trial():
            self.deliver(destination, [message])
        note_write()
        if not current_call.get():
            self.close()
        return id

    def park(self, queue: str, messages: Sequence[Message], reason: str) -> str:
        """Copies a queue's messages to the one beside it for those that failed, and returns its name."""
        name = f"{queue.rpartition('/')[2] if queue.startswith('/') else queue}.parked"
        note = {"hinny_error": scrub(reason).replace("\0", "").encode(errors="replace").decode()[:1000]}
        copies = [
            replace(each, headers={k: v for k, v in each.headers.items() if k not in _NOT_PARKED} | note)
            for each in messages
        ]
        self.deliver(self.destination(name), copies)
        self.close()
        return name

    def destination(self, queue: str, exchange: str | None = None) -> Destination:
        is_named = isinstance(queue, str) and (queue or exchange) and queue.isprintable()
        if not is_named or len(queue.encode()) > 255:
            raise UsageError(f"{queue!r} is not the name of a queue.")
        if exchange and self.address.protocol != "amqp":
            raise UsageError('exchange= is for AMQP. Over STOMP, name the destination: "/exchange/NAME/KEY".')
        return Destination(queue, exchange)

    def connect(self) -> Link:
        if self.address.protocol == "amqp":
            from hinny.connectors.queue.amqp import AmqpLink

            return AmqpLink(self.address)
        from hinny.connectors.queue.stomp import StompLink

        return StompLink(self.address)

    def probe(self) -> str:
        """Tries the login. A queue is not looked for, since a missing one is made when it is first used."""
        self.connect().close()
        return f"{self.address.protocol}://{self.address.host}:{self.address.port}: logged in"

    def deliver(self, destination: Destination, messages: Sequence[Message]) -> None:
        link = self._ready_link(destination)
        try:
            link.publish(destination, messages)
        except BaseException:
            link.close()
            raise
        self._idle.append(link)

    def close(self) -> None:
        """Closes the idle connections. The broker can be used again."""
        while link := self._take_idle():
            link.close()

    def _take_idle(self) -> Link | None:
        if self._pid != os.getpid():
            # A forked process must not talk over its parent's sockets.
            self._pid, self._idle = os.getpid(), []
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _ready_link(self, destination: Destination) -> Link:
        while True:
            kept = self._take_idle()
            link = kept or self.connect()
            try:
                link.check(destination)
            except HinnyError:
                link.close()
                if not kept:
                    raise
            else:
                return link


def as_broker(broker: Broker | str) -> Broker:
    return broker if isinstance(broker, Broker) else Broker(broker)
