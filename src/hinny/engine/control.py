"""Tells workers when to start no further record."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import ConversionSyntax, InvalidOperation
from typing import NamedTuple

from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError
from hinny.model.result import Status

log = logging.getLogger("hinny")
#: Seconds between looks at something that gives no sign when it changes.
POLL = 0.05


class Ending(NamedTuple):
    """Why work ends early. `RUNNING` ends only the sweep, which starts again in another way."""

    status: Status
    reason: str = ""
    #: A step that turned out to need the coordinator's process.
    local_step: int = 0


OVER_THE_LIMIT = Ending(Status.FAILED)


def text_of(error: BaseException) -> str:
    # Decimal("n/a") is the commonest failure of all, and its own message is a list of classes.
    if isinstance(error, InvalidOperation) and error.args == ([ConversionSyntax],):
        return "The text is not a number."
    return scrub(str(error))


def with_full_stop(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def as_sentence(error: BaseException) -> str:
    text = text_of(error)
    if isinstance(error, HinnyError) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class Control:
    def __init__(self, allowance: float = math.inf) -> None:
        #: How many more records may fail.
        self.allowance = allowance
        self.ending: Ending | None = None
        #: Changes whenever a worker should look up from its block: to halt, or to save what it has done.
        self.tick = 0
        self._lock = threading.Lock()

    def halt(self, ending: Ending) -> None:
        """Takes no lock, so a signal handler may call it. The first real ending counts."""
        if self.ending is None or self.ending.status == Status.RUNNING:
            self.ending = ending
        self.tick += 1

    def go_on(self) -> None:
        """After an ending that was only the sweep's."""
        if self.ending and self.ending.status == Status.RUNNING:
            self.ending = None

    def interrupt(self, error: BaseException) -> None:
        """For an error that is no record's fault."""
        if not isinstance(error, HinnyError) and self.ending is None:
            log.error("An unexpected error interrupts the instance.", exc_info=error)
        self.halt(Ending(Status.INTERRUPTED, as_sentence(error)))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For work on a thread that must live on."""
        try:
            yield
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
        while self.ending is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, POLL))

    async def sleep_on_loop(self, seconds: float) -> None:
        import asyncio

        deadline = time.monotonic() + seconds
        while self.ending is None and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, POLL * 4))
