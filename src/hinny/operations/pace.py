"""How fast an instance goes, and how long it has left."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

#: The rate is that of at least so many seconds and so many rises of the count, if there have been as many.
_SECONDS, _RISES = 60, 20


def pace(samples: Sequence[Sequence[float]], pending: int) -> tuple[float, float] | None:
    """(records a second, seconds left), from [elapsed seconds, processed records] up to now.

    Records are counted by the block, so it measures from one rise of the count to another. A window that
    ended between two would make a steady job look as if it kept slowing down and speeding up.
    """
    rises = list(samples[:1])
    for before, sample in pairwise(samples):
        if sample[1] < before[1]:
            # A retry has set the count back.
            rises = [sample]
        elif sample[1] > before[1]:
            rises.append(sample)
    if len(rises) < 2:
        return None
    (end, done), now = rises[-1], samples[-1][0]
    first = next((it for it in reversed(rises[:-_RISES]) if end - it[0] >= _SECONDS), rises[0])
    longest = max(later[0] - earlier[0] for earlier, later in pairwise(rises[rises.index(first) :]))
    # Only a gap that is longer than any before it says that the job has slowed down.
    end = max(end, now - 2 * longest)
    if end <= first[0]:
        return None
    rate = (done - first[1]) / (end - first[0])
    return rate, max(1.0, pending / rate - min(now - end, longest))
