"""What the pages show of an instance and of a job, worked out from summaries alone."""

from __future__ import annotations

import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

from hinny.model.result import ErrorKind, Status, StepCounts
from hinny.operations import Home
from hinny.operations.instances import Standing, standing
from hinny.operations.kinds import with_present_examples

RECENT_RUNS = 30
#: Seconds over which the present rate is taken.
_LATELY = 10
_MOST_POINTS = 60
#: Seconds after which a scheduled run that has not begun needs attention.
_OVERDUE = 120
_POLICIES = {"no_failures": "", "only_failures": "only failed records", "all": "failed records too"}


def kind_id(key: str) -> str:
    """Stands for a kind of error in an address."""
    return f"{zlib.crc32(key.encode(errors='replace')):08x}"


class StepView(NamedTuple):
    name: str
    kind: str
    policy: str
    accept: str | None
    counts: StepCounts


@dataclass(frozen=True)
class InstanceView:
    now: Standing

    @property
    def path(self) -> str:
        return f"/instances/{self.now.instance.number}"

    @cached_property
    def definition(self) -> list[dict[str, Any]]:
        names = ("name", "kind", "accept_policy", "accept", "size")
        return [
            {name: getattr(step, name) for name in names} for step in self.now.summary.present_steps.values()
        ]

    @cached_property
    def steps(self) -> list[StepView]:
        def kind(step: dict[str, Any]) -> str:
            names = {
                "aggregator": f"groups of {step['size']:,}",
                "streaming": "all at once",
                "filter": "filter",
            }
            return names.get(step["kind"], "")

        counts = self.now.result.steps
        return [
            StepView(s["name"], kind(s), _POLICIES[s["accept_policy"]], s["accept"], counts[s["name"]])
            for s in self.definition
        ]

    @cached_property
    def errors(self) -> list[tuple[ErrorKind, str | None]]:
        """With the id that finds its records. The mixed bag of a step with too many kinds has none."""
        kinds = self.now.summary.kinds
        # In the order that the result has them.
        keys = sorted(kinds, key=lambda key: (-kinds[key][0], kinds[key][4]))
        found = zip(self.now.result.errors, keys, strict=True)
        return [(kind, None if kind.type == "other errors" else kind_id(key)) for kind, key in found]

    @cached_property
    def _samples(self) -> list[list[float]]:
        """[elapsed seconds, processed records], up to now."""
        result, samples = self.now.result, self.now.summary.samples
        if samples and result.elapsed_seconds > samples[-1][0] + 0.01:
            return [*samples, [result.elapsed_seconds, result.processed_records]]
        return samples

    @property
    def rate(self) -> float | None:
        """Records a second: lately while it runs, and else over all."""
        result, samples = self.now.result, self._samples
        if not result.status.is_live:
            return result.processed_records / result.elapsed_seconds if result.elapsed_seconds else None
        if result.status != Status.RUNNING or len(samples) < 2:
            return None
        end, done = samples[-1]
        start, before = samples[-2]
        for earlier, fewer in reversed(samples[:-2]):
            # A retry sets the count back, and a slow job needs a longer look.
            if fewer > before or (end - earlier > _LATELY and before < done):
                break
            start, before = earlier, fewer
        return max(0, done - before) / (end - start)

    @property
    def seconds_left(self) -> float | None:
        result = self.now.result
        return result.pending_records / self.rate if result.status == Status.RUNNING and self.rate else None

    @cached_property
    def throughput(self) -> list[tuple[float, float, float]]:
        """(from second, to second, records a second)"""
        samples = self._samples
        span = samples[-1][0] - samples[0][0] if samples else 0
        # Records are counted by the block and the group, so a narrow step would show only that.
        width, kept = max(0.2, min(1, span / 8), span / _MOST_POINTS), samples[:1]
        for sample in samples[1:]:
            if sample[0] - kept[-1][0] >= width:
                kept.append(sample)
        if len(kept) > 1:
            kept[-1] = samples[-1]
        return [
            (start, end, max(0, now - was) / (end - start)) for (start, was), (end, now) in pairwise(kept)
        ]

    def brief(self) -> dict[str, Any]:
        return {**self.now.as_dict(), "number": self.now.instance.number}

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.brief(),
            "definition": self.definition,
            "rate": self.rate,
            "seconds_left": self.seconds_left,
            "throughput": self.throughput,
        }


@dataclass(frozen=True)
class JobView:
    name: str
    #: Newest first.
    recent: list[InstanceView]
    #: The newest that was no trial, if there is one.
    latest: InstanceView | None
    #: The other instances that are open.
    others: list[InstanceView]
    next_run: float | None

    @classmethod
    def of(cls, home: Home, name: str, runs: int = RECENT_RUNS) -> JobView:
        recent = [InstanceView(standing(home, each)) for each in islice(home.instances(name), runs)]
        latest = next((each for each in recent if not each.now.summary.trial), recent[0] if recent else None)
        known = {each.now.instance.number: each for each in recent}
        still_open = [
            known.get(each.number) or InstanceView(standing(home, each)) for each in home.open_instances(name)
        ]
        others = [each for each in reversed(still_open) if each is not latest]
        latest = latest and InstanceView(with_present_examples(home, latest.now))
        return cls(name, recent, latest, others, home.state_value(name, "next run"))

    @property
    def is_live(self) -> bool:
        return any(each.now.result.status.is_live for each in filter(None, [self.latest, *self.others]))

    @property
    def is_overdue(self) -> bool:
        return self.next_run is not None and not self.is_live and time.time() - self.next_run > _OVERDUE

    @property
    def urgency(self) -> int:
        """3: an instance waits for someone. 2: records failed, or a run is overdue. 1: it runs."""
        results = [each.now.result for each in filter(None, [self.latest, *self.others])]
        if any(each.status in (Status.FAILED, Status.INTERRUPTED, Status.STOPPED) for each in results):
            return 3
        if self.is_overdue or any(each.status == Status.COMPLETED_WITH_FAILURES for each in results):
            return 2
        return int(self.is_live)

    def as_dict(self) -> dict[str, Any]:
        return {
            "job": self.name,
            "needs_attention": self.urgency >= 2,
            "next_run": self.next_run,
            "latest": self.latest and self.latest.brief(),
            "open": [each.brief() for each in self.others],
            "recent": [each.brief() for each in self.recent],
        }


def overview(home: Home) -> list[JobView]:
    """What needs attention comes first. A name under which a trigger only keeps its state is no job."""
    jobs = [job for name in home.jobs() if (job := JobView.of(home, name)).recent or job.next_run]
    return sorted(jobs, key=lambda job: (-job.urgency, job.name))
