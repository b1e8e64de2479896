"""What the engine is asked to do, and how."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hinny.engine.runners import address
from hinny.model.errors import UsageError
from hinny.model.result import Result, StartedBy
from hinny.model.step import Plan
from hinny.store.homes import Location

#: Gives the records: an iterable, or a `Source`.
Opener = Callable[[], Any]
#: In place of a mended record's input: it is no longer in the file.
REMOVED = object()
_ID = re.compile(r"[^\s/\\\x00-\x1f][^/\\\x00-\x1f]{0,199}")


def check_count(value: object, option: str) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise UsageError(f"{option}={value!r}: give a number from 1 up.")


def check_records(records: object, what: str) -> None:
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
        hint = " To read a file, give files.read(path)." if isinstance(records, str) else ""
        raise UsageError(
            f"{what} must be a list, a generator or a source of records, not {type(records).__name__}.{hint}"
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to run, as opposed to what."""

    #: By default $HINNY_HOME, or the user's state directory.
    home: Location = None
    processes: int | None = None
    #: The address of a Dask scheduler.
    dask: str | None = None
    #: Called a few times a second, on the thread that coordinates.
    on_progress: Callable[[Result], None] | None = None
    #: Under `hinny serve` nobody reads a refusal, and interrupted instances will be resumed.
    serving: bool = False
    #: The params of the job's triggers, which hold the secrets that an instance did not store.
    known_params: Sequence[Mapping[str, Any]] = ()

    @property
    def has_workers(self) -> bool:
        return bool(self.dask) or (self.processes or 1) > 1

    def check(self, plan: Plan) -> None:
        check_count(self.processes, "processes")
        if self.dask and (self.processes or 1) > 1:
            raise UsageError("Choose worker processes or a Dask cluster, not both.")
        if self.dask:
            address.checked(self.dask)
        if self.has_workers and plan.reference is None:
            raise UsageError(
                f"Workers load the job {plan.name} from its file, so define it at the top level of one."
            )


@dataclass(frozen=True, kw_only=True)
class Request:
    """A new input to run."""

    #: None reads the job's input.
    records: Iterable[Any] | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    vars: Mapping[str, Any] = field(default_factory=dict)
    instance_id: str | None = None
    fresh: bool = False
    force: bool = False
    trial: bool = False
    #: A trial on so many records.
    limit: int | None = None
    stop_after: int | None = None

    started_by: StartedBy = StartedBy.CALL
    #: The records are a delta, as a trigger's data is.
    incremental: bool = False
    #: It may be made again after a crash. The instance that has its id, or its labels and records, then
    #: answers.
    is_repeatable: bool = False
    labels: Mapping[str, Any] = field(default_factory=dict)
    #: No instance with those labels is older than this time.
    since: float = 0.0
    #: The ids of what fired it. If an instance has loaded them all, that one answers.
    keys: Sequence[str | None] = ()
    #: So many records at the start are left out, since an earlier instance has them.
    skip: int = 0

    @property
    def is_trial(self) -> bool:
        return self.trial or self.limit is not None

    def opener(self, plan: Plan) -> Opener:
        """Checks the request first."""
        check_count(self.limit, "limit")
        check_count(self.stop_after, "stop_after")
        if self.is_trial and self.stop_after:
            raise UsageError("A trial cannot be resumed, so it takes no stop_after. Give limit instead.")
        given_id = self.instance_id
        if given_id is not None and (
            not isinstance(given_id, str) or not _ID.fullmatch(given_id) or given_id == "last"
        ):
            raise UsageError(
                f"{given_id!r} cannot be an instance's id. Give up to 200 characters, with no slash."
            )
        for name, mapping in (("params", self.params), ("vars", self.vars)):
            if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
                raise UsageError(f"{name} takes a dict whose keys are text.")
        if self.records is not None:
            check_records(self.records, "The records")
            return lambda: self.records
        if plan.input is None:
            raise UsageError(
                f"The job {plan.name} has no input. Mark a function with @job.input, or pass records."
            )
        return plan.input(self.params)


@dataclass(frozen=True, kw_only=True)
class Resumption:
    """How an instance that exists is to go on."""

    #: Those that were not stored, since they hold a secret; or with `force`, any.
    params: Mapping[str, Any] = field(default_factory=dict)
    #: Accepts other targets and params, and a target that has lost rows.
    force: bool = False
    max_failed_records: int | str | None = None
    stop_after: int | None = None

    #: Its failed records go through again. The rest says which, and from where.
    retry: bool = False
    #: From the first step, and the pending records too.
    from_start: bool = False
    #: Also those whose call may or may not have happened.
    unknown: bool = False
    #: (record number, new input) in rising order. Only these records are retried, each from the first step.
    mended: Iterable[tuple[int, Any]] | None = None
    #: Given the instance's params, opens its source file as it has been mended.
    source: Callable[[Mapping[str, Any]], Opener] | None = None
