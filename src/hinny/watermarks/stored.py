"""What a job's state holds for one watermark."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple


class Keys(NamedTuple):
    mark: str
    #: A `Memory`. It is absent while the mark is an operator's and not a row's.
    memory: str
    #: Digests of what the mark belongs to: the column and query, and the server or the job's params.
    source: str
    owner: str

    @classmethod
    def of(cls, name: str | None) -> Keys:
        key = "watermark" if name is None else f"watermark:{name}"
        return cls(key, f"ties:{key}", f"source:{key}", f"owner:{key}")


@dataclass
class Memory:
    """What one poll leaves for the next, beside the mark. It is stored as a dict of plain values."""

    #: The value from which the next poll reads. None is the start.
    floor: Any = None
    #: When the poll began, by the source's clock. None if only the rows' digests are known.
    polled_at: datetime | None = None
    #: The marks above the floor, each with a time by which a row had it.
    sightings: list[tuple[datetime, Any]] = field(default_factory=list)
    #: For each open transaction of unknown age, a time at which it had not begun, if one is known.
    transactions: dict[str, datetime | None] = field(default_factory=dict)
    #: An entry for each loaded row that the next poll will meet again, and their highest position.
    rows: list[bytes] = field(default_factory=list)
    highest: Any = None
    #: The query's columns, of which those entries were made.
    columns: tuple[str, ...] = ()
    #: Each set of fields from which the key of an entry was made, the largest first.
    keys: list[tuple[Any, ...]] = field(default_factory=list)
    #: Two rows have had one value, so the values are no ids.
    has_ties: bool = False
    #: The `Ids` of the rows that have no entry.
    bare_ids: tuple[dict[int, int], list[bytes]] = field(default_factory=lambda: ({}, []))

    @classmethod
    def load(cls, stored: Mapping[str, Any] | bytes) -> Memory:
        """Version 0.1 stored the digests alone."""
        return cls(rows=[stored]) if isinstance(stored, bytes) else cls(**stored)
