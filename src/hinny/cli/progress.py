"""The progress bar, which only a terminal gets."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hinny.cli import logs
from hinny.model.result import Result, Status
from hinny.operations.pace import pace
from hinny.operations.wording import duration, rate

_Samples = list[list[float]]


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


@contextmanager
def progress_bar() -> Iterator[tuple[Callable[[Result], None] | None, Callable[[], None]]]:
    """Gives what `Settings.on_progress` takes, and a function that takes the bars away until the next."""
    if not sys.stderr.isatty() or logs.are_json():
        yield None, lambda: None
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
    tasks: dict[tuple[str, str], tuple[TaskID, _Samples]] = {}

    def update(result: Result) -> None:
        key = (result.job, result.instance_id)
        if key not in tasks:
            tasks[key] = (bar.add_task(result.job, total=None, caption=""), [])
            # Only now, so that a prompt or a debugger in the job's file has the terminal to itself.
            bar.start()
            # A killed process could not show it again.
            bar.console.show_cursor(True)
        task, samples = tasks[key]
        total = None if result.status == Status.LOADING else result.loaded_records
        bar.update(task, total=total, completed=result.processed_records, caption=_caption(result, samples))

    def clear() -> None:
        if tasks:
            bar.stop()
        while tasks:
            bar.remove_task(tasks.popitem()[1][0])

    try:
        yield update, clear
    finally:
        clear()
