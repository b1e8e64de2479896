"""Expands what is stored for a block into what happened to each of its records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.model.record import Origin, StepError
from hinny.store import entries as codes
from hinny.store import inert, selections
from hinny.store.block import Block
from hinny.store.log import InstanceLog
from hinny.store.values import Load

_OUTCOMES = {
    codes.SUCCESSFUL: "successful",
    codes.FAILED: "failed",
    codes.SKIPPED: "skipped",
    codes.TURNED_AWAY: "not_accepted",
    codes.ENDED: "filtered",
    codes.ALREADY_WRITTEN: "already_written",
    codes.SUPERSEDED: "superseded",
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
    #: These two are filled only on request. `mends` has (time, input) for each time that it was mended.
    visits: list[Visit] = field(default_factory=list)
    mends: list[tuple[float, Any]] = field(default_factory=list)
    #: With `visits`, for a job that hides fields: all that was ever stored of it, to learn their values from.
    versions: list[Any] = field(default_factory=list)


def step_errors(block: Block, position: int, names: Sequence[str]) -> list[StepError]:
    return [StepError(names[each[0]], *each[1:]) for each in block.failures.get(position, ())]


def histories(
    log: InstanceLog,
    status: str | None = None,
    *,
    start: int = 1,
    visits: bool = False,
    load: Load = inert.load,
) -> Iterator[RecordHistory]:
    """The records from number `start` on. "successful" takes in the filtered ones, as the counts do."""
    if not log.summary.is_loaded or not 1 <= start <= log.summary.loaded:
        return
    first = log.block_of(start)
    wanted = ("successful", "filtered") if status == "successful" else (status,)
    failing = (log.block(number, load) for number in log.blocks_with_failures(first))
    for block in failing if status == "failed" else log.each_block(load, first):
        positions = range(max(0, start - block.first), block.size)
        chosen = [position for position in positions if status is None or block.status(position) in wanted]
        yield from block_histories(log, block, chosen, visits=visits)


def block_histories(
    log: InstanceLog, block: Block, positions: Sequence[int], *, visits: bool = False
) -> list[RecordHistory]:
    if not positions:
        return []
    names, chunk, selection = log.summary.step_names, block.chunk(), selections.of(positions)
    inputs, latest = block.values(selection, entering=1).by_position(), block.values(selection)
    payloads = latest.by_position()
    found = {
        position: RecordHistory(
            block.first + position,
            chunk.origin(position),
            chunk.columns,
            chunk.payload(position),
            inputs[position],
            block.status(position),
            payloads[position],
            latest.vars.get(position),
            step_errors(block, position, names),
        )
        for position in positions
    }
    if visits:
        _add_visits(block, found, names, audited=log.summary.audit_payloads)
        for values in block.versions(selection) if log.summary.redact else ():
            for position, value in (*values.by_position().items(), *values.vars.items()):
                found[position].versions.append(value)
    return list(found.values())


def _add_visits(block: Block, found: dict[int, RecordHistory], names: list[str], *, audited: bool) -> None:
    outcomes = [bytes([codes.SUCCESSFUL]) * block.size, *[bytes(block.size)] * (len(names) - 1)]
    passes = dict.fromkeys(found, 1)
    for body, patches in map(block.decode, block.stored.bodies):
        for position in passes.keys() & body.cleared:
            passes[position] += 1
        errors = {(at, each[0]): StepError(names[each[0]], *each[1:]) for at, each in body.failures}
        entering = {
            (position, patch.step): payload
            for patch in patches
            if audited or patch.step == 1
            for position, payload in block.decode_patch(patch).by_position().items()
        }
        for position, record in found.items():
            before = record.mends[-1][1] if record.mends else record.input
            if (position, 1) in entering and repr(entering[position, 1]) != repr(before):
                record.mends.append((body.visits[0][2] if body.visits else 0.0, entering[position, 1]))
        for step, row, at, attempts, notes in body.visits:
            for position, record in found.items():
                outcome, error = row[position], errors.get((position, step))
                if outcome == outcomes[step][position] or outcome not in _OUTCOMES or not (step or error):
                    continue
                has_payload = outcome == codes.SUCCESSFUL and (position, step + 1) in entering
                record.visits.append(
                    Visit(
                        names[step],
                        _OUTCOMES[outcome],
                        attempts.get(position, 1) if outcome in _CALLED else 0,
                        error.at if error else at,
                        passes[position],
                        error,
                        notes.get(position),
                        [entering[position, step + 1]] if has_payload else [],
                    )
                )
            outcomes[step] = row
