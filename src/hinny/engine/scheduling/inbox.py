"""Carries work from other threads to the coordinator, which is woken only when that is worth a switch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class Inbox:
    """Any thread puts, and the coordinator serves."""

    def __init__(self) -> None:
        self._work: deque[Callable[[], object]] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()

    def put(self, work: Callable[[], object], *, can_wait: bool = False) -> None:
        """`can_wait` says that the sender has more to do, and does not depend on an answer."""
        self._work.append(work)
        if not can_wait:
            self._bell.put(None)

    def serve(self, wait: float) -> None:
        """Does the work that is there, after waiting up to `wait` seconds for the bell."""
        with suppress(Empty):
            self._bell.get(timeout=wait)
            while True:
                self._bell.get_nowait()
        for _ in range(len(self._work)):
            self._work.popleft()()
