"""Stores a large value of a job's state once, in pieces, since each copy of it would take its size in memory.

A small reference takes the value's place in the instance's log, in the catalog and in what undoes a poll.
Only the holder of the job's state lease uses this.
"""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from typing import Any

from hinny import pickling
from hinny.store.home import Home
from hinny.store.lease import Lease

PREFIX = "piece "
#: Has the job's key and the number of pieces, for each large value's name.
_INDEX = f"{PREFIX}index"
_REFERENCE = "hinny: in pieces"
PIECE_BYTES = 2**20


def _name_in(value: Any) -> str | None:
    return value.get(_REFERENCE) if type(value) is dict else None


class LargeValues:
    def __init__(self, home: Home, job: str, lease: Lease) -> None:
        self._home, self._job, self._lease = home, job, lease

    def _index(self) -> dict[str, tuple[str, int]]:
        return dict(self._home.state_value(self._job, _INDEX, {}))

    def put(self, key: str, value: Any) -> Any:
        """Gives what to store in the value's place: a reference, or the value itself if it is small."""
        name, count = os.urandom(16).hex(), 0

        def store(piece: bytes) -> None:
            nonlocal count
            changes = {f"{PREFIX}{name} {count}": piece, _INDEX: self._index() | {name: (key, count + 1)}}
            self._home.change_state(self._job, changes, lease=self._lease)
            count += 1

        pending = bytearray()

        class File:
            def write(self, data: bytes) -> None:
                pending.extend(data)
                while len(pending) >= PIECE_BYTES:
                    store(bytes(pending[:PIECE_BYTES]))
                    del pending[:PIECE_BYTES]

        pickling.dump_to(File(), value)
        if not count:
            return value
        store(bytes(pending))
        return {_REFERENCE: name}

    def get(self, stored: Any) -> Any:
        if (name := _name_in(stored)) is None:
            return stored
        data = io.BytesIO()
        for number in range(self._index()[name][1]):
            data.write(self._home.state_value(self._job, f"{PREFIX}{name} {number}"))
        return pickling.load(data.getvalue())

    def sweep(self, earlier_states: Collection[dict[str, Any]]) -> None:
        """Removes those to which neither the job's state nor an earlier one refers."""
        index = self._index()
        for name, (key, count) in list(index.items()):
            values = [self._home.state_value(self._job, key), *(each.get(key) for each in earlier_states)]
            if name not in map(_name_in, values):
                del index[name]
                pieces = dict.fromkeys(f"{PREFIX}{name} {number}" for number in range(count))
                self._home.change_state(self._job, pieces | {_INDEX: index or None}, lease=self._lease)
