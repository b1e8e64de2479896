"""What an operator can do to an instance."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hinny import engine
from hinny.model.errors import UsageError
from hinny.model.step import Plan
from hinny.operations import launches, targets
from hinny.operations.instances import standing
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary


def plan_to_continue(home: Home, instance: Instance, file: str | None = None) -> Plan:
    if instance.purged:
        raise UsageError(f"The records of {instance.id} were purged; only its counts are kept.")
    return targets.plan_of(home.summary(instance), file, is_shared=home.is_shared)


def mended_source(plan: Plan, summary: Summary, path: str, encoding: str | None) -> Callable[[Any], Any]:
    """Reads the mended source file as the instance's own was read, as far as that can be told."""

    def opener(params: Mapping[str, Any]) -> Callable[[], Any]:
        given = {name: params[name] for name in params if name not in summary.default_params}
        if plan.input and summary.from_input:
            if len(summary.path_params) == 1:
                return plan.input({**given, summary.path_params[0]: path})
            if [path] == [os.path.realpath(each) for each in summary.sources]:
                return plan.input(given)
        if summary.reshaped:
            raise UsageError(
                f"{path} has no column _record, so it is taken for the source file, mended. But the job's "
                "input changes the rows that it reads, and has no param for its file. Put it in place of "
                f"{', '.join(summary.sources[:3]) or 'the old one'}, and give that."
            )
        from hinny.connectors import files

        return lambda: files.read(path, **({"encoding": encoding} if encoding else {}))

    return opener


@dataclass
class Purge:
    """What a purge did, or would do."""

    purged: list[Instance] = field(default_factory=list)
    #: With the reason.
    kept: list[tuple[Instance, str]] = field(default_factory=list)


def old_instances(home: Home, job: str | None, older_than: float | None) -> list[Instance]:
    """Those that ended so many seconds ago, or else those that have outlived their job's `keep`."""
    if job is not None and job not in home.jobs():
        raise UsageError(f"There is no job {job} in {home}.")
    if older_than is None:
        return [each for each in home.due_for_purging() if job in (None, each.job)]
    latest = time.time() - older_than
    closed = [each for each in home.instances(job) if not each.is_open and not each.purged]
    return [each for each in closed if (home.summary(each).ended_at or each.created_at) <= latest]


def purge(home: Home, chosen: list[Instance], *, force: bool = False, dry_run: bool = False) -> Purge:
    """Only `force` deletes failed or pending records, and nothing deletes those of an open instance."""
    done = Purge()
    for instance in chosen:
        held = standing(home, instance).not_done
        if instance.is_open:
            done.kept.append((instance, "It is open. Finish or cancel it first."))
        elif held and not force and not instance.purged:
            done.kept.append(
                (instance, f"Of its records, {held} would be lost. To delete them, pass --force.")
            )
        elif dry_run or engine.purge(home, instance):
            done.purged.append(instance)
        else:
            done.kept.append((instance, "It is in use."))
    for job in {each.job for each in done.purged}:
        launches.forget_purged(home, job)
    return done
