"""hinny check"""

from __future__ import annotations

import sys
from typing import Any

import click

from hinny.cli import errors, options, output
from hinny.engine import Settings
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError
from hinny.operations import targets
from hinny.operations.wording import counted

#: Whether each job or flow can run, the problems, and the stubs for --python.
_Findings = tuple[dict[str, bool], list[dict[str, Any]], str]


def _problem(file: object, line: int | None, message: object) -> dict[str, Any]:
    return {"file": str(file), "line": line, "message": scrub(str(message))}


def _check_application(target: str, properties: dict[str, str], path_map: dict[str, str]) -> _Findings:
    try:
        application = targets.load_application(target, properties, path_map)
    except HinnyError as error:
        return {}, [_problem(target, None, error)], ""
    return (
        dict(application.flows),
        [_problem(p.file, p.line, p.message) for p in application.problems],
        application.stubs,
    )


def _check_file(target: str) -> _Findings:
    try:
        jobs = targets.load_file(target)
    except targets.DefinitionError as error:
        return {}, [_problem(error.file, error.line, error.problem)], ""
    path, runnable, problems = targets.split(target)[0], {}, []
    for job in jobs:
        try:
            plan = job.plan()
            if job.triggers:
                from hinny.triggers.jobs import ServedJob

                ServedJob(job, Settings())
        except HinnyError as error:
            problem = str(error)
        else:
            problem = ""
            if job.name in runnable:
                problem = f"Two jobs are named {job.name}, so they would share their instances. Rename one."
            elif plan.input is None and not job.triggers:
                problem = f"The job {job.name} has no input or trigger. Mark a function with @job.input."
        runnable[job.name] = not problem
        if problem:
            problems.append(_problem(path, None, problem))
    return runnable, problems, ""


@click.command()
@click.argument("target", metavar="FILE[:JOB]|APP")
@options.mule_options
@options.json_option
def check(target: str, properties: dict[str, str], path_map: dict[str, str], as_json: bool) -> None:
    """Validate a job or a Mule application without running it.

    A Python file is imported, but no input is read and no step is called. Exits 2 if there is a problem.
    """
    if targets.is_application(target):
        noun, (parts, problems, stubs) = "flow", _check_application(target, properties, path_map)
    else:
        options.refuse({"-D": properties, "--map-path": path_map}, "is for Mule applications")
        noun, (parts, problems, stubs) = "job", _check_file(target)
    if as_json:
        output.emit(
            {
                "runnable": not problems,
                "problems": problems,
                f"{noun}s": parts,
                **({"stubs": stubs} if stubs else {}),
            }
        )
    else:
        for problem in problems:
            line = f" line {problem['line']}" if problem["line"] else ""
            output.say(f"{problem['file']}{line}: {problem['message']}")
        if problems and parts:
            output.say()
        output.table((noun, "can run"), [(name, "yes" if fit else "no") for name, fit in parts.items()])
        output.say(f"\n{counted(len(problems), 'problem')}." if problems else "\nNo problems.")
        if stubs:
            output.say(
                "\nPython can stand in for what cannot run. Save this, fill it in, and pass --python FILE:\n"
            )
            for line in stubs.splitlines():
                output.say(line)
    sys.exit(errors.USAGE if problems else 0)
