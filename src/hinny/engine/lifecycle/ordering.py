"""Whose turn it is under `ordered_sequential`, and which instance started which."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hinny.engine.execution.call import current_context
from hinny.model.errors import StoreError
from hinny.model.result import Status
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary

_PARENT = "HINNY_PARENT"


def parent(home: Home) -> int | None:
    """The number of the instance whose code is running this, in this process or in one above it."""
    if (context := current_context()) and context.identity.home == home.location:
        return context.identity.number
    process, _, rest = os.environ.get(_PARENT, "").partition(" ")
    number, _, name = rest.partition(" ")
    return int(number) if name == str(home) and process != str(os.getpid()) else None


@contextmanager
def as_parent_of_subprocesses(home: Home, instance: Instance) -> Iterator[None]:
    """Only for the main thread's run, since the environment is one for the whole process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = os.environ.get(_PARENT)
    os.environ[_PARENT] = f"{os.getpid()} {instance.number} {home}"
    try:
        yield
    finally:
        os.environ.pop(_PARENT, None)
        if earlier is not None:
            os.environ[_PARENT] = earlier


def ancestors(home: Home, number: int | None) -> set[int]:
    found = set()
    while number is not None and (instance := home.numbered(number)):
        found.add(number)
        number = instance.parent
    return found


def older_to_wait_for(
    home: Home, instance: Instance, summary: Summary, its_parent: int | None, *, serving: bool
) -> Instance | None:
    """The nearest one. None is chosen that may itself be waiting for this one.

    Under `serve`, an interrupted one counts too, since it is about to be resumed.
    """
    above = ancestors(home, its_parent)
    for other in home.open_before(instance):
        if other.number in above:
            continue
        if home.lease(other).is_held():
            if its_parent is None or other.parent == its_parent or not _may_be_waiting(home, other):
                return other
        elif serving and its_parent is None and _will_be_resumed(home, other, summary):
            return other
    return None


def later_running(home: Home, instance: Instance, its_parent: int | None) -> Instance | None:
    """One that took its turn while this one was at rest."""
    for other in home.open_instances(instance.job) if its_parent is None else ():
        with suppress(StoreError):
            is_candidate = other.number > instance.number and home.lease(other).is_held()
            if is_candidate and home.summary(other).status == Status.RUNNING:
                return other
    return None


def _will_be_resumed(home: Home, other: Instance, summary: Summary) -> bool:
    with suppress(StoreError):
        theirs = home.summary(other)
        is_due = (
            theirs.status == Status.INTERRUPTED
            and theirs.is_loaded
            and not (theirs.trial or theirs.set_aside)
        )
        return is_due and (theirs.targets == summary.targets or theirs.targets_unknown)
    return False


def _may_be_waiting(home: Home, instance: Instance) -> bool:
    children = (other for other in home.open_instances() if other.parent == instance.number)
    try:
        is_queued = home.summary(instance).status == Status.QUEUED
    except StoreError:
        return True
    return is_queued or any(home.lease(child).is_held() for child in children)
