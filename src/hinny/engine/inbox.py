"""Carries events from workers to the coordinator, which is woken only when that is worth a switch."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
_RING_EVERY = 0.01


class Inbox(Generic[T]):
    def __init__(self) -> None:
        self._events: deque[T] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._rung_at = 0.0

    def put(self, event: T, *, can_wait: bool = False) -> None:
        """`can_wait` says that the sender has more to do, and does not depend on an answer."""
        self._events.append(event)
        now = time.monotonic()
        if not can_wait or now - self._rung_at >= _RING_EVERY:
            self._rung_at = now
            self._bell.put(None)

    def take(self, wait: float) -> Iterator[T]:
        """The events that are there, after waiting up to `wait` seconds for the bell."""
        with suppress(Empty):
            self._bell.get(timeout=wait)
            while True:
                self._bell.get_nowait()
        for _ in range(len(self._events)):
            yield self._events.popleft()
