"""Runs stages in other processes. The store stays with the coordinator, and blocks travel encoded."""

from __future__ import annotations

from collections.abc import Callable

from hinny.engine.desk import Desk
from hinny.engine.runners import Runner


def start_workers(
    desk: Desk, processes: int | None, dask: str | None, on_new_kind: Callable[[str, str], None]
) -> Runner:
    workers: Runner
    if dask:
        from hinny.engine.remote.cluster import Cluster

        # Its workers come and go, so no limit can be shared out among them.
        workers, fewest = Cluster(desk.shop, dask, on_new_kind), float("inf")
    else:
        from hinny.engine.remote.processes import Processes

        workers, fewest = Processes(desk.shop, processes or 1, on_new_kind), processes or 1
    for number, step in enumerate(desk.plan.steps, 1):
        is_limited = step.concurrency is not None and step.concurrency < fewest
        if not step.aggregates and (step.rate or step.at_most_once or is_limited):
            desk.local_steps.add(number)
    return workers
