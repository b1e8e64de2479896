"""Reduces an exception to what is stored of it, and sorts errors into kinds."""

from __future__ import annotations

import os
import re
import time
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from hinny.masking.errors import text_of
from hinny.masking.redaction import redact_record, redact_text
from hinny.masking.secrets import scrub, scrub_source
from hinny.model.errors import HinnyError
from hinny.model.record import Record, StepError
from hinny.store.entries import Failure

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_LONGEST_MESSAGE = 10_000
# Quoted text, and words with a digit or a slash; but a status such as "404 Not Found" tells causes apart.
_PARTICULARS = re.compile(
    r"""((?:HTTP|status|code) \d{3}\b|\b[45]\d\d (?=[A-Z]))|'[^']*'|"[^"]*"|\([^)]*\)|\S*[\d/@]\S*"""
)


def message_of(error: BaseException) -> str:
    try:
        message = text_of(error)
    except Exception:
        return "(its message cannot be shown)"
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}... (cut)"


def shape(message: str) -> str:
    """The message without what differs from record to record."""
    return _PARTICULARS.sub(lambda found: found[1] or "_", message[:200].partition("\n")[0])[:100]


def _place(trace: TracebackType | None) -> str:
    """The innermost line that is not hinny's."""
    place = None
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith(_OURS):
            place = trace
        trace = trace.tb_next
    # Without its folder, which differs from worker to worker.
    return f"{os.path.basename(place.tb_frame.f_code.co_filename)}:{place.tb_lineno}" if place else ""


def user_traceback(error: BaseException) -> str:
    """The user's own frames; nothing for an error whose message says it all."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_OURS)
    ]
    if not frames or isinstance(error, HinnyError):
        return ""
    shown = [
        (frame.filename, frame.lineno or 0, frame.name, scrub_source(frame.line or "")) for frame in frames
    ]
    return scrub("Traceback (most recent call last):\n" + "".join(traceback.format_list(shown)))


class Describer:
    """Reports each kind of error once, to `on_new_kind(kind, text)`. All threads share it."""

    def __init__(self, redact: tuple[str, ...], on_new_kind: Callable[[str, str], None]) -> None:
        self._redact = redact
        self._on_new_kind = on_new_kind
        self._seen: dict[str, str] = {}

    def describe(
        self, error: BaseException, step: int, name: str, record: int, holders: Callable[[], list[Any]]
    ) -> tuple[Failure, str]:
        """The failure, and its message as summaries may show it. `holders` gives the record's values."""
        message = example = message_of(error)
        error_type = type(error).__name__
        if self._redact and step:
            # Stored so too, since the step may have added a hidden field that the stored payload lacks.
            message = example = redact_text(message, self._redact, *holders())
        elif self._redact:
            unparsed = Record(payload=holders()[0], errors=[StepError(name, error_type, message)])
            example = redact_record(unparsed, self._redact).errors[0].message
        place = _place(error.__traceback__)
        kind = f"{step} {error_type} {place}"
        if not place or isinstance(error, HinnyError):
            kind = f"{kind} {shape(example)}"
        if kind not in self._seen and len(self._seen) < 100:
            self._seen[kind] = kind
            trace = user_traceback(error)
            detail = f"\n{trace}" if trace else " "
            self._on_new_kind(kind, f"Record {record} failed at {name}:{detail}{error_type}: {example}")
        return (step, error_type, message, time.time(), self._seen.get(kind, kind)), example
