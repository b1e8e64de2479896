"""The small case: a loop with a counter and progress, and no store."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sized
from itertools import count, islice
from typing import Any

from hinny.front.data_frames import as_records
from hinny.front.functions import is_async, parameters_of
from hinny.front.options import whole_number
from hinny.model.errors import UsageError

_SHOW_EVERY = 0.2


def for_each(items: Iterable[Any], fn: Callable[..., Any], batch_size: int = 1) -> int:
    """Calls `fn` on each item in turn, or on lists of `batch_size` items, and returns the number of items.

    A later parameter of `fn` named `counter` gets the call's number, from 1. The first error ends the loop,
    and is raised as it is, with a note that names the position.
    """
    whole_number(batch_size, "batch_size")
    if is_async(fn):
        raise UsageError("for_each takes a plain function. For an async one, make a Job.")
    later = (parameters_of(fn) or [])[1:2]
    by_position = any(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in later
    )
    by_name = not by_position and any(each.name == "counter" for each in (parameters_of(fn) or [])[1:])
    total = f" of {len(items):,}" if isinstance(items, Sized) else ""
    iterator, done, shown_at, shown = iter(as_records(items)), 0, time.monotonic(), False
    try:
        for counter in count(1):
            if not (batch := list(islice(iterator, batch_size))):
                break
            arguments = (batch if batch_size > 1 else batch[0], counter)[: 1 + by_position]
            try:
                fn(*arguments, **({"counter": counter} if by_name else {}))
            except Exception as error:
                where = (
                    f"batch {counter}, items {done + 1} to {done + len(batch)}"
                    if batch_size > 1
                    else f"item {counter}"
                )
                error.add_note(f"for_each stopped at {where}{total}.")
                raise
            done += len(batch)
            if time.monotonic() - shown_at > _SHOW_EVERY and sys.stderr.isatty():
                shown_at, shown = time.monotonic(), True
                print(f"\r{done:,}{total} items", end="", file=sys.stderr, flush=True)
    finally:
        if shown:
            print(f"\r{done:,}{total} items", file=sys.stderr)
    return done
