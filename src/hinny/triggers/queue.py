"""Fires for a queue's messages, and acknowledges them once their records are stored."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from logging import INFO, WARNING

from hinny.connectors.queue import Broker, Consumer, Message
from hinny.engine import Settings
from hinny.front.reports import MESSAGES
from hinny.front.triggers import Subscription
from hinny.model.errors import InputError, UsageError
from hinny.triggers.base import Trigger
from hinny.triggers.firing import PASSING, Firing
from hinny.triggers.unacknowledged import Unacknowledged

_LOOK = 0.25
#: Seconds without room after which the trigger disconnects, since a broker takes back what is held too long.
_LONGEST_HOLD = 60.0
_DOUBTFUL = (
    "It has no id, and the same body as a message that was loaded just before a crash or a lost connection. "
    "It is that message again, unless its sender has sent the same body twice."
)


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
        self._batch: Unacknowledged | None = None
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
            self._in_hand, self._batch = self._consumer.receive(_LOOK), None
        if not (messages := self._in_hand) or self.is_stopping:
            return 0
        batch = self._batch = self._batch or self._identify(messages)
        is_at_risk = any(map(_has_come_back, messages))
        if batch.to_take:
            (self._store if is_at_risk else self._take)(batch.to_take)
        if batch.doubtful:
            self._park(batch.doubtful, InputError(_DOUBTFUL))
        self.confirm_lease()
        if is_held := self._consumer.holds(messages):
            batch.before_acknowledging()
        self._in_hand = []
        if is_held and self._consumer.ack(messages):
            batch.after_acknowledging()
        else:
            self.say(
                WARNING, "The connection was lost before the acknowledgement, so the broker sends it again."
            )
        if is_at_risk:
            self._take_stored()
        return 0

    def _identify(self, messages: list[Message]) -> Unacknowledged:
        key = f"unacknowledged {self.key}"
        noted = {} if all(each.id for each in messages) else self.notes.get(key, {})
        return Unacknowledged(messages, noted, lambda now: self.notes.change({key: now}, self.lease))

    def _store(self, messages: Sequence[tuple[str, Message]]) -> None:
        """In the home, a message can wait for its job however long and through any number of restarts."""
        stored = [(id, vars(replace(each, delivery=None))) for id, each in messages]
        self.notes.change({self._stored_key: stored}, self.lease)

    def _take_stored(self) -> None:
        try:
            if stored := self.notes.get(self._stored_key):
                self._take([(id, Message(**fields)) for id, fields in stored])
                self.notes.change({self._stored_key: None}, self.lease)
                self.reports.clear(f"stranded-{self.id}")
        except BaseException:
            self.close()
            raise

    def _take(self, with_ids: Sequence[tuple[str, Message]]) -> None:
        """Raises if the messages are to be tried again. One that is itself at fault is parked."""
        firing = self.firing([message for _, message in with_ids], *(id for id, _ in with_ids))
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
            self._park(firing.data, error)

    def _park(self, messages: list[Message], error: Exception) -> None:
        self.confirm_lease()
        parked = self._broker.park(self._subscription.queue, messages, str(error))
        self.report(error, f"The message is parked in the queue {parked}.")
        advice = "Move what is to run again back to its queue."
        self.reports.note(f"parked-{self.id}", f"Messages are parked in {parked}.", error, advice=advice)

    def close(self) -> None:
        consumer, self._consumer, self._in_hand, self.outage = self._consumer, None, [], None
        if consumer:
            consumer.close()
