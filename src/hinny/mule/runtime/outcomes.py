"""How records and instances have fared, under Mule's names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hinny.model.record import StepError
from hinny.model.result import Result
from hinny.mule.runtime.errors import exception_view, qualified, type_view

#: The variable that holds the result in on-complete.
RESULT = "batchJobResult"
#: Ends the name of the engine's step for an aggregator that follows processors.
AGGREGATOR = " (aggregator)"

Failures = Sequence[StepError]


def _exception(error: StepError) -> dict[str, Any]:
    return exception_view(error.type, error.message)


def _batch_error(error: StepError) -> dict[str, Any]:
    cause, kind = _exception(error), type_view(qualified(error.type))
    described = {"description": cause["message"], "detailedDescription": cause["message"]}
    return {
        **described,
        "errorType": kind,
        "type": kind["asString"],
        "cause": cause,
        "stackTrace": error.message,
    }


def _functions(word: str, view: Callable[[StepError], Any]) -> dict[str, Callable[..., Any]]:
    def by_step(failures: Failures) -> dict[str, Any]:
        return {error.step.removesuffix(AGGREGATOR): view(error) for error in failures}

    return {
        f"getStep{word}s": by_step,
        f"failure{word}ForStep": lambda failures, step: by_step(failures).get(step),
        f"getFirst{word}": lambda failures: view(failures[0]) if failures else None,
        f"getLast{word}": lambda failures: view(failures[-1]) if failures else None,
    }


#: Each takes the record's failures first.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "isFailedRecord": bool,
    "isSuccessfulRecord": lambda failures: not failures,
    **_functions("Exception", _exception),
    **_functions("Error", _batch_error),
}


class JobResult(dict[str, Any]):
    """Mule's BatchJobResult. As there, the steps' counts are not among its fields."""

    steps: dict[str, dict[str, int]]


def job_result(result: Result) -> JobResult:
    load_error = result.load_error and exception_view("MULE:UNKNOWN", result.load_error)
    found = JobResult(
        batchJobInstanceId=result.instance_id,
        totalRecords=result.total_records,
        loadedRecords=result.loaded_records,
        processedRecords=result.processed_records,
        successfulRecords=result.successful_records,
        failedRecords=result.failed_records,
        elapsedTimeInMillis=round(result.elapsed_seconds * 1000),
        failedOnInputPhase=False,
        inputPhaseException=None,
        failedOnLoadingPhase=bool(load_error),
        loadingPhaseException=load_error,
        failedOnCompletePhase=False,
        onCompletePhaseException=None,
    )
    found.steps = {}
    for name, counts in result.steps.items():
        step = found.steps.setdefault(
            name.removesuffix(AGGREGATOR),
            {"receivedRecords": counts.successful + counts.failed, "failedRecords": 0},
        )
        step["failedRecords"] += counts.failed
        step["successfulRecords"] = step["receivedRecords"] - step["failedRecords"]
    return found
