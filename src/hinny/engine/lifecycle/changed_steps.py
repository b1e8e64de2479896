"""Holds a job's steps against an instance's, and moves the instance to new ones for `retry --from-start`.

The old steps stay, retired, as the history of the records. The new ones are numbered after them.
"""

from __future__ import annotations

import shlex

from hinny.engine.execution.copies import keep, patch_of
from hinny.engine.lifecycle import retry, targets
from hinny.engine.lifecycle.run import Run
from hinny.model.errors import RunRefused
from hinny.model.step import Plan, Step
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import CARRIED, ENDED, GONE, RESOLVED, SKIPPED, WRITTEN, among
from hinny.store.summary import Summary
from hinny.store.values import Values


def _kind(kind: str) -> str:
    return kind.replace("filter", "step")


def difference(summary: Summary, plan: Plan) -> str:
    old = {state.name: _kind(state.kind) for state in summary.present_steps.values()}
    new = {step.name: _kind(step.kind) for step in plan.steps}
    changes = [f"{name} is gone" for name in old if name not in new]
    changes += [f"{name} is new" for name in new if name not in old]
    changes += [f"{name} is another kind of step" for name in old if new.get(name, old[name]) != old[name]]
    if not changes and list(old) != list(new):
        changes.append(f"their order was {', '.join(old)}")
    return "; ".join(changes)


def refusal(summary: Summary, why: str) -> RunRefused:
    again = f", which writes up to {summary.added:,} records a second time" if summary.added else ""
    return RunRefused(
        f"The steps of {summary.job} have changed since {summary.id} began: {why}. Change them back to "
        f"continue it, or send its {summary.failed + summary.pending:,} failed and pending records through "
        f"the new steps with `hinny retry {shlex.quote(summary.id)} --from-start`. To give it up and start "
        f"anew, pass --fresh (in Python, fresh=True){again}."
    )


def predecessors(run: Run) -> dict[int, Step]:
    """By the number of each old step, the new one that has its name, or else its target."""
    found: dict[int, Step] = {}
    for step in run.plan.steps:
        old = {
            n: it
            for n, it in run.summary.present_steps.items()
            if _kind(it.kind) == _kind(step.kind) and n not in found
        }
        target = targets.target_of(step)
        numbers = [n for n in old if old[n].name == step.name] or [
            n for n in old if target and old[n].target == target
        ]
        if numbers:
            found[numbers[0]] = step
        elif step.kind == "streaming" and run.summary.successful:
            raise refusal(
                run.summary, f"{step.name} is new, and would get only the records that are not yet done"
            )
    half_sent = {group.step for group in run.log.open_groups()}
    half_sent |= {
        n
        for n, it in run.summary.present_steps.items()
        if it.stream_id and (it.uses_receipts or it.stream_marked)
    }
    for number in half_sent - found.keys():
        raise refusal(
            run.summary,
            f"{run.summary.steps[number].name} is gone, and may have written only part of a group",
        )
    return found


def adopt(run: Run, old_steps: dict[int, Step]) -> None:
    """Every record that is not done has then to be set back. The caller's next commit stores it all."""
    summary, log = run.summary, run.log
    run.reopen()
    for block in log.each_block():
        retry.fail_marked(run, block)
        log.add_entry(block.entry())
    old_last, was = len(summary.steps) - 1, {id(step): number for number, step in old_steps.items()}
    for state in summary.steps[1:]:
        state.retired = True
    summary.steps += [targets.describe(step, run.params) for step in run.plan.steps]
    run.context.steps = dict(zip(summary.present_steps, run.plan.steps, strict=True))
    before = {number: was[id(step)] for number, step in run.context.steps.items() if id(step) in was}
    for number, old in before.items():
        state, earlier = summary.steps[number], summary.steps[old]
        state.adds = state.adds or earlier.adds
        state.uses_receipts = earlier.uses_receipts
        state.sink_notes = earlier.sink_notes
    # The old counts were by the old last step.
    summary.successful = summary.filtered = 0
    for block in log.each_block():
        _carry_over(run, block, old_last, before)
        log.add_entry(block.entry())
    run.forget_what_was_written()


def _carry_over(run: Run, block: Block, old_last: int, before: dict[int, int]) -> None:
    """A record that is done, or failed, is so at the new steps too. What was written stays known."""
    every = selections.between(0, block.size)
    over = block.having(old_last, RESOLVED) | block.failed
    ended, latest = block.having(old_last, among(ENDED, GONE)), block.values(every)
    for number, step in run.context.steps.items():
        block.set(number, over, SKIPPED)
        block.set(number, ended, GONE)
        if (old := before.get(number)) is not None:
            written = block.having(old, WRITTEN)
            block.set(number, written & over & ~ended, CARRIED)
            if number in retry.unrepeatable(run):
                block.note_written(number, written & ~over | block.written.get(old, 0))
            if step.aggregates and written & over:
                _patch(block, number, block.values(written & over, entering=old))
    if over:
        _patch(block, len(block.outcomes), latest.only(over))
    for number in range(1, old_last + 1):
        block.set(number, every & ~block.having(number, RESOLVED), SKIPPED)
    if every & ~over:
        _patch(block, 1, block.values(every & ~over, entering=1))


def _patch(block: Block, step: int, values: Values) -> None:
    kept = Values(
        values.selection, [*map(keep, values.payloads)], {at: keep(it) for at, it in values.vars.items()}
    )
    block.patch(patch_of(step, kept)[0])
