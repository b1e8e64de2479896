"""The records that an aggregator is given, and the verdict on each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, overload

from hinny.engine.failures import message_of
from hinny.engine.snapshots import Snapshot
from hinny.engine.workshop import Workshop
from hinny.model.errors import Misconfigured, Skip
from hinny.model.record import Record
from hinny.model.source import Chunk
from hinny.store.block import SUCCESSFUL, Block, Failure, Patch, Values


@dataclass(slots=True)
class Part:
    """The members that lie in one block. It holds their values and not the block, which may wait on disk."""

    block: int
    #: The number of the block's first record.
    first: int
    indices: list[int]
    payloads: list[Any]
    vars: dict[int, dict[str, Any]]
    #: The block's records that had failed before this step.
    failed: Collection[int]

    @staticmethod
    def of(block: Block, indices: list[int], live: Values) -> Part:
        payloads, variables = live
        chosen = {index: variables[index] for index in indices if index in variables} if variables else {}
        return Part(
            block.number,
            block.first,
            indices,
            [*map(payloads.__getitem__, indices)],
            chosen,
            {*block.failures} if block.failures else (),
        )

    def narrowed(self, places: Sequence[int]) -> Part:
        indices, payloads = [self.indices[n] for n in places], [self.payloads[n] for n in places]
        return Part(self.block, self.first, indices, payloads, self.vars, self.failed)


def choose(parts: list[Part], places: Collection[int]) -> list[Part]:
    """The members at these places, which count through all the parts."""
    chosen, start = [], 0
    for part in parts:
        if own := [n for n in range(len(part.indices)) if start + n in places]:
            chosen.append(part.narrowed(own))
        start += len(part.indices)
    return chosen


class Records(Sequence[Record]):
    """Builds a `Record` only when it is looked at."""

    def __init__(self, shop: Workshop, step: int, parts: list[Part], attempt: int) -> None:
        self._shop, self._step, self._parts, self._attempt = shop, step, parts, attempt
        self._starts = [0, *accumulate(len(part.indices) for part in parts)]
        self._opened: tuple[Part, Block, Chunk, dict[int, Any]] | None = None
        self.built: dict[int, Record] = {}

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
        place = range(len(self))[place]
        if place not in self.built:
            self.built[place] = self._build(place)
        return self.built[place]

    def _build(self, place: int) -> Record:
        which = bisect_right(self._starts, place) - 1
        part, own = self._parts[which], place - self._starts[which]
        if self._opened is None or self._opened[0] is not part:
            assert self._shop.file
            block = self._shop.file.block(part.block)
            self._opened = part, block, block.chunk(), block.values(part.indices, entering=1)[0]
        _, block, chunk, inputs = self._opened
        index = part.indices[own]
        record = self._shop.record(
            block, chunk, index, self._step, part.payloads[own], inputs[index], part.vars.get(index)
        )
        record.attempt = self._attempt
        return record

    def keep_changes(self) -> None:
        """Moves what the function did to its records' payloads and vars into the parts."""
        for place, record in self.built.items():
            which = bisect_right(self._starts, place) - 1
            part = self._parts[which]
            own = place - self._starts[which]
            index = part.indices[own]
            part.payloads[own], part.vars[index] = record.payload, record.vars
            if self._shop.are_initial(record.vars):
                del part.vars[index]


@dataclass(slots=True)
class Verdict:
    """What an aggregator made of a part."""

    block: int
    succeeded: list[int]
    ended: dict[int, str] = field(default_factory=dict)
    failed: list[tuple[int, Failure, str]] = field(default_factory=list)
    patch: Patch | None = None
    newly_failed: int = 0
    attempts: int = 1
    seconds: float = 0.0

    def apply(self, block: Block, step: int) -> None:
        block.set(step, self.succeeded, SUCCESSFUL)
        for index in self.ended:
            block.end(step, index)
        for index, failure, example in self.failed:
            block.fail(index, failure, example)
        if self.patch:
            block.patch(self.patch)
            block.live = None
        attempts = {}
        if self.attempts > 1:
            members = [*self.succeeded, *self.ended, *(index for index, _, _ in self.failed)]
            attempts = dict.fromkeys(members, self.attempts)
        block.visited(step, self.seconds, attempts, {index: why for index, why in self.ended.items() if why})


def check_entries(result: Any, count: int) -> Sequence[Any] | None:
    if result is None:
        return None
    if isinstance(result, list | tuple) and len(result) == count:
        # As in `raise`, an exception's class stands for an exception.
        return [each() if isinstance(each, type) and issubclass(each, Exception) else each for each in result]
    what = (
        f"{type(result).__name__} of {len(result)}"
        if isinstance(result, list | tuple)
        else type(result).__name__
    )
    raise Misconfigured(
        f"It returned {what} for a group of {count}. Return None, or a list with one entry for each record."
    )


def judge(
    shop: Workshop, number: int, part: Part, entries: Sequence[Any] | None, *, changed: bool
) -> Verdict:
    """`changed` says that the part's values may have been changed in place, and so must be stored."""
    verdict = Verdict(part.block, part.indices)
    if entries is None and not changed:
        return verdict
    step = shop.plan.step(number)
    payloads, variables = dict(zip(part.indices, part.payloads, strict=True)), part.vars
    errors: dict[int, BaseException] = {}
    for index, entry in zip(part.indices, entries or (), strict=False):
        if entry is None:
            continue
        if isinstance(entry, Skip):
            verdict.ended[index] = message_of(entry)
        elif isinstance(entry, BaseException):
            errors[index] = entry
        elif step.sink:
            variables[index] = {**variables.get(index, shop.new_vars()), step.name: entry}
            changed = True
        else:
            payloads[index], changed = entry, True
    if changed and (kept := [index for index in part.indices if index not in errors]):
        snapshot = Snapshot(number + 1, kept, (payloads, variables), encode=True)
        errors.update(snapshot.unstorable)
        verdict.patch = snapshot.patch()
    for index, error in errors.items():
        holders = [payloads[index], variables.get(index)]
        described = shop.describer.describe(error, number, step.name, part.first + index, holders.copy)
        verdict.failed.append((index, *described))
        verdict.ended.pop(index, None)
        verdict.newly_failed += index not in part.failed
    if errors or verdict.ended:
        verdict.succeeded = [i for i in part.indices if i not in errors and i not in verdict.ended]
    return verdict
