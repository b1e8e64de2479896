"""What the pages show of an instance and of a job, worked out from summaries alone."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

from hinny.model.result import ErrorKind, Status, StepCounts
from hinny.operations import Home, health
from hinny.operations.health import Health
from hinny.operations.instances import Standing, standing
from hinny.operations.kinds import with_present_examples
from hinny.operations.pace import pace

RECENT_RUNS = 30
_MOST_POINTS = 60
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

    @cached_property
    def _pace(self) -> tuple[float, float] | None:
        result = self.now.result
        is_going = result.status == Status.RUNNING and not result.wait
        return pace(self._samples, result.pending_records) if is_going else None

    @property
    def rate(self) -> float | None:
        """Records a second: lately while it runs, and else over all."""
        result = self.now.result
        if result.status.is_live:
            return self._pace[0] if self._pace else None
        return result.processed_records / result.elapsed_seconds if result.elapsed_seconds else None

    @property
    def seconds_left(self) -> float | None:
        return self._pace[1] if self._pace else None

    @property
    def unknown(self) -> int:
        return health.unknown_outcomes(self.now)

    @property
    def retriable(self) -> int:
        """The failed records that a plain retry does not pass over."""
        return max(0, self.now.result.failed_records - self.now.unparsed - self.unknown)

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
    health: Health
    #: Newest first.
    recent: list[InstanceView]
    #: The newest that was no trial, if there is one.
    latest: InstanceView | None

    @classmethod
    def of(cls, home: Home, job: Health) -> JobView:
        recent = [InstanceView(standing(home, each)) for each in islice(home.instances(job.job), RECENT_RUNS)]
        latest = job.latest or (recent[0].now if recent else None)
        return cls(job, recent, InstanceView(with_present_examples(home, latest)) if latest else None)

    @property
    def others(self) -> list[InstanceView]:
        """The other instances that are open, newest first."""
        latest = self.latest and self.latest.now.instance.number
        return [InstanceView(each) for each in reversed(self.health.open) if each.instance.number != latest]

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.health.as_dict(),
            "latest": self.latest and self.latest.brief(),
            "open": [each.brief() for each in self.others],
            "recent": [each.brief() for each in self.recent],
        }


def overview(home: Home) -> list[JobView]:
    """A job that has only had trials is shown too."""
    jobs = [JobView.of(home, each) for each in health.of_jobs(home, home.jobs())]
    return [job for job in jobs if job.recent or not job.health.is_blank]
