"""Compares the records of two inputs, in flat memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, zip_longest
from operator import itemgetter, ne
from typing import Any, NamedTuple

from hinny.model.source import Chunk
from hinny.model.tables import Table
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import RESOLVED
from hinny.store.log import InstanceLog

_SAMPLED_BLOCKS, _SAMPLES_IN_A_BLOCK = 8, 4
_NONE = object()


class Row(NamedTuple):
    number: int
    input: Any
    #: It is failed or pending, and so may still change.
    is_open: bool = False


def _rows_in(block: Block) -> Iterator[Row]:
    every = selections.between(0, block.size)
    settled = block.having(len(block.outcomes) - 1, RESOLVED) & ~block.failed
    flags = selections.flags(settled).ljust(block.size, b"\0")
    for position, payload in enumerate(block.values(every, entering=1).payloads):
        yield Row(block.first + position, payload, not flags[position])


def rows_of(log: InstanceLog) -> Iterator[Row]:
    """With their inputs as they were last mended."""
    return chain.from_iterable(map(_rows_in, log.each_block()))


def _equal(ours: Any, theirs: Any) -> bool:
    with suppress(Exception):  # Such as arrays, whose comparison has no truth value.
        if ours == theirs:
            return True
    return pickle.dumps(ours, 5) == pickle.dumps(theirs, 5)


def differ(ours: Any, theirs: Any) -> bool:
    """Also where Python takes them as equal, as it does `True`, `1` and `1.0`."""
    return not _equal(ours, theirs) or _hash(ours) != _hash(theirs)


def same_records(ours: InstanceLog, theirs: InstanceLog) -> bool:
    """As they were loaded, wherever from."""
    if ours.summary.loaded != theirs.summary.loaded:
        return False
    chunks = [(block.chunk() for block in log.each_block()) for log in (ours, theirs)]
    for one, other in zip(*chunks, strict=False):
        if (one.columns, one.separator, len(one.values)) != (
            other.columns,
            other.separator,
            len(other.values),
        ):
            # They are cut or stored differently from here on.
            rests = (
                chain.from_iterable(map(Chunk.payloads, chain([at], rest)))
                for at, rest in zip((one, other), chunks, strict=True)
            )
            return all(map(_equal, *rests))
        if not _equal(one.values, other.values) and not all(map(_equal, one.values, other.values)):
            return False
    return True


def unmatched(old: Iterable[Row], new: Iterable[Row]) -> Iterator[tuple[bool, Row]]:
    """The rows that have no equal on the other side, in any order, each with whether it is a new one.

    The old ones come first, each side in its own order. Of equal old rows, settled ones are matched first.
    """
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE row (is_new, hash, is_open, number, input)")
        pairs = (
            pair
            for pair in zip_longest(old, new)
            if not all(pair)
            or (
                differ(pair[0].input, pair[1].input)
                if pair[0].is_open
                else not _equal(pair[0].input, pair[1].input)
            )
        )
        db.executemany(
            "INSERT INTO row VALUES (?, ?, ?, ?, ?)",
            (
                (is_new, _hash(row.input), row.is_open, row.number, pickle.dumps(row.input, 5))
                for pair in pairs
                for is_new, row in enumerate(pair)
                if row
            ),
        )
        query = """
            SELECT is_new, number, input, is_open FROM row WHERE rowid IN (SELECT id FROM (
                SELECT rowid AS id, is_new,
                    row_number() OVER (PARTITION BY hash, is_new ORDER BY is_open, number) AS place,
                    sum(is_new) OVER (PARTITION BY hash) AS new, count(*) OVER (PARTITION BY hash) AS total
                FROM row
            ) WHERE place > CASE WHEN is_new THEN total - new ELSE new END) ORDER BY is_new, number"""
        for is_new, number, payload, is_open in db.execute(query):
            yield bool(is_new), Row(number, pickle.loads(payload), is_open)


def shared(old: InstanceLog, new: InstanceLog) -> int:
    """How many of the old one's records the new one has too."""
    return old.summary.loaded - sum(not is_new for is_new, _ in unmatched(rows_of(old), rows_of(new)))


