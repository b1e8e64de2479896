"""Takes problems off a job's list."""

from __future__ import annotations

from hinny.front.reports import MESSAGES, PROBLEM, TRIGGER, Problem, Reports, TriggerReport
from hinny.model.errors import UsageError
from hinny.operations import health
from hinny.operations.instances import NotFound, find, standing
from hinny.store.home import Home, Instance


def dismiss(home: Home, name: str) -> tuple[str, str]:
    """`name` is an instance's, or a problem's as `hinny status` gives it. Returns its job and its id."""
    job, _, id = name.rpartition("/")
    try:
        instance = find(home, name)
    except NotFound:
        for each in health.of_jobs(home, [job] if job else ()):
            if problem := next((it for it in each.problems if it.id == id and not it.instance), None):
                _dismiss_problem(home, each.job, problem)
                return each.job, id
        raise
    dismiss_instance(home, instance)
    return instance.job, instance.id


def dismiss_all(home: Home, job: str) -> list[str]:
    """All that is on the job's list, but for an instance that is running. Returns their ids."""
    if job not in home.jobs():
        raise NotFound(f"There is no job {job} in {home}.")
    problems = [each for each in health.of_job(home, job).problems if each.kind != "waiting"]
    for problem in problems:
        if problem.instance is None:
            _dismiss_problem(home, job, problem)
        elif instance := home.find(job, problem.instance):
            dismiss_instance(home, instance)
    return [each.instance or each.id for each in problems]


def dismiss_instance(home: Home, instance: Instance) -> None:
    """Its records stay, and it counts again if it is resumed or retried."""
    if standing(home, instance).result.status.is_live:
        raise UsageError(f"{instance.id} is running, so it cannot be dismissed. Stop or cancel it.")
    home.dismiss(instance)
    about_it = [each.id for each in health.reported(home, instance.job) if each.instance == instance.id]
    home.change_state(instance.job, {PROBLEM + id: None for id in about_it})


def _dismiss_problem(home: Home, job: str, problem: Problem) -> None:
    if problem.kind in health.ABSENCES:
        forget_trigger(home, job, TriggerReport(**home.state_value(job, f"{TRIGGER}{problem.trigger}")))
    else:
        home.change_state(job, {PROBLEM + problem.id: None})


def forget_trigger(home: Home, job: str, report: TriggerReport) -> None:
    """Its problems end with it, but for the messages that only it could have run."""
    if stored := home.state_value(report.owner, MESSAGES + report.key):
        what = (
            f"Its trigger ({report.what}) is gone, and the home still holds {len(stored):,} of its messages."
        )
        advice = "Serve that trigger again, and it runs them."
        Reports(home.location, [job]).note(f"stranded-{report.id}", what, advice=advice)
    own = [PROBLEM + each.id for each in health.reported(home, job) if each.trigger == report.id]
    home.change_state(job, dict.fromkeys([*own, TRIGGER + report.id]))
