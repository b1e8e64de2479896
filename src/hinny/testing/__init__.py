"""Helps users test their steps and jobs. It needs no test framework, and suits any."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from hinny import engine
from hinny.front import data_frames, functions
from hinny.job import Job
from hinny.model.errors import UsageError
from hinny.model.record import Record, StepError
from hinny.model.result import Result
from hinny.model.step import Step
from hinny.operations import notices

__all__ = ["record", "run", "temporary_home"]

# The homes of the `temporary_home` blocks that are open, innermost last.
_homes: list[str] = []


def record(
    payload: Any = None, *, error: Exception | None = None, step: str = "step", **fields: Any
) -> Record:
    """A record to hand to a step. With `error`, it has failed at `step`. `fields` are those of `Record`."""
    usual: dict[str, Any] = {"input": deepcopy(payload), "key": f"test-{fields.get('number', 1)}"}
    if error is not None:
        usual |= {"errors": [StepError(step, type(error).__name__, str(error))], "status": "failed"}
    return Record(payload=payload, **(usual | fields))


@contextmanager
def _setting(variable: str, value: str) -> Iterator[None]:
    """In the environment, so that it also holds for the jobs and commands which a step starts."""
    earlier, os.environ[variable] = os.environ.get(variable), value
    try:
        yield
    finally:
        os.environ.pop(variable, None)
        if earlier is not None:
            os.environ[variable] = earlier


@contextmanager
def temporary_home() -> Iterator[Path]:
    """Inside the block, instances and watermarks live in a new home, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="hinny-home-") as folder, _setting("HINNY_HOME", folder):
        _homes.append(folder)
        try:
            yield Path(folder)
        finally:
            _homes.pop()


def run(
    job: Job,
    records: Iterable[Any] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    vars: Mapping[str, Any] | None = None,
    instead: Mapping[str, Any] | None = None,
) -> Result:
    """Runs a job on the real engine, in a temporary home, and returns the result whatever its status.

    `instead` maps the name of a step to a function that takes its place, with the step's options. An outage
    interrupts the instance at once, and `Retry` and `rate` do not wait.
    """
    plan = job.plan()
    names = [step.name for step in plan.steps]
    for name in instead or ():
        if name not in names:
            raise UsageError(f"The job {job.name} has no step {name}. It has: {', '.join(names)}.")
    steps = tuple(_for_a_test(step, (instead or {}).get(step.name)) for step in plan.steps)
    request = engine.Request(records=data_frames.as_records(records), params=params or {}, vars=vars or {})
    plan = replace(plan, steps=steps, outage_wait=0, same_input="run")

    def run_in(home: str) -> Result:
        with _setting("HINNY_HOME", home), _setting(notices.SWITCH, "off"):
            return engine.run(plan, request, engine.Settings(home=home))

    if _homes:
        return run_in(_homes[-1])
    home = tempfile.mkdtemp(prefix="hinny-home-")
    try:
        result = run_in(home)
    except BaseException:
        shutil.rmtree(home, ignore_errors=True)
        raise
    # The result reads its records from the home, which therefore lasts as long as it does.
    weakref.finalize(result.read_records or result, shutil.rmtree, home, ignore_errors=True)
    return result


def _for_a_test(step: Step, stand_in: Any) -> Step:
    step = replace(step, rate=None, retry=step.retry and replace(step.retry, delay=0))
    if stand_in is None:
        return step
    what, record_name = f"The stand-in for {step.name}", "records" if step.aggregates else "record"
    return replace(step, sink=None, function=functions.read(stand_in, what, record_name, {}))
