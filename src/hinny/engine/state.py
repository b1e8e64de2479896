"""A job's own keys and values, such as its watermark, kept in step with the instances that moved them.

Changes are stored in an instance's file by the commit that ends loading, and are then copied to the catalog.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from hinny.engine.control import POLL
from hinny.model.errors import StoreError
from hinny.store import values
from hinny.store.home import Home, Instance
from hinny.store.instance import InstanceFile

_UNDO = "undo "


class JobState(MutableMapping[str, Any]):
    """Locks the job's state at its first use, until `release`, so that no two polls start from one value."""

    def __init__(self, home: Home, job: str, while_waiting: Callable[[], object] = lambda: None) -> None:
        self._home, self._job, self._while_waiting = home, job, while_waiting
        self._lock = home.job_lock(job, "state")
        self._is_locked = False
        #: None stands for a removed key.
        self.changes: dict[str, Any] = {}

    def __enter__(self) -> JobState:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._is_locked = False

    def lock(self) -> None:
        """Also copies what a crash left uncopied."""
        if self._is_locked:
            return
        while not self._lock.acquire(POLL):
            self._while_waiting()
        self._is_locked = True
        for instance in self._home.open_instances(self._job):
            if not instance.state_copied:
                try:
                    with self._home.open_file(instance) as file:
                        self.copy_from(instance, file)
                        if file.summary.is_loaded and not file.encoded_note("state"):
                            # Or each poll would open the file of every open instance.
                            self._home.change_state(self._job, {}, copied_from=instance)
                except StoreError:
                    # Its records cannot be read either, so it is right that the next poll gives them again.
                    continue

    def copy_from(self, instance: Instance, file: InstanceFile) -> None:
        if file.summary.is_loaded and (encoded := file.encoded_note("state")):
            changes = values.load(encoded)
            if file.summary.has_watermark:
                changes[f"{_UNDO}{instance.number}"] = {
                    key: self._home.state_value(self._job, key) for key in changes
                }
            self._home.change_state(self._job, changes, copied_from=instance)

    def save(self) -> None:
        """For changes that belong to no instance."""
        if self.changes:
            self._home.change_state(self._job, self.changes)
            self.changes = {}

    def __getitem__(self, key: str) -> Any:
        self.lock()
        value = self.changes[key] if key in self.changes else self._home.state_value(self._job, key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.lock()
        self.changes[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.changes[key] = None

    def __iter__(self) -> Iterator[str]:
        self.lock()
        merged = {**self._home.state(self._job), **self.changes}
        return (key for key, value in merged.items() if value is not None and not key.startswith(_UNDO))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def closing_changes(home: Home, instance: Instance, *, undo: bool) -> dict[str, Any]:
    """What closing an instance does to its job's state. `undo` restores the watermark that it began with."""
    key = f"{_UNDO}{instance.number}"
    earlier = home.state_value(instance.job, key)
    return {} if earlier is None else {**(earlier if undo else {}), key: None}
