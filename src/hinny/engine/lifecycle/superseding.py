"""Old never overwrites new: finds what later instances, and later records, have written."""

from __future__ import annotations

import shlex
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from hinny.engine.lifecycle import targets
from hinny.engine.lifecycle.run import Run
from hinny.model.errors import RunRefused
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import SUCCESSFUL
from hinny.store.home import Instance
from hinny.store.log import InstanceLog
from hinny.store.selections import Selection
from hinny.store.summary import Summary
from hinny.store.values import Values

_LATER_INSTANCE = 2**62
_EXACT = Context(prec=MAX_PREC)


def _spelled(value: Any) -> str:
    """A database takes 7, "7" and 7.0 for one key."""
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return f"{Decimal(str(value)).normalize(_EXACT):f}" if is_number else str(value)


class _Keys:
    """For each key, the last record that wrote it, on disk. It belongs to the coordinator."""

    def __init__(self, keys_of: Callable[[Any], Iterable[Sequence[Any]]]) -> None:
        self._keys_of, self._db = keys_of, sqlite3.connect("")
        self._db.execute("CREATE TABLE written (key TEXT PRIMARY KEY, number INTEGER) WITHOUT ROWID")

    def close(self) -> None:
        self._db.close()

    def _keyed(self, block: Block, values: Values) -> Iterator[tuple[str, int]]:
        for position, payload in values.by_position().items():
            # The sink refuses a payload that has no key.
            with suppress(Exception):
                for key in list(self._keys_of(payload)):
                    yield ascii([*map(_spelled, key)]), block.first + position

    def add(self, run: Run, log: InstanceLog, step: int, *, is_later: bool) -> None:
        # A group that was open when its run ended may have been written.
        open_groups = [each for each in log.open_groups() if each.step == step and is_later]
        maybe: dict[int, Selection] = {}
        for number, records in (member for group in open_groups for member in group.members):
            maybe[number] = maybe.get(number, 0) | records
        for block in log.each_block():
            values = block.values(block.having(step, SUCCESSFUL) | maybe.get(block.number, 0), entering=step)
            self._db.executemany(
                "INSERT INTO written VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET number = max(number, "
                "excluded.number)",
                (
                    (key, _LATER_INSTANCE if is_later else number)
                    for key, number in self._keyed(block, values)
                ),
            )
            if run.control.halted:
                return

    def superseded(self, block: Block, values: Values) -> Selection:
        """A record with several rows is written whole or not at all, so one newer row is enough."""
        query = "SELECT 1 FROM written WHERE key = ? AND number > ?"
        old = [
            pair[1] - block.first
            for pair in self._keyed(block, values)
            if self._db.execute(query, pair).fetchall()
        ]
        return selections.of(old)


def _later(run: Run) -> list[tuple[Instance, Summary]]:
    if not any(
        step.sink and (step.sink.keys_of or run.summary.steps[n].replaces)
        for n, step in run.context.steps.items()
    ):
        return []
    later = ((each, run.home.summary(each)) for each in run.home.after(run.instance))
    return [(instance, summary) for instance, summary in later if summary.has_begun and not summary.trial]


def _upserts(run: Run, later: Iterable[tuple[Instance, Summary]]) -> Iterator[tuple[int, Instance, int]]:
    """(own step, later instance, its step) where both upsert into one table."""
    for instance, summary in later:
        for number, step in run.context.steps.items():
            if step.sink and step.sink.keys_of:
                for theirs, state in targets.counterpart(summary, step.name, targets.target_of(step)):
                    if state.successful or instance.is_open:
                        yield number, instance, theirs


def check(run: Run) -> None:
    for _, instance, _ in _upserts(run, _later(run)):
        if instance.purged:
            raise RunRefused(
                f"{instance.id} wrote to the same table after {run.summary.id}, and its records are purged, "
                f"so hinny cannot tell which of these {run.summary.failed + run.summary.pending:,} records "
                "would overwrite newer rows. To write them anyway, pass --force; to leave them, run `hinny "
                f"dismiss {shlex.quote(run.summary.id)}`."
            )


def prepare(run: Run, stack: ExitStack) -> None:
    """Tells the coordinator what to pass over."""
    later, coordinator = _later(run), run.coordinator
    keys: dict[int, _Keys] = {}

    def written(number: int) -> _Keys:
        sink = run.context.steps[number].sink
        assert sink and sink.keys_of
        if number not in keys:
            keys[number] = stack.enter_context(closing(_Keys(sink.keys_of)))
            coordinator.superseded[number] = keys[number].superseded
        return keys[number]

    for number, instance, theirs in _upserts(run, later):
        if not instance.purged:
            with run.home.open_log(instance) as log:
                written(number).add(run, log, theirs, is_later=True)
    for number, step in run.context.steps.items():
        state = run.summary.steps[number]
        # A retried record comes after the later ones of the first pass.
        if step.sink and step.sink.keys_of and run.summary.passes > 1 and state.successful:
            written(number).add(run, run.log, number, is_later=False)
        for _, summary in later if state.replaces else ():
            for _, other in targets.counterpart(summary, step.name, state.target):
                if (
                    other.successful
                    if summary.targets_unknown
                    else other.has_replaced and other.replaces == state.replaces
                ):
                    coordinator.replaced_later.add(number)
    # An upsert can be repeated, so its open groups are formed anew, without the old records.
    for group in run.log.open_groups():
        if group.step in keys and not group.marked:
            run.log.close_group(group.number)
