"""The log of one instance: its summary, blocks, entries, open groups and notes."""

from __future__ import annotations

import pickle
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from hinny import pickling
from hinny.model.errors import StoreError
from hinny.store import compression, inert, selections
from hinny.store.block import Block, StoredBlock
from hinny.store.entries import Entry, Position
from hinny.store.selections import Selection
from hinny.store.summary import Summary
from hinny.store.values import Load

_MOST_BUFFERED_BYTES = 2_000_000
_PAGE = 4096
# Not `os.urandom`, which hands the GIL over, nor the module's own, which a program may seed.
_random = random.Random()

#: (block, its records)
Members = list[tuple[int, Selection]]


class OpenGroup(NamedTuple):
    """A group that has been formed, and whose outcome is not yet stored."""

    #: Rises in the order in which groups were formed.
    number: int
    id: str
    step: int
    members: Members
    #: An at-most-once call has begun.
    marked: bool = False


@dataclass
class Changes:
    """Rows on their way to a log."""

    #: (number, first record, size, input)
    blocks: list[tuple[int, int, int, bytes]] = field(default_factory=list)
    #: (block, position, failed records, body)
    entries: list[tuple[int, int, int, bytes]] = field(default_factory=list)
    #: By number: (id, step, members, marked), or None to delete it.
    groups: dict[int, tuple[str, int, bytes, int] | None] = field(default_factory=dict)
    notes: dict[str, bytes] = field(default_factory=dict)
    #: The blocks and entries that are there go first.
    forget_records: bool = False


def group_id_prefix(summary: Summary, step: int) -> str:
    """A group's number follows it, so that a target's receipts tell how far the instance has come."""
    return f"{summary.uid}{step:04}"


