"""Remembers the answers to lookups, within bounds on number, bytes and age."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from hinny.connectors.http.response import Response

MAX_BYTES = 64 * 2**20


def _size(response: Response) -> int:
    headers = sum(len(name) + len(value) for name, value in response.headers.items())
    return len(response.url) + headers + len(response.body)


class Cache:
    def __init__(self, entries: int, seconds: float) -> None:
        self._most, self._seconds = entries, seconds
        self._lock = threading.Lock()
        self._entries: OrderedDict[str, tuple[Hashable, float, Response]] = OrderedDict()
        self._fetching: dict[str, Future[None]] = {}
        self._bytes = 0

    def get(self, url: str, variant: Hashable, fetch: Callable[[], Response]) -> Response:
        """Threads that ask for a URL while it is being fetched wait for that one call."""
        with self._lock:
            if known := self._known(url, variant):
                return known
            theirs = self._fetching.get(url)
            if theirs is None:
                mine = self._fetching[url] = Future()
        if theirs is not None:
            theirs.result()
            with self._lock:
                known = self._known(url, variant)
            return known or fetch()
        try:
            response = fetch()
            with self._lock:
                if self._fetching.get(url) is mine and response.status in (200, 404):
                    self._keep(url, variant, response)
            return response
        finally:
            with self._lock:
                if self._fetching.get(url) is mine:
                    del self._fetching[url]
            mine.set_result(None)

    def forget(self, url: str) -> None:
        with self._lock:
            self._drop(url)
            # An answer that is on its way may be from before the change.
            self._fetching.pop(url, None)

    def _known(self, url: str, variant: Hashable) -> Response | None:
        entry = self._entries.get(url)
        if entry is None or entry[0] != variant or entry[1] <= time.monotonic():
            return None
        self._entries.move_to_end(url)
        return entry[2]

    def _keep(self, url: str, variant: Hashable, response: Response) -> None:
        self._drop(url)
        self._entries[url] = (variant, time.monotonic() + self._seconds, response)
        self._bytes += _size(response)
        while len(self._entries) > self._most or self._bytes > MAX_BYTES:
            self._drop(next(iter(self._entries)))

    def _drop(self, url: str) -> None:
        if entry := self._entries.pop(url, None):
            self._bytes -= _size(entry[2])
