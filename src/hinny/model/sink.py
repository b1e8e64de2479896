"""The protocol of a sink: what `job.aggregator` takes in place of a function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from hinny.model.call import Group
from hinny.model.record import Record


@dataclass(frozen=True, kw_only=True)
class SinkContext:
    """The instance and step that a sink is writing for."""

    job: str = ""
    instance_id: str = ""
    step: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    #: The instance holds a delta: it was fed by a watermark or by a trigger's data.
    incremental: bool = False
    #: That delta begins where the last one ended, as with a watermark.
    polls: bool = False
    #: How many records the instance has.
    loaded_records: int = 0
    #: The steps run in other processes, so they do not wait while the sink holds the GIL.
    has_workers: bool = False
    #: The step's own keys and JSON values in this instance. A value is synced to disk as it is set.
    notes: MutableMapping[str, Any] = field(default_factory=dict)
    #: Reads the payloads that the step has written so far in this instance.
    written: Callable[[], Iterable[Any]] = tuple


class Claim(NamedTuple):
    """Who has the right to write something to a target."""

    holder: str
    instance_id: str


class Ledger(Protocol):
    """What a database remembers of the instances that wrote to it, which may be more than a home does."""

    def is_new(self) -> bool:
        """Whether it would have receipts if anything had been written to it, and has no table for them."""

    def holds(self, records: int) -> bool:
        """Whether the table has at least the rows that writing so many records must have left in it."""

    def last_receipt(self, prefix: str) -> str | None:
        """The highest id that begins so, or "". None if the sink writes no receipts."""

    def claims(self, keys: Sequence[str]) -> dict[str, Claim]: ...

    def claim(self, key: str, claim: Claim, instead_of: Claim | None) -> bool:
        """Takes the key if it is free, or is still held as expected. Returns whether `claim` now has it."""

    def end_writes(self) -> None:
        """Ends what the instance's earlier owner, frozen or cut off, still has open there."""


class Sink(ABC):
    """The engine calls `open`, then `write` for each group, then `commit`, all on one thread.

    When `write` or `commit` raises, or the run ends early, it calls `abort`, and `open` before any further
    `write`. Raise `Unavailable` for an outage and `Misconfigured` for what waiting cannot mend; any other
    exception fails the whole group. `hinny.model.call.current_group()` identifies the group being written.
    """

    #: The step's name, unless the job gives one.
    name: str = "sink"
    #: Records in a group, unless the job says otherwise.
    size: int = 200
    #: The most that the target takes in a group.
    max_size: int | None = None
    #: False: each `write` is durable when it returns. True: the output is one whole, such as a file, that
    #: `commit` publishes, and each run gives the sink all of the step's records from the first.
    streaming: bool = False
    #: A repeated `write` would do harm, and the sink cannot prevent that itself.
    at_most_once: bool = False
    #: A group that is blamed for a doubtful error may be sent again in halves, as its write left nothing.
    may_be_split: bool = True
    #: The step's accept policy, unless the job gives one.
    accept_policy: str = "no_failures"
    #: The sink implements `withdraw`, and `write` replaces what it wrote earlier for the same record.
    withdraws: bool = False
    #: The most records for one `write_together`.
    takes_together: int = 0
    #: The payloads may be given as a `Table` in place of a list.
    takes_tables: bool = False
    #: Where it writes, without passwords. An open instance goes on only to the targets that it began with.
    target: str | None = None
    #: Whether making a write again would double something. By default, if it is at-most-once or has receipts.
    adds: bool | None = None
    #: For an upsert: gives the key of each of a payload's rows, so that an old record overwrites no newer
    #: one.
    keys_of: Callable[[Any], Iterable[Sequence[Any]]] | None = None

    def replaces(self, context: SinkContext) -> str | None:
        """For a streaming sink: names what its records replace, which a later instance may replace too."""
        return None

    def for_trial(self, folder: Callable[[], str]) -> Sink | None:
        """A sink that tries the writes and leaves nothing behind but in `folder()`.

        With None, a trial counts.
        """
        return None

    def ledger(self, context: SinkContext) -> AbstractContextManager[Ledger | None]:
        return nullcontext()

    def check(self, context: SinkContext) -> None:  # noqa: B027
        """Raises `UsageError` if the sink does not suit the instance. Runs before loading is committed."""

    def probe(self) -> str | None:
        """Tries the login and the place, for `hinny check --connect`, and says what it reached.

        It writes nothing, and raises if the job could not work. None says that nothing can be tried.
        """
        return None

    def open(self, context: SinkContext) -> Sink | None:
        """Connects. Returns the sink that gets the later calls, or None for this one.

        Several threads and instances may open a sink at once, so one that holds a connection returns a
        copy of itself.
        """
        return None

    @abstractmethod
    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        """Writes a group, without changing its payloads. A `Record` is built only when it is looked at.

        Returns None, or one entry for each payload: an exception fails that record, and anything else but
        None is put in `record.vars[step_name]`.
        """

    def write_together(self, groups: Sequence[Group], payloads: list[Any]) -> bool:
        """A shortcut for groups that are waiting in line, tried only if the sink has `takes_together` set.

        True says that all the payloads were written, just as `write` would have, with no entry for any.
        After False or an error, each group is given to `write`.
        """
        return False

    def commit(self) -> None:  # noqa: B027
        """Publishes what is not yet durable, and disconnects."""

    def abort(self) -> None:  # noqa: B027
        """Drops what is not yet durable, and disconnects."""

    def withdraw(self, records: Sequence[Record]) -> None:  # noqa: B027
        """Takes back what was written for failed records that have since succeeded. May be repeated."""
