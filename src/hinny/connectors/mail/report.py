"""The words of the mail that tells how an instance ended."""

from __future__ import annotations

import csv
import io
import json
from datetime import timedelta

from hinny.connectors.mail.message import Attachment
from hinny.formats.safe import escape
from hinny.masking.masker import Masker
from hinny.masking.results import for_sending
from hinny.masking.secrets import MASK, hide
from hinny.model.record import Record
from hinny.model.result import Result, Status

MAX_ATTACHED_RECORDS = 10_000
MAX_ATTACHED_BYTES = 5 * 2**20
# A spreadsheet's cell holds 32,767 characters.
_MAX_CELL = 32_000
_MAX_KINDS = 10


def compose(result: Result, *, attach_failures: bool = True) -> tuple[str, str, list[Attachment]]:
    """The subject, the text and the attachments. If the job hides fields, they hold no error's message."""
    masker, result = Masker(result.redact, [result.params]), for_sending(result)
    paragraphs = [_facts(result), _counts(result), _steps(result), _errors(result)]
    attachments = []
    if result.failed_records and attach_failures:
        content, count = _failures(result, masker)
        attachments.append(Attachment("failures.csv", content, "text/csv"))
        which = "all" if count == result.failed_records else f"the first {count:,}"
        paragraphs.append(
            [f"failures.csv holds {which} of the {_records(result.failed_records)} that failed."]
        )
    paragraphs.append(_next_steps(result))
    text = "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"
    return _subject(result), hide(text), attachments


def _records(count: int) -> str:
    return f"{count:,} record{'' if count == 1 else 's'}"


def _subject(result: Result) -> str:
    loaded, failed, pending = result.loaded_records, result.failed_records, result.pending_records
    facts = []
    if result.load_error:
        facts.append("the input could not be read")
    if failed:
        facts.append(
            f"all {_records(loaded)} failed"
            if failed == loaded > 1
            else f"{failed:,} of {_records(loaded)} failed"
        )
    if pending:
        facts.append(f"{pending:,} not processed")
    if not facts:
        facts.append(f"{_records(loaded)}, none failed" if loaded else "no records")
    if result.status == Status.COMPLETED_WITH_FAILURES:
        return f"{result.job}: {', '.join(facts)}"
    status = "completed" if result.ok else result.status.upper()
    return f"{result.job} {status}: {', '.join(facts)}"


def _line(text: object, limit: int = 500) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= limit else f"{line[:limit]}..."


def _facts(result: Result) -> list[str]:
    more = f" and {len(result.sources) - 10:,} more" if len(result.sources) > 10 else ""
    facts = {
        "Job": result.job,
        "Instance": result.instance_id,
        "Status": result.status.replace("_", " "),
        "Reason": result.load_error or result.reason,
        "Parameters": ", ".join(f"{name}={value}" for name, value in result.params.items()),
        "Input": ", ".join(result.sources[:10]) + more,
        "Took": str(timedelta(seconds=round(result.elapsed_seconds))),
    }
    return [f"{name + ':':<12}{_line(value)}" for name, value in facts.items() if value]


def _counts(result: Result) -> list[str]:
    filtered = f" ({result.filtered_records:,} of them filtered)" if result.filtered_records else ""
    return [
        f"Loaded:     {result.loaded_records:,}",
        f"Successful: {result.successful_records:,}{filtered}",
        f"Failed:     {result.failed_records:,}",
        f"Pending:    {result.pending_records:,}",
    ]


def _steps(result: Result) -> list[str]:
    lines = [
        f"  {name}: {step.received:,} received, {step.successful:,} successful, {step.failed:,} failed, "
        f"{step.filtered:,} filtered"
        for name, step in result.steps.items()
    ]
    return ["Steps:", *lines] if lines else []


def _errors(result: Result) -> list[str]:
    kinds = sorted(result.errors, key=lambda kind: -kind.count)
    lines = [
        f"  {kind.count:,} x {kind.type} in {kind.step}, such as record {kind.record}"
        + ("" if result.redact else f": {_line(kind.message)}")
        for kind in kinds[:_MAX_KINDS]
    ]
    if len(kinds) > _MAX_KINDS:
        lines.append(f"  and {len(kinds) - _MAX_KINDS:,} more kinds")
    return ["Errors:", *lines] if lines else []


def _next_steps(result: Result) -> list[str]:
    lines = []
    if result.failed_records:
        lines.append(f"To list the failures: hinny failures {result.instance_id}")
        lines.append(f"To try them again:    hinny retry {result.instance_id}")
    if result.pending_records:
        lines.append(f"To process the rest:  hinny resume {result.instance_id}")
    return lines


def _failures(result: Result, masker: Masker) -> tuple[bytes, int]:
    # The byte-order mark is what makes Excel read UTF-8.
    content, count = bytearray("\ufeffrecord,source,step,error,message,payload\r\n".encode()), 0
    for record in result.failures():
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(
            [record.number, *(escape(hide(text)[:_MAX_CELL]) for text in _columns(record, masker))]
        )
        row = line.getvalue().encode(errors="replace")
        if count == MAX_ATTACHED_RECORDS or len(content) + len(row) > MAX_ATTACHED_BYTES:
            break
        content += row
        count += 1
    return bytes(content), count


def _columns(record: Record, masker: Masker) -> list[str]:
    step, kind, message = record.errors[0][:3] if record.errors else ("", "", "")
    source, payload = masker.text(str(record.source or ""), short=False), record.payload
    if masker.names:
        # A record does not tell under which names its values have stood, so none can be made safe.
        return [source, step, kind, "", MASK]
    try:
        shown = payload if isinstance(payload, str) else json.dumps(payload, default=str, ensure_ascii=False)
    except (TypeError, ValueError):
        shown = repr(payload)
    return [source, step, kind, message, shown]
