"""Opens a home by its location. A process has one connection to each, however many instances wait in it."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hinny.folders import default_home
from hinny.model.errors import UsageError
from hinny.model.record import Record
from hinny.model.result import Result
from hinny.store import inert
from hinny.store.history import histories
from hinny.store.home import Home, Instance
from hinny.store.sqlite.home import FolderHome
from hinny.store.summary import Summary
from hinny.store.values import Load

Location = str | os.PathLike[str] | None

_lock = threading.RLock()
_open: dict[str, Home] = {}
_users = Counter[str]()


def _forget() -> None:
    """A forked child holds none of its parent's leases, and must not use its connections."""
    global _lock
    _lock = threading.RLock()
    _open.clear()
    _users.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def locate(given: Location = None) -> str:
    """A URL, or an absolute path. By default $HINNY_HOME, or else the user's state directory."""
    location = os.fspath(given or os.environ.get("HINNY_HOME", "")) or default_home()
    return location if "://" in location else os.path.realpath(Path(location).expanduser())


def open_home(given: Location = None) -> Home:
    location = locate(given)
    with _lock:
        if location not in _open:
            _open[location] = home = _connect(location)
            home.close = partial(_close, home)
        _users[location] += 1
        return _open[location]


def _connect(location: str) -> Home:
    if location.startswith(("postgresql://", "postgres://", "postgresql+psycopg")):
        from hinny.store.postgresql.home import DatabaseHome

        return DatabaseHome(location)
    if "://" in location:
        raise UsageError(f"A home is a folder or a postgresql:// URL, not {location.partition('://')[0]}://.")
    return FolderHome(Path(location))


def _close(home: Home) -> None:
    with _lock:
        if _open.get(home.location) is home:
            _users[home.location] -= 1
            if not _users[home.location]:
                _open.pop(home.location).disconnect()


def result_of(
    home: Home, instance: Instance, summary: Summary | None = None, load: Load = inert.load
) -> Result:
    """By default, as it stands now. Its records are read when they are asked for."""
    if summary is None:
        instance, summary = home.standing(instance)
    reader = partial(_read_records, home.location, instance.number, load)
    return summary.result(is_open=instance.is_open, read_records=reader)


def _read_records(location: str, number: int, load: Load, status: str | None) -> Iterator[Record]:
    with open_home(location) as home:
        if (instance := home.numbered(number)) is None:
            return
        with home.open_log(instance) as log:
            encoded_vars = log.note("vars")
            for each in histories(log, status, load=load):
                yield Record(
                    number=each.number,
                    payload=each.payload,
                    input=each.latest_input,
                    source=each.source,
                    params=log.summary.params,
                    vars=each.vars if each.vars is not None else load(encoded_vars),
                    errors=each.errors,
                    status=each.status,
                    trial=log.summary.trial,
                )
