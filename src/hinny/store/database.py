"""One SQLite file: its format's version, its transactions, and its errors as sentences."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from hinny.model.errors import StoreError

FORMAT = 1
_BUSY_SECONDS = 60
_ROWS_IN_A_STATEMENT = 64
_creating = threading.Lock()


def connect(path: Path, *, create: bool, timeout: float) -> sqlite3.Connection:
    # Closing any descriptor of a file drops this process's locks on it, so only a new file is opened here.
    with _creating:
        if create:
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        uri = f"{path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)


def explain(path: Path, error: Exception) -> StoreError:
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


class Database:
    """Writes collect in one transaction until `commit`. Threads may share it, holding `lock`."""

    def __init__(self, path: Path, schema: Sequence[str], *, create: bool) -> None:
        self.path = path
        self.lock = threading.RLock()
        try:
            self._connection = connect(path, create=create, timeout=_BUSY_SECONDS)
        except (sqlite3.Error, OSError) as error:
            raise explain(path, error) from error
        try:
            self._prepare(schema, create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, schema: Sequence[str], create: bool) -> None:
        self.read("PRAGMA synchronous = FULL")
        self.read("PRAGMA fullfsync = ON")
        if create and self._version() == 0:
            self.read("PRAGMA page_size = 16384")
            self._switch_to_wal()
            with self.transaction():
                if self._version() == 0:
                    for statement in (*schema, f"PRAGMA user_version = {FORMAT}"):
                        self.write(statement)
        if (version := self._version()) > FORMAT:
            raise StoreError(
                f"{self.path} was written by a newer hinny (format {version}; this one has {FORMAT}). "
                "Upgrade hinny to use it."
            )
        if version == 0:
            raise StoreError(f"{self.path} is damaged: it holds nothing.")

    def _version(self) -> int:
        return int(self.read("PRAGMA user_version")[0][0])

    def _switch_to_wal(self) -> None:
        # SQLite does not wait for its turn here, as it does elsewhere.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.Error as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise explain(self.path, error) from error
                time.sleep(0.005)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise explain(self.path, error) from error

    def begin(self) -> None:
        if not self._connection.in_transaction:
            self.read("BEGIN IMMEDIATE")

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self.lock:
            self.begin()
            return self.read(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]]) -> None:
        """Many rows to a statement, since `executemany` gives up the GIL for every row."""
        for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
            some = rows[start : start + _ROWS_IN_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.write(f"INSERT INTO {into} VALUES {places}", list(chain.from_iterable(some)))

    def commit(self) -> None:
        with self.lock:
            if self._connection.in_transaction:
                self.read("COMMIT")

    def rollback(self) -> None:
        with self.lock, suppress(sqlite3.Error):
            self._connection.rollback()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            try:
                self.begin()
                yield
                self.commit()
            except BaseException:
                self.rollback()
                raise

    def close(self) -> None:
        with self.lock:
            self._connection.close()
