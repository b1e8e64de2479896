"""Checks the options of a step, and makes the engine's `Step` of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, get_args

from hinny.front import functions
from hinny.model.durations import Duration, per_second, seconds
from hinny.model.errors import UsageError
from hinny.model.retry import Retry, exception_types
from hinny.model.sink import Sink
from hinny.model.step import AcceptPolicy, Step, UserFunction


class StepOptions(TypedDict, total=False):
    name: str | None
    accept: Callable[..., Any] | None
    accept_policy: AcceptPolicy
    retry: Retry | None
    concurrency: int | None
    rate: str | float | None
    timeout: Duration | None
    unavailable_on: type[Exception] | tuple[type[Exception], ...]
    at_most_once: bool


class RecordStepOptions(StepOptions, total=False):
    frame: bool


class AggregatorOptions(StepOptions, total=False):
    size: int | None
    streaming: bool
    isolate: bool


class RunOptions(TypedDict, total=False):
    params: Mapping[str, Any] | None
    vars: Mapping[str, Any] | None
    instance_id: str | None
    fresh: bool
    force: bool
    trial: bool
    limit: int | None
    stop_after: int | None
    processes: int | None
    dask: str | None


def whole_number(value: Any, option: str, low: int = 1, high: int | None = None) -> int:
    if type(value) is not int or not low <= value <= (high or value):
        limit = f"to {high}" if high else "up"
        raise UsageError(f"{option}={value!r}: give a whole number from {low} {limit}.")
    return value


def one_of(value: Any, choices: tuple[str, ...], option: str) -> Any:
    if value not in choices:
        raise UsageError(f"{option}={value!r}: choose one of {', '.join(choices)}.")
    return value


def refuse_unknown(options: Mapping[str, Any], known: type, what: str) -> None:
    for option in options.keys() - known.__annotations__.keys():
        raise UsageError(
            f"{what} has no option {option}. Its options are: {', '.join(known.__annotations__)}."
        )


def new_step(kind: Any, target: Any, name: str, given: Mapping[str, Any]) -> Step:
    """Its functions are read later, by `with_functions`, when all the job's resources are known."""
    options = {option: value for option, value in given.items() if value is not None}
    sink = target if isinstance(target, Sink) else None
    if sink and kind != "aggregator":
        raise UsageError(f"{name} is a sink, so give it to job.aggregator.")
    if not sink and not callable(target):
        raise UsageError(f"A step is a function, not {target!r}. To name a step, pass name=.")
    accept, retry = options.get("accept"), options.get("retry")
    if accept is not None and (not callable(accept) or functions.is_async(accept)):
        raise UsageError(f"The accept of {name} must be a plain function of the payload.")
    if retry is not None and not isinstance(retry, Retry):
        raise UsageError(f"retry={retry!r}: give Retry(attempts=...).")
    if "timeout" in options and not seconds(options["timeout"], "timeout"):
        raise UsageError("timeout=0 leaves no time. Leave it out for no timeout.")
    policy = options.get("accept_policy", sink.accept_policy if sink else "no_failures")
    step = Step(
        name=name,
        kind=kind,
        function=None if sink else UserFunction(target),
        sink=sink,
        accept=UserFunction(accept) if accept else None,
        accept_policy=one_of(policy, get_args(AcceptPolicy), "accept_policy"),
        retry=retry,
        concurrency=whole_number(options["concurrency"], "concurrency") if "concurrency" in options else None,
        rate=per_second(options["rate"]) if "rate" in options else None,
        timeout=seconds(options["timeout"], "timeout") if "timeout" in options else None,
        unavailable_on=exception_types(options.get("unavailable_on", ()), "unavailable_on"),
        at_most_once=bool(options.get("at_most_once", getattr(target, "at_most_once", False) is True)),
    )
    if options.get("frame"):
        for option in (each for each in ("accept", "concurrency", "at_most_once") if options.get(each)):
            raise UsageError(f"The frame step {name} is called for a whole block, so it takes no {option}=.")
        import hinny.frames  # noqa: F401  So that a missing extra shows now.

        return replace(step, frame=True)
    return _as_aggregator(step, options) if kind == "aggregator" else step


def _as_aggregator(step: Step, options: Mapping[str, Any]) -> Step:
    sink, name = step.sink, step.name
    if options.get("streaming") and "size" in options:
        raise UsageError(f"The aggregator {name} takes size= or streaming=True, not both.")
    if sink and options.get("streaming") and not sink.streaming:
        raise UsageError(
            f"{name} writes each group as it comes, so streaming=True would not make it all or nothing. "
            "To put all rows in place at once, use sql.replace; to hold records back, job.barrier()."
        )
    if sink.streaming if sink else options.get("streaming"):
        if options.get("isolate") or (step.concurrency or 1) > 1:
            raise UsageError(
                f"{name} is called once, with all its records, so it takes no isolate or concurrency."
            )
        return replace(step, kind="streaming", size=sink.size if sink else 0)
    # A callable may bring its own, as `sql.lookup` does.
    usual = getattr(sink or (step.function and step.function.fn), "size", None)
    if not isinstance(usual, int) and "size" not in options:
        raise UsageError(f"The aggregator {name} needs size=, or streaming=True.")
    size = whole_number(options.get("size", usual), "size")
    if sink and sink.max_size and size > sink.max_size:
        most = "one record" if sink.max_size == 1 else f"at most {sink.max_size} records"
        raise UsageError(f"size={size}: the target of {name} takes {most} in a call.")
    return replace(step, size=size, isolate=bool(options.get("isolate")))


def with_functions(step: Step, resources: Mapping[str, Callable[[], Any]]) -> Step:
    function, accept = step.function, step.accept
    if function:
        record_name = "records" if step.aggregates else "record"
        function = functions.read(function.fn, f"The step {step.name}", record_name, resources)
    if step.frame and function and (function.takes_record or function.is_async):
        raise UsageError(f"The frame step {step.name} is a plain function of the frame, and takes no record.")
    if accept:
        accept = functions.read(accept.fn, f"The accept of {step.name}", "record", resources)
        accept = replace(accept, text=functions.as_condition(accept.fn))
    return replace(step, function=function, accept=accept)
