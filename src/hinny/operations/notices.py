"""Tells a job's recipients once when it comes to need attention, and once when it has recovered.

What they have been told is kept in the home, and is changed under a lease, so that it holds for all
processes. A notice waits there until it has been delivered.
"""

from __future__ import annotations

import contextvars
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hinny.front.definition import JobDefinition
from hinny.front.functions import name_of
from hinny.masking.errors import as_sentence
from hinny.masking.secrets import hide
from hinny.model.errors import HinnyError, UsageError
from hinny.model.notice import Heartbeat, Notice
from hinny.model.result import Result
from hinny.model.retry import Retry
from hinny.operations import health, targets
from hinny.operations.health import NOTICES, Health
from hinny.store.home import Home
from hinny.store.homes import open_home
from hinny.store.summary import Summary

log = logging.getLogger("hinny")
SWITCH = "HINNY_NOTIFY"
#: Seconds: between looks at the job, and between a last few tries.
_LOOK, _LAST_PAUSES = 1.0, (0.5, 2.0)
_PAUSES = Retry(delay=1, max_delay="5m")
_MOST_OWED, _MOST_PROBLEMS, _LONGEST_MESSAGE = 20, 5, 600


@dataclass
class _Told:
    #: When the trouble that they were told of began. None while they take the job for healthy.
    since: float | None = None
    #: The notices that are still to be delivered, each with its recipient's place in the job.
    owed: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    error: str | None = None
    #: As an instance has them, so that a command which has no need of the job can find it.
    reference: list[str] | None = None
    folder: str = ""


