"""Lets a repeated `hinny run` finish what the last one left, and start nothing twice.

A run is noted in the home until none of its instances is interrupted. Each instance bears the run's token.
"""

from __future__ import annotations

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hinny.engine import launch
from hinny.engine.launch import Request
from hinny.engine.loading import is_same_input
from hinny.model.errors import InputNotProcessed
from hinny.model.result import Result, Status
from hinny.model.step import Plan
from hinny.mule.running.starter import Launch, label
from hinny.mule.runtime.visit import Earlier, Visit, discard_if_unloaded, log
from hinny.store.home import Instance
from hinny.triggers import Started

Stamps = dict[tuple[str, str], tuple[int, float]]


@dataclass
class _Note:
    token: str = field(default_factory=lambda: os.urandom(8).hex())
    began: float = field(default_factory=time.time)
    #: The flow itself has ended, so only its instances can be unfinished.
    has_ended: bool = False
    files: Stamps = field(default_factory=dict)
    #: What the keys of object stores held before the flow changed them.
    stored: dict[str, Any] = field(default_factory=dict)


class Journal:
    """`last_job` is the job after whose start the flow does nothing more, if there is such a one."""

    def __init__(self, flow: Launch, command: str, last_job: str | None) -> None:
        self._flow, self._keys, self._command, self._last_job = flow, flow.keys, command, last_job
        self._key, self._note = "", _Note()
        self._earlier: dict[tuple[str, int], Instance] = {}
        self._starts = Counter[str]()
        self.visit = Visit(flow.settings, self._submit)
        #: Of the instances that were continued.
        self.results: list[Result] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        """Runs of one command at the same time each have a note of their own."""
        for number in itertools.count():
            self._key = f"run {self._command} {number}"
            lock = self._keys.home.job_lock(self._keys.owner, f"run-{self._command}-{number}")
            if lock.acquire():
                break
        try:
            yield
        finally:
            lock.release()

    def _save(self) -> None:
        self._keys.change({self._key: vars(self._note)})

    def _adopt(self, note: _Note) -> None:
        self._note, self.visit.labels = note, {"flow": self._flow.owner, "run": note.token}

    def _instances(self) -> list[Instance]:
        """Those of this run that have their records, oldest first."""
        home = self._keys.home
        recent = itertools.takewhile(lambda each: each.created_at >= self._note.began - 60, home.instances())
        ours = [
            each
            for each in recent
            if each.job in self._flow.plans and label(home, each, "run") == self._note.token
        ]
        loaded = [
            each for each in ours if not discard_if_unloaded(home, each) and home.summary(each).is_loaded
        ]
        return loaded[::-1]

    def finish_earlier(self, has_changed: Callable[[Stamps], str | None]) -> bool:
        """Whether that was all that there is to do. `has_changed` names a file that is not as it was."""
        if (stored := self._keys.get(self._key)) is None:
            return False
        self._adopt(note := _Note(**stored))
        instances, home = self._instances(), self._keys.home
        own = [each for each in instances if "start" in home.summary(each).labels]
        has_ended = note.has_ended or any(each.job == self._last_job for each in own)
        changed = has_changed(note.files) if has_ended else None
        self.results = self._flow.finish(home, instances)
        if not has_ended:
            self._earlier = {(each.job, home.summary(each).labels["start"]): each for each in own}
            if note.stored and not instances:
                self._keys.change(note.stored)
            return any(each.status == Status.INTERRUPTED for each in self.results)
        if not self.results:
            self._note = _Note()
            return False
        note.has_ended = True
        log.warning(
            "The last run of this command was cut short. It was continued, and the flow was not run anew."
        )
        if changed and not self.close(self.results + self.visit.wait()):
            raise InputNotProcessed(
                f"{changed} has changed since {self.results[0].instance_id} began. That instance was "
                "continued on its stored input, and the new input was not processed. Run the command again.",
                self.results[0],
            )
        return True

    def begin(self) -> None:
        self._adopt(self._note)
        self.visit.before_storing = self._before_storing
        self._save()

    def _before_storing(self, key: str, value: Any) -> None:
        if key not in self._note.stored and not self._starts:
            self._note.stored[key] = value
            self._save()

    def _submit(self, plan: Plan, request: Request) -> Started:
        with self._keys.lock:
            self._starts[plan.name] += 1
            number = self._starts[plan.name]
            if self._note.files != self.visit.files:
                self._note.files = dict(self.visit.files)
                self._save()
        if earlier := self._earlier.get((plan.name, number)):
            home = self._keys.home
            with home.open_file(earlier) as file:
                if is_same_input(file, lambda: request.records):
                    return Earlier(home, earlier)
        if request.labels:
            request = replace(request, labels={**request.labels, "start": number})
        return launch.submit(plan, request, self._flow.settings)

    def end(self) -> None:
        self._note.has_ended, self._note.stored = True, {}
        self._save()

    def close(self, results: list[Result]) -> bool:
        """Whether anything is left for the next run."""
        is_left = not self._note.has_ended or any(each.status == Status.INTERRUPTED for each in results)
        if not is_left:
            self._keys.change({self._key: None})
        return is_left
