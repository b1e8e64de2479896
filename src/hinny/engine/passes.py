"""The processing phase: sweeps over the blocks, with each streaming aggregator between two of them."""

from __future__ import annotations

from collections.abc import Iterator

from hinny.engine.control import Control
from hinny.engine.desk import Desk
from hinny.engine.recovery import run_suspects, send_open_groups
from hinny.engine.streams import run_stream
from hinny.engine.sweep import Sweep
from hinny.model.result import Status
from hinny.model.step import Plan


def _segments(plan: Plan) -> Iterator[range]:
    first = 1
    for number, step in enumerate(plan.steps, 1):
        if step.kind == "streaming" or number == len(plan.steps):
            yield range(first, number + 1)
            first = number + 1


def process(desk: Desk, control: Control, *, failed_only: bool = False) -> None:
    """Returns when nothing is pending, or once halted. `failed_only` moves only the failed records."""
    while True:
        _process(desk, control, failed_only)
        if control.ending is None or control.ending.status != Status.RUNNING:
            return
        desk.local_steps.add(control.ending.local_step)
        control.go_on()


def _process(desk: Desk, control: Control, failed_only: bool) -> None:
    send_open_groups(desk, control, failed_only=failed_only)
    run_suspects(desk, control, failed_only=failed_only)
    desk.forget_blocks()
    for steps in _segments(desk.plan):
        if control.ending:
            return
        sweep = Sweep(desk, control, steps, failed_only=failed_only)
        sweep.run()
        if sweep.suspects:
            desk.file.set_note("suspects", sweep.suspects)
        last = desk.plan.step(steps[-1])
        is_due = last.kind == "streaming" and (not failed_only or last.accept_policy == "only_failures")
        if is_due and not control.ending:
            run_stream(desk, control, steps[-1], early=failed_only)
