"""Locks that the system releases when their process dies.

They are SQLite's file locks, which work alike on every platform and between threads, can be looked at
without being taken, and are not inherited by a forked child.
"""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

from hinny.store.database import connect, explain


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def acquire(self, wait: float = 0.25) -> bool:
        """The default wait only outlasts someone else's `is_held`."""
        try:
            connection = connect(self._path, create=True, timeout=wait)
        except (sqlite3.Error, OSError) as error:
            raise explain(self._path, error) from error
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                return False
            if error.sqlite_errorname != "SQLITE_NOTADB":
                raise explain(self._path, error) from error
            # A lock's file has no contents to lose.
            self._path.write_bytes(b"")
            return self.acquire(wait)
        self._connection = connection
        return True

    def release(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def is_held(self) -> bool:
        try:
            with closing(connect(self._path, create=False, timeout=0)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorname.startswith("SQLITE_BUSY")
        return False
