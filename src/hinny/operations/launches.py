"""Retries and resumptions that run as processes of their own, and so outlive the console that starts them.

Each keeps its log in the home, where the console of any machine finds it.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from hinny.masking.errors import as_sentence
from hinny.masking.secrets import hide
from hinny.model.errors import StoreError, UsageError
from hinny.store.home import Home, Instance
from hinny.store.lease import Lease

TOKEN_VARIABLE = "HINNY_CONSOLE_TOKEN"
_KEY = "hinny launches "
_MOST_KEPT, _TAIL_BYTES = 5, 32_000
#: Seconds that a process gets to begin.
_TO_BEGIN = 60


@dataclass(frozen=True, kw_only=True)
class Order:
    """It goes on standard input, before the uploaded file, since anyone can see a process's arguments."""

    instance: int
    #: "retry" or "resume".
    action: str
    from_start: bool = False
    unknown: bool = False
    #: The one record to retry, and the text of its fields to change.
    record: int | None = None
    changes: dict[str, str] = field(default_factory=dict)
    #: The name of the mended file.
    upload: str | None = None
    exact: bool = False
    encoding: str | None = None

    def __str__(self) -> str:
        if self.record or self.upload:
            return f"retry with {f'record {self.record} mended' if self.record else self.upload}"
        return self.action + " from the start" * self.from_start + " with the unknown outcomes" * self.unknown


@dataclass(frozen=True, kw_only=True)
class Launch:
    action: str
    #: The order in words, and a hash that tells it from others.
    what: str
    digest: str
    record: int | None = None
    started_at: float
    has_begun: bool = False
    is_running: bool = True
    #: Why it ended without a result.
    error: str | None = None
    log: str = ""


class Repeated(UsageError):
    """The same order is already being carried out."""


def _key(instance: Instance) -> str:
    return f"{_KEY}{instance.number}"


def _lease(home: Home, instance: Instance) -> Lease:
    return home.job_lease(instance.job, _key(instance))


def _stored(home: Home, instance: Instance) -> list[Launch]:
    return [Launch(**each) for each in home.state_value(instance.job, _key(instance), [])]


def _store(home: Home, instance: Instance, launches: Sequence[Launch], lease: Lease) -> None:
    home.change_state(instance.job, {_key(instance): [*map(vars, launches[:_MOST_KEPT])]}, lease=lease)


def _as_it_is(launch: Launch, is_alive: bool) -> Launch:
    is_beginning = not launch.has_begun and abs(time.time() - launch.started_at) < _TO_BEGIN
    if not launch.is_running or is_alive or is_beginning:
        return launch
    return replace(launch, is_running=False, error="Its process ended without a word.")


def of_instance(home: Home, instance: Instance) -> list[Launch]:
    """Newest first."""
    # Before and after, so that one which begins or ends meanwhile is not taken for dead.
    was_alive = _lease(home, instance).is_held()
    launches = [] if instance.purged else _stored(home, instance)
    is_alive = was_alive or _lease(home, instance).is_held()
    return [_as_it_is(each, is_alive and not place) for place, each in enumerate(launches)]


def spawn(home: Home, arguments: Sequence[str], stdin: IO[bytes] | int = subprocess.DEVNULL) -> None:
    """Starts Python with these arguments, and leaves it to itself."""
    environment = {**os.environ, "HINNY_HOME": home.location}
    environment.pop(TOKEN_VARIABLE, None)
    process = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    threading.Thread(target=process.wait, name="hinny-launch", daemon=True).start()


def start(home: Home, instance: Instance, order: Order, upload: IO[bytes] | None = None) -> None:
    with tempfile.TemporaryFile(dir=home.scratch) as stdin, _lease(home, instance) as lease:
        stdin.write(json.dumps(vars(order)).encode() + b"\n")
        if upload:
            shutil.copyfileobj(upload, stdin)
        stdin.seek(0)
        digest = hashlib.file_digest(stdin, "sha256").hexdigest()[:16]
        # The short wait outlasts another console that is just starting one.
        is_free = lease.acquire(0.5)
        earlier = [_as_it_is(each, not is_free) for each in _stored(home, instance)]
        if not is_free or (earlier and earlier[0].is_running):
            is_repeat = earlier and earlier[0].digest == digest
            raise (Repeated if is_repeat else UsageError)(
                f"A retry or resume of {instance.id} is already under way."
            )
        new = Launch(
            action=order.action, what=str(order), digest=digest, record=order.record, started_at=time.time()
        )
        _store(home, instance, [new, *earlier], lease)
        os.lseek(stdin.fileno(), 0, os.SEEK_SET)
        spawn(home, ["-m", "hinny.cli.launched"], stdin)
    forget_purged(home, instance.job)


def forget_purged(home: Home, job: str) -> None:
    """A log may quote records, so it goes when they have."""
    for key in home.state(job, _KEY):
        if (instance := home.numbered(int(key.removeprefix(_KEY)))) is None or instance.purged:
            home.change_state(job, {key: None})


@contextmanager
def keeping_log(home: Home, instance: Instance) -> Iterator[IO[bytes]]:
    """For the process that was started. The end of what it writes to the file is copied to the home."""
    with _lease(home, instance) as lease, tempfile.TemporaryFile("a+b", 0, dir=home.scratch) as file:
        if not lease.acquire(10):
            raise UsageError(f"A retry or resume of {instance.id} is already under way.")
        launches, done = _stored(home, instance), threading.Event()

        def save(**changes: Any) -> None:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            text = (file.read() or b"").decode(errors="replace")
            # Whole lines only, since a part of a secret would not be masked.
            text = hide(text[text.find("\n") + 1 if start else 0 : text.rfind("\n") + 1])
            if (new := replace(launches[0], log="…\n" * bool(start) + text, **changes)) != launches[0]:
                with suppress(StoreError):
                    _store(home, instance, [new, *launches[1:]], lease)
                    launches[0] = new

        def follow() -> None:
            while not done.wait(1):
                save()

        save(has_begun=True)
        (thread := threading.Thread(target=follow, name="hinny-log", daemon=True)).start()
        error = None
        try:
            yield file
        except Exception as raised:
            error = as_sentence(raised)
        finally:
            done.set()
            thread.join()
            save(is_running=False, error=error)
