"""`hinny watermark`."""

from __future__ import annotations

from datetime import date
from functools import cache
from typing import Any

import click

from hinny import watermarks
from hinny.cli import options, output
from hinny.engine.state import JobState, closing_changes
from hinny.model.errors import UsageError
from hinny.operations import targets
from hinny.store.home import Home


@click.command()
@click.argument("job")
@click.option(
    "--set", "value", metavar="VALUE", help="Poll from this value on. `none` goes back to the start."
)
@click.option("--confirm", is_flag=True, help="Keep the watermark for another query, server or params.")
@click.option("--name", help="Which of the job's watermarks, if it has several.")
@options.json_option
def watermark(job: str, value: str | None, confirm: bool, name: str | None, as_json: bool) -> None:
    """Read or rewind a job's watermark. JOB is its name, or FILE[:JOB]."""
    with Home() as home:
        job = _job_name(home, job)
        say_once = cache(lambda: output.warn(f"Waiting for {job} to finish loading."))
        with JobState(home, job, say_once) as state:
            if confirm:
                watermarks.confirm(state, name)
            if value is not None:
                watermarks.rewind(state, value, name)
            if state.changes:
                _outlast_cancelling(home, job, state)
                state.save()
            marks = watermarks.marks(state)
    if name is not None:
        marks = {name: marks[name]} if name in marks else {}
    if as_json:
        for each, mark in (marks or {name: None}).items():
            output.emit(
                {
                    "job": job,
                    "name": each,
                    "watermark": mark if type(mark) in (int, type(None)) else _spelled(mark),
                }
            )
    elif not marks:
        output.warn(
            f"{job} has no watermark{f' named {name}' if name else ''}, so a poll begins at its start."
        )
    else:
        for each, mark in marks.items():
            output.say(f"{each}: {_spelled(mark)}" if each != name and each else _spelled(mark))


def _job_name(home: Home, given: str) -> str:
    if given in (known := home.jobs()):
        return given
    if targets.split(given)[0].endswith(".py"):
        return targets.load_named_job(given).name
    others = f" These have: {', '.join(known)}." if known else ""
    raise UsageError(
        f"No job named {given} has run here.{others} For one that has yet to run, give its file."
    )


def _outlast_cancelling(home: Home, job: str, state: JobState) -> None:
    """Cancelling an open instance restores the watermark before it, which must not undo an operator's."""
    for instance in home.open_instances(job):
        for key in closing_changes(home, instance, undo=False):
            state[key] = {each: old for each, old in state[key].items() if each not in state.changes}


def _spelled(mark: Any) -> str:
    """As --set takes it."""
    return (
        mark.isoformat() if isinstance(mark, date) else mark.hex() if isinstance(mark, bytes) else str(mark)
    )
