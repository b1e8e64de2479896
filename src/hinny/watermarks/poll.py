"""One reading of a watermarked source."""

from __future__ import annotations

import logging
from collections.abc import Callable, MutableMapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from hinny.model.durations import Duration
from hinny.model.errors import InputError, UsageError
from hinny.watermarks.clock import Clock
from hinny.watermarks.floor import Floor, below
from hinny.watermarks.positions import has_zone, position, storable
from hinny.watermarks.stored import Keys, Memory
from hinny.watermarks.window import Loaded, Row, Window

log = logging.getLogger("hinny")
_SKEW = timedelta(minutes=5)


class Poll:
    """Says from which value to read, tells the new rows from the loaded ones, and moves the mark."""

    def __init__(
        self,
        state: MutableMapping[str, Any],
        keys: Keys,
        claims: dict[str, bytes],
        field: str,
        start: Any,
        lookback: Duration | None,
        clock: Clock,
    ) -> None:
        """`claims` are the keys and values that say whose mark this is."""
        self._state, self._keys, self._claims, self._field, self._clock = state, keys, claims, field, clock
        stored = state.get(keys.memory)
        memory = Memory() if stored is None else Memory.load(stored)
        #: The mark with which the poll began, or None.
        self.mark = self._next_mark = state.get(keys.mark)
        #: The mark was taken from a row, not from an operator, so it has the rows' type.
        self.settled = stored is not None and self.mark is not None
        #: The lowest value wanted, itself included. None asks for every row.
        self.since = start
        if self.mark is not None:
            # Nothing is known of the rows further below an operator's mark, or one of version 0.1.
            self.since = memory.floor if memory.polled_at else below(self.mark, lookback, field)
            if start is not None:
                self.check(start, self.mark)
                is_lower = self.since is None or position(self.since) < position(start)
                if is_lower and position(start) <= position(self.mark):
                    self.since = start
        self._lowest, self._first_top = (
            None if at is None else position(at) for at in (self.since, self.mark)
        )
        self._top, self._highest = self._first_top, (None, None)
        self._loaded, self._window = Loaded(memory, field), Window(memory, field)
        self._floor, self._transactions = Floor(lookback, field, clock, memory), memory.transactions
        self._is_confirmed = not all(map(state.get, claims))
        self._is_outdated = stored is not None and (self._is_confirmed or not memory.polled_at)
        self._memory, self._columns = memory, memory.columns
        self._surely_past = clock.now + min(clock.possible_offsets())
        self._latest = clock.now + max(clock.possible_offsets())
        self._by_id: bool | None = None
        # A lookback that the user gave may be meant to bring recent rows' changes.
        self._by_key = lookback is None
        self._next_floor, self._window.floor, self._rows_until_raise = self.since, self._lowest, 0
        self._any_new = False

    def check(self, value: Any, other: Any) -> None:
        """Raises unless two values of the field are of one kind."""
        try:
            _ = position(value) < position(other)
        except TypeError:
            raise InputError(
                f"The watermark on {self._field} cannot compare {value!r} with {other!r}. The "
                "field's values, start= and the stored mark must all be times, all numbers or all text."
            ) from None

    def is_new(self, value: Any, row: Any) -> bool:
        """Whether to deliver `row`, whose watermark field holds `value`. Call it once for each row read."""
        return bool(self.new_rows([value], [row]))

    def new_rows(self, values: Sequence[Any], rows: Sequence[Any], columns: Sequence[str] = ()) -> list[Any]:
        """The rows to deliver, for less than `is_new` on each. `columns` names the cells of tuples."""
        places, self._columns = list(map(self._advance, values)), tuple(columns)
        self._rows_until_raise -= len(rows)
        if self._rows_until_raise < 0:
            self._raise_floor()
            self._rows_until_raise = 100
        read = zip(values, places, rows, strict=True)
        new = [row for value, place, row in read if self._admit(value, Row(place, row, columns))]
        self._any_new |= bool(new)
        return new

    def _advance(self, value: Any) -> Any:
        """Moves the next mark, and returns the value's position."""
        if value is None or value == "":
            return None
        place = position(value)
        try:
            if self._highest[0] is None or place > self._highest[0]:
                self._highest = place, value
            if self._lowest is not None and place < self._lowest:
                return place
            if (self._top is None or place >= self._top) and not self._is_future(value, place):
                self._top, self._next_mark = place, value
        except TypeError:
            for other in (self._highest[1], self.since, self._next_mark):
                self.check(value, value if other is None else other)
            raise
        if self._by_id is None:
            self._by_id = self._floor.finds_ids(place)
        return place

    def _is_future(self, value: Any, place: Any) -> bool:
        """Rows that are yet to be written would lie below such a time."""
        if not isinstance(place, datetime) or place <= self._surely_past:
            return False
        return place > self._clock.now or not has_zone(value)

    def _raise_floor(self) -> None:
        if self._next_mark is not None:
            self._next_floor = self._floor.under(self._next_mark, self._next_floor)
            self._window.floor = None if self._next_floor is None else position(self._next_floor)

    def _admit(self, value: Any, row: Row) -> bool:
        place, window = row.place, self._window
        if place is None:
            window.add_by_digest(row)
        elif self._lowest is not None and place < self._lowest:
            return False
        elif window.floor is None or place >= window.floor:
            if self._by_id:
                window.add_id(row)
            elif self._by_key:
                # Unlike the mark, this goes by the clock that is furthest ahead.
                window.add_by_key(row, is_future=self._is_future(value, place) and place > self._latest)
            else:
                window.add_by_digest(row)
        earlier = self._memory.columns
        if not earlier or earlier == self._columns:
            return not self._loaded.holds(row)
        return not (self._loaded.holds(row.known_by(earlier)) or self._may_have_been_loaded(value, row))

    def _may_have_been_loaded(self, value: Any, row: Row) -> bool:
        """Under a column that is no longer selected. Raises unless the operator has said that it was."""
        memory, place = self._memory, row.place
        if not (gone := [name for name in memory.columns if name not in self._columns]):
            return False
        if place is None:
            is_in_doubt = bool(memory.rows[-1])
        else:
            is_known_by_key = memory.keys and not set(gone).intersection(memory.keys[0])
            is_below_the_mark = self._first_top is not None and place < self._first_top
            was_in_reach = memory.highest is not None and place <= memory.highest
            is_in_doubt = was_in_reach and not (is_known_by_key and is_below_the_mark)
        if is_in_doubt and not self._is_confirmed:
            raise UsageError(
                f"The query no longer selects {', '.join(gone)}, so hinny cannot tell whether it has loaded "
                f"the row with {self._field} = {value}. It has, unless that row was committed after the last "
                "poll. To take such rows as loaded: hinny watermark JOB --confirm. To load them again: hinny "
                "watermark JOB --set VALUE."
            )
        return is_in_doubt

    def finish(self, highest: Callable[[], Any] = lambda: None) -> list[Any]:
        """Moves the mark, once every row has been read. Returns the new rows that only now can be told.

        If the source gave no value at all, `highest` is asked for the highest that it has.
        """
        self._report(highest)
        self._raise_floor()
        late, floor = self._loaded.late_ties(), self._next_floor
        has_moved = self._top != self._first_top
        has_changed = self._window.floor != self._lowest or self._floor.transactions != self._transactions
        if self._any_new or late or has_moved or self._is_outdated or (self.settled and has_changed):
            mark = storable(self._next_mark)
            sightings = self._floor.sightings(mark if has_moved or not self.settled else None)
            memory = Memory(storable(floor), storable(self._clock.now), sightings, self._floor.transactions)
            memory.columns = self._columns
            self._window.store(memory)
            self._state.update({self._keys.memory: vars(memory), **self._claims})
            if mark is not None:
                self._state[self._keys.mark] = mark
        return late

    def _report(self, ask_highest: Callable[[], Any]) -> None:
        if self.mark is None:
            return
        top, highest = self._first_top, self._highest[1]
        if highest is None:
            highest = ask_highest()
        cause = None
        if highest not in (None, "") and position(highest) < top:
            cause = f"The source's highest {self._field}, {highest}, lies below the watermark, {self.mark}."
        elif isinstance(top, datetime):
            east = timedelta(0) if has_zone(self.mark) else max(self._clock.possible_offsets())
            if top > self._clock.now + east + _SKEW:
                cause = f"The watermark, {self.mark}, is ahead of the source's clock."
        if cause:
            log.warning(
                "%s Rows that are written below it will not be loaded. If the source was emptied or "
                "restored, or the watermark is wrong, set it back: hinny watermark JOB --set VALUE",
                cause,
            )
