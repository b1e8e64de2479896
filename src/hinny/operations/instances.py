"""Finds instances by the names that operators use, and tells how they stand, with hidden fields hidden."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from hinny.masking import results
from hinny.masking.results import shown as shown
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary

DAMAGED = "damaged"


class NotFound(UsageError):
    """There is no such instance or record."""


def find(home: Home, name: str) -> Instance:
    """`name` is an id or `last`, alone or after `JOB/`."""
    job, _, instance_id = name.rpartition("/")
    if instance_id == "last":
        if (last := next(home.instances(job or None), None)) is None:
            raise NotFound(f"{f'The job {job}' if job else f'The home {home}'} has no instance yet.")
        # After a refusal, it still means the instance that was in the way, and not the input set aside.
        newest_first = [last, *home.open_before(last)] if last.is_open else []
        return next((each for each in newest_first if not standing(home, each).summary.set_aside), last)
    found = [each for each in home.with_id(instance_id) if job in ("", each.job)]
    if len(found) > 1:
        choices = ", ".join(f"{each.job}/{each.id}" for each in found)
        raise UsageError(f"Several jobs have an instance {instance_id}. Name one of: {choices}.")
    if not found:
        advice = f"For that job's newest, write {name}/last" if name in home.jobs() else "See `hinny list`"
        raise NotFound(f"There is no instance {name} in {home}. {advice}.")
    return found[0]


def name_of(home: Home, job: str, instance_id: str) -> str:
    """The shortest name that `find` takes."""
    is_clear = len(home.with_id(instance_id)) <= 1 and not instance_id.startswith("-")
    return instance_id if is_clear else f"{job}/{instance_id}"


@dataclass(frozen=True)
class Standing:
    """An instance as it is now. A damaged one has only what the catalog holds, and `damage` as its reason."""

    instance: Instance
    summary: Summary
    result: Result
    damage: str | None = None

    @property
    def status(self) -> str:
        return DAMAGED if self.damage else str(self.result.status)

    @property
    def unparsed(self) -> int:
        """The failed records that are rows which could not be parsed."""
        return self.summary.steps[0].failed

    @property
    def not_done(self) -> str:
        """Such as "3 failed and 20 pending". Empty if all records are done."""
        left = {"failed": self.result.failed_records, "pending": self.result.pending_records}
        return " and ".join(f"{count:,} {status}" for status, count in left.items() if count)

    @property
    def _can_run(self) -> bool:
        return bool(self.summary.reference) and not (
            self.damage or self.instance.purged or self.summary.trial
        )

    @property
    def can_resume(self) -> bool:
        return self._can_run and self.result.open and not self.result.status.is_live

    @property
    def can_retry(self) -> bool:
        """Rows that could not be parsed count too, though they need mending first."""
        ended = self._can_run and self.result.status.is_completed
        return self.result.failed_records > 0 and (ended or self.can_resume)

    def as_dict(self) -> dict[str, Any]:
        return {**self.result.as_dict(), "status": self.status, "purged": self.instance.purged}


def for_sending(now: Standing) -> Standing:
    """For a page that is mailed, or a notice. If the job hides fields, its result has no messages."""
    return replace(now, result=results.for_sending(now.result))


def checked(home: Home, instance: Instance) -> Standing:
    """As `standing`, but it also opens the file of a closed instance, whose counts are in the catalog."""
    now = standing(home, instance)
    try:
        if not (now.instance.is_open or now.instance.purged or now.result.status == Status.CANCELLED):
            home.open_log(now.instance).close()
    except StoreError as error:
        # A purge may have come between.
        if (later := home.numbered(instance.number)) and not later.purged:
            return replace(now, damage=str(error), result=replace(now.result, reason=str(error)))
    return now


def standing(home: Home, instance: Instance) -> Standing:
    damage = None
    try:
        instance, summary = home.standing(instance)
    except StoreError as error:
        damage = str(error)
        summary = Summary(job=instance.job, id=instance.id)
        # Which of them the job hides is in the damaged file.
        summary.params = dict.fromkeys(json.loads(instance.params), "***")
        summary.status, summary.reason, summary.started_at = Status.INTERRUPTED, damage, instance.created_at
    return Standing(instance, summary, shown(summary.result(is_open=instance.is_open)), damage)
