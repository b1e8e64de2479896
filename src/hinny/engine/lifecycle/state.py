"""A job's own keys and values, such as its watermark, kept in step with the instances that moved them.

Changes are stored in an instance's log by the commit that ends loading, and are then copied to the catalog.
"""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from typing import Any

from hinny import pickling
from hinny.engine.execution.control import POLL
from hinny.engine.lifecycle import large_state
from hinny.engine.lifecycle.params import difference, shown
from hinny.model.errors import StoreError
from hinny.model.result import Result
from hinny.store.home import Home, Instance
from hinny.store.homes import Location, open_home, result_of
from hinny.store.lease import Lease
from hinny.store.log import InstanceLog
from hinny.store.summary import Summary

__all__ = ["JobState", "Lease", "Notes"]

_UNDO, _TAKEN = "undo ", "taken "
#: How many ids of messages and requests a job remembers.
MOST_REMEMBERED = 10_000
#: The older ones are forgotten about once in so many.
_TRIM_EVERY = 500


class JobState(MutableMapping[str, Any]):
    """It belongs to one thread. Its first use leases the job's state, so no two polls start alike."""

    def __init__(self, home: Location, job: str, while_waiting: Callable[[], object] = lambda: None) -> None:
        self._home, self._job, self._while_waiting = open_home(home), job, while_waiting
        self._lease, self._is_leased = self._home.job_lease(job, "state"), False
        self._large = large_state.LargeValues(self._home, job, self._lease)
        #: None stands for a removed key.
        self.changes: dict[str, Any] = {}

    def __enter__(self) -> JobState:
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.release()
        self._home.close()

    def lease(self) -> None:
        """Also copies what a crash left uncopied."""
        if self._is_leased:
            return
        while not self._lease.acquire(POLL):
            self._while_waiting()
        self._is_leased, is_all_copied = True, True
        for instance in self._home.open_instances(self._job):
            # If its records cannot be read, it is right that the next poll gives them again.
            if not instance.state_copied:
                try:
                    with self._home.open_log(instance) as log:
                        if log.summary.is_loaded:
                            self.copy_from(instance, log)
                except StoreError:
                    is_all_copied = False
        if is_all_copied:
            with suppress(StoreError):
                self._large.sweep(self._home.state(self._job, _UNDO).values())

    def note_in(self, log: InstanceLog) -> None:
        """Has the log's next commit store the changes."""
        self._put_large_ones()
        log.set_note("state", pickling.dump(self.changes))

    def _put_large_ones(self) -> None:
        self.changes = {key: self._large.put(key, value) for key, value in self.changes.items()}

    def copy_from(self, instance: Instance, log: InstanceLog) -> None:
        changes = pickling.load(encoded) if (encoded := log.note("state")) else {}
        if changes and log.summary.polls:
            changes[f"{_UNDO}{instance.number}"] = {
                key: self._home.state_value(self._job, key) for key in changes
            }
        self._home.change_state(self._job, changes, lease=self._lease, copied_from=instance)

    def save(self) -> None:
        """For changes that belong to no instance. Cancelling an open one then does not undo them."""
        self._put_large_ones()
        for key, undo in self._home.state(self._job, _UNDO).items() if self.changes else ():
            self.changes[key] = {each: old for each, old in undo.items() if each not in self.changes}
        if self.changes:
            self._home.change_state(self._job, self.changes, lease=self._lease)
            self.changes = {}

    def __getitem__(self, key: str) -> Any:
        self.lease()
        value = self.changes[key] if key in self.changes else self._home.state_value(self._job, key)
        if value is None:
            raise KeyError(key)
        return self._large.get(value)

    def __setitem__(self, key: str, value: Any) -> None:
        self.lease()
        self.changes[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self.changes[key] = None

    def __iter__(self) -> Iterator[str]:
        self.lease()
        merged = {**self._home.state(self._job), **self.changes}
        own = (_UNDO, large_state.PREFIX)
        return (key for key, value in merged.items() if value is not None and not key.startswith(own))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    # What triggers have fired

    def taken_by(self, keys: Sequence[str | None]) -> list[str | None]:
        """For each, the id of the instance that has loaded it, if any."""
        return [key and self.get(_TAKEN + key, (0, None))[1] for key in keys]

    def take(self, keys: Sequence[str | None], instance: Instance) -> None:
        self.update({_TAKEN + key: (time.time(), instance.id) for key in keys if key})
        if any(keys) and random.random() < len(keys) / _TRIM_EVERY:
            taken = sorted((note, key) for key, note in self._home.state(self._job, _TAKEN).items())
            self.changes |= {key: None for _, key in taken[:-MOST_REMEMBERED]}

    def forget_taken(self, keys: Sequence[str]) -> None:
        self._home.change_state(self._job, {_TAKEN + key: None for key in keys})


def closing_changes(home: Home, instance: Instance, *, undo: bool) -> dict[str, Any]:
    """What closing an instance does to its job's state. `undo` restores the watermark that it began with."""
    key = f"{_UNDO}{instance.number}"
    earlier = home.state_value(instance.job, key)
    return {} if earlier is None else {**(earlier if undo else {}), key: None}


class Notes:
    """What a trigger or a Mule application keeps in the home, under a job's name or its own.

    Threads may share it.
    """

    def __init__(self, home: Location, owner: str) -> None:
        self.home, self.owner = home, owner

    def get(self, key: str, default: Any = None) -> Any:
        with open_home(self.home) as home:
            return home.state_value(self.owner, key, default)

    def under(self, prefix: str) -> dict[str, Any]:
        with open_home(self.home) as home:
            return home.state(self.owner, prefix)

    def change(self, changes: Mapping[str, Any], lease: Lease | None = None) -> None:
        """None removes a key. Nothing changes if the lease has been lost."""
        with open_home(self.home) as home:
            home.change_state(self.owner, changes, lease=lease)

    @contextmanager
    def lease(self, purpose: str) -> Iterator[Lease]:
        """Gives it unacquired, and releases it afterwards."""
        with open_home(self.home) as home, home.job_lease(self.owner, purpose) as lease:
            yield lease

    def result(self, job: str, instance_id: str) -> Result | None:
        """How an instance that the owner started stands."""
        with open_home(self.home) as home:
            return result_of(home, instance) if (instance := home.find(job, instance_id)) else None

    def dismiss(self, job: str, instance_id: str) -> None:
        with open_home(self.home) as home:
            if instance := home.find(job, instance_id):
                home.dismiss(instance)

    def labels_since(self, job: str, since: float) -> list[dict[str, Any]]:
        """Those of the job's loaded instances that were made since then. A damaged one has none."""
        found = []
        with open_home(self.home) as home:
            for instance in takewhile(lambda each: each.created_at >= since - 60, home.instances(job)):
                with suppress(StoreError):
                    found += [summary.labels] if (summary := home.summary(instance)).is_loaded else []
        return found

    def runs_with(
        self, params: Mapping[str, Any], defaults: Mapping[str, Any], among: int | None = None
    ) -> list[Summary]:
        """Those of the owner's newest instances that had these params, secrets apart. Newest first."""
        wanted = {(name, str(value)) for name, value in shown(params).items()}
        with open_home(self.home) as home:
            alike = [
                home.summary(each)
                for each in islice(home.instances(self.owner), among)
                if wanted <= {(name, str(value)) for name, value in json.loads(each.params).items()}
            ]
        ours, unsaid = {**defaults, **params}, defaults.keys() - params.keys()
        return [it for it in alike if not (it.trial or difference(it, ours, unsaid, it.secret_hashes))]

    def running(self, job: str) -> list[str]:
        """The ids of the job's instances whose process is alive."""
        with open_home(self.home) as home:
            return [each.id for each in home.open_instances(job) if home.lease(each).is_held()]
