"""The records behind an aggregator's payload, so that a bulk operation can fail only its bad items."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hinny.model.record import Record
from hinny.mule.runtime.errors import MuleError

if TYPE_CHECKING:
    from hinny.mule.runtime.event import Event
    from hinny.mule.runtime.variables import RecordVariables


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
    variables: RecordVariables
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

    def each_record(self, event: Event) -> Iterator[None]:
        """Gives the event each record's variables in turn, and gives the record what was set meanwhile."""
        assert self.records is not None
        outer, failures = event.vars, event.failures
        carried = {name: value for name, value in outer.items() if self.initial.get(name, self) is not value}
        for at, given in enumerate(self.records):
            record = self.changed.get(at, given) if self.changed else given
            stored = dict(record.vars)
            self.variables.load(event, record, carried)
            before = event.vars
            yield
            carried |= self.variables.save(event, before, record)
            if self.changed is not None and record.vars != stored:
                self.changed[at] = record
        event.vars, event.failures = {**outer, **carried}, failures
        yield
