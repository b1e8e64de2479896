"""What time it is at a source, and how long its writers may have been at work."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

#: For a transaction of which nothing is known.
LONG_AGO = datetime(1900, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Clock:
    """Read before the source is asked for its rows. `Clock()` is this machine's."""

    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    #: How far the source's own zone is from UTC a day ago, now and in a day, since its clocks may change.
    offsets: tuple[timedelta, ...] = ()
    #: When the oldest open transaction began, of those whose start the source tells.
    oldest_transaction: datetime | None = None
    #: A name for each open transaction whose start it does not tell.
    undated_transactions: frozenset[str] = frozenset()
    read_at: float = field(default_factory=time.monotonic)

    def possible_offsets(self) -> list[timedelta]:
        """A time without a zone may be in UTC, in the source's zone or in this machine's."""
        here = [(self.now + days * _DAY).astimezone().utcoffset() or timedelta(0) for days in (-1, 0, 1)]
        return [timedelta(0), *self.offsets, *here]

    def later(self) -> datetime:
        """What the source's clock shows by now."""
        return self.now + timedelta(seconds=time.monotonic() - self.read_at)
