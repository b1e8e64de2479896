"""Bulk API 2.0. A job is waited for, so that an aggregator's records can fail with their rows."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any
from urllib.parse import quote

from hinny.connectors import salesforce
from hinny.connectors.network import not_repeatable
from hinny.connectors.salesforce import jobs
from hinny.connectors.salesforce.errors import Refused
from hinny.dataweave import entries
from hinny.model.errors import Misconfigured, Unavailable
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import mule4
from hinny.mule.elements.salesforce.config import client_of
from hinny.mule.elements.salesforce.queries import query_text
from hinny.mule.elements.salesforce.writes import target_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import CSV, JSON, Document, Format, as_text, is_array, opened, with_type
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.records import rows_of
from hinny.mule.runtime.spools import hold_items
from hinny.mule.runtime.visit import log

Row = dict[str, str]
_DELIMITERS = {"COMMA": ",", "SEMICOLON": ";", "TAB": "\t", "PIPE": "|", "CARET": "^", "BACKQUOTE": "`"}
_OPERATIONS = ("insert", "update", "upsert", "delete", "hardDelete")
#: By element: the request's method, the kind of job, and what follows the job's id in the path.
_ABOUT_JOBS = {
    "get-job-state-bulk-api-v2": ("GET", "ingest", ""),
    "abort-job-bulk-api-v2": ("PATCH", "ingest", ""),
    "delete-job-bulk-api-v2": ("DELETE", "ingest", ""),
    "retrieve-job-successful-results-bulk-v2": ("GET", "ingest", "successfulResults"),
    "retrieve-job-failed-results-bulk-v2": ("GET", "ingest", "failedResults"),
    "get-query-job-info-bulk-api-v2": ("GET", "query", ""),
    "abort-query-job-bulk-api-v2": ("PATCH", "query", ""),
    "delete-query-job-bulk-api-v2": ("DELETE", "query", ""),
    "get-query-job-results-bulk-api-v2": ("GET", "query", "results"),
}


def _rows(content: Any, separator: str) -> list[Row]:
    """Cells go as they are, so #N/A is null, an empty one changes nothing, and Account.Key__c is a lookup."""
    is_read = content.format.kind in (CSV, JSON) if type(content) is Document else is_array(content)
    if not is_read and not isinstance(opened(content), Mapping):
        content = with_type(content, Format(CSV, {"separator": separator}))
    rows = [content] if isinstance(content := opened(content), Mapping) else rows_of(content)
    return [{name: "" if cell is None else as_text(cell) for name, cell in entries(row)} for row in rows]


def _ingest(client: salesforce.Client, settings: Mapping[str, str], rows: list[Row]) -> jobs.Job:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: 0 for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    try:
        job = jobs.start(client.api, "ingest", **settings)
    except Refused as refusal:
        raise Misconfigured(f"Salesforce answered {refusal}") from None
    client.api.send("PUT", f"jobs/ingest/{job['id']}/batches", text.getvalue().encode(), "text/csv")
    with not_repeatable() if settings["operation"] == "insert" else nullcontext():
        job = jobs.set_state(client.api, job, "UploadComplete")
    return jobs.finished(client.api, "ingest", job, client.patience)


def _results(client: salesforce.Client, kind: str, id: str, name: str) -> Iterator[Row]:
    path, locator = f"jobs/{kind}/{id}/{name}", ""
    while locator != "null":
        response = client.api.send("GET", f"{path}?locator={quote(locator)}" if locator else path)
        yield from csv.DictReader(io.StringIO(response.body.decode(), newline=""))
        locator = response.headers.get("Sforce-Locator") or "null"


def _outcome(result: Row) -> dict[str, Any]:
    fields = {name: cell for name, cell in result.items() if not name.startswith("sf__")}
    said = {"errorMessage": result["sf__Error"]} if "sf__Error" in result else {}
    return {
        "id": result["sf__Id"],
        **(said or {"created": result["sf__Created"] == "true"}),
        "originalFields": fields,
    }


