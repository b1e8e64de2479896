"""Gives ids to the messages that have none, as RabbitMQ's may, so that one is known when it comes again."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from hinny.connectors.queue import Message

_MOST_NOTED = 10_000


def _own_id(message: Message) -> str | None:
    """With the body, since some senders give many messages one id."""
    return message.id and f"{message.id} {sha256(message.body).hexdigest()}"


class Unacknowledged:
    """One batch of messages. Those without an id are noted in the home until the broker has forgotten them.

    `noted` has, by id, the hash of each one's body and whether its acknowledgement may have been sent.
    """

    def __init__(
        self, messages: Sequence[Message], noted: Mapping[str, Any], save: Callable[[Any], None]
    ) -> None:
        self._noted, self._save = dict(list(noted.items())[-_MOST_NOTED:]), save
        self._given: list[str] = []
        #: With their ids.
        self.to_take: list[tuple[str, Message]] = []
        #: Each is a message whose acknowledgement was lost, or another with the same body.
        self.doubtful: list[Message] = []
        earlier: dict[str, list[str]] = {}
        for id, (body, _) in self._noted.items():
            earlier.setdefault(body, []).append(id)
        for message in messages:
            if known := _own_id(message):
                self.to_take.append((known, message))
                continue
            same = earlier.get(body := sha256(message.body).hexdigest())
            self._given.append(id := same.pop() if same and message.redelivered else os.urandom(12).hex())
            if self._noted.setdefault(id, (body, False))[1]:
                self.doubtful.append(message)
            else:
                self.to_take.append((id, message))
        self._store()

    def _store(self) -> None:
        if self._given:
            self._save(self._noted or None)

    def before_acknowledging(self) -> None:
        self._noted |= {id: (self._noted[id][0], True) for id in self._given}
        self._store()

    def after_acknowledging(self) -> None:
        for id in self._given:
            del self._noted[id]
        self._store()
