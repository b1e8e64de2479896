"""What a flow's source does: under `hinny run`, once, and under `hinny serve`, by a trigger."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hinny import engine
from hinny.engine import Halted, Request, Settings
from hinny.front.reports import Reports
from hinny.front.triggers import Schedule
from hinny.model.errors import Unavailable
from hinny.model.result import Result
from hinny.model.step import Plan
from hinny.mule.runtime.documents import Document
from hinny.mule.runtime.errors import MuleError
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.keys import Keys
from hinny.mule.runtime.visit import Visit
from hinny.triggers import Firing, ScheduleTrigger, Trigger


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

    @property
    def shown_under(self) -> list[str]:
        """The names whose health tells how it fares."""
        return self.jobs or [self.owner]

    @property
    def reports(self) -> Reports:
        return Reports(self.settings.home, self.shown_under)

    def results_of(self, instances: Iterable[tuple[str, str]]) -> list[Result]:
        """How they stand now, by their jobs and ids. One that was purged is left out."""
        return [result for job, id in instances if (result := self.keys.result(job, id))]

    @contextmanager
    def fired(self, firing: Firing[Any], visits: list[Visit] | None = None) -> Iterator[Visit]:
        """Tells the trigger of an outage as such, so that it keeps what fired."""
        visit = Visit(self.settings, firing.submit, {"flow": self.owner})
        if visits is not None:
            visits.append(visit)
        try:
            with visit.entered():
                yield visit
        except Halted:
            raise Unavailable("The flow was interrupted.") from None
        except Exception as error:
            visit.errors.append(error)
            raise error.for_engine() if isinstance(error, MuleError) else error from None

    def finish_all(self, **labels: str) -> list[Result]:
        """Continues the interrupted instances of this flow, or those of them that have these labels."""
        request = Request(labels={"flow": self.owner, **labels})
        return [
            each for plan in self.plans.values() for each in engine.finish_open(plan, request, self.settings)
        ]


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
                visit.wait_for_background()

        return ScheduleTrigger(
            flow.owner, self.schedule, fire, flow.settings, jobs=flow.jobs, overlap=self._overlap
        )
