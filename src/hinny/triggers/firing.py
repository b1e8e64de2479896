"""One firing of a trigger. Its ids let the engine start each of its instances once only."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from hinny import engine
from hinny.engine import Handle, JobState, Request, Settings
from hinny.masking.errors import as_sentence
from hinny.model.errors import Misconfigured, StoreError, Unavailable, UsageError
from hinny.model.result import Result, StartedBy, Status
from hinny.model.step import Plan

log = logging.getLogger("hinny")
T = TypeVar("T")
#: Errors that are no fault of what fired, which is therefore kept to be tried again.
PASSING = (Unavailable, Misconfigured, StoreError)


def log_ending(result: Result) -> None:
    if not result.instance_id:
        log.info("The poll found nothing new.", extra={"job": result.job})
        return
    counts = f"{result.successful_records:,} successful, {result.failed_records:,} failed"
    counts += f", {result.pending_records:,} pending" if result.pending_records else ""
    level = (
        logging.INFO if result.ok else logging.ERROR if result.status == Status.FAILED else logging.WARNING
    )
    text = f"Ended as {result.status}: {counts}. {result.reason or ''}".strip()
    log.log(level, "%s", text, extra={"job": result.job, "instance": result.instance_id})


class Underway:
    """A trigger's instances that are being processed. `on_ending` gets each one's result."""

    def __init__(self, on_ending: Callable[[Result], None]) -> None:
        self.on_ending = on_ending
        self._handles: set[Handle] = set()

    def __len__(self) -> int:
        return len(self._handles)

    def add(self, handle: Handle) -> None:
        def ended() -> None:
            try:
                self.on_ending(handle.result())
            except BaseException as error:
                log.error("Interrupted. %s", as_sentence(error), extra={"instance": handle.id})
            self._handles.discard(handle)

        self._handles.add(handle)
        handle.when_done(ended)

    def wait(self) -> None:
        while self._handles:
            time.sleep(engine.POLL / 5)


class Firing(Generic[T]):
    """`ids` are the same when it is made again. One that is None cannot be told from a new one."""

    #: How many records at the start of its file an earlier firing has loaded.
    loaded_before = 0

    def __init__(
        self,
        data: T,
        ids: Sequence[str | None],
        started_by: StartedBy,
        settings: Settings,
        underway: Underway,
        confirm_lease: Callable[[], None],
    ) -> None:
        self.data, self.ids = data, ids
        self._started_by, self._settings, self._underway = started_by, settings, underway
        self._confirm_lease = confirm_lease
        #: Each instance that it started, with its job's name.
        self.instances: list[tuple[str, Handle]] = []
        #: Why an instance was not loaded, if that is no fault of the data.
        self.cut_short: BaseException | None = None
        #: The id of an instance whose input could not be read.
        self.failed_load: str | None = None
        self._submits = Counter[str]()
        self._lock = threading.Lock()

    def _keys(self, number: int) -> list[str | None]:
        return [each and f"{each} {number}" for each in self.ids]

    def submit(self, plan: Plan, request: Request) -> Handle:
        """Returns when loading has ended, well or not. Without `records`, it reads the job's input."""
        with self._lock:
            self._submits[plan.name] += 1
            keys = self._keys(self._submits[plan.name])
        request = replace(
            request,
            keys=keys,
            started_by=self._started_by if request.started_by is StartedBy.CALL else request.started_by,
            incremental=request.incremental or self._started_by is not StartedBy.SCHEDULE,
        )
        try:
            self._confirm_lease()
            handle = engine.submit(plan, request, self._settings)
        except (UsageError, StoreError) as error:
            self.cut_short = error
            raise
        if handle.is_loaded:
            log.info("Loaded.", extra={"job": plan.name, "instance": handle.id})
        elif isinstance(handle.load_error, PASSING):
            self.cut_short = handle.load_error
        elif (result := handle.result()).status == Status.INTERRUPTED:
            self.cut_short = Unavailable(f"Loading was interrupted. {result.reason}")
        elif result.load_error:
            self.failed_load = handle.id
        self._underway.add(handle)
        if handle.id:
            self.instances.append((plan.name, handle))
        return handle

    def run(self, plan: Plan, request: Request) -> None:
        """As `engine.run` does, it finishes what was interrupted first, and waits for the end."""
        self._confirm_lease()
        result = engine.run(plan, request, self._settings)
        self.failed_load = result.instance_id if result.load_error else None
        self._underway.on_ending(result)

    def taken_by(self, job: str) -> list[str | None]:
        """For each of `ids`, the instance of the job that has already loaded it, if any."""
        with JobState(self._settings.home, job) as state:
            return state.taken_by(self._keys(1))

    def forget(self) -> None:
        """Once the trigger has noted that the firing is over, its jobs need not remember it."""
        for job, count in self._submits.items():
            with JobState(self._settings.home, job) as state:
                state.forget_taken([key for number in range(count) for key in self._keys(number + 1) if key])
