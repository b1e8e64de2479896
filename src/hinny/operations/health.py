"""A job's health. `hinny status`, the console, the metrics and the notices all read it from here."""

from __future__ import annotations

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from hinny.front.reports import LAST_POLL, PROBLEM, TRIGGER, Problem, TriggerReport
from hinny.model.errors import OutcomeUnknown
from hinny.model.result import StartedBy
from hinny.operations.instances import Standing, standing
from hinny.operations.wording import counted, moment
from hinny.store.home import Home, Instance

#: The key, in a job's state, of what its recipients have been told and are still to be told.
NOTICES = "hinny notices"
#: The kinds of problem that say that `hinny serve` is not doing its work.
ABSENCES = ("overdue", "unserved")
#: Seconds. A run is overdue sooner if no process has its schedule, since none is about to make it.
_OVERDUE, _OVERDUE_UNSERVED, _UNSERVED, _LONG_WAIT = 120, 10, 120, 60
_MOST_KINDS = 3


@dataclass(frozen=True)
class Health:
    job: str
    #: Newest first. The job needs attention if there is any.
    problems: list[Problem]
    #: The newest instance, and those that are open, oldest first. None of them is a trial.
    latest: Standing | None
    open: list[Standing]
    #: Each with whether a process has it now.
    triggers: list[tuple[TriggerReport, bool]]
    #: When a poll last found nothing new.
    last_poll: float | None
    #: Why a notice has not been delivered yet.
    notice_error: str | None

    @property
    def needs_attention(self) -> bool:
        return bool(self.problems)

    @property
    def running(self) -> list[Standing]:
        return [each for each in self.open if each.result.status.is_live]

    @property
    def status(self) -> str:
        if self.problems or not self.running:
            return "needs_attention" if self.problems else "healthy"
        return "waiting" if any(each.result.wait for each in self.running) else "running"

    @property
    def is_served(self) -> bool:
        return any(is_served for _, is_served in self.triggers)

    @property
    def next_run(self) -> float | None:
        return min((each.next_run for each, _ in self.triggers if each.next_run), default=None)

    @property
    def is_blank(self) -> bool:
        """As is a name under which a Mule application only keeps its state."""
        return not (self.latest or self.problems or self.triggers or self.last_poll)

    def as_dict(self) -> dict[str, Any]:
        shown = ("what", "fired_at", "last_error", "failed_at", "next_run")
        return {
            **{name: getattr(self, name) for name in ("job", "status", "needs_attention")},
            "problems": [problem_as_dict(self.job, each) for each in self.problems],
            "served": self.is_served,
            **{name: getattr(self, name) for name in ("next_run", "last_poll", "notice_error")},
            "triggers": [
                {**{name: getattr(report, name) for name in shown}, "served": is_served}
                for report, is_served in self.triggers
            ],
            "latest": self.latest and self.latest.as_dict(),
            "running": [each.as_dict() for each in self.running],
        }


def name_of(job: str, problem: Problem) -> str:
    """What `hinny dismiss` takes."""
    return f"{job}/{problem.instance or problem.id}"


def problem_as_dict(job: str, problem: Problem) -> dict[str, Any]:
    fields = {
        name: getattr(problem, name) for name in ("kind", "what", "error", "message", "advice", "since")
    }
    return {"id": name_of(job, problem), "instance_id": problem.instance, **fields}


def told(problem: Problem) -> str:
    """In a sentence or two."""
    return f"{problem.what} {problem.message or (f'({problem.error})' if problem.error else '')}".strip()


def of_jobs(home: Home, jobs: Sequence[str] = ()) -> list[Health]:
    """By default all of them. What needs attention comes first, and then what is running."""
    # Only the instances up to now are weighed, so that a new one cannot hide an older and not count itself.
    newest = max((it.number for it in islice(home.instances(), 1)), default=0)
    unsettled = defaultdict[str, list[Instance]](list)
    for instance in home.unsettled():
        unsettled[instance.job] += [instance] if instance.number <= newest else []
    found = [_of_job(home, job, unsettled[job], newest) for job in jobs or home.jobs()]
    found = [each for each in found if jobs or not each.is_blank]
    return sorted(found, key=lambda each: (-_urgency(each), each.job))


def _urgency(job: Health) -> int:
    """Work that is held up comes before work that is late, or that left failed records."""
    ranks = (2 if each.kind in ("completed_with_failures", *ABSENCES) else 3 for each in job.problems)
    return max(ranks, default=int(bool(job.running)))


def of_job(home: Home, job: str) -> Health:
    return of_jobs(home, [job])[0]


def triggers_of(home: Home, job: str) -> list[tuple[TriggerReport, bool]]:
    reports = sorted(
        (TriggerReport(**it) for it in home.state(job, TRIGGER).values()), key=lambda it: it.what
    )
    return [(each, home.job_lease(each.owner, f"trigger {each.key}").is_held()) for each in reports]


def reported(home: Home, job: str) -> list[Problem]:
    return [Problem(**each) for each in home.state(job, PROBLEM).values()]


