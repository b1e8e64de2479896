"""The records behind an aggregator's payload, so that a bulk operation can fail only its bad items."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any

from hinny.model.record import Record
from hinny.mule.runtime.errors import MuleError


@dataclass
class Carried:
    """A streaming aggregator can give a record only a payload, so its variables leave inside one."""

    payload: Any
    vars: dict[str, Any]


@dataclass
class Members:
    #: The aggregator's payload as it was given.
    payload: Any
    #: Each member's record, if anything in the aggregator needs them.
    records: Iterable[Record] | None
    #: `RecordVariables.each_record` of the aggregator.
    each_record: Callable[..., Iterator[None]]
    #: The members that the payload stands for now. A For Each narrows it.
    window: range
    #: The variables as they were when the aggregator began.
    initial: Mapping[str, Any] = field(default_factory=dict)
    #: A handler or a retry waits for errors here, so a statement must fail as a whole.
    is_guarded: bool = False
    #: By member, an error or a new payload.
    outcomes: dict[int, Any] = field(default_factory=dict)
    #: By member, the records whose variables were changed here, if the engine does not keep `records`.
    changed: dict[int, Record] | None = None

    def are(self, items: Any) -> bool:
        """Whether there is an item for each member. As in Mule, they are then matched by position."""
        return isinstance(items, Sized) and len(items) == len(self.window)

    def narrowed(self, start: int, count: int) -> Members:
        return replace(self, window=self.window[start : start + count])

    def guarded(self) -> Members:
        return replace(self, is_guarded=True)

    def standing(self, items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """With their positions, the items of the members that no earlier operation has failed."""
        outcomes, window = self.outcomes, self.window
        if not outcomes:
            return enumerate(items)
        return (
            (at, item) for at, item in enumerate(items) if not isinstance(outcomes.get(window[at]), Exception)
        )

    def fail(self, position: int, error: MuleError) -> None:
        if not isinstance(self.outcomes.get(self.window[position]), Exception):
            self.outcomes[self.window[position]] = error.for_engine()

    def entries(self) -> list[Any] | None:
        """What the engine is told of each member."""
        entries = dict(self.outcomes)
        for at, record in (self.changed or {}).items():
            if not isinstance(entries.get(at), Exception):
                entries[at] = Carried(entries.get(at, record.payload), record.vars)
        return list(map(entries.get, self.window)) if entries else None
