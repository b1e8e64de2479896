"""The payloads and vars of some of a block's records, and how they are encoded."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress, pairwise
from typing import Any

from hinny import pickling
from hinny.model.tables import ColumnTable, FlatTable, Table, join
from hinny.store import selections
from hinny.store.selections import Selection

Load = Callable[[bytes], Any]
_LARGEST_TO_DECODE_AGAIN = 500_000


def table_of(columns: tuple[str, ...], encoded: Any, count: int) -> Table:
    if isinstance(encoded, tuple):
        return ColumnTable(columns, encoded, count)
    if isinstance(encoded, list):
        return FlatTable(columns, encoded)
    from hinny.frames import FrameTable

    return FrameTable.decode(encoded)


@lru_cache(2)
def _table_in(data: bytes, count: int) -> Any:
    packed, _, columns = pickle.loads(data)
    return ColumnTable(columns, packed, count)


class EncodedTable(ColumnTable):
    """Some rows of a table that `Values.encode` gave, decoded only by the thread that uses them.

    Cells that wait as objects scatter the heap, which slows every allocation and not only their own.
    """

    def __init__(self, columns: tuple[str, ...], data: bytes, of: int, rows: range) -> None:
        self.columns, self._data, self._of, self._rows, self._count = columns, data, of, rows, len(rows)

    @cached_property
    def packed(self) -> Any:  # type: ignore[override]
        return _table_in(self._data, self._of).cut(self._rows.start, self._rows.stop).packed

    def cut(self, start: int, stop: int) -> Table:
        return EncodedTable(self.columns, self._data, self._of, self._rows[start:stop])

    def joined(self, others: Sequence[Any]) -> Table | None:
        """Neighbours in one patch become one again, so that its texts need not be cut."""
        pieces: list[Any] = [self]
        for other in others:
            last = pieces[-1]
            is_same = type(other) is type(last) is EncodedTable and other._data is last._data
            if is_same and other._rows.start == last._rows.stop:
                rows = range(last._rows.start, other._rows.stop)
                pieces[-1] = EncodedTable(last.columns, last._data, last._of, rows)
            else:
                pieces.append(other)
        return ColumnTable.joined(pieces[0], pieces[1:])


@dataclass(slots=True)
class Values:
    selection: Selection = 0
    #: One for each selected record, in order: a list, or a `Table`.
    payloads: Sequence[Any] = ()
    #: By position. A record that has none here has the instance's.
    vars: dict[int, Any] = field(default_factory=dict)

    @staticmethod
    def of(payloads: dict[int, Any], variables: dict[int, Any]) -> Values:
        """From payloads by position, in any order."""
        positions = sorted(payloads)
        in_order = payloads.values() if positions == list(payloads) else map(payloads.__getitem__, positions)
        return Values(selections.of(positions), list(in_order), variables)

    def has(self, position: int) -> bool:
        return bool(self.selection >> 8 * position & 1)

    def by_position(self) -> dict[int, Any]:
        return dict(zip(selections.positions(self.selection), self.payloads, strict=True))

    def only(self, wanted: Selection) -> Values:
        """Those of its records that are wanted. Their payloads are not copied."""
        own, payloads = self.selection, self.payloads
        if (wanted := wanted & own) == own:
            return self
        if not wanted:
            return Values()
        start, count = selections.before(own, selections.lowest(wanted)).bit_count(), wanted.bit_count()
        if (own & ((1 << wanted.bit_length()) - 1)).bit_count() == start + count:
            stop = start + count
            payloads = payloads.cut(start, stop) if isinstance(payloads, Table) else payloads[start:stop]
        else:
            # A byte of the sum is 0 for a record that is not here, 1 for one to leave and 2 for one to keep.
            keeps = selections.flags(own + wanted).translate(b"\0\0\1".ljust(256), b"\0")
            payloads = payloads.pick(keeps) if isinstance(payloads, Table) else [*compress(payloads, keeps)]
        variables = {at: each for at, each in self.vars.items() if wanted >> 8 * at & 1} if self.vars else {}
        return Values(wanted, payloads, variables)

    @staticmethod
    def merged(pieces: Sequence[Values]) -> Values:
        """Tables that follow one another stay a table."""
        if pieces and all(
            one.selection < other.selection & -other.selection for one, other in pairwise(pieces)
        ):
            variables = {at: own for piece in pieces for at, own in piece.vars.items()}
            return Values(sum(it.selection for it in pieces), join([it.payloads for it in pieces]), variables)
        payloads, variables = dict[int, Any](), dict[int, Any]()
        for piece in pieces:
            payloads |= piece.by_position()
            variables |= piece.vars
        return Values.of(payloads, variables)

    def encode(self) -> bytes:
        payloads = self.payloads
        if not isinstance(payloads, Table):
            return pickling.dump((payloads, self.vars))
        if self.vars:
            return pickling.dump((payloads.encode(), self.vars, payloads.columns))
        writer = pickle.Pickler(buffer := io.BytesIO(), 5)
        # Immutable cells need no memo of the objects that were seen, which takes half of pickle's time.
        writer.fast = True
        writer.dump((payloads.encode(), self.vars, payloads.columns))
        return buffer.getvalue()

    def for_waiting(self, encoded: bytes) -> Values:
        """The same values, with a table left as `encode` gave it until it is used."""
        table, count = self.payloads, len(self.payloads)
        if type(table) is not ColumnTable or self.vars or len(encoded) > _LARGEST_TO_DECODE_AGAIN:
            return self
        return Values(self.selection, EncodedTable(table.columns, encoded, count, range(count)))

    @staticmethod
    def decode(selection: Selection, data: bytes, load: Load) -> Values:
        payloads, variables, *columns = load(data)
        if columns:
            payloads = table_of(columns[0], payloads, selection.bit_count())
        return Values(selection, payloads, variables)
