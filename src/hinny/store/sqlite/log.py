"""An instance's log as a SQLite file of its own, so that damage to it harms no other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hinny.store.log import Changes, InstanceLog
from hinny.store.sqlite.database import Database
from hinny.store.summary import Summary

_MIGRATIONS = (
    (
        "CREATE TABLE note (key TEXT PRIMARY KEY, value) WITHOUT ROWID",
        "CREATE TABLE block (number INTEGER PRIMARY KEY, first INTEGER, size INTEGER, input BLOB)",
        "CREATE TABLE entry (id INTEGER PRIMARY KEY, block INTEGER, position INTEGER, failed INTEGER, body "
        "BLOB)",
        "CREATE INDEX entry_by_block ON entry (block, id, position, failed)",
        "CREATE TABLE open_group (number INTEGER PRIMARY KEY, id TEXT, step INTEGER, members BLOB, marked "
        "INT)",
    ),
    # Format 2 has the same tables, and reads format 1's values as they are.
    (),
)


class FileLog(InstanceLog):
    """A new one is made from a summary or from the contents of another. Without a path it lies in memory."""

    def __init__(
        self,
        path: Path | None,
        where: str,
        new: Summary | None = None,
        contents: Iterable[Changes] = (),
        mode: str = "rw",
    ) -> None:
        self._db = Database(path, _MIGRATIONS, page_size=16384 if new or contents else None, mode=mode)
        self.scratch = str(path.parent) if path else None
        for changes in contents:
            self.write(changes, commit=False)
        if contents:
            self._db.commit()
        super().__init__(where, new)

    def close(self) -> None:
        self._db.close()

    def write(self, changes: Changes, *, commit: bool) -> None:
        db = self._db
        if changes.forget_records:
            db.write("DELETE FROM block")
            db.write("DELETE FROM entry")
        db.insert("block", changes.blocks)
        db.insert("entry (block, position, failed, body)", changes.entries)
        db.insert("open_group", [(number, *group) for number, group in changes.groups.items() if group])
        if closed := [str(number) for number, group in changes.groups.items() if not group]:
            db.write(f"DELETE FROM open_group WHERE number IN ({','.join(closed)})")
        db.insert("note", list(changes.notes.items()))
        if commit:
            db.commit()

    def _read_note(self, key: str) -> Any:
        rows = self._db.read("SELECT value FROM note WHERE key = ?", (key,))
        return rows[0][0] if rows else None

    def _read_blocks(self, numbers: Sequence[int]) -> list[Any]:
        chosen = ",".join(map(str, numbers))
        return self._db.read(
            f"SELECT number, 0, first, size, input FROM block WHERE number IN ({chosen})"
            f" UNION ALL SELECT block, id, position, failed, body FROM entry WHERE block IN ({chosen})"
        )

    def _read_span(self, number: int) -> tuple[int, int]:
        [(first, size)] = self._db.read("SELECT first, size FROM block WHERE number = ?", (number,))
        return first, size

    def _read_progress(self, start: int, stop: int) -> list[Any]:
        # In SQLite, the other columns come from the row that has the maximum.
        latest = (
            "SELECT block, position, failed, max(id) FROM entry WHERE block >= ? AND block < ? GROUP BY 1"
        )
        return self._db.read(f"SELECT block, position, failed FROM ({latest})", (start, stop))

    def _read_groups(self) -> list[Any]:
        return self._db.read("SELECT * FROM open_group ORDER BY number")
