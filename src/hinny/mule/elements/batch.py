"""Batch Job: its plan, and the processor that starts an instance."""

from __future__ import annotations

import os
import re
from datetime import UTC, datetime

from hinny.engine import Halted, Request, signals
from hinny.front.definition import MOST_STEPS
from hinny.model.call import current_call
from hinny.model.errors import Unavailable
from hinny.model.result import Result, Status
from hinny.model.step import FailureLimit, Plan
from hinny.mule.compiler.compiler import Compiler, unless_filtered
from hinny.mule.compiler.table import mule4
from hinny.mule.compiler.usage import EVERY, folded
from hinny.mule.elements import batch_steps
from hinny.mule.reading.markup import Node
from hinny.mule.runtime import outcomes
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.records import Records
from hinny.mule.runtime.variables import RecordVariables, as_params
from hinny.mule.runtime.visit import Visit

_WEEK = 7 * 86400.0


@mule4.processor("batch:job", harmless=True)
def _job(compiler: Compiler, node: Node) -> Processor:
    return job(
        compiler,
        node,
        node.get("jobName") or f"{compiler.layout.name}Batch_Job",
        concurrency=node.number("maxConcurrency", 2 * (os.cpu_count() or 1), least=1),
    )


def job(compiler: Compiler, node: Node, name: str, *, concurrency: int) -> Processor:
    """Enters the plan among the application's, and returns what starts an instance."""
    spelled = batch_steps.speller(compiler)
    records, completion = node.need_child("process-records"), node.child("on-complete")
    with compiler.measuring(inherited=False) as usage:
        steps, block_size = batch_steps.build(compiler, records)
        with compiler.measuring() as closing:
            on_complete = unless_filtered(compiler.chain(completion.rest() if completion else []))
    if len(steps) > MOST_STEPS:
        raise node.refusal(f"A job has at most {MOST_STEPS} steps and aggregators.")
    variables = RecordVariables(compiler.properties, compiler.version, copies=closing.mutates)

    def complete(result: Result) -> None:
        event, known = Event(outcomes.job_result(result)), variables.of_flow()
        event.payload["batchJobInstanceId"] = known["batchJobInstanceId"]
        event.vars = {**known, outcomes.RESULT: event.payload}
        try:
            on_complete(event)
        except MuleError as error:
            raise error.for_engine() from None

    history = node.child("history")
    expiration = history and history.child("expiration")
    strategy = node.choice(
        spelled("schedulingStrategy"), ("ORDERED_SEQUENTIAL", "ROUND_ROBIN"), "ORDERED_SEQUENTIAL"
    )
    plan = Plan(
        name=name,
        steps=steps,
        on_complete=(complete,) if completion else (),
        block_size=node.number(spelled("blockSize"), block_size, least=1),
        max_concurrency=concurrency,
        limit=FailureLimit(max(-1, node.number(spelled("maxFailedRecords"), 0, least=-(2**31)))),
        scheduling_strategy="round_robin" if strategy == "ROUND_ROBIN" else "ordered_sequential",
        keep=expiration.seconds(spelled("maxAge"), 7, spelled("ageUnit"), "DAYS") if expiration else _WEEK,
    )
    if (own_id := node.get(spelled("jobInstanceId"))) and "#[" not in own_id:
        raise node.refusal(
            f"{spelled('jobInstanceId')} must be an expression, since no id can be used twice."
        )
    instance_id = compiler.expressions.optional_text(node, own_id)
    if name in compiler.jobs:
        raise node.refusal(f"The flow {compiler.jobs[name][1].name} has a job named {name} too. Rename one.")
    compiler.jobs[name] = plan, compiler.current
    read = None if EVERY in usage.reads else folded(usage.reads)
    compiler.usage.reads |= usage.reads
    compiler.usage.effects.append(name)

    def start(event: Event) -> None:
        visit, state = Visit.current(), None
        if current_call.get() is None and visit.watermark and visit.watermark[0] == name:
            state, visit.watermark = visit.watermark[1], None
        source = Records(
            event.payload, [] if current_call.get() else visit.sources, state, marks_rows=usage.sees_rows
        )
        params = as_params(event.vars, read, compiler.properties)
        # An id often holds a date, and names a file here.
        given = (wanted := instance_id(event)) and re.sub(r"[/\\]", "-", wanted)
        params |= {"batchJobInstanceId": wanted} if wanted != given else {}
        request = Request(records=source, params=params, instance_id=given)
        started = visit.start(compiler.jobs[name][0], request)
        if not started.is_loaded:
            _check_loading(started.result())
        event.payload = {
            "id": wanted or started.id,
            "ownerJobName": name,
            "status": "EXECUTING",
            "recordCount": source.count,
            "creationTime": datetime.now(UTC).astimezone(),
            "result": outcomes.job_result(
                Result(
                    instance_id=wanted or started.id, total_records=source.count, loaded_records=source.count
                )
            ),
        }

    return start


def _check_loading(result: Result) -> None:
    if signals.received():
        raise Halted
    if not result.status.is_completed:
        fault = Unavailable(result.reason) if result.status == Status.INTERRUPTED else None
        raise failure("MULE:UNKNOWN", f"{result.instance_id}: {result.reason}", fault)
