"""hinny status and dismiss"""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator

import click

from hinny.cli import errors, logs, options, output, summary
from hinny.model.errors import UsageError
from hinny.operations import Home, dismissing, health, notices, open_home
from hinny.operations.health import Health
from hinny.operations.wording import counted, moment

_LISTED, _LONGEST = 10, 1000


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option("--notify", is_flag=True, help="Also send the notices that are due.")
@options.json_option
def status(jobs: tuple[str, ...], notify: bool, as_json: bool) -> None:
    """Show each job's health. Exits 1 if one needs attention."""
    with open_home() as home:
        for job in set(jobs) - set(home.jobs()):
            raise UsageError(f"There is no job {job} in {home}.")
        for each in health.of_jobs(home, jobs) if notify else ():
            send_notices(home, each.job)
        found = health.of_jobs(home, jobs)
    if as_json:
        for each in found:
            output.emit(each.as_dict())
    elif not found:
        output.say(f"No job has run in {home}.")
    else:
        output.table(("job", "health", "last run", "at", "next run", "served"), map(_row, found))
        for each in found:
            if lines := list(_details(each)):
                output.say(f"\n{output.text(each.job)}")
                for line in lines:
                    output.say(f"  {output.text(summary.one_line(line, _LONGEST))}")
    if any(each.needs_attention for each in found):
        sys.exit(errors.FAILED)


def _row(job: Health) -> tuple[str, ...]:
    last, at = "", None
    if job.latest:
        last, at = job.latest.status, job.latest.result.ended_at or job.latest.result.started_at
    if job.last_poll and job.last_poll > (at or 0) and not job.running:
        last, at = "nothing new", job.last_poll
    served = "yes" if job.is_served else "no" if job.triggers else ""
    return job.job, job.status.replace("_", " "), last, moment(at), moment(job.next_run), served


def _details(job: Health) -> Iterator[str]:
    for problem in job.problems[:_LISTED]:
        yield f"{moment(problem.since)}  {health.told(problem)}"
        name = shlex.quote(health.name_of(job.job, problem))
        clearing = None if problem.instance else f"`hinny dismiss {name}` takes it off this list."
        if advice := " ".join(filter(None, [problem.advice, clearing])):
            yield f"  {advice}"
    if (more := len(job.problems) - _LISTED) > 0:
        yield f"and {counted(more, 'older problem')}, which --json lists"
    for now in job.running:
        if (wait := now.result.wait) and all(each.instance != now.instance.id for each in job.problems):
            yield f"{now.instance.id}: {summary.waiting(wait)}"
    if job.notice_error:
        yield job.notice_error


def send_notices(home: Home, job: str) -> None:
    with logs.yielding_to_user():
        notices.look_at(home, job)


@click.command()
@click.argument("names", metavar="ID...", nargs=-1)
@click.option("--job", metavar="NAME", help="All that is on this job's list.")
@options.json_option
def dismiss(names: tuple[str, ...], job: str | None, as_json: bool) -> None:
    """Take an instance, or another problem, off the list that `hinny status` shows. No record is deleted."""
    if bool(names) == bool(job):
        raise UsageError("Name what to dismiss, as `hinny status` does, or give --job NAME.")
    with open_home() as home:
        jobs = set()
        if job:
            done: Iterator[tuple[str, str]] = ((job, each) for each in dismissing.dismiss_all(home, job))
        else:
            done = (dismissing.dismiss(home, each) for each in names)
        for its_job, id in done:
            jobs.add(its_job)
            if as_json:
                output.emit({"job": its_job, "id": id})
            else:
                output.say(f"Dismissed {id}.")
        if not jobs:
            output.say(f"{job} has nothing to dismiss.", err=as_json)
        for each in jobs:
            send_notices(home, each)
