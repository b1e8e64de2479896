"""Runs `hinny retry` and `hinny resume` as processes of their own, which outlive the page and the console."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from hinny.console.guard import TOKEN_VARIABLE
from hinny.model.errors import UsageError
from hinny.operations import Home, Instance

_TAIL = 100_000


class Launch(NamedTuple):
    action: str
    is_running: bool = True
    #: Why the command ended without a result.
    error: str | None = None


class Launcher:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._latest: dict[int, Launch] = {}

    def latest(self, number: int) -> Launch | None:
        """For the instance with that number."""
        return self._latest.get(number)

    def start(self, action: str, instance: Instance) -> None:
        command = [sys.executable, "-P", "-m", "hinny", action, "--json", "--log-format", "json"]
        environment = {**os.environ, "HINNY_HOME": self._home.location}
        environment.pop(TOKEN_VARIABLE, None)
        with self._lock, ExitStack() as undo:
            if (earlier := self.latest(instance.number)) and earlier.is_running:
                raise UsageError(f"A {earlier.action} of {instance.id} is already under way.")
            # Files without a name, not pipes, which would break when the console ends.
            result, log = (
                undo.enter_context(tempfile.TemporaryFile(dir=self._home.scratch)) for _ in range(2)
            )
            process = subprocess.Popen(
                [*command, "--", f"{instance.job}/{instance.id}"],
                stdin=subprocess.DEVNULL,
                stdout=result,
                stderr=log,
                env=environment,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
            self._latest[instance.number] = Launch(action)
            undo.pop_all()

        def follow() -> None:
            with result, log:
                code = process.wait()
                error = None if result.seek(0, os.SEEK_END) else _last_error(log) or f"It exited with {code}."
            self._latest[instance.number] = Launch(action, False, error)

        threading.Thread(target=follow, name="hinny-action", daemon=True).start()


def _last_error(log: IO[bytes]) -> str | None:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL))
    for line in reversed(log.readlines()):
        # The job's own prints are among the lines.
        with suppress(ValueError, LookupError, TypeError):
            if (logged := json.loads(line))["level"] == "error" and logged["logger"] == "hinny":
                return str(logged["message"])
    return None
