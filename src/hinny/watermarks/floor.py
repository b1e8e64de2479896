"""How far below the mark the next poll must read, for the rows whose transactions were still open."""

from __future__ import annotations

import math
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from hinny.model.durations import Duration, seconds
from hinny.model.errors import UsageError
from hinny.watermarks.clock import LONG_AGO, Clock
from hinny.watermarks.positions import earlier, has_zone, position
from hinny.watermarks.stored import Memory

DEFAULT_LOOKBACK = timedelta(minutes=15)
_BETWEEN_SIGHTINGS = timedelta(seconds=30)


def below(mark: Any, lookback: Duration | None, field: str) -> Any:
    """The mark less a lookback that is a distance between values. Any other leaves it as it is."""
    if not lookback:
        return mark
    place = position(mark)
    if isinstance(place, datetime):
        return earlier(mark, timedelta(seconds=seconds(lookback, "lookback")))
    if not isinstance(lookback, int | float):
        return mark
    if isinstance(place, int | Decimal):
        return type(mark)(place - math.ceil(lookback))
    raise UsageError(
        f"lookback={lookback!r} does not suit {field}, which holds values like {mark!r}. "
        'Give a length of time, such as "1h".'
    )


class Floor:
    """A row that this poll cannot see was written after the horizon, so its value is no lower than:

    - the time at the horizon, if the values are times;
    - any value that a row was seen to have before the horizon, since values grow.
    """

    def __init__(self, lookback: Duration | None, field: str, clock: Clock, memory: Memory) -> None:
        self._lookback, self._field, self._clock = lookback, field, clock
        self._span = (
            DEFAULT_LOOKBACK if lookback is None else timedelta(seconds=seconds(lookback, "lookback"))
        )
        # One that the last poll did not see began after it.
        self.transactions = {
            name: memory.transactions.get(name, memory.polled_at) for name in clock.undated_transactions
        }
        starts = [
            clock.oldest_transaction or clock.now,
            *(at or LONG_AGO for at in self.transactions.values()),
        ]
        self._open_since = min(clock.now, *starts)
        self._west = min(clock.possible_offsets())
        is_settled = [self._open_since - at >= self._span for at, _ in memory.sightings]
        count = is_settled.index(False) if False in is_settled else len(is_settled)
        self._settled = memory.sightings[count - 1][1] if count else None
        self._sightings = memory.sightings[count:]

    def finds_ids(self, place: Any) -> bool:
        """Whether the floor goes by what was seen when, and so may lie any number of rows below the mark."""
        return (
            bool(self._span)
            and not isinstance(place, datetime)
            and not isinstance(self._lookback, int | float)
        )

    def under(self, mark: Any, floor: Any) -> Any:
        """The next floor. It never sinks below this poll's `floor`, under which no row is remembered."""
        place = position(mark)
        if not self._span:
            bounds = [mark]
        elif isinstance(place, datetime):
            open_since = self._open_since if has_zone(mark) else self._open_since + self._west
            bounds = [earlier(mark, self._span + max(place - open_since, timedelta(0)))]
            # A lookback that the user gave may be meant for rows that arrive late with an old time.
            bounds += [self._settled] * (self._lookback is None)
        else:
            bounds = [self._settled if self.finds_ids(place) else below(mark, self._lookback, self._field)]
        return max((each for each in (floor, *bounds) if each is not None), key=position, default=None)

    def sightings(self, new_mark: Any) -> list[tuple[datetime, Any]]:
        """Those that may yet raise the floor, once the rows have been read."""
        if new_mark is None or not self._span:
            return self._sightings
        now, kept = self._clock.later(), self._sightings
        is_crowded = len(kept) > 1 and now - kept[-2][0] < _BETWEEN_SIGHTINGS
        return [*(kept[:-1] if is_crowded else kept), (now, new_mark)]
