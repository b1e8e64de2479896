"""The catalog of a home in a folder, and where its instances' files lie."""

from __future__ import annotations

import os
import pickle
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from hinny.folders import sync_folder
from hinny.model.errors import StoreError
from hinny.store import compression, inert
from hinny.store.home import Home, IdTaken, Instance, Statement
from hinny.store.lease import Lease
from hinny.store.log import Changes, InstanceLog
from hinny.store.sqlite.database import Database, explain
from hinny.store.sqlite.leases import FileLease, LeaseFile
from hinny.store.sqlite.log import FileLog
from hinny.store.summary import Summary

_MIGRATIONS = (
    (
        """CREATE TABLE instance (
        number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, id TEXT NOT NULL, params TEXT NOT NULL,
        created_at REAL NOT NULL, parent INTEGER, request TEXT, state_copied INTEGER NOT NULL DEFAULT 0,
        purge_at REAL, purged INTEGER NOT NULL DEFAULT 0, summary TEXT, UNIQUE (id, job))""",
        "CREATE INDEX instance_by_job ON instance (job, number)",
        "CREATE INDEX open_instance ON instance (job, number) WHERE summary IS NULL",
        "CREATE INDEX instance_to_purge ON instance (purge_at) WHERE purge_at IS NOT NULL",
        "CREATE TABLE job_state (job TEXT, key TEXT, value BLOB, PRIMARY KEY (job, key))",
    ),
    (
        "ALTER TABLE instance ADD COLUMN unsettled INTEGER NOT NULL DEFAULT 1",
        """UPDATE instance SET unsettled = 0 WHERE purged OR summary LIKE '%"status": "completed", "reason"%'
        OR summary LIKE '%"status": "cancelled", "reason"%'
        OR summary LIKE '%"trial": true, "from_input"%'""",
        "CREATE INDEX unsettled_instance ON instance (number) WHERE unsettled = 1",
        """CREATE TABLE input_file (job TEXT, hash TEXT, instance INTEGER, PRIMARY KEY (job, hash, instance))
        WITHOUT ROWID""",
        "CREATE TABLE small_log (instance INTEGER PRIMARY KEY, contents BLOB)",
    ),
)
#: A closed log that is smaller moves into the catalog, since a file of its own takes 100 KB.
_SMALL_LOG_BYTES = 8000
#: Kept in a file, and given up once the disk is full, so that an operator can still cancel and purge.
_RESERVE_BYTES = 400_000


