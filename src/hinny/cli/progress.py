"""The progress bar, which only a terminal gets."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hinny.cli import logs
from hinny.model.result import Result, Status
from hinny.operations.wording import duration, rate

#: The rate is that of the last so many seconds.
_WINDOW = 10


class _Pace:
    def __init__(self) -> None:
        self._seen: deque[tuple[float, int]] = deque()

    def per_second(self, done: int) -> float:
        now, seen = time.monotonic(), self._seen
        if seen and done < seen[-1][1]:
            seen.clear()
        seen.append((now, done))
        while len(seen) > 2 and now - seen[0][0] > _WINDOW and seen[1][1] < done:
            seen.popleft()
        return (done - seen[0][1]) / (now - seen[0][0]) if now > seen[0][0] else 0.0


def _caption(result: Result, pace: _Pace) -> str:
    if result.status == Status.LOADING:
        return f"loading: {result.loaded_records:,}"
    if result.status == Status.QUEUED and result.reason:
        return "waiting for its turn"
    parts = [f"{result.processed_records:,}/{result.loaded_records:,}", f"{result.failed_records:,} failed"]
    if speed := pace.per_second(result.processed_records):
        parts += [rate(speed), f"{duration(max(1, result.pending_records / speed))} left"]
    return "  ".join(parts)


@contextmanager
def progress_bar() -> Iterator[Callable[[Result], None] | None]:
    """Gives what `Settings.on_progress` takes."""
    if not sys.stderr.isatty() or logs.are_json():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[caption]}", markup=False),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        # What a step prints to a pipe or a file belongs there.
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[tuple[str, str], tuple[TaskID, _Pace]] = {}

    def update(result: Result) -> None:
        key = (result.job, result.instance_id)
        if key not in tasks:
            tasks[key] = (bar.add_task(result.job, total=None, caption=""), _Pace())
            # Only now, so that a prompt or a debugger in the job's file has the terminal to itself.
            bar.start()
            # A killed process could not show it again.
            bar.console.show_cursor(True)
        task, pace = tasks[key]
        total = None if result.status == Status.LOADING else result.loaded_records
        bar.update(task, total=total, completed=result.processed_records, caption=_caption(result, pace))

    try:
        yield update
    finally:
        if tasks:
            bar.stop()
