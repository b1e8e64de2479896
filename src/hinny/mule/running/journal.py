"""Lets a repeated `hinny run` finish what the last one left, and start nothing twice.

A run is noted in the home until none of its instances is interrupted or stopped. They bear its token.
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

from hinny import engine
from hinny.engine import Handle, Request
from hinny.model.result import InputNotProcessed, Result, Status
from hinny.model.step import Plan
from hinny.mule.running.starter import Launch
from hinny.mule.runtime.visit import Visit, log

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
    #: The jobs and ids of the instances that it left interrupted or stopped.
    left: list[tuple[str, str]] = field(default_factory=list)


class Journal:
    """`last_job` is the job after whose start the flow does nothing more, if there is such a one."""

    def __init__(self, flow: Launch, command: str, last_job: str | None) -> None:
        self._flow, self._keys, self._command, self._last_job = flow, flow.keys, command, last_job
        self._key, self._note = "", _Note()
        self._starts = Counter[str]()
        #: The flow runs again after it was cut short, so its instances may be there already.
        self._is_repeated = False
        self.visit = Visit(flow.settings, self._submit)
        #: Of the instances that were continued.
        self.results: list[Result] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        """Runs of one command at the same time each have a note of their own."""
        for number in itertools.count():
            self._key = f"run {self._command} {number}"
            with self._keys.lease(f"run {self._command} {number}") as lease:
                if lease.acquire():
                    yield
                    return

    def _save(self) -> None:
        self._keys.change({self._key: vars(self._note)})

    def _adopt(self, note: _Note) -> None:
        self._note, self.visit.labels = note, {"flow": self._flow.owner, "run": note.token}

    def finish_earlier(self, has_changed: Callable[[Stamps], str | None]) -> bool:
        """Whether that was all that there is to do. `has_changed` names a file that is not as it was."""
        if (stored := self._keys.get(self._key)) is None:
            return False
        self._adopt(note := _Note(**stored))
        if stopped := [each for each in self._flow.results_of(note.left) if each.status == Status.STOPPED]:
            log.warning("The flow is not run anew until %s is resumed or cancelled.", stopped[0].instance_id)
            self.results = stopped
            return True
        labels = {job: self._keys.labels_since(job, note.began) for job in self._flow.plans}
        ours = [(job, each) for job in labels for each in labels[job] if each.get("run") == note.token]
        has_ended = note.has_ended or any(job == self._last_job and "start" in each for job, each in ours)
        changed = has_changed(note.files) if has_ended else None
        self.results = self._flow.finish_all(run=note.token)
        if not has_ended:
            self._is_repeated = True
            if note.stored and not ours:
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

    def _submit(self, plan: Plan, request: Request) -> Handle:
        with self._keys.lock:
            self._starts[plan.name] += 1
            number = self._starts[plan.name]
            if self._note.files != self.visit.files:
                self._note.files = dict(self.visit.files)
                self._save()
        labels, since = {**request.labels, "start": number}, self._note.began
        request = replace(request, labels=labels, since=since, is_repeatable=self._is_repeated)
        return engine.submit(plan, request, self._flow.settings)

    def end(self) -> None:
        self._note.has_ended, self._note.stored = True, {}
        self._save()

    def close(self, results: list[Result]) -> bool:
        """Whether anything is left for the next run."""
        left = [
            (it.job, it.instance_id) for it in results if it.status in (Status.INTERRUPTED, Status.STOPPED)
        ]
        self._note.left = list(dict.fromkeys([*self._note.left, *left]))
        is_left = bool(left) or not self._note.has_ended
        self._keys.change({self._key: vars(self._note) if is_left else None})
        return is_left
