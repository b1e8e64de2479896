"""Finds out whose fault a doubtful error is, such as an HTTP 500, by the calls that are due anyway.

Its block or group waits here, and no others are handed out but one at a time: the oldest that waits, then a
new one, and again after a pause. Once a call succeeds, those that wait are tried a last time and fail on such
an error. While none does, it is an outage.
"""

from __future__ import annotations

import time
from enum import Enum

from hinny.engine.execution import faults
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.retries import Caller, Doubt


class Turn(Enum):
    NOBODY = "nobody"
    A_NEW_ONE = "a new one"


class Doubts:
    """Those of one stage or one aggregator, by block or group number. It belongs to the coordinator."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self.waiting: dict[int, Doubt] = {}
        #: Those that are to be tried a last time.
        self.blamed: dict[int, Doubt] = {}
        self._began = self._not_before = 0.0
        self._rounds = 0
        #: Whose turn it was last: a number, or a new one's. Calls that were handed out earlier prove nothing.
        self._last: int | Turn = Turn.NOBODY
        self._is_new_ones_turn = False

    def note(self, number: int, doubt: Doubt | None, succeeded: set[int]) -> list[int]:
        """For each one that comes back, with the steps at which calls succeeded.

        Returns those to try again.
        """
        self.blamed.pop(number, None)
        if not self.waiting and not doubt:
            return []
        last, self._last = self._last, Turn.NOBODY
        step = next(iter(self.waiting.values()), doubt or Doubt(0, "")).step
        has_succeeded = last is not Turn.NOBODY and step in succeeded
        if not self.waiting or has_succeeded:
            self._began, self._rounds, self._is_new_ones_turn = time.monotonic(), 0, False
        if doubt:
            self.waiting[number] = doubt
            if last is not Turn.NOBODY:
                self._is_new_ones_turn = last is not Turn.A_NEW_ONE
            if last is Turn.A_NEW_ONE:
                self._end_round()
            return []
        self.waiting.pop(number, None)
        return self._blame_all(step) if has_succeeded or not self.waiting else []

    def _end_round(self) -> None:
        self._rounds, self._is_new_ones_turn = self._rounds + 1, False
        self._not_before = time.monotonic() + min(faults.outage_pause(self._rounds), max(self._time_left, 0))

    @property
    def _time_left(self) -> float:
        return self._began + self._context.plan.outage_wait - time.monotonic()

    def _blame_all(self, step: int) -> list[int]:
        self._context.waits.pop(step, None)
        self.blamed |= self.waiting
        numbers, self.waiting, self._not_before = list(self.waiting), {}, 0.0
        return numbers

    def next(self, *, has_new_one: bool, has_others: bool) -> list[int] | Turn:
        """Once nothing is out. `has_others` says whether any records have yet to reach the step."""
        if self._is_new_ones_turn:
            if has_new_one:
                self._last = Turn.A_NEW_ONE
                return Turn.A_NEW_ONE
            if has_others and not self._rounds and self._time_left <= 0:
                return Turn.NOBODY
            self._end_round()
        untried = [number for number, doubt in self.waiting.items() if doubt.has_untried]
        number = untried[0] if untried else next(iter(self.waiting))
        doubt = self.waiting[number]
        caller = Caller.of(self._context, doubt.step)
        if self._rounds and self._time_left <= 0:
            if not (has_others or untried):
                return self._blame_all(doubt.step)
            caller.give_up(doubt.reason)
        elif time.monotonic() >= self._not_before:
            self._last = number
            return [number]
        else:
            caller.note_wait(doubt.reason, self._time_left)
        return Turn.NOBODY
