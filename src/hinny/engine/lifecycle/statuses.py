"""Which status may follow which. Nothing else in the engine assigns one."""

from __future__ import annotations

import time

from hinny.model.result import Status
from hinny.store.summary import Summary

_NEXT = {
    "loading": "queued failed stopped interrupted cancelled completed",
    "queued": "running failed stopped interrupted cancelled",
    "running": "queued completed completed_with_failures failed stopped interrupted cancelled",
    "interrupted": "queued running stopped cancelled",
    "stopped": "queued running interrupted cancelled",
    "failed": "running stopped interrupted cancelled",
    # By a retry; or by an operator, if a crash came between its end and its closing.
    "completed": "running stopped cancelled",
    "completed_with_failures": "running stopped cancelled",
    # Only by `resume --force`.
    "cancelled": "interrupted",
}

STOPPED_BY_OPERATOR = "An operator stopped it."
CANCELLED_BY_OPERATOR = "An operator cancelled it."


def change(summary: Summary, status: Status, reason: str | None = None) -> None:
    """The caller holds the instance's lease, and commits."""
    if status != summary.status and status not in _NEXT[summary.status].split():
        raise AssertionError(f"{summary.id} cannot go from {summary.status} to {status}")
    summary.status, summary.reason = status, reason or None
    summary.ended_at = None if status.is_live else time.time()


def stays_open(summary: Summary, status: Status) -> bool:
    """Whether an instance that ends so can be resumed."""
    has_ended = status.is_completed or status == Status.CANCELLED or summary.trial or summary.load_error
    return not has_ended
