"""Gets hold of an instance for a run: a new one, or one that exists."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from hinny import pickling
from hinny.engine.lifecycle import ordering, params, trials
from hinny.engine.lifecycle.request import Request, Settings
from hinny.engine.lifecycle.run import Run
from hinny.engine.lifecycle.targets import describe
from hinny.masking import secrets
from hinny.model.errors import UsageError
from hinny.model.step import LOAD, Plan
from hinny.store.home import Instance
from hinny.store.homes import open_home
from hinny.store.summary import StepState, Summary


class Busy(UsageError):
    """Another process has the instance."""


def defaults_for(plan: Plan, request: Request) -> dict[str, Any]:
    taken = plan.defaults if request.records is None else {}
    return {name: value for name, value in taken.items() if name not in request.params}


def create(plan: Plan, request: Request, settings: Settings, instance_id: str | None) -> Run:
    if why := pickling.why_unstorable(dict(request.vars)):
        raise UsageError(f"The vars cannot be stored: {why}")
    defaults, uid, trial_folder = defaults_for(plan, request), os.urandom(12).hex(), None
    all_params = {**request.params, **defaults}
    secrets.register_params(all_params)
    if request.is_trial:
        plan, trial_folder = trials.plan_for_a_trial(plan)
    name = re.sub(r"[^\w.-]+", "_", plan.name)[:60]
    summary = Summary(
        job=plan.name,
        id=instance_id or f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uid[:6]}",
        uid=uid,
        steps=[StepState(name=LOAD), *(describe(step, all_params) for step in plan.steps)],
        block_size=plan.block_size,
        reference=[plan.reference.loader, *plan.reference.arguments] if plan.reference else None,
        folder=os.getcwd(),
        redact=list(plan.redact),
        keep=plan.keep,
        audit_payloads=plan.audit_payloads,
        started_by=request.started_by,
        labels=dict(request.labels),
        trial=request.is_trial,
        trial_folder=trial_folder,
        fresh=request.fresh,
        from_input=request.records is None,
        incremental=request.incremental,
        skipped=request.skip,
        started_at=time.time(),
    )
    notes = {"vars": pickling.dump(dict(request.vars)), "params": params.note(summary, all_params, defaults)}
    with ExitStack() as held:
        home = held.enter_context(open_home(settings.home))
        home.prepare_to_run()
        instance, log, lease = home.create(summary, ordering.parent(home), notes)
        held.enter_context(lease)
        held.enter_context(log)
        return Run(plan, settings, home, instance, log, lease, all_params, held)


def take_over(plan: Plan, instance: Instance, settings: Settings, given: Mapping[str, Any]) -> Run:
    """Of the `given` params it takes the secret ones, which the store lacks."""
    with ExitStack() as held:
        home = held.enter_context(open_home(settings.home))
        # The short wait outlasts a command that only looks at it, or asks it to stop.
        if not (lease := held.enter_context(home.lease(instance))).acquire(0.25):
            raise Busy(f"{instance.id} is running in another process.")
        if (now := home.numbered(instance.number)) is None:
            raise Busy(f"{instance.id} is gone.")
        home.prepare_to_run()
        log = held.enter_context(home.open_log(now, lease))
        summary = log.summary
        summary.redact = list(dict.fromkeys([*summary.redact, *plan.redact]))
        if plan.reference:
            summary.reference = [plan.reference.loader, *plan.reference.arguments]
        defaults = {name: value for name, value in plan.defaults.items() if summary.from_input}
        its_params = params.stored(
            log.note("params"), {**_of_its_trigger(summary, settings), **given}, defaults
        )
        return Run(plan, settings, home, now, log, lease, its_params, held)


def _of_its_trigger(summary: Summary, settings: Settings) -> Mapping[str, Any]:
    for each in settings.known_params:
        if each and all(summary.params.get(name) == value for name, value in params.shown(each).items()):
            return each
    return {}
