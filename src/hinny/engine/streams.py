"""Runs a streaming aggregator: once, over all its records, in input order and constant memory."""

from __future__ import annotations

import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, repeat
from typing import Any

from hinny.engine.calls import ABANDONED, Caller, Failed, Halt, StepCall
from hinny.engine.control import Control
from hinny.engine.desk import Desk
from hinny.engine.members import Part, Records, Verdict, check_entries, judge
from hinny.model.call import Group
from hinny.model.errors import Misconfigured, OutcomeUnknown
from hinny.model.record import Record
from hinny.store import values
from hinny.store.block import SUCCESSFUL, WAITING, Block, Values
from hinny.store.instance import InstanceFile

_SPOOL_BYTES = 1_000_000


def make_due(file: InstanceFile, step: int) -> None:
    """After a retry, a file must be written again even if it only loses records."""
    file.set_note(f"stream {step}", {**file.note(f"stream {step}", {}), "done": False})


def is_half_sent(desk: Desk, step: int) -> bool:
    """Whether it was begun under receipts, so that it must be finished with the same members."""
    return "id" in desk.file.note(f"stream {step}", {}) and desk.shop.uses_receipts(step)


def run_stream(desk: Desk, control: Control, step: int, *, early: bool) -> None:
    """`early` runs it although records are still pending, for the dead letters at the limit."""
    note = desk.file.note(f"stream {step}", {})
    waiting = early or any(position == 2 * step + 1 for _, position, _ in desk.file.progress())
    if waiting or not note.get("done"):
        desk.call(step, 1, Stream(desk, control, step, note).run, control)


