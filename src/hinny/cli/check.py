"""hinny check"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import click

from hinny.cli import errors, options, output
from hinny.engine import Settings
from hinny.masking.secrets import scrub
from hinny.model.errors import HinnyError
from hinny.operations import probing, targets
from hinny.operations.wording import counted

#: Whether each job or flow can run, the problems, the stubs for --python, and what --connect would try.
_Findings = tuple[dict[str, bool], list[dict[str, Any]], str, list[Iterator[probing.Probed]]]


def _problem(file: object, line: int | None, message: object) -> dict[str, Any]:
    return {"file": str(file), "line": line, "message": scrub(str(message))}


def _check_application(target: str, properties: dict[str, str], path_map: dict[str, str]) -> _Findings:
    try:
        application = targets.load_application(target, properties, path_map)
    except HinnyError as error:
        return {}, [_problem(target, None, error)], "", []
    return (
        dict(application.flows),
        [_problem(p.file, p.line, p.message) for p in application.problems],
        application.stubs,
        [probing.probe_each(application.name, application.probes)],
    )


def _check_file(target: str, params: dict[str, str]) -> _Findings:
    try:
        jobs = targets.load_file(target)
    except targets.DefinitionError as error:
        return {}, [_problem(error.file, error.line, error.problem)], "", []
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
    return runnable, problems, "", [probing.probe_job(job, params) for job in jobs if runnable[job.name]]


@click.command()
@click.argument("target", metavar="FILE[:JOB]|APP")
@click.option("--connect", is_flag=True, help="Also try each source's and sink's login and place.")
@options.param_option
@options.mule_options
@options.json_option
def check(
    target: str,
    connect: bool,
    params: dict[str, str],
    properties: dict[str, str],
    path_map: dict[str, str],
    as_json: bool,
) -> None:
    """Validate a job or a Mule application without running it.

    A Python file is imported, but no record is read, no step is called and nothing is written. --connect
    calls the job's input to get its source. Exits 2 if there is a problem.
    """
    options.refuse({"-p": params and not connect}, "goes with --connect")
    if targets.is_application(target):
        options.refuse({"-p": params}, "is for Python jobs. Give a property with -D")
        noun, (parts, problems, stubs, probes) = "flow", _check_application(target, properties, path_map)
    else:
        options.refuse({"-D": properties, "--map-path": path_map}, "is for Mule applications")
        noun, (parts, problems, stubs, probes) = "job", _check_file(target, params)
    probed = [each for some in probes for each in some] if connect else []
    for each in (each for each in probed if each.outcome == "failed"):
        problems.append(_problem(target, None, f"{each.part}: {each.message}"))
        parts |= {each.job: False} if noun == "job" else {}
    if as_json:
        output.emit(
            {
                "runnable": not problems,
                "problems": problems,
                f"{noun}s": parts,
                **({"connections": [each._asdict() for each in probed]} if connect else {}),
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
        if probed:
            output.say()
            rows = [each._replace(message="") if each.outcome == "failed" else each for each in probed]
            output.table((noun if noun == "job" else "application", "part", "connection", ""), rows)
        untried = sum(each.outcome == "not tried" for each in probed)
        ending = f", and {counted(untried, 'part')} not tried." if untried else "."
        output.say(f"\n{counted(len(problems), 'problem') if problems else 'No problems'}{ending}")
        if stubs:
            output.say(
                "\nPython can stand in for what cannot run. Save this, fill it in, and pass --python FILE:\n"
            )
            for line in stubs.splitlines():
                output.say(line)
    sys.exit(errors.USAGE if problems else 0)
