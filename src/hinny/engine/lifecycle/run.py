"""One process's hold on an instance: what it owns, how it is halted and watched, and how it ends."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from hinny import pickling
from hinny.engine.execution import collector, holders
from hinny.engine.execution.call import PhaseCall
from hinny.engine.execution.context import Identity, WorkerContext
from hinny.engine.execution.control import Control, Halt, Halted
from hinny.engine.lifecycle import closing, ordering, signals, statuses
from hinny.engine.lifecycle.request import Settings
from hinny.engine.scheduling.committer import Committer
from hinny.engine.scheduling.coordinator import Coordinator
from hinny.model.call import current_call
from hinny.model.errors import StoreError
from hinny.model.result import Result, Status
from hinny.model.step import Plan
from hinny.store.home import Home, Instance
from hinny.store.homes import result_of
from hinny.store.lease import Lease
from hinny.store.log import InstanceLog

logger = logging.getLogger("hinny")
_REQUESTS = {
    "stop": Halt(Status.STOPPED, statuses.STOPPED_BY_OPERATOR),
    "cancel": Halt(Status.CANCELLED, statuses.CANCELLED_BY_OPERATOR),
}


class Run:
    """It belongs to the coordinator's thread, and takes over what is `held`, until `release`."""

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        home: Home,
        instance: Instance,
        log: InstanceLog,
        lease: Lease,
        params: Mapping[str, Any],
        held: ExitStack,
    ) -> None:
        self.plan, self.settings, self.home, self.instance = plan, settings, home, instance
        self.log, self.lease, self.summary = log, lease, log.summary
        self.parent = ordering.parent(home)
        #: Its last process died while it was at work.
        self.has_crashed = self.summary.status in (Status.QUEUED, Status.RUNNING)
        #: Tells this hold from every other, also in a copy of the home.
        self.token = os.urandom(12).hex()
        self.control = Control()
        self.committer = Committer(log, self.control)
        self._logged_kinds: set[str] = set()
        self._clock = time.monotonic() - self.summary.elapsed
        identity = Identity(home.location, instance.number, params, log.note("vars"), settings.has_workers)
        self.context = WorkerContext(plan, identity, self.committer, self.control, self.log_new_kind)
        self.coordinator = Coordinator(self.context, log, self.committer, self._look_around, home.scratch)
        held.callback(self.context.close)
        held.callback(signals.listeners.discard, self.control.halt_for_good)
        signals.listeners.add(self.control.halt_for_good)
        if halt := signals.received():
            self.control.halt_for_good(halt)
        self.release = held.pop_all().close

    @property
    def params(self) -> Mapping[str, Any]:
        return self.context.identity.params

    # Being halted, and being watched

    def ask(self, request: str) -> None:
        """From any thread."""
        self.control.halt_for_good(_REQUESTS[request])

    def _look_around(self) -> None:
        if (now := self.home.numbered(self.instance.number)) and now.request:
            self.ask(now.request)
        with self.log.lock:
            self.summary.elapsed = time.monotonic() - self._clock
            if self.summary.status == Status.RUNNING:
                self.summary.sample()
            progress = self.settings.on_progress and self.summary.result(is_open=True)
        if progress and self.settings.on_progress:
            self.settings.on_progress(progress)

    def tick(self) -> None:
        """For the coordinator's own long work. Raises `Halted` once that is to end."""
        self.coordinator.tick()
        if self.control.halted:
            raise Halted

    def log_new_kind(self, kind: str, text: str) -> None:
        if kind not in self._logged_kinds:
            self._logged_kinds.add(kind)
            # A record may hold half an emoji, which a handler cannot write.
            logger.warning("%s", text.encode(errors="backslashreplace").decode())

    def shown(self, error: BaseException) -> str:
        """For code that may have seen any record, such as a hook."""
        return self.context.describer.sentence(
            error,
            lambda: chain(holders.variables(holders.frames_of(error)), holders.of_instance(self.committer)),
        )

    @contextmanager
    def phase(self, name: str) -> Iterator[PhaseCall]:
        token = current_call.set(call := PhaseCall(self.context, name))
        try:
            with ordering.as_parent_of_subprocesses(self.home, self.instance), collector.unhurried():
                yield call
        finally:
            current_call.reset(token)

    def wait_for(self, other: Instance) -> None:
        """Returns once it is worth looking again. Meanwhile the instance holds no descriptor of its own."""
        reason = f"It waits for {other.id}."
        if self.summary.reason != reason and self.instance.is_open and self.summary.status.is_live:
            logger.info("%s waits for the instance %s.", self.summary.id, other.id)
            self.set_status(Status.QUEUED, reason)
        self.log.close()
        lease = self.home.lease(other)
        is_plain = self.parent is None and other.number < self.instance.number
        if not (is_plain and lease.is_held()):
            self.control.sleep(0.2)
        while True:
            self._look_around()
            if self.control.halted:
                raise Halted
            # Only its lease is watched, since a long queue cannot afford to list itself at each look.
            if not (is_plain and lease.is_held()):
                return
            lease.wait(0.5)

    # Its status and its end

    def set_status(self, status: Status, reason: str | None = None) -> None:
        statuses.change(self.summary, status, reason)
        self.summary.elapsed = time.monotonic() - self._clock
        self.committer.commit()

    def result(self, *, is_open: bool) -> Result:
        return replace(result_of(self.home, self.instance, self.summary, pickling.load), open=is_open)

    def reopen(self) -> None:
        """The target may have been changed on purpose since the instance ended, so it is not held to that."""
        if not self.instance.is_open:
            self.home.reopen(self.instance, self.lease)
            self.instance = replace(self.instance, closing_summary=None)
            self.forget_what_was_written()

    def forget_what_was_written(self) -> None:
        for step in self.summary.steps:
            step.unchecked, step.last_written_group = step.successful, 0

    def tally_errors(self) -> None:
        for kind, (count, step, error_type, *_) in self.summary.kinds.items():
            if count > 1 and kind in self._logged_kinds:
                text = f"{count} records failed at {self.summary.steps[step].name} with that {error_type}."
                logger.warning("%s", text, extra={"tally": True})

    def end(self, halt: Halt, *, is_open: bool | None = None) -> Result:
        if not self.instance.is_open:
            return replace(self.result(is_open=False), status=halt.status, reason=halt.reason)
        self.summary.wait = None
        self.set_status(*halt)
        if statuses.stays_open(self.summary, halt.status) if is_open is None else is_open:
            if halt == _REQUESTS["stop"]:
                self.home.ask(self.instance, None)
            return self.result(is_open=True)
        return self.close()

    def close(self) -> Result:
        if self.instance.is_open:
            closing.purge_due(self.home)
            closing.close(self.home, self.instance, self.lease, self.summary)
        with suppress(StoreError):
            self.home.compact(self.instance, self.log)
        return self.result(is_open=False)

    def discard(self) -> None:
        self.log.close()
        self.home.discard(self.instance, self.lease)

    def after_store_error(self, error: StoreError) -> Result:
        """The counts in memory may be ahead of the disk, and only what is stored is reported."""
        self.log.close()
        # Not in place of its own, which its threads may still read: this may be a successor's.
        stored = self.summary
        with suppress(StoreError), self.home.open_log(self.instance) as log:
            stored = log.summary
        result = result_of(self.home, self.instance, stored, pickling.load)
        return replace(result, open=True, status=Status.INTERRUPTED, reason=str(error))
