"""The home: a catalog of instances, and each job's own keys and values.

An instance is closed once the catalog holds its summary. Until then its own file tells how it stands.
"""

from __future__ import annotations

import json
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hinny.model.errors import StoreError, UsageError
from hinny.model.record import Record
from hinny.model.result import Result, Status
from hinny.store import inert, values
from hinny.store.block import Load
from hinny.store.database import Database, explain
from hinny.store.history import histories
from hinny.store.instance import InstanceFile
from hinny.store.locks import Lock
from hinny.store.summary import Summary

SCHEMA = (
    """CREATE TABLE instance (
        number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, id TEXT NOT NULL, params TEXT NOT NULL,
        created_at REAL NOT NULL, parent INTEGER, request TEXT, state_copied INTEGER NOT NULL DEFAULT 0,
        purge_at REAL, purged INTEGER NOT NULL DEFAULT 0, summary TEXT, UNIQUE (id, job))""",
    "CREATE INDEX instance_by_job ON instance (job, number)",
    "CREATE INDEX open_instance ON instance (job, number) WHERE summary IS NULL",
    "CREATE INDEX instance_to_purge ON instance (purge_at) WHERE purge_at IS NOT NULL",
    "CREATE TABLE job_state (job TEXT, key TEXT, value BLOB, PRIMARY KEY (job, key))",
)
_COLUMNS = "number, job, id, params, created_at, parent, state_copied, purged, summary"


def default_path() -> Path:
    if given := os.environ.get("HINNY_HOME"):
        return Path(given).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("hinny")


def params_key(params: Mapping[str, Any]) -> str:
    return json.dumps(params, sort_keys=True)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:80]


@dataclass(frozen=True)
class Instance:
    """A row of the catalog."""

    #: Rises with each new instance in the home.
    number: int
    job: str
    id: str
    params_key: str
    created_at: float
    #: The instance whose step started this one.
    parent: int | None
    state_copied: bool
    purged: bool
    closing_summary: str | None

    @property
    def is_open(self) -> bool:
        return self.closing_summary is None


