"""Fires by the clock."""

from __future__ import annotations

import json
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from logging import INFO, WARNING

from hinny.engine import Settings, shown_params
from hinny.front.triggers import Schedule
from hinny.model.durations import seconds
from hinny.model.errors import StoreError
from hinny.model.result import InputNotProcessed, StartedBy
from hinny.model.retry import Retry
from hinny.triggers.base import Trigger, short_hash
from hinny.triggers.firing import Firing

#: Seconds between looks at the clock, which may be set, or stand still while the machine sleeps.
_LOOK = 1.0
_PAUSES = Retry(delay=2, max_delay="5m")


def _spelled(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(" ", "seconds")


class ScheduleTrigger(Trigger):
    """A tick is skipped while the last `fire` runs, unless `overlap` is set, and while `busy` gives a reason.

    A run that was missed, or cut short, while no process served is made once, as soon as it can be.
    With `catch_up` no tick is skipped: each waits for its turn, and one that raises is tried again.
    `jobs` names the jobs that it starts.
    """

    started_by = StartedBy.SCHEDULE

    def __init__(
        self,
        owner: str,
        schedule: Schedule,
        fire: Callable[[Firing[float]], object],
        settings: Settings,
        *,
        jobs: Sequence[str] = (),
        overlap: bool = False,
        busy: Callable[[], str | None] = lambda: None,
    ) -> None:
        super().__init__(owner, str(schedule), settings)
        params = None if callable(schedule.params) else shown_params(schedule.params)
        self.key = short_hash(self.what, json.dumps(params, sort_keys=True))
        self._schedule, self._fire, self._overlap, self._busy = schedule, fire, overlap, busy
        self.jobs = jobs or self.jobs
        self.clock = time.time
        #: Once the clock has been set back, this tells a tick from the earlier one of the same time.
        self._shift = 0.0
        self._not_before: float | None = None
        self._due: float | None = None
        #: The times of the runs that are to be made, or are being made and are not over.
        self._owed: list[float] = []
        self._running: dict[float, threading.Thread] = {}
        #: For a tick that must be made and has raised: how often, and when its pause ends.
        self._failures, self._paused_until = 0, 0.0
        self._lock = threading.RLock()

    def step(self) -> float:
        with self._lock:
            now = self.clock()
            if self._not_before is None:
                self._begin(now)
            assert self._not_before is not None
            self._follow_the_clock_back(now)
            waiting = [each for each in self._owed if each not in self._running]
            is_due = self._due is not None and self._due <= now
            if now >= self._not_before:
                if self._schedule.catch_up:
                    self._catch_up(waiting, is_due)
                elif self._due is not None and is_due:
                    self._tick(self._due, now, waiting)
                elif waiting and not self._obstacle():
                    self._start(waiting[0])
            due = self._due and (self._due if self._due > now else self._schedule.after(now, self._due))
            self.next_run = due and max(due, self._not_before)
            coming = [each - now for each in (self.next_run, self._not_before) if each and each > now]
            return min([_LOOK / 10 if waiting or is_due else _LOOK, *coming])

    def _begin(self, now: float) -> None:
        not_before = now + seconds(self._schedule.start_delay, "start_delay")
        due, self._owed = self.notes.get(f"schedule {self.key}", (None, []))
        upcoming = self._schedule.after(not_before, not_before)
        if due is not None and due <= not_before and self._schedule.catch_up:
            self.say(INFO, f"The runs since {_spelled(due)} were missed, and are made in order.")
        elif due is not None and due <= not_before:
            self.say(INFO, f"The run of {_spelled(due)} was missed, and is made once.")
            self._owed, due = [*self._owed[-self.most_underway :], due], upcoming
        elif due is None:
            due = upcoming if self._schedule.every is None else not_before
        elif upcoming is not None:
            # The stored time is too far ahead if the clock was wrong then.
            due = min(due, upcoming)
        self._due = due
        self._save()
        self._not_before = not_before
        self.say(INFO, "No further run is due." if due is None else f"The next run is at {_spelled(due)}.")

    def _follow_the_clock_back(self, now: float) -> None:
        """Unless it went back over one tick only, which has been made and is not repeated."""
        self._not_before = min(
            self._not_before or now, now + seconds(self._schedule.start_delay, "start_delay")
        )
        coming = self._due and self._schedule.after(max(now, self._not_before), self._due)
        if self._due and coming and (self._schedule.after(coming, coming) or self._due) < self._due - 1e-3:
            self.say(WARNING, f"The clock was set back, so the next run is at {_spelled(coming)}.")
            self._due, self._shift = coming, random.uniform(1e-5, 4e-4)
            self._save()

    def forget(self) -> None:
        self._not_before = None

    def _tick(self, due: float, now: float, waiting: list[float]) -> None:
        obstacle = self._obstacle()
        self._due, due = self._schedule.after(now, due), due + self._shift
        if not obstacle and not waiting:
            self._owed.append(due)
        self._save()
        if obstacle:
            self.say(WARNING, f"The tick of {_spelled(due)} is skipped, since {obstacle}.")
        elif waiting:
            # A run that is owed goes first, and this one takes the place of any others.
            self._owed = [each for each in self._owed if each not in waiting[1:]] + [due]
            self._save()
            self._start(waiting[0])
        else:
            self._start(due)

    def _catch_up(self, waiting: list[float], is_due: bool) -> None:
        if not (waiting or is_due) or time.monotonic() < self._paused_until or self._obstacle():
            return
        if self._due is not None and not waiting:
            self._owed.append(self._due + self._shift)
            self._due = self._schedule.after(self._due, self._due)
            self._save()
        self._start(self._owed[0])

    def _obstacle(self) -> str | None:
        if reason := self._busy():
            return reason
        if len(self._running) >= (self.most_underway if self._overlap else 1):
            return "the last run is still running"
        return None if self.has_room else f"{len(self.underway)} earlier instances are still running"

    def _save(self) -> None:
        self.notes.change({f"schedule {self.key}": (self._due, self._owed)}, self.lease)

    def _start(self, due: float) -> None:
        self._running[due] = threading.Thread(target=self._run, args=(due,), name="hinny-tick")
        self._running[due].start()

    def _run(self, due: float) -> None:
        # A lost lease or home leaves the tick owed, for whoever has the trigger next.
        try:
            with suppress(StoreError):
                firing = self.firing(due, repr(due))
                if self._is_over(firing):
                    with self._lock:
                        self._owed.remove(due)
                        self._save()
                    firing.forget()
        finally:
            with self._lock:
                del self._running[due]

    def _is_over(self, firing: Firing[float]) -> bool:
        problem, what = f"run-{self.id}", f"Its scheduled run ({self.what}) failed."
        try:
            self._fire(firing)
        except BaseException as error:
            if isinstance(error, InputNotProcessed):
                self.say(WARNING, f"The tick is blocked. {error}")
                what = f"Its scheduled run ({self.what}) is blocked."
            else:
                self.report(error, "The run failed.")
            if not self.is_stopping:
                blocker = error.result.instance_id if isinstance(error, InputNotProcessed) else None
                self.note(problem, what, error, instance=blocker)
            self._failures += 1
            self._paused_until = time.monotonic() + _PAUSES.wait(self._failures)
            return not (self.is_stopping or self._schedule.catch_up)
        self._failures = 0
        if firing.failed_load and not self._schedule.catch_up:
            self.note(problem, what, instance=firing.failed_load)
        else:
            self.reports.clear(problem)
        if firing.failed_load and self._schedule.catch_up:
            # No later tick makes up for this one.
            what = f"The run of {_spelled(firing.data)} is missing."
            self.reports.note(f"tick-{firing.failed_load}", what, instance=firing.failed_load)
        return not (firing.cut_short and self.is_stopping)

    def close(self) -> None:
        with self._lock:
            threads = list(self._running.values())
        for thread in threads:
            thread.join()
