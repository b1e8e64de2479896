"""A block of records: its input, and the entries that say what has happened to it since.

Entries are only ever added. A block's present state is their fold, and a record's history is read from the
differences between them. Steps are numbered from 1; step 0 is the load.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from hinny.model.source import Chunk
from hinny.store import inert, values

# A record's outcome at a step, one byte each.
UNVISITED = 0
SUCCESSFUL = 1
FAILED = 2
SKIPPED = 3  # by the accept policy
TURNED_AWAY = 4  # by `accept`
ENDED = 5  # by a filter or `Skip`
GONE = 6  # ended at an earlier step
ALREADY_WRITTEN = 7  # in an earlier pass
WAITING = 8  # for its group
CALLING = 9  # marked, for a call that must not be repeated


def only(*outcomes: int) -> bytes:
    """A table for `bytes.translate` that leaves 1 for these outcomes and 0 for the others."""
    return bytes(code in outcomes for code in range(256))


RESOLVED = only(*range(SUCCESSFUL, WAITING))
_JUST = [only(code) for code in range(CALLING + 1)]

Load = Callable[[bytes], Any]
#: Payloads and vars by position in the block. A record that has no vars here has the instance's.
Values = tuple[dict[int, Any], dict[int, dict[str, Any]]]
#: (step, type, message, time, kind)
Failure = tuple[int, str, str, float, str]
#: (step, positions, the encoded (payloads, vars)): the values with which these records enter that step.
Patch = tuple[int, Sequence[int], bytes]


class Body(NamedTuple):
    """What one entry holds."""

    #: (step, every record's outcome there, time, attempts other than 1, notes) for each step that changed.
    visits: list[tuple[int, bytes, float, dict[int, int], dict[int, str]]]
    failures: list[tuple[int, Failure]]
    patches: list[Patch]
    #: The records whose failures a retry has cleared.
    cleared: list[int]
    #: (step, position) of each write that a later pass must not repeat.
    written: list[tuple[int, int]]


@dataclass(slots=True)
class Entry:
    """An encoded `Body`, with what the coordinator needs to know without decoding it."""

    block: int
    position: int
    failed: int
    body: bytes
    #: Changes to the instance's (successful, failed, filtered).
    counts: tuple[int, ...]
    #: Changes to steps' counts, as (step, successful, failed, filtered, seconds).
    steps: list[tuple[int, int, int, int, float]]
    #: Changes to kinds of error, as [count, step, type, message, record number].
    kinds: dict[str, list[Any]]


class StoredBlock(NamedTuple):
    """A block as it lies on disk and travels to a worker."""

    number: int
    first: int
    size: int
    steps: int
    input: bytes
    bodies: list[bytes]
    file: str


def encode_input(chunk: Chunk) -> bytes:
    rows = "\n".join(chunk.values) if chunk.separator and not chunk.errors else chunk.values
    return values.dump((rows, chunk.columns, chunk.separator, chunk.file, chunk.lines, chunk.errors))


def _step_counts(row: bytes | bytearray) -> tuple[int, int, int]:
    count = row.count
    return count(SUCCESSFUL) + count(ALREADY_WRITTEN), count(FAILED), count(TURNED_AWAY) + count(ENDED)


class Block:
    def __init__(self, stored: StoredBlock, load: Load = values.load) -> None:
        self.stored = stored
        self.number, self.first, self.size = stored[:3]
        self._load = load
        self._input: bytes | None = None
        self._saved_rows = [bytes([SUCCESSFUL]) * self.size, *[bytes(self.size)] * stored.steps]
        self.rows = list(map(bytearray, self._saved_rows))
        #: The failures of this pass. A record that has any is failed.
        self.failures: dict[int, list[Failure]] = {}
        self.patches: list[Patch] = []
        self.written: set[tuple[int, int]] = set()
        #: Values left decoded by the last stage, for the next one to take.
        self.live: Values | None = None
        self._start_entry()
        for body in stored.bodies:
            self._fold(body)
        self._saved_counts = self._counts() if stored.bodies or not stored.steps else (0, 0, 0)

    # Reading

    def decode(self, body: bytes) -> Body:
        return Body(*inert.load(values.decompress(body, self.stored.file)))

    def _fold(self, encoded: bytes) -> None:
        body = self.decode(encoded)
        for index in body.cleared:
            del self.failures[index]
        for step, row, *_ in body.visits:
            self.rows[step][:] = self._saved_rows[step] = row
        for index, failure in body.failures:
            self.failures.setdefault(index, []).append(failure)
        self.patches += body.patches
        self.written.update(body.written)

    def apply(self, entry: Entry) -> None:
        """Takes over an entry that a copy of this block made in another process."""
        self.stored.bodies.append(entry.body)
        self._fold(entry.body)
        self._saved_counts = self._counts()
        self.live = None

    def encoded_input(self) -> bytes:
        if self._input is None:
            self._input = values.decompress(self.stored.input, self.stored.file)
        return self._input

    def chunk(self) -> Chunk:
        """The input as it was loaded, decoded anew."""
        rows, *rest = self._load(self.encoded_input())
        return Chunk(rows.split("\n") if isinstance(rows, str) else rows, *rest)

    def values(self, indices: Sequence[int], entering: int | None = None) -> Values:
        """New copies of the latest saved values, or of those with which the records entered a step."""
        payloads: dict[int, Any] = {}
        variables: dict[int, dict[str, Any]] = {}
        missing = set(indices) if self.patches else indices
        for step, patched, data in reversed(self.patches):
            assert isinstance(missing, set)
            if (entering is None or step <= entering) and (found := missing.intersection(patched)):
                their_payloads, their_vars = self._load(data)
                pairs = zip(patched, their_payloads, strict=True)
                payloads.update(pairs if len(found) == len(patched) else (p for p in pairs if p[0] in found))
                variables.update(pair for pair in their_vars.items() if pair[0] in found)
                missing -= found
        if len(missing) == self.size:
            return dict(enumerate(self.chunk().payloads())), variables
        if missing:
            payloads.update(zip(missing, map(self.chunk().payload, missing), strict=True))
        return payloads, variables

    def fill(self, live: Values, indices: Sequence[int]) -> None:
        """Decodes into `live` those of these records that it lacks."""
        payloads, variables = live
        if len(payloads) == self.size:
            return
        if missing := [index for index in indices if index not in payloads] if payloads else indices:
            more_payloads, more_vars = self.values(missing)
            payloads.update(more_payloads)
            variables.update(more_vars)

    def having(self, step: int, outcome: int) -> list[int]:
        row = self.rows[step]
        return list(compress(range(self.size), row.translate(_JUST[outcome]))) if outcome in row else []

    @property
    def position(self) -> int:
        """Twice the first unfinished step, plus 1 if its records are only waiting for their groups."""
        for step, row in enumerate(self.rows):
            if UNVISITED in row or CALLING in row:
                return 2 * step
            if WAITING in row:
                return 2 * step + 1
        return 2 * len(self.rows)

    @property
    def weight(self) -> int:
        """Roughly its encoded size in bytes."""
        return len(self._input or self.stored.input) + sum(len(data) for _, _, data in self.patches) + 1000

    def status(self, index: int) -> str:
        if index in self.failures:
            return "failed"
        if not RESOLVED[self.rows[-1][index]]:
            return "pending"
        return "filtered" if self.rows[-1][index] in (ENDED, GONE) else "successful"

    def _counts(self) -> tuple[int, int, int]:
        last = self.rows[-1]
        if self.failures:
            last = last.copy()
            for index in self.failures:
                last[index] = UNVISITED
        return last.translate(RESOLVED).count(1), len(self.failures), last.count(ENDED) + last.count(GONE)

    # Changing. Outcomes may also be set in `rows` directly; `entry` finds the difference.

    def _start_entry(self) -> None:
        self._new = Body([], [], [], [], [])
        self._kinds: dict[str, list[Any]] = {}
        self._visits: dict[int, tuple[float, float, dict[int, int], dict[int, str]]] = {}

    def set(self, step: int, indices: Iterable[int], outcome: int) -> None:
        row = self.rows[step]
        for index in indices:
            row[index] = outcome

    def end(self, step: int, index: int) -> None:
        self.rows[step][index] = ENDED
        for row in self.rows[step + 1 :]:
            row[index] = GONE

    def fail(self, index: int, failure: Failure, example: str) -> None:
        """`example` is the message as summaries may show it."""
        step, error_type, _, _, kind = failure
        self.rows[step][index] = FAILED
        self.failures.setdefault(index, []).append(failure)
        self._new.failures.append((index, failure))
        if kind not in self._kinds:
            self._kinds[kind] = [0, step, error_type, example, self.first + index]
        self._kinds[kind][0] += 1

    def clear_failures(self, index: int) -> None:
        for step, error_type, _, _, kind in self.failures.pop(index):
            self._kinds.setdefault(kind, [0, step, error_type, "", 0])[0] -= 1
        self._new.cleared.append(index)

    def note_written(self, step: int, index: int) -> None:
        self.written.add((step, index))
        self._new.written.append((step, index))

    def patch(self, patch: Patch) -> None:
        self.patches.append(patch)
        self._new.patches.append(patch)

    def visited(
        self,
        step: int,
        seconds: float,
        attempts: dict[int, int],
        notes: dict[int, str],
        at: float | None = None,
    ) -> None:
        """Adds the details of the outcomes just set at a step."""
        if step in self._visits:
            _, earlier, more_attempts, more_notes = self._visits[step]
            seconds, attempts, notes = seconds + earlier, more_attempts | attempts, more_notes | notes
        self._visits[step] = (at or time.time(), seconds, attempts, notes)

    def entry(self) -> Entry | None:
        """What has changed since the last entry, if anything has."""
        new, changes = self._new, []
        for step, (row, saved) in enumerate(zip(self.rows, self._saved_rows, strict=True)):
            if row != saved:
                at, seconds, attempts, notes = self._visits.get(step) or (time.time(), 0.0, {}, {})
                now, before = _step_counts(row), _step_counts(saved)
                changes.append((step, now[0] - before[0], now[1] - before[1], now[2] - before[2], seconds))
                self._saved_rows[step] = bytes(row)
                new.visits.append((step, self._saved_rows[step], at, attempts, notes))
        if not any(new):
            return None
        body = values.compress(pickle.dumps(tuple(new), 5))
        now, before = self._counts(), self._saved_counts
        counts = (now[0] - before[0], now[1] - before[1], now[2] - before[2])
        entry = Entry(self.number, self.position, len(self.failures), body, counts, changes, self._kinds)
        self.stored.bodies.append(body)
        self._saved_counts = now
        self._start_entry()
        return entry
