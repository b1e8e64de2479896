"""What is known of an instance without reading its blocks."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hinny.model.record import PassedLine, Record
from hinny.model.result import ErrorKind, Result, Status, StepCounts
from hinny.model.step import LOAD, JobReference
from hinny.store.block import Entry

_MOST_KINDS = 100
_MOST_SAMPLES = 240


@dataclass(kw_only=True)
class Summary:
    job: str
    id: str
    #: Random, and so distinct also between homes. Idempotency keys are built on it.
    uid: str
    #: Each step's name, kind, accept_policy, accept (as text) and size.
    steps: list[dict[str, Any]]
    #: As JSON holds them, with secrets masked.
    params: dict[str, Any]
    block_size: int
    #: The job's loader and its arguments, and the folder it ran in.
    reference: list[str] | None = None
    folder: str = ""
    redact: list[str] = field(default_factory=list)
    keep: float | None = None
    audit_payloads: bool = False
    trial: bool = False
    #: The records came from the job's input, and were not handed over.
    from_input: bool = False
    incremental: bool = False
    #: What whoever started the instance wants to find on it later, such as the file that a trigger saw.
    labels: dict[str, Any] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    passed_over: list[Any] = field(default_factory=list)

    status: str = Status.LOADING
    reason: str | None = None
    is_loaded: bool = False
    limit_exceeded: bool = False
    load_error: str | None = None
    on_complete_error: str | None = None
    started_at: float = 0.0
    ended_at: float | None = None
    elapsed: float = 0.0
    #: 1, plus one for each retry.
    passes: int = 1

    blocks: int = 0
    loaded: int = 0
    successful: int = 0
    failed: int = 0
    filtered: int = 0
    #: [successful, failed, filtered, seconds] for the load and then for each step.
    step_counts: list[list[Any]] = field(default_factory=list)
    #: [count, step, type, message, record number] by kind.
    kinds: dict[str, list[Any]] = field(default_factory=dict)
    #: [elapsed seconds, processed records], thinned as the run grows.
    samples: list[list[float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.step_counts:
            self.forget_records()

    def forget_records(self) -> None:
        self.blocks = self.loaded = self.successful = self.failed = self.filtered = 0
        self.step_counts = [[0, 0, 0, 0.0] for _ in self.step_names]
        self.kinds = {}

    def encode(self) -> str:
        return json.dumps(vars(self))

    @staticmethod
    def decode(text: str) -> Summary:
        return Summary(**json.loads(text))

    @property
    def step_names(self) -> list[str]:
        return [LOAD, *(step["name"] for step in self.steps)]

    @property
    def job_reference(self) -> JobReference | None:
        return JobReference(self.reference[0], tuple(self.reference[1:])) if self.reference else None

    @property
    def has_watermark(self) -> bool:
        return self.incremental and not self.labels

    def count_block(self, size: int) -> None:
        self.blocks += 1
        self.loaded += size
        self.step_counts[0][0] += size
        if not self.steps:
            self.successful += size

    def count(self, entry: Entry) -> None:
        successful, failed, filtered = entry.counts
        self.successful += successful
        self.failed += failed
        self.filtered += filtered
        for step, successful, failed, filtered, seconds in entry.steps:
            counts = self.step_counts[step]
            counts[0] += successful
            counts[1] += failed
            counts[2] += filtered
            counts[3] += seconds
        for kind, (change, step, *example) in entry.kinds.items():
            others = f"{step} others"
            # Once a step has spilled over, its new kinds always do, so that a retry finds them again.
            if kind not in self.kinds and (others in self.kinds or len(self.kinds) >= _MOST_KINDS):
                kind, example[0] = others, "other errors"
            known = self.kinds.setdefault(kind, [0, step, *example])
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
            names[step]: StepCounts(successful + failed + filtered, successful, failed, filtered, seconds)
            for step, (successful, failed, filtered, seconds) in enumerate(self.step_counts)
            if step or failed
        }
        kinds = sorted(self.kinds.values(), key=lambda kind: (-kind[0], kind[4]))
        return Result(
            instance_id=self.id,
            job=self.job,
            params=self.params,
            sources=self.sources,
            passed_over=[PassedLine(*each) for each in self.passed_over],
            status=Status(self.status),
            reason=self.reason,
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
