"""An application's own keys and values in the home: its object stores, and what its runs note."""

from __future__ import annotations

import threading
from typing import Any

from hinny.engine import Notes
from hinny.mule.runtime.visit import home_path


class Keys:
    def __init__(self, owner: str) -> None:
        self.owner = owner
        #: Held around a reading and the writing that depends on it.
        self.lock = threading.RLock()

    @property
    def notes(self) -> Notes:
        return Notes(home_path(), self.owner)

    def get(self, key: str) -> Any:
        return self.notes.get(key)

    def under(self, prefix: str) -> dict[str, Any]:
        return self.notes.under(prefix)

    def change(self, changes: dict[str, Any]) -> None:
        """None removes a key."""
        self.notes.change(changes)
