"""Streams that can be read any number of times, as Mule's can. What is large waits in a nameless file."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

from hinny.engine import locate_home

PIECE = 2**20
_ITEMS_IN_MEMORY = 2000


class Spool:
    def __init__(self) -> None:
        # The home is private, and is on a disk also where the usual temporary folder is in memory.
        home = locate_home()
        self._file = tempfile.TemporaryFile(dir=home if os.path.isdir(home) else None)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> None:
        self.size += self._file.write(data)

    def read_at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self), PIECE)


class _Cursor(io.RawIOBase):
    def __init__(self, spool: Spool) -> None:
        self._spool, self._offset = spool, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read_at(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def hold_bytes(pieces: Iterable[bytes]) -> bytes | Spool:
    start, pieces = bytearray(), iter(pieces)
    for piece in pieces:
        start += piece
        if len(start) > PIECE:
            spool = Spool()
            spool.add(bytes(start))
            for later in pieces:
                spool.add(later)
            return spool
    return bytes(start)


class Items:
    """A long array."""

    def __init__(self, first: list[Any], rest: Iterator[Any]) -> None:
        self._spool, self._count = Spool(), 0
        while first:
            self._spool.add(pickle.dumps(first, 5))
            self._count += len(first)
            first = list(islice(rest, 500))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        stream, left = self._spool.open(), self._count
        while left:
            batch = pickle.load(stream)
            left -= len(batch)
            yield from batch

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def hold_items(items: Iterable[Any]) -> list[Any] | Items:
    """Reads them all now, so that an error comes from the element that caused it."""
    items = iter(items)
    first = list(islice(items, _ITEMS_IN_MEMORY))
    return first if len(first) < _ITEMS_IN_MEMORY else Items(first, items)


def in_groups(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    items = iter(items)
    return iter(lambda: list(islice(items, size)), [])