class InstanceLog(ABC):
    """Changes are buffered, and `commit` makes them durable together with the summary that counts them.

    Threads may share it. After a write has failed it refuses all others, since the counts in memory no
    longer match what is stored.
    """

    #: The folder for temporary files, if not the system's.
    scratch: str | None = None

    def __init__(self, where: str, new: Summary | None) -> None:
        self.where = where
        self.lock = threading.RLock()
        self.is_dirty = False
        self._changes = Changes()
        self._buffered_bytes = self._last_found = 0
        self._buffered_blocks: set[int] = set()
        self._broken: StoreError | None = None
        try:
            self.summary = new or Summary.decode(self.note("summary"), self.note)
        except (StoreError, LookupError, ValueError, TypeError) as error:
            self.close()
            raise StoreError(f"{where} is damaged: its summary cannot be read.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What a back end provides

    @abstractmethod
    def close(self) -> None:
        """Drops what is not committed, and lets go of any descriptors until the log is used again."""

    @abstractmethod
    def write(self, changes: Changes, *, commit: bool) -> None:
        """Without `commit`, only this object may see them, and a crash undoes them."""

    def confirm(self) -> None:  # noqa: B027
        """Raises `StoreError` if another process has taken the instance over."""

    @abstractmethod
    def _read_note(self, key: str) -> Any: ...

    @abstractmethod
    def _read_blocks(self, numbers: Sequence[int]) -> list[tuple[int, int, int, int, bytes]]:
        """(block, 0, first, size, input) for each, and (block, id, position, failed, body) per entry."""

    @abstractmethod
    def _read_span(self, number: int) -> tuple[int, int]:
        """A block's first record and its size."""

    @abstractmethod
    def _read_progress(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """(block, position, failed) of the last entry of each block in that range, in order."""

    @abstractmethod
    def _read_groups(self) -> list[tuple[int, str, int, bytes, int]]: ...

    # Writing

    def add_block(self, size: int, encoded_input: bytes) -> StoredBlock:
        summary, stored = self.summary, compression.compress(encoded_input)
        with self.lock:
            self._changes.blocks.append(row := (summary.blocks, summary.loaded + 1, size, stored))
            summary.count_block(size)
            self._buffered(row[0], len(stored))
        return StoredBlock(*row[:3], len(summary.steps) - 1, row[3], [], self.where)

    def add_entry(self, entry: Entry | None) -> None:
        if entry:
            with self.lock:
                step, is_waiting = entry.position
                self._changes.entries.append((entry.block, 2 * step + is_waiting, entry.failed, entry.body))
                self.summary.count(entry)
                self._buffered(entry.block, len(entry.body))

    def _buffered(self, block: int, size: int) -> None:
        self.is_dirty = True
        self._buffered_blocks.add(block)
        self._buffered_bytes += size + 100
        if self._buffered_bytes > _MOST_BUFFERED_BYTES:
            self._flush()

    @cached_property
    def _groups(self) -> dict[int, OpenGroup]:
        groups = {}
        for number, group_id, step, encoded, marked in self._read_groups():
            # Format 1 has lists of positions.
            members = [(n, it if isinstance(it, int) else selections.of(it)) for n, it in inert.load(encoded)]
            groups[number] = OpenGroup(number, group_id, step, members, bool(marked))
            self.summary.groups = max(self.summary.groups, number)
        return groups

    def open_groups(self) -> list[OpenGroup]:
        with self.lock:
            return list(self._groups.values())

    def open_group(self, step: int, members: Members) -> OpenGroup:
        with self.lock:
            groups = self._groups
            number = self.summary.groups = self.summary.groups + 1
            group_id = f"{group_id_prefix(self.summary, step)}{number:010}{_random.getrandbits(32):08x}"
            self.put_group(OpenGroup(number, group_id, step, members))
            return groups[number]

    def put_group(self, group: OpenGroup) -> None:
        with self.lock:
            self._groups[group.number], self.is_dirty = group, True
            encoded = pickle.dumps(group.members, 5)
            self._changes.groups[group.number] = (group.id, group.step, encoded, int(group.marked))

    def close_group(self, number: int) -> None:
        with self.lock:
            del self._groups[number]
            self._changes.groups[number], self.is_dirty = None, True

    def set_note(self, key: str, value: bytes) -> None:
        with self.lock:
            self._changes.notes[key], self.is_dirty = value, True

    def forget_records(self) -> None:
        with self.lock:
            self._changes.blocks, self._changes.entries, self._changes.forget_records = [], [], True
            self.summary.forget_records()

    def _flush(self, *, commit: bool = False) -> None:
        """Groups and notes are small, and wait for the commit."""
        if self._broken:
            raise self._broken
        sent, self._changes = self._changes, Changes()
        if not commit:
            self._changes.groups, sent.groups = sent.groups, {}
            self._changes.notes, sent.notes = sent.notes, {}
        self._buffered_bytes, self._buffered_blocks = 0, set()
        try:
            self.write(sent, commit=commit)
        except BaseException as error:
            self._broken = error if isinstance(error, StoreError) else StoreError("A write was interrupted.")
            self.close()
            raise
        self.is_dirty = not commit

    def commit(self) -> None:
        with self.lock:
            self._changes.notes["summary"] = self.summary.encode().encode()
            self._flush(commit=True)

    # Reading

    def note(self, key: str) -> Any:
        with self.lock:
            return self._changes.notes.get(key) or self._read_note(key)

    def block(self, number: int, load: Load = pickling.load) -> Block:
        return self.blocks([number], load)[0]

    def blocks(self, numbers: Sequence[int], load: Load = pickling.load) -> list[Block]:
        with self.lock:
            if not self._buffered_blocks.isdisjoint(numbers):
                self._flush()
            rows = self._read_blocks(numbers)
        found: dict[int, StoredBlock] = {}
        for number, entry, first, size, data in sorted(rows):
            if not entry:
                found[number] = StoredBlock(
                    number, first, size, len(self.summary.steps) - 1, data, [], self.where
                )
            elif number in found:
                found[number].bodies.append(data)
        if missing := set(numbers) - found.keys():
            raise StoreError(f"{self.where} is damaged: block {min(missing)} is missing.")
        return [Block(found[number], load) for number in numbers]

    def each_block(self, load: Load = pickling.load, start: int = 0) -> Iterator[Block]:
        """In order. Small ones are read several at a time."""
        count, end = 1, self.summary.blocks
        while start < end:
            some = self.blocks(range(start, min(start + count, end)), load)
            start += count
            count = min(32, 1 + _MOST_BUFFERED_BYTES // max(each.weight for each in some))
            yield from some

    def block_of(self, record: int) -> int:
        """The number of the block that holds a record."""
        low, high = 0, self.summary.blocks - 1
        # Records are mostly asked for in order, so the last answer is the first guess.
        middle = min(self._last_found, high)
        while low < high:
            first, size = self._read_span(middle)
            if first <= record < first + size:
                low = high = middle
            else:
                low, high = (middle + 1, high) if record >= first else (low, middle - 1)
                middle = min(max(middle + (record - first) // size, low), high) if low < high else low
        self._last_found = low
        return low

    def progress(self, start: int = 0) -> Iterator[tuple[int, Position, int]]:
        """(block, position, failed records) for each block from `start` on that has an entry, in order."""
        with self.lock:
            if self._changes.entries:
                self._flush()
        positions = [Position(code // 2, bool(code % 2)) for code in range(2 * len(self.summary.steps) + 1)]
        for page in range(start, self.summary.blocks, _PAGE):
            for block, code, failed in self._read_progress(page, min(page + _PAGE, self.summary.blocks)):
                yield block, positions[code], failed

    def blocks_with_failures(self, start: int = 0) -> Iterator[int]:
        return (block for block, _, failed in self.progress(start) if failed)

    def contents(self) -> Iterator[Changes]:
        """All that it holds, piece by piece, for the `write` of another log."""
        for start in range(0, self.summary.blocks, 16):
            changes = Changes()
            numbers = range(start, min(start + 16, self.summary.blocks))
            for number, entry, one, other, data in sorted(self._read_blocks(numbers)):
                (changes.entries if entry else changes.blocks).append((number, one, other, data))
            yield changes
        stored = {key: self.note(key) for key in ("params", "vars", "state", "to withdraw")}
        notes = {key: it.encode() if isinstance(it, str) else it for key, it in stored.items() if it}
        groups: Any = {number: tuple(rest) for number, *rest in self._read_groups()}
        yield Changes(groups=groups, notes={**notes, "summary": self.summary.encode().encode()})
