"""Leases as locks on single bytes of one file, which the system releases when their process dies.

So any number of them take one descriptor, and none needs room on the disk.
"""

from __future__ import annotations

import hashlib
import os
import sys
import threading
import time
from pathlib import Path

from hinny.store.lease import Lease

_POLL = 0.02

if sys.platform == "win32":
    import msvcrt

    _set_lock, _LOCK, _UNLOCK, _TEST = msvcrt.locking, msvcrt.LK_NBLCK, msvcrt.LK_UNLCK, None
else:
    _set_lock, _LOCK, _UNLOCK, _TEST = os.lockf, os.F_TLOCK, os.F_ULOCK, os.F_TEST


class LeaseFile:
    """There is one in a process for each home, since closing any descriptor of a file drops all its locks."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.guard = threading.RLock()
        #: The system tells processes apart, and this tells threads apart. Each is set on release.
        self.held: dict[int, threading.Event] = {}

    def apply(self, command: int, byte: int) -> bool:
        os.lseek(self._descriptor, byte, os.SEEK_SET)
        try:
            _set_lock(self._descriptor, command, 1)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def close(self) -> None:
        os.close(self._descriptor)


class FileLease(Lease):
    def __init__(self, file: LeaseFile, name: str) -> None:
        self._file, self._is_ours = file, False
        self._byte = int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=5).digest())

    def try_acquire(self) -> bool:
        with self._file.guard:
            if self._byte in self._file.held or not self._file.apply(_LOCK, self._byte):
                return False
            self._file.held[self._byte], self._is_ours = threading.Event(), True
            return True

    def release(self) -> None:
        with self._file.guard:
            if self._is_ours:
                self._is_ours = False
                self._file.apply(_UNLOCK, self._byte)
                self._file.held.pop(self._byte).set()

    def is_held(self) -> bool:
        file = self._file
        with file.guard:
            if self._byte in file.held:
                return True
            if _TEST is None:
                return not (file.apply(_LOCK, self._byte) and file.apply(_UNLOCK, self._byte))
            return not file.apply(_TEST, self._byte)

    def wait(self, seconds: float) -> None:
        if released := self._file.held.get(self._byte):
            released.wait(seconds)
        elif self.is_held():
            time.sleep(min(seconds, _POLL))
