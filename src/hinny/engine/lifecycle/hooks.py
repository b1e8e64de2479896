"""Calls `on_start` and `on_complete`. A function that has returned is not called again."""

from __future__ import annotations

import inspect
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hinny.engine.execution import holders
from hinny.engine.execution.control import Halt
from hinny.engine.execution.failures import user_traceback
from hinny.engine.execution.pools import drive
from hinny.engine.lifecycle import statuses
from hinny.engine.lifecycle.run import Run
from hinny.model.errors import Misconfigured, Stop, StoreError, Unavailable
from hinny.model.result import Result, Status

log = logging.getLogger("hinny")
_AFTER_ON_START = ((Stop, Status.STOPPED), (Unavailable | Misconfigured, Status.INTERRUPTED))


def _call(
    run: Run, name: str, function: Callable[[Result], Any], result: Result
) -> tuple[Exception, str] | None:
    """Returns what it raised, or what its resources did on closing, and that as a sentence."""
    with run.phase(name) as call:
        call.look_up = holders.by_number(run.log)

        async def finish(answer: Any) -> None:
            went_well = False
            try:
                if inspect.iscoroutine(answer):
                    await answer
                went_well = True
            finally:
                await call.end_transactions(commit=went_well)

        errors: list[Exception] = []
        try:
            answer = function(result)
            run.context.loop.run(finish(answer)) if inspect.iscoroutine(answer) else drive(finish(answer))
        except StoreError:
            raise
        except Exception as error:
            drive(call.end_transactions(commit=False))
            errors.append(error)
        finally:
            errors += run.context.close()
    if not errors:
        return None
    sentence = run.shown(errors[0])
    if trace := user_traceback(errors[0], run.context.describer.masker.text):
        log.error("%s failed:\n%s%s", name, trace, sentence)
    return errors[0], sentence


def on_start(run: Run) -> Halt | None:
    summary = run.summary
    # An instance that has begun without them, as before the job had any, must not be started over by them.
    for function in run.plan.on_start[summary.starts_done :] if not summary.has_begun else ():
        if failure := _call(run, "on_start", function, run.result(is_open=True)):
            error, sentence = failure
            status = next((it for kinds, it in _AFTER_ON_START if isinstance(error, kinds)), Status.FAILED)
            return Halt(status, f"on_start failed, so no step ran. {sentence}")
        summary.starts_done += 1
        run.committer.commit()
    return None


def end(run: Run, halt: Halt | None) -> Result:
    """Without a halt, the instance has completed."""
    summary = run.summary
    halt = halt or Halt(Status.COMPLETED_WITH_FAILURES if summary.failed else Status.COMPLETED)
    run.tally_errors()
    if not (halt.status.is_completed or halt.status == Status.FAILED) or not run.plan.on_complete:
        return run.end(halt)
    ending = f"{halt.status} {summary.passes} {summary.successful} {summary.failed}"
    if summary.completing != ending:
        summary.completing, summary.completions_done = ending, 0
    result = run.result(is_open=statuses.stays_open(summary, halt.status))
    result = replace(result, status=halt.status, reason=halt.reason or None, ended_at=time.time())
    for function in run.plan.on_complete[summary.completions_done :]:
        # On disk the instance stays live meanwhile, so that a crash has this run again.
        run.committer.commit()
        if failure := _call(run, "on_complete", function, result):
            summary.on_complete_error = failure[1]
            reason = f"{halt.reason} on_complete failed. {summary.on_complete_error}".strip()
            return run.end(Halt(Status.FAILED, reason), is_open=summary.is_loaded)
        summary.completions_done += 1
    return run.end(halt)
