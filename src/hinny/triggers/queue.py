"""Fires for a queue's messages, and acknowledges them once their records are stored."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from hashlib import sha256
from logging import INFO, WARNING

from hinny.connectors.queue import Broker, Consumer, Message
from hinny.engine import Settings
from hinny.front.triggers import Subscription
from hinny.model.errors import InputError, UsageError
from hinny.triggers.base import Trigger
from hinny.triggers.firing import Firing

_LOOK = 0.25


def _identity(message: Message) -> str | None:
    """With the body, since some senders give many messages one id."""
    return message.id and f"{message.id} {sha256(message.body).hexdigest()}"


class QueueTrigger(Trigger):
    """Messages fire in the order in which the broker gives them."""

    def __init__(
        self,
        owner: str,
        subscription: Subscription,
        fire: Callable[[Firing[list[Message]]], object],
        settings: Settings,
    ) -> None:
        known = list(inspect.signature(Broker).parameters)[1:]
        if unknown := [name for name in subscription.options if name not in known]:
            raise UsageError(
                f"There is no option {unknown[0]}=. A queue has: batch, format, {', '.join(known)}."
            )
        self._broker = Broker(subscription.url, **subscription.options)
        address, queue = self._broker.address, self._broker.destination(subscription.queue).name
        place = f"{address.host}:{address.port}{f'/{address.vhost}' if address.vhost else ''}"
        super().__init__(owner, f"queue {queue} at {place}", settings)
        self._subscription, self._fire = subscription, fire
        self._consumer: Consumer | None = None

    def step(self) -> float:
        if self._consumer is None:
            self._consumer = Consumer(
                self._broker, self._subscription.queue, batch_size=self._subscription.batch
            )
            self.say(INFO, "Started.")
        if not self.has_room:
            return _LOOK / 10
        if not (messages := self._consumer.receive(_LOOK)) or self.is_stopping:
            return 0
        try:
            self._take(messages)
        except BaseException:
            self._consumer.requeue(messages)
            raise
        if not self._consumer.ack(messages):
            self.say(
                WARNING, "The connection was lost before the acknowledgement, so the broker sends it again."
            )
        return 0

    def _take(self, messages: list[Message]) -> None:
        firing = self.firing(messages, *map(_identity, messages))
        self._fire(firing)
        if firing.cut_short:
            raise firing.cut_short
        for _, started in firing.instances:
            if not started.is_loaded:
                raise InputError(f"{started.id} was not loaded, so the broker keeps the message.")

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()
