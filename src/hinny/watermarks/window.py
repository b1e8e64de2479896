"""The rows from the floor up, which a poll reads again: tells those that are loaded from those that are new.

A row is known by the digest of all its fields, so one that has changed counts as new. That will not do for an
id: a poll by ids reads many old rows again, and a change to one of them adds no row. So while no two rows
have shared a value that is not a time, a row below the mark is known by that value.
"""

from __future__ import annotations

from typing import Any

from hinny.model.errors import InputError
from hinny.watermarks.digests import DIGEST_BYTES, Digests, Ids, digest
from hinny.watermarks.stored import Memory

#: So many ids get a digest too, in case that a second row turns up with one of them.
DIGESTED_IDS = 10_000
MOST_DIGESTS = 100_000_000
_PACK_BYTES = 1024 * DIGEST_BYTES


class Loaded:
    """The rows that the last poll left in its window."""

    def __init__(self, memory: Memory, field: str) -> None:
        self._field, self._rows = field, Digests(memory.rows)
        self._digested_ids, self._bare_ids = set(memory.digested_ids), Ids(*memory.bare_ids)
        self._met_bare, self._met_unchanged = Ids(), set[Any]()
        self._unsure: dict[Any, list[Any]] = {}

    @property
    def has_digests(self) -> bool:
        return bool(self._rows)

    def holds(self, place: Any, row: Any, its_digest: bytes | None, *, by_id: bool) -> bool:
        """True also for a row that `late_ties` may yet give."""
        if its_digest and self._rows.take(its_digest):
            if place in self._digested_ids:
                self._met_unchanged.add(place)
            return True
        if not by_id:
            return False
        if place in self._digested_ids:
            self._unsure.setdefault(place, []).append(row)
            return True
        if place not in self._bare_ids:
            return False
        if place in self._met_bare:
            raise InputError(
                f"Two rows have {self._field} = {place}, which only one had when it was loaded, and hinny "
                "cannot tell which is new. To go on, load every row from that value on again: hinny "
                f"watermark JOB --set {place}"
            )
        self._met_bare.add(place)
        return True

    def late_ties(self) -> list[Any]:
        """Once all rows are read: those that share a loaded row's id, and are not that row changed."""
        unsure = self._unsure.items()
        return [row for at, rows in unsure if len(rows) > 1 or at in self._met_unchanged for row in rows]


class Window:
    """The rows that this poll leaves for the next."""

    def __init__(self, field: str, *, has_ties: bool) -> None:
        self._field, self._has_ties = field, has_ties
        #: Digests in the order of reading, each pack with its highest position, by which it can be dropped.
        self._packs: list[tuple[Any, bytes]] = []
        self._pack, self._highest, self._prune_at = bytearray(), None, 64
        self._unplaced = bytearray()
        self._digested_ids, self._bare_ids = set[Any](), Ids()
        #: The highest id, which keeps its digest until a higher one comes.
        self._top: tuple[Any, bytes] | None = None

    def add_unplaced(self, its_digest: bytes) -> None:
        """A row without a value, which every poll reads."""
        self._unplaced += its_digest

    def add(self, place: Any, its_digest: bytes, floor: Any) -> None:
        if not self._pack or place > self._highest:
            self._highest = place
        self._pack += its_digest
        if len(self._pack) == _PACK_BYTES:
            self._close_pack()
            if len(self._packs) > self._prune_at:
                self._prune(floor)

    def add_id(self, place: Any, row: Any, its_digest: bytes | None, *, is_top: bool) -> None:
        is_tie = (
            place in self._digested_ids or place in self._bare_ids or (self._top and self._top[0] == place)
        )
        self._has_ties |= bool(is_tie)
        if self._has_ties:
            self.add(place, its_digest or digest(row), None)
        elif len(self._digested_ids) < DIGESTED_IDS:
            self._digested_ids.add(place)
            self.add(place, its_digest or digest(row), None)
        elif is_top:
            if self._top:
                self._bare_ids.add(self._top[0])
            self._top = place, its_digest or digest(row)
        else:
            self._bare_ids.add(place)

    def _close_pack(self) -> None:
        if self._pack:
            self._packs.append((self._highest, bytes(self._pack)))
            self._pack.clear()

    def _prune(self, floor: Any) -> None:
        if floor is not None:
            self._packs = [pack for pack in self._packs if pack[0] >= floor]
        self._prune_at = len(self._packs) * 9 // 8 + 64
        if len(self._packs) * _PACK_BYTES > MOST_DIGESTS * DIGEST_BYTES:
            raise InputError(
                f"The watermark on {self._field} would have to remember more than {MOST_DIGESTS:,} rows, to "
                "tell them from late ones. Give a shorter lookback=, or follow a column that fewer rows "
                "share."
            )

    def store(self, memory: Memory, floor: Any) -> None:
        if self._top:
            self._digested_ids.add(self._top[0])
            self.add(*self._top, None)
        self._close_pack()
        self._prune(floor)
        memory.rows = [*(pack for _, pack in self._packs), bytes(self._unplaced)]
        memory.has_ties, memory.bare_ids = self._has_ties, self._bare_ids.stored()
        memory.digested_ids = [] if self._has_ties else list(self._digested_ids)
