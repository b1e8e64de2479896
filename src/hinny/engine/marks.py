"""The note on disk of the one record or group that runs next, and of how often the process died under it."""

from __future__ import annotations

from typing import Any

from hinny.store.instance import InstanceFile


class Mark:
    def __init__(self, file: InstanceFile) -> None:
        self._file = file
        self._what, self._deaths, self._is_armed = file.note("mark", [None, 0, False])

    def _note(self, what: Any, deaths: int, *, armed: bool) -> None:
        if (what, deaths, armed) != (self._what, self._deaths, self._is_armed):
            self._what, self._deaths, self._is_armed = what, deaths, armed
            self._file.set_note("mark", [what, deaths, armed])

    def set(self, what: list[Any]) -> int:
        """Returns the deaths so far. The caller commits."""
        self._note(what, self._deaths if what == self._what else 0, armed=True)
        return int(self._deaths)

    def count_death(self) -> None:
        self._note(self._what, self._deaths + self._is_armed, armed=False)

    def disarm(self) -> None:
        """A death while the call waits for its target is not the record's doing."""
        self._note(self._what, self._deaths, armed=False)

    def clear(self) -> None:
        self._note(None, 0, armed=False)
