"""Ends and removes instances without running them: stop, cancel and purge. None of these needs the job."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hinny.engine.lifecycle import statuses
from hinny.engine.lifecycle.state import JobState, closing_changes
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.store.home import Home, Instance
from hinny.store.homes import result_of
from hinny.store.lease import Lease
from hinny.store.summary import Summary


def close(home: Home, instance: Instance, lease: Lease, summary: Summary) -> None:
    undoes = summary.status == Status.CANCELLED and summary.polls
    with JobState(home.location, instance.job) as state:
        if undoes:
            state.lease()
        home.close_instance(instance, lease, summary, closing_changes(home, instance, undo=undoes))


@contextmanager
def at_rest(home: Home, instance: Instance, wait: float = 0) -> Iterator[tuple[Instance, Lease] | None]:
    """Gives the instance as it is now, with its lease; or None if it is gone or stays in use."""
    with home.lease(instance) as lease:
        now = home.numbered(instance.number) if lease.acquire(wait) else None
        yield (now, lease) if now else None


def stop(home: Home, instance: Instance, wait: float = 0) -> Result:
    """A running instance is asked to stop, and is waited for up to `wait` seconds."""
    return _ask(home, instance, "stop", wait)


def cancel(home: Home, instance: Instance, wait: float = 0) -> Result:
    return _ask(home, instance, "cancel", wait)


def _ask(home: Home, instance: Instance, request: str, wait: float) -> Result:
    if not instance.is_open:
        raise UsageError(f"{instance.id} has already ended as {home.summary(instance).status}.")
    home.ask(instance, request)
    obey(home, instance, wait)
    return result_of(home, instance)


def obey(home: Home, instance: Instance, wait: float = 0) -> None:
    """Does what an operator has asked, if the instance's process has not, such as because it died first."""
    with at_rest(home, instance, wait) as held:
        if held and held[0].is_open and held[0].request == "cancel":
            give_up(home, *held, statuses.CANCELLED_BY_OPERATOR)
        elif held and held[0].is_open and held[0].request:
            set_stopped(home, *held, statuses.STOPPED_BY_OPERATOR)
            home.ask(instance, None)


def set_stopped(home: Home, instance: Instance, lease: Lease, reason: str, *, aside: bool = False) -> None:
    with home.open_log(instance, lease) as log:
        if log.summary.status not in (Status.STOPPED, Status.FAILED, Status.CANCELLED):
            log.summary.set_aside |= aside
            statuses.change(log.summary, Status.STOPPED, reason)
            log.commit()


def give_up(home: Home, instance: Instance, lease: Lease, reason: str) -> None:
    """Cancels an open instance, also one whose log is damaged."""
    try:
        with home.open_log(instance) as log:
            summary = log.summary
    except StoreError as error:
        summary = Summary(job=instance.job, id=instance.id, params=json.loads(instance.params), polls=True)
        summary.started_at, reason = instance.created_at, f"{reason} {error}"
    if not summary.is_loaded:
        summary.forget_records()
    statuses.change(summary, Status.CANCELLED, reason)
    close(home, instance, lease, summary)


def purge(home: Home, instance: Instance) -> bool:
    """Deletes the records of a closed instance, unless it is in use. Its counts stay."""
    with at_rest(home, instance) as held:
        if held is None or held[0].is_open:
            return False
        home.purge(held[0])
        return True


def purge_due(home: Home) -> None:
    """Purges the instances that have outlived their job's `keep`."""
    for instance in home.due_for_purging():
        # Housekeeping must not fail the run that happens to do it.
        with suppress(StoreError):
            purge(home, instance)
