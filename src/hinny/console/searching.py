"""A search, a slice of time at a go. Each slice says where the next begins, so the server keeps no state."""

from __future__ import annotations

import time
from dataclasses import dataclass

from hinny.operations import InstanceLog, RecordHistory, records

PAGE = 50
_SECONDS = 0.12


@dataclass(frozen=True)
class Slice:
    found: list[RecordHistory]
    #: The number of the record to go on from; None at the end.
    next: int | None
    #: It ended for lack of time, not because it was full.
    is_unfinished: bool = False


def search_a_while(file: InstanceLog, query: records.Query, most: int, *, visits: bool) -> Slice:
    summary, deadline = file.summary, time.monotonic() + _SECONDS
    found: list[RecordHistory] = []
    for last, matches in records.scan(file, query, visits=visits):
        found += [records.for_display(each, summary) for each in matches[: most + 1 - len(found)]]
        if len(found) > most:
            return Slice(found[:most], found[most].number)
        if time.monotonic() > deadline and last < summary.loaded:
            return Slice(found, last + 1, len(found) < most)
    return Slice(found, None)
