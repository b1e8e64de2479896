"""The processing phase: a scheduler for each run of steps, and the streaming aggregators between them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from hinny.engine.execution.control import Halt, Halted, Restart
from hinny.engine.execution.stage import Scope
from hinny.engine.execution.streams import Stream
from hinny.engine.scheduling import recovery
from hinny.engine.scheduling.coordinator import Coordinator
from hinny.engine.scheduling.scheduler import Scheduler
from hinny.model.result import Status
from hinny.store import selections
from hinny.store.entries import MARKED, SUPERSEDED, UNVISITED, WAITING, Position, among


def process(coordinator: Coordinator, *, failed_only: bool = False, stop_after: int | None = None) -> None:
    """Returns when nothing is pending, or once halted. `failed_only` moves only the failed records."""
    control, doses = coordinator.control, dict[range, range | None]()
    while True:
        with suppress(Halted):
            _process(coordinator, Scope(failed_only), stop_after, doses)
        if not isinstance(control.halted, Restart):
            return
        coordinator.local_steps.add(control.halted.local_step)
        control.go_on(control.allowance)


def _process(
    coordinator: Coordinator, scope: Scope, stop_after: int | None, doses: dict[range, range | None]
) -> None:
    control, steps = coordinator.control, coordinator.context.steps
    if coordinator.journal_tasks:
        recovery.send_open_groups(coordinator, scope)
    recovery.run_suspects(coordinator, scope)
    for numbers in _segments(coordinator):
        if stop_after and numbers not in doses:
            doses[numbers] = _next_records(coordinator, numbers, stop_after)
        if not control.halted:
            Scheduler(coordinator, numbers, scope._replace(records=doses.get(numbers))).run()
        if doses.get(numbers) and not control.halted:
            control.halt(
                Halt(Status.STOPPED, f"It stopped after {stop_after:,} records, as it was asked to.")
            )
        if control.halted:
            return
        last = steps[numbers[-1]]
        if last.kind == "streaming" and (not scope.failed_only or last.accept_policy == "only_failures"):
            _run_stream(coordinator, numbers[-1], early=scope.failed_only)


def _segments(coordinator: Coordinator) -> Iterator[range]:
    steps = coordinator.context.steps
    first = min(steps, default=0)
    for number, step in steps.items():
        if step.kind == "streaming" or number == max(steps):
            yield range(first, number + 1)
            first = number + 1


def _next_records(coordinator: Coordinator, numbers: range, count: int) -> range | None:
    """The numbers up to that of the next so many records that are not through these steps.

    None if that is all.
    """
    log, last = coordinator.log, numbers[-1]
    is_stream = coordinator.context.steps[last].kind == "streaming"
    unfinished = among(UNVISITED, MARKED) if is_stream else among(UNVISITED, MARKED, WAITING)
    through = Position(last, is_waiting=True) if is_stream else Position(last + 1)
    start = 0
    for number, position, _ in log.progress():
        if number == start and position >= through:
            start += 1
    for block in log.each_block(start=start):
        pending = selections.positions(block.having(last, unfinished))
        if len(pending) > count:
            return range(1, block.first + pending[count])
        count -= len(pending)
    return None


def _run_stream(coordinator: Coordinator, step: int, *, early: bool) -> None:
    """`early` runs it although records are still pending, for the dead letters at the limit."""
    log, state = coordinator.log, coordinator.log.summary.steps[step]
    if state.stream_done and not early and all(at != (step, True) for _, at, _ in log.progress()):
        return
    if step in coordinator.replaced_later:
        for block in log.each_block():
            block.set(step, block.having(step, WAITING), SUPERSEDED)
            log.add_entry(block.entry())
        state.stream_done = True
        return
    stream = Stream(coordinator.context, step, coordinator.scratch)
    with stream.spool:
        coordinator.call(step, stream.run)
        if (verdicts := stream.verdicts()) is None:
            return
        failed_before = log.summary.failed
        with log.lock:
            for block, verdict in verdicts:
                verdict.apply(block)
                log.add_entry(block.entry())
            state.stream_id, state.stream_marked, state.stream_done = None, False, stream.is_done
            coordinator.control.count_failures(log.summary.failed - failed_before)
            coordinator.committer.commit()