class FolderHome(Home):
    def __init__(self, path: Path) -> None:
        self.path, self.location, self.scratch = path, str(path), str(path)
        try:
            if not (path / "instances").is_dir():
                _make(path)
            self._is_full = shutil.disk_usage(path).free < 2 * _RESERVE_BYTES
            if shutil.disk_usage(path).free < _RESERVE_BYTES:
                (path / "reserve").unlink(missing_ok=True)
            self._leases = LeaseFile(path / "leases")
        except OSError as error:
            raise StoreError(
                f"The home {path} cannot be made ({error}). Set HINNY_HOME to another."
            ) from error
        try:
            self._db = Database(path / "catalog.db", _MIGRATIONS, page_size=4096)
        except BaseException:
            self._leases.close()
            raise

    def __str__(self) -> str:
        return self.location

    def disconnect(self) -> None:
        self._db.close()
        self._leases.close()
        if self._is_full:
            # Before something else takes the room, so that the next command has it too.
            self.prepare_to_run()

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._db.read(sql, parameters)

    def execute(self, *statements: Statement, lease: Lease | None = None) -> None:
        with self._db.transaction():
            for statement in statements:
                self._db.write(*statement)

    def named_lease(self, name: str) -> Lease:
        return FileLease(self._leases, name)

    def prepare_to_run(self) -> None:
        """Fills the reserve, as far as there is room. If there is none, the run's first write says so."""
        with (
            suppress(OSError),
            open(self.path / "reserve", "ab", opener=partial(os.open, mode=0o600)) as file,
        ):
            # Random, since a file system may compress it.
            file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))

    # Logs

    def file_path(self, instance: Instance) -> Path:
        return (
            self.path
            / "instances"
            / f"{instance.number}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', instance.id)[:80]}.db"
        )

    def create(
        self, summary: Summary, parent: int | None, notes: Mapping[str, bytes]
    ) -> tuple[Instance, InstanceLog, Lease]:
        with ExitStack() as undo, self._db.transaction():
            if self.find(summary.job, summary.id):
                raise IdTaken(summary.job, summary.id)
            columns = "job, id, params, created_at, parent"
            self._db.write(
                f"INSERT INTO instance ({columns}) VALUES (?, ?, ?, ?, ?)", self._new_row(summary, parent)
            )
            [instance] = self._select("WHERE number = last_insert_rowid()")
            if not (lease := undo.enter_context(self.lease(instance))).acquire(5):
                raise StoreError(f"The lease of a new instance in {self.path} is held by another process.")
            # A process that died just here left files under this number.
            self._delete_files(instance)
            path = self.file_path(instance)
            log = undo.enter_context(FileLog(path, str(path), summary))
            for key, value in notes.items():
                log.set_note(key, value)
            log.commit()
            self._db.commit()
            undo.pop_all()
        return instance, log, lease

    def _open_log(self, instance: Instance, lease: Lease | None) -> InstanceLog:
        path = self.file_path(instance)
        if not (contents := self._small_log(instance)):
            try:
                # A connection that may write moves its WAL on closing, which would use up the reserve.
                return FileLog(path, str(path), mode="ro" if self._is_full and not lease else "rw")
            except StoreError:
                # It may have been compacted just now.
                if not (contents := self._small_log(instance)):
                    raise
        if lease is None:
            return FileLog(None, str(self._db.path), contents=contents)
        self._delete_files(instance)
        log = FileLog(path, str(path), contents=contents)
        self.execute(("DELETE FROM small_log WHERE instance = ?", (instance.number,)))
        return log

    def put_log(self, instance: Instance, lease: Lease, contents: Iterable[Changes]) -> None:
        self._delete_log(instance)
        with FileLog(path := self.file_path(instance), str(path), contents=contents) as log:
            if not instance.is_open:
                self.compact(instance, log)

    def _small_log(self, instance: Instance) -> list[Changes]:
        rows = self.read("SELECT contents FROM small_log WHERE instance = ?", (instance.number,))
        where = str(self._db.path)
        return [
            Changes(*each) for (data,) in rows for each in inert.load(compression.decompress(data, where))
        ]

    def compact(self, instance: Instance, log: InstanceLog) -> None:
        if log.summary.blocks <= 1 and self.file_path(instance).stat().st_size < 30 * _SMALL_LOG_BYTES:
            contents = compression.compress(pickle.dumps([astuple(each) for each in log.contents()], 5))
            log.close()
            if len(contents) < _SMALL_LOG_BYTES:
                self.execute(("INSERT OR REPLACE INTO small_log VALUES (?, ?)", (instance.number, contents)))
                self._delete_files(instance)

    def _delete_log(self, instance: Instance) -> None:
        self._delete_files(instance)
        if self.read("SELECT 1 FROM small_log WHERE instance = ?", (instance.number,)):
            self.execute(("DELETE FROM small_log WHERE instance = ?", (instance.number,)))

    def _delete_files(self, instance: Instance) -> None:
        folder = self.path / "instances"
        try:
            for name in (names := set(os.listdir(folder))):
                is_alone = name.endswith((".db-wal", ".db-shm")) and name[:-4] not in names
                if name.startswith(f"{instance.number}-") or (is_alone and self._is_stray(name, instance)):
                    (folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise explain(folder, error) from error

    def _is_stray(self, name: str, later: Instance) -> bool:
        """A reader that races with a discard leaves SQLite's side files behind."""
        number = name.partition("-")[0]
        return number.isdecimal() and int(number) < later.number and not self.numbered(int(number))


def _make(path: Path) -> None:
    new = [each for each in (path / "instances", path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    if not any(path.iterdir()):
        path.chmod(0o700)
    (path / "instances").mkdir(0o700, exist_ok=True)
    for each in new:
        sync_folder(str(each.parent))
