"""Sets failed records back for another pass, and takes back the dead letters of those that then succeed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from hinny.engine.calls import Caller, Failed, StepCall
from hinny.engine.control import Control, as_sentence
from hinny.engine.desk import Desk
from hinny.engine.members import Part, Records
from hinny.engine.snapshots import Snapshot
from hinny.engine.streams import make_due
from hinny.model.errors import Misconfigured, OutcomeUnknown
from hinny.store.block import ALREADY_WRITTEN, SUCCESSFUL, UNVISITED, Block, Values


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """Which failed records go through again, and from where."""

    from_start: bool = False
    #: (record number, new input) in rising order. Only these records are retried, each from the first step.
    mended: Iterable[tuple[int, Any]] | None = None
    #: Also those whose call may or may not have happened.
    unknown: bool = False


def rewind(desk: Desk, how: Rewind, before_first: Callable[[], None]) -> int:
    """Returns how many records were set back. The caller's next commit stores all of them, or none."""
    file, steps = desk.file, desk.plan.steps
    unrepeatable = {
        number
        for number, step in enumerate(steps, 1)
        if step.at_most_once
        or (step.sink and step.kind != "streaming" and not step.sink.withdraws)
        or (step.aggregates and not step.sink and desk.shop.uses_receipts(number))
    }
    count, earliest, touched = 0, len(steps), set(file.note("to withdraw", []))
    try:
        for number, mended in _blocks(desk, how):
            block = file.block(number)
            if starts := _starts(block, how, mended):
                if not count:
                    before_first()
                _set_back(desk, block, starts, mended or {}, unrepeatable)
                file.add_entry(block.entry())
                count, earliest = count + len(starts), min(earliest, *starts.values())
                touched.add(number)
    finally:
        # Also after an error, since the commit that interrupts the instance stores those set back so far.
        if count:
            file.summary.passes += 1
            for number, step in enumerate(steps, 1):
                if step.kind == "streaming" and number >= earliest and number not in unrepeatable:
                    make_due(file, number)
            if any(step.sink and step.sink.withdraws for step in steps):
                file.set_note("to withdraw", sorted(touched))
    return count


def _blocks(desk: Desk, how: Rewind) -> Iterator[tuple[int, dict[int, Any] | None]]:
    if how.mended is None:
        return ((number, None) for number in desk.file.blocks_with_failures())
    by_block = groupby(how.mended, key=lambda pair: desk.file.block_of(pair[0]))
    return ((number, dict(pairs)) for number, pairs in by_block)


def _starts(block: Block, how: Rewind, mended: dict[int, Any] | None) -> dict[int, int]:
    """The step at which each of the block's retried records starts again."""
    starts = {}
    for index, [(step, error_type, *_), *_] in sorted(block.failures.items()):
        if error_type == OutcomeUnknown.__name__ and not how.unknown:
            continue
        if mended is not None:
            if block.first + index in mended:
                starts[index] = 1
        elif step:  # A row that could not be parsed has nothing to try until it is mended.
            starts[index] = 1 if how.from_start else step
    return starts


def _set_back(
    desk: Desk, block: Block, starts: dict[int, int], mended: dict[int, Any], unrepeatable: set[int]
) -> None:
    latest_vars = block.values(list(starts))[1]
    for start in sorted(set(starts.values())):
        indices = [index for index, step in starts.items() if step == start]
        live: Values = block.values(indices, entering=start)
        for index in indices:
            live[0][index] = mended.get(block.first + index, live[0][index])
            block.clear_failures(index)
            block.rows[0][index] = SUCCESSFUL
            for step in range(start, len(block.rows)):
                if step in unrepeatable and block.rows[step][index] in (SUCCESSFUL, ALREADY_WRITTEN):
                    block.note_written(step, index)
                    # What the target answered, such as a new id, will not be answered again.
                    if (name := desk.shop.names[step]) in latest_vars.get(index, ()):
                        live[1].setdefault(index, desk.shop.new_vars())[name] = latest_vars[index][name]
                block.rows[step][index] = UNVISITED
        snapshot = Snapshot(start, indices, live, encode=True)
        for error in snapshot.unstorable.values():
            raise Misconfigured(str(error))
        block.patch(snapshot.patch())


def withdraw(desk: Desk, control: Control) -> None:
    """Runs once nothing is pending."""
    if not (numbers := desk.file.note("to withdraw")):
        return
    for number, step in enumerate(desk.plan.steps, 1):
        if step.sink and step.sink.withdraws:
            width = Caller.of(desk.shop, number).width
            desk.call(number, width, partial(_withdraw_from, desk, control, number, numbers), control)
    if not control.ending:
        desk.file.set_note("to withdraw", [])


class _Withdrawal(StepCall):
    def __init__(self, desk: Desk, number: int, part: Part) -> None:
        self.shop, self.step, self._number, self._part = desk.shop, desk.shop.names[number], number, part

    def store_mark(self, marked: bool) -> None:
        """A withdrawal may be repeated."""

    def bind(self) -> Callable[..., Any]:
        return self._withdraw

    def _withdraw(self) -> None:
        with self.shop.sink(self._number) as sink:
            sink.withdraw(Records(self.shop, self._number, [self._part], 1))


def _withdraw_from(desk: Desk, control: Control, step: int, numbers: list[int]) -> None:
    caller = Caller.of(desk.shop, step)
    for block in map(desk.file.block, numbers):
        retried = {index for body in block.stored.bodies for index in block.decode(body).cleared}
        indices = sorted(index for index in retried if index not in block.failures)
        if indices and not control.ending:
            call = _Withdrawal(desk, step, Part.of(block, indices, block.values(indices)))
            if isinstance(result := caller.finish(caller.persist(call, control)), Failed):
                raise Misconfigured(f"At {call.step}: a row cannot be withdrawn. {as_sentence(result.error)}")
