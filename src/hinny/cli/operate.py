"""hinny retry, resume, stop, cancel and purge"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import click

from hinny.cli import errors, logs, options, output, summary
from hinny.cli.ending import run_and_exit
from hinny.engine import launch
from hinny.model.durations import seconds
from hinny.model.errors import OutcomeUnknown, UsageError
from hinny.model.result import Result
from hinny.model.step import FailureLimit
from hinny.operations import actions, instances
from hinny.operations.wording import counted
from hinny.store.home import Home, Instance

log = logging.getLogger("hinny")

_instance = click.argument("name", metavar="ID")
_secret_params = options.pair_option(
    "-p", "--param", "params", help="A param that was not stored, since it holds a secret."
)
_limit = click.option(
    "--max-failed-records",
    "limit",
    metavar="N",
    help="A new limit: a number, a percentage, or -1 for no limit.",
)
_wait = click.option(
    "--wait", default="60s", metavar="TIME", help="How long to wait for the calls under way (60s)."
)


def _checked(limit: str | None) -> str | None:
    if limit is not None:
        FailureLimit(limit)
    return limit


@click.command()
@_instance
@_limit
@_secret_params
@options.worker_options
@options.json_option
@options.log_options()
def resume(
    name: str,
    limit: str | None,
    params: dict[str, str],
    processes: int | None,
    dask: str | None,
    as_json: bool,
) -> None:
    """Continue an open instance, on its stored input. Exits as `run` does."""

    def work(settings: launch.Settings) -> list[Result]:
        with Home(settings.home) as home, logs.yielding_to_user():
            instance = instances.find(home, name)
            plan = actions.plan_to_continue(home, instance)
        return [launch.resume(plan, instance, settings, max_failed_records=_checked(limit), params=params)]

    run_and_exit(work, processes=processes, dask=dask, as_json=as_json)


@click.command()
@_instance
@click.option("--from-start", is_flag=True, help="Start at the first step, not at the one that failed.")
@click.option(
    "--with",
    "mended",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The file from `failures --output`, mended. Only its records are retried, from the first step.",
)
@click.option("--exact", is_flag=True, help="Take the file's cells as they are, even if they look respelled.")
@click.option("--include-unknown", is_flag=True, help="Also repeat calls that may or may not have happened.")
@_limit
@_secret_params
@options.worker_options
@options.json_option
@options.log_options()
def retry(
    name: str,
    from_start: bool,
    mended: Path | None,
    exact: bool,
    include_unknown: bool,
    limit: str | None,
    params: dict[str, str],
    processes: int | None,
    dask: str | None,
    as_json: bool,
) -> None:
    """Send an instance's failed records through again, and any that are pending. Exits as `run` does."""
    if exact and not mended:
        raise UsageError("--exact goes with --with FILE.")

    def work(settings: launch.Settings) -> list[Result]:
        with ExitStack() as stack:
            with Home(settings.home) as home:
                instance = instances.find(home, name)
                with logs.yielding_to_user():
                    plan = actions.plan_to_continue(home, instance)
                before, inputs = instances.standing(home, instance), None
                if mended:
                    from hinny.operations.mending import read_mended

                    inputs = stack.enter_context(read_mended(home, instance, mended, exact=exact))
            how = launch.Rewind(from_start=from_start, mended=inputs, unknown=include_unknown)
            result = launch.retry(
                plan, instance, settings, how, max_failed_records=_checked(limit), params=params
            )
        _tell_what_was_passed_over(before, how)
        return [result]

    run_and_exit(work, processes=processes, dask=dask, as_json=as_json)


def _tell_what_was_passed_over(before: instances.Standing, how: launch.Rewind) -> None:
    if not before.result.failed_records:
        log.info("No record had failed.")
    unknown = sum(kind.count for kind in before.result.errors if kind.type == OutcomeUnknown.__name__)
    if unknown and not how.unknown:
        log.warning(
            "Passed over %s whose call may or may not have happened. Look at the target; "
            "to send them anyway, pass --include-unknown.",
            counted(unknown, "record"),
        )
    if before.unparsed and how.mended is None:
        log.warning(
            "Passed over %s that could not be parsed. Mend them in the file from `hinny failures --output`, "
            "and pass that as --with FILE.",
            counted(before.unparsed, "row"),
        )


def _end(
    action: Callable[[Home, Instance, float], instances.Standing], name: str, wait: str, as_json: bool
) -> None:
    with Home() as home:
        now = action(home, instances.find(home, name), seconds(wait, "--wait"))
        if as_json:
            output.emit(now.as_dict())
        else:
            output.heading(now.instance.id, now.status)
            output.say(summary.counts(now.result))
        if now.result.status.is_live:
            output.warn("It has been asked, and ends once the calls under way have finished.")
        elif not as_json:
            summary.print_advice(now, instances.name_of(home, now.instance.job, now.instance.id), None)


@click.command()
@_instance
@_wait
@options.json_option
def stop(name: str, wait: str, as_json: bool) -> None:
    """Stop an instance. Calls under way finish, and the rest stays pending until it is resumed."""
    _end(actions.stop, name, wait, as_json)


@click.command()
@_instance
@_wait
@options.json_option
def cancel(name: str, wait: str, as_json: bool) -> None:
    """Give an instance up for good. What it has written stays written."""
    _end(actions.cancel, name, wait, as_json)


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
    with Home() as home:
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
