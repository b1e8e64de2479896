"""Gets hold of an instance for a run: a new one, or one that exists."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hinny.engine import params as stored_params
from hinny.engine import turns
from hinny.engine.loading import Opener, check_records
from hinny.engine.run import Run
from hinny.engine.tenure import Settings
from hinny.model.errors import UsageError
from hinny.model.step import Plan, Step
from hinny.store import values
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary

_ID = re.compile(r"[^\s/\\\x00-\x1f][^/\\\x00-\x1f]{0,199}")


class Busy(UsageError):
    """Another process has the instance."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to run."""

    #: None reads the job's input.
    records: Iterable[Any] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    vars: Mapping[str, Any] = field(default_factory=dict)
    instance_id: str | None = None
    fresh: bool = False
    limit: int | None = None
    #: JSON values by which a trigger finds its instance again. `run` continues no instance that has any.
    labels: Mapping[str, Any] = field(default_factory=dict)
    #: The records are a delta, as a trigger's data is.
    incremental: bool = False

    def opener(self, plan: Plan) -> Opener:
        """Checks the request first."""
        if self.limit is not None and (type(self.limit) is not int or self.limit < 1):
            raise UsageError(f"limit={self.limit!r}: give a number of records from 1 up.")
        given_id = self.instance_id
        if given_id is not None and (
            not isinstance(given_id, str) or not _ID.fullmatch(given_id) or given_id == "last"
        ):
            raise UsageError(
                f"{given_id!r} cannot be an instance's id. Give up to 200 characters, with no slash."
            )
        for name, mapping in (("params", self.params), ("vars", self.vars)):
            if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
                raise UsageError(f"{name} takes a dict whose keys are text.")
        stored_params.register_secrets(self.params)
        if self.records is not None:
            check_records(self.records, "The records")
            return lambda: self.records
        if plan.input is None:
            raise UsageError(
                f"The job {plan.name} has no input. Mark a function with @job.input, or pass records."
            )
        return plan.input(self.params)


def check_settings(plan: Plan, settings: Settings) -> None:
    processes = settings.processes
    if processes is not None and (type(processes) is not int or processes < 1):
        raise UsageError(f"processes={processes!r}: give a number from 1 up.")
    if settings.dask and (processes or 1) > 1:
        raise UsageError("Choose worker processes or a Dask cluster, not both.")
    if settings.dask:
        from hinny.engine.remote import address

        address.checked(settings.dask)
    if (settings.dask or (processes or 1) > 1) and plan.reference is None:
        raise UsageError(
            f"Workers load the job {plan.name} from its file, so define it at the top level of one."
        )


def describe(step: Step) -> dict[str, Any]:
    accept = step.accept and step.accept.text
    return {
        "name": step.name,
        "kind": step.kind,
        "accept_policy": step.accept_policy,
        "accept": accept,
        "size": step.size,
    }


def create(plan: Plan, request: Request, settings: Settings) -> Run:
    if why := values.why_unstorable(dict(request.vars)):
        raise UsageError(f"The vars cannot be stored: {why}")
    notes = {"vars": values.dump(dict(request.vars)), "params": stored_params.encode(request.params)}
    uid = os.urandom(12).hex()
    name = re.sub(r"[^\w.-]+", "_", plan.name)[:60]
    summary = Summary(
        job=plan.name,
        id=request.instance_id or f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uid[:6]}",
        uid=uid,
        steps=[describe(step) for step in plan.steps],
        params=stored_params.shown(request.params),
        block_size=plan.block_size,
        reference=[plan.reference.loader, *plan.reference.arguments] if plan.reference else None,
        folder=os.getcwd(),
        redact=list(plan.redact),
        keep=plan.keep,
        audit_payloads=plan.audit_payloads,
        trial=request.limit is not None,
        from_input=request.records is None,
        incremental=request.incremental,
        labels=dict(request.labels),
        started_at=time.time(),
    )
    with ExitStack() as undo:
        home = undo.enter_context(Home(settings.home))
        instance, file, lock = home.create(summary, turns.parent(home), notes)
        undo.callback(lock.release)
        undo.callback(file.close)
        run = Run(plan, settings, home, (instance, file, lock), dict(request.params))
        undo.pop_all()
    return run


def take_over(
    plan: Plan, instance: Instance, settings: Settings, params: Mapping[str, Any], *, all_params: bool = False
) -> Run:
    """`params` are only the secret ones, which the store lacks, unless `all_params` says otherwise."""
    with ExitStack() as undo:
        home = undo.enter_context(Home(settings.home))
        lock = home.lock(instance)
        if not lock.acquire():
            raise Busy(f"{instance.id} is running in another process.")
        undo.callback(lock.release)
        if (now := home.numbered(instance.number)) is None:
            raise Busy(f"{instance.id} is gone.")
        file = undo.enter_context(home.open_file(now))
        _adopt(plan, file.summary)
        if home.request(now):
            home.ask(now, None)
        run = Run(
            plan,
            settings,
            home,
            (now, file, lock),
            params if all_params else stored_params.stored(file, params),
        )
        undo.pop_all()
    return run


def _adopt(plan: Plan, summary: Summary) -> None:
    """Refuses a job whose steps are not the instance's."""
    steps = [describe(step) for step in plan.steps]
    if summary.is_loaded and (difference := _difference(summary.steps, steps)):
        raise UsageError(
            f"The steps of {plan.name} have changed since {summary.id} began: {difference}. "
            f"Change them back to continue it, or give it up with --fresh (in Python, fresh=True)."
        )
    summary.steps, summary.redact = steps, list(dict.fromkeys([*summary.redact, *plan.redact]))
    if not summary.is_loaded:
        summary.forget_records()
    if plan.reference:
        summary.reference = [plan.reference.loader, *plan.reference.arguments]


def _difference(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> str:
    old, new = (
        {step["name"]: step["kind"].replace("filter", "step") for step in steps} for steps in (before, now)
    )
    changes = [f"{name} is gone" for name in old if name not in new]
    changes += [f"{name} is new" for name in new if name not in old]
    changes += [f"{name} is another kind of step" for name in old if new.get(name, old[name]) != old[name]]
    if not changes and list(old) != list(new):
        changes.append(f"their order was {', '.join(old)}")
    return "; ".join(changes)
