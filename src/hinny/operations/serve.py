"""Runs the triggers of jobs and Mule applications until it is told to stop."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from hinny import engine
from hinny.engine import Settings, signals
from hinny.front.definition import JobDefinition
from hinny.masking.errors import as_sentence
from hinny.model.errors import StoreError, UsageError
from hinny.operations import Home, open_home, targets
from hinny.triggers import Trigger
from hinny.triggers.jobs import ServedJob
from hinny.triggers.resuming import Resumer

log = logging.getLogger("hinny")
#: The key, in a job's state, of its next scheduled run in seconds since the epoch.
NEXT_RUN = "next run"
_LOOK = 0.2


class Server:
    """What cannot be served is logged and left out, so that it holds up nothing else."""

    def __init__(self, settings: Settings) -> None:
        self._settings = replace(settings, serving=True)
        self.triggers: list[Trigger] = []
        self._resumers: dict[str, Resumer] = {}
        self._jobs: list[JobDefinition] = []
        #: The jobs that flows start, whose ticks do not resume them.
        self._of_flows: set[str] = set()
        self._next_runs: dict[str, float] = {}
        self._errors: list[Exception] = []

    def add(
        self,
        target: str,
        properties: Mapping[str, str] | None = None,
        path_map: Mapping[str, str] | None = None,
        *,
        public: bool = False,
    ) -> None:
        """`target` is FILE[:JOB], or a Mule application, which the other arguments are for."""
        try:
            if targets.is_application(target):
                self._add_application(target, properties or {}, path_map or {}, public)
            else:
                for job in targets.load_file(target):
                    self.add_job(job)
        except Exception as error:
            self._errors.append(error)

    def add_job(self, job: JobDefinition) -> None:
        if job in self._jobs:
            return
        try:
            served = ServedJob(job, self._settings)
            self._claim([served.resumer])
        except UsageError as error:
            self._errors.append(error)
            return
        self._jobs.append(job)
        self.triggers += served.triggers

    def _add_application(
        self, target: str, properties: Mapping[str, str], path_map: Mapping[str, str], public: bool
    ) -> None:
        app = targets.load_application(target, properties, path_map, public=public)
        for problem in app.problems:
            log.error("%s line %s: %s", problem.file, problem.line, problem.message)
        plans, services = app.plans(), app.services(self._settings)
        self._claim([Resumer(plan, self._settings) for plan in plans])
        self._of_flows.update(plan.name for plan in plans)
        self.triggers += services

    def _claim(self, resumers: list[Resumer]) -> None:
        if taken := [each.owner for each in resumers if each.owner in self._resumers]:
            raise UsageError(f"Two jobs are named {taken[0]}, and would share their state. Rename one.")
        self._resumers |= {each.owner: each for each in resumers}

    def check(self) -> None:
        """Raises if there is nothing to serve."""
        last = self._errors.pop() if self._errors and not self.triggers else None
        for error in self._errors:
            log.error("This is not served: %s", as_sentence(error))
        self._errors = []
        if not self.triggers:
            raise last or UsageError(
                "There is no trigger to serve. Give a job one with job.schedule, job.watch or job.listen."
            )

    def run(self, stopping: threading.Event | None = None) -> None:
        """Returns after a signal, or once `stopping` is set, when the calls under way have finished."""
        self.check()
        stopping = stopping or threading.Event()
        threads = [
            threading.Thread(target=each.serve, args=(stopping,), name="hinny-trigger")
            for each in (*self._resumers.values(), *self.triggers)
        ]
        with signals.handled(), open_home(self._settings.home) as home:
            engine.purge_due(home)
            log.info("Serving %s.", "; ".join(map(str, self.triggers)))
            for thread in threads:
                thread.start()
            try:
                while not signals.received() and not stopping.wait(_LOOK):
                    # The triggers report a home that cannot be written.
                    with suppress(StoreError):
                        self._show_next_runs(home)
            finally:
                stopping.set()
                self._forget_next_runs(home, self._next_runs)
                for thread in threads:
                    thread.join()
        log.info("Stopped.")

    def _show_next_runs(self, home: Home) -> None:
        coming: dict[str, float] = {}
        for trigger in self.triggers:
            if (moment := trigger.next_run) is not None:
                coming |= {job: min(moment, coming.get(job, moment)) for job in trigger.jobs}
        for job, moment in coming.items():
            if home.state_value(job, NEXT_RUN) != moment:
                home.change_state(job, {NEXT_RUN: moment})
            if job in self._of_flows and self._next_runs.get(job, moment) != moment:
                self._resumers[job].hurry()
        self._forget_next_runs(home, self._next_runs.keys() - coming.keys())
        self._next_runs = coming

    def _forget_next_runs(self, home: Home, jobs: Iterable[str]) -> None:
        for job in jobs:
            with suppress(StoreError):
                home.change_state(job, {NEXT_RUN: None})
