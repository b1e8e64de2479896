"""Connections that any number of threads share."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import connect
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Locked
from hinny.model.call import current_call
from hinny.model.errors import BadRecord, Unavailable, UsageError

T = TypeVar("T")


def _close_all(idle: list[Connection], owner: int) -> None:
    # A forked child must not hang up its parent's connections.
    while os.getpid() == owner:
        try:
            idle.pop().close()
        except IndexError:
            return


def _step_call() -> object:
    """What tells this call of a step from others. None outside a step."""
    if (call := current_call.get()) is None:
        return None
    return call.group.id if call.group else (record := call.record) and record.number


def note_write_without_receipt() -> None:
    if call := current_call.get():
        call.took_effect()
        vars(call)["_sql_wrote"] = _step_call()


def _may_be_called_again() -> bool:
    """Whether the engine would answer an outage by calling again, and that would repeat no write."""
    return (key := _step_call()) is not None and vars(current_call.get()).get("_sql_wrote") != key


class Pool:
    def __init__(self, address: Address, size: int) -> None:
        if isinstance(size, bool) or not isinstance(size, int) or size < 1:
            raise UsageError(f"pool_size={size!r}: give a whole number from 1 up.")
        self._address, self._size, self._process = address, size, 0
        self._own()

    def _own(self) -> None:
        if self._process != os.getpid():
            self._idle: list[Connection] = []
            self._slots = threading.BoundedSemaphore(self._size)
            self._process = os.getpid()
            weakref.finalize(self, _close_all, self._idle, self._process)

    def close(self) -> None:
        _close_all(self._idle, self._process)

    def use(self, work: Callable[[Connection], T], *, create: bool = False) -> T:
        self._own()
        with self._slots:
            connection, answer = self.take(work, create=create, streams=False)
            self._idle.append(connection)
            return answer

    def take(
        self, work: Callable[[Connection], T], *, create: bool = False, streams: bool = True
    ) -> tuple[Connection, T]:
        """Does `work` on a connection, which takes no slot. The caller gives it back or closes it."""
        self._own()
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = connect(self._address, create=create), False
            try:
                connection.limit_lock_waits(_may_be_called_again())
                return connection, work(connection)
            except Exception as error:
                explained = connection.explain(error)
                if isinstance(explained, BadRecord) and not streams:
                    self._idle.append(connection)
                    raise explained from None
                connection.close()
                if not isinstance(explained, Unavailable) or isinstance(explained, Locked):
                    raise explained from None
                self.close()
                # The server may just have dropped a connection that lay idle.
                if not reused or explained.maybe_sent:
                    raise explained from None
            except BaseException:
                connection.close()
                raise

    def give_back(self, connection: Connection) -> None:
        if len(self._idle) < self._size:
            self._idle.append(connection)
        else:
            connection.close()
