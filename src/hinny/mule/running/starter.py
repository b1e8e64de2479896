"""What a flow's source does: under `hinny run`, once, and under `hinny serve`, by a trigger."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hinny.engine import launch
from hinny.engine.calls import Halt
from hinny.engine.launch import Settings
from hinny.front.triggers import Schedule
from hinny.model.errors import StoreError, Unavailable
from hinny.model.result import Result, Status
from hinny.model.step import Plan
from hinny.mule.runtime.documents import Document
from hinny.mule.runtime.errors import MuleError
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.keys import Keys
from hinny.mule.runtime.visit import Visit, discard_if_unloaded, log
from hinny.store.home import Home, Instance
from hinny.triggers import Firing, ScheduleTrigger, Trigger


def label(home: Home, instance: Instance, name: str) -> object:
    """A damaged instance has none, so that it holds up no later run."""
    try:
        return home.summary(instance).labels.get(name)
    except StoreError as error:
        log.warning("%s", error)
        return None


@dataclass(frozen=True)
class Launch:
    """A flow that is about to be run or served."""

    #: The application's name and the flow's.
    owner: str
    run: Processor
    #: The names of the jobs that it may start, in order.
    jobs: list[str]
    plans: Mapping[str, Plan]
    keys: Keys
    settings: Settings

    @contextmanager
    def fired(self, firing: Firing[Any], visits: list[Visit] | None = None) -> Iterator[Visit]:
        """Tells the trigger of an outage as such, so that it keeps what fired."""
        visit = Visit(self.settings, firing.submit, {"flow": self.owner})
        if visits is not None:
            visits.append(visit)
        try:
            with visit.entered():
                yield visit
        except Halt:
            raise Unavailable("The flow was interrupted.") from None
        except Exception as error:
            visit.errors.append(error)
            raise error.for_engine() if isinstance(error, MuleError) else error from None

    def finish_all(self) -> list[Result]:
        """Continues every interrupted instance of this flow."""
        home = self.keys.home
        ours = [each for each in home.open_instances() if each.job in self.plans]
        return self.finish(home, [each for each in ours if label(home, each, "flow") == self.owner])

    def finish(self, home: Home, instances: list[Instance]) -> list[Result]:
        """Continues those that a crash, a signal or an outage interrupted."""
        results = []
        for instance in instances:
            if discard_if_unloaded(home, instance) or instance.job not in self.plans:
                continue
            if home.summary(instance).status == Status.INTERRUPTED:
                log.info("Continuing %s.", instance.id)
                results.append(launch.resume(self.plans[instance.job], instance, self.settings))
        return results


class Starter:
    """A flow that has no source of its own is run with the given payload, and is not served."""

    #: It keeps track of its own work, so a run that was cut short needs no journal.
    keeps_track = False

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        """Returns the results of any instances that the visit does not know of."""
        flow.run(Event(payload))
        return []

    def trigger(self, flow: Launch) -> Trigger | None:
        return None


class Scheduled(Starter):
    """Does at each tick what it does once."""

    def __init__(self, schedule: Schedule, *, overlap: bool = False) -> None:
        self.schedule, self._overlap = schedule, overlap

    def trigger(self, flow: Launch) -> Trigger:
        def fire(firing: Firing[float]) -> None:
            with flow.fired(firing) as visit:
                self.once(flow, None)
                visit.wait_for_side_work()

        return ScheduleTrigger(
            flow.owner, self.schedule, fire, flow.settings, jobs=flow.jobs, overlap=self._overlap
        )


def each_alone(run: Callable[[], None]) -> None:
    """For one of a poll's items: its error is reported, and the others still come."""
    try:
        run()
    except MuleError as error:
        if error.fault:
            raise
        log.error("%s", error)
        Visit.current().errors.append(error)
