"""Finds the jobs that a file defines."""

from __future__ import annotations

from pathlib import Path

from hinny.front import files
from hinny.front.definition import JobDefinition
from hinny.model.errors import UsageError


def load_jobs(path: str | Path) -> dict[str, JobDefinition]:
    """The jobs at the top level of a file, by the names of their variables."""
    return {
        name: value
        for name, value in vars(files.load_module(path)).items()
        if isinstance(value, JobDefinition)
    }


def load_job(path: str | Path, name: str | None = None) -> JobDefinition:
    """`name` is the job's own or its variable's. It may be left out if the file has one job."""
    jobs = load_jobs(path)
    distinct = list(dict.fromkeys(jobs.values()))
    chosen = [job for job in distinct if name in (None, job.name)] or [
        jobs[key] for key in jobs if key == name
    ]
    if len(chosen) == 1:
        return chosen[0]
    names = ", ".join(job.name for job in distinct)
    if not distinct:
        raise UsageError(
            f"{path} defines no Job at its top level. If a function makes it, add a line: job = make_job()"
        )
    if chosen:
        raise UsageError(f"{path} defines several jobs: {names}. Choose one, as in {path}:{distinct[0].name}")
    hint = f" The file was read only up to its first run or submit. {files.GUARD}"
    raise UsageError(f"{path} has no job {name}. It has: {names}.{hint if files.was_cut_short(path) else ''}")
