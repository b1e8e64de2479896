"""Turns a plan into one that leaves nothing behind, as far as hinny can see."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from hinny.model.record import Record
from hinny.model.sink import Sink
from hinny.model.step import Plan, Step, UserFunction


class _Counted(Sink):
    """Takes the place of what cannot be tried. Any thread may use it, since it holds nothing."""

    takes_tables, adds = True, False

    def write(self, payloads: list[Any], records: Sequence[Record]) -> None:
        pass


def plan_for_a_trial(plan: Plan) -> tuple[Plan, str | None]:
    """Also returns the folder for its files, if it writes any."""
    folder = cache(lambda: tempfile.mkdtemp(prefix="hinny-trial-"))

    def tried(step: Step) -> Step:
        if not (step.sink or step.at_most_once):
            return step
        sink = step.sink and step.sink.for_trial(folder)
        step = replace(step, at_most_once=False, rate=step.rate if sink else None)
        if step.aggregates:
            return replace(step, function=None, sink=sink or _Counted())
        return replace(step, kind="step", function=UserFunction(lambda _: None))

    steps = tuple(map(tried, plan.steps))
    made = folder() if folder.cache_info().currsize else None
    return replace(plan, steps=steps, on_start=(), on_complete=()), made
