"""Keeps the example of each kind of error true. The stored one may be a record that a retry has put right."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from hinny.model.errors import StoreError
from hinny.operations import records
from hinny.operations.instances import Standing, shown
from hinny.store.history import RecordHistory
from hinny.store.home import Home
from hinny.store.log import InstanceLog

_SECONDS = 0.05


def with_present_examples(home: Home, now: Standing) -> Standing:
    """Looks for a short while only; an example that is not found by then stays as it was stored."""
    summary, deadline = now.summary, time.monotonic() + _SECONDS
    if summary.passes == 1 or not summary.kinds or now.instance.purged or now.damage:
        return now
    kinds = dict(summary.kinds)
    with suppress(StoreError), home.open_log(now.instance) as file:
        for key, (count, step, name, _, number) in sorted(kinds.items(), key=lambda pair: -pair[1][0]):
            found = _first(file, key, number, deadline) or _first(file, key, 1, deadline)
            # The job may have come to hide fields only after the example was stored.
            if found and (found.number != number or found.latest_input != found.input or summary.redact):
                errors = records.for_display(found, summary).errors
                message = next(each.message for each in errors if each.kind == key)
                kinds[key] = [count, step, name, message, found.number]
    summary = replace(summary, kinds=kinds)
    return replace(now, summary=summary, result=shown(summary.result(is_open=now.result.open)))


def _first(file: InstanceLog, kind: str, start: int, deadline: float) -> RecordHistory | None:
    if time.monotonic() < deadline:
        for _, found in records.scan(file, records.Query(kind=kind, start=start), visits=False):
            if found or time.monotonic() > deadline:
                return next(iter(found), None)
    return None
