"""The right to be the only one who does something, such as changing an instance or firing a trigger."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from typing import Self


class Lease(ABC):
    """It excludes other threads as well as other processes, and ends when its process does."""

    @abstractmethod
    def try_acquire(self) -> bool: ...

    @abstractmethod
    def release(self) -> None:
        """Does nothing unless this object acquired it."""

    @abstractmethod
    def is_held(self) -> bool:
        """By anyone."""

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Returns when it may have been released, and at the latest after so long."""

    def is_lost(self) -> bool:
        """Whether another has taken it over, because this process was out of touch with the home."""
        return False

    def acquire(self, seconds: float = 0) -> bool:
        deadline = time.monotonic() + seconds
        while not self.try_acquire():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.wait(left)
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
