"""Fires for a queue's messages, and acknowledges them once their records are stored."""

from __future__ import annotations

import inspect
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from logging import INFO, WARNING

from hinny.connectors.queue import Broker, Consumer, Message
from hinny.engine import Settings
from hinny.front.reports import MESSAGES
from hinny.front.triggers import Subscription
from hinny.model.errors import InputError, UsageError
from hinny.triggers.base import Trigger
from hinny.triggers.firing import PASSING, Firing

_LOOK = 0.25
#: Seconds without room after which the trigger disconnects, since a broker takes back what is held too long.
_LONGEST_HOLD = 60.0


def _identity(message: Message) -> str | None:
    """With the body, since some senders give many messages one id."""
    return message.id and f"{message.id} {sha256(message.body).hexdigest()}"


def _has_come_back(message: Message) -> bool:
    """RabbitMQ's quorum queues count a message's returns, and drop it after the twentieth by default."""
    return str(message.headers.get("x-delivery-count", 0)) != "0"


class QueueTrigger(Trigger):
    """Messages fire in the order in which the broker gives them. None is given back to be tried again."""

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
        #: Received, and not yet acknowledged.
        self._in_hand: list[Message] = []
        self._stored_key = MESSAGES + self.key
        self._hold_until = math.inf

    def step(self) -> float:
        self.is_working = False
        if not self.has_room:
            if time.monotonic() > self._hold_until:
                self.close()
            return _LOOK / 10
        self._hold_until = time.monotonic() + _LONGEST_HOLD
        if self._consumer is None:
            self._take_stored()
            self._consumer = Consumer(
                self._broker, self._subscription.queue, batch_size=self._subscription.batch
            )
            self.say(INFO, "Started.")
        self.outage, self.is_working = self._consumer.outage, self._consumer.is_subscribed
        if not (self._in_hand and self._consumer.holds(self._in_hand)):
            self._in_hand = self._consumer.receive(_LOOK)
        if not (messages := self._in_hand) or self.is_stopping:
            return 0
        if is_at_risk := any(map(_has_come_back, messages)):
            self._store(messages)
        else:
            self._take(messages, list(map(_identity, messages)))
        self.confirm_lease()
        self._in_hand = []
        if not self._consumer.ack(messages):
            self.say(
                WARNING, "The connection was lost before the acknowledgement, so the broker sends it again."
            )
        if is_at_risk:
            self._take_stored()
        return 0

    def _store(self, messages: list[Message]) -> None:
        """In the home, a message can wait for its job however long and through any number of restarts."""
        stored = [
            (_identity(each) or os.urandom(12).hex(), vars(replace(each, delivery=None))) for each in messages
        ]
        self.notes.change({self._stored_key: stored}, self.lease)

    def _take_stored(self) -> None:
        try:
            if stored := self.notes.get(self._stored_key):
                self._take([Message(**fields) for _, fields in stored], [id for id, _ in stored])
                self.notes.change({self._stored_key: None}, self.lease)
                self.reports.clear(f"stranded-{self.id}")
        except BaseException:
            self.close()
            raise

    def _take(self, messages: list[Message], ids: Sequence[str | None]) -> None:
        """Raises if the messages are to be tried again. One that is itself at fault is parked."""
        firing = self.firing(messages, *ids)
        try:
            self._fire(firing)
            if firing.cut_short:
                raise firing.cut_short
            for _, started in firing.instances:
                if not started.is_loaded:
                    raise InputError(f"{started.id} could not load the message.")
        except Exception as error:
            if isinstance(error, (*PASSING, UsageError)) or firing.cut_short or self.is_stopping:
                raise
            self.confirm_lease()
            parked = self._broker.park(self._subscription.queue, messages, str(error))
            self.report(error, f"The message is parked in the queue {parked}.")
            advice = "Move what is to run again back to its queue."
            self.reports.note(f"parked-{self.id}", f"Messages are parked in {parked}.", error, advice=advice)

    def close(self) -> None:
        consumer, self._consumer, self._in_hand, self.outage = self._consumer, None, [], None
        if consumer:
            consumer.close()
