"""hinny retry, resume, stop, cancel and purge"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from hinny import engine
from hinny.cli import errors, logs, options, output, summary
from hinny.cli.ending import run_and_exit
from hinny.cli.status import send_notices
from hinny.model.durations import seconds
from hinny.model.errors import UsageError
from hinny.model.result import Result
from hinny.model.step import Plan
from hinny.operations import Home, Instance, actions, health, instances, open_home, running, targets
from hinny.operations.wording import counted

log = logging.getLogger("hinny")

_secret_params = options.pair_option(
    "-p", "--param", "params", help="A param that holds a secret, and was not stored. With --force, any."
)
_limit = click.option(
    "--max-failed-records",
    metavar="N",
    help="A new limit: a number, a percentage, or -1 for no limit.",
)
_file = click.option("--file", metavar="PATH", help="The job's file, if it has moved.")
_wait = click.option(
    "--wait", default="60s", metavar="TIME", help="How long to wait for the calls under way (60s)."
)


@click.command()
@options.instance_argument
@_limit
@_secret_params
@_file
@options.going_on_options
@options.worker_options
@options.json_option
@options.log_options()
def resume(
    name: str, file: str | None, processes: int | None, dask: str | None, as_json: bool, **how: Any
) -> None:
    """Continue an open instance, on its stored input. Exits as `run` does."""

    def work(settings: engine.Settings) -> list[Result]:
        return [go_on(settings, name, engine.Resumption(**how), file, Mend())]

    run_and_exit(work, processes=processes, dask=dask, as_json=as_json)


@click.command()
@options.instance_argument
@click.option(
    "--from-start",
    is_flag=True,
    help="Start at the first step, with the pending records too. The steps may have changed.",
)
@click.option(
    "--with",
    "mended",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The file from `failures --output`, or the source file, mended.",
)
@click.option("--exact", is_flag=True, help="Take the file's cells as they are, even if they look respelled.")
@click.option("--encoding", metavar="NAME", help="That of the mended file, if it is not UTF-8.")
@click.option(
    "--include-unknown", "unknown", is_flag=True, help="Also repeat calls that may or may not have happened."
)
@_limit
@_secret_params
@_file
@options.going_on_options
@options.worker_options
@options.json_option
@options.log_options()
def retry(
    name: str,
    file: str | None,
    mended: Path | None,
    exact: bool,
    encoding: str | None,
    processes: int | None,
    dask: str | None,
    as_json: bool,
    **how: Any,
) -> None:
    """Send an instance's failed records through again, and any that are pending. Exits as `run` does."""
    options.refuse({"--exact": exact, "--encoding": encoding} if not mended else {}, "goes with --with FILE")

    def work(settings: engine.Settings) -> list[Result]:
        resumption = engine.Resumption(retry=True, **how)
        return [go_on(settings, name, resumption, file, Mend(mended, exact, encoding))]

    run_and_exit(work, processes=processes, dask=dask, as_json=as_json)


class Mend(NamedTuple):
    """A mended file and how to read it, or one record and the text of its fields to change."""

    path: Path | None = None
    exact: bool = False
    encoding: str | None = None
    record: int | None = None
    changes: Mapping[str, str] = {}


def go_on(
    settings: engine.Settings, name: str, how: engine.Resumption, file: str | None, mend: Mend
) -> Result:
    with open_home(settings.home) as home, ExitStack() as stack:
        instance = instances.find(home, name)
        with logs.yielding_to_user():
            plan = actions.plan_to_continue(home, instance, file)
        before = instances.standing(home, instance)
        if mend.path or mend.record:
            how = replace(how, **_mended(home, before, plan, mend, stack))
        with running.notifying(targets.job_of(plan), home) as ended:
            result = ended(engine.resume(plan, instance, settings, how))
    if how.retry:
        _tell_what_was_passed_over(before, how)
    return result


