"""A job as the engine takes it, whichever front built it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hinny.model.errors import UsageError
from hinny.model.result import Result
from hinny.model.retry import Retry
from hinny.model.sink import Sink

AcceptPolicy = Literal["no_failures", "only_failures", "all"]
SchedulingStrategy = Literal["ordered_sequential", "round_robin"]
SameInput = Literal["refuse", "run"]
LOAD = "load"


@dataclass(frozen=True)
class UserFunction:
    """A function, and what it takes beside its first argument."""

    fn: Callable[..., Any]
    is_async: bool = False
    takes_record: bool = False
    #: The parameters that are named after a resource, with the generator function that opens it.
    resources: tuple[tuple[str, Callable[[], Any]], ...] = ()
    #: How the console shows it, if it is an `accept`.
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    kind: Literal["step", "filter", "aggregator", "streaming"] = "step"
    #: Exactly one of `function` and `sink` is set.
    function: UserFunction | None = None
    sink: Sink | None = None
    accept: UserFunction | None = None
    accept_policy: AcceptPolicy = "no_failures"
    retry: Retry | None = None
    concurrency: int | None = None
    #: Calls a second.
    rate: float | None = None
    timeout: float | None = None
    unavailable_on: tuple[type[Exception], ...] = ()
    at_most_once: bool = False
    size: int = 0
    isolate: bool = False
    #: Its function takes and returns a block as a Polars frame.
    frame: bool = False

    @property
    def aggregates(self) -> bool:
        return self.kind in ("aggregator", "streaming")

    @property
    def adds(self) -> bool:
        """Whether it says beforehand that making its writes again would double something."""
        if self.sink and self.sink.adds is not None:
            return self.sink.adds
        return self.at_most_once

    @property
    def is_async(self) -> bool:
        return self.function is not None and self.function.is_async


@dataclass(frozen=True)
class FailureLimit:
    """A number of records, a percentage of those loaded such as "5%", or -1 for none."""

    given: int | str = 0

    def __post_init__(self) -> None:
        try:
            valid = not isinstance(self.given, bool) and self.allowance(100) >= 0
        except (ValueError, OverflowError):
            valid = False
        if not valid:
            raise UsageError(
                f"max_failed_records={self.given!r}: "
                'give a number, a percentage like "5%", or -1 for no limit.'
            )

    def allowance(self, loaded: int) -> float:
        text = str(self.given).strip()
        if not text.endswith("%"):
            return float("inf") if int(text) == -1 else int(text)
        if not 0 <= (percent := float(text[:-1])) <= 100:
            raise ValueError(text)
        return int(round(loaded * percent / 100, 6))


@dataclass(frozen=True)
class JobReference:
    """How another process finds a job: `loader(*arguments)` returns an object with a `plan()` method."""

    #: As "package.module:function".
    loader: str
    #: The first is the file or folder that defines the job.
    arguments: tuple[str, ...]

    def plan(self) -> Plan:
        module, _, name = self.loader.partition(":")
        plan: Plan = getattr(importlib.import_module(module), name)(*self.arguments).plan()
        return plan


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    steps: tuple[Step, ...] = ()
    #: Checks the params, and returns the function that opens the source with them.
    input: Callable[[Mapping[str, Any]], Callable[[], Any]] | None = None
    #: The values of the params that the input takes without being given them.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    on_start: tuple[Callable[[Result], Any], ...] = ()
    on_complete: tuple[Callable[[Result], Any], ...] = ()
    block_size: int = 100
    #: The job gave no block size, so a long input gets larger blocks.
    blocks_grow: bool = False
    max_concurrency: int = 4
    limit: FailureLimit = field(default_factory=FailureLimit)
    scheduling_strategy: SchedulingStrategy = "ordered_sequential"
    #: Seconds.
    outage_wait: float = 300
    #: Seconds for which the records of a completed instance are kept; None for ever.
    keep: float | None = 30 * 86400
    audit_payloads: bool = False
    redact: tuple[str, ...] = ()
    #: Whether a file whose rows were added before is refused.
    same_input: SameInput = "refuse"
    reference: JobReference | None = None

    @property
    def has_frames(self) -> bool:
        return any(step.frame for step in self.steps)

    @property
    def saves_each_step(self) -> bool:
        """A hidden field that one step adds and the next renames is known only from what is saved."""
        return self.audit_payloads or bool(self.redact)
