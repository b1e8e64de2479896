"""Runs a plan over a store. This is the only door; docs/architecture.md follows a record through."""

from hinny.engine.execution.call import current_context
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import POLL, Halted
from hinny.engine.lifecycle import signals
from hinny.engine.lifecycle.closing import cancel, purge, purge_due, stop
from hinny.engine.lifecycle.handle import Handle, checked
from hinny.engine.lifecycle.owning import Busy
from hinny.engine.lifecycle.params import shown as shown_params
from hinny.engine.lifecycle.request import REMOVED, Request, Resumption, Settings
from hinny.engine.lifecycle.starting import finish_open, resume, retry, run, submit
from hinny.engine.lifecycle.state import JobState, Lease, Notes
from hinny.engine.lifecycle.targets import has_same_targets
from hinny.store.homes import locate as locate_home

__all__ = [
    "POLL",
    "REMOVED",
    "Busy",
    "Halted",
    "Handle",
    "JobState",
    "Lease",
    "Notes",
    "Request",
    "Resumption",
    "Settings",
    "WorkerContext",
    "cancel",
    "checked",
    "current_context",
    "finish_open",
    "has_same_targets",
    "locate_home",
    "purge",
    "purge_due",
    "resume",
    "retry",
    "run",
    "shown_params",
    "signals",
    "stop",
    "submit",
]