def _mended(home: Home, now: instances.Standing, plan: Plan, mend: Mend, stack: ExitStack) -> dict[str, Any]:
    from hinny.operations.mending import is_failures_file, mend_record, read_mended

    if mend.record:
        return {"mended": [(mend.record, mend_record(home, now.instance, mend.record, mend.changes))]}
    assert mend.path
    if is_failures_file(mend.path):
        reading = read_mended(home, now.instance, mend.path, exact=mend.exact, encoding=mend.encoding)
        return {"mended": stack.enter_context(reading)}
    return {"source": actions.mended_source(plan, now.summary, str(mend.path), mend.encoding)}


def _tell_what_was_passed_over(before: instances.Standing, how: engine.Resumption) -> None:
    if not (before.result.failed_records or before.result.pending_records):
        log.info("No record had failed.")
    if (unknown := health.unknown_outcomes(before)) and not how.unknown:
        log.warning(
            "Passed over %s whose call may or may not have happened. Look at the target; "
            "to send them anyway, pass --include-unknown.",
            counted(unknown, "record"),
        )
    if before.unparsed and how.mended is None and how.source is None:
        log.warning(
            "Passed over %s that could not be parsed. Mend them in the file from `hinny failures --output`, "
            "and pass that as --with FILE.",
            counted(before.unparsed, "row"),
        )


def _end(action: Callable[[Home, Instance, float], object], name: str, wait: str, as_json: bool) -> None:
    with open_home() as home:
        action(home, instance := instances.find(home, name), seconds(wait, "--wait"))
        now = instances.standing(home, instance)
        if as_json:
            output.emit(now.as_dict())
        else:
            output.heading(now.instance.id, now.status)
            output.say(summary.counts(now.result))
        if now.result.status.is_live:
            output.warn("It has been asked, and ends once the calls under way have finished.")
        elif not as_json:
            summary.print_advice(now, instances.name_of(home, now.instance.job, now.instance.id), None)
        send_notices(home, now.instance.job)


@click.command()
@options.instance_argument
@_wait
@options.json_option
def stop(name: str, wait: str, as_json: bool) -> None:
    """Stop an instance. Calls under way finish, and the rest stays pending until it is resumed."""
    _end(engine.stop, name, wait, as_json)


@click.command()
@options.instance_argument
@_wait
@options.json_option
def cancel(name: str, wait: str, as_json: bool) -> None:
    """Give an instance up for good. What it has written stays written."""
    _end(engine.cancel, name, wait, as_json)


@click.command()
@click.argument("names", metavar="[ID]...", nargs=-1)
@click.option("--older-than", metavar="TIME", help="Those that ended this long ago, such as 7d.")
@click.option("--job", metavar="NAME", help="Only this job's.")
@click.option("--force", is_flag=True, help="Also delete failed and pending records.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@options.json_option
def purge(
    names: tuple[str, ...], older_than: str | None, job: str | None, force: bool, dry_run: bool, as_json: bool
) -> None:
    """Delete the records of closed instances. Their counts stay.

    With no ID and no --older-than, takes those that have outlived their job's `keep`.
    """
    if names and (older_than or job):
        raise UsageError("Name instances, or choose them by --older-than and --job, but not both.")
    if older_than and older_than.strip().replace(".", "").isdigit() and float(older_than):
        raise UsageError(f"--older-than needs a unit, as in {older_than}d or {older_than}h.")
    with open_home() as home:
        age = None if older_than is None else seconds(older_than, "--older-than")
        chosen = [instances.find(home, name) for name in names] or actions.old_instances(home, job, age)
        done = actions.purge(home, chosen, force=force, dry_run=dry_run)
    for instance, reason in [*((each, None) for each in done.purged), *done.kept]:
        if as_json:
            purged = not reason and not dry_run
            output.emit({"instance_id": instance.id, "job": instance.job, "purged": purged, "reason": reason})
        elif reason:
            output.warn(f"Kept {instance.id}. {reason}")
        else:
            output.say(f"{'Would purge' if dry_run else 'Purged'} {instance.id}.")
    if not chosen:
        output.say("Nothing is old enough to purge.", err=as_json)
    if names and done.kept:
        sys.exit(errors.USAGE)
