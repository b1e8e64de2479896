"""What is known of an instance without reading its blocks. Every commit stores it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hinny.model.record import PassedLine, Record
from hinny.model.result import ErrorKind, Result, StartedBy, Status, StepCounts, Wait
from hinny.model.step import LOAD, JobReference
from hinny.store import format1
from hinny.store.entries import Entry

_MOST_KINDS = 100
_MOST_SAMPLES = 240


def _changed_fields(part: object) -> dict[str, Any]:
    """Those that have their default, or are empty, are not stored."""
    return {name: it for name, it in vars(part).items() if it not in (getattr(type(part), name, []), [], {})}


@dataclass(kw_only=True)
class StepState:
    """One step in one instance."""

    name: str
    kind: str = ""
    accept_policy: str = ""
    #: As text, for the console.
    accept: str | None = None
    size: int = 0
    #: The job's steps have changed, and this one is only history.
    retired: bool = False

    successful: int = 0
    failed: int = 0
    filtered: int = 0
    superseded: int = 0
    seconds: float = 0.0

    #: Where its sink writes, if the sink says.
    target: str | None = None
    #: Making its writes again would double something.
    adds: bool = False
    #: What its sink puts its records in place of, and whether it has done so.
    replaces: str | None = None
    has_replaced: bool = False
    #: A connector numbers its writes here, so a group is repeated whole or not at all.
    uses_receipts: bool = False
    #: The newest group that it wrote, and the successful records that the target need no longer hold.
    last_written_group: int = 0
    unchecked: int = 0
    sink_notes: dict[str, Any] = field(default_factory=dict)

    #: A streaming step: the id of the call that was begun, whether it is marked, and whether it has ended.
    stream_id: str | None = None
    stream_marked: bool = False
    stream_done: bool = False


class Suspect(NamedTuple):
    """A task under which the process may have died."""

    block: int
    first_step: int
    last_step: int


@dataclass
class Recovery:
    """What is known of the last crashes."""

    #: The tasks that were out at the last commit. They are noted only for a while after a crash.
    in_flight: list[Suspect] = field(default_factory=list)
    #: At the last crash: how many outcomes there were, and how many entries each block in flight had.
    outcomes: int | None = None
    entries: dict[str, int] = field(default_factory=dict)
    #: The tasks that are to run a record at a time.
    suspects: list[Suspect] = field(default_factory=list)
    #: The record or group that runs alone, whether its call is under way, and how often that was fatal.
    alone: str | None = None
    is_calling: bool = False
    deaths: int = 0

    def __post_init__(self) -> None:
        self.in_flight = [Suspect(*each) for each in self.in_flight]
        self.suspects = [Suspect(*each) for each in self.suspects]


@dataclass(kw_only=True)
class Summary:
    job: str
    id: str
    #: Random, and so distinct also between homes. Idempotency keys and the ids of groups are built on it.
    uid: str = ""
    #: The load, and then each step.
    steps: list[StepState] = field(default_factory=lambda: [StepState(name=LOAD)])
    block_size: int = 1
    #: The job's loader and its arguments, and the folder it ran in.
    reference: list[str] | None = None
    folder: str = ""
    redact: list[str] = field(default_factory=list)
    keep: float | None = None
    audit_payloads: bool = False

    #: As JSON holds them, with secrets masked.
    params: dict[str, Any] = field(default_factory=dict)
    #: The params that took the input's default, and those that name a file which was read.
    default_params: list[str] = field(default_factory=list)
    path_params: list[str] = field(default_factory=list)
    #: A salted hash of each param that holds a secret.
    secret_hashes: dict[str, str] = field(default_factory=dict)

    started_by: StartedBy = StartedBy.CALL
    #: What a Mule flow wants to find on it later.
    labels: dict[str, Any] = field(default_factory=dict)
    trial: bool = False
    trial_folder: str | None = None
    #: It was started anew whatever came before.
    fresh: bool = False
    #: The records came from the job's input, and were not handed over.
    from_input: bool = False
    #: The records are a delta; and the next delta begins where this one ends, as with a watermark.
    incremental: bool = False
    polls: bool = False
    sources: list[str] = field(default_factory=list)
    passed_over: list[Any] = field(default_factory=list)
    #: The names of the files that gave records, by the hash of their content; and whether they gave all.
    files: dict[str, str] = field(default_factory=dict)
    from_files: bool = False
    #: How many records at the start of its file were left out, since an earlier instance has them.
    skipped: int = 0
    #: The user's code changed the rows after they were parsed.
    reshaped: bool = False
    #: Format 1 did not note the targets, which an instance learns when it goes on, nor the files' hashes.
    targets_unknown: bool = False
    files_unknown: bool = False

    status: Status = Status.LOADING
    reason: str | None = None
    wait: Wait | None = None
    is_loaded: bool = False
    #: It was loaded, and has not been allowed to run.
    set_aside: bool = False
    #: A limit that an operator gave in place of the job's.
    limit: int | str | None = None
    limit_exceeded: bool = False
    load_error: str | None = None
    on_complete_error: str | None = None
    #: How many of the `on_start` functions have returned, and of the `on_complete` ones for `completing`.
    starts_done: int = 0
    completions_done: int = 0
    completing: str | None = None
    started_at: float = 0.0
    ended_at: float | None = None
    elapsed: float = 0.0
    #: 1, plus one for each retry.
    passes: int = 1
    #: How often a process has taken it up again, and how many groups have been formed.
    takeovers: int = 0
    groups: int = 0
    recovery: Recovery = field(default_factory=Recovery)

    blocks: int = 0
    loaded: int = 0
    successful: int = 0
    failed: int = 0
    filtered: int = 0
    #: [count, step, type, message, record number] by kind.
    kinds: dict[str, list[Any]] = field(default_factory=dict)
    #: [elapsed seconds, processed records], thinned as the run grows.
    samples: list[list[float]] = field(default_factory=list)

    def encode(self) -> str:
        return json.dumps(self, default=_changed_fields)

    @staticmethod
    def decode(text: str | bytes, note: Callable[[str], Any] = lambda _: None) -> Summary:
        """`note` reads the instance's notes, where format 1 kept some of this."""
        fields = json.loads(text)
        summary = Summary(**(format1.summary(fields, note) if "step_counts" in fields else fields))
        stored: Any = summary
        summary.steps = [StepState(**each) for each in stored.steps]
        summary.recovery = Recovery(**fields.get("recovery", {}))
        summary.status, summary.started_by = Status(summary.status), StartedBy(summary.started_by)
        summary.wait = summary.wait and Wait(*summary.wait)
        return summary

    @property
    def step_names(self) -> list[str]:
        return [step.name for step in self.steps]

    @property
    def present_steps(self) -> dict[int, StepState]:
        """The job's steps as they are now, by number."""
        return {number: step for number, step in enumerate(self.steps) if number and not step.retired}

    @property
    def targets(self) -> set[str]:
        return {step.target for step in self.present_steps.values() if step.target}

    @property
    def job_reference(self) -> JobReference | None:
        return JobReference(self.reference[0], tuple(self.reference[1:])) if self.reference else None

    @property
    def pending(self) -> int:
        return self.loaded - self.successful - self.failed

    @property
    def params_but_path(self) -> dict[str, Any]:
        """Those that do not name its input file."""
        return {name: value for name, value in self.params.items() if name not in self.path_params}

    @property
    def has_begun(self) -> bool:
        """Whether it may have written anything."""
        return bool(self.groups or any(step.successful or step.stream_id for step in self.steps[1:]))

    @property
    def added(self) -> int:
        """How many of its records made a write that adds."""
        return max((step.successful for step in self.steps if step.adds), default=0)

    def forget_records(self) -> None:
        self.blocks = self.loaded = self.successful = self.failed = self.filtered = 0
        self.steps[0], self.kinds = StepState(name=LOAD), {}

    def count_block(self, size: int) -> None:
        self.blocks += 1
        self.loaded += size
        self.steps[0].successful += size
        if len(self.steps) == 1:
            self.successful += size

    def count(self, entry: Entry) -> None:
        successful, failed, filtered = entry.counts
        self.successful += successful
        self.failed += failed
        self.filtered += filtered
        for number, successful, failed, filtered, superseded, seconds in entry.steps:
            step = self.steps[number]
            step.successful += successful
            step.failed += failed
            step.filtered += filtered
            step.superseded += superseded
            step.seconds += seconds
        for kind, (change, number, *example) in entry.kinds.items():
            others = f"{number} others"
            # Once a step has spilled over, its new kinds always do, so that a retry finds them again.
            if kind not in self.kinds and (others in self.kinds or len(self.kinds) >= _MOST_KINDS):
                kind, example[0] = others, "other errors"
            known = self.kinds.setdefault(kind, [0, number, *example])
            known[0] += change
            if known[0] <= 0:
                del self.kinds[kind]

    def sample(self) -> None:
        if not self.samples or self.elapsed - self.samples[-1][0] >= max(0.25, self.elapsed / _MOST_SAMPLES):
            self.samples.append([round(self.elapsed, 2), self.successful + self.failed])
            if len(self.samples) > _MOST_SAMPLES:
                del self.samples[1::2]

    def result(
        self, *, is_open: bool, read_records: Callable[[str | None], Iterator[Record]] | None = None
    ) -> Result:
        names = self.step_names
        if LOAD in names[1:]:
            names[0] = f"{LOAD} (input)"
        steps = {
            names[number]: StepCounts(
                step.successful + step.failed + step.filtered + step.superseded,
                *(step.successful, step.failed, step.filtered, step.seconds, step.superseded),
            )
            for number, step in enumerate(self.steps)
            if step.failed or (number and not step.retired)
        }
        kinds = sorted(self.kinds.values(), key=lambda kind: (-kind[0], kind[4]))
        return Result(
            instance_id=self.id,
            job=self.job,
            params=self.params,
            sources=self.sources,
            passed_over=[PassedLine(*each) for each in self.passed_over],
            trial=self.trial,
            trial_folder=self.trial_folder,
            status=self.status,
            reason=self.reason,
            wait=self.wait if self.status.is_live else None,
            open=is_open,
            total_records=self.loaded,
            loaded_records=self.loaded,
            successful_records=self.successful,
            failed_records=self.failed,
            filtered_records=self.filtered,
            started_at=self.started_at,
            ended_at=self.ended_at,
            elapsed_seconds=self.elapsed,
            load_error=self.load_error,
            on_complete_error=self.on_complete_error,
            steps=steps,
            errors=[
                ErrorKind(names[step], name, count, text, record) for count, step, name, text, record in kinds
            ],
            redact=tuple(self.redact),
            read_records=read_records,
        )
