"""What `run`, `retry` and `resume` share: the progress bar, the closing summary and the exit code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from hinny.cli import errors, logs, output, summary
from hinny.cli.progress import progress_bar
from hinny.engine.launch import Settings
from hinny.model.errors import HinnyError, InputNotProcessed, StoreError
from hinny.model.result import Result
from hinny.operations import instances
from hinny.store.home import Home, default_path


def run_and_exit(
    work: Callable[[Settings], Sequence[Result]], *, processes: int | None, dask: str | None, as_json: bool
) -> NoReturn:
    # Fixed now, since the work may change the folder that a relative $HINNY_HOME starts from.
    home = default_path()
    results: Sequence[Result] = ()
    try:
        with progress_bar() as on_progress:
            results = work(Settings(home=home, processes=processes, dask=dask, on_progress=on_progress))
    except HinnyError as error:
        results = [error.result] if isinstance(error, InputNotProcessed) else getattr(error, "results", ())
        raise
    finally:
        for result in results:
            _report(instances.shown(result), Settings(home=home), as_json)
    sys.exit(errors.exit_code(results))


def _report(result: Result, settings: Settings, as_json: bool) -> None:
    if as_json:
        output.emit(result.as_dict())
    if logs.are_json() and not result.status.is_completed:
        logs.fatal(f"{result.instance_id}: {result.status}. {result.reason}")
    if logs.are_json() and as_json:
        return
    if not result.instance_id:
        output.say(f"{result.job}: nothing is new since the last run.", err=as_json)
        return
    summary.print_result(result, err=as_json)
    err = as_json or not (result.status.is_completed or logs.are_json())
    # The summary must appear also when the store is what went wrong.
    with suppress(StoreError, instances.NotFound), Home(settings.home) as home:
        now = instances.standing(home, instances.find(home, f"{result.job}/{result.instance_id}"))
        summary.print_advice(
            now, instances.name_of(home, result.job, result.instance_id), result.reason, err=err
        )
        return
    output.say(f"\n{result.reason or ''}", err=err)
