"""Takes an admitted instance through its phases: set back for a retry, `on_start`, processing, the end."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from hinny.engine.execution.control import OVER_THE_LIMIT, Halt, Halted
from hinny.engine.execution.stage import Scope
from hinny.engine.lifecycle import changed_steps, hooks, ordering, retry, superseding, targets
from hinny.engine.lifecycle.mending import MendedSource
from hinny.engine.lifecycle.request import Resumption
from hinny.engine.lifecycle.run import Run
from hinny.engine.scheduling import recovery
from hinny.engine.scheduling.processing import process
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.model.step import FailureLimit


def work(run: Run, how: Resumption, *, counts_load_failures: bool) -> Result:
    """Raises `UsageError` for a mended file that cannot be taken, and then no record has changed."""
    control, summary = run.control, run.summary
    try:
        with run.phase("process"), ExitStack() as stack:
            stack.push(lambda _, error, __: _close_context(run, error))
            if how.retry and not _set_back(run, how, stack) and summary.status.is_completed:
                return run.close()
            if summary.status.is_completed and not how.retry:
                # Only its closing was cut short.
                return run.close()
            summary.set_aside, summary.on_complete_error = False, None
            _start_running(run)
            if halt := hooks.on_start(run):
                return hooks.end(run, halt)
            if run.plan.on_start and not summary.has_begun:
                # It may have created the database.
                targets.FileClaims(run).take()
            superseding.prepare(run, stack)
            _start_workers(run, stack)
            limit = run.plan.limit if summary.limit is None else FailureLimit(summary.limit)
            unparsed = summary.steps[0].failed if counts_load_failures else 0
            _process(run, limit.allowance(summary.loaded) - unparsed, how.stop_after)
    except Halted:
        pass
    except StoreError:
        raise
    except Exception as error:
        if isinstance(error, UsageError) and summary.status != Status.RUNNING and not run.log.is_dirty:
            raise
        control.interrupt(error)
    if not (summary.status.is_live or run.log.is_dirty or control.halted):
        return run.close()
    if summary.status.is_completed and run.instance.is_open:
        run.set_status(Status.RUNNING)
    halted = control.halted if isinstance(control.halted, Halt) and control.halted != OVER_THE_LIMIT else None
    if not halted and summary.limit_exceeded:
        given = run.plan.limit.given if summary.limit is None else summary.limit
        halted = Halt(Status.FAILED, f"More records failed than max_failed_records={given} allows.")
    return hooks.end(run, halted)


def _close_context(run: Run, error: BaseException | None) -> None:
    if error and not isinstance(error, Halted | UsageError):
        # Or its threads would go on, and wait for a coordinator that has left.
        run.control.interrupt(error)
    for each in run.context.close():
        run.control.halt(Halt(Status.INTERRUPTED, f"Closing a sink or resource failed. {run.shown(each)}"))


def _start_running(run: Run) -> None:
    """It is running before it looks, so of two that start at once, at least one sees the other."""
    run.set_status(Status.RUNNING)
    while run.plan.scheduling_strategy == "ordered_sequential" and (
        other := ordering.older_to_wait_for(run.home, run.instance, run.summary, run.parent, serving=False)
        or (run.summary.takeovers > 0 and ordering.later_running(run.home, run.instance, run.parent))
    ):
        run.wait_for(other)
        run.set_status(Status.RUNNING)


def _set_back(run: Run, how: Resumption, stack: ExitStack) -> int:
    summary, coordinator = run.summary, run.coordinator
    has_changed = bool(changed_steps.difference(summary, run.plan))
    if has_changed:
        run.context.steps = changed_steps.predecessors(run)
    # No record may be set back while it is in a group that is half sent.
    if how.from_start or how.source:
        targets.dissolve_unwritten_groups(run)
    with ExitStack() as settling:
        if run.log.open_groups():
            superseding.prepare(run, settling)
        recovery.send_open_groups(coordinator, Scope(failed_only=not (how.from_start or how.source)))
        if run.instance.is_open and summary.failed and not has_changed:
            is_half_sent = any(state.stream_id and state.uses_receipts for state in summary.steps)
            process(coordinator, failed_only=not is_half_sent)
        coordinator.superseded.clear()
    if (how.from_start or how.source) and run.log.open_groups() and not run.control.halted:
        run.control.halt(
            Halt(Status.INTERRUPTED, "A group that may have been written cannot be sent again now.")
        )
    if run.control.halted:
        raise Halted
    if run.log.is_dirty:
        run.committer.commit()
    mended: Iterable[tuple[int, Any]] | None = how.mended
    source = how.source and MendedSource(run, how.source(run.params), stack)
    if source and run.instance.is_open and not how.force:
        # The job's input has run again, and may have emptied the table.
        targets.check_written(run)
    if has_changed:
        changed_steps.adopt(run, run.context.steps)
    # A sink that is open may know records as they were.
    _close_context(run, None)
    count = retry.set_back(run, how, source.changes() if source else mended)
    if source:
        count += retry.set_back(run, how, None) + source.add_new_records()
        targets.FileClaims(run).take()
    summary.limit_exceeded = False
    return count + has_changed


def _start_workers(run: Run, stack: ExitStack) -> None:
    settings, coordinator = run.settings, run.coordinator
    if not settings.has_workers:
        return
    if settings.dask:
        from hinny.engine.runners.dask import Cluster

        # Its workers come and go, so no limit can be shared out among them.
        coordinator.workers, fewest = Cluster(run.context, settings.dask, run.log_new_kind), math.inf
    else:
        from hinny.engine.runners.processes import Processes

        fewest = settings.processes or 1
        coordinator.workers = Processes(run.context, int(fewest), run.log_new_kind)
    stack.enter_context(closing(coordinator.workers))
    # A worker loads the job as it is written, and not as a trial has it.
    tried = (
        {step.name for step in run.plan.reference.plan().steps if step.at_most_once}
        if run.summary.trial and run.plan.reference
        else ()
    )
    for number, step in run.context.steps.items():
        is_local = step.rate or step.at_most_once or step.name in tried
        if not step.aggregates and (is_local or (step.concurrency or fewest) < fewest):
            coordinator.local_steps.add(number)
        if (
            step.sink
            and step.kind == "aggregator"
            and (step.concurrency or 1) > 1
            and not (is_local or run.summary.trial)
        ):
            coordinator.remote_sinks.add(number)


def _process(run: Run, allowance: float, stop_after: int | None) -> None:
    summary, control = run.summary, run.control
    control.go_on(allowance)
    if not summary.limit_exceeded and allowance >= 0:
        process(run.coordinator, stop_after=stop_after)
    summary.limit_exceeded |= control.allowance < 0
    if summary.limit_exceeded and control.halted in (None, OVER_THE_LIMIT):
        # The failed records still visit the failure steps.
        control.go_on(math.inf)
        process(run.coordinator, failed_only=True)
    elif not control.halted:
        retry.withdraw(run)