def _of_job(home: Home, job: str, unsettled: list[Instance], newest: int) -> Health:
    seen: dict[int, Standing] = {}

    def real(instances: Iterable[Instance]) -> Iterator[Standing]:
        """Without trials. Each is read once, so that one which ends meanwhile is not seen both ways."""
        for each in instances:
            now = seen[each.number] = seen.get(each.number) or standing(home, each)
            is_discarded = now.instance.purged and not home.numbered(each.number)
            if not (now.summary.trial or is_discarded):
                yield now

    still_open = [each for each in real(home.open_instances(job)) if each.instance.is_open]
    ended = (it for it in real(home.instances(job, before=newest + 1)) if not it.result.status.is_live)
    last_ended = next((it for it in ended if it.summary.is_loaded or it.summary.load_error), None)
    last_poll, triggers = home.state_value(job, LAST_POLL), triggers_of(home, job)

    def is_made_up_for(now: Standing) -> bool:
        """A failed load holds no records, so a later run takes its place. A later file does not."""
        is_polled = now.instance.created_at < (last_poll or 0) <= time.time()
        is_older = last_ended is not None and now.instance.number < last_ended.instance.number
        is_a_file = now.summary.started_by is StartedBy.FOLDER
        return bool(now.summary.load_error) and not is_a_file and (is_older or is_polled)

    problems = reported(home, job)
    about = {each.instance: each for each in problems if each.instance}
    problems = [each for each in problems if not each.instance]
    for now in real(unsettled):
        noted = about.pop(now.instance.id, None)
        if now.result.status.is_live:
            problems += _long_wait(now)
        elif (now.instance.is_open or now.status not in ("completed", "cancelled")) and (
            noted or not is_made_up_for(now)
        ):
            problems.append(_of_instance(now, noted))
    # One that was dismissed may still be in the way.
    problems += [about[each.instance.id] for each in still_open if each.instance.id in about]
    problems += _absences(triggers)
    return Health(
        job,
        sorted(problems, key=lambda each: -each.since),
        next(real(home.instances(job)), None),
        still_open,
        triggers,
        last_poll,
        home.state_value(job, NOTICES, {}).get("error"),
    )


def unknown_outcomes(now: Standing) -> int:
    """How many of its records failed in a call that may or may not have happened."""
    return sum(kind.count for kind in now.result.errors if kind.type == OutcomeUnknown.__name__)


def _of_instance(now: Standing, noted: Problem | None) -> Problem:
    result, summary, name = now.result, now.summary, shlex.quote(now.instance.id)
    loaded, commands = counted(result.loaded_records, "record"), []
    if now.damage:
        kind, what = "damaged", "cannot be read."
    elif not summary.is_loaded:
        kind, what = "load_failed" if result.load_error else now.status, "has not loaded its input."
    elif summary.set_aside:
        kind, what = "set_aside", f"is set aside, with {loaded}."
    else:
        state = f"is {now.status}" if result.open else "has completed"
        kind, what = now.status, f"{state}, with {now.not_done or 'none failed'} of {loaded}."
    if kinds := ", ".join(f"{it.count:,} {it.type} at {it.step}" for it in result.errors[:_MOST_KINDS]):
        what += f" Errors: {kinds}{', and others' * (len(result.errors) > _MOST_KINDS)}."
    if result.failed_records:
        commands.append(f"retry {name}{' --with FILE' * (now.unparsed == result.failed_records)}")
    elif now.can_resume:
        commands.append(f"resume {name}")
    commands.append(f"{'cancel' if result.open else 'dismiss'} {name}")
    messages = [result.reason, *(f"Record {it.record}: {it.message}" for it in result.errors[:1])]
    return Problem(
        id=kind,
        what=f"{f'{noted.what} ' if noted else ''}{now.instance.id} {what}",
        message=(noted and noted.message) or " ".join(filter(None, messages)) or None,
        since=min(result.ended_at or now.instance.created_at, noted.since if noted else time.time()),
        instance=now.instance.id,
        advice=f"Run {' or '.join(f'`hinny {each}`' for each in commands)}.",
    )


def _long_wait(now: Standing) -> Iterator[Problem]:
    if (wait := now.result.wait) and time.time() - wait.since > _LONG_WAIT:
        what = f"{now.instance.id} has been waiting for the target of {wait.step} since {moment(wait.since)}."
        yield Problem(
            id="waiting", what=what, message=wait.reason, since=wait.since, instance=now.instance.id
        )


def _absences(triggers: list[tuple[TriggerReport, bool]]) -> Iterator[Problem]:
    now = time.time()
    for report, is_served in triggers:
        absence = Problem(id="", what="", trigger=report.id, advice="Start `hinny serve`.")
        if report.next_run and now - report.next_run > (_OVERDUE if is_served else _OVERDUE_UNSERVED):
            why = "the process that has it does not go on" if is_served else "no process serves it"
            yield replace(
                absence,
                id=f"overdue-{report.id}",
                what=f"A run ({report.what}) was due at {moment(report.next_run)}, but {why}.",
                since=report.next_run,
                advice="Restart `hinny serve`." if is_served else absence.advice,
            )
        elif not (report.next_run or is_served) and now - report.seen_at > _UNSERVED:
            what = f"No process has served its trigger ({report.what}) since {moment(report.seen_at)}."
            yield replace(absence, id=f"unserved-{report.id}", what=what, since=report.seen_at)
