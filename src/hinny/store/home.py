"""The home: a catalog of instances, and each job's own keys and values.

An instance is closed once the catalog holds its summary. Until then its log tells how it stands.
"""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from hinny import pickling
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Status
from hinny.store.lease import Lease
from hinny.store.log import Changes, InstanceLog
from hinny.store.summary import Summary

#: The number of the store's format. A home that has a higher one is refused.
FORMAT = 2

#: SQL that SQLite and PostgreSQL both take, with `?` for each parameter.
Statement = tuple[str, Sequence[Any]]
COLUMNS = "number, job, id, params, created_at, parent, state_copied, purged, request, summary"
_PAGE = 200
_BEGAN = time.time() - time.monotonic()


def steady_time() -> float:
    """The time as it would be if nobody had set the clock since this process began."""
    return _BEGAN + time.monotonic()


@dataclass(frozen=True)
class Instance:
    """A row of the catalog."""

    #: Rises with each new instance in the home.
    number: int
    job: str
    id: str
    #: As JSON, with secrets masked.
    params: str
    created_at: float
    #: The instance whose step started this one.
    parent: int | None
    state_copied: bool
    purged: bool
    #: "stop" or "cancel", if an operator has asked for that and it is not yet done.
    request: str | None
    closing_summary: str | None

    @property
    def is_open(self) -> bool:
        return self.closing_summary is None


def _discarded(instance: Instance) -> Instance:
    summary = Summary(job=instance.job, id=instance.id, started_at=instance.created_at)
    summary.status, summary.reason = Status.CANCELLED, "It had nothing to do, and was dropped."
    return replace(instance, purged=True, closing_summary=summary.encode())


class IdTaken(UsageError):
    def __init__(self, job: str, instance_id: str) -> None:
        super().__init__(f"The job {job} already has an instance {instance_id}, so nothing was run.")


