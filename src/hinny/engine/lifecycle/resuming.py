"""Readies an instance that exists for going on, or refuses."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from hinny import pickling
from hinny.engine.execution.control import Halt, log
from hinny.engine.lifecycle import changed_steps, closing, params, signals, statuses, targets
from hinny.engine.lifecycle.request import Request, Resumption
from hinny.engine.lifecycle.run import Run
from hinny.engine.scheduling import recovery
from hinny.model.errors import RunRefused, UsageError
from hinny.model.result import StartedBy, Status
from hinny.model.step import FailureLimit
from hinny.store import selections
from hinny.store.home import Home, Instance
from hinny.store.summary import Summary


def check(run: Run, how: Resumption) -> None:
    summary, instance = run.summary, run.instance
    status = summary.status if instance.is_open else run.home.summary(instance).status
    name = shlex.quote(instance.id)
    if summary.trial:
        raise UsageError(f"{instance.id} was a trial, which is never continued.")
    # Cancelling a poll has put its watermark back, so its rows come again.
    may_revive = status == Status.CANCELLED and summary.is_loaded and not summary.polls
    if not instance.is_open and not (how.retry and status.is_completed) and not (may_revive and how.force):
        hint = (
            f" To send its failed records through again: hinny retry {name}"
            if status == Status.COMPLETED_WITH_FAILURES
            else ""
        )
        raise UsageError(
            f"{instance.id} has ended as {status}.{hint}{' To take it up again, pass --force.' * may_revive}"
        )
    if summary.is_loaded and (why := changed_steps.difference(summary, run.plan)) and not how.from_start:
        raise changed_steps.refusal(summary, why)
    if how.max_failed_records is not None:
        FailureLimit(how.max_failed_records)
    _check_classes(run)


def _check_classes(run: Run) -> None:
    """On one block that has work left.

    Any other that cannot be read interrupts the instance when it is reached.
    """
    end, number = (len(run.summary.steps), False), 0
    for each, position, failed in run.log.progress():
        if each != number or failed or position < end:
            break
        number += 1
    if number < run.summary.blocks and run.summary.is_loaded:
        try:
            for entering in (None, 1):
                (block := run.log.block(number)).values(selections.between(0, block.size), entering)
        except pickling.ClassChanged as error:
            raise RunRefused(f"{run.summary.id} cannot go on. {error}") from None


def request_again(run: Run, how: Resumption) -> Request | None:
    """For an instance whose loading never ended. It is cancelled unless the job's input can be read anew."""
    summary = run.summary
    if summary.from_input and run.plan.input and summary.started_by in (StartedBy.CALL, StartedBy.SCHEDULE):
        given = {name: run.params[name] for name in run.params if name not in summary.default_params}
        its_vars = pickling.load(run.log.note("vars"))
        return Request(params=given, vars=its_vars, instance_id=summary.id, stop_after=how.stop_after)
    run.end(Halt(Status.CANCELLED, "Its loading never ended, and only whoever started it has the records."))
    return None


@contextmanager
def past_a_refusal(home: Home, instance: Instance, *, serving: bool, is_the_answer: bool) -> Iterator[None]:
    """One that was set aside holds up nothing. Nor does any under `serve`, where it is stopped."""
    try:
        yield
    except RunRefused as refusal:
        if not serving and (is_the_answer or not home.summary(instance).set_aside):
            raise
        log.error("%s", refusal)
        with closing.at_rest(home, instance) as held:
            if held and held[0].is_open:
                closing.set_stopped(home, *held, str(refusal))


def take_up(run: Run, how: Resumption) -> None:
    """Once it is allowed. The next commit stores this."""
    summary = run.summary
    if not run.instance.is_open and run.home.summary(run.instance).status == Status.CANCELLED:
        run.reopen()
        # Only the catalog knows of the cancel. The log has the status from before it.
        statuses.change(summary, Status.CANCELLED)
        statuses.change(summary, Status.INTERRUPTED)
    run.home.undismiss(run.instance)
    if run.has_crashed:
        recovery.note_crash(run.log)
        run.coordinator.journal_tasks = recovery.JOURNALLED_TASKS
    if summary.status in (Status.FAILED, Status.STOPPED) or how.max_failed_records is not None:
        summary.limit_exceeded = False
    if how.max_failed_records is not None:
        summary.limit = how.max_failed_records
    if how.force:
        run.forget_what_was_written()
        if how.params:
            changed = {**params.known(run.params), **how.params}
            run.context.identity = replace(run.context.identity, params=changed)
            run.log.set_note(
                "params", params.note(summary, changed, set(summary.default_params) - set(how.params))
            )
        summary.folder = os.getcwd()
    if not changed_steps.difference(summary, run.plan):
        for state, step in zip(summary.present_steps.values(), run.plan.steps, strict=True):
            now = targets.describe(step, run.params)
            state.kind = now.kind
            state.accept_policy = now.accept_policy
            state.accept = now.accept
            state.size = now.size
            state.target, state.replaces, state.adds = now.target, now.replaces, state.adds or now.adds
        summary.targets_unknown = False


def began_elsewhere(summary: Summary) -> bool:
    return bool(summary.reference) and summary.folder != os.getcwd() and os.path.isdir(summary.folder)


def in_its_folder(home: Home, instance: Instance) -> None:
    """Resumes it in a process of its own, since its relative paths must mean what they did."""
    import subprocess

    command = [sys.executable, "-m", "hinny", "resume", "--json", "--", f"{instance.job}/{instance.id}"]
    environment = {**os.environ, "HINNY_HOME": home.location}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, process_group=0) as process:
        while process.poll() is None and not signals.received():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.terminate()
    if process.returncode == 2:
        raise RunRefused(f"{instance.id} began in another folder, and `hinny resume` refuses it there.")
