"""An instance and a record, told in text."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from hinny.cli import output
from hinny.model.result import Result, Status, Wait
from hinny.operations import RecordHistory
from hinny.operations.instances import Standing
from hinny.operations.wording import counted, duration, moment, rate

_MOST_KINDS = 10
_LONGEST_EXAMPLE = 200


def one_line(value: Any, longest: int | None = None) -> str:
    line = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return line if longest is None or len(line) <= longest else f"{line[: longest - 3]}..."


def counts(result: Result) -> str:
    filtered = f" ({result.filtered_records:,} of them filtered)" if result.filtered_records else ""
    pending = f", {result.pending_records:,} pending" if result.pending_records else ""
    return (
        f"{counted(result.loaded_records, 'record')}: {result.successful_records:,} successful{filtered}, "
        f"{result.failed_records:,} failed{pending}"
    )


def waiting(wait: Wait) -> str:
    return f"{wait.step} has been waiting for its target since {moment(wait.since)}: {wait.reason}"


def print_result(result: Result, *, details: bool = False, err: bool = False) -> None:
    """The counts, a row for each step, and the errors by kind."""
    say = partial(output.say, err=err)
    output.heading(result.instance_id, result.status, err=err)
    if details:
        facts = {
            "job": result.job,
            "params": " ".join(f"{name}={one_line(value)}" for name, value in result.params.items()),
            "read": ", ".join(result.sources[:10]) + (", ..." if len(result.sources) > 10 else ""),
            "started": moment(result.started_at),
            "ended": moment(result.ended_at),
        }
        for name, fact in facts.items():
            if fact:
                say(f"  {name:<8}{output.text(fact)}")
    seconds = result.elapsed_seconds
    speed = f" ({rate(result.processed_records / seconds)})" if result.processed_records and seconds else ""
    say(f"{counts(result)}, in {duration(seconds)}{speed}")
    for line in result.passed_over[:_MOST_KINDS]:
        say(f"Passed over {line.file} line {line.line} ({line.kind}): {output.text(one_line(line.text, 80))}")
    if (more := len(result.passed_over) - _MOST_KINDS) > 0:
        say(f"and {counted(more, 'more line')}, which --json lists")
    for name, step in result.steps.items():
        if step.superseded:
            say(f"At {name}, {counted(step.superseded, 'record')} gave way to what was written later.")
    if result.wait:
        say(output.text(waiting(result.wait)))
    if result.loaded_records and result.steps:
        say()
        header = ("step", "received", "successful", "failed", "filtered", "time")
        rows = [
            (name, *(f"{n:,}" for n in (s.received, s.successful, s.failed, s.filtered)), duration(s.seconds))
            for name, s in result.steps.items()
        ]
        output.table(header, rows, right=header[1:], indent="  ", err=err)
    if result.errors:
        say()
        errors = [
            (
                f"{kind.count:,}",
                kind.step,
                kind.record,
                one_line(f"{kind.type}: {kind.message}", _LONGEST_EXAMPLE),
            )
            for kind in result.errors[:_MOST_KINDS]
        ]
        header_of_errors = ("errors", "at step", "record", "for example")
        output.table(header_of_errors, errors, right=("errors", "record"), indent="  ", err=err)
        if (more := len(result.errors) - _MOST_KINDS) > 0:
            say(f"  and {counted(more, 'more kind')}")


def _next_commands(now: Standing, name: str) -> Iterator[tuple[str, str]]:
    result = now.result
    if now.damage:
        yield f"cancel {name}", "give it up"
        return
    if now.can_resume:
        yield f"resume {name}", "continue it" + ", without the failed records" * bool(result.failed_records)
        is_midway = any(state.successful > result.successful_records for state in now.summary.steps[1:])
        if is_midway and result.status == Status.INTERRUPTED:
            yield (
                f"retry {name} --from-start",
                "the same, if you have changed a step that records have passed",
            )
    if result.failed_records and not now.instance.purged:
        yield f"failures {name}", "list the failed records; --output FILE writes them, to mend"
    if now.can_retry:
        if now.unparsed == result.failed_records:
            yield f"retry {name} --with FILE", "send the mended rows through"
        else:
            yield f"retry {name}", "send them through again; --with FILE takes them mended"
    if result.status.is_live:
        yield f"stop {name}", "stop it, to resume later"
    elif result.open and result.status != Status.INTERRUPTED:
        yield f"cancel {name}", "give it up; what it has written stays written"


def print_advice(now: Standing, name: str, reason: str | None, *, err: bool = False) -> None:
    """Why it stands so, and what to type next."""
    notes = [reason] if reason else []
    if now.summary.trial:
        folder = f" Its files are in {now.summary.trial_folder}." if now.summary.trial_folder else ""
        notes.append(
            "This was a trial: hinny's connectors left nothing behind, but your own steps ran for "
            f"real.{folder}"
        )
    if now.result.open and not now.result.status.is_live and not now.summary.reference:
        notes.append("To continue it, run the program that started it again.")
    if now.instance.purged:
        notes.append("Its records were purged; only the counts are kept.")
    if notes:
        output.say("\n" + "\n".join(notes), err=err)
    if commands := list(_next_commands(now, shlex.quote(name))):
        width = max(len(command) for command, _ in commands)
        output.say("\nNext:", err=err)
        for command, purpose in commands:
            output.say(f"  hinny {command:<{width}}  # {purpose}", err=err)


def _exactly(value: Any) -> str:
    """Text is quoted wherever it could be taken for other text, or for a number."""
    is_plain = isinstance(value, str) and re.fullmatch(r"(?!(true|false|null)$)[^\W\d](.*\S)?", value)
    if is_plain and value.isprintable():
        return str(value)
    return "".join(
        it if it.isprintable() else ascii(it)[1:-1] for it in json.dumps(value, ensure_ascii=False)
    )


def _print_value(title: str, value: Any) -> None:
    output.say(f"\n{title}")
    if isinstance(value, Mapping) and value:
        names = [output.text(name) for name in value]
        width = min(30, max(map(len, names)))
        for name, item in zip(names, value.values(), strict=True):
            output.say(f"  {name:<{width}}  {output.text(_exactly(item))}".rstrip())
    else:
        output.say(f"  {output.text(_exactly(value))}")


def print_record(history: RecordHistory) -> None:
    output.heading(f"Record {history.number}", history.status)
    if history.source:
        output.say(f"from {output.text(history.source)}")
    _print_value("Input", history.input)
    for at, mended in history.mends:
        _print_value(f"Mended input ({moment(at)})", mended)
    output.say()
    rows = [
        (
            visit.pass_number,
            visit.step,
            visit.outcome.replace("_", " "),
            visit.attempts or "",
            moment(visit.at),
            f"{visit.error.type}: {visit.error.message}"
            if visit.error
            else visit.note or " ".join(map(one_line, visit.payload)),
        )
        for visit in history.visits
    ]
    header = ("pass", "step", "outcome", "attempts", "at", "")
    skip = 0 if any(visit.pass_number > 1 for visit in history.visits) else 1
    output.table(header[skip:], [row[skip:] for row in rows], right=("pass", "attempts"), indent="  ")
    if not rows:
        output.say("No step has finished with it yet.")
    if history.vars:
        _print_value("Vars", history.vars)
