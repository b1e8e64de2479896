"""An application's own keys and values in the home: its object stores, and what its runs note."""

from __future__ import annotations

import threading

from hinny.engine import Notes
from hinny.mule.runtime.visit import home_path


class Keys(Notes):
    """An application is compiled before its home is known, so this has that of the run that asks."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        #: Held around a reading and the writing that depends on it.
        self.lock = threading.RLock()

    @property
    def home(self) -> str:  # type: ignore[override]
        return home_path()
