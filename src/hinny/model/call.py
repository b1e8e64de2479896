"""Lets code that a step calls, such as a connector or a log handler, find out what it is working on."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from hinny.model.record import Record


@dataclass(slots=True)
class Group:
    """The group that an aggregator is working on."""

    #: Distinct, stored with the group's members before the first call, and the same after a crash.
    id: str
    #: An earlier attempt may have reached the target.
    maybe_sent: bool = False
    calls: int = 0
    on_call: Callable[[], object] | None = None

    def next_call(self) -> str:
        """An id for the next write made for this group. Each attempt gets the same ids in the same order."""
        if self.on_call:
            self.on_call()
        self.calls += 1
        return f"{self.id}-{self.calls}"


class Call(Protocol):
    @property
    def job(self) -> str: ...

    @property
    def instance_id(self) -> str: ...

    @property
    def step(self) -> str: ...

    @property
    def trial(self) -> bool: ...

    @property
    def record(self) -> Record | None:
        """None outside a step that takes one record."""

    @property
    def group(self) -> Group | None:
        """None outside an aggregator."""

    def resource(self, opener: Callable[[], Any]) -> Any:
        """What the generator function yields, opened once for each worker thread."""

    def at_most_once(self) -> None:
        """Says that something which must not be repeated is about to be sent. Returns once that is on disk.

        From then on neither a crash, an outage nor `Retry` makes this call of the step again.
        """

    def nothing_sent(self) -> None:
        """Takes back the last `at_most_once`, because the target is known to have refused."""

    def took_effect(self) -> None:
        """Says that a write has been made.

        An at-most-once step is then not called again, whatever follows.
        """


current_call: ContextVar[Call | None] = ContextVar("hinny.call", default=None)


def current_record() -> Record | None:
    call = current_call.get()
    return call.record if call else None


def is_trial() -> bool:
    """Whether the calling code runs in a trial, where a connector must leave nothing behind."""
    call = current_call.get()
    return call is not None and call.trial


def current_group() -> Group | None:
    call = current_call.get()
    return call.group if call else None
