"""The rows from the floor up, which a poll reads again: tells those that are loaded from those that are new.

A row is known by an entry of 8 bytes: its key, and the start of the digest of all its fields, which tells two
rows with one key apart. So a row that was edited and kept its value, as it keeps `created_at`, is not new.
Where a change must count as new, the entry is the whole digest. While no two rows have shared a value that is
not a time, that value is an id: it is the whole key, and most such rows need only a bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from datetime import datetime
from typing import Any

from hinny.model.errors import InputError
from hinny.watermarks.digests import DIGEST_BYTES, Digests, Ids, digest
from hinny.watermarks.row_keys import KEY_BYTES, KeyFields, fields_in, key_of
from hinny.watermarks.stored import Memory

#: So many ids get an entry, and so many changed rows are held, in case that a second row has their key.
MOST_TOLD_APART = 10_000
MOST_DIGESTS = 100_000_000
_PACK_BYTES = 1024 * DIGEST_BYTES


class Row:
    """A row that a poll has read. Its digest and keys are worked out once, and only if they are needed."""

    __slots__ = ("_columns", "_digest", "_fields", "_key", "_names", "content", "place")

    def __init__(self, place: Any, content: Any, columns: Sequence[str]) -> None:
        self.place, self.content, self._columns = place, content, columns
        self._digest = self._key = b""
        self._fields: dict[Any, Any] = {}
        self._names: tuple[Any, ...] | None = None

    def digest(self) -> bytes:
        self._digest = self._digest or digest(self.content)
        return self._digest

    def fields(self) -> dict[Any, Any]:
        self._fields = self._fields or fields_in(self.content, self._columns)
        return self._fields

    def known_by(self, columns: Sequence[str]) -> Row:
        """With the digest that it had when the query gave these columns."""
        row = Row(self.place, self.content, self._columns)
        row._digest = digest(tuple(map(self.fields().get, columns)))
        return row

    def entry(self, names: tuple[Any, ...]) -> bytes:
        if names != self._names:
            self._names, self._key = names, key_of(self.place, self.fields() if names else {}, names)
        return self._key + self.digest()[: DIGEST_BYTES - KEY_BYTES]


class Loaded:
    """The rows that the last poll left in its window."""

    def __init__(self, memory: Memory, field: str) -> None:
        self._field, self._entries = field, Digests(memory.rows)
        self._keys, self._highest = memory.keys, memory.highest
        self._bare_ids, self._met_bare = Ids(*memory.bare_ids), Ids()
        #: The keys of the rows that seem to be loaded ones changed, and the first of those rows by key.
        self._changed, self._held = bytearray(), dict[bytes, list[Any]]()
        self._lowest_not_held: Any = None

    def holds(self, row: Row) -> bool:
        """True also for a row that `late_ties` may yet give."""
        place, entries = row.place, self._entries
        if entries and entries.take(row.digest()):
            return True
        if self._keys and place is not None and place <= self._highest:
            if any(entries.take(row.entry(names)) for names in self._keys):
                return True
            for names in self._keys:
                if (key := row.entry(names)[:KEY_BYTES]) in entries:
                    self._hold(key, row)
                    return True
        if place is None or place not in self._bare_ids:
            return False
        if place in self._met_bare:
            raise self._cannot_tell(place)
        self._met_bare.add(place)
        return True

    def _hold(self, key: bytes, row: Row) -> None:
        self._changed += key
        if key in self._held or len(self._held) < MOST_TOLD_APART:
            self._held.setdefault(key, []).append(copy(row.content))
        elif self._lowest_not_held is None or row.place < self._lowest_not_held:
            self._lowest_not_held = row.place

    def late_ties(self) -> list[Any]:
        """Once all rows are read: the held ones whose key more rows have than were loaded."""
        keys = (bytes(self._changed[at : at + KEY_BYTES]) for at in range(0, len(self._changed), KEY_BYTES))
        shared = {key for key in keys if not self._entries.take(key)}
        if shared - self._held.keys():
            raise self._cannot_tell(self._lowest_not_held)
        return [row for key, rows in self._held.items() if key in shared for row in rows]

    def _cannot_tell(self, place: Any) -> InputError:
        return InputError(
            f"A row with {self._field} = {place} or above may be a loaded one or a late one, and hinny "
            "cannot tell which. To go on, load every row from that value on again: hinny watermark JOB "
            f"--set {place.isoformat() if isinstance(place, datetime) else place}"
        )


def _is_long_tick(place: Any) -> bool:
    """A clock that counts fractions of a second has no room in one tick for a write, a poll and a write."""
    return not (isinstance(place, datetime) and place.microsecond)


class Window:
    """The rows that this poll leaves for the next."""

    def __init__(self, memory: Memory, field: str) -> None:
        self._field, self._has_ties = field, memory.has_ties
        self._key_fields = KeyFields(field, max(memory.keys, key=len, default=()))
        self._keys: set[tuple[Any, ...]] = set()
        #: Entries in the order of reading, each pack with its highest position, by which it can be dropped.
        self._packs: list[tuple[Any, bytes]] = []
        self._pack, self._highest, self._prune_at = bytearray(), None, 64
        self._unplaced = bytearray()
        self._ids_with_entries, self._bare_ids = set[Any](), Ids()
        #: The last row at the highest value, and the digests and entries of all that have it.
        self._top: Row | None = None
        self._top_digests, self._top_entries = bytearray(), bytearray()
        self._waiting: tuple[Row, bool] | None = None
        self._has_ids = False
        #: Entries below it need not be kept.
        self.floor: Any = None

    def add_by_digest(self, row: Row) -> None:
        """For a row that is new again when it changes. One without a value is read by every poll."""
        if row.place is None:
            self._unplaced += row.digest()
        else:
            self._add(row.place, row.digest())

    def add_by_key(self, row: Row, *, is_future: bool) -> None:
        """A row waits for the next, which may show that its key needs another field."""
        if is_future and _is_long_tick(row.place):
            self.add_by_digest(row)
            return
        row.digest()  # The source may change its object meanwhile.
        self._key_fields.learn(row.fields())
        self._add_waiting()
        self._waiting = row, is_future

    def _add_waiting(self) -> None:
        if self._waiting:
            row, is_future = self._waiting
            if is_future or (self._top and row.place < self._top.place):
                self._add(row.place, self._entry(row))
            else:
                self._add_top(row)

    def add_id(self, row: Row) -> None:
        place, top = row.place, self._top
        self._has_ties |= (
            place in self._ids_with_entries or place in self._bare_ids or bool(top and top.place == place)
        )
        self._has_ids = not self._has_ties
        if self._has_ties:
            self.add_by_key(row, is_future=False)
        elif not top or place > top.place:
            self._add_top(row)
        elif self._gets_entry(place):
            self._add(place, self._entry(row))

    def _gets_entry(self, id: Any) -> bool:
        has_room = len(self._ids_with_entries) < MOST_TOLD_APART
        (self._ids_with_entries if has_room else self._bare_ids).add(id)
        return has_room

    def _entry(self, row: Row) -> bytes:
        self._keys.add(names := () if self._has_ids else self._key_fields.names)
        return row.entry(names)

    def _add_top(self, row: Row) -> None:
        if self._top and self._top.place < row.place:
            if not self._has_ids or self._gets_entry(self._top.place):
                self._add(self._top.place, self._top_entries)
            self._top_digests, self._top_entries = bytearray(), bytearray()
        self._top = row
        self._top_digests += row.digest()
        self._top_entries += self._entry(row)

    def _add(self, place: Any, entries: bytes | bytearray) -> None:
        if not self._pack or place > self._highest:
            self._highest = place
        self._pack += entries
        if len(self._pack) >= _PACK_BYTES:
            self._close_pack()
            if len(self._packs) > self._prune_at:
                self._prune()

    def _close_pack(self) -> None:
        if self._pack:
            self._packs.append((self._highest, bytes(self._pack)))
            self._pack.clear()

    def _prune(self) -> None:
        if self.floor is not None:
            self._packs = [pack for pack in self._packs if pack[0] >= self.floor]
        self._prune_at = len(self._packs) * 9 // 8 + 64
        if sum(len(pack) for _, pack in self._packs) > MOST_DIGESTS * DIGEST_BYTES:
            raise InputError(
                f"The watermark on {self._field} would have to remember more than {MOST_DIGESTS:,} rows, to "
                "tell them from late ones. Give a shorter lookback=, or follow a column that fewer rows "
                "share."
            )

    def store(self, memory: Memory) -> None:
        self._add_waiting()
        if top := self._top:
            # The source may still be in this tick, where a second write would leave the value as it is.
            is_id = self._has_ids and self._key_fields.is_watermark(top.fields())
            is_open = _is_long_tick(top.place) and not is_id
            self._add(top.place, self._top_digests if is_open else self._top_entries)
        self._close_pack()
        self._prune()
        memory.rows = [*(pack for _, pack in self._packs), bytes(self._unplaced)]
        memory.highest = max((highest for highest, _ in self._packs), default=None)
        memory.keys = sorted(self._keys, key=len, reverse=True) if self._packs else []
        memory.has_ties, memory.bare_ids = self._has_ties, self._bare_ids.stored()
