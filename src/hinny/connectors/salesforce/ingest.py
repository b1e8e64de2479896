"""Sends records through Bulk API 2.0. What that cannot take is left for sObject Collections.

That is: the repeats of a key, since a job keeps no order; values that its CSV cannot hold; and locked rows.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping, MutableMapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from hinny.connectors.encoding import as_text
from hinny.connectors.network import blaming_no_record
from hinny.connectors.salesforce.errors import QUOTAS, Outcome, QuotaExhausted, Refused, is_lock
from hinny.connectors.salesforce.jobs import Job, failure, finished, results, set_state, start
from hinny.connectors.salesforce.saving import Saving
from hinny.model.errors import Misconfigured, Unavailable

# An upload may be 100 MB, and a job's results repeat all that was sent.
MAX_UPLOAD_BYTES = 32 * 2**20
_NULL = "#N/A"
# Characters. A longer cell or row would make the whole job fail.
_MAX_CELL, _MAX_ROW = 32_000, 400_000


@blaming_no_record(maybe_sent=True)
def ingest(saving: Saving, started: MutableMapping[str, Any], label: str = "") -> None:
    """`started` keeps the id of the job under way, so that one begun before a crash ends before the next."""
    if earlier := started.get(label):
        _outlast(saving, earlier)
    for rows in _uploads(saving):
        header = list(dict.fromkeys(name for row in rows.values() for name in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, header, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows.values())
        job = _start(saving)
        saving.api.send("PUT", f"jobs/ingest/{job['id']}/batches", text.getvalue().encode(), "text/csv")
        started[label] = job["id"]
        job = finished(saving.api, "ingest", set_state(saving.api, job, "UploadComplete"), 0)
        if job["state"] != "JobComplete":
            if "InvalidBatch" in (job.get("errorMessage") or "") or job["state"] == "Aborted":
                raise Misconfigured(failure(job))
            raise Unavailable(failure(job), maybe_sent=True)
        _collect(saving, job, list(rows))
    started.pop(label, None)


def _outlast(saving: Saving, id: str) -> None:
    try:
        job = saving.api.get(f"jobs/ingest/{id}")
    except Misconfigured as error:
        # Salesforce forgets a job after seven days.
        if "NOT_FOUND" in str(error):
            return
        raise
    if job["state"] == "Open":
        job = set_state(saving.api, job, "Aborted")
    finished(saving.api, "ingest", job, 0)


def _start(saving: Saving) -> Job:
    target = saving.target
    more = {"externalIdFieldName": target.key} if target.key else {}
    if isinstance(rule := saving.api.assignment_rules, str) and target.operation != "delete":
        more["assignmentRuleId"] = rule
    try:
        return start(saving.api, "ingest", object=str(target.object), operation=target.operation, **more)
    except Refused as refusal:
        raise Misconfigured(f"Salesforce answered {refusal}") from None


def _uploads(saving: Saving) -> Iterator[dict[int, dict[str, str]]]:
    rows: dict[int, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    size = 0
    for position in saving.waves()[0]:
        try:
            cells = _cells(saving.records[position])
            row = {spellings.setdefault(name.lower(), name): cell for name, cell in cells}
        except ValueError:
            continue
        length = len("".join(row.values()).encode()) + 3 * len(spellings)
        if length > _MAX_ROW or any(len(cell) > _MAX_CELL for cell in row.values()):
            continue
        if rows and size + length > MAX_UPLOAD_BYTES:
            yield rows
            rows, size = {}, 0
        rows[position] = row
        size += length
    if rows:
        yield rows


def _cells(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if name == "attributes":
            if prefix:
                raise ValueError(name)  # It names the type of a lookup's parent.
        elif isinstance(value, Mapping):
            yield from _cells(value, f"{prefix}{name}.")
        elif value is None:
            # An empty cell would leave the field as it is.
            yield f"{prefix}{name}", _NULL
        elif isinstance(value, list | tuple | set | bytes) or as_text(value).strip() == _NULL:
            raise ValueError(name)
        elif isinstance(value, datetime):
            moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            yield f"{prefix}{name}", moment.isoformat(timespec="milliseconds") + "Z"
        else:
            is_fraction = isinstance(value, float | Decimal)
            yield f"{prefix}{name}", f"{Decimal(str(value)):f}" if is_fraction else as_text(value)


def _collect(saving: Saving, job: Job, sent: list[int]) -> None:
    positions = {saving.identity(saving.keys[position]): position for position in sent}
    quota = None
    for name in ("successfulResults", "failedResults"):
        rows = results(saving.api, job, name)
        column = next((each for each in rows.fieldnames or () if each.lower() == str(saving.key).lower()), "")
        for result in rows:
            position = positions.get(saving.identity(result.get(column, "")))
            if position is None:
                continue
            code, _, message = result.get("sf__Error", "").partition(":")
            if name == "successfulResults":
                saving.outcomes[position] = Outcome(result["sf__Id"], result["sf__Created"] == "true")
            elif code in QUOTAS:
                quota = code
            elif not is_lock(Refused(code, message)):
                said, colon, fields = message.rpartition(":")
                if colon and fields.endswith("--"):
                    saving.settle(position, Refused(code, said, fields.removesuffix("--").split()))
                else:
                    saving.settle(position, Refused(code, message))
    if quota:
        raise QuotaExhausted(f"The org's quota is used up. Salesforce answered {quota}.")
