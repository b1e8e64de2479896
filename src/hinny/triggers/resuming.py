"""Has a job's interrupted instances go on, with growing pauses while one of them cannot."""

from __future__ import annotations

from hinny import engine
from hinny.engine import Request, Settings
from hinny.model.result import Status
from hinny.model.retry import Retry
from hinny.model.step import Plan
from hinny.triggers.base import Trigger

_LOOK = 2.0
_PAUSES = Retry(delay="30s", max_delay="15m")


class Resumer(Trigger):
    # Each instance has a lease of its own.
    exclusive = False

    def __init__(self, plan: Plan, settings: Settings) -> None:
        super().__init__(plan.name, "resuming", settings)
        # The instances tell how it fares.
        self.jobs = ()
        self._plan, self._failures, self._not_before = plan, 0, 0.0

    def step(self) -> float:
        if self.clock() >= self._not_before:
            results = engine.finish_open(self._plan, Request(), self.settings)
            for result in results:
                self.ended(result)
            is_stuck = any(each.status == Status.INTERRUPTED for each in results)
            self._failures = self._failures + 1 if is_stuck else 0
            self._not_before = self.clock() + _PAUSES.wait(self._failures) if is_stuck else 0
        return _LOOK

    def hurry(self) -> None:
        """Has the next step try them, however lately they were tried."""
        self._not_before = 0
