"""The one routine that takes a block through a stage, in whichever process it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from hinny.engine.execution import copies
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.retries import Doubt
from hinny.engine.execution.step import StepRun
from hinny.engine.execution.verdicts import Verdict
from hinny.model.errors import OutcomeUnknown
from hinny.model.step import Step
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import ALREADY_WRITTEN, MARKED, RESOLVED, SKIPPED, UNVISITED, WAITING
from hinny.store.selections import Selection
from hinny.store.values import Values

if TYPE_CHECKING:
    from hinny.engine.execution.frame_step import FrameRun

ENDED_DURING_THE_CALL = "The run ended during this call, which may or may not have happened."


class Scope(NamedTuple):
    """Which records move: only the failed ones, as at the limit, or those with these numbers."""

    failed_only: bool = False
    records: range | None = None

    def of(self, block: Block) -> Selection:
        numbered = -1 if self.records is None else block.numbered(self.records)
        return numbered & block.failed if self.failed_only else numbered


class Task(NamedTuple):
    """Steps `first` to `last`. If the last is an aggregator, its records are only admitted to it."""

    first: int
    last: int
    scope: Scope = Scope()
    #: What the last task on this block left in doubt, and whether those records now fail on such an error.
    doubt: Doubt | None = None
    blames: bool = False


def lane(context: WorkerContext, task: Task) -> int:
    """A step with its own concurrency has threads of its own. The others share lane 0."""
    step = context.steps[task.first]
    return task.first if step.concurrency and not step.aggregates else 0


def lane_width(context: WorkerContext, task: Task, workers: int) -> int:
    """How many blocks each of so many processes has open at once in the task's lane."""
    plan, concurrency = context.plan, context.steps[task.first].concurrency
    if not lane(context, task) or concurrency is None:
        return -(-plan.max_concurrency // workers)
    width = max(1, concurrency // workers)
    # Enough to fill the step's slots, also when a block has few records for it.
    return 1 if width == 1 else min(width, 32) + -(-width // context.port.summary.block_size) + 1


def fail_records(
    context: WorkerContext, block: Block, step: int, records: Selection, error: Exception
) -> None:
    """Fails records that are not called."""
    verdict = Verdict(block.number, block.first, step)
    for position in selections.positions(records):
        verdict.fail(context, position, error, list)
    context.control.count_failures((records & ~block.failed).bit_count())
    verdict.apply(block)


def _run_of(step: Step) -> type[StepRun | FrameRun]:
    if not step.frame:
        return StepRun
    from hinny.engine.execution.frame_step import FrameRun

    return FrameRun


class StageRun:
    """One block in one task. It belongs to the thread that has the block."""

    def __init__(self, context: WorkerContext, block: Block, task: Task) -> None:
        self._context, self._block, self._task = context, block, task
        #: The results of the last step, which are saved only if they do not go straight into the next.
        self._unsaved, self._entering = Values(), 0

    def run(self) -> Doubt | None:
        """The caller takes the block's entry. A doubt ends the task early."""
        doubt = None
        for number in range(self._task.first, self._task.last + 1):
            if doubt := self._take_through(number):
                break
        self._save()
        return doubt

    def _take_through(self, number: int) -> Doubt | None:
        context, block, step = self._context, self._block, self._context.steps[number]
        if MARKED in block.outcomes[number]:
            fail_records(
                context, block, number, block.having(number, MARKED), OutcomeUnknown(ENDED_DURING_THE_CALL)
            )
        doubt: Doubt | None = self._task.doubt
        blames = self._task.blames
        while due := self._due(number):
            if step.aggregates and not step.accept:
                self._admit(number, due)
                break
            if due & ~self._unsaved.selection or step.aggregates:
                self._save()
            if unsaved := bool(self._unsaved.selection):
                values = self._unsaved.only(due)
            else:
                values = block.values(due) if step.aggregates else block.take_values(due)
            run = _run_of(step)(context, block, number, values, self._checkpoint, unsaved=unsaved)
            doubt, blames = run.run(doubt, blames=blames)
            self._admit(number, selections.of(run.admitted))
            if context.control.halted or not (doubt or run.has_left_some):
                break
            if doubt and not blames:
                return doubt
        return None

    def _due(self, number: int) -> Selection:
        """Applies the accept policy, and returns the records that it lets in."""
        block, scope, step = self._block, self._task.scope, self._context.steps[number]
        if not (unvisited := block.having(number, UNVISITED)):
            return 0
        arrived = block.having(number - 1, RESOLVED)
        # At the limit a streaming step may never run, and must not keep a record from its dead letter.
        if scope.failed_only and any(
            later >= number and each.accept_policy == "only_failures"
            for later, each in self._context.steps.items()
        ):
            arrived |= block.having(number - 1, WAITING) & block.failed
        due = unvisited & arrived
        if step.accept_policy != "all":
            skipped = due & (block.failed if step.accept_policy == "no_failures" else ~block.failed)
            block.set(number, skipped, SKIPPED)
            due &= ~skipped
        due &= scope.of(block)
        if number in block.written and not step.aggregates:
            block.set(number, due & block.written[number], ALREADY_WRITTEN)
            due &= ~block.written[number]
        return due

    def _admit(self, number: int, records: Selection) -> None:
        self._block.set(number, records, WAITING)
        self._block.set(number, records & self._block.written.get(number, 0), ALREADY_WRITTEN)

    def _checkpoint(self, verdict: Verdict, saves: bool) -> None:
        """Records that did not come through the step are saved as they entered it."""
        kept = verdict.take_kept()
        self._save(leaving_out=kept.selection)
        self._unsaved, self._entering, verdict.selection = kept, verdict.step + 1, kept.selection
        verdict.apply(self._block)
        if saves:
            self._save()

    def _save(self, leaving_out: Selection = 0) -> None:
        unsaved, self._unsaved = self._unsaved, Values()
        if unsaved.selection & ~leaving_out:
            self._block.patch(*copies.patch_of(self._entering, unsaved.only(~leaving_out)))
