"""Reduces an exception to what is stored of it, and sorts errors into kinds."""

from __future__ import annotations

import os
import re
import time
import traceback
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import TracebackType
from typing import Any

from hinny.engine.execution.holders import OURS, Holders, frames_of, variables
from hinny.masking import secrets
from hinny.masking.errors import text_of, with_type
from hinny.masking.fields import Unnamed
from hinny.masking.masker import Masker
from hinny.masking.text import MASK
from hinny.model.errors import HinnyError
from hinny.store.entries import Failure

_LONGEST_MESSAGE = 10_000
_basename: Callable[[str], str] = lru_cache(256)(os.path.basename)
# Quoted text, and words with a digit or a slash; but a status such as "404 Not Found" tells causes apart.
_PARTICULARS = re.compile(
    r"""((?:HTTP|status|code) \d{3}\b|\b[45]\d\d (?=[A-Z]))|'[^']*'|"[^"]*"|\([^)]*\)|\S*[\d/@]\S*"""
)
# Words of three characters or more with a digit, but for those that say where or what went wrong.
_FIGURES = re.compile(r"((?:line|row|record|page|HTTP|status) \d{1,7}\b)|\b(?=\w{3})[^\W\d]*+\d\w*", re.I)


def _masked(error: BaseException, masker: Masker, holders: Holders) -> str:
    text = text_of(error)
    if len(text) <= _LONGEST_MESSAGE:
        return masker.text(text, holders() if masker.names else ())
    text = masker.text(secrets.hide(text)[:_LONGEST_MESSAGE], holders() if masker.names else ())
    # The cut may have left the start of a hidden value, too short to be known.
    return f"{text[: max(len(text) - 30, text.rfind(MASK) + len(MASK))]}... (cut)"


class Shared:
    """The holders of a call for many records, which may all fail. They are gone through only once.

    It belongs to the thread that judges the call. For one error alone they need not be held in memory.
    """

    def __init__(self, holders: Holders, *, for_one_error: bool = False) -> None:
        self._holders, self._for_one_error = holders, for_one_error
        self._last: tuple[BaseException, str] | None = None
        self._masker: Masker | None = None

    def __call__(self) -> Iterable[Any]:
        return self._holders()

    def message(self, error: BaseException, masker: Masker) -> str:
        if self._last is None or self._last[0] is not error:
            if masker.names and not (self._masker or self._for_one_error):
                self._masker = masker.knowing(self._holders())
            self._last = error, _masked(error, self._masker or masker, tuple if self._masker else self)
        return self._last[1]


@lru_cache(64)
def shape(message: str) -> str:
    """The message without what differs from record to record."""
    return _PARTICULARS.sub(lambda found: found[1] or "_", message[:200].partition("\n")[0])[:100]


def _place(trace: TracebackType | None) -> str:
    """The innermost line that is not hinny's."""
    place = None
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith(OURS):
            place = trace
        trace = trace.tb_next
    # Without its folder, which differs from worker to worker.
    return f"{_basename(place.tb_frame.f_code.co_filename)}:{place.tb_lineno}" if place else ""


def user_traceback(error: BaseException, mask: Callable[[str], str]) -> str:
    """The user's own frames; nothing for an error whose message says it all."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(OURS)
    ]
    if not frames or isinstance(error, HinnyError):
        return ""
    shown = [
        (it.filename, it.lineno or 0, it.name, mask(secrets.scrub_source(it.line or ""))) for it in frames
    ]
    return "Traceback (most recent call last):\n" + "".join(traceback.format_list(shown))


class Describer:
    """Masks errors while the values that they may quote are at hand, which later they are not.

    It reports each kind of error once, to `on_new_kind(kind, text)`. All threads share it.
    """

    def __init__(self, masker: Masker, on_new_kind: Callable[[str, str], None]) -> None:
        self.masker = masker
        self._on_new_kind = on_new_kind
        self._seen: dict[str, str] = {}
        self._places: set[str] = set()
        self._examples: dict[str, str] = {}

    def message(self, error: BaseException, holders: Holders) -> str:
        if isinstance(holders, Shared):
            return holders.message(error, self.masker)
        return _masked(error, self.masker, holders)

    def sentence(self, error: BaseException, holders: Holders) -> str:
        secrets.note_environment()
        return with_type(error, self.message(error, holders))

    def of_input(self, error: BaseException) -> str:
        """It may quote a row that never became a record, so whatever looks like data is masked."""
        masker = self.masker
        # The system's own message names a file, and nothing that was in it.
        if not masker.names or (isinstance(error, OSError) and error.errno):
            return self.sentence(error, tuple)
        frames = variables(frames_of(error))
        text = self.message(error, frames.copy)
        innermost = traceback.extract_tb(error.__traceback__)[-1:]
        if all(frame.filename.startswith(OURS) for frame in innermost):
            return with_type(error, masker.unquoted(text, sparing=r"[^\d,;\t|@\\]*"))
        values = [value for frame in frames for value in frame.values()]
        lines = [cell for it in values for cell in (it if type(it) is list else [it]) if type(cell) is str]
        cells = [Unnamed.of_line(line) for line in lines if len(line) < _LONGEST_MESSAGE]
        text = masker.unquoted(text, cells, sparing="[a-z_]*")
        return with_type(error, _FIGURES.sub(lambda found: found[1] or MASK, text))

    def _example_of_unparsed(self, message: str, holders: Holders) -> str:
        """A load keeps only the first example of a kind, so the first of a shape stands for the rest."""
        if (example := self._examples.get(key := shape(message))) is None:
            example = self.masker.unparsed(message, *holders())
            if len(self._examples) < 1000:
                self._examples[key] = example
        return example

    def describe(
        self, error: BaseException, step: int, name: str, record: int, holders: Holders
    ) -> tuple[Failure, str]:
        """The failure, and its message as summaries may show it. At step 0, the holder is the raw line."""
        error_type, place = type(error).__name__, _place(error.__traceback__)
        if place not in self._places:
            self._places.add(place)
            secrets.note_environment()
        message = example = self.message(error, holders if step else tuple)
        if not step and self.masker.names:
            example = self._example_of_unparsed(message, holders)
        kind = f"{step} {error_type} {place}"
        if not place or isinstance(error, HinnyError):
            kind = f"{kind} {shape(example)}"
        if kind not in self._seen and len(self._seen) < 100:
            self._seen[kind] = kind
            trace = user_traceback(error, self.masker.text)
            detail = f"\n{trace}" if trace else " "
            self._on_new_kind(kind, f"Record {record} failed at {name}:{detail}{error_type}: {example}")
        return (step, error_type, message, time.time(), self._seen.get(kind, kind)), example
