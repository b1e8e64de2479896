"""Whose turn it is under `ordered_sequential`, and which instance started which."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hinny.engine.workshop import Phase
from hinny.model.call import current_call
from hinny.model.errors import StoreError
from hinny.model.result import Status
from hinny.store.home import Home, Instance

_PARENT = "HINNY_PARENT"


def parent(home: Home) -> int | None:
    """The number of the instance whose code is running this, in this process or in one above it."""
    call = current_call.get()
    if isinstance(call, Phase) and call.shop.identity.home == str(home.path):
        return call.shop.identity.number
    process, _, rest = os.environ.get(_PARENT, "").partition(" ")
    number, _, path = rest.partition(" ")
    return int(number) if path == str(home.path) and process != str(os.getpid()) else None


@contextmanager
def as_parent_of_subprocesses(home: Home, instance: Instance) -> Iterator[None]:
    """Only for the main thread's run, since the environment is one for the whole process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = os.environ.get(_PARENT)
    os.environ[_PARENT] = f"{os.getpid()} {instance.number} {home.path}"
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


def ahead_of(home: Home, instance: Instance, started_by: int | None) -> Instance | None:
    """The nearest older instance to wait for. None is chosen that may itself be waiting for this one."""
    older = [other for other in home.open_instances(instance.job) if other.number < instance.number]
    above = ancestors(home, started_by) if older else set()
    for other in reversed(older):
        if other.number in above or not home.lock(other).is_held():
            continue
        if started_by is None or other.parent == started_by or not _may_be_waiting(home, other):
            return other
    return None


def _may_be_waiting(home: Home, instance: Instance) -> bool:
    children = (other for other in home.open_instances() if other.parent == instance.number)
    try:
        is_queued = home.summary(instance).status == Status.QUEUED
    except StoreError:
        return True
    return is_queued or any(home.lock(child).is_held() for child in children)
