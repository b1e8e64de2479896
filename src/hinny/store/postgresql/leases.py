"""Leases as rows. Each belongs to a holder: a process that shows every few seconds that it is in touch.

A lease can be taken over once its holder's connection has ended, or the holder has been silent for `SILENCE`.
Every write checks its lease, so a holder that wakes afterwards changes nothing.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hinny.model.errors import StoreError
from hinny.store.lease import Lease
from hinny.store.postgresql.connection import Connection

#: Seconds.
SILENCE, _BEAT, _POLL = 15.0, 2.0, 0.1

# A restart of the server ends every connection, and is nobody's silence.
_IN_TOUCH = """SELECT FROM holder h WHERE h.id = lease.holder
    AND greatest(seen_at, pg_postmaster_start_time()) > clock_timestamp() - %(silence)s * interval '1s'
    AND (h.pid IS NULL OR server_began <> pg_postmaster_start_time()
        OR EXISTS (SELECT FROM pg_stat_get_activity(h.pid)))"""
_BEAT_SQL = """WITH released AS (DELETE FROM lease WHERE token = ANY(%(released)s))
    INSERT INTO holder VALUES (%(id)s, clock_timestamp(),
        CASE WHEN pg_backend_pid() = %(pid)s THEN pg_backend_pid() END, pg_postmaster_start_time())
    ON CONFLICT (id) DO UPDATE
    SET seen_at = excluded.seen_at, pid = excluded.pid, server_began = excluded.server_began"""
_FORGET = "DELETE FROM holder WHERE id = ? OR seen_at < clock_timestamp() - interval '1 day'"
# A holder that was frozen in the middle of a write still has the row locked.
_END_ITS_WRITES = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = ? AND usename = current_user AND xact_start IS NOT NULL"""
_TAKE = f"""INSERT INTO lease VALUES (%(name)s, %(holder)s, %(token)s)
    ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, token = excluded.token
    WHERE lease.token = excluded.token OR (lease.holder = %(gone)s AND NOT EXISTS ({_IN_TOUCH}))
    RETURNING 1"""


class Holder:
    """This process.

    A thread of its own keeps it in touch, over a connection that nothing else can hold up.
    """

    def __init__(self, connect: Callable[[str, Callable[[], bool]], Connection]) -> None:
        self.id = f"hinny {os.urandom(12).hex()}"
        #: The tokens of the leases that it has, and of those whose release has not reached the home.
        self.tokens: set[str] = set()
        self.released: set[str] = set()
        self.connection = connect(self.id, lambda: bool(self.tokens))
        self._own = connect(self.id, lambda: False)
        self._lock, self._has_begun, self._is_closed = threading.Lock(), False, False
        #: Until then it takes nothing over, since others may have been cut off with it.
        self.cautious_until = 0.0

    def begin(self) -> None:
        with self._lock:
            if not self._has_begun:
                self._beat()
                self._has_begun = True
                threading.Thread(target=self._stay_in_touch, name="hinny-lease", daemon=True).start()

    def _beat(self) -> None:
        released = list(self.released)
        self._own.transaction(
            lambda execute: execute(
                _BEAT_SQL, {"id": self.id, "pid": self._own.backend_pid, "released": released}
            )
        )
        self.released.difference_update(released)

    def _stay_in_touch(self) -> None:
        seen_at, pause = time.monotonic(), _BEAT
        while True:
            with suppress(OSError, ValueError):  # It was closed meanwhile.
                self._own.wait_until_lost(pause)
            with self._lock:
                if self._is_closed:
                    return
                pause = _POLL
                with suppress(StoreError):
                    self._beat()
                    if time.monotonic() - seen_at > 3 * _BEAT:
                        self.cautious_until = time.monotonic() + 3 * _BEAT
                    seen_at, pause = time.monotonic(), _BEAT

    def close(self) -> None:
        self._is_closed = True
        if self._has_begun:
            with suppress(StoreError):
                self.connection.query(_FORGET, [self.id])
        self.connection.close()
        with self._lock:
            self._own.close()


class RowLease(Lease):
    def __init__(self, holder: Holder, name: str, token: str | None = None) -> None:
        self._holder, self.name = holder, name
        #: Tells this hold from every other.
        self.token = token
        self._confirmed_at = -1e9
        if token:
            holder.tokens.add(token)

    def _holder_now(self) -> tuple[str | None, bool]:
        """Who has it, and whether that one is in touch."""
        query = f"SELECT holder, EXISTS ({_IN_TOUCH}) FROM lease WHERE name = %(name)s"
        own = self._holder
        for holder, is_in_touch in own.connection.query(query, {"name": self.name, "silence": SILENCE}):
            if holder == own.id:
                return holder, True
            return holder, is_in_touch or time.monotonic() < own.cautious_until
        return None, False

    def try_acquire(self) -> bool:
        holder, token = self._holder, os.urandom(12).hex()
        holder.begin()
        gone, is_held = self._holder_now()
        if is_held:
            return False
        if gone:
            holder.connection.query(_END_ITS_WRITES, [gone])
        values = {"name": self.name, "holder": holder.id, "token": token, "gone": gone, "silence": SILENCE}
        try:
            if not holder.connection.query(_TAKE, values):
                return False
        except StoreError:
            holder.released.add(token)
            raise
        self.token, self._confirmed_at = token, time.monotonic()
        holder.tokens.add(token)
        return True

    def release(self) -> None:
        holder, token, self.token = self._holder, self.token, None
        if token:
            holder.tokens.discard(token)
            try:
                holder.connection.query("DELETE FROM lease WHERE name = ? AND token = ?", [self.name, token])
            except StoreError:
                holder.released.add(token)

    def is_held(self) -> bool:
        return self._holder_now()[1]

    def is_lost(self) -> bool:
        """It asks the home at most once a second, and so always after the process was frozen."""
        if (now := time.monotonic()) - self._confirmed_at > 1:
            query = "SELECT 1 FROM lease WHERE name = ? AND token = ?"
            if not self._holder.connection.query(query, [self.name, self.token]):
                return True
            self._confirmed_at = now
        return False

    def wait(self, seconds: float) -> None:
        time.sleep(min(seconds, 2 * _POLL))


def taken_over(lease: RowLease) -> StoreError:
    return StoreError(
        f"This process was out of touch with the home, and another has taken over {lease.name}."
    )
