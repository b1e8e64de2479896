"""Tells workers when to start no further record."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hinny.masking.errors import as_sentence
from hinny.model.errors import HinnyError
from hinny.model.result import Status

log = logging.getLogger("hinny")
#: Seconds between looks at something that gives no sign when it changes.
POLL = 0.05


class Halt(NamedTuple):
    """Why an instance ends early, and as what."""

    status: Status
    reason: str = ""


class Restart(NamedTuple):
    """Work ends only to begin again in another way."""

    #: A step that turned out to need the coordinator's process.
    local_step: int = 0


class Halted(BaseException):
    """Unwinds the user's code once the run is halted."""


OVER_THE_LIMIT = Halt(Status.FAILED)


class Control:
    """One for each instance in a process. Every thread reads it, and any may halt it."""

    def __init__(self) -> None:
        self.halted: Halt | Restart | None = None
        #: How many more records may fail.
        self.allowance = math.inf
        #: Rises whenever a worker should look at this: to halt, or to save what it has done.
        self.ticks = 0
        #: Rises with each `go_on`, so that a worker process can tell which work a halt is meant for.
        self.epoch = 0
        self._from_outside: Halt | None = None
        self._lock = threading.Lock()

    def halt(self, why: Halt | Restart) -> None:
        """Takes no lock, so a signal handler may call it. The first `Halt` counts."""
        if not isinstance(self.halted, Halt):
            self.halted = why
        self.ticks += 1

    def halt_for_good(self, why: Halt) -> None:
        """For a signal or an operator, whose halt no `go_on` ends."""
        self._from_outside = self._from_outside or why
        self.halt(why)

    def go_on(self, allowance: float) -> None:
        """Once no work is under way."""
        self.allowance, self.epoch, self.halted = allowance, self.epoch + 1, None
        if self._from_outside:
            self.halt(self._from_outside)

    def interrupt(self, error: BaseException) -> None:
        """For an error that is no record's fault."""
        if not isinstance(error, HinnyError) and self.halted is None:
            log.error("An unexpected error interrupts the instance.", exc_info=error)
        self.halt(Halt(Status.INTERRUPTED, as_sentence(error)))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For work on a thread that must live on."""
        try:
            yield
        except Halted:
            pass
        except BaseException as error:
            self.interrupt(error)

    def count_failures(self, count: int) -> None:
        with self._lock:
            self.allowance -= count
        if self.allowance < 0:
            self.halt(OVER_THE_LIMIT)

    def sleep(self, seconds: float) -> None:
        """Returns early when halted."""
        deadline = time.monotonic() + seconds
        while not self.halted and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, POLL))

    async def sleep_on_loop(self, seconds: float) -> None:
        import asyncio

        deadline = time.monotonic() + seconds
        while not self.halted and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, POLL * 4))
