"""Tells a server error that one request provokes from an outage.

The first must fail its record, or the job never ends. The second must fail none. What separates them is
whether the same endpoint serves other requests between this one's attempts.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

#: Times that a request must fail again right after another one succeeded.
STRIKES = 3
#: The same, while requests that failed are seen to succeed later.
STRIKES_WHEN_FLAKY = 10
#: With no other request to compare with: how long one must keep failing, and how many may be blamed so.
GUESS_AFTER_SECONDS = 30.0
GUESSES = 3
_CASUALTIES = 3
_REMEMBERED = 4096


@dataclass(slots=True)
class _Endpoint:
    successes: int = 0
    #: A URL that was read successfully, and can be read again to see whether the service is well.
    known_good: str | None = None
    flaky_until: float = 0.0
    #: Different requests that have failed since the last success.
    casualties: int = 0
    closed_until: float = 0.0


@dataclass(slots=True)
class _Suspect:
    since: float
    successes_seen: int
    strikes: int = 0
    blamed: bool = False


class Blame:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._endpoints: dict[Hashable, _Endpoint] = {}
        self._suspects: dict[Hashable, _Suspect] = {}
        self._guessed: list[Hashable] = []

    def succeeded(self, endpoint: Hashable, request: Callable[[], Hashable], read_url: str | None) -> None:
        state = self._endpoints.get(endpoint) or self._add(endpoint)
        state.successes += 1
        state.known_good = read_url
        state.casualties, state.closed_until = 0, 0.0
        if self._suspects:
            with self._lock:
                self._guessed = [each for each in self._guessed if each != endpoint]
                if self._suspects.pop((endpoint, request()), None):
                    state.flaky_until = time.monotonic() + 60

    def holds_back(self, endpoint: Hashable, request: Callable[[], Hashable]) -> bool:
        """Whether a new write should wait, since those before it all ended with their outcome unknown.

        An at-most-once step fails each such record, so an outage would otherwise fail all of them.
        """
        state = self._endpoints.get(endpoint)
        closed = state is not None and time.monotonic() < state.closed_until
        return closed and (endpoint, request()) not in self._suspects

    def serves_others(self, endpoint: Hashable, probe: Callable[[str], bool]) -> bool:
        state = self._endpoints.get(endpoint)
        return bool(state and state.known_good and probe(state.known_good))

    def is_at_fault(
        self, endpoint: Hashable, request: Hashable, probe: Callable[[str], bool], *, may_guess: bool
    ) -> bool:
        """Notes a failure of the request, and says whether to blame it rather than the service."""
        state, now = self._endpoints.get(endpoint) or self._add(endpoint), time.monotonic()
        with self._lock:
            suspect = self._suspects.get((endpoint, request))
            if suspect is None:
                if len(self._suspects) >= _REMEMBERED:
                    del self._suspects[next(iter(self._suspects))]
                self._suspects[endpoint, request] = _Suspect(now, state.successes)
                state.casualties += 1
                if state.casualties > _CASUALTIES:
                    state.closed_until = now + 2 ** min(state.casualties - _CASUALTIES - 1, 6)
                return False
        if suspect.blamed:
            return True
        if state.successes > suspect.successes_seen or self.serves_others(endpoint, probe):
            suspect.strikes += 1
        suspect.successes_seen = state.successes
        suspect.blamed = suspect.strikes >= (STRIKES_WHEN_FLAKY if now < state.flaky_until else STRIKES)
        if may_guess and not suspect.blamed and not state.known_good:
            with self._lock:
                if now - suspect.since >= GUESS_AFTER_SECONDS and len(self._guessed) < GUESSES:
                    self._guessed.append(endpoint)
                    suspect.blamed = True
        return suspect.blamed

    def _add(self, endpoint: Hashable) -> _Endpoint:
        with self._lock:
            if len(self._endpoints) >= _REMEMBERED:
                del self._endpoints[next(iter(self._endpoints))]
            return self._endpoints.setdefault(endpoint, _Endpoint())
