"""Scheduler, and the scheduling strategy of a listener that polls."""

from __future__ import annotations

from hinny.front.triggers import Schedule
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule4
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Scheduled, Starter

SHORTEST = 0.01


def schedule_of(strategy: Node) -> Schedule:
    """For Mule 4's fixed-frequency and cron, and their forerunners."""
    if "cron" in strategy.name:
        return Schedule(cron=strategy.need("expression"), timezone=strategy.get("timeZone") or None)
    every = strategy.seconds("frequency", 1000, "timeUnit")
    delay = strategy.seconds("startDelay", 0, "timeUnit")
    return Schedule(every=max(every, SHORTEST), start_delay=max(delay, 0))


def strategy_of(node: Node) -> Schedule:
    return schedule_of(node.need_child("scheduling-strategy").need_child("fixed-frequency", "cron"))


@mule4.source("scheduler")
def _scheduler(compiler: Compiler, node: Node) -> Starter:
    return Scheduled(strategy_of(node), overlap=not node.flag("disallowConcurrentExecution"))
