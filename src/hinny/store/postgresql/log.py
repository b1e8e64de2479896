"""An instance's log as rows of shared tables.

Each write is one statement, which checks the lease and can be repeated after a lost connection. No
transaction stays open between two: an entry counts once a commit has raised the log's `entries` to its id.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hinny.model.errors import StoreError
from hinny.store.log import Changes, InstanceLog
from hinny.store.postgresql.connection import Connection
from hinny.store.postgresql.leases import RowLease, taken_over
from hinny.store.summary import Summary

TABLES = ("log", "note", "block", "entry", "open_group")
_OWNER = "owner AS (SELECT FROM lease WHERE name = %(lease)s AND token = %(token)s FOR SHARE)"
_WRITE = f"""WITH {_OWNER},
    turn AS (UPDATE log SET writes = %(writes)s, entries = coalesce(%(entries)s, entries)
        WHERE instance = %(instance)s AND writes = %(writes)s - 1 AND EXISTS (TABLE owner)
        RETURNING instance),
    blocks AS (INSERT INTO block SELECT * FROM turn,
        unnest(%(b0)b::int[], %(b1)b::bigint[], %(b2)b::int[], %(b3)b::bytea[])),
    entries AS (INSERT INTO entry SELECT * FROM turn,
        unnest(%(e1)b::int[], %(e0)b::bigint[], %(e2)b::int[], %(e3)b::int[], %(e4)b::bytea[])),
    groups AS (INSERT INTO open_group SELECT * FROM turn,
        unnest(%(g0)b::bigint[], %(g1)s::text[], %(g2)b::int[], %(g3)b::bytea[], %(g4)b::int[])
        ON CONFLICT (instance, number) DO UPDATE SET marked = excluded.marked),
    closed AS (DELETE FROM open_group
        WHERE instance = (TABLE turn) AND number = ANY(%(closed)b::bigint[])),
    notes AS (INSERT INTO note SELECT * FROM turn, unnest(%(n0)s::text[], %(n1)b::bytea[])
        ON CONFLICT (instance, key) DO UPDATE SET value = excluded.value)
    SELECT EXISTS (TABLE owner),
        EXISTS (TABLE turn) OR (SELECT writes FROM log WHERE instance = %(instance)s) = %(writes)s,
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
_TRIM = f"""WITH {_OWNER},
    blocks AS (DELETE FROM block
        WHERE instance = %(instance)s AND number >= %(blocks)s AND EXISTS (TABLE owner))
    DELETE FROM entry WHERE instance = %(instance)s AND id > %(entries)s AND EXISTS (TABLE owner)"""
_COUNTS = "id <= coalesce(%(entries)s, (SELECT entries FROM log WHERE instance = %(instance)s))"


def _columns(prefix: str, width: int, rows: Sequence[Sequence[Any]]) -> dict[str, list[Any] | None]:
    return {f"{prefix}{n}": [row[n] for row in rows] or None for n in range(width)}


class TableLog(InstanceLog):
    """Only with its lease can it be written."""

    def __init__(
        self,
        connection: Connection,
        number: int,
        where: str,
        lease: RowLease | None,
        new: Summary | None = None,
    ) -> None:
        self._connection, self._number, self._lease = connection, number, lease
        #: The owner's counts, which take in what it has written and not yet committed.
        self._writes, self._entries = 0, 0
        super().__init__(where, new)
        if lease and not new:
            [(self._writes, self._entries)] = self._query(
                "SELECT writes, entries FROM log WHERE instance = %(instance)s"
            )
            self._query(_TRIM, blocks=self.summary.blocks)

    def _query(self, sql: str, **values: Any) -> list[Any]:
        lease = self._lease
        owner = {"lease": lease.name, "token": lease.token, "entries": self._entries} if lease else {}
        return self._connection.query(sql, {"instance": self._number, "entries": None, **owner, **values})

    def close(self) -> None:
        pass

    def confirm(self) -> None:
        if self._lease and self._lease.is_lost():
            raise taken_over(self._lease)

    def write(self, changes: Changes, *, commit: bool) -> None:
        assert self._lease
        if changes.forget_records:
            self._query(_TRIM, blocks=0, entries=0)
        entries = [(number, *row) for number, row in enumerate(changes.entries, self._entries + 1)]
        self._writes, self._entries = self._writes + 1, self._entries + len(entries)
        [(is_owner, is_written, _)] = self._query(
            _WRITE,
            writes=self._writes,
            entries=self._entries if commit else None,
            closed=[number for number, group in changes.groups.items() if not group] or None,
            **_columns("b", 4, changes.blocks),
            **_columns("e", 5, entries),
            **_columns("g", 5, [(number, *group) for number, group in changes.groups.items() if group]),
            **_columns("n", 2, list(changes.notes.items())),
        )
        if not is_owner:
            raise taken_over(self._lease)
        # The first try may have ended only while this one waited for it.
        if not is_written and [(self._writes,)] != self._query(
            "SELECT writes FROM log WHERE instance = %(instance)s"
        ):
            raise StoreError(f"{self.where} has lost its last commits, as after a switch to a replica.")

    def _read_note(self, key: str) -> Any:
        rows = self._query("SELECT value FROM note WHERE instance = %(instance)s AND key = %(key)s", key=key)
        return rows[0][0] if rows else None

    def _read_blocks(self, numbers: Sequence[int]) -> list[Any]:
        chosen = f"ANY('{{{','.join(map(str, numbers))}}}'::int[])"
        return self._query(
            "SELECT number, 0, first, size, input FROM block WHERE instance = %(instance)s AND number = "
            f"{chosen} UNION ALL SELECT block, id, position, failed, body FROM entry WHERE instance = "
            f"%(instance)s AND block = {chosen} AND {_COUNTS}"
        )

    def _read_span(self, number: int) -> tuple[int, int]:
        query = "SELECT first, size FROM block WHERE instance = %(instance)s AND number = %(number)s"
        [(first, size)] = self._query(query, number=number)
        return first, size

    def _read_progress(self, start: int, stop: int) -> list[Any]:
        query = f"""SELECT DISTINCT ON (block) block, position, failed FROM entry
            WHERE instance = %(instance)s AND block >= %(start)s AND block < %(stop)s AND {_COUNTS}
            ORDER BY block, id DESC"""
        return self._query(query, start=start, stop=stop)

    def _read_groups(self) -> list[Any]:
        columns = "number, id, step, members, marked"
        return self._query(f"SELECT {columns} FROM open_group WHERE instance = %(instance)s ORDER BY number")