def compose(now: Health, *, hides_messages: bool) -> Notice:
    def sent(text: str) -> str:
        # A record may hold half an emoji, which neither mail nor JSON can.
        return hide(text)[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()

    problems = [
        replace(it, what=sent(it.what), message=None if hides_messages else it.message and sent(it.message))
        for it in now.problems[:_MOST_PROBLEMS]
    ]
    subject = f"{now.job} {'needs attention' if problems else 'has recovered'}"
    lines = [f"{subject}.", *(f"- {health.told(each)} {each.advice or ''}".strip() for each in problems)]
    if (more := len(now.problems) - len(problems)) > 0:
        lines.append(f"`hinny status` lists {more:,} more.")
    return Notice(
        job=now.job,
        needs_attention=bool(problems),
        subject=subject,
        text="\n".join(lines),
        problems=[health.problem_as_dict(now.job, each) for each in problems],
        at=time.time(),
    )


class Notifier:
    """For one job in one process. Nothing that goes wrong in it reaches its caller."""

    def __init__(self, job: JobDefinition, home: str, *, serving: bool = False) -> None:
        self._job, self._home, self._serving = job, home, serving
        self.is_wanted = bool(job.recipients or job.heartbeats) and os.environ.get(SWITCH) != "off"
        self._beats: list[Heartbeat] = []
        self._lock = threading.Lock()
        self._hides_messages, self._folder = True, os.getcwd()
        self._reference: list[str] | None = None
        # A job that is wrongly defined has recipients too.
        with suppress(UsageError):
            if self.is_wanted and (plan := job.plan()):
                self._hides_messages = bool(plan.redact)
                if plan.reference:
                    self._reference = [plan.reference.loader, *plan.reference.arguments]

    def ended(self, result: Result) -> None:
        """From any thread. Good runs that end between two looks share a heartbeat."""
        if result.ok and self.is_wanted:
            with self._lock:
                self._beats = list(self._job.heartbeats)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Looks before the block, since a process that was killed could tell nobody; during it; and after."""
        if not self.is_wanted:
            yield
            return
        self._look(delivers=False)
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done,), name="hinny-notices", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.finish()

    def _watch(self, done: threading.Event) -> None:
        failures, paused_until = 0, 0.0
        while True:
            began, delivers = time.thread_time(), time.monotonic() >= paused_until
            if self._look(delivers=delivers):
                failures = 0
            elif delivers:
                failures += 1
                paused_until = time.monotonic() + _PAUSES.wait(failures)
            # A long list of problems must not take the job's processor.
            if done.wait(max(_LOOK, 50 * (time.thread_time() - began))):
                return

    def finish(self) -> None:
        """Tries a few times. What is still owed then is left for the job's next process."""
        deadline = time.monotonic() + 10
        for pause in (0, *_LAST_PAUSES) if self.is_wanted else ():
            time.sleep(pause)
            if self._look(patience=15) or time.monotonic() > deadline:
                return

    def _look(self, *, delivers: bool = True, patience: float = 0) -> bool:
        """Whether nothing is left to send."""
        has_beaten = self._beat() if delivers else not self._beats
        if not self._job.recipients:
            return has_beaten
        try:
            with open_home(self._home) as home:
                stored, told = self._decide(home)
                if told != stored or (told.owed and delivers):
                    told = self._tell(home, delivers, patience) or told
        except Exception as error:
            log.warning("No notice can be sent now. %s", as_sentence(error), extra={"job": self._job.name})
            return False
        return has_beaten and not told.owed

    def _decide(self, home: Home) -> tuple[_Told, _Told]:
        """What is stored, and what it should be."""
        stored = _Told(**home.state_value(self._job.name, NOTICES, {}))
        now, since = health.of_job(home, self._job.name), stored.since
        told = stored if stored.reference else replace(stored, reference=self._reference, folder=self._folder)
        if since is None:
            # A process that serves the job has just ended its absence, or is about to.
            has_changed = any(not (self._serving and it.kind in health.ABSENCES) for it in now.problems)
        else:
            # While it goes on with what was in trouble, it is too early to say.
            is_mending = any(
                it.summary.takeovers or it.instance.created_at < since or not it.summary.is_loaded
                for it in now.running
            )
            has_changed = not (now.problems or is_mending)
        if not has_changed:
            return stored, told
        hides_messages = self._hides_messages or bool(now.latest and now.latest.summary.redact)
        notice = compose(now, hides_messages=hides_messages)
        owed = [(place, vars(notice)) for place in range(len(self._job.recipients))]
        owed = [*stored.owed[-_MOST_OWED * len(owed) :], *owed]
        return stored, _Told(notice.at if since is None else None, owed, None, self._reference, self._folder)

    def _tell(self, home: Home, delivers: bool, patience: float) -> _Told | None:
        """None if another process is at it."""
        job, recipients = self._job.name, self._job.recipients
        with home.job_lease(job, NOTICES) as lease:
            if not lease.acquire(patience):
                return None
            stored, told = self._decide(home)
            if told != stored:
                home.change_state(job, {NOTICES: vars(told)}, lease=lease)
            errors: dict[int, str] = {}
            for place, fields in list(told.owed) if delivers else ():
                # After a failure the recipient's later notices wait too, so that they keep their order.
                if place in errors:
                    continue
                to = recipients[place] if place < len(recipients) else None
                if to and (
                    error := self._call(f"The notice to {name_of(to)}", partial(to, Notice(**fields)))
                ):
                    errors[place] = error
                else:
                    told.owed.remove((place, fields))
                told.error = next(iter(errors.values()), None)
                home.change_state(job, {NOTICES: vars(told)}, lease=lease)
            return told

    def _beat(self) -> bool:
        with self._lock:
            beats, self._beats = self._beats, []
        failed = [each for each in beats if self._call("The heartbeat", each.beat)]
        with self._lock:
            self._beats = self._beats or failed
        return not failed

    def _call(self, what: str, function: Callable[[], object]) -> str | None:
        """Returns what went wrong."""

        def to_its_end() -> None:
            if inspect.iscoroutine(answer := function()):
                import asyncio

                asyncio.run(answer)

        try:
            # In a context of its own, so that a connector does not take it for a call of a step.
            contextvars.Context().run(to_its_end)
        except (Exception, SystemExit) as error:
            problem = f"{what} failed. {as_sentence(error)}"
            log.warning("%s", problem, extra={"job": self._job.name})
            return problem
        return None


def are_due(home: Home, job: str) -> bool:
    """Whether `look_at` would have something to send."""
    told = _Told(**home.state_value(job, NOTICES, {}))
    return bool(
        told.reference and (told.owed or health.of_job(home, job).needs_attention != bool(told.since))
    )


def look_at(home: Home, job: str) -> None:
    """Loads the job, if it has a notice to send. Enters its folder."""
    if are_due(home, job):
        told = _Told(**home.state_value(job, NOTICES))
        where = Summary(job=job, id=job, reference=told.reference, folder=told.folder)
        try:
            found = targets.job_of(targets.plan_of(where, is_shared=home.is_shared))
        except HinnyError as error:
            log.warning("The notice about %s waits for its next run. %s", job, error)
        else:
            assert found
            Notifier(found, home.location).finish()
