"""Finds jobs: in a Python file, in a Mule application, or where an instance says its job is defined."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from hinny.front.definition import JobDefinition
from hinny.front.job_files import load_job, load_jobs
from hinny.masking.secrets import scrub, scrub_source
from hinny.model.errors import HinnyError, UsageError
from hinny.model.step import JobReference, Plan
from hinny.store.summary import Summary

if TYPE_CHECKING:
    from hinny.mule import Application

_LOADER = "hinny.job:load_job"
_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen ")


def _quoted(source: str | None) -> str:
    line = (source or "").strip()
    return f"\n    {scrub_source(line)}" if line else ""


class DefinitionError(UsageError):
    """A job's file raised while it was loaded. The message shows the user's lines, and none of ours."""

    def __init__(self, path: str, error: BaseException) -> None:
        # Without the first, which is that of `defining`.
        frames = traceback.extract_tb(error.__traceback__)[1:]
        places = [(f.filename, f.lineno, f.line) for f in frames if not f.filename.startswith(_NOT_THE_USERS)]
        problem = str(error) if isinstance(error, HinnyError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit):
            problem = 'It exits while it is loaded. Put that under `if __name__ == "__main__":`.'
        elif isinstance(error, SyntaxError) and error.filename:
            problem = f"{type(error).__name__}: {error.msg}"
            places.append((error.filename, error.lineno, error.text))
        own = [line for file, line, _ in places if file == os.path.realpath(path)]
        self.file, self.line, self.problem = path, own[-1] if own else None, scrub(problem)
        if len(places) == 1:
            detail = _quoted(places[0][2])
        else:
            detail = "".join(
                f'\n  File "{file}", line {line}{_quoted(text)}' for file, line, text in places[-20:]
            )
        place = f"{path} line {self.line}: " if own else "" if isinstance(error, HinnyError) else f"{path}: "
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


def path_of(target: str) -> str:
    """The whole path of FILE[:JOB] or of an application, which need not exist."""
    return os.path.realpath(split(target)[0])


def load_named_job(target: str) -> JobDefinition:
    """The one job that FILE[:JOB] stands for."""
    path, name = split(target)
    with defining(path):
        return load_job(path, name)


def load_file(target: str) -> list[JobDefinition]:
    """All the jobs of FILE, or the one of FILE:JOB. There is at least one."""
    path, name = split(target)
    with defining(path):
        jobs = [] if name else list(dict.fromkeys(load_jobs(path).values()))
        return jobs or [load_job(path, name)]


def plan_of(summary: Summary, file: str | None = None, *, is_shared: bool = False) -> Plan:
    """Loads an instance's job again, from `file` if it has moved. Enters its folder, if that is here.

    On a shared home, a job that is not where it was is looked for at the same place in this project.
    """
    reference = summary.job_reference or (file and JobReference(_LOADER, (file, summary.job)))
    if not reference:
        raise UsageError(
            f"The job {summary.job} is not defined at the top level of a file, so it cannot be loaded. "
            "Run the program that started it again."
        )
    path = os.path.abspath(file) if file else reference.arguments[0]
    if is_shared and not os.path.exists(path):
        path = _on_this_machine(path, summary.folder) or path
    elif os.path.isdir(summary.folder) or not file:
        _enter(summary, path)
    if not os.path.exists(path):
        raise UsageError(
            f"The job {summary.job} was defined in {path}, which is gone. Give its file with --file PATH."
        )
    with defining(path):
        return replace(reference, arguments=(path, *reference.arguments[1:])).plan()


def job_of(plan: Plan) -> JobDefinition | None:
    """For a plan from `plan_of`. A Mule application's has none."""
    reference = plan.reference
    return load_job(*reference.arguments) if reference and reference.loader == _LOADER else None


def _enter(summary: Summary, path: str) -> None:
    try:
        os.chdir(summary.folder)
    except OSError as error:
        if os.path.exists(path):
            raise UsageError(
                f"{summary.id} ran in the folder {summary.folder}, which cannot be entered: "
                f"{error.strerror}. To go on in this one, name the job's file with --file PATH."
            ) from error


def _on_this_machine(path: str, folder: str) -> str | None:
    """At its path from the folder it ran in; or else as the longest end of its path that is a module."""
    parts = PurePath(path).parts
    ends = (
        os.path.join(root, *parts[start:]) for start in range(1, len(parts) - 1) for root in sys.path if root
    )
    return next(filter(os.path.exists, (os.path.abspath(os.path.relpath(path, folder)), *ends)), None)
