"""Takes messages from a queue, and leaves each with the broker until it is acknowledged."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, Self

from hinny.connectors.network import pauses
from hinny.connectors.queue.broker import Broker, as_broker
from hinny.connectors.queue.link import Link, Settlement
from hinny.connectors.queue.message import Message
from hinny.model.durations import Duration, seconds
from hinny.model.errors import Unavailable, UsageError

_log = logging.getLogger("hinny.connectors.queue")
_WARN_EVERY = 60.0


class Consumer:
    """Connects at the first `receive`, and again whenever the connection is lost.

    A thread of its own keeps the connection alive, however long the caller takes over a batch. At most
    `batch_size` messages are unacknowledged at a time, so settle one batch before asking for the next.
    """

    def __init__(self, broker: Broker | str, queue: str, *, batch_size: int = 100) -> None:
        if isinstance(batch_size, bool) or not isinstance(batch_size, int) or not 1 <= batch_size <= 30_000:
            raise UsageError(f"batch_size={batch_size!r}: give a whole number from 1 to 30,000.")
        self._broker = as_broker(broker)
        self.queue, self.batch_size = self._broker.destination(queue).name, batch_size
        #: Why the broker cannot be reached, while that is so.
        self.outage: Unavailable | None = None
        self.is_subscribed = False
        self._changed = threading.Condition()
        self._inbox: deque[Message] = deque()
        self._unsettled: set[Any] = set()
        self._orders: deque[tuple[list[Any], Settlement, Future[bool]]] = deque()
        self._link: Link | None = None
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._stopped = False
        self._closed = threading.Event()

    def __repr__(self) -> str:
        return f"queue.Consumer({self._broker!r}, {self.queue!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def receive(self, wait: Duration = 1, *, linger: Duration = 0.1) -> list[Message]:
        """Waits up to `wait` for a message, and then up to `linger` for the batch to fill.

        The list is empty if none came, also during an outage and after `stop`. What waiting cannot mend,
        such as a refused password, raises `Misconfigured`; a later call then tries anew.
        """
        wait, linger = seconds(wait, "wait"), seconds(linger, "linger")
        with self._changed:
            if self._thread is None and not self._stopped:
                self._thread = threading.Thread(target=self._serve, name=f"queue {self.queue}", daemon=True)
                self._thread.start()
            if self._changed.wait_for(lambda: self._inbox or self._error or self._stopped, wait):
                self._changed.wait_for(
                    lambda: len(self._inbox) >= self.batch_size or self._error or self._stopped, linger
                )
            if self._stopped:
                return []
            if error := self._error:
                self._error = self._thread = None
                raise error
            return [self._inbox.popleft() for _ in range(min(len(self._inbox), self.batch_size))]

    def holds(self, messages: Iterable[Message]) -> bool:
        """Whether they can still be settled. After a lost connection, the broker delivers them anew."""
        with self._changed:
            return all(message.delivery in self._unsettled for message in messages)

    def ack(self, messages: Iterable[Message]) -> bool:
        """Has the broker forget the messages. False if their connection was lost: they may come again."""
        return self._settle(messages, "ack")

    def requeue(self, messages: Iterable[Message]) -> bool:
        """Gives the messages back, to be delivered again."""
        return self._settle(messages, "requeue")

    def reject(self, messages: Iterable[Message]) -> bool:
        """Refuses the messages for good. The broker dead-letters them if it is set up to, or drops them."""
        return self._settle(messages, "reject")

    def stop(self) -> None:
        """Makes `receive` return at once, from any thread. Messages in hand can still be settled."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def close(self) -> None:
        """Disconnects. The broker keeps all that was not acknowledged."""
        self.stop()
        self._closed.set()
        link, thread = self._link, self._thread
        if link:
            link.wake()
        if thread:
            # One that is still connecting ends by itself.
            thread.join(2 if link else 0.1)

    def _settle(self, messages: Iterable[Message], settlement: Settlement) -> bool:
        deliveries = [message.delivery for message in messages]
        done: Future[bool] = Future()
        with self._changed:
            link = self._link
            # A tag means something only on its own connection, and only once.
            current = [each for each in dict.fromkeys(deliveries) if each and each in self._unsettled]
            self._unsettled.difference_update(current)
            if current and link:
                self._orders.append(([tag for _, tag in current], settlement, done))
                link.wake()
            else:
                done.set_result(True)
        return done.result() and all(each and each[0] is link for each in deliveries)

    def _serve(self) -> None:
        warned, waits = -_WARN_EVERY, pauses(0.1, 5)
        while not self._closed.is_set():
            try:
                self._consume()
            except Unavailable as outage:
                if self.outage is None:
                    waits = pauses(0.1, 5)
                if not self.outage or time.monotonic() - warned > _WARN_EVERY:
                    warned = time.monotonic()
                    _log.warning("The queue %s is waiting for its broker. %s", self.queue, outage)
                self.outage = outage
                self._closed.wait(next(waits))
            except Exception as error:
                with self._changed:
                    self._error = error
                    self._changed.notify_all()
                return

    def _consume(self) -> None:
        link = self._link = self._broker.connect()
        try:
            if not self._closed.is_set():
                link.subscribe(self.queue, self.batch_size, self._arrived)
            self.outage, self.is_subscribed = None, True
            while not self._closed.is_set():
                while self._orders:
                    tags, settlement, done = self._orders[0]
                    link.settle(tags, settlement)
                    self._orders.popleft()
                    done.set_result(True)
                link.pump(0.5)
        finally:
            with self._changed:
                self._link, self.is_subscribed = None, False
                self._inbox.clear()
                self._unsettled.clear()
                while self._orders:
                    self._orders.popleft()[2].set_result(False)
            link.close()

    def _arrived(self, message: Message) -> None:
        with self._changed:
            if message.delivery and message.delivery[0] is self._link:
                self._inbox.append(message)
                self._unsettled.add(message.delivery)
                if len(self._inbox) in (1, self.batch_size):
                    self._changed.notify_all()