class Home(ABC):
    """The threads of a process share it. Each `open_home` is matched by a `close`."""

    #: What `open_home` takes to find it. It may hold a password, which `str` leaves out.
    location: str
    #: The folder for temporary files, if not the system's.
    scratch: str | None = None
    #: Several machines may use it, so a folder of one means nothing to the others.
    is_shared = False
    close: Callable[[], None]
    #: The process has been told to end, and so no longer waits for a home that is out of reach.
    is_ending: ClassVar[bool] = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What a back end provides

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def execute(self, *statements: Statement, lease: Lease | None = None) -> None:
        """As one durable transaction, unless the lease has been lost. Each statement can be repeated."""

    @abstractmethod
    def named_lease(self, name: str) -> Lease: ...

    @abstractmethod
    def create(
        self, summary: Summary, parent: int | None, notes: Mapping[str, bytes]
    ) -> tuple[Instance, InstanceLog, Lease]:
        """A new instance, which is listed only once it has its log and its owner. Raises `IdTaken`."""

    @abstractmethod
    def _open_log(self, instance: Instance, lease: Lease | None) -> InstanceLog: ...

    @abstractmethod
    def _delete_log(self, instance: Instance) -> None: ...

    @abstractmethod
    def put_log(self, instance: Instance, lease: Lease, contents: Iterable[Changes]) -> None:
        """Makes the log of an instance that is copied from another home, before it is listed."""

    def number_after(self, number: int) -> None:  # noqa: B027
        """Has new instances get higher numbers, if listing one with this number does not see to that."""

    def compact(self, instance: Instance, log: InstanceLog) -> None:  # noqa: B027
        """Has a closed instance take less room, if it can. The caller holds its lease."""

    def prepare_to_run(self) -> None:  # noqa: B027
        """Is called before a run writes anything."""

    # Finding instances

    def _select(self, condition: str, *parameters: Any) -> list[Instance]:
        return [
            Instance(*row) for row in self.read(f"SELECT {COLUMNS} FROM instance {condition}", parameters)
        ]

    def _newest_first(
        self, condition: str, *parameters: Any, before: int | None = None
    ) -> Iterator[Instance]:
        query = f"WHERE {condition} AND number < ? ORDER BY number DESC LIMIT ?"
        before = before or 2**62
        count = 12
        while page := self._select(query, *parameters, before, count):
            yield from page
            before, count = page[-1].number, _PAGE

    def instances(self, job: str | None = None, *, before: int | None = None) -> Iterator[Instance]:
        """Newest first. `before` is an instance's number."""
        if job is None:
            return self._newest_first("1 = 1", before=before)
        return self._newest_first("job = ?", job, before=before)

    def open_instances(self, job: str | None = None) -> list[Instance]:
        """Oldest first."""
        if job is None:
            return sorted(self._select("WHERE summary IS NULL"), key=lambda each: each.number)
        return self._select("WHERE summary IS NULL AND job = ? ORDER BY number", job)

    def open_before(self, instance: Instance) -> Iterator[Instance]:
        """The older open instances of its job, newest first."""
        return self._newest_first("summary IS NULL AND job = ?", instance.job, before=instance.number)

    def after(self, instance: Instance) -> list[Instance]:
        """The later instances of its job, oldest first."""
        return self._select("WHERE job = ? AND number > ? ORDER BY number", instance.job, instance.number)

    def with_id(self, instance_id: str) -> list[Instance]:
        """Ids are distinct within a job, so there may be one for each job."""
        return self._select("WHERE id = ?", instance_id)

    def find(self, job: str, instance_id: str) -> Instance | None:
        return next(iter(self._select("WHERE id = ? AND job = ?", instance_id, job)), None)

    def numbered(self, number: int) -> Instance | None:
        return next(iter(self._select("WHERE number = ?", number)), None)

    def with_files(self, job: str, hashes: Collection[str]) -> list[Instance]:
        """Those that read a file with one of these contents, newest first."""
        found: dict[int, Instance] = {}
        for start in range(0, len(each := list(hashes)), 1000):
            some = each[start : start + 1000]
            numbers = (
                f"SELECT instance FROM input_file WHERE job = ? AND hash IN ({', '.join('?' * len(some))})"
            )
            found |= {it.number: it for it in self._select(f"WHERE number IN ({numbers})", job, *some)}
        return [found[number] for number in sorted(found, reverse=True)]

    def unsettled(self) -> list[Instance]:
        """Those that are open or have records to mend, unless they were dismissed. Oldest first."""
        return self._select("WHERE unsettled = 1 ORDER BY number")

    def jobs(self) -> list[str]:
        return sorted(job for (job,) in self.read("SELECT job FROM instance UNION SELECT job FROM job_state"))

    # Reading an instance

    def lease(self, instance: Instance) -> Lease:
        """Held by the one who may change the instance."""
        return self.named_lease(f"instance {instance.number}")

    def job_lease(self, job: str, purpose: str) -> Lease:
        return self.named_lease(f"{purpose} of {job}")

    def open_log(self, instance: Instance, lease: Lease | None = None) -> InstanceLog:
        """To write to it, give the instance's lease."""
        if instance.purged:
            raise UsageError(f"The records of {instance.id} were purged; only its counts are kept.")
        try:
            return self._open_log(instance, lease)
        except StoreError:
            if (now := self.numbered(instance.number)) and not now.purged:
                raise
            how = "purged" if now else "dropped, since it had nothing to do"
            raise StoreError(f"Just now, {instance.id} was {how}.") from None

    def summary(self, instance: Instance) -> Summary:
        return self.standing(instance)[1]

    def standing(self, instance: Instance) -> tuple[Instance, Summary]:
        """How it stands now, which may be long after it was listed.

        One that was live when its process died is interrupted. A discarded one is cancelled and purged.
        """
        if instance.closing_summary is not None:
            return instance, Summary.decode(instance.closing_summary)
        # In this order, so that a run which ends meanwhile is not taken for one that died.
        alive = self.lease(instance).is_held()
        if (now := self.numbered(instance.number)) != instance:
            return self.standing(now or _discarded(instance))
        try:
            with self.open_log(instance) as log:
                summary = log.summary
        except StoreError:
            if self.numbered(instance.number) == instance:
                raise
            return self.standing(instance)
        status = summary.status
        resting = status in (Status.STOPPED, Status.INTERRUPTED) or (
            status == Status.FAILED and summary.is_loaded
        )
        if alive and not resting and not status.is_live:
            summary.status = Status.RUNNING
        elif not alive and not resting and not self.lease(instance).is_held():
            summary.status, summary.reason = Status.INTERRUPTED, "Its process ended without finishing it."
        if not summary.is_loaded and not summary.status.is_live:
            summary.forget_records()
        return instance, summary

    # Changing the catalog. Whoever changes an instance holds its lease, except to ask or to dismiss.

    def _update(self, instance: Instance, assignments: str, *parameters: Any) -> Statement:
        return f"UPDATE instance SET {assignments} WHERE number = ?", (*parameters, instance.number)

    def _new_row(self, summary: Summary, parent: int | None) -> tuple[Any, ...]:
        return summary.job, summary.id, json.dumps(summary.params, sort_keys=True), summary.started_at, parent

    def close_instance(
        self, instance: Instance, lease: Lease, summary: Summary, state: Mapping[str, Any]
    ) -> None:
        """`state` holds changes to the job's keys, to be made by the same commit."""
        is_whole = summary.loaded == summary.successful or summary.trial
        ages = is_whole and summary.keep is not None
        purge_at = max(time.time(), steady_time()) + (summary.keep or 0) if ages else None
        is_settled = summary.trial or summary.status in (Status.COMPLETED, Status.CANCELLED)
        assignments = "summary = ?, purge_at = ?, unsettled = ?, request = NULL, state_copied = 1"
        closing = self._update(instance, assignments, summary.encode(), purge_at, int(not is_settled))
        self.execute(*self._state_changes(instance.job, state), closing, lease=lease)

    def reopen(self, instance: Instance, lease: Lease) -> None:
        assignments = "summary = NULL, purge_at = NULL, request = NULL, unsettled = 1"
        self.execute(self._update(instance, assignments), lease=lease)

    def dismiss(self, instance: Instance) -> None:
        self.execute(self._update(instance, "unsettled = 0"))

    def undismiss(self, instance: Instance) -> None:
        if self.read("SELECT 1 FROM instance WHERE number = ? AND unsettled = 0", (instance.number,)):
            self.execute(self._update(instance, "unsettled = 1"))

    def ask(self, instance: Instance, request: str | None) -> None:
        """Leaves "stop" or "cancel" for whoever has the instance next.

        Nothing but closing ends a "cancel".
        """
        sql, parameters = self._update(instance, "request = ?", request)
        self.execute((f"{sql} AND summary IS NULL AND coalesce(request, '') <> 'cancel'", parameters))

    def note_files(self, instance: Instance, hashes: Collection[str]) -> None:
        sql = "INSERT INTO input_file VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.execute(*((sql, (instance.job, each, instance.number)) for each in hashes))

    def due_for_purging(self) -> list[Instance]:
        return self._select("WHERE purge_at <= ?", min(time.time(), steady_time()))

    def purge(self, instance: Instance) -> None:
        """Deletes the records of a closed instance, and keeps its counts."""
        self.execute(self._update(instance, "purged = 1, unsettled = 0, purge_at = 0"))
        self._delete_log(instance)
        self.execute(self._update(instance, "purge_at = NULL"))

    def discard(self, instance: Instance, lease: Lease) -> None:
        """Leaves no trace of an instance in which nothing happened."""
        files = "DELETE FROM input_file WHERE job = ? AND instance = ?", (instance.job, instance.number)
        self.execute(files, ("DELETE FROM instance WHERE number = ?", (instance.number,)), lease=lease)
        self._delete_log(instance)

    # A job's own keys and values

    def state(self, job: str, prefix: str = "") -> dict[str, Any]:
        query = "SELECT key, value FROM job_state WHERE job = ? AND substr(key, 1, ?) = ?"
        return {key: pickling.load(value) for key, value in self.read(query, (job, len(prefix), prefix))}

    def state_value(self, job: str, key: str, default: Any = None) -> Any:
        rows = self.read("SELECT value FROM job_state WHERE job = ? AND key = ?", (job, key))
        return pickling.load(rows[0][0]) if rows else default

    def change_state(
        self,
        job: str,
        changes: Mapping[str, Any],
        *,
        lease: Lease | None = None,
        copied_from: Instance | None = None,
    ) -> None:
        """Sets these keys. None removes one."""
        copied = [self._update(copied_from, "state_copied = 1")] if copied_from else []
        self.execute(*self._state_changes(job, changes), *copied, lease=lease)

    def _state_changes(self, job: str, changes: Mapping[str, Any]) -> Iterator[Statement]:
        for key, value in changes.items():
            if value is None:
                yield "DELETE FROM job_state WHERE job = ? AND key = ?", (job, key)
            else:
                update = "ON CONFLICT (job, key) DO UPDATE SET value = excluded.value"
                yield f"INSERT INTO job_state VALUES (?, ?, ?) {update}", (job, key, pickling.dump(value))
