"""Resumes a job's interrupted instances, and no others."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from logging import INFO
from typing import Any

from hinny.engine import closing, launch
from hinny.engine import params as stored_params
from hinny.engine.launch import Busy, Settings
from hinny.model.errors import StoreError
from hinny.model.result import Status
from hinny.model.step import Plan
from hinny.store import values
from hinny.store.home import Instance, params_key
from hinny.store.summary import Summary
from hinny.triggers.base import Trigger
from hinny.triggers.firing import give_up_unloaded, log_ending

_LOOK = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 900.0


class Resumer(Trigger):
    """`params` are those of the job's triggers, which hold the secrets that an instance did not store."""

    # Each instance has a lock of its own.
    exclusive = False

    def __init__(self, plan: Plan, settings: Settings, params: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(plan.name, "resuming", settings)
        self._plan, self._params = plan, params
        #: By instance: the last pause, and the time before which only a tick tries it again.
        self._tried: dict[int, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def step(self) -> float:
        self.resume_all(patiently=True)
        return _LOOK

    def hurry(self) -> None:
        """Has the next step try each instance, however lately it was tried."""
        self._tried = {}

    def open_instances(self) -> Iterator[tuple[Instance, Summary]]:
        """Oldest first, without trials, and without those whose file is damaged."""
        for instance in self.home.open_instances(self.owner):
            with suppress(StoreError):
                if not (summary := self.home.summary(instance)).trial:
                    yield instance, summary

    def busy(self) -> str | None:
        running = [each for each, summary in self.open_instances() if Status(summary.status).is_live]
        return f"{running[-1].id} is still running" if running else None

    def resume_all(self, *, patiently: bool = False) -> None:
        with self._lock:
            for instance, summary in self.open_instances():
                pause, not_before = self._tried.get(instance.number, (0, 0))
                if self.is_stopping:
                    return
                if summary.status != Status.INTERRUPTED or (patiently and self.clock() < not_before):
                    continue
                try:
                    self._resume(instance, summary)
                except Busy:
                    continue
                except Exception as error:
                    self.report(error, f"{instance.id} cannot be resumed.")
                pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
                self._tried[instance.number] = (pause, self.clock() + pause)
            still_open = {each.number for each in self.home.open_instances(self.owner)}
            self._tried = {number: each for number, each in self._tried.items() if number in still_open}

    def _resume(self, instance: Instance, summary: Summary) -> None:
        if request := self.home.request(instance):
            # Its process died before it could do as an operator had asked.
            log_ending((closing.cancel if request == "cancel" else closing.stop)(self.home, instance))
        elif not summary.is_loaded and not summary.from_input:
            give_up_unloaded(self.home, instance)
        elif ran_elsewhere(summary):
            self.say(INFO, f"Resuming {instance.id} in {summary.folder}, where it began.")
            self._resume_in_its_folder(instance)
        else:
            self.say(INFO, f"Resuming {instance.id}.")
            log_ending(launch.resume(self._plan, instance, self.settings, params=self._secrets(summary)))

    def _resume_in_its_folder(self, instance: Instance) -> None:
        """In a process of its own, since its relative paths must mean what they did."""
        command = [sys.executable, "-m", "hinny", "resume", "--json", "--", f"{instance.job}/{instance.id}"]
        environment = {**os.environ, "HINNY_HOME": str(self.home.path)}
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, process_group=0
        ) as process:
            while process.poll() is None and not self.is_stopping:
                self._stopping.wait(0.1)
            process.terminate()
        if now := self.home.numbered(instance.number):
            log_ending(self.home.result(now))

    def _secrets(self, summary: Summary) -> dict[str, Any]:
        for params in self._params:
            shown = stored_params.shown(params)
            if params and params_key(shown) == params_key({name: summary.params.get(name) for name in shown}):
                _, withheld = values.load(stored_params.encode(params))
                return {name: params[name] for name in withheld}
        return {}


def ran_elsewhere(summary: Summary) -> bool:
    return bool(summary.reference) and summary.folder != os.getcwd() and os.path.isdir(summary.folder)