class Stream(StepCall):
    """Verdicts wait in a temporary file until the output is published, and are then stored as one commit."""

    def __init__(self, desk: Desk, control: Control, number: int, note: dict[str, Any]) -> None:
        self.shop, self._desk, self._control, self._number, self._note = (
            desk.shop,
            desk,
            control,
            number,
            note,
        )
        self._definition = step = desk.plan.step(number)
        self.step = step.name
        #: What must not be repeated gets only the records that it has not had.
        self._only_new = step.at_most_once or (step.sink is None and desk.shop.uses_receipts(number))
        self._group = desk.shop.group(number, note.get("id") or os.urandom(12).hex(), "id" in note)
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(desk.file.path.parent))  # noqa: SIM115
        self._cut_short = False

    @property
    def group(self) -> Group:
        return self._group

    def store_mark(self, marked: bool) -> None:
        self._desk.file.set_note(f"stream {self._number}", {"id": self._group.id, "marked": marked})
        self._desk.file.commit()

    def restore(self) -> None:
        self._group = self.shop.group(self._number, self._group.id, True)
        self._spool.seek(0)
        self._spool.truncate()

    def run(self) -> None:
        caller, started = Caller.of(self.shop, self._number), time.perf_counter()
        with self._spool:
            if self._note.get("marked"):
                result: Any = Failed(
                    OutcomeUnknown("The run ended during this call, which may have happened.")
                )
            else:
                self.store_mark(False)
                result = caller.finish(caller.persist(self, self._control))
            if result is ABANDONED or self._cut_short:
                return
            try:
                self._store(self._verdicts(result), time.perf_counter() - started)
            except Misconfigured as error:
                raise Misconfigured(f"At {self.step}: {error}") from error

    # Calling

    def bind(self) -> Callable[..., Any]:
        function = self._definition.function
        if function is None:
            return self._feed_sink
        if function.takes_record:
            return partial(function.fn, self._payloads(), records=self._records())
        return partial(function.fn, self._payloads())

    def _blocks(self) -> Iterator[tuple[Block, list[int]]]:
        file, number = self._desk.file, self._number
        for block in map(file.block, range(file.summary.blocks)):
            indices = block.having(number, WAITING)
            if not self._only_new and (earlier := block.having(number, SUCCESSFUL)):
                indices = sorted(indices + earlier)
            if indices:
                yield block, indices

    def _parts(self) -> Iterator[Part]:
        for block, indices in self._blocks():
            if self._control.ending and not self.is_marked:
                self._cut_short = True
                raise Halt
            # Once it has had a record, an at-most-once stream cannot start over.
            self.sent += self._definition.at_most_once
            yield Part.of(block, indices, block.values(indices, entering=self._number))

    def _payloads(self) -> Iterator[Any]:
        for part in self._parts():
            yield from part.payloads
            pickle.dump(judge(self.shop, self._number, part, None, changed=True), self._spool)

    def _records(self) -> Iterator[Record]:
        for part in self._parts():
            yield from Records(self.shop, self._number, [part], self.attempt)

    def _feed_sink(self) -> None:
        number = self._number
        with self.shop.sink(number) as sink:
            for part in self._parts():
                answer = sink.write(part.payloads, Records(self.shop, number, [part], self.attempt))
                if (entries := check_entries(answer, len(part.indices))) is not None:
                    pickle.dump(judge(self.shop, number, part, entries, changed=False), self._spool)
        self.shop.resources.commit_sink(number)

    # Storing

    def _spooled(self) -> Iterator[Verdict]:
        self._spool.seek(0)
        with suppress(EOFError):
            while True:
                yield pickle.load(self._spool)

    def _entries(self, result: Any) -> Iterator[Any] | None:
        if type(result) is Failed:
            if self._definition.sink and not isinstance(result.error, OutcomeUnknown):
                # No record is at fault when the output as a whole cannot be made.
                raise Misconfigured(f"{type(result.error).__name__}: {result.error}")
            self.restore()
            return repeat(result.error)
        if result is None:
            return None
        return iter(check_entries(result, sum(len(indices) for _, indices in self._blocks())) or ())

    def _verdicts(self, result: Any) -> Iterator[tuple[Block, Verdict]]:
        entries = self._entries(result)
        spooled = self._spooled()
        ahead = next(spooled, None)
        for block, indices in self._blocks():
            verdict = Verdict(block.number, indices)
            if ahead and ahead.block == block.number:
                verdict, ahead = ahead, next(spooled, None)
            if entries:
                part = Part.of(block, indices, self._values(block, indices, verdict))
                own = list(islice(entries, len(indices)))
                verdict = judge(self.shop, self._number, part, own, changed=verdict.patch is not None)
            yield block, verdict

    def _values(self, block: Block, indices: Sequence[int], verdict: Verdict) -> Values:
        payloads, variables = block.values(indices, entering=self._number)
        if verdict.patch:
            payloads.update(zip(verdict.patch[1], values.load(verdict.patch[2])[0], strict=True))
        return payloads, variables

    def _store(self, verdicts: Iterator[tuple[Block, Verdict]], seconds: float) -> None:
        file, failures = self._desk.file, 0
        with file.lock:
            for block, verdict in verdicts:
                if waiting := set(block.having(self._number, WAITING)):
                    _narrow(verdict, waiting, block.rows[self._number + 1 :][:1])
                    verdict.attempts, verdict.seconds, seconds = self.attempt, seconds, 0.0
                    before = len(block.failures)
                    verdict.apply(block, self._number)
                    failures += len(block.failures) - before
                    file.add_entry(block.entry())
            file.set_note(f"stream {self._number}", {"done": True})
            self._control.count_failures(failures)
            self._desk.commit(self._control)


def _narrow(verdict: Verdict, waiting: set[int], next_row: list[bytearray]) -> None:
    """Records that an earlier pass took through the step keep their outcome and their later values."""
    verdict.ended = {index: reason for index, reason in verdict.ended.items() if index in waiting}
    verdict.failed = [failure for failure in verdict.failed if failure[0] in waiting]
    # So do the values of those that overtook it at the limit.
    waiting = {index for index in waiting if not any(row[index] for row in next_row)}
    if verdict.patch and not waiting.issuperset(verdict.patch[1]):
        step, indices, data = verdict.patch
        payloads, variables = values.load(data)
        kept = {index: payload for index, payload in zip(indices, payloads, strict=True) if index in waiting}
        verdict.patch = step, list(kept), values.dump((list(kept.values()), variables))
