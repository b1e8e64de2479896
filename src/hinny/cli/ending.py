"""What `run`, `retry` and `resume` share: the progress bar, the closing summary and the exit code."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from hinny.cli import errors, logs, output, summary
from hinny.cli.progress import progress_bar
from hinny.engine import Settings
from hinny.model.errors import HinnyError, StoreError
from hinny.model.result import AlreadyDone, InputNotProcessed, Result
from hinny.operations import instances, locate, open_home
from hinny.operations.kinds import with_present_examples

log = logging.getLogger("hinny")


def run_and_exit(
    work: Callable[[Settings], Iterable[Result | AlreadyDone]],
    *,
    processes: int | None = None,
    dask: str | None = None,
    as_json: bool = False,
) -> NoReturn:
    """Each result is reported as it comes. One that a backfill passes over counts, and gets no summary."""
    # Fixed now, since the work may change the folder that a relative $HINNY_HOME starts from.
    home = os.environ["HINNY_HOME"] = locate()
    results: list[Result] = []

    def report(*ended: Result) -> None:
        for result in ended:
            results.append(result)
            _report(instances.shown(result), home, as_json)

    try:
        with progress_bar() as (on_progress, clear):
            for each in work(Settings(home=home, processes=processes, dask=dask, on_progress=on_progress)):
                clear()
                if isinstance(each, AlreadyDone) and not as_json:
                    results.append(each.result)
                else:
                    report(each.result if isinstance(each, AlreadyDone) else each)
    except AlreadyDone as done:
        log.info("%s", done)
        report(done.result)
    except HinnyError as error:
        report(*[error.result] if isinstance(error, InputNotProcessed) else getattr(error, "results", ()))
        raise
    sys.exit(errors.exit_code(results))


def _report(result: Result, home_path: str, as_json: bool) -> None:
    now, name = None, result.instance_id
    # The summary must appear also when the store is what went wrong.
    with suppress(StoreError, instances.NotFound), open_home(home_path) as home:
        instance = instances.find(home, f"{result.job}/{name}")
        now = with_present_examples(home, instances.standing(home, instance))
        name = instances.name_of(home, result.job, name)
        result = result if now.damage else replace(result, errors=now.result.errors)
    if as_json:
        output.emit(result.as_dict())
    if logs.are_json() and not result.status.is_completed:
        logs.fatal(f"{name}: {result.status}. {result.reason}")
    if logs.are_json() and as_json:
        return
    if not name:
        output.say(f"{result.job}: {result.reason or 'nothing is new since the last run.'}", err=as_json)
        return
    summary.print_result(result, err=as_json)
    err = as_json or not (result.status.is_completed or logs.are_json())
    if now:
        summary.print_advice(now, name, result.reason, err=err)
    else:
        output.say(f"\n{result.reason or ''}", err=err)
