"""One process's hold on an instance: what it owns, how it is halted and watched, and its status."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hinny.engine import collector, signals, turns
from hinny.engine.calls import Halt
from hinny.engine.closing import CANCELLED_BY_OPERATOR, STOPPED_BY_OPERATOR
from hinny.engine.control import Control, Ending, log
from hinny.engine.desk import Desk
from hinny.engine.workshop import Identity, Phase, Workshop
from hinny.model.call import current_call
from hinny.model.errors import StoreError
from hinny.model.result import Result, Status
from hinny.model.step import Plan
from hinny.store import values
from hinny.store.home import Home, Instance
from hinny.store.instance import InstanceFile
from hinny.store.locks import Lock

_REQUESTS = {
    "stop": Ending(Status.STOPPED, STOPPED_BY_OPERATOR),
    "cancel": Ending(Status.CANCELLED, CANCELLED_BY_OPERATOR),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to run, as opposed to what."""

    #: By default $HINNY_HOME, or the user's state directory.
    home: Path | None = None
    processes: int | None = None
    #: The address of a Dask scheduler.
    dask: str | None = None
    #: Called a few times a second, on the thread that coordinates.
    on_progress: Callable[[Result], None] | None = None


class Tenure:
    """Owns the instance's lock and file, and a connection to the home, until `release`."""

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        home: Home,
        held: tuple[Instance, InstanceFile, Lock],
        params: Mapping[str, Any],
    ) -> None:
        self.plan, self.settings, self.home, self.params = plan, settings, home, params
        self.instance, self.file, self._lock = held
        self.summary = summary = self.file.summary
        self._crashed = summary.status in (Status.QUEUED, Status.RUNNING)
        self._started_by = turns.parent(home)
        self._halted: Ending | None = None
        self._control = Control()
        self._logged_kinds: set[str] = set()
        self._clock = time.monotonic() - summary.elapsed
        self._load_failures = 0
        encoded_vars = self.file.encoded_note("vars")
        identity = Identity(
            str(home.path), self.instance.number, summary.id, summary.uid, params, encoded_vars
        )
        self._shop = Workshop(plan, identity, self._log_new_kind, self.file)
        self._desk = Desk(self._shop, self.file, self._look_around)
        signals.listeners.add(self.halt)

    def release(self) -> None:
        signals.listeners.discard(self.halt)
        self.file.close()
        self._lock.release()
        self.home.close()

    # Halting, and being watched

    def halt(self, ending: Ending) -> None:
        """From any thread, or from a signal handler."""
        self._halted = self._halted or ending
        self._control.halt(ending)

    def ask(self, request: str) -> None:
        self.halt(_REQUESTS[request])

    def _new_control(self, allowance: float = math.inf) -> Control:
        self._control = Control(allowance)
        if ending := self._halted or signals.received():
            self.halt(ending)
        return self._control

    def _look_around(self, _control: Control) -> None:
        if request := self.home.request(self.instance):
            self.ask(request)
        elif self._halted:
            self.halt(self._halted)
        with self.file.lock:
            self.summary.elapsed = time.monotonic() - self._clock
            if self.summary.status == Status.RUNNING:
                self.summary.sample()
            progress = self.settings.on_progress and self.summary.result(is_open=True)
        if progress and self.settings.on_progress:
            self.settings.on_progress(progress)

    def _check_in(self) -> None:
        self._desk.pulse(self._control)
        if self._control.ending:
            raise Halt

    def _log_new_kind(self, kind: str, text: str) -> None:
        if kind not in self._logged_kinds:
            self._logged_kinds.add(kind)
            log.warning("%s", text)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        token = current_call.set(Phase(self._shop, name))
        try:
            with turns.as_parent_of_subprocesses(self.home, self.instance), collector.unhurried():
                yield
        finally:
            current_call.reset(token)

    def _set_status(self, status: Status, reason: str | None = None) -> None:
        self.summary.status, self.summary.reason = status, reason
        self.summary.elapsed = time.monotonic() - self._clock
        self.summary.ended_at = None if status.is_live else time.time()
        self.file.commit()

    def _result(self, *, is_open: bool) -> Result:
        return self.summary.result(
            is_open=is_open, read_records=self.home.record_reader(self.instance, values.load)
        )

    def _after_store_error(self, error: StoreError) -> Result:
        """The counts in memory may be ahead of the disk, and only what is stored is reported."""
        self.file.close()
        with suppress(StoreError), self.home.open_file(self.instance) as file:
            self.summary = file.summary
        return replace(self._result(is_open=True), status=Status.INTERRUPTED, reason=str(error))
