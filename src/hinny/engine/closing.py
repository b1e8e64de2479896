"""Ends and removes instances without running them: stop, cancel and purge. None of these needs the job."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hinny.engine.control import POLL
from hinny.engine.state import JobState, closing_changes
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary

STOPPED_BY_OPERATOR = "An operator stopped it."
CANCELLED_BY_OPERATOR = "An operator cancelled it."


def close(home: Home, instance: Instance, summary: Summary) -> None:
    """The caller holds the instance's lock."""
    if summary.status != Status.CANCELLED or not summary.has_watermark:
        home.close_instance(instance, summary, closing_changes(home, instance, undo=False))
        return
    with JobState(home, instance.job) as state:
        state.lock()
        home.close_instance(instance, summary, closing_changes(home, instance, undo=True))


@contextmanager
def _once_its_process_is_gone(
    home: Home, instance: Instance, request: str, wait: float
) -> Iterator[Instance | None]:
    """Gives the instance, locked; or None if it was closed meanwhile, or is still running after the wait."""
    if not instance.is_open:
        raise UsageError(f"{instance.id} has already ended as {home.summary(instance).status}.")
    lock, deadline = home.lock(instance), time.monotonic() + wait
    if not lock.acquire():
        home.ask(instance, request)
        while not lock.acquire(POLL):
            if time.monotonic() > deadline:
                yield None
                return
    try:
        now = home.numbered(instance.number)
        yield now if now and now.is_open else None
    finally:
        lock.release()


def stop(home: Home, instance: Instance, wait: float = 0) -> Result:
    """A running instance is asked to stop, and is waited for up to `wait` seconds."""
    with _once_its_process_is_gone(home, instance, "stop", wait) as resting:
        if resting:
            with home.open_file(resting) as file:
                if file.summary.status not in (Status.STOPPED, Status.FAILED):
                    file.summary.status, file.summary.reason = Status.STOPPED, STOPPED_BY_OPERATOR
                    file.commit()
    return home.result(instance)


def cancel(home: Home, instance: Instance, wait: float = 0) -> Result:
    with _once_its_process_is_gone(home, instance, "cancel", wait) as resting:
        if resting:
            give_up(home, resting, CANCELLED_BY_OPERATOR)
    return home.result(instance)


def give_up(home: Home, instance: Instance, reason: str) -> None:
    """Cancels an instance whose lock the caller holds, also one whose file is damaged."""
    try:
        with home.open_file(instance) as file:
            summary = file.summary
    except StoreError as error:
        params = json.loads(instance.params_key)
        summary = Summary(job=instance.job, id=instance.id, uid="", steps=[], params=params, block_size=1)
        summary.started_at, summary.incremental, reason = instance.created_at, True, f"{reason} {error}"
    if not summary.is_loaded:
        summary.forget_records()
    summary.status, summary.reason, summary.ended_at = Status.CANCELLED, reason, time.time()
    close(home, instance, summary)


def purge(home: Home, instance: Instance) -> bool:
    """Deletes the records of a closed instance, unless it is in use. Its counts stay."""
    lock = home.lock(instance)
    if not lock.acquire(0):
        return False
    try:
        now = home.numbered(instance.number)
        if now and not now.is_open:
            home.purge(now)
        return bool(now and not now.is_open)
    finally:
        lock.release()


def purge_due(home: Home) -> list[Instance]:
    """Purges the instances that have outlived their job's `keep`."""
    purged = []
    for instance in home.due_for_purging():
        # Housekeeping must not fail the run that happens to do it.
        with suppress(StoreError):
            if purge(home, instance):
                purged.append(instance)
    return purged