def has_written_the_rest(later: InstanceLog, ours: InstanceLog) -> bool:
    """Whether it has done most of our failed and pending records, mended, to judge by the first few.

    A row is taken for ours if it agrees in the column that tells ours apart best, and in all but one other.
    They are looked for at the start of its input, and where they stand in ours.
    """
    done = (len(ours.summary.steps), False)
    clean = {number for number, position, failed in ours.progress() if position >= done and not failed}
    unfinished = islice((n for n in range(ours.summary.blocks) if n not in clean), _SAMPLED_BLOCKS)
    rows = [row for number in unfinished for row in _rows_in(ours.block(number)) if type(row.input) is dict]
    columns = list(zip(*map(_cells, rows), strict=False))
    key = max(range(len(columns)), key=lambda column: len(set(columns[column])), default=0)
    left = {_cells(row)[key]: row for row in rows if row.is_open and columns}
    # A column that is the same in the rows that are done, such as the file's date, was not what was wrong.
    has_done = not all(row.is_open for row in rows)
    mendable = [at for at, cells in enumerate(columns) if not (has_done and len(set(cells)) == 1)]
    near = {later.block_of(min(row.number, later.summary.loaded)) for row in left.values()}
    near.update(range(min(_SAMPLED_BLOCKS, later.summary.blocks)))
    found = set()
    for row in (row for number in near for row in _rows_in(later.block(number))):
        cells = _cells(row) if type(row.input) is dict and not row.is_open else []
        if len(cells) > key and cells[key] in left:
            changed = [at for at, differs in enumerate(map(ne, cells, _cells(left[cells[key]]))) if differs]
            if not changed or (ours.summary.failed and not changed[1:] and changed[0] in mendable):
                found.add(cells[key])
    return 2 * len(found) > len(left)


def _cells(row: Row) -> list[str]:
    """Without their names, since the header may be what was mended."""
    return list(map(str, row.input.values()))


def _hash(payload: Any) -> int:
    """The order of a file's columns does not count."""
    return hash(
        repr(sorted(payload.items(), key=lambda item: str(item[0])) if type(payload) is dict else payload)
    )


class Samples:
    """A few records of earlier instances, looked for in a new input as it is read, which is cheap.

    Only an instance with many of its samples in the input is then compared with it whole.
    """

    def __init__(self) -> None:
        self._samples: dict[int, list[Any]] = {}
        self._seen: set[Any] = set()
        self._wanted: dict[object, set[Any]] = {}
        #: The field by which a record that is no line of text is looked for.
        self._field: Any = _NONE

    def add(self, number: int, log: InstanceLog) -> None:
        count, samples = log.summary.blocks, self._samples.setdefault(number, [])
        for block in log.blocks(
            sorted({n * (count - 1) // (_SAMPLED_BLOCKS - 1) for n in range(_SAMPLED_BLOCKS)})
        ):
            good = selections.positions(selections.between(0, block.size) & ~block.failed)
            chosen = selections.of(good[:: max(1, len(good) // _SAMPLES_IN_A_BLOCK)])
            samples += block.values(chosen, entering=1).payloads
        dicts = [each for each in chain(*self._samples.values()) if type(each) is dict]
        fields = [name for name, value in (dicts[0] if dicts else {}).items() if isinstance(value, str | int)]
        self._field = max(fields, key=lambda name: len({repr(it.get(name)) for it in dicts}), default=_NONE)

    def _key(self, sample: Any, form: Any) -> Any:
        columns, separator = form
        if type(sample) is not dict or not (separator or self._field is not _NONE):
            return repr(sample)
        return (
            separator.join(str(sample.get(name)) for name in columns)
            if separator
            else sample.get(self._field)
        )

    def see(self, chunk: Chunk) -> Chunk:
        if not self._samples:
            return chunk
        form, keys = (chunk.columns, chunk.separator), chunk.values
        try:
            if form not in self._wanted:
                self._wanted[form] = {self._key(each, form) for each in chain(*self._samples.values())}
            if not chunk.separator and self._field is _NONE:
                keys = map(repr, chunk.payloads())
            elif isinstance(chunk.values, Table):
                keys = chunk.values.column(self._field)
            elif not chunk.separator:
                good = (it for at, it in enumerate(keys) if at not in chunk.errors) if chunk.errors else keys
                keys = map(
                    itemgetter(chunk.columns.index(self._field) if chunk.columns else self._field), good
                )
            self._seen |= self._wanted[form].intersection(keys)
        except (LookupError, TypeError, ValueError):
            # These records are of another shape, so the samples cannot tell.
            self._samples = {}
        return chunk

    def share(self, number: int) -> float:
        """How many of an instance's samples the input has, from 0 to 1. Without samples, 1."""
        samples = self._samples.get(number)
        found = sum(
            any(self._key(each, form) in self._seen for form in self._wanted) for each in samples or ()
        )
        return found / len(samples) if samples else 1.0
