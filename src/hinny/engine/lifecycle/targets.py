"""Where an instance writes, and what those targets remember of it and of others."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from hinny.engine.execution.retries import call_sink
from hinny.engine.lifecycle.run import Run
from hinny.masking.secrets import scrub
from hinny.model.errors import RunRefused
from hinny.model.sink import Claim, Ledger, Sink, SinkContext
from hinny.model.step import Plan, Step
from hinny.store.homes import Location, open_home
from hinny.store.log import group_id_prefix
from hinny.store.summary import StepState, Summary

T = TypeVar("T")


def target_of(step: Step) -> str | None:
    # A sink that was written before this name had a meaning may hold anything in it.
    return scrub(step.sink.target) if step.sink and isinstance(step.sink.target, str) else None


def describe(step: Step, params: Mapping[str, Any]) -> StepState:
    return StepState(
        name=step.name,
        kind=step.kind,
        accept_policy=step.accept_policy,
        accept=step.accept.text if step.accept else None,
        size=step.size,
        target=target_of(step),
        adds=step.adds,
        replaces=step.sink.replaces(SinkContext(params=params)) if step.sink else None,
    )


def counterpart(summary: Summary, name: str, target: str | None) -> Iterator[tuple[int, StepState]]:
    """The steps of another instance that write where a step with this name and target does."""
    for number, state in enumerate(summary.steps):
        if number and (
            state.name == name if summary.targets_unknown or not target else state.target == target
        ):
            yield number, state


def difference(summary: Summary, plan: Plan, *, by_folder: bool) -> str:
    """Names a target that the instance has and the job no longer does, or is empty.

    Where there is nothing else to go by, `by_folder` lets the folder stand for the target.
    """
    ours = {target: step for step in plan.steps if (target := target_of(step))}
    theirs = {state.target: number for number, state in summary.present_steps.items() if state.target}
    if not (ours and theirs):
        is_elsewhere = by_folder and os.path.realpath(summary.folder) != os.path.realpath(os.getcwd())
        return f"the folder {summary.folder}, not {os.getcwd()}" if is_elsewhere else ""
    new = {target: step for target, step in ours.items() if target not in theirs}
    for target, number in theirs.items():
        if new and target not in ours:
            renamed, step = next(
                (it for it in new.items() if it[1].name == summary.steps[number].name),
                next(iter(new.items())),
            )
            if not _has_receipts(summary, number, step.sink):
                return f"the target {target}, not {renamed}"
    return ""


def has_same_targets(summary: Summary, plan: Plan, location: Location) -> bool:
    with open_home(location) as home:
        return not difference(summary, plan, by_folder=not home.is_shared)


def _has_receipts(summary: Summary, number: int, sink: Sink | None) -> bool:
    """A database that holds an instance's receipts is its target, whatever it is called today."""
    with suppress(Exception):
        assert sink
        with sink.ledger(SinkContext(job=summary.job)) as ledger:
            same_table = (
                str(sink.target).partition(" in ")[0]
                == str(summary.steps[number].target).partition(" in ")[0]
            )
            return bool(same_table and ledger and ledger.last_receipt(group_id_prefix(summary, number)))
    return False


def _ask(run: Run, number: int, question: Callable[[Ledger], T]) -> T | None:
    """None if the step's target remembers nothing. An outage is waited out."""
    sink = run.context.steps[number].sink
    if sink is None or type(sink).ledger is Sink.ledger:
        return None

    def ask() -> T | None:
        with sink.ledger(run.context.sink_context(number)) as ledger:
            return question(ledger) if ledger else None

    return run.coordinator.call(number, lambda: call_sink(run.context, number, ask))


# What earlier instances wrote


def rows_remain(run: Run, other: Summary) -> bool:
    """False if every table to which it added is empty now, or in a new database."""
    for state in other.steps:
        if state.adds and (state.successful or (other.groups and other.pending)):
            ours = [
                n for n, step in run.context.steps.items() if state.target and target_of(step) == state.target
            ]
            if not ours or _ask(run, ours[0], lambda it: it.is_new() or not it.holds(1)) is not True:
                return True
    return False


