"""A block of records: its input, and the fold of its entries, which is all the state that a record has."""

from __future__ import annotations

import pickle
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from hinny import pickling
from hinny.model.source import Chunk
from hinny.model.tables import Table, TextTable
from hinny.store import compression, inert, selections
from hinny.store.entries import (
    CARRIED,
    ENDED,
    FAILED,
    GONE,
    MARKED,
    RESOLVED,
    SUCCESSFUL,
    SUPERSEDED,
    TURNED_AWAY,
    UNVISITED,
    WAITING,
    WRITTEN,
    Body,
    Entry,
    Failure,
    Patch,
    Position,
    among,
)
from hinny.store.selections import Selection
from hinny.store.values import Load, Values, table_of

_FAILURE_WEIGHT = 400
_JUST = [among(outcome) for outcome in range(CARRIED + 1)]
_FILTERED = among(ENDED, GONE)
#: Reduces the outcomes to those that a step counts.
_COUNTED = bytes(
    SUCCESSFUL if WRITTEN[code] else ENDED if code == TURNED_AWAY else code for code in range(256)
)


class StoredBlock(NamedTuple):
    """A block as it lies on disk and travels to a worker."""

    number: int
    #: The number of its first record.
    first: int
    size: int
    steps: int
    input: bytes
    bodies: list[bytes]
    #: What an error calls the place where it is stored.
    where: str


def encode_input(chunk: Chunk) -> bytes:
    if isinstance(table := chunk.values, Table):
        return pickling.dump((table.encode(), table.columns, None, chunk.file, chunk.lines, {}))
    rows = "\n".join(chunk.values) if chunk.separator and not chunk.errors else chunk.values
    return pickling.dump((rows, chunk.columns, chunk.separator, chunk.file, chunk.lines, chunk.errors))


