"""What triggers and commands report about a job, where no instance shows it. It is kept in the home."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hinny.engine import Notes
from hinny.masking.errors import as_sentence
from hinny.masking.secrets import hide
from hinny.model.result import Result

# A source keeps its own keys beside these, so they all begin alike.
PROBLEM, TRIGGER, LAST_POLL = "hinny problem ", "hinny trigger ", "hinny last poll"
#: Begins the key under which a queue trigger stores messages that it has taken from the broker.
MESSAGES = "messages "
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One reason why a job needs attention."""

    #: Its kind, and then after a hyphen whatever tells it from others of that kind.
    id: str
    #: `what` and the error's type hold no record's data. `message` may.
    what: str
    error: str | None = None
    message: str | None = None
    since: float = 0.0
    #: The instance that it is about. It ends once that has been dealt with.
    instance: str | None = None
    #: The trigger with which it ends, if that is no longer declared.
    trigger: str | None = None
    advice: str | None = None

    @property
    def kind(self) -> str:
        return self.id.partition("-")[0]


@dataclass(frozen=True, kw_only=True)
class TriggerReport:
    #: `key` tells it from its owner's other triggers, and `id` from those of other owners too.
    id: str
    owner: str
    key: str
    what: str
    #: When a process last had it.
    seen_at: float = 0.0
    next_run: float | None = None
    fired_at: float | None = None
    last_error: str | None = None
    failed_at: float | None = None


class Reports:
    """Writes to each of the jobs, since a flow's trigger may start several. Threads may share it."""

    def __init__(self, home: str | os.PathLike[str] | None, jobs: Sequence[str]) -> None:
        self._notes = [Notes(home, job) for job in jobs]

    def note(self, id: str, what: str, error: BaseException | None = None, **more: Any) -> None:
        """A problem that is noted again keeps the time at which it began."""
        if error:
            more |= {"error": type(error).__name__, "message": as_sentence(error)[:_LONGEST_MESSAGE]}
        for notes in self._notes:
            old = notes.get(PROBLEM + id)
            new = vars(Problem(id=id, what=hide(what), since=old["since"] if old else time.time(), **more))
            if new != old:
                notes.change({PROBLEM + id: new})

    def ids(self, prefix: str) -> set[str]:
        return {key.removeprefix(PROBLEM) for notes in self._notes for key in notes.under(PROBLEM + prefix)}

    def clear(self, *ids: str) -> None:
        """Writes nothing unless there is such a problem."""
        for notes in self._notes:
            if noted := [PROBLEM + id for id in ids if notes.get(PROBLEM + id)]:
                notes.change(dict.fromkeys(noted))

    def ended(self, result: Result) -> None:
        """A run that completes puts an end to a command's refusal. An empty poll leaves no other trace."""
        if result.status.is_completed and not result.trial:
            self.clear("run")
            for notes in self._notes if not result.instance_id else ():
                notes.change({LAST_POLL: time.time()})

    def publish(self, report: TriggerReport) -> None:
        """What this process has not seen stays as an earlier one reported it."""
        for notes in self._notes:
            old = notes.get(TRIGGER + report.id, {})
            kept = {name: old.get(name) for name in ("fired_at", "last_error", "failed_at")}
            kept = {name: value for name, value in kept.items() if getattr(report, name) is None}
            notes.change({TRIGGER + report.id: vars(replace(report, seen_at=time.time(), **kept))})
