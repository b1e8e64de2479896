"""Runs a streaming aggregator: once, over all its records, in input order and constant memory."""

from __future__ import annotations

import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import Any

from hinny.engine.execution import members
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import Halted
from hinny.engine.execution.failures import Shared
from hinny.engine.execution.holders import Holders
from hinny.engine.execution.members import Part, Records
from hinny.engine.execution.retries import ABANDONED, Caller, Failed
from hinny.engine.execution.stage import ENDED_DURING_THE_CALL
from hinny.engine.execution.verdicts import Verdict
from hinny.model import tables
from hinny.model.call import Group
from hinny.model.errors import Misconfigured, OutcomeUnknown, Skip
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import CARRIED, SUCCESSFUL, UNVISITED, WAITING, among
from hinny.store.selections import Selection
from hinny.store.values import Values

_SPOOL_BYTES = 1_000_000
_BYTES_IN_A_WRITE = 1_000_000
_WAITING_OR_TAKEN_BEFORE = among(WAITING, SUCCESSFUL, CARRIED)


class Stream(StepCall):
    """It runs on a thread of its step. Then the coordinator stores its `verdicts`, as one commit.

    Until then, what it learns of each block waits in a temporary file.
    """

    is_alone = True

    def __init__(self, context: WorkerContext, number: int, scratch: str | None) -> None:
        super().__init__(context, number)
        self._definition, self._state = step, state = context.steps[number], context.state(number)
        #: What must not be repeated gets only the records that it has not had.
        self._only_new = step.at_most_once or (step.sink is None and state.uses_receipts)
        self._group = self.new_group(state.stream_id or os.urandom(12).hex(), bool(state.stream_id))
        self.spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=scratch)  # noqa: SIM115
        #: Where each block's verdict lies in the spool.
        self._offsets: dict[int, int] = {}
        #: For a function's two iterators, the part that each is in, and how many records it has given.
        self._parts: dict[str, Part] = {}
        self._given = {"payloads": 0, "records": 0}
        self._result: Any = ABANDONED
        self._seconds = 0.0
        #: Whether all its records have an outcome. A sink's refusals may exceed the limit first.
        self.is_done = True

    @property
    def group(self) -> Group:
        return self._group

    def holders(self) -> Iterator[Any]:
        yield from self.in_hand()[1]()
        for block in self.context.port.each_block():
            yield from members.holders(self.context, [self._part(block, selections.between(0, block.size))])

    def in_hand(self) -> tuple[object, Holders]:
        parts = list(self._parts.values())
        return [part.block for part in parts], partial(members.holders, self.context, parts)

    def store_mark(self, marked: bool) -> None:
        self.context.port.change(self.number, stream_id=self._group.id, stream_marked=marked)

    def restore(self) -> None:
        self._group, self._offsets, self._parts = self.new_group(self._group.id, True), {}, {}
        self._given = dict.fromkeys(self._given, 0)

    def run(self) -> None:
        caller, started = Caller.of(self.context, self.number), time.perf_counter()
        if self._state.stream_marked:
            self._result = Failed(OutcomeUnknown(ENDED_DURING_THE_CALL))
        else:
            self.store_mark(False)
            self._result = caller.finish(caller.call_with_retries(self))
        self._seconds = time.perf_counter() - started

    # Calling

    def bind(self) -> Callable[..., Any]:
        if (function := self._definition.function) is None:
            return self._feed_sink
        given = {"records": self._items("records")} if function.takes_record else {}
        return partial(function.fn, self._items("payloads"), **given)

    def _blocks(self) -> Iterator[tuple[Block, Selection]]:
        for block in self.context.port.each_block():
            if records := block.having(self.number, WAITING if self._only_new else _WAITING_OR_TAKEN_BEFORE):
                yield block, records

    def _blocks_to_send(self) -> Iterator[tuple[Block, Selection]]:
        for each in self._blocks():
            if self.context.control.halted and not self.is_marked:
                raise Halted
            # Once it has had a record, an at-most-once stream cannot start over.
            self.sent += self._definition.at_most_once
            yield each

    def _items(self, kind: str) -> Iterator[Any]:
        """The two iterators share a block's values, so that a change made through either counts."""
        for block, records in self._blocks_to_send():
            shared = [part for part in self._parts.values() if part.block == block.number]
            part = self._parts[kind] = shared[0] if shared else self._part(block, records)
            for item in (
                part.payloads
                if kind == "payloads"
                else Records(self.context, self.number, [part], self.attempt)
            ):
                self._given[kind] += 1
                yield item
            self._leave(kind)

    def _leave(self, kind: str) -> None:
        part = self._parts.pop(kind)
        if not any(part is other for other in self._parts.values()):
            self._put(self._judge(part, None, tuple))

    def _part(self, block: Block, records: Selection) -> Part:
        """With the changes that the function has made so far."""
        values = block.values(records, entering=self.number)
        if (verdict := self._get(block.number)) and verdict.patch:
            changed = block.decode_patch(verdict.patch)
            values = Values.merged([values.only(~changed.selection), changed])
        return Part.of(block, values)

    def _judge(self, part: Part, entries: list[Any] | None, known: Holders) -> Verdict:
        return members.judge(self.context, self.number, part, entries, known)

    def _feed_sink(self) -> None:
        context, number = self.context, self.number
        written, refused = 0, 0
        with context.sink(number) as sink:
            for parts in self._batches():
                payloads: Any = tables.join([part.values.payloads for part in parts])
                payloads = payloads if sink.takes_tables else list(payloads)
                answer = sink.write(payloads, Records(context, number, parts, self.attempt))
                entries = members.check_entries(answer, len(payloads))
                errors = [
                    it for it in entries or () if isinstance(it, BaseException) and not isinstance(it, Skip)
                ]
                written += len(payloads) - len(errors)
                refused += len(errors)
                each, known = iter(entries or ()), Shared(partial(members.holders, context, parts))
                for part in parts if entries else ():
                    self._put(self._judge(part, list(islice(each, len(part.positions))), known))
        # Yesterday's output is worth more than none, or than one that the limit cuts short.
        has_failures = refused or context.port.summary.failed
        is_guarded = self._state.replaces and self._definition.accept_policy == "no_failures"
        self.is_done = not is_guarded or refused <= context.control.allowance
        if is_guarded and ((has_failures and not written) or not self.is_done):
            context.resources.abort_sink(number)
        else:
            if self._state.replaces:
                # Stored first, or after a crash an older instance could put its own in place of this.
                context.port.change(number, has_replaced=True)
            context.resources.commit_sink(number)

    def _batches(self) -> Iterator[list[Part]]:
        parts, count, weight = list[Part](), 0, 0
        for block, records in self._blocks_to_send():
            parts.append(Part.of(block, block.values(records, entering=self.number)))
            count, weight = count + records.bit_count(), weight + block.weight
            if count >= self._definition.size or weight >= _BYTES_IN_A_WRITE:
                yield parts
                parts, count, weight = [], 0, 0
        if parts:
            yield parts

    def _put(self, verdict: Verdict) -> None:
        self._offsets[verdict.block] = self.spool.seek(0, os.SEEK_END)
        pickle.dump(verdict, self.spool)

    def _get(self, block: int) -> Verdict | None:
        if block not in self._offsets:
            return None
        self.spool.seek(self._offsets[block])
        verdict: Verdict = pickle.load(self.spool)
        return verdict

    # Storing

    def verdicts(self) -> Iterator[tuple[Block, Verdict]] | None:
        """None if the run was halted first. Raises `Misconfigured` if no record is at fault."""
        result, entries = self._result, None
        if result is ABANDONED:
            return None
        if type(result) is Failed:
            if self._definition.sink and not isinstance(result.error, OutcomeUnknown):
                raise Misconfigured(f"At {self.step}: {self.shown(result.error)}")
            # It is masked now, while the function's changes to its records are still known.
            self.context.describer.message(result.error, known := Shared(self.holders, for_one_error=True))
            self.restore()
            return self._verdicts(repeat(result.error), known)
        if self._definition.function:
            for kind in list(self._parts):
                self._leave(kind)
            total = sum(records.bit_count() for _, records in self._blocks())
            given = max(self._given.values())
            try:
                entries = members.check_entries(result, total)
            except Misconfigured as error:
                raise Misconfigured(f"At {self.step}: {error}") from None
            if given < total and self.context.control.halted:
                return None
            if given < total:
                raise Misconfigured(
                    f"At {self.step}: It returned after {given:,} of its {total:,} records, so the others "
                    "would pass as done unseen. Read them all, or choose some with accept=."
                )
        return self._verdicts(None if entries is None else iter(entries), Shared(self.holders))

    def _verdicts(self, entries: Iterator[Any] | None, known: Holders) -> Iterator[tuple[Block, Verdict]]:
        """Records that an earlier pass took through the step keep their outcome and their later values."""
        number, seconds = self.number, self._seconds
        for block, records in self._blocks():
            waiting, verdict = block.having(number, WAITING), self._get(block.number)
            if entries:
                own = [next(entries) for _ in range(records.bit_count())]
                earlier, verdict = verdict, self._judge(self._part(block, records), own, known)
                verdict.failed |= earlier.failed if earlier else {}
            if not waiting:
                continue
            verdict = verdict or Verdict(block.number, block.first, number)
            verdict.selection = waiting if self.is_done else 0
            if verdict.ended or verdict.failed:
                wanted = set(selections.positions(waiting))
                verdict.ended = {at: why for at, why in verdict.ended.items() if at in wanted}
                verdict.failed = {at: failure for at, failure in verdict.failed.items() if at in wanted}
            # So do the values of those that overtook it at the limit.
            moving = verdict.selection & (
                block.having(number + 1, UNVISITED) if number + 1 < len(block.outcomes) else -1
            )
            if verdict.patch and verdict.patch.selection & ~moving:
                kept = block.decode_patch(verdict.patch).only(moving)
                verdict.patch = verdict.patch._replace(selection=kept.selection, data=kept.encode())
            if self.attempt > 1:
                verdict.attempts = dict.fromkeys(selections.positions(waiting), self.attempt)
            verdict.seconds, seconds = seconds, 0.0
            yield block, verdict
