"""A connection to the home's database that is made again when it is lost."""

from __future__ import annotations

import logging
import re
import select
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from hinny import libpq
from hinny.libpq import psycopg
from hinny.masking.secrets import scrub
from hinny.model.errors import Misconfigured, StoreError
from hinny.store.home import Home

log = logging.getLogger("hinny")
T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any]

#: Seconds for which a process that holds a lease waits for the home.
PATIENCE = 300.0
# A connection that was cut off is given up within about ten seconds.
_TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 4, "keepalives_interval": 2, "keepalives_count": 3}
_TABLES = re.compile(
    r"\b(FROM|INTO|UPDATE|JOIN|TABLE|REFERENCES|ON) "
    r"(instance|job_state|input_file|holder|lease|log|note|block|entry|open_group|format)\b(?!\.)"
)


class Connection:
    """Threads may share it, and take turns. Tables are named without their schema, and `?` is a parameter."""

    def __init__(self, arguments: dict[str, Any], schema: str, shown: str, waits: Callable[[], bool]) -> None:
        self._arguments = {**_TIMEOUTS, "tcp_user_timeout": 10_000, **arguments}
        self._schema, self._shown, self._waits = schema, shown, waits
        self._connection: psycopg.Connection[Any] | None = None
        self._lock = threading.RLock()

    def _execute(self, sql: str, parameters: Parameters) -> list[Any]:
        assert self._connection
        sql = _TABLES.sub(rf'\1 "{self._schema}".\2', sql).replace("?", "%s")
        cursor = self._connection.execute(sql, parameters, binary=True)
        return cursor.fetchall() if cursor.description else []

    def query(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """One statement, which must be safe to repeat."""
        return self._patiently(lambda: self._execute(sql, parameters))

    def transaction(self, work: Callable[[Callable[[str, Parameters], list[Any]]], T]) -> T:
        """`work` gets a function that runs a statement. It must be safe to repeat."""

        def whole() -> T:
            assert self._connection
            with self._connection.transaction():
                return work(self._execute)

        return self._patiently(whole)

    def _patiently(self, work: Callable[[], T]) -> T:
        failures, deadline = 0, time.monotonic() + PATIENCE
        while True:
            with self._lock:
                was_connected = self._connection is not None
                try:
                    self._connection = self._connection or libpq.connect(self._arguments, self._shown)
                    result = work()
                except Misconfigured as error:
                    raise StoreError(str(error)) from None
                except psycopg.Error as error:
                    problem = f"The home {self._shown} cannot be used: {scrub(' '.join(str(error).split()))}"
                    if not self._may_pass(error):
                        raise StoreError(problem) from error
                    self.close()
                else:
                    if failures > 1:
                        log.info("The home answers again.")
                    return result
            # A connection that was idle may have been lost long ago, so a new one is always tried.
            if failures or not was_connected:
                if not self._waits() or Home.is_ending or time.monotonic() > deadline:
                    raise StoreError(problem)
                if failures <= 1:
                    log.warning("%s. Waiting up to %.0f s for it.", problem.rstrip("."), PATIENCE)
                    failures = 1
                time.sleep(min(0.05 * 2**failures, 1.0))
            failures = min(failures + 1, 10)

    def _may_pass(self, error: psycopg.Error) -> bool:
        is_lost = self._connection is None or self._connection.broken or self._connection.closed
        # A connection's errors, a deadlock, a lack of resources, and a primary that has become a standby.
        return is_lost or (error.sqlstate or "").startswith(("08", "40", "53", "57P", "25006"))

    @property
    def backend_pid(self) -> int:
        """As the other end gave it. A pooler makes one up."""
        return self._connection.info.backend_pid if self._connection else 0

    def wait_until_lost(self, seconds: float) -> None:
        """For a connection that one thread has alone. An idle one is sent nothing but its end."""
        if self._connection:
            select.select([self._connection.fileno()], [], [], seconds)
        else:
            time.sleep(seconds)

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
