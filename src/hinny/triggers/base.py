"""The loop that every trigger runs in."""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from hashlib import blake2b
from logging import ERROR, INFO
from typing import Any, TypeVar

from hinny.engine import Lease, Notes, Settings, signals
from hinny.masking.errors import as_sentence
from hinny.model.errors import HinnyError
from hinny.model.result import StartedBy
from hinny.triggers.firing import Firing, Underway

log = logging.getLogger("hinny")
T = TypeVar("T")
_STANDBY_WAIT = 0.5
_LONGEST_PAUSE = 60.0


def short_hash(*parts: object, size: int = 6) -> str:
    return blake2b(ascii(parts).encode(), digest_size=size).hexdigest()


class Trigger(ABC):
    """`what` describes it in logs, and tells it from its owner's other triggers."""

    #: Whether only one process on a home may run it at a time.
    exclusive = True
    #: How many of its instances may be unfinished before it takes nothing further.
    most_underway = 4
    started_by = StartedBy.MESSAGE

    def __init__(self, owner: str, what: str, settings: Settings) -> None:
        self.owner, self.what, self.settings = owner, what, settings
        self.key = short_hash(what)
        #: When it fires next, if it can tell, and the jobs to show that for.
        self.next_run: float | None = None
        self.jobs: Sequence[str] = ()
        self.clock: Callable[[], float] = time.monotonic
        self.notes = Notes(settings.home, owner)
        #: Held while it is this process that fires it.
        self.lease: Lease | None = None
        self.underway = Underway()
        self._stopping = threading.Event()

    def __str__(self) -> str:
        return f"{self.owner} ({self.what})"

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set() or signals.received() is not None

    @property
    def has_room(self) -> bool:
        return len(self.underway) < self.most_underway

    @abstractmethod
    def step(self) -> float:
        """Does what is due, and returns the seconds until it should be called again."""

    def close(self) -> None:  # noqa: B027
        """Lets go of what `step` opened. It may be followed by another `step`."""

    def forget(self) -> None:  # noqa: B027
        """Drops what it has read from its notes, since another process has fired it meanwhile."""

    def firing(self, data: T, *ids: str | None) -> Firing[T]:
        ids = tuple(each and short_hash(self.owner, self.key, each, size=12) for each in ids)
        return Firing(data, ids, self.started_by, self.settings, self.underway)

    def say(self, level: int, text: str, **details: Any) -> None:
        log.log(level, "%s: %s", self.what, text, extra={"job": self.owner}, **details)

    def report(self, error: BaseException, text: str) -> None:
        """An error that is not a sentence for the user comes with its traceback."""
        trace = None if isinstance(error, HinnyError | OSError) else error
        self.say(ERROR, f"{as_sentence(error).rstrip('.')}. {text}", exc_info=trace)

    def serve(self, stopping: threading.Event) -> None:
        """Fires until `stopping` is set, whatever goes wrong, and then waits for its instances to end."""
        self._stopping, pause = stopping, 0.0
        with ExitStack() as held:
            while not self.is_stopping:
                try:
                    wait, pause = self.step() if self._leads(held) else 0, 0
                except (Exception, SystemExit) as error:
                    wait = pause = min(2 * pause or 1, _LONGEST_PAUSE)
                    if not self.is_stopping:
                        self.report(error, f"Trying again in {pause:g} s.")
                stopping.wait(wait)
            self.close()
            self.underway.wait()

    def _leads(self, held: ExitStack) -> bool:
        """Waits until this process is the one that fires it. False if it is stopping instead."""
        if not self.exclusive or (self.lease and not self.lease.is_lost()):
            return True
        if self.lease:
            self.lease = None
            self.close()
            self.forget()
        held.close()
        lease = held.enter_context(self.notes.lease(f"trigger {self.key}"))
        if not lease.acquire():
            self.say(INFO, "Another process runs this trigger, so this one stands by.")
            while not lease.acquire(_STANDBY_WAIT):
                if self.is_stopping:
                    return False
        self.lease = lease
        return not self.is_stopping
