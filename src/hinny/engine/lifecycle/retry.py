"""Sets records back for another pass, and takes back the dead letters of those that then succeed."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from hinny.engine.execution import copies
from hinny.engine.execution.members import Part, Records
from hinny.engine.execution.retries import call_sink
from hinny.engine.execution.stage import ENDED_DURING_THE_CALL, fail_records
from hinny.engine.lifecycle import comparing
from hinny.engine.lifecycle.request import REMOVED, Resumption
from hinny.engine.lifecycle.run import Run
from hinny.model.errors import Misconfigured, OutcomeUnknown
from hinny.model.tables import Table
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import MARKED, RESOLVED, SKIPPED, SUCCESSFUL, UNVISITED, WRITTEN
from hinny.store.selections import Selection
from hinny.store.values import Values


def unrepeatable(run: Run) -> set[int]:
    """The steps that do not take a record again which they have written."""
    return {
        number
        for number, step in run.context.steps.items()
        if step.at_most_once
        or (step.sink and step.kind != "streaming" and not step.sink.withdraws)
        or (step.aggregates and not step.sink and run.summary.steps[number].uses_receipts)
    }


def pending(block: Block) -> Selection:
    return (
        selections.between(0, block.size) & ~block.failed & ~block.having(len(block.outcomes) - 1, RESOLVED)
    )


def fail_marked(run: Run, block: Block) -> None:
    """A call that a crash cut short must not pass for one that was never made."""
    for step, row in enumerate(block.outcomes):
        if MARKED in row:
            fail_records(
                run.context, block, step, block.having(step, MARKED), OutcomeUnknown(ENDED_DURING_THE_CALL)
            )


def set_back(run: Run, how: Resumption, mended: Iterable[tuple[int, Any]] | None) -> int:
    """Returns how many records were set back. The caller's next commit stores all of them, or none."""
    log, steps, summary = run.log, run.context.steps, run.summary
    count, earliest, touched = 0, len(summary.steps), set(json.loads(log.note("to withdraw") or "[]"))
    try:
        for block, inputs in _blocks(run, how, mended):
            fail_marked(run, block)
            for start, records in sorted(_starts(run, block, how, inputs).items()):
                run.reopen()
                _set_back(run, block, start, records, inputs or {})
                count, earliest = count + records.bit_count(), min(earliest, start)
                touched.add(block.number)
            log.add_entry(block.entry())
    finally:
        # Also after an error, since the commit that interrupts the instance stores those set back so far.
        if count:
            summary.passes += 1
            # A file must be written again even if it only loses records.
            for number in steps.keys() - unrepeatable(run):
                summary.steps[number].stream_done &= number < earliest
            if any(step.sink and step.sink.withdraws for step in steps.values()):
                log.set_note("to withdraw", json.dumps(sorted(touched)).encode())
    return count


def _blocks(
    run: Run, how: Resumption, mended: Iterable[tuple[int, Any]] | None
) -> Iterator[tuple[Block, dict[int, Any] | None]]:
    log = run.log
    if mended is not None:
        for number, pairs in groupby(mended, key=lambda pair: log.block_of(pair[0])):
            block = log.block(number)
            yield block, {record - block.first: payload for record, payload in pairs}
    else:
        end = (len(run.summary.steps), False)
        for number, position, failed in log.progress():
            if failed or (how.from_start and position < end):
                yield log.block(number), None


def _starts(run: Run, block: Block, how: Resumption, inputs: dict[int, Any] | None) -> dict[int, Selection]:
    """By the step at which they start again, the block's records that do."""
    starts: dict[int, list[int]] = {}
    for position, [(step, error_type, *_), *_] in block.failures.items():
        is_unknown = error_type == OutcomeUnknown.__name__ and not how.unknown
        # A row that could not be parsed has nothing to try until it is mended.
        if not is_unknown and (step if inputs is None else position in inputs):
            is_from_start = inputs is not None or how.from_start or step not in run.context.steps
            starts.setdefault(1 if is_from_start else step, []).append(position)
    chosen = {start: selections.of(positions) for start, positions in starts.items()}
    first = min(run.context.steps, default=0)
    begun = ~block.having(first, UNVISITED) if how.from_start else 0
    if restarted := pending(block) & (begun if inputs is None else selections.of(inputs)):
        chosen[1] = chosen.get(1, 0) | restarted
    return chosen


def _set_back(run: Run, block: Block, start: int, records: Selection, inputs: dict[int, Any]) -> None:
    context, once = run.context, unrepeatable(run)
    latest_vars, entering = block.values(records).vars, block.values(records, entering=start)
    payloads, variables = entering.by_position(), entering.vars
    changed = [
        at
        for at in payloads
        if at in inputs and inputs[at] is not REMOVED and comparing.differ(inputs[at], payloads[at])
    ]
    payloads |= {position: inputs[position] for position in changed}
    # A frame keeps the types of its columns, also of those that are empty in these rows.
    table = entering.payloads if isinstance(entering.payloads, Table) and not changed else None
    block.clear_failures(records)
    block.set(0, records, SUCCESSFUL)
    for number in range(start, len(block.outcomes)):
        if (step := context.steps.get(number)) is None:
            block.set(number, records & ~block.having(number, RESOLVED), SKIPPED)
            continue
        written = records & block.having(number, WRITTEN) if number in once else 0
        if step.sink and step.sink.keys_of and not step.adds:
            # An upsert takes the mended value in place of the old one.
            written &= ~selections.of(changed)
            block.note_unwritten(number, selections.of(changed))
        block.note_written(number, written)
        for position in selections.positions(written):
            # What the target answered, such as a new id, will not be answered again.
            if step.name in (answers := latest_vars.get(position, {})):
                variables.setdefault(position, context.new_vars())[step.name] = answers[step.name]
        block.set(number, records, UNVISITED)
    try:
        kept = Values.of(
            *({at: copies.keep(it) for at, it in some.items()} for some in (payloads, variables))
        )
    except copies.CannotStore as error:
        raise Misconfigured(str(error)) from None
    block.patch(copies.patch_of(start, Values(records, table or kept.payloads, kept.vars))[0])
    if removed := [position for position in payloads if inputs.get(position) is REMOVED]:
        block.end(first := min(context.steps), selections.of(removed))
        block.note_visit(first, 0, {}, dict.fromkeys(removed, "It is no longer in the mended file."))


def withdraw(run: Run) -> None:
    """Runs once nothing is pending."""
    if numbers := json.loads(run.log.note("to withdraw") or "[]"):
        for number, step in run.context.steps.items():
            if step.sink and step.sink.withdraws:
                run.coordinator.call(number, partial(_withdraw_from, run, number, numbers))
        run.log.set_note("to withdraw", b"[]")


def _withdraw_from(run: Run, step: int, numbers: list[int]) -> None:
    def withdraw_part(part: Part) -> None:
        with run.context.sink(step) as sink:
            sink.withdraw(Records(run.context, step, [part], 1))

    for block in map(run.log.block, numbers):
        retried = selections.of([at for body in block.stored.bodies for at in block.decode(body)[0].cleared])
        if mended := retried & ~block.failed:
            call_sink(run.context, step, partial(withdraw_part, Part.of(block, block.values(mended))))
