"""An application's own keys and values in the home: its object stores, and what its runs note."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from hinny.mule.runtime.visit import home_path
from hinny.store.home import Home


class Keys:
    def __init__(self, owner: str) -> None:
        self.owner = owner
        #: Held around a reading and the writing that depends on it.
        self.lock = threading.RLock()
        self._open: tuple[tuple[int, Path], Home] | None = None

    @property
    def home(self) -> Home:
        with self.lock:
            wanted = os.getpid(), home_path()
            if self._open is None or self._open[0] != wanted:
                self._open = wanted, Home(wanted[1])
            return self._open[1]

    def get(self, key: str) -> Any:
        return self.home.state_value(self.owner, key)

    def under(self, prefix: str) -> dict[str, Any]:
        return {key: value for key, value in self.home.state(self.owner).items() if key.startswith(prefix)}

    def change(self, changes: dict[str, Any]) -> None:
        """None removes a key."""
        self.home.change_state(self.owner, changes)
