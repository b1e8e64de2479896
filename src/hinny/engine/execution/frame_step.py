"""Takes records of one block through a frame step: in one call, or in halves until bad rows stand alone."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from hinny import pickling
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.failures import Shared
from hinny.engine.execution.holders import Holders, of_group
from hinny.engine.execution.retries import ABANDONED, Caller, Deferred, Doubt, Failed
from hinny.engine.execution.verdicts import Verdict
from hinny.frames import FrameTable, frame_of, mask_of, pl
from hinny.model.errors import BadRecord, Misconfigured, Skip
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.selections import Selection
from hinny.store.values import Values

RECORD, ERROR = "_record", "_error"


class FrameCall(StepCall):
    def __init__(self, context: WorkerContext, number: int, block: Block, values: Values) -> None:
        super().__init__(context, number)
        self._block, self._values = block, values

    def bind(self) -> Callable[..., Any]:
        return partial(self._call, self.context.steps[self.number].function)

    def _call(self, function: Any, **resources: Any) -> Any:
        numbers = (
            mask_of(selections.flags(self._values.selection)).arg_true().cast(pl.Int64) + self._block.first
        )
        given = frame_of(self._values.payloads).with_columns(numbers.alias(RECORD))
        result = function.fn(given, **resources)
        return result.collect() if isinstance(result, pl.LazyFrame) else result

    def holders(self) -> list[Any]:
        return [[list(self._values.payloads), *of_group(self._block, self._values.selection)]]


class FrameRun:
    """It belongs to the thread that has the block, and takes what a `StepRun` does."""

    admitted: tuple[int, ...] = ()
    has_left_some = False

    def __init__(
        self,
        context: WorkerContext,
        block: Block,
        number: int,
        values: Values,
        checkpoint: Callable[[Verdict, bool], None],
        *,
        unsaved: bool,
    ) -> None:
        self._context, self._block, self._number, self._checkpoint = context, block, number, checkpoint
        self._caller, self._verdict = Caller.of(context, number), Verdict(block.number, block.first, number)
        self._vars = values.vars if unsaved else {at: pickling.keep(own) for at, own in values.vars.items()}
        payloads = values.payloads
        if unsaved and isinstance(payloads, list):
            payloads = list(map(pickling.copy_of, payloads))
        self._values = Values(values.selection, payloads)
        self._results: list[Values] = []
        self._doubt: Doubt | None = None

    def run(self, earlier: Doubt | None, *, blames: bool) -> tuple[Doubt | None, bool]:
        started, verdict = time.perf_counter(), self._verdict
        self._take(self._values, is_blamed=blames and earlier is not None and earlier.step == self._number)
        kept = Values.merged(self._results)
        verdict.kept = Values(
            kept.selection, kept.payloads, {at: own for at, own in self._vars.items() if kept.has(at)}
        )
        verdict.seconds = time.perf_counter() - started
        self._checkpoint(verdict, self._context.plan.saves_each_step)
        return self._doubt, False

    def _take(self, values: Values, *, is_blamed: bool, may_retry: bool = True) -> None:
        control, count = self._context.control, len(values.payloads)
        if control.halted or self._doubt:
            return
        call = FrameCall(self._context, self._number, self._block, values)
        call.is_blamed, call.may_retry = is_blamed, may_retry or count == 1
        result = self._caller.finish(self._caller.call_with_retries(call))
        if type(result) is Deferred:
            self._doubt = Doubt(self._number, call.shown(result.error))
        elif type(result) is Failed and isinstance(result.error, Skip):
            self._verdict.left_out |= values.selection
        elif type(result) is Failed and count > 1:
            half = selections.first(values.selection, count // 2)
            for some in (half, ~half):
                self._take(values.only(some), is_blamed=is_blamed, may_retry=False)
        elif type(result) is Failed:
            self._fail(selections.lowest(values.selection), result.error, call.holders)
        elif result is not ABANDONED:
            try:
                self._accept(self._checked(result), values.selection, call)
            except Misconfigured as error:
                control.interrupt(Misconfigured(f"At {call.step}: {error}"))

    def _fail(self, position: int, error: BaseException, holders: Holders) -> None:
        self._verdict.fail(self._context, position, error, holders)
        if position not in self._block.failures:
            self._context.control.count_failures(1)

    def _checked(self, frame: Any) -> pl.DataFrame:
        if not isinstance(frame, pl.DataFrame):
            raise Misconfigured(f"A frame step returns a Polars DataFrame, not {type(frame).__name__}.")
        if RECORD not in frame.columns or not set(frame.columns) - {RECORD, ERROR}:
            raise Misconfigured(
                f"Its frame must keep the column {RECORD}, which ties a row to its record, and another."
            )
        if pl.Object in frame.dtypes:
            raise Misconfigured("Its frame has a column of Python objects, which cannot be stored.")
        if ERROR in frame.columns and frame[ERROR].dtype not in (pl.String, pl.Null):
            raise Misconfigured(
                f"The column {ERROR} holds text for a row that fails, and null for the others."
            )
        return frame if frame[RECORD].is_sorted() else frame.sort(RECORD)

    def _selection(self, numbers: pl.Series, given: Selection) -> Selection:
        """Raises unless each is the number of another of the given records."""
        size, positions = self._block.size, numbers.cast(pl.Int64, strict=False) - self._block.first
        if not positions.null_count() and positions.is_between(0, size - 1).all():
            flags = pl.zeros(size, pl.UInt8, eager=True).scatter(positions, 1)
            selection = selections.from_flags(bytes(flags.to_list()))
            if selection.bit_count() == len(numbers) and not selection & ~given:
                return selection
        raise Misconfigured(
            f"Each row must keep its own {RECORD}, so a join or an explode may not repeat a row, nor add "
            "one. For several rows from one record, give the sink rows=."
        )

    def _accept(self, frame: pl.DataFrame, given: Selection, call: FrameCall) -> None:
        returned = good = self._selection(frame[RECORD], given)
        self._verdict.left_out |= given & ~returned
        if ERROR in frame.columns:
            is_bad = frame[ERROR].cast(pl.String).fill_null("") != ""
            bad, frame = frame.filter(is_bad), frame.filter(~is_bad).drop(ERROR)
            holders = Shared(call.holders)
            for number, message in zip(bad[RECORD], bad[ERROR], strict=True):
                self._fail(number - self._block.first, BadRecord(message), holders)
            good &= ~selections.of(self._verdict.failed)
        if good:
            self._results.append(Values(good, FrameTable(frame.drop(RECORD))))
