"""Finds jobs: in a Python file, in a Mule application, or where an instance says its job is defined."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import hinny
from hinny.job import Job, load_job, load_jobs
from hinny.model.errors import HinnyError, UsageError
from hinny.model.secrets import scrub
from hinny.model.step import Plan
from hinny.store.summary import Summary

if TYPE_CHECKING:
    from hinny.mule import Application

_NOT_THE_USERS = (os.path.dirname(hinny.__file__) + os.sep, "<frozen ")


class DefinitionError(UsageError):
    """A job's file raised while it was loaded. The message shows the user's lines, and none of ours."""

    def __init__(self, path: str, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        frames[:] = [frame for frame in frames[1:] if not frame.filename.startswith(_NOT_THE_USERS)]
        own = [frame for frame in frames if frame.filename == os.path.realpath(path)]
        self.file, self.line = path, own[-1].lineno if own else None
        if isinstance(error, HinnyError):
            self.problem, detail = str(error), "".join(f"\n    {frame.line}" for frame in own[-1:])
        elif isinstance(error, SystemExit):
            self.problem, detail = (
                'It exits while it is loaded. Put that under `if __name__ == "__main__":`.',
                "",
            )
        else:
            self.problem = f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and error.filename:
                self.problem = f"{type(error).__name__}: {error.msg}"
                if error.filename != os.path.realpath(path):
                    self.file = error.filename
                self.line = error.lineno
            lines = [*frames.format(), *traceback.format_exception_only(error)]
            detail = "\n" + "".join(lines).rstrip() if len(lines) > 1 else ""
        self.problem = scrub(self.problem)
        place = f"{self.file} line {self.line}: " if self.line else ""
        if not place and not isinstance(error, HinnyError):
            place = f"{self.file}: "
        super().__init__(f"{place}{self.problem}{scrub(detail)}")


@contextmanager
def defining(path: str) -> Iterator[None]:
    """Wraps code that runs a job's file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise DefinitionError(path, error) from error


def is_application(target: str) -> bool:
    return os.path.isdir(target) or target.lower().endswith((".xml", ".jar", ".zip"))


def load_application(
    target: str, properties: Mapping[str, str], path_map: Mapping[str, str], *, public: bool = False
) -> Application:
    if not os.path.exists(target):
        raise UsageError(f"There is no file {target}.")
    from hinny import mule

    return mule.load(target, properties=properties, path_map=path_map, public=public)


def split(target: str) -> tuple[str, str | None]:
    """FILE[:JOB] as the file and the job's name."""
    path, colon, name = target.partition(".py:")
    return (f"{path}.py", name or None) if colon and not os.path.exists(target) else (target, None)


def load_named_job(target: str) -> Job:
    """The one job that FILE[:JOB] stands for."""
    path, name = split(target)
    with defining(path):
        return load_job(path, name)


def load_file(target: str) -> list[Job]:
    """All the jobs of FILE, or the one of FILE:JOB. There is at least one."""
    path, name = split(target)
    with defining(path):
        jobs = [] if name else list(dict.fromkeys(load_jobs(path).values()))
        return jobs or [load_job(path, name)]


def plan_of(summary: Summary) -> Plan:
    """Loads an instance's job again. Changes to the folder it ran in, from which its relative paths start."""
    reference = summary.job_reference
    if reference is None:
        raise UsageError(
            f"The job {summary.job} is not defined at the top level of a file, so it cannot be loaded. "
            "Run the program that started it again."
        )
    path = reference.arguments[0]
    if not os.path.exists(path):
        raise UsageError(f"The job {summary.job} was defined in {path}, which is gone. Put it back first.")
    try:
        os.chdir(summary.folder)
    except OSError as error:
        raise UsageError(
            f"{summary.id} ran in the folder {summary.folder}, which cannot be entered: {error.strerror}."
        ) from error
    with defining(path):
        return reference.plan()