def _refusals(
    client: salesforce.Client, job: jobs.Job, sent: Mapping[int, Row]
) -> Iterator[tuple[int, Exception]]:
    """Results come in any order, so a row is known by its key, or else by all its cells."""
    key = "" if job["operation"] == "insert" else (job.get("externalIdFieldName") or "Id").lower()

    def identity(row: Row) -> frozenset[tuple[str, str]]:
        cells = ((name.lower(), cell.strip()) for name, cell in row.items() if not name.startswith("sf__"))
        return frozenset(
            (name, cell) for name, cell in cells if cell not in ("", "#N/A") and key in ("", name)
        )

    positions = defaultdict(list)
    for position, row in sent.items():
        positions[identity(row)].append(position)
    for result in _results(client, "ingest", job["id"], "failedResults"):
        code, _, message = result["sf__Error"].partition(":")
        if alike := positions[identity(result)]:
            yield alike.pop(), Refused(code, message.removesuffix("--").rstrip(": "))


@mule4.processor("salesforce:create-job-bulk-api-v2")
def _create_job(compiler: Compiler, node: Node) -> Processor:
    client, operation = client_of(compiler, node), node.choice("operation", _OPERATIONS, "insert")
    object, key = target_of(compiler, node, "insert" if operation == "delete" else operation)
    content = compiler.expressions.rows(node, node.child_text("s-objects"))
    separator = _DELIMITERS[node.choice("columnDelimiter", _DELIMITERS, "COMMA")]
    node.ignore("lineEnding")

    def run(event: Event) -> None:
        rows = _rows(content(event), separator)
        members = event.members if event.members and event.members.are(rows) else None
        sent = dict(members.standing(rows) if members else enumerate(rows))
        settings = {"operation": operation, "object": str(object(event))}
        settings |= {"externalIdFieldName": str(key(event))} if operation == "upsert" else {}
        event.set_message(job := _ingest(client, settings, list(sent.values())))
        if job["state"] != "JobComplete":
            if members and sent:
                if "InvalidBatch" in (job.get("errorMessage") or ""):
                    raise Misconfigured(jobs.failure(job))
                raise Unavailable(jobs.failure(job), maybe_sent=True)
            log.warning("%s: %s", node.place, jobs.failure(job))
        elif unplaced := job.get("numberRecordsFailed", 0):
            for position, error in _refusals(client, job, sent) if members else ():
                assert members
                members.fail(position, located(error, node))
                unplaced -= 1
            if unplaced:
                log.warning(
                    "%s: Salesforce refused %d rows of the bulk job %s.", node.place, unplaced, job["id"]
                )

    return run


@mule4.processor("salesforce:create-query-job-bulk-api-v2", harmless=True)
def _create_query_job(compiler: Compiler, node: Node) -> Processor:
    client, query = client_of(compiler, node), query_text(compiler, node, "query")
    operation = (
        "query" if node.choice("operation", ("QUERY", "QUERY_ALL"), "QUERY") == "QUERY" else "queryAll"
    )
    node.ignore("columnDelimiter", "lineEnding")

    def run(event: Event) -> None:
        job = jobs.start(client.api, "query", operation=operation, query=query(event))
        event.set_message(jobs.finished(client.api, "query", job, client.patience))

    return run


@mule4.processor(*(f"salesforce:{name}" for name in _ABOUT_JOBS))
def _about_job(compiler: Compiler, node: Node) -> Processor:
    client, (method, kind, results) = client_of(compiler, node), _ABOUT_JOBS[node.name]
    given = compiler.expressions.text(node, node.get("id") or node.need("jobId"))
    node.ignore("maxRecordsPerPage")

    def run(event: Event) -> None:
        id = quote(given(event), safe="")
        if results:
            rows = _results(client, kind, id, results)
            event.set_message(hold_items(rows if kind == "query" else map(_outcome, rows)))
        else:
            body = {"state": "Aborted"} if method == "PATCH" else None
            event.set_message(client.request(method, f"jobs/{kind}/{id}", body))

    return run
