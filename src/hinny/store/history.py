"""Expands what is stored for a block into what happened to each of its records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.model.record import Origin, StepError
from hinny.store import block as codes
from hinny.store import inert
from hinny.store.block import Block, Load
from hinny.store.instance import InstanceFile

_OUTCOMES = {
    codes.SUCCESSFUL: "successful",
    codes.FAILED: "failed",
    codes.SKIPPED: "skipped",
    codes.TURNED_AWAY: "not_accepted",
    codes.ENDED: "filtered",
    codes.ALREADY_WRITTEN: "already_written",
}
_CALLED = (codes.SUCCESSFUL, codes.FAILED, codes.ENDED)


@dataclass(slots=True)
class Visit:
    """One record at one step."""

    step: str
    outcome: str
    attempts: int
    #: Seconds since the epoch.
    at: float
    #: 1, plus one for each retry of this record.
    pass_number: int
    error: StepError | None = None
    #: The reason given to `Skip`.
    note: str | None = None
    #: The payload after the step, as a list of one, if the job has `audit_payloads`.
    payload: list[Any] = field(default_factory=list)


@dataclass(slots=True)
class RecordHistory:
    number: int
    source: Origin | None
    #: The header of the file that it came from, also for a row that could not be parsed.
    columns: tuple[str, ...] | None
    #: As it was loaded.
    input: Any
    #: The input as `retry --with` last gave it; else the same.
    latest_input: Any
    status: str
    payload: Any
    #: None while it has only the instance's.
    vars: dict[str, Any] | None
    #: Those of the latest pass.
    errors: list[StepError]
    #: Filled only on request.
    visits: list[Visit] = field(default_factory=list)


def step_errors(block: Block, index: int, names: Sequence[str]) -> list[StepError]:
    return [StepError(names[each[0]], *each[1:]) for each in block.failures.get(index, ())]


def histories(
    file: InstanceFile,
    status: str | None = None,
    *,
    start: int = 1,
    visits: bool = False,
    load: Load = inert.load,
) -> Iterator[RecordHistory]:
    """The records from number `start` on. "successful" takes in the filtered ones, as the counts do."""
    summary = file.summary
    if not summary.is_loaded or not 1 <= start <= summary.loaded:
        return
    first = file.block_of(start)
    wanted = ("successful", "filtered") if status == "successful" else (status,)
    for number in file.blocks_with_failures(first) if status == "failed" else range(first, summary.blocks):
        block = file.block(number, load)
        indices = range(max(0, start - block.first), block.size)
        chosen = [index for index in indices if status is None or block.status(index) in wanted]
        yield from block_histories(file, block, chosen, visits=visits, load=load)


def block_histories(
    file: InstanceFile, block: Block, indices: Sequence[int], *, visits: bool = False, load: Load = inert.load
) -> list[RecordHistory]:
    if not indices:
        return []
    names = file.summary.step_names
    chunk = block.chunk()
    latest_inputs, _ = block.values(indices, entering=1)
    payloads, variables = block.values(indices)
    found = {
        index: RecordHistory(
            block.first + index,
            chunk.origin(index),
            chunk.columns,
            chunk.payload(index),
            latest_inputs[index],
            block.status(index),
            payloads[index],
            variables.get(index),
            step_errors(block, index, names),
        )
        for index in indices
    }
    if visits:
        _add_visits(block, found, names, load if file.summary.audit_payloads else None)
    return list(found.values())


def _add_visits(block: Block, found: dict[int, RecordHistory], names: list[str], load: Load | None) -> None:
    rows = [bytes([codes.SUCCESSFUL]) * block.size, *[bytes(block.size)] * (len(names) - 1)]
    passes = dict.fromkeys(found, 1)
    for body in map(block.decode, block.stored.bodies):
        for index in passes.keys() & body.cleared:
            passes[index] += 1
        errors = {(index, each[0]): StepError(names[each[0]], *each[1:]) for index, each in body.failures}
        after = {
            (index, step - 1): [payload]
            for step, patched, data in (body.patches if load else ())
            if load
            for index, payload in zip(patched, load(data)[0], strict=True)
        }
        for step, row, at, attempts, notes in body.visits:
            for index, record in found.items():
                outcome = row[index]
                if (
                    outcome == rows[step][index]
                    or outcome not in _OUTCOMES
                    or (step == 0 and index in body.cleared)
                ):
                    continue
                error = errors.get((index, step))
                record.visits.append(
                    Visit(
                        names[step],
                        _OUTCOMES[outcome],
                        attempts.get(index, 1) if outcome in _CALLED else 0,
                        error.at if error else at,
                        passes[index],
                        error,
                        notes.get(index),
                        after.get((index, step), []) if outcome == codes.SUCCESSFUL else [],
                    )
                )
            rows[step] = row
