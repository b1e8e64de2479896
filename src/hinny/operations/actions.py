"""What an operator can do to an instance."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from hinny.engine import closing
from hinny.model.errors import UsageError
from hinny.model.step import Plan
from hinny.operations import targets
from hinny.operations.instances import Standing, standing
from hinny.store.home import Home, Instance


def plan_to_continue(home: Home, instance: Instance) -> Plan:
    if instance.purged:
        raise UsageError(f"The records of {instance.id} were purged; only its counts are kept.")
    return targets.plan_of(home.summary(instance))


def stop(home: Home, instance: Instance, wait: float = 0) -> Standing:
    closing.stop(home, instance, wait)
    return standing(home, instance)


def cancel(home: Home, instance: Instance, wait: float = 0) -> Standing:
    closing.cancel(home, instance, wait)
    return standing(home, instance)


@dataclass
class Purge:
    """What a purge did, or would do."""

    purged: list[Instance] = field(default_factory=list)
    #: With the reason.
    kept: list[tuple[Instance, str]] = field(default_factory=list)


def old_instances(home: Home, job: str | None, older_than: float | None) -> list[Instance]:
    """Those that ended so many seconds ago, or else those that have outlived their job's `keep`."""
    if job is not None and job not in home.jobs():
        raise UsageError(f"There is no job {job} in {home.path}.")
    if older_than is None:
        return [each for each in home.due_for_purging() if job in (None, each.job)]
    latest = time.time() - older_than
    closed = [each for each in home.instances(job) if not each.is_open and not each.purged]
    return [each for each in closed if (home.summary(each).ended_at or each.created_at) <= latest]


def purge(home: Home, chosen: list[Instance], *, force: bool = False, dry_run: bool = False) -> Purge:
    """Only `force` deletes failed or pending records, and nothing deletes those of an open instance."""
    done = Purge()
    for instance in chosen:
        result = standing(home, instance).result
        left = {"failed": result.failed_records, "pending": result.pending_records}
        held = " and ".join(f"{count:,} {status}" for status, count in left.items() if count)
        if instance.is_open:
            done.kept.append((instance, "It is open. Finish or cancel it first."))
        elif held and not force and not instance.purged:
            done.kept.append(
                (instance, f"Of its records, {held} would be lost. To delete them, pass --force.")
            )
        elif dry_run or closing.purge(home, instance):
            done.purged.append(instance)
        else:
            done.kept.append((instance, "It is in use."))
    return done
