"""Gives each write that a step makes a key of its own, which is the same when the step runs again."""

import threading

from hinny.model.call import current_call

_lock = threading.Lock()


def next_key() -> str | None:
    """`record.key` for a record's first write, then `record.key` with -2, -3 and so on."""
    call = current_call.get()
    if call and call.group:
        return call.group.next_call()
    if not (call and (record := call.record) and record.key):
        return None
    with _lock:
        earlier, attempt, count = vars(call).get("_writes", (None, 0, 0))
        # Each run of a step gets a new Record, so counting starts again with it.
        count = count + 1 if earlier is record and attempt == record.attempt else 1
        vars(call)["_writes"] = record, record.attempt, count
    return record.key if count == 1 else f"{record.key}-{count}"
