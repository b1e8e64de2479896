"""What `run`, `retry` and `resume` share: the progress bar, the closing summary and the exit code."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Sequence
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
    work: Callable[[Settings], Sequence[Result]], *, processes: int | None, dask: str | None, as_json: bool
) -> NoReturn:
    # Fixed now, since the work may change the folder that a relative $HINNY_HOME starts from.
    home = os.environ["HINNY_HOME"] = locate()
    results: Sequence[Result] = ()
    try:
        with progress_bar() as on_progress:
            results = work(Settings(home=home, processes=processes, dask=dask, on_progress=on_progress))
    except AlreadyDone as done:
        log.info("%s", done)
        results = [done.result]
    except HinnyError as error:
        results = [error.result] if isinstance(error, InputNotProcessed) else getattr(error, "results", ())
        raise
    finally:
        for result in results:
            _report(instances.shown(result), home, as_json)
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
