"""Has Python's cycle collector run less often while records are in flight.

They are many and young, so at its usual pace it walks over them again and again, for a tenth of a run's time.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: From 3.14 on it works in increments, and at a slower pace it falls behind the cycles that errors leave.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 30_000 if sys.version_info < (3, 14) else 0
_lock = threading.Lock()
_earlier: list[tuple[int, int, int]] = []


@contextmanager
def unhurried() -> Iterator[None]:
    with _lock:
        _earlier.append(gc.get_threshold())
        # 0 is a program's way to turn it off.
        if 0 < _earlier[-1][0] < _ALLOCATIONS_BETWEEN_COLLECTIONS:
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_earlier.pop())
