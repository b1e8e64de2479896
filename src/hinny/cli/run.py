"""hinny run"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from hinny import engine
from hinny.cli import logs, options
from hinny.cli.ending import run_and_exit
from hinny.front import dates
from hinny.front.reports import Reports
from hinny.model.errors import UsageError
from hinny.model.result import AlreadyDone, Result
from hinny.operations import open_home, running, targets
from hinny.operations.backfill import backfill


@click.command()
@click.argument("target", metavar="FILE[:JOB]|APP")
@click.argument("others", nargs=-1, metavar="")
@options.param_option
@options.pair_option(
    "--each",
    metavar="NAME=A..B",
    help="Run once for each day, month or number from A to B, and pass over those that are done.",
)
@click.option("--instance-id", metavar="ID", help="Name the instance. Repeating its id does nothing.")
@click.option("--fresh", is_flag=True, help="Start anew, whatever came before.")
@click.option("--trial", is_flag=True, help="Try the job, and leave nothing behind.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Make a trial on the first N records.")
@options.going_on_options
@options.worker_options
@click.option("--flow", metavar="NAME", help="The flow of a Mule application to run.")
@click.option(
    "--payload",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The file that a Mule flow gets as its payload.",
)
@options.mule_options
@options.json_option
@options.log_options()
def run(
    target: str,
    others: tuple[str, ...],
    params: dict[str, str],
    each: dict[str, str],
    processes: int | None,
    dask: str | None,
    flow: str | None,
    payload: Path | None,
    properties: dict[str, str],
    path_map: dict[str, str],
    as_json: bool,
    **how: Any,
) -> None:
    """Run a job, or one flow of a Mule application.

    If the same command left an instance open, that instance is continued.

    Exits 0 if all went well, 3 if some records failed, 1 if the instance failed or was cancelled, 4 if it was
    stopped or interrupted, and 2 for a wrong call or job definition.
    """

    def run_flow(settings: engine.Settings) -> list[Result]:
        given = {"-p": params, "--each": each} | {f"--{name.replace('_', '-')}": how[name] for name in how}
        options.refuse(
            given,
            f"is for Python jobs, and {target} is taken for a Mule application, which takes -D NAME=VALUE",
        )
        with running.importing(target, settings):
            application = targets.load_application(target, properties, path_map)
        with open_home(settings.home) as home, running.noting_errors(home, application.name):
            results = application.run_flow(flow, payload=payload, settings=settings)
            Reports(home.location, [application.name]).clear("run")
            return [running.note_ending(home, result) for result in results]

    def run_job(settings: engine.Settings) -> Iterable[Result | AlreadyDone]:
        given = {"--flow": flow, "--payload": payload, "-D": properties, "--map-path": path_map}
        options.refuse(given, "is for Mule applications. A Python job takes its params as -p NAME=VALUE")
        request = engine.Request(params=params, **how)
        values = {name: dates.values(text) for name, text in each.items()}
        with logs.yielding_to_user():
            job = targets.load_named_job(target) if request.is_trial else running.load(target, settings)
        if job.triggers and not job.input_function and not (job.input_for_watching() and (params or each)):
            raise UsageError(
                f"The job {job.name} gets its records from a trigger. Run it with: hinny serve {target}"
            )
        if values:
            return backfill(job, request, *values.popitem(), settings)
        return [running.run(job, request, settings)]

    if len(each) > 1 or each.keys() & params.keys():
        raise UsageError("--each takes one param, which -p must not give too.")
    if each and how["instance_id"]:
        raise UsageError("--instance-id does not go with --each, which names its own.")
    options.refuse({"run": others}, "takes one job. Give its params, such as an input file, as -p NAME=VALUE")
    work = run_flow if targets.is_application(target) else run_job
    run_and_exit(work, processes=processes, dask=dask, as_json=as_json)
