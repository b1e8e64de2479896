"""Runs the triggers of jobs and Mule applications until it is told to stop."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from hinny import engine
from hinny.engine import Settings, signals
from hinny.front.definition import JobDefinition
from hinny.front.reports import Reports
from hinny.masking.errors import as_sentence
from hinny.model.errors import StoreError, UsageError
from hinny.operations import Home, dismissing, health, locate, open_home, running, targets
from hinny.operations.notices import Notifier
from hinny.triggers import Trigger
from hinny.triggers.jobs import ServedJob
from hinny.triggers.resuming import Resumer

log = logging.getLogger("hinny")
_LOOK, _TIDY_EVERY = 0.2, 30.0


class Server:
    """What cannot be served is logged and left out, so that it holds up nothing else."""

    def __init__(self, settings: Settings) -> None:
        self._home = locate(settings.home)
        self._settings = replace(settings, home=self._home, serving=True)
        self.triggers: list[Trigger] = []
        self._resumers: dict[str, Resumer] = {}
        self._jobs: list[JobDefinition] = []
        self._notifiers: dict[str, Notifier] = {}
        #: The triggers of flows, whose ticks do not resume their jobs, each with its next run.
        self._of_flows: dict[Trigger, float | None] = {}
        self._errors: list[Exception] = []
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    @property
    def _is_serving(self) -> bool:
        return bool(self._threads) and not (self._stopping.is_set() or signals.received())

    @property
    def is_ready(self) -> bool:
        """It listens, and has not been told to stop. That holds for a standby too."""
        return self._is_serving and all(each.is_ready for each in self.triggers)

    @property
    def is_alive(self) -> bool:
        """No trigger has died, which only a restart would mend."""
        return all(each.is_alive() for each in self._threads) or not self._is_serving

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
                jobs = self._add_application(target, properties or {}, path_map or {}, public)
            else:
                jobs = [self.add_job(job) for job in targets.load_file(target)]
        except Exception as error:
            self._errors.append(error)
            with suppress(StoreError), open_home(self._home) as home:
                # A file that has never been loaded stands for its jobs.
                path = targets.path_of(target)
                unknown = [path] if os.path.exists(path) else []
                running.note_import_error(home, running.jobs_in(home, target) or unknown, error)
            return
        with open_home(self._home) as home:
            Reports(self._home, [*jobs, path := targets.path_of(target)]).clear("import")
            for job in jobs:
                if home.state_value(job, running.FILE) != path:
                    home.change_state(job, {running.FILE: path})

    def add_job(self, job: JobDefinition) -> str:
        if job not in self._jobs:
            self._jobs.append(job)
            notifier = self._notifiers.setdefault(job.name, Notifier(job, self._home, serving=True))
            try:
                served = ServedJob(job, self._settings)
                self._claim([served.resumer])
            except UsageError as error:
                self._errors.append(error)
                Reports(self._home, [job.name]).note("definition", "It cannot be served.", error)
            else:
                Reports(self._home, [job.name]).clear("definition")
                self.triggers += served.triggers
                for each in (served.resumer, *served.triggers):
                    each.on_ending = notifier.ended
        return job.name

    def _add_application(
        self, target: str, properties: Mapping[str, str], path_map: Mapping[str, str], public: bool
    ) -> list[str]:
        app = targets.load_application(target, properties, path_map, public=public)
        for problem in app.problems:
            log.error("%s line %s: %s", problem.file, problem.line, problem.message)
        plans, services = app.plans(), app.services(self._settings)
        self._claim([Resumer(plan, self._settings) for plan in plans])
        self._of_flows |= dict.fromkeys(services)
        self.triggers += services
        return list({*(plan.name for plan in plans), *(job for each in services for job in each.jobs)})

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
            with open_home(self._home) as home:
                self._forget_old_triggers(home)
            for notifier in self._notifiers.values():
                notifier.finish()
            raise last or UsageError(
                "There is no trigger to serve. Give a job one with job.schedule, job.watch or job.listen."
            )

    def run(self, stopping: threading.Event | None = None) -> None:
        """Returns after a signal, or once `stopping` is set, when the calls under way have finished."""
        self.check()
        stopping = self._stopping = stopping or self._stopping
        threads = [
            threading.Thread(target=each.serve, args=(stopping,), name="hinny-trigger")
            for each in (*self._resumers.values(), *self.triggers)
        ]
        with signals.handled(), open_home(self._home) as home, ExitStack() as stack:
            engine.purge_due(home)
            tidied_at = self._forget_old_triggers(home)
            for notifier in self._notifiers.values():
                stack.enter_context(notifier.watching())
            log.info("Serving %s.", "; ".join(map(str, self.triggers)))
            for thread in threads:
                thread.start()
            self._threads = threads
            try:
                while not signals.received() and not stopping.wait(_LOOK):
                    self._resume_at_the_ticks_of_flows()
                    if time.monotonic() - tidied_at > _TIDY_EVERY:
                        tidied_at = self._forget_old_triggers(home)
            finally:
                stopping.set()
                for thread in threads:
                    thread.join()
        log.info("Stopped.")

    def _resume_at_the_ticks_of_flows(self) -> None:
        for trigger, earlier in self._of_flows.items():
            self._of_flows[trigger] = trigger.next_run
            for job in (
                self._resumers.keys() & trigger.jobs if earlier not in (None, trigger.next_run) else ()
            ):
                self._resumers[job].hurry()

    def _forget_old_triggers(self, home: Home) -> float:
        """Those that its jobs no longer declare, once no older replica has them. Returns the time."""
        jobs = {*self._resumers, *(job for each in self.triggers for job in each.jobs)}
        declared = {each.id for each in self.triggers}
        # The triggers report a home that cannot be written.
        with suppress(StoreError):
            for job in jobs:
                for report, is_served in health.triggers_of(home, job):
                    if report.id not in declared and not is_served:
                        dismissing.forget_trigger(home, job, report)
        return time.monotonic()