class Block:
    """One thread at a time has it. Whoever changes it takes its `entry` before passing it on."""

    def __init__(self, stored: StoredBlock, load: Load = pickling.load) -> None:
        self.stored, self._load = stored, load
        self.number, self.first, self.size = stored[:3]
        #: For each step, a byte for each record.
        self.outcomes = [bytes([SUCCESSFUL]) * self.size, *[bytes(self.size)] * stored.steps]
        #: The failures of this pass, by position. A record that has any is failed.
        self.failures: dict[int, list[Failure]] = {}
        self.failed: Selection = 0
        self.patches: list[Patch] = []
        #: By step, the records that an earlier pass wrote there.
        self.written: dict[int, Selection] = {}
        #: The latest patch, still decoded, for the next step to take.
        self._decoded = Values()
        self._saved_outcomes = self.outcomes.copy()
        self._saved_counts = (0, 0, 0) if stored.steps else (self.size, 0, 0)
        self._start_entry()
        for body in stored.bodies:
            self._fold(body)

    # Outcomes

    def having(self, step: int, outcomes: int | bytes) -> Selection:
        """The records with that outcome, or with one of those that `among` gave."""
        table = _JUST[outcomes] if isinstance(outcomes, int) else outcomes
        return int.from_bytes(self.outcomes[step].translate(table), "little")

    def numbered(self, records: range) -> Selection:
        return selections.between(
            max(records.start - self.first, 0), min(records.stop - self.first, self.size)
        )

    @property
    def position(self) -> Position:
        for step, row in enumerate(self.outcomes):
            if UNVISITED in row or MARKED in row:
                return Position(step)
            if WAITING in row:
                return Position(step, is_waiting=True)
        return Position(len(self.outcomes))

    def status(self, position: int) -> str:
        if position in self.failures:
            return "failed"
        last = self.outcomes[-1][position]
        return "filtered" if _FILTERED[last] else "successful" if RESOLVED[last] else "pending"

    def set(self, step: int, selection: Selection, outcome: int) -> None:
        if selection:
            others = int.from_bytes(self.outcomes[step], "little") & ~(selection * 255)
            self.outcomes[step] = (others | selection * outcome).to_bytes(self.size, "little")

    def end(self, step: int, selection: Selection) -> None:
        self.set(step, selection, ENDED)
        for later in range(step + 1, len(self.outcomes)):
            self.set(later, selection, GONE)

    def fail(self, step: int, failures: Mapping[int, tuple[Failure, str]]) -> None:
        """Each failure comes with its message as summaries may show it."""
        for position, (failure, example) in failures.items():
            self.failures.setdefault(position, []).append(failure)
            self._new.failures.append((position, failure))
            self._kinds.setdefault(failure[4], [0, step, failure[1], example, self.first + position])[0] += 1
        self.set(step, selection := selections.of(failures), FAILED)
        self.failed |= selection

    def clear_failures(self, selection: Selection) -> None:
        for position in selections.positions(selection & self.failed):
            for step, error_type, _, _, kind in self.failures.pop(position):
                self._kinds.setdefault(kind, [0, step, error_type, "", 0])[0] -= 1
            self._new.cleared.append(position)
        self.failed &= ~selection

    def note_written(self, step: int, selection: Selection) -> None:
        if selection:
            self.written[step] = self.written.get(step, 0) | selection
            self._new.written.extend((step, position) for position in selections.positions(selection))

    def note_unwritten(self, step: int, selection: Selection) -> None:
        if selection := selection & self.written.get(step, 0):
            self.written[step] &= ~selection
            self._new.written.extend((-step, position) for position in selections.positions(selection))

    def note_visit(
        self, step: int, seconds: float, attempts: Mapping[int, int], notes: Mapping[int, str]
    ) -> None:
        """Adds the details of the outcomes just set at a step."""
        earlier, more_attempts, more_notes = self._visits.get(step) or (0.0, {}, {})
        self._visits[step] = (earlier + seconds, {**more_attempts, **attempts}, {**more_notes, **notes})

    # Values

    @property
    def weight(self) -> int:
        """Roughly the bytes that its values take, encoded, and its failures, which it holds decoded."""
        patches = sum(len(patch.data) for patch in self.patches)
        return compression.full_size(self.stored.input) + patches + _FAILURE_WEIGHT * len(self.failures)

    def _input(self) -> Any:
        return self._load(compression.decompress(self.stored.input, self.stored.where))

    def chunk(self) -> Chunk:
        """The input as it was loaded, decoded anew."""
        rows, columns, *rest = self._input()
        if isinstance(rows, bytes):
            return Chunk(list(table_of(columns, rows, self.size)), None, *rest)
        return Chunk(rows.split("\n") if isinstance(rows, str) else rows, columns, *rest)

    def _loaded_values(self) -> Values:
        rows, columns, separator, *rest = self._input()
        if isinstance(rows, str):
            payloads: Any = TextTable(columns, rows, separator, self.size)
        elif isinstance(rows, bytes):
            payloads = table_of(columns, rows, self.size)
        else:
            payloads = Chunk(rows, columns, separator, *rest).payloads()
        return Values(selections.between(0, self.size), payloads)

    def decode_patch(self, patch: Patch) -> Values:
        values = Values.decode(patch.selection, patch.data, self._load)
        if patch.order:
            return Values.of(dict(zip(patch.order, values.payloads, strict=True)), values.vars)
        return values

    def values(self, selection: Selection, entering: int | None = None) -> Values:
        """New copies of the latest values, or of those with which the records entered a step."""
        pieces = []
        for patch in reversed(self.patches):
            if patch.selection & selection and (entering is None or patch.step <= entering):
                pieces.append(self.decode_patch(patch).only(selection))
                selection &= ~patch.selection
        if selection:
            pieces.append(self._loaded_values().only(selection))
        return Values.merged(pieces)

    def versions(self, selection: Selection) -> list[Values]:
        """The input as it was loaded, and then all payloads and vars that were stored, in any pass."""
        found = [self._loaded_values().only(selection)]
        for patch in (each for each in self.patches if each.selection & selection):
            # The steps of an earlier pass may be gone, and their classes with them.
            with suppress(pickling.ClassChanged):
                found.append(self.decode_patch(patch).only(selection))
        return found

    def take_values(self, selection: Selection) -> Values:
        """As `values`, without decoding what was only just encoded. A whole patch's table stays encoded."""
        decoded, last = self._decoded, self.patches[-1] if self.patches else None
        if selection & ~decoded.selection:
            if last and last.selection == selection:
                return self.decode_patch(last).for_waiting(last.data)
            return self.values(selection)
        self._decoded = decoded.only(~selection)
        return decoded.only(selection)

    def patch(self, patch: Patch, decoded: Values | None = None) -> None:
        """`decoded` is what the patch holds, if nothing else refers to it."""
        self.patches.append(patch)
        self._new.patches.append(patch[:3])
        if decoded and decoded.selection.bit_count() >= self._decoded.selection.bit_count():
            self._decoded = decoded
        elif self._decoded.selection & patch.selection:
            self._decoded = Values()

    # Entries

    def decode(self, body: bytes) -> tuple[Body, list[Patch]]:
        decoded = Body(*inert.load(compression.decompress(body, self.stored.where)))
        return decoded, [
            Patch(step, where, data)
            if isinstance(where, int)
            else Patch(step, selections.of(where), data, where)
            for step, where, data in decoded.patches
        ]

    def _fold(self, encoded: bytes) -> None:
        body, patches = self.decode(encoded)
        for position in body.cleared:
            del self.failures[position]
        for step, row, *_ in body.visits:
            self.outcomes[step] = self._saved_outcomes[step] = row
        for position, failure in body.failures:
            self.failures.setdefault(position, []).append(failure)
        for step, position in body.written:
            others = self.written.get(abs(step), 0) & ~(record := 1 << 8 * position)
            self.written[abs(step)] = others | record if step > 0 else others
        self.patches += patches
        self.failed = selections.of(self.failures)
        self._saved_counts = self._counts()

    def apply(self, entry: Entry) -> None:
        """Takes over an entry that a copy of this block made in another process."""
        self.stored.bodies.append(entry.body)
        self._fold(entry.body)
        self._decoded = Values()

    def _start_entry(self) -> None:
        self._new = Body([], [], [], [], [])
        self._kinds: dict[str, list[Any]] = {}
        self._visits: dict[int, tuple[float, dict[int, int], dict[int, str]]] = {}

    def _counts(self) -> tuple[int, int, int]:
        good, last = ~self.failed, len(self.outcomes) - 1
        successful, filtered = self.having(last, RESOLVED) & good, self.having(last, _FILTERED) & good
        return successful.bit_count(), len(self.failures), filtered.bit_count()

    def entry(self) -> Entry | None:
        """What has changed since the last entry, if anything has."""
        new, steps, now = self._new, [], time.time()
        for step, row in enumerate(self.outcomes):
            if row != (saved := self._saved_outcomes[step]):
                seconds, attempts, notes = self._visits.get(step) or (0.0, {}, {})
                new.visits.append((step, row, now, attempts, notes))
                has, had = row.translate(_COUNTED).count, saved.translate(_COUNTED).count
                successful, failed = has(SUCCESSFUL) - had(SUCCESSFUL), has(FAILED) - had(FAILED)
                filtered, superseded = has(ENDED) - had(ENDED), has(SUPERSEDED) - had(SUPERSEDED)
                steps.append((step, successful, failed, filtered, superseded, seconds))
        if not any(new):
            return None
        body = compression.compress(pickle.dumps(tuple(new), 5))
        after, before = self._counts(), self._saved_counts
        counts = (after[0] - before[0], after[1] - before[1], after[2] - before[2])
        entry = Entry(self.number, self.position, len(self.failures), body, counts, steps, self._kinds)
        self.stored.bodies.append(body)
        self._saved_outcomes, self._saved_counts = self.outcomes.copy(), after
        self._start_entry()
        return entry