class FileClaims:
    """A target notes the hash of each file that is added to it, so that another home can tell too."""

    def __init__(self, run: Run) -> None:
        self._run, summary = run, run.summary
        self._own = Claim(summary.uid, summary.id)
        params = {name: str(it) for name, it in summary.params_but_path.items()}
        #: By step and key, who holds it.
        self._holders: dict[int, dict[str, Claim | None]] = {}
        #: Those of other instances that still count.
        self.of_others: list[Claim] = []
        for number, step in run.context.steps.items():
            if (
                step.adds
                and summary.files
                and run.plan.same_input == "refuse"
                and not (summary.polls or summary.trial)
            ):
                table = str(target_of(step)).partition(" in ")[0]
                texts = (
                    json.dumps([summary.job, table, params, each], sort_keys=True) for each in summary.files
                )
                keys = [f"file-{hashlib.sha256(text.encode()).hexdigest()[:40]}" for text in texts]
                self._holders[number] = dict.fromkeys(keys)
                _ask(run, number, partial(self._read, self._holders[number]))

    def _read(self, holders: dict[str, Claim | None], ledger: Ledger) -> None:
        holders |= ledger.claims(list(holders))
        for claim in {each for each in holders.values() if each and each != self._own}:
            # A holder that has no receipts may be just about to write.
            if ledger.holds(1) or not ledger.last_receipt(claim.holder):
                self.of_others.append(claim)

    def take(self) -> bool:
        """False if another instance has taken one since they were read."""

        def take_all(holders: dict[str, Claim | None], ledger: Ledger) -> bool:
            return all(
                ledger.claim(key, self._own, holder) for key, holder in holders.items() if holder != self._own
            )

        answers = (_ask(self._run, n, partial(take_all, holders)) for n, holders in self._holders.items())
        return all(answer is not False for answer in answers)


# What this instance wrote


def check_written(run: Run) -> None:
    """Refuses if a target has lost what the instance wrote, or has had more from a copy of the home."""
    summary = run.summary
    for number in run.context.steps:
        if run.home.is_shared:
            _ask(run, number, lambda ledger: ledger.end_writes())
        if problem := _ask(run, number, partial(_problem, summary, number)):
            raise _refusal(summary, number, problem)
    # Two copies of a home that go on at the same time both claim the same takeover, and one gets it.
    run.committer.commit()
    for number in run.context.steps if summary.pending else ():
        if _ask(run, number, partial(_claim_takeover, run, number)) is False:
            summary.takeovers -= 1
            run.committer.commit()
            raise _refusal(summary, number, "a copy of this home has gone on with it")


def _refusal(summary: Summary, number: int, problem: str) -> RunRefused:
    state = summary.steps[number]
    return RunRefused(
        f"{summary.id} has written {state.successful:,} of its {summary.loaded:,} records to "
        f"{state.target or state.name}, but {problem}. To start over, run the job with --fresh, which "
        f"writes all {summary.loaded:,}, also any that are still there. To write only the rest, run `hinny "
        f"resume {shlex.quote(summary.id)} --force`."
    )


def _last_group(summary: Summary, number: int, ledger: Ledger) -> int | None:
    """The last that has a receipt, or 0. None if the target keeps no receipts."""
    last = ledger.last_receipt(prefix := group_id_prefix(summary, number))
    return None if last is None else int(last[len(prefix) :][:10] or 0)


def dissolve_unwritten_groups(run: Run) -> None:
    """So that their records may change. After a crash, a commit could still be on its way."""
    groups = [each for each in run.log.open_groups() if each.id.startswith(run.summary.uid)]
    for number in {each.step for each in groups if not run.has_crashed} & run.context.steps.keys():
        last = _ask(run, number, partial(_last_group, run.summary, number))
        for group in groups:
            if last is not None and group.step == number and group.number > last and not group.marked:
                run.log.close_group(group.number)


def _problem(summary: Summary, number: int, ledger: Ledger) -> str | None:
    state, last = summary.steps[number], _last_group(summary, number, ledger)
    last_group = last or 0
    if last_group > summary.groups:
        return "the target has had more from a copy of this home"
    if last is not None and last_group < state.last_written_group:
        return "their receipts are gone, so the database was restored or replaced"
    # A receipt may be ahead of the counts.
    written = max(
        state.successful - state.unchecked, int(last_group > 0 and not (state.unchecked or state.failed))
    )
    if written and state.kind == "aggregator" and not ledger.holds(written):
        return (
            "the table has fewer rows, so it was emptied (a table that a consumer empties takes drained=True)"
        )
    return None


def _claim_takeover(run: Run, number: int, ledger: Ledger) -> bool:
    key = f"turn-{group_id_prefix(run.summary, number)}-{run.summary.takeovers}"
    return ledger.claim(key, Claim(run.token, run.summary.id), None)
