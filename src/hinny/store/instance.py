"""The file of one instance: its summary, blocks, entries, open groups and notes."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hinny.model.errors import StoreError
from hinny.store import inert, values
from hinny.store.block import Block, Entry, Load, StoredBlock
from hinny.store.database import Database
from hinny.store.summary import Summary

SCHEMA = (
    "CREATE TABLE note (key TEXT PRIMARY KEY, value) WITHOUT ROWID",
    "CREATE TABLE block (number INTEGER PRIMARY KEY, first INTEGER, size INTEGER, input BLOB)",
    "CREATE TABLE entry (id INTEGER PRIMARY KEY, block INTEGER, position INTEGER, failed INTEGER, body BLOB)",
    "CREATE INDEX entry_by_block ON entry (block, id, position, failed)",
    "CREATE TABLE open_group (number INTEGER PRIMARY KEY, id TEXT, step INTEGER, members BLOB, marked INT)",
)
_MOST_BUFFERED_BYTES = 2_000_000
_PAGE = 4096


class StoredGroup(NamedTuple):
    #: Rises in the order in which groups were formed.
    number: int
    id: str
    step: int
    #: (block, positions)
    members: list[tuple[int, list[int]]]
    marked: bool = False


class InstanceFile:
    """Changes are buffered, and `commit` syncs them together with the summary that counts them.

    Threads may share it. After a write has failed it refuses all others, since the counts in memory no
    longer match the disk.
    """

    def __init__(self, path: Path, new: Summary | None = None) -> None:
        self.path = path
        self._db = Database(path, SCHEMA, create=new is not None)
        self.lock = self._db.lock
        self._blocks: list[tuple[int, int, int, bytes]] = []
        self._entries: list[tuple[int, int, int, bytes]] = []
        self._groups: list[tuple[int, str, int, bytes, bool]] = []
        self._closed_groups: list[int] = []
        self._buffered_bytes = 0
        self._buffered_for: set[int] = set()
        self._broken: StoreError | None = None
        self.is_dirty = False
        try:
            self.summary = new or Summary.decode(
                self._db.read("SELECT value FROM note WHERE key = 'summary'")[0][0]
            )
        except (StoreError, LookupError, ValueError, TypeError) as error:
            self.close()
            raise StoreError(f"{path} is damaged: its summary cannot be read.") from error

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> InstanceFile:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Writing

    def add_block(self, size: int, encoded_input: bytes) -> StoredBlock:
        summary = self.summary
        row = (summary.blocks, summary.loaded + 1, size, values.compress(encoded_input))
        self._blocks.append(row)
        summary.count_block(size)
        self._grown(row[0], len(row[3]))
        return StoredBlock(*row[:3], len(summary.steps), row[3], [], str(self.path))

    def add_entry(self, entry: Entry | None) -> None:
        if entry:
            with self.lock:
                self._entries.append((entry.block, entry.position, entry.failed, entry.body))
                self.summary.count(entry)
                self._grown(entry.block, len(entry.body))

    def _grown(self, block: int, size: int) -> None:
        self.is_dirty = True
        self._buffered_for.add(block)
        self._buffered_bytes += size + 100
        if self._buffered_bytes > _MOST_BUFFERED_BYTES:
            self._flush()

    def add_group(self, group: StoredGroup) -> None:
        with self.lock:
            self._groups.append((*group[:3], pickle.dumps(group.members, 5), group.marked))
            self.is_dirty = True

    def mark_group(self, number: int, marked: bool) -> None:
        with self.lock:
            self._flush(("UPDATE open_group SET marked = ? WHERE number = ?", (marked, number)))

    def close_group(self, number: int) -> None:
        with self.lock:
            self._closed_groups.append(number)
            self.is_dirty = True

    def set_note(self, key: str, value: Any) -> None:
        self.set_encoded_note(key, json.dumps(value))

    def set_encoded_note(self, key: str, value: str | bytes) -> None:
        with self.lock:
            self._flush(("INSERT OR REPLACE INTO note VALUES (?, ?)", (key, value)))

    def forget_records(self) -> None:
        with self.lock:
            self._flush(("DELETE FROM block", ()), ("DELETE FROM entry", ()))
            self.summary.forget_records()

    def _flush(self, *statements: tuple[str, Sequence[Any]], commit: bool = False) -> None:
        if self._broken:
            raise self._broken
        try:
            self._db.insert("block", self._blocks)
            self._db.insert("entry (block, position, failed, body)", self._entries)
            self._db.insert("open_group", self._groups)
            if self._closed_groups:
                numbers = ",".join(map(str, self._closed_groups))
                self._db.write(f"DELETE FROM open_group WHERE number IN ({numbers})")
            for statement in statements:
                self._db.write(*statement)
            if commit:
                self._db.commit()
        except BaseException as error:
            self._broken = error if isinstance(error, StoreError) else StoreError("A write was interrupted.")
            self._db.rollback()
            raise
        for buffer in (self._blocks, self._entries, self._groups, self._closed_groups, self._buffered_for):
            buffer.clear()
        self._buffered_bytes = 0
        self.is_dirty = not commit

    def commit(self) -> None:
        with self.lock:
            summary = ("INSERT OR REPLACE INTO note VALUES ('summary', ?)", (self.summary.encode(),))
            self._flush(summary, commit=True)

    # Reading

    def encoded_note(self, key: str) -> Any:
        rows = self._db.read("SELECT value FROM note WHERE key = ?", (key,))
        return rows[0][0] if rows else None

    def note(self, key: str, default: Any = None) -> Any:
        encoded = self.encoded_note(key)
        return default if encoded is None else json.loads(encoded)

    def block(self, number: int, load: Load = values.load) -> Block:
        return self.blocks([number], load)[0]

    def blocks(self, numbers: Sequence[int], load: Load = values.load) -> list[Block]:
        chosen = ",".join(map(str, numbers))
        with self.lock:
            if not self._buffered_for.isdisjoint(numbers):
                self._flush()
            rows = self._db.read(
                f"SELECT number, 0, first, size, input FROM block WHERE number IN ({chosen})"
                f" UNION ALL SELECT block, id, 0, 0, body FROM entry WHERE block IN ({chosen})"
            )
        found: dict[int, StoredBlock] = {}
        steps, path = len(self.summary.steps), str(self.path)
        for number, entry, first, size, data in sorted(rows):
            if not entry:
                found[number] = StoredBlock(number, first, size, steps, data, [], path)
            elif number in found:
                found[number].bodies.append(data)
        if missing := set(numbers) - found.keys():
            raise StoreError(f"{self.path} is damaged: block {min(missing)} is missing.")
        return [Block(found[number], load) for number in numbers]

    def block_of(self, record: int) -> int:
        """The number of the block that holds a record."""
        # A block is short only where the input's file or columns change, so the first guess is usually right.
        low, high = (record - 1) // self.summary.block_size, self.summary.blocks - 1
        middle = low
        while low < high:
            [(first, size)] = self._db.read("SELECT first, size FROM block WHERE number = ?", (middle,))
            if first <= record < first + size:
                return middle
            low, high = (middle + 1, high) if record >= first else (low, middle - 1)
            middle = (low + high) // 2
        return low

    def progress(self, start: int = 0) -> Iterator[tuple[int, int, int]]:
        """(block, position, failed records) for each block from `start` on that has an entry, in order."""
        with self.lock:
            if self._entries:
                self._flush()
        # In SQLite, the other columns come from the row that has the maximum.
        query = "SELECT block, position, failed, max(id) FROM entry WHERE block >= ? GROUP BY block LIMIT ?"
        while rows := self._db.read(query, (start, _PAGE)):
            for block, position, failed, _ in rows:
                yield block, position, failed
            start = rows[-1][0] + 1

    def blocks_with_failures(self, start: int = 0) -> Iterator[int]:
        return (block for block, _, failed in self.progress(start) if failed)

    def open_groups(self) -> list[StoredGroup]:
        with self.lock:
            if self._groups or self._closed_groups:
                self._flush()
            rows = self._db.read("SELECT * FROM open_group ORDER BY number")
        return [
            StoredGroup(n, id_, step, inert.load(members), bool(mark)) for n, id_, step, members, mark in rows
        ]