class Home:
    """Threads may share it."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or default_path()).absolute()
        try:
            if not (self.path / "instances").is_dir():
                self.path.mkdir(parents=True, exist_ok=True)
                if not any(self.path.iterdir()):
                    self.path.chmod(0o700)
                for folder in ("locks", "instances"):
                    (self.path / folder).mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"The home {self.path} cannot be made ({error}). Set HINNY_HOME to another."
            ) from error
        self._db = Database(self.path / "catalog.db", SCHEMA, create=True)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Home:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Finding instances

    def _select(self, condition: str, parameters: Sequence[Any] = ()) -> list[Instance]:
        return [
            Instance(*row)
            for row in self._db.read(f"SELECT {_COLUMNS} FROM instance {condition}", parameters)
        ]

    def instances(
        self, job: str | None = None, *, limit: int = -1, before: int | None = None
    ) -> list[Instance]:
        """Newest first. `before` is an instance's number."""
        of_job = "job = ?3" if job is not None else "?3 IS NULL"
        return self._select(
            f"WHERE number < ?1 AND {of_job} ORDER BY number DESC LIMIT ?2", (before or 2**62, limit, job)
        )

    def open_instances(self, job: str | None = None) -> list[Instance]:
        """Oldest first."""
        return self._select(
            "INDEXED BY open_instance WHERE summary IS NULL AND job = coalesce(?, job) ORDER BY number",
            (job,),
        )

    def with_id(self, instance_id: str) -> list[Instance]:
        """Ids are distinct within a job, so there may be one for each job."""
        return self._select("WHERE id = ?", (instance_id,))

    def numbered(self, number: int) -> Instance | None:
        return next(iter(self._select("WHERE number = ?", (number,))), None)

    def jobs(self) -> list[str]:
        return [job for (job,) in self._db.read("SELECT job FROM instance UNION SELECT job FROM job_state")]

    # Reading an instance

    def file_path(self, instance: Instance) -> Path:
        return self.path / "instances" / f"{instance.number}-{_slug(instance.id)}.db"

    def open_file(self, instance: Instance) -> InstanceFile:
        if instance.purged:
            raise UsageError(f"The records of {instance.id} were purged; only its counts are kept.")
        return InstanceFile(self.file_path(instance))

    def lock(self, instance: Instance) -> Lock:
        """Held by the one process that may change the instance."""
        return Lock(self.path / "locks" / str(instance.number))

    def job_lock(self, job: str, purpose: str) -> Lock:
        name = f"{_slug(job)}-{zlib.crc32(job.encode(errors='replace')):08x}.{_slug(purpose)}"
        return Lock(self.path / "locks" / name)

    def summary(self, instance: Instance) -> Summary:
        """How it stands now. One that was live when its process died is interrupted."""
        return self._standing(instance)[1]

    def _standing(self, instance: Instance) -> tuple[Instance, Summary]:
        if instance.closing_summary is not None:
            return instance, Summary.decode(instance.closing_summary)
        # In this order, so that a run which ends meanwhile is not taken for one that died.
        alive = self.lock(instance).is_held()
        if not (instance := self.numbered(instance.number) or instance).is_open:
            return self._standing(instance)
        with self.open_file(instance) as file:
            summary = file.summary
        status = Status(summary.status)
        resting = status in (Status.STOPPED, Status.INTERRUPTED) or (
            status == Status.FAILED and summary.is_loaded
        )
        if alive and not resting and not status.is_live:
            summary.status = Status.RUNNING
        elif not alive and not resting and not self.lock(instance).is_held():
            summary.status, summary.reason = Status.INTERRUPTED, "Its process ended without finishing it."
        if not summary.is_loaded and not Status(summary.status).is_live:
            summary.forget_records()
        return instance, summary

    def result(self, instance: Instance) -> Result:
        instance, summary = self._standing(instance)
        return summary.result(is_open=instance.is_open, read_records=self.record_reader(instance, inert.load))

    def record_reader(self, instance: Instance, load: Load) -> partial[Iterator[Record]]:
        return partial(_read_records, self.path, instance.number, load)

    # Changing the catalog

    def create(
        self, summary: Summary, parent: int | None, notes: Mapping[str, bytes]
    ) -> tuple[Instance, InstanceFile, Lock]:
        """A new instance, which is listed only once it has its file and its owner."""
        with self._db.transaction():
            if any(other.job == summary.job for other in self.with_id(summary.id)):
                raise UsageError(
                    f"The job {summary.job} already has an instance {summary.id}, so nothing was run."
                )
            self._db.write(
                "INSERT INTO instance (job, id, params, created_at, parent) VALUES (?, ?, ?, ?, ?)",
                (summary.job, summary.id, params_key(summary.params), summary.started_at, parent),
            )
            [instance] = self._select("WHERE number = last_insert_rowid()")
            # A process that died just here left files under this number.
            for stale in self.path.glob(f"instances/{instance.number}-*") if self._was_used(instance) else ():
                stale.unlink()
            lock = self.lock(instance)
            if not lock.acquire(5):
                raise StoreError(f"The lock of a new instance in {self.path} is held by another process.")
            try:
                file = InstanceFile(self.file_path(instance), summary)
                for key, value in notes.items():
                    file.set_encoded_note(key, value)
                file.commit()
                self._db.commit()
            except BaseException:
                lock.release()
                raise
        return instance, file, lock

    def _was_used(self, instance: Instance) -> bool:
        return (self.path / "locks" / str(instance.number)).exists()

    def _update(self, instance: Instance, assignments: str, *parameters: Any) -> None:
        with self._db.transaction():
            self._db.write(
                f"UPDATE instance SET {assignments} WHERE number = ?", (*parameters, instance.number)
            )

    def close_instance(
        self, instance: Instance, summary: Summary, state: Mapping[str, Any] | None = None
    ) -> None:
        """`state` holds changes to the job's keys, to be made by the same commit."""
        nothing_to_mend = summary.loaded == summary.successful
        purge_at = time.time() + summary.keep if nothing_to_mend and summary.keep is not None else None
        with self._db.transaction():
            self._write_state(instance.job, state or {})
            self._db.write(
                "UPDATE instance SET summary = ?, purge_at = ?, request = NULL, state_copied = 1"
                " WHERE number = ?",
                (summary.encode(), purge_at, instance.number),
            )

    def reopen(self, instance: Instance) -> None:
        self._update(instance, "summary = NULL, purge_at = NULL, request = NULL")

    def ask(self, instance: Instance, request: str | None) -> None:
        """Leaves "stop" or "cancel" for the instance's process to find."""
        self._update(instance, "request = ?", request)

    def request(self, instance: Instance) -> str | None:
        rows = self._db.read("SELECT request FROM instance WHERE number = ?", (instance.number,))
        return rows[0][0] if rows else None

    def due_for_purging(self) -> list[Instance]:
        return self._select("WHERE purge_at <= ?", (time.time(),))

    def purge(self, instance: Instance) -> None:
        """Deletes the records of a closed instance, and keeps its counts. The caller holds its lock."""
        self._update(instance, "purged = 1, purge_at = 0")
        self._delete_files(instance)
        self._update(instance, "purge_at = NULL")

    def discard(self, instance: Instance) -> None:
        """Leaves no trace of an instance in which nothing happened. The caller holds its lock."""
        with self._db.transaction():
            self._db.write("DELETE FROM instance WHERE number = ?", (instance.number,))
        self._delete_files(instance)

    def _delete_files(self, instance: Instance) -> None:
        path = self.file_path(instance)
        try:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        except OSError as error:
            raise explain(path, error) from error
        # Windows cannot delete a file that is open.
        with suppress(OSError):
            (self.path / "locks" / str(instance.number)).unlink()

    # A job's own keys and values

    def state(self, job: str) -> dict[str, Any]:
        rows = self._db.read("SELECT key, value FROM job_state WHERE job = ?", (job,))
        return {key: values.load(value) for key, value in rows}

    def state_value(self, job: str, key: str, default: Any = None) -> Any:
        rows = self._db.read("SELECT value FROM job_state WHERE job = ? AND key = ?", (job, key))
        return values.load(rows[0][0]) if rows else default

    def change_state(self, job: str, changes: Mapping[str, Any], copied_from: Instance | None = None) -> None:
        """Sets these keys. None removes one."""
        with self._db.transaction():
            self._write_state(job, changes)
            if copied_from:
                self._db.write("UPDATE instance SET state_copied = 1 WHERE number = ?", (copied_from.number,))

    def _write_state(self, job: str, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            if value is None:
                self._db.write("DELETE FROM job_state WHERE job = ? AND key = ?", (job, key))
            else:
                self._db.write(
                    "INSERT OR REPLACE INTO job_state VALUES (?, ?, ?)", (job, key, values.dump(value))
                )


def _read_records(path: Path, number: int, load: Load, status: str | None) -> Iterator[Record]:
    with Home(path) as home:
        instance = home.numbered(number)
        if instance is None:
            return
        file = home.open_file(instance)
    with file:
        encoded_vars = file.encoded_note("vars")
        for each in histories(file, status, load=load):
            yield Record(
                number=each.number,
                payload=each.payload,
                input=each.latest_input,
                source=each.source,
                params=file.summary.params,
                vars=each.vars if each.vars is not None else load(encoded_vars),
                errors=each.errors,
                status=each.status,
            )
