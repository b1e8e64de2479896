"""One SQLite file: its format, its transactions, and its errors as sentences."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from hinny.model.errors import StoreError
from hinny.store.home import FORMAT

_BUSY_SECONDS = 60
_ROWS_IN_A_STATEMENT = 128
_creating = threading.Lock()

#: For each format, the statements that lead to it from the one before.
Migrations = Sequence[Sequence[str]]


def explain(path: object, error: Exception) -> StoreError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or isinstance(error, OSError):
        return StoreError(
            f"{path} cannot be written ({error}). If the disk is full, free some space; nothing is lost."
        )
    if name == "SQLITE_TOOBIG":
        return StoreError(f"A block of records is over the 1 GB that {path} can hold. Lower block_size.")
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY", "SQLITE_PERM")):
        return StoreError(f"{path} cannot be used: {error}.")
    return StoreError(f"{path} is damaged: {error}.")


def uri_of(path: PurePath, mode: str = "rw") -> str:
    """With no host, which SQLite would refuse, so a UNC path has four slashes."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text))}?mode={mode}"


class Database:
    """Writes collect in one transaction until `commit`. Threads may share it, holding `lock`.

    Without a path it lies in memory. With `page_size`, a missing file is made.
    """

    def __init__(
        self, path: Path | None, migrations: Migrations, *, page_size: int | None = None, mode: str = "rw"
    ) -> None:
        self.path, self._mode, self.lock = path, mode, threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._may_create, self._is_writing = page_size is not None, False
        try:
            if page_size and not self._version():
                self.read(f"PRAGMA page_size = {page_size}")
                self._switch_to_wal()
            if not (page_size or self._version()):
                raise StoreError(f"{path} is damaged: it holds nothing.")
            self._migrate(migrations)
        except BaseException:
            self.close()
            raise
        self._may_create = False

    def _connect(self) -> sqlite3.Connection:
        uri = uri_of(self.path, self._mode) if self.path else ":memory:"
        # Closing any descriptor of a file drops this process's locks on it, so this opens only a new one.
        with _creating:
            if self.path and self._may_create:
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._connection = connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
            )
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        return connection

    def _version(self) -> int:
        return int(self.read("PRAGMA user_version")[0][0])

    def _migrate(self, migrations: Migrations) -> None:
        if (version := self._version()) > FORMAT:
            raise StoreError(
                f"{self.path} was written by a newer hinny (format {version}; this one has {FORMAT}). "
                "Upgrade hinny to use it."
            )
        if any(migrations[version:]):
            with self.transaction():
                # Another process may have been first.
                for statement in (*chain(*migrations[self._version() :]), f"PRAGMA user_version = {FORMAT}"):
                    self.write(statement)

    def _switch_to_wal(self) -> None:
        # SQLite does not wait for its turn here, as it does elsewhere.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self.read("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                if (
                    "BUSY" not in getattr(error.__cause__, "sqlite_errorname", "")
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.005)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            try:
                return (self._connection or self._connect()).execute(sql, parameters).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise explain(self.path, error) from error

    def _begin(self) -> None:
        if not self._is_writing:
            self.read("BEGIN IMMEDIATE")
            self._is_writing = True
        elif not (self._connection and self._connection.in_transaction):
            # SQLite does that after an error of the disk, also in a read. The rest must not be stored alone.
            raise StoreError(f"{self.path} cannot be written: an error has undone its last writes.")

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        with self.lock:
            self._begin()
            self.read(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]]) -> None:
        """Many rows to a statement, since `executemany` gives up the GIL for every row."""
        for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
            some = rows[start : start + _ROWS_IN_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.write(f"INSERT OR REPLACE INTO {into} VALUES {places}", list(chain.from_iterable(some)))

    def commit(self) -> None:
        with self.lock:
            if self._is_writing:
                self.read("COMMIT")
                self._is_writing = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            try:
                self._begin()
                yield
                self.commit()
            except BaseException:
                self._is_writing = False
                if self._connection:
                    with suppress(sqlite3.Error):
                        self._connection.rollback()
                raise

    def close(self) -> None:
        """It connects again if it is used."""
        with self.lock:
            if self._connection:
                self._connection.close()
                self._connection, self._is_writing = None, False
