"""What PostgreSQL's other sessions are doing: which transactions are open, and who holds a lock."""

from __future__ import annotations

import time
from dataclasses import replace
from datetime import timedelta

from psycopg import errors

from hinny.connectors.sql.connection import Connection
from hinny.watermarks.clock import LONG_AGO, Clock

_HOLDERS = """
SELECT format('session %s (%s)', pid, concat_ws(', ', 'user ' || usename, nullif(application_name, ''), state,
  'since ' || date_trunc('second', xact_start)))
FROM pg_catalog.pg_stat_activity WHERE pid = ANY (pg_blocking_pids($1))"""
_WRITERS = 1751740014
_END_WRITERS = f"""
SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_locks JOIN pg_catalog.pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = {_WRITERS} AND objid = abs(hashtext($1) / 2)
  AND usename = current_user AND datname = current_database()"""
_CLOCK = """
SELECT now(), txid_snapshot_xmax(txid_current_snapshot()),
  CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp() END,
  array(SELECT extract(timezone FROM now() + days * interval '1 day')::int
    FROM generate_series(-1, 1) days)"""
# Any user sees every transaction's lock on itself, but not when another user's transaction began. The row
# without a name stands for prepared transactions, and on a standby for those of its primary.
_TRANSACTIONS = """
SELECT l.virtualtransaction, a.xact_start
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
WHERE l.locktype = 'virtualxid' AND pid <> pg_backend_pid() AND a.datname = current_database()
  AND a.usesysid IS NOT NULL
UNION ALL SELECT NULL, NULL WHERE txid_snapshot_xmin(txid_current_snapshot()) < $1
  AND (pg_is_in_recovery()
    OR EXISTS (SELECT FROM pg_catalog.pg_prepared_xacts WHERE database = current_database()))"""


def mark_writer(instance: str) -> str:
    """A shared lock, which holds up nobody and shows a transaction's instance. That is given as SQL."""
    return f"SELECT pg_advisory_xact_lock_shared({_WRITERS}, abs(hashtext({instance}) / 2))"


def end_writers(connection: Connection, instance_id: str) -> None:
    """An owner that is frozen would keep its receipt, and its rows, locked for good."""
    connection.rows(_END_WRITERS, (instance_id,))


def holders(process: int, connection: Connection) -> list[str]:
    """Whom the session with this process id is waiting for."""
    return [name for (name,) in connection.rows(_HOLDERS, (process,))]


def read_clock(connection: Connection) -> Clock:
    [(now, next_xid, replayed, offsets)] = connection.rows(_CLOCK)
    clock = Clock(now, tuple(timedelta(seconds=each) for each in offsets))
    try:
        found = connection.rows(_TRANSACTIONS, (next_xid,))
    except errors.InsufficientPrivilege:
        return clock
    starts = [start for start in (replayed, *(start for _, start in found)) if start]
    undated = {name for name, start in found if start is None}
    # Most end in a moment. Each that does not will keep the next poll's floor down.
    for _ in range(10):
        if undated:
            time.sleep(0.05)
            undated &= {name for name, _ in connection.rows(_TRANSACTIONS, (next_xid,))}
    oldest = LONG_AGO if None in undated else min(starts, default=None)
    return replace(clock, oldest_transaction=oldest, undated_transactions=frozenset(undated - {None}))
