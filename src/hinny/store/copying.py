"""Copies a home to another, of either kind."""

from __future__ import annotations

from hinny.model.errors import UsageError
from hinny.store.home import COLUMNS, Home

_ALL_COLUMNS = f"{COLUMNS}, purge_at, unsettled"


def _insert(table: str, width: int) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * width)}) ON CONFLICT DO NOTHING"


def copy_home(source: Home, target: Home) -> int:
    """Returns the number of instances. If it is cut short, it can be made again, and goes on from there."""
    instances = sorted(source.instances(), key=lambda each: each.number)
    known = {(each.number, each.job, each.id) for each in instances}
    copied = {(each.number, each.job, each.id) for each in target.instances()}
    state = source.read("SELECT job, key, value FROM job_state")
    if source is target or copied - known or set(target.read("SELECT * FROM job_state")) - set(state):
        raise UsageError(f"{target} is in use already. Copy to a home that is new or empty.")
    for instance in source.open_instances():
        if source.lease(instance).is_held():
            raise UsageError(f"{instance.id} is running. Stop it, and any `hinny serve` of this home, first.")
    # First, so that a copy which is cut short does not poll from the start.
    target.execute(*((_insert("job_state", 3), row) for row in state))
    target.execute(*((_insert("input_file", 3), row) for row in source.read("SELECT * FROM input_file")))
    target.number_after(instances[-1].number if instances else 0)
    for instance in instances:
        with source.lease(instance) as ours, target.lease(instance) as theirs:
            if not (ours.acquire(1) and theirs.acquire(1)):
                raise UsageError(f"{instance.id} has begun to run. Stop it, and copy again.")
            [row] = source.read(f"SELECT {_ALL_COLUMNS} FROM instance WHERE number = ?", [instance.number])
            if (instance.number, instance.job, instance.id) in copied:
                continue
            if not instance.purged:
                with source.open_log(instance) as log:
                    target.put_log(instance, theirs, log.contents())
            target.execute((_insert(f"instance ({_ALL_COLUMNS})", len(row)), row), lease=theirs)
    return len(instances)
