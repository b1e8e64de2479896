"""Gives each write that a step makes a key of its own, which is the same when the step runs again."""

import threading
from collections import OrderedDict

from hinny.model.call import current_group, current_record
from hinny.model.record import Record

# More than the records that can be in flight in one process.
_REMEMBERED = 4096
_lock = threading.Lock()
_writes: OrderedDict[str, tuple[Record, int, int]] = OrderedDict()


def next_key() -> str | None:
    """`record.key` for a record's first write, then `record.key` with -2, -3 and so on."""
    if group := current_group():
        return group.next_call()
    record = current_record()
    if record is None or not record.key:
        return None
    with _lock:
        earlier, attempt, count = _writes.pop(record.key, (None, 0, 0))
        # Each run of a step gets a new Record, so counting starts again with it.
        count = count + 1 if earlier is record and attempt == record.attempt else 1
        _writes[record.key] = (record, record.attempt, count)
        if len(_writes) > _REMEMBERED:
            _writes.popitem(last=False)
    return record.key if count == 1 else f"{record.key}-{count}"
