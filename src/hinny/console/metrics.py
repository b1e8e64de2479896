"""The home as Prometheus metrics. All are gauges, since a retry takes counts down as well as up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hinny.model.result import Status
from hinny.operations import Home, health
from hinny.operations.health import Health
from hinny.operations.instances import DAMAGED

_OUTCOMES = ("successful", "failed", "filtered")
#: Each has the label job_name, since Prometheus takes `job` for itself, and then these.
_GAUGES = {
    "needs_attention": ("1 if the job needs attention, else 0.",),
    "problems": ("The reasons why it does.", "kind"),
    "served": ("1 if a process has one of its triggers, else 0.",),
    "waiting_since_timestamp_seconds": ("Since when a running instance has waited for a step's target.",),
    "trigger_last_fired_timestamp_seconds": ("When a trigger last fired.", "trigger", "id"),
    "trigger_last_error_timestamp_seconds": ("When a trigger last met an error.", "trigger", "id"),
    "last_poll_timestamp_seconds": ("When a poll last found nothing new.",),
    "status": ("1 for the status of the newest instance, else 0.", "status"),
    "records": ("Records of the newest instance. The outcomes add up to those loaded.", "outcome"),
    "step_records": ("Records of the newest instance at each step.", "step", "outcome"),
    "duration_seconds": ("How long the newest instance has run.",),
    "step_duration_seconds": ("Time in each step of the newest instance, over all workers.", "step"),
    "open_instances": ("Instances that are open.", "status"),
    "last_success_timestamp_seconds": ("When an instance last completed with no failed record.",),
    "last_completion_timestamp_seconds": ("When an instance last completed, with failures or without.",),
    "next_run_timestamp_seconds": ("When the job is next due.",),
}


def _last_endings(home: Home, job: str) -> dict[str, float]:
    """When an instance last ended with each status, looking back as far as the last success."""
    endings: dict[str, float] = {}
    for summary in (home.summary(each) for each in home.instances(job) if not each.is_open):
        if not summary.trial:
            endings[summary.status] = max(endings.get(summary.status, 0), summary.ended_at or 0)
        if Status.COMPLETED in endings:
            break
    return endings


def _samples(home: Home, job: Health) -> Iterator[tuple[str, list[str], float | None]]:
    yield "needs_attention", [], job.needs_attention
    for kind, count in Counter(each.kind for each in job.problems).items():
        yield "problems", [kind], count
    yield "served", [], job.is_served if job.triggers else None
    waits = [each.result.wait.since for each in job.running if each.result.wait]
    yield "waiting_since_timestamp_seconds", [], min(waits, default=None)
    for trigger, _ in job.triggers:
        yield "trigger_last_fired_timestamp_seconds", [trigger.what, trigger.id], trigger.fired_at
        yield "trigger_last_error_timestamp_seconds", [trigger.what, trigger.id], trigger.failed_at
    yield "last_poll_timestamp_seconds", [], job.last_poll
    endings = _last_endings(home, job.job)
    success = endings.get(Status.COMPLETED, 0)
    yield "last_success_timestamp_seconds", [], success
    yield (
        "last_completion_timestamp_seconds",
        [],
        max(success, endings.get(Status.COMPLETED_WITH_FAILURES, 0)),
    )
    yield "next_run_timestamp_seconds", [], job.next_run
    if not job.latest:
        return
    now, result = job.latest, job.latest.result
    still_open = Counter(each.status for each in job.open)
    for status in (*Status, DAMAGED):
        yield "status", [status], now.status == status
        if status not in (Status.COMPLETED, Status.COMPLETED_WITH_FAILURES, Status.CANCELLED):
            yield "open_instances", [status], still_open[status]
    yield "duration_seconds", [], result.elapsed_seconds
    yield "records", ["successful"], result.successful_records - result.filtered_records
    for outcome in ("failed", "filtered", "pending"):
        yield "records", [outcome], getattr(result, f"{outcome}_records")
    for step, counts in result.steps.items():
        yield "step_duration_seconds", [step], counts.seconds
        for outcome in _OUTCOMES:
            yield "step_records", [step, outcome], getattr(counts, outcome)


class HomeMetrics(Collector):
    """Without a home, it says only that. Old values would keep an alert from firing."""

    def __init__(self, home: Home | None) -> None:
        self._home = home

    def collect(self) -> list[GaugeMetricFamily]:
        up = GaugeMetricFamily("hinny_home_up", "1 if the home can be read, else 0.", bool(self._home))
        if not self._home:
            return [up]
        gauges = {
            name: GaugeMetricFamily(f"hinny_{name}", text, labels=["job_name", *labels])
            for name, (text, *labels) in _GAUGES.items()
        }
        for job in health.of_jobs(self._home):
            for name, labels, value in _samples(self._home, job):
                if value is not None:
                    gauges[name].add_metric([job.job, *map(str, labels)], float(value))
        return [up, *gauges.values()]

    def text(self) -> bytes:
        return generate_latest(self)
