"""What one step made of some records of one block. Steps, groups and streams all end in one of these."""

from __future__ import annotations

from typing import Any

from hinny.engine.execution import copies
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.holders import Holders
from hinny.model.errors import Misconfigured
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import SUCCESSFUL, TURNED_AWAY, Failure, Patch
from hinny.store.selections import Selection
from hinny.store.values import Values


class Verdict:
    """The thread that makes the calls fills it in, and whoever has the block then applies it."""

    def __init__(self, block: int, first: int, step: int) -> None:
        self.block, self.first, self.step = block, first, step
        #: The records that it covers. Those that are not named below were successful.
        self.selection: Selection = 0
        self.turned_away: list[int] = []
        #: With the reason.
        self.ended: dict[int, str] = {}
        self.failed: dict[int, tuple[Failure, str]] = {}
        self.attempts: dict[int, int] = {}
        self.seconds = 0.0
        #: Copies of the values with which records leave the step, until they become the patch.
        self.payloads: dict[int, Any] = {}
        self.vars: dict[int, Any] = {}
        self.patch: Patch | None = None
        #: A frame step gives its values as one table, and ends the records that it leaves out.
        self.kept: Values | None = None
        self.left_out: Selection = 0

    def keep(self, context: WorkerContext, position: int, payload: Any, variables: Any) -> None:
        """Notes a record's new values, or fails it if they cannot be stored. `variables` may be None."""
        try:
            kept = copies.keep(payload)
            if variables is not None and not context.are_initial(variables):
                self.vars[position] = copies.keep(variables, "A variable")
            self.payloads[position] = kept
        except copies.CannotStore as error:
            self.fail(context, position, error, [payload, variables].copy)
        except Misconfigured as error:
            context.control.interrupt(Misconfigured(f"At {context.steps[self.step].name}: {error}"))

    def end(self, position: int, reason: str = "") -> None:
        self.ended[position] = reason

    def fail(self, context: WorkerContext, position: int, error: BaseException, holders: Holders) -> None:
        name, number = context.state(self.step).name, self.first + position
        self.failed[position] = context.describer.describe(error, self.step, name, number, holders)
        self.ended.pop(position, None)
        if position in self.turned_away:
            self.turned_away.remove(position)

    def take_kept(self) -> Values:
        kept = self.kept or Values.of(self.payloads, self.vars)
        self.kept, self.payloads, self.vars = None, {}, {}
        return kept

    def apply(self, block: Block) -> None:
        step = self.step
        block.set(step, self.selection, SUCCESSFUL)
        if self.turned_away:
            block.set(step, selections.of(self.turned_away), TURNED_AWAY)
        if self.ended or self.left_out:
            block.end(step, selections.of(self.ended) | self.left_out)
        if self.failed:
            block.fail(step, self.failed)
        if self.patch:
            block.patch(self.patch)
        block.note_visit(
            step, self.seconds, self.attempts, {at: why for at, why in self.ended.items() if why}
        )
