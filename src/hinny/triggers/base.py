"""The loop that every trigger runs in."""

from __future__ import annotations

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from hashlib import blake2b
from logging import ERROR, INFO
from typing import Any, TypeVar

from hinny.engine import Lease, Notes, Settings, signals
from hinny.front.reports import Reports, TriggerReport
from hinny.masking.errors import as_sentence
from hinny.model.errors import HinnyError, StoreError
from hinny.model.result import Result, StartedBy
from hinny.model.retry import Retry
from hinny.triggers.firing import Firing, Underway, log_ending

log = logging.getLogger("hinny")
T = TypeVar("T")
STANDBY_WAIT = 0.5
#: Between tries. A standby must be back soon after its home is.
_PAUSES, _PAUSES_FOR_THE_HOME = Retry(delay=1, max_delay=60), Retry(delay=1, max_delay=4)
#: Seconds for which it must keep failing before its job needs attention, since one try may fail by chance.
_GRACE = 1.0
#: The least and the most seconds between two reports.
_OFTEN, _SELDOM = 1.0, 30.0


def short_hash(*parts: object, size: int = 6) -> str:
    return blake2b(ascii(parts).encode(), digest_size=size).hexdigest()


class Trigger(ABC):
    """`what` describes it in logs, and tells it from its owner's other triggers."""

    #: Whether only one process on a home may run it at a time.
    exclusive = True
    #: How many of its instances may be unfinished before it takes nothing further.
    most_underway = 4
    started_by = StartedBy.MESSAGE
    #: For a step that neither raised nor did its work: what it waits for, or that it cannot tell yet.
    outage: Exception | None = None
    is_working = True

    def __init__(self, owner: str, what: str, settings: Settings) -> None:
        self.owner, self.what, self.settings = owner, what, settings
        self.key = short_hash(what)
        #: When it fires next, if it can tell.
        self.next_run: float | None = None
        #: The jobs whose health it is part of.
        self.jobs: Sequence[str] = [owner]
        #: Is given the result of each run that it starts, on that run's thread.
        self.on_ending: Callable[[Result], None] = lambda _: None
        self.clock: Callable[[], float] = time.monotonic
        self.notes = Notes(settings.home, owner)
        #: Held while it is this process that fires it.
        self.lease: Lease | None = None
        self.underway = Underway(self.ended)
        self._stopping = threading.Event()
        self._failing_since = math.inf
        #: Its last firing and last error; and its last report, with when that was made.
        self._lately: dict[str, Any] = {}
        self._published: tuple[TriggerReport | None, float] = None, -math.inf

    def __str__(self) -> str:
        return f"{self.owner} ({self.what})"

    @property
    def id(self) -> str:
        return short_hash(self.owner, self.key, size=4)

    @property
    def reports(self) -> Reports:
        return Reports(self.settings.home, self.jobs)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set() or signals.received() is not None

    @property
    def is_ready(self) -> bool:
        """Whether callers may be sent to its process."""
        return True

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

    def confirm_lease(self) -> None:
        """Raises `StoreError` if another process has taken over. It comes before whatever others can see."""
        if self.exclusive and self.lease:
            self.notes.change({}, self.lease)

    def firing(self, data: T, *ids: str | None) -> Firing[T]:
        self.confirm_lease()
        self._lately["fired_at"] = time.time()
        ids = tuple(each and short_hash(self.owner, self.key, each, size=12) for each in ids)
        return Firing(data, ids, self.started_by, self.settings, self.underway, self.confirm_lease)

    # Telling how it fares

    def say(self, level: int, text: str, **details: Any) -> None:
        log.log(level, "%s: %s", self.what, text, extra={"job": self.owner}, **details)

    def report(self, error: BaseException, text: str) -> None:
        """An error that is not a sentence for the user comes with its traceback."""
        trace = None if isinstance(error, HinnyError | OSError) else error
        self.say(ERROR, f"{as_sentence(error).rstrip('.')}. {text}", exc_info=trace)
        self._lately |= {"last_error": as_sentence(error)[:500], "failed_at": time.time()}

    def note(self, problem: str, what: str, error: BaseException | None = None, **more: Any) -> None:
        """For a problem that it clears itself, and that it will meet again if the home cannot take it now."""
        with suppress(StoreError):
            self.confirm_lease()
            self.reports.note(problem, what, error, trigger=self.id, **more)

    def ended(self, result: Result) -> None:
        log_ending(result)
        with suppress(StoreError):
            Reports(self.settings.home, [result.job]).ended(result)
        self.on_ending(result)

    def _fares(self, error: BaseException | None) -> None:
        if error:
            self._failing_since = min(self._failing_since, time.monotonic())
            if time.monotonic() - self._failing_since >= _GRACE:
                self.note(f"trigger-{self.id}", f"Its trigger ({self.what}) keeps failing.", error)
        elif self.is_working:
            self._failing_since = math.inf
            self.reports.clear(f"trigger-{self.id}")

    def _publish(self, *, at_once: bool = False) -> None:
        report = TriggerReport(
            id=self.id, owner=self.owner, key=self.key, what=self.what, next_run=self.next_run, **self._lately
        )
        last, at = self._published
        is_due = at_once or time.monotonic() - at >= (_SELDOM if report == last else _OFTEN)
        if is_due and (self.lease or not self.exclusive):
            self._published = report, time.monotonic()
            with suppress(StoreError):
                self.confirm_lease()
                self.reports.publish(report)

    # Serving

    def serve(self, stopping: threading.Event) -> None:
        """Fires until `stopping` is set, whatever goes wrong, and then waits for its instances to end."""
        self._stopping, failures = stopping, 0
        with ExitStack() as held:
            while not self.is_stopping:
                try:
                    if not self._leads(held):
                        break
                    wait, failures = self.step(), 0
                    self._fares(self.outage)
                except (Exception, SystemExit) as error:
                    failures += 1
                    wait = (_PAUSES_FOR_THE_HOME if isinstance(error, StoreError) else _PAUSES).wait(failures)
                    if not self.is_stopping:
                        self.report(error, f"Trying again in {wait:.0f} s.")
                        self._fares(error)
                until = time.monotonic() + wait
                self._publish()
                while (left := until - time.monotonic()) > 0 and not stopping.wait(min(left, _OFTEN)):
                    self._publish()
            self._publish(at_once=True)
            self.close()
            self.underway.wait()

    def _leads(self, held: ExitStack) -> bool:
        """Waits until this process is the one that fires it. False if it is stopping instead."""
        if not self.exclusive or (self.lease and not self.lease.is_lost()):
            return True
        if self.lease:
            # In this order, so that what is still under way is held back by the lease that it has lost.
            self.close()
            self.forget()
            self.lease, self._lately = None, {}
        held.close()
        lease = held.enter_context(self.notes.lease(f"trigger {self.key}"))
        if not lease.acquire():
            self.say(INFO, "Another process runs this trigger, so this one stands by.")
            while not lease.acquire(STANDBY_WAIT):
                if self.is_stopping:
                    return False
        self.lease = lease
        return not self.is_stopping
