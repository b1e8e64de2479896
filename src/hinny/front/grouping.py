"""`hinny.grouped`: one record for each key, whose rows are brought together on disk."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from hinny.front import data_frames
from hinny.front.keys import Key, reader_of
from hinny.masking.errors import as_sentence
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source

#: A record is held in memory whole.
MOST_ROWS = 1_000_000
_CHUNK_BYTES = 200_000
_IN_ORDER = """SELECT first, rows FROM (
    SELECT rowid AS id, min(rowid) OVER (PARTITION BY key) AS first, rows FROM run) ORDER BY first, id"""


def grouped(source: Iterable[Any], key: Key) -> Source:
    """A source with one record for each key, whose payload is the list of its rows, adjacent or not.

    Records come in the order of their first rows. `key` is a field, a list of fields, or a function of a row.
    """
    if isinstance(source, str | bytes) or not isinstance(source := data_frames.as_records(source), Iterable):
        raise UsageError("grouped takes the rows first, such as files.read(path), and then the key.")
    return _Grouped(source, key)


class _Grouped(Source):
    def __init__(self, source: Iterable[Any], key: Key) -> None:
        self.source, self._key_of = source, reader_of(key)

    def probe(self) -> str | None:
        return self.source.probe() if isinstance(self.source, Source) else None

    def _runs(self, loading: Loading) -> Iterator[tuple[str, bytes]]:
        """Neighbours that share a key are stored as one: (key, their file, lines and rows)."""
        source, count = self.source, 0
        for chunk in (
            source.chunks(loading) if isinstance(source, Source) else (Chunk([row]) for row in source)
        ):
            for message in chunk.errors.values():
                raise InputError(f"{message} Its group is unknown, so no group can be taken as whole.")
            rows, start = chunk.payloads(), 0
            keys: list[str] = []
            try:
                keys.extend(map(self._key_of, rows))
            except Exception as error:
                place = chunk.origin(len(keys)) or f"Row {count + len(keys) + 1}"
                raise InputError(f"{place} has no key. {as_sentence(error)}") from error
            for key, same in groupby(keys):
                stop = start + len(list(same))
                lines = chunk.lines and list(chunk.lines[start:stop])
                yield key, pickle.dumps((chunk.file, lines, rows[start:stop]), 5)
                start = stop
            count += len(rows)

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        loading.reshaped = True
        # A temporary database, which sorts on disk.
        with closing(sqlite3.connect("", check_same_thread=False)) as db:
            try:
                db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE run (key, rows)")
                db.executemany("INSERT INTO run VALUES (?, ?)", self._runs(loading))
                yield from _as_chunks(db.execute(_IN_ORDER))
            except sqlite3.OperationalError as error:
                raise InputError(f"The rows cannot be grouped in the temporary folder: {error}.") from None


def _as_chunks(runs: Iterable[tuple[int, bytes]]) -> Iterator[Chunk]:
    groups, places, weight, chunk_file = list[Any](), list[Any](), 0, None
    for _, same in groupby(runs, itemgetter(0)):
        rows, lines, first_file = list[Any](), list[Any](), None
        for _, data in same:
            file, its_lines, its_rows = pickle.loads(data)
            first_file = first_file if rows else file
            lines += (
                (its_lines or ()) if file == first_file else [f"{file} line {n}" for n in its_lines or ()]
            )
            rows += its_rows
            weight += len(data)
            if len(rows) > MOST_ROWS:
                raise InputError(
                    f"More than {MOST_ROWS:,} rows have one key, which is the limit for a record."
                )
        if groups and (first_file != chunk_file or weight > _CHUNK_BYTES):
            yield Chunk(groups, file=chunk_file, lines=places if chunk_file else None)
            groups, places, weight = [], [], 0
        groups.append(rows)
        places.append(tuple(lines) or None)
        chunk_file = first_file
    if groups:
        yield Chunk(groups, file=chunk_file, lines=places if chunk_file else None)
