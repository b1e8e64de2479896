"""How an instance stands, or how it ended."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple

from hinny.model.errors import HinnyError, UsageError
from hinny.model.record import PassedLine, Record

RECORD_STATUSES = ("successful", "filtered", "failed", "pending")


class Status(StrEnum):
    LOADING = "loading"
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    COMPLETED_WITH_FAILURES = "completed_with_failures"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    CANCELLED = "cancelled"

    @property
    def is_completed(self) -> bool:
        return self in (Status.COMPLETED, Status.COMPLETED_WITH_FAILURES)

    @property
    def is_live(self) -> bool:
        return self in (Status.LOADING, Status.QUEUED, Status.RUNNING)

    def __repr__(self) -> str:
        return repr(self.value)


class StartedBy(StrEnum):
    """An instance's origin, which decides the rules for repeating it."""

    #: The command, `job.run` or `job.submit`.
    CALL = "call"
    SCHEDULE = "schedule"
    FOLDER = "folder"
    #: A queue's message, or an HTTP request.
    MESSAGE = "message"
    #: A Mule flow, or a step of a job that one started.
    FLOW = "flow"


class Wait(NamedTuple):
    """A step is waiting for its target."""

    step: str
    since: float
    reason: str


@dataclass(frozen=True, slots=True)
class StepCounts:
    """`received` is the sum of the other counts. `seconds` is summed over all workers."""

    received: int = 0
    successful: int = 0
    failed: int = 0
    filtered: int = 0
    seconds: float = 0.0
    #: Passed over, because a later record or instance had written the same key or file.
    superseded: int = 0


@dataclass(frozen=True, slots=True)
class ErrorKind:
    """Errors with one cause: how many there are, and the message and record of one of them."""

    step: str
    type: str
    count: int
    message: str
    record: int


@dataclass(frozen=True, kw_only=True)
class Result:
    instance_id: str = ""
    job: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    passed_over: list[PassedLine] = field(default_factory=list)
    #: Whether it was a trial, and the folder that got the files of that.
    trial: bool = False
    trial_folder: str | None = None
    status: Status = Status.COMPLETED
    #: Why an instance is stopped, interrupted or failed, as a sentence.
    reason: str | None = None
    wait: Wait | None = None
    #: Whether `resume` can continue it.
    open: bool = False
    total_records: int = 0
    loaded_records: int = 0
    successful_records: int = 0
    failed_records: int = 0
    filtered_records: int = 0
    #: Seconds since the epoch.
    started_at: float | None = None
    ended_at: float | None = None
    elapsed_seconds: float = 0.0
    load_error: str | None = None
    on_complete_error: str | None = None
    steps: dict[str, StepCounts] = field(default_factory=dict)
    errors: list[ErrorKind] = field(default_factory=list)
    #: The fields that `Job(redact=...)` hides wherever records are shown or mailed.
    redact: tuple[str, ...] = ()
    read_records: Callable[[str | None], Iterator[Record]] | None = field(
        default=None, repr=False, compare=False
    )

    @property
    def ok(self) -> bool:
        return self.status == Status.COMPLETED

    @property
    def processed_records(self) -> int:
        return self.successful_records + self.failed_records

    @property
    def pending_records(self) -> int:
        return self.loaded_records - self.processed_records

    def records(self, status: str | None = None) -> Iterator[Record]:
        """Streams the records in input order: all of them, or those with one status."""
        if status is not None and status not in RECORD_STATUSES:
            raise UsageError(f"A record's status is one of {', '.join(RECORD_STATUSES)}, not {status!r}.")
        return self.read_records(status) if self.read_records else iter(())

    def failures(self) -> Iterator[Record]:
        return self.records("failed")

    def as_dict(self) -> dict[str, Any]:
        """The fields, as `--json` prints them."""
        names = [each.name for each in fields(self) if each.name not in ("read_records", "redact")]
        return {
            **{name: getattr(self, name) for name in (*names, "ok", "processed_records", "pending_records")},
            "steps": {name: asdict(counts) for name, counts in self.steps.items()},
            "passed_over": [each._asdict() for each in self.passed_over],
            "wait": self.wait and self.wait._asdict(),
            "errors": [asdict(kind) for kind in self.errors],
        }


class _WithResult(HinnyError):
    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[type[_WithResult], tuple[str, Result]]:
        return type(self), (str(self), self.result)


class JobFailed(_WithResult):
    """The instance did not complete. `result` says how far it came."""


class InputNotProcessed(JobFailed):
    """An older instance went on, as `result` tells, and the new input was not run."""


class AlreadyDone(_WithResult, UsageError):
    """An instance with this id has completed, so nothing was run. `result` tells how it ended."""
