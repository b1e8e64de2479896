"""Finds the line of a record that the user's own loop has made from a source's rows.

While the loop takes one row for each record, that is the row it took last. Once it has filtered or looked
ahead, as `itertools.groupby` does, only a row with which the record shares an object counts.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from hinny.model.record import Origin
from hinny.model.source import Chunk

_MOST_ROWS = 1000


class _Reading:
    """One loop over a source."""

    def __init__(self) -> None:
        #: The row that was last taken before the previous record, and those since.
        self.rows: deque[tuple[Any, Origin | None]] = deque(maxlen=_MOST_ROWS)
        self.taken = 0
        self.is_in_step = True
        self.gave_a_record = False


def _objects(value: Any, depth: int = 3) -> Iterator[int]:
    """Those that Python does not share between rows by itself."""
    if isinstance(value, Mapping | list | tuple):
        yield id(value)
        for item in islice(value.values() if isinstance(value, Mapping) else value, 100) if depth else ():
            yield from _objects(item, depth - 1)
    elif hasattr(value, "__dict__") and depth:
        yield from _objects(vars(value), depth - 1)
    elif isinstance(value, str) and len(value) > 1:
        yield id(value)


class Tracer:
    """It belongs to the thread that loads."""

    def __init__(self) -> None:
        #: Rows that could not be parsed, and that the user's loop has not seen.
        self.unreadable: list[Chunk] = []
        self.has_followed = False
        self._open: list[_Reading] = []
        self._last: _Reading | None = None

    def follow(self, chunks: Iterator[Chunk]) -> Iterator[Any]:
        self._open.append(reading := _Reading())
        try:
            for chunk in chunks:
                for position, payload in enumerate(chunk.payloads()):
                    if (error := chunk.errors.get(position)) is not None:
                        lines = [chunk.lines[position]] if chunk.lines else None
                        self.unreadable.append(
                            Chunk([payload], chunk.columns, None, chunk.file, lines, {0: error})
                        )
                        continue
                    reading.rows.append((payload, chunk.origin(position)))
                    reading.taken, self.has_followed = reading.taken + 1, True
                    yield payload
        finally:
            self._open.remove(reading)
            reading.is_in_step, self._last = False, reading if reading.gave_a_record else self._last

    def origin(self, record: Any) -> Origin | None:
        """For the record that the user's loop has just given."""
        reading = self._open[-1] if self._open else self._last
        if reading is None or not reading.rows:
            return None
        rows, last = reading.rows, reading.rows[-1]
        reading.is_in_step &= reading.taken <= 1
        found = last[1]
        if not reading.is_in_step and record is not last[0]:
            own = set(_objects(record))
            sharing = (origin for row, origin in (last, *rows) if not own.isdisjoint(_objects(row, 1)))
            found = next(sharing, found and Origin(found.file) if self._open else None)
        rows.clear()
        rows.append(last)
        reading.taken, reading.gave_a_record = 0, True
        return found
