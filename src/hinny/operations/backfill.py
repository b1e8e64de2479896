"""Runs a job once for each of a param's values, in order, and passes over those that are done."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hinny import engine
from hinny.engine import Notes, Request, Resumption, Settings, signals
from hinny.front import dates
from hinny.front.definition import JobDefinition
from hinny.model.result import AlreadyDone, Result, Status
from hinny.model.step import Plan
from hinny.operations import running
from hinny.operations.wording import counted
from hinny.store.home import Home
from hinny.store.homes import open_home

log = logging.getLogger("hinny")


def backfill(
    job: JobDefinition, request: Request, name: str, values: Sequence[str], settings: Settings
) -> Iterator[Result | AlreadyDone]:
    """Gives each value's result, or why it was passed over. Ends at one that does not complete."""
    with (
        signals.handled(),
        open_home(settings.home) as home,
        running.notifying(None if request.is_trial else job, home) as ended,
    ):
        for place, value in enumerate(values, 1):
            if signals.received():
                # It came too late to interrupt the last value.
                raise KeyboardInterrupt
            one = replace(request, params={**request.params, name: value})
            try:
                if one.is_trial:
                    result = engine.run(job.plan(), one, settings)
                else:
                    with running.noting_errors(home, job.name):
                        result = ended(running.note_ending(home, _run(home, job.plan(), one, settings), one))
            except AlreadyDone as done:
                log.info("%s=%s is passed over. %s", name, value, done)
                yield done
                continue
            yield result
            if not result.status.is_completed:
                if left := len(values) - place:
                    text = "The backfill ends at %s=%s, with %s to come. The same command goes on from there."
                    log.warning(text, name, value, counted(left, "value"))
                return


def _run(home: Home, plan: Plan, request: Request, settings: Settings) -> Result:
    """An earlier instance with these params lends its id, whoever started it, and the engine decides."""
    found = Notes(home.location, plan.name).runs_with(request.params, plan.defaults)
    found = [each for each in found if engine.has_same_targets(each, plan, home.location)] or found
    if request.fresh and found:
        return engine.run(plan, request, settings)
    earlier = next((each for each in found if each.is_loaded), found[0] if found else None)
    if earlier and earlier.is_loaded and (instance := home.find(plan.name, earlier.id)):
        if earlier.status == Status.CANCELLED:
            message = f"{earlier.id} was cancelled. To run it anew, give that value alone, with --fresh."
            raise AlreadyDone(message, earlier.result(is_open=False))
        if earlier.status == Status.INTERRUPTED:
            # On its stored input, which need not be what the source would give now.
            how = Resumption(params=request.params, force=request.force, stop_after=request.stop_after)
            return engine.resume(plan, instance, settings, how)
    wanted = earlier.id if earlier else dates.instance_id(plan.name, request.params)
    return engine.run(plan, replace(request, instance_id=wanted), settings)
