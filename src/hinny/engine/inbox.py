"""Carries events from workers to the coordinator, which is woken only when that is worth a switch."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class Inbox(Generic[T]):
    def __init__(self) -> None:
        self._events: deque[T] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()

    def put(self, event: T, *, can_wait: bool = False) -> None:
        """`can_wait` says that the sender has more to do, and does not depend on an answer."""
        self._events.append(event)
        if not can_wait:
            self._bell.put(None)

    def take(self, wait: float) -> Iterator[T]:
        """The events that are there, after waiting up to `wait` seconds for the bell."""
        with suppress(Empty):
            self._bell.get(timeout=wait)
            while True:
                self._bell.get_nowait()
        for _ in range(len(self._events)):
            yield self._events.popleft()
