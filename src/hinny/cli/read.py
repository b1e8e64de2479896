"""hinny list, show, records and failures"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from hinny.cli import options, output, summary
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import RECORD_STATUSES, Status
from hinny.operations import RecordHistory, instances, open_home
from hinny.operations import records as stored
from hinny.operations.kinds import with_present_examples
from hinny.operations.wording import counted, duration, moment

_LISTED = 50
_LONGEST_CELL = 160
_FILE = click.Path(dir_okay=False, path_type=Path)

_limit = click.option("--limit", type=click.IntRange(1), metavar="N", help="At most N of them.")
_where = options.pair_option(
    "--where",
    metavar="FIELD=VALUE",
    help="Only those whose input has this value. A dotted name reaches inside.",
)
_output = click.option(
    "--output", "-o", "path", type=_FILE, help="Write them to a .csv, .xlsx or .jsonl file."
)


@click.command("list")
@click.option("--job", metavar="NAME", help="Only this job's.")
@click.option("--status", type=click.Choice([*map(str, Status), instances.DAMAGED]), metavar="STATUS")
@_limit
@click.option("--all", "everything", is_flag=True, help=f"All of them. A table shows {_LISTED} otherwise.")
@options.json_option
def list_instances(
    job: str | None, status: str | None, limit: int | None, everything: bool, as_json: bool
) -> None:
    """List instances, newest first."""
    with open_home() as home:
        matching = (instances.checked(home, each) for each in home.instances(job))
        matching = (each for each in matching if status in (None, each.status))
        listed = list(islice(matching, limit or (None if everything or as_json else _LISTED)))
        there_are_more = not limit and next(matching, None) is not None
    if as_json:
        for each in listed:
            output.emit(each.as_dict())
    elif not listed:
        output.say(f"There is no {'such ' if job or status else ''}instance in {home}.")
    else:
        header = ("instance", "job", "status", "started", "time", "loaded", "successful", "failed", "pending")
        output.table(header, map(_row_of_instance, listed), right=header[4:])
    if there_are_more:
        output.warn("For the older ones, pass --all.")
    for each in listed:
        if each.damage:
            output.warn(f"{each.instance.id} cannot be read: {each.damage}")


def _row_of_instance(now: instances.Standing) -> list[str]:
    result = now.result
    counts = (result.loaded_records, result.successful_records, result.failed_records, result.pending_records)
    figures = [duration(result.elapsed_seconds), *(f"{count:,}" for count in counts)]
    start = [result.instance_id, result.job, now.status, moment(result.started_at)]
    return start + (["?"] * len(figures) if now.damage and result.open else figures)


@click.command()
@options.instance_argument
@click.option("--record", "number", type=int, metavar="N", help="Tell what happened to this record.")
@click.option("--html", type=_FILE, help="Write the instance's page as one file, for mailing.")
@options.json_option
def show(name: str, number: int | None, html: Path | None, as_json: bool) -> None:
    """Show how an instance stands, or what happened to one record."""
    if html and number is not None:
        raise UsageError("--html writes the whole instance, so it does not go with --record.")
    with open_home() as home:
        instance = instances.find(home, name)
        if number is not None:
            with home.open_log(instance) as file:
                history = stored.story(file, number)
            if as_json:
                output.emit(stored.as_dict(history))
            else:
                summary.print_record(history)
            return
        now = with_present_examples(home, instances.checked(home, instance))
        if now.damage:
            advice = (
                f"give it up: hinny cancel {name}"
                if instance.is_open
                else f"keep only its counts: hinny purge {name} --force"
            )
            raise StoreError(f"{instance.id} cannot be read: {now.damage} To {advice}")
        if html:
            from hinny.console import write_page

            write_page(instances.for_sending(now), html)
            output.say(f"Wrote {html}.", err=as_json)
        if as_json:
            output.emit(now.as_dict())
        elif not html:
            summary.print_result(now.result, details=True)
            summary.print_advice(now, instances.name_of(home, instance.job, instance.id), now.result.reason)


@click.command()
@options.instance_argument
@click.option("--status", type=click.Choice(RECORD_STATUSES), help="`successful` takes in the filtered ones.")
@_where
@_limit
@_output
@options.json_option
def records(
    name: str,
    status: str | None,
    where: dict[str, str],
    limit: int | None,
    path: Path | None,
    as_json: bool,
) -> None:
    """List, search or export an instance's records, in input order."""
    _list_records(name, stored.Query(status=status, where=list(where.items())), limit, path, as_json)


@click.command()
@options.instance_argument
@_where
@_limit
@_output
@options.json_option
def failures(name: str, where: dict[str, str], limit: int | None, path: Path | None, as_json: bool) -> None:
    """List the failed records, or write them to a file to mend and give to `retry --with`."""
    _list_records(name, stored.Query(status="failed", where=list(where.items())), limit, path, as_json)


def _list_records(
    name: str, query: stored.Query, limit: int | None, path: Path | None, as_json: bool
) -> None:
    count = 0

    def counting(found: Iterator[RecordHistory]) -> Iterator[RecordHistory]:
        nonlocal count
        for history in islice(found, limit):
            count += 1
            yield history

    with open_home() as home, home.open_log(instances.find(home, name)) as file:
        if path:
            from hinny.operations import export

            count = export.save(file, query, path, limit)
            output.say(f"Wrote {counted(count, 'record')} to {path}.", err=as_json)
        elif as_json:
            for history in counting(stored.search(file, query)):
                output.emit(stored.as_dict(history))
        else:
            header = ("record", "source", "status", "error", "input")
            rows = map(_row_of_record, counting(stored.search(file, query)))
            output.table(header, rows, right=("record",))
        if not count:
            output.warn(stored.why_none(file, query))


def _row_of_record(history: RecordHistory) -> tuple[object, ...]:
    errors = [f"{each.step}: {each.type}: {each.message}" for each in history.errors[:1]]
    source = history.source and history.source._replace(file=history.source.file.rpartition("/")[2])
    texts = (summary.one_line(each, _LONGEST_CELL) for each in ("".join(errors), history.latest_input))
    return (history.number, source or "", history.status, *texts)
