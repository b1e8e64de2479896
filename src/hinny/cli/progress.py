"""The progress bar, which only a terminal gets."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from hinny.cli import logs, output
from hinny.model.result import Result, Status
from hinny.operations.pace import pace
from hinny.operations.wording import duration, rate

_Samples = list[list[float]]
_WIDTH = 24


def _caption(result: Result, samples: _Samples) -> str:
    if result.status == Status.LOADING:
        return f"loading: {result.loaded_records:,}"
    if result.status == Status.QUEUED and result.reason:
        return "waiting for its turn"
    parts = [f"{result.processed_records:,}/{result.loaded_records:,}", f"{result.failed_records:,} failed"]
    now = [result.elapsed_seconds, result.processed_records]
    if result.status == Status.RUNNING and (not samples or samples[-1][1] != now[1]):
        samples[:] = [*samples[-1000:], now]
    if result.wait:
        parts.append(f"{result.wait.step} waits for its target")
    elif found := pace([*samples, now], result.pending_records):
        parts += [rate(found[0]), f"{duration(found[1])} left"]
    return "  ".join(parts)


class _Bar:
    """The terminal's last line. Of several instances, it stays with one until that falls silent."""

    def __init__(self) -> None:
        self._terminal, self._lock, self._drawn = sys.stderr, threading.RLock(), 0
        self._is_within_a_line = False
        self._samples = defaultdict[str, _Samples](list)
        self._shown, self._shown_at = "", 0.0

    def update(self, result: Result) -> None:
        caption = _caption(result, self._samples[result.instance_id])
        filled = _WIDTH * result.processed_records // max(result.loaded_records, 1)
        line = output.text(f"{result.job} [{'=' * filled:<{_WIDTH}}] {caption}")
        # A terminal that has gone away must not end the job.
        with self._lock, suppress(OSError):
            if result.instance_id == self._shown or time.monotonic() > self._shown_at + 1:
                self._shown, self._shown_at = result.instance_id, time.monotonic()
                # One that wrapped could not be taken away.
                self.draw(line[: (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1])

    def draw(self, line: str = "") -> None:
        with self._lock:
            # A line that is not ended, such as a prompt, stays.
            if (line or self._drawn) and not self._is_within_a_line:
                print(f"\r{line:<{self._drawn}}\r", end="", file=self._terminal, flush=True)
                self._drawn = len(line)

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self.draw()
            count = stream.write(text)
            self._is_within_a_line = not text.endswith("\n") if text else self._is_within_a_line
            return count


class _AboveTheBar:
    """Takes the place of a stream that leads to the terminal."""

    def __init__(self, stream: TextIO, bar: _Bar) -> None:
        self._stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        return self._bar.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def progress_bar() -> Iterator[tuple[Callable[[Result], None] | None, Callable[[], None]]]:
    """Gives what `Settings.on_progress` takes, and a function that takes the bar away until the next."""
    if not sys.stderr.isatty() or logs.are_json():
        yield None, lambda: None
        return
    bar = _Bar()
    out, err = (_AboveTheBar(each, bar) if each.isatty() else each for each in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield bar.update, bar.draw
        finally:
            bar.draw()
