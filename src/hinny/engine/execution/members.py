"""The records that an aggregator is given, and how its answer becomes a verdict on each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, overload

from hinny.engine.execution import copies
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.holders import Holders, of_group
from hinny.engine.execution.records import RecordFacts
from hinny.engine.execution.verdicts import Verdict
from hinny.model.errors import Misconfigured, Skip
from hinny.model.record import Record
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.selections import Selection
from hinny.store.values import Values

#: In place of an entry: the record has no outcome yet.
LATER = object()


@dataclass
class Part:
    """The members that lie in one block. It holds their values and not the block, which may wait on disk."""

    block: int
    #: The number of the block's first record.
    first: int
    values: Values
    #: The block's records that had failed before this step.
    failed: Selection

    @staticmethod
    def of(block: Block, values: Values) -> Part:
        return Part(block.number, block.first, values, block.failed)

    @cached_property
    def positions(self) -> list[int]:
        return selections.positions(self.values.selection)

    @cached_property
    def payloads(self) -> list[Any]:
        """The ones that the user's code gets, and may change."""
        return list(self.values.payloads)

    @cached_property
    def records(self) -> dict[int, Record]:
        """Those that have been built, by their place in the part."""
        return {}


class Records(Sequence[Record]):
    """Builds a `Record` only when it is looked at. It belongs to one attempt of one call."""

    def __init__(self, context: WorkerContext, step: int, parts: Sequence[Part], attempt: int) -> None:
        self._context, self._step, self._parts, self._attempt = context, step, parts, attempt
        self._starts = [0, *accumulate(len(part.values.payloads) for part in parts)]
        self._facts: RecordFacts | None = None

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, place: int) -> Record: ...
    @overload
    def __getitem__(self, place: slice) -> list[Record]: ...
    def __getitem__(self, place: int | slice) -> Record | list[Record]:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        which = bisect_right(self._starts, place := range(len(self))[place]) - 1
        part, own = self._parts[which], place - self._starts[which]
        if own not in part.records:
            if self._facts is None or self._facts.block.number != part.block:
                block, values = self._context.port.block(part.block), part.values
                self._facts = RecordFacts(self._context, block, self._step, values.selection, values.vars.get)
            part.records[own] = self._facts.record(
                part.positions[own], part.payloads[own], self._attempt
            ).whole()
        return part.records[own]


def holders(context: WorkerContext, parts: Sequence[Part]) -> Iterator[Any]:
    """An aggregator's message about one record may quote any member, as it is now or as it ever was."""
    for part in parts:
        stored = of_group(context.port.block(part.block), part.values.selection)
        changed = [(record.payload, record.vars) for record in part.records.values()]
        yield [*part.payloads, *changed, *stored]


def check_entries(result: Any, count: int) -> list[Any] | None:
    if result is None:
        return None
    if isinstance(result, list | tuple) and len(result) == count:
        # As in `raise`, an exception's class stands for an exception.
        return [each() if isinstance(each, type) and issubclass(each, Exception) else each for each in result]
    what = type(result).__name__ + (f" of {len(result)}" if isinstance(result, list | tuple) else "")
    raise Misconfigured(
        f"It returned {what} for a group of {count}. Return None, or a list with one entry for each record."
    )


def judge(
    context: WorkerContext, number: int, part: Part, entries: Sequence[Any] | None, known: Holders
) -> Verdict:
    """A function may have changed its payloads in place, so they are stored again. A sink's are not."""
    verdict, step = Verdict(part.block, part.first, number), context.steps[number]
    verdict.selection = part.values.selection
    if entries is None and step.sink:
        return verdict
    later = []
    for place, position in enumerate(part.positions):
        entry = entries[place] if entries else None
        if entry is LATER:
            later.append(position)
        elif isinstance(entry, BaseException) and not isinstance(entry, Skip):
            verdict.fail(context, position, entry, known)
        elif entry is not None or not step.sink:
            record = None if step.sink else part.records.get(place)
            payload = record.payload if record else part.payloads[place]
            variables = record.vars if record else part.values.vars.get(position)
            if isinstance(entry, Skip):
                verdict.end(position, context.describer.message(entry, known))
                if step.sink:
                    continue
            elif step.sink:
                variables = {**(context.new_vars() if variables is None else variables), step.name: entry}
            elif entry is not None:
                payload = entry
            verdict.keep(context, position, payload, variables)
    verdict.selection &= ~selections.of(later)
    if verdict.payloads:
        verdict.patch = copies.patch_of(number + 1, verdict.take_kept())[0]
    return verdict
