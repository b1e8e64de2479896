"""Bulk API 2.0. A job is never finished at the first look, and its results come out of order."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hinny.testing.salesforce.org import Org, Row, Table
from hinny.testing.salesforce.schema import long_id
from hinny.testing.salesforce.soql import parse
from hinny.testing.salesforce.wire import (
    ApiError,
    Reply,
    Request,
    RowError,
    json_reply,
    not_found,
    refuse_unknown,
)

_DELIMITERS = {"COMMA": ",", "TAB": "\t", "PIPE": "|", "SEMICOLON": ";", "CARET": "^", "BACKQUOTE": "`"}
_ENDINGS = {"LF": "\n", "CRLF": "\r\n"}
_MAX_CELL = 131_072
_FORMAT = ("contentType", "lineEnding", "columnDelimiter")


@dataclass
class _Job:
    kind: str
    base: str
    info: dict[str, Any]
    upload: str | None = None
    header: list[str] = field(default_factory=list)
    #: The rows of each result, by the name of its resource.
    results: dict[str, list[list[str]]] = field(default_factory=dict)

    def as_csv(self, header: list[str], rows: Iterable[list[str]]) -> Reply:
        text = io.StringIO()
        delimiter, ending = _DELIMITERS[self.info["columnDelimiter"]], _ENDINGS[self.info["lineEnding"]]
        csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(
            [header, *rows]
        )
        return Reply(200, text.getvalue().encode(), "text/csv")


class Bulk:
    def __init__(self, org: Org) -> None:
        self.org = org
        self.page_size = 50_000
        self._jobs: dict[str, _Job] = {}
        self._created = 0

    def create(self, request: Request, base: str, kind: str) -> Reply:
        body = request.json()
        info = {"contentType": "CSV", "lineEnding": "LF", "columnDelimiter": "COMMA", **body}
        operations = (
            ("query", "queryAll")
            if kind == "query"
            else ("insert", "update", "upsert", "delete", "hardDelete")
        )
        for name, allowed in zip(
            ("operation", *_FORMAT), (operations, ("CSV",), _ENDINGS, _DELIMITERS), strict=True
        ):
            if str(info.get(name)) not in allowed:
                raise ApiError("INVALIDJOB", f"Invalid {name}: {info.get(name)}")
        self._created += 1
        id = long_id(f"750Hn0{self._created:09d}")
        job = _Job(kind, base, {**info, "id": id, "numberRecordsProcessed": 0})
        if kind == "query":
            refuse_unknown(body, "operation", "query", *_FORMAT)
            self._run_query(job, str(job.info.pop("query", "")))
        else:
            refuse_unknown(body, "operation", "object", "externalIdFieldName", "assignmentRuleId", *_FORMAT)
            table, key = self.org.table(body.get("object")), body.get("externalIdFieldName")
            key_field = table.fields.get(str(key).lower())
            if body["operation"] == "upsert" and not (key_field and table.is_key(key_field)):
                raise ApiError(
                    "INVALIDJOB", f"Field name provided, {key} does not match an External ID for {table.name}"
                )
            job.info.update(
                state="Open", numberRecordsFailed=0, contentUrl=f"{base[1:]}/jobs/ingest/{id}/batches"
            )
        self._jobs[id] = job
        return json_reply(job.info)

    def upload(self, request: Request, base: str, id: str) -> Reply:
        job = self._job("ingest", id, "Open")
        request.expect("text/csv")
        if job.upload is not None:
            raise ApiError("INVALIDJOBSTATE", "Found multiple contents for job", 409)
        job.upload = request.body.decode(errors="replace")
        return Reply(201)

    def job(self, request: Request, base: str, kind: str, id: str) -> Reply:
        job = self._job(kind, id)
        if request.method == "DELETE":
            del self._jobs[id]
            return Reply(204)
        if request.method == "PATCH":
            state = request.json().get("state")
            allowed = {"Aborted": ("Open", "UploadComplete", "InProgress"), "UploadComplete": ("Open",)}
            if job.info["state"] not in allowed.get(str(state), ()):
                raise ApiError("INVALIDJOBSTATE", f"A job that is {job.info['state']} cannot become {state}")
            job.info["state"] = state
        elif job.info["state"] == "UploadComplete":
            job.info["state"] = "InProgress"
        elif job.info["state"] == "InProgress":
            job.info["state"] = "JobComplete"
            if kind == "ingest":
                self._run_ingest(job)
        return json_reply(job.info)

    def ingest_results(self, request: Request, base: str, id: str, name: str) -> Reply:
        job = self._job("ingest", id, "JobComplete", "Failed", "Aborted")
        added = {"successfulResults": ["sf__Id", "sf__Created"], "failedResults": ["sf__Id", "sf__Error"]}
        return job.as_csv([*added.get(name, ()), *job.header], reversed(job.results.get(name, [])))

    def query_results(self, request: Request, base: str, id: str) -> Reply:
        job = self._job("query", id, "JobComplete")
        if base != job.base:
            raise ApiError("INVALIDJOB", "The job was created in another API version", 409)
        locator, most = request.query.get("locator") or "L0", request.query.get("maxRecords") or "0"
        if not locator[1:].isdigit() or not most.isdigit():
            raise ApiError("INVALID_QUERY_LOCATOR", f"Invalid locator: {locator}")
        rows, start = job.results["results"], int(locator[1:])
        page = rows[start : start + min(int(most) or self.page_size, self.page_size)]
        end, reply = start + len(page), job.as_csv(job.header, page)
        reply.headers["Sforce-NumberOfRecords"] = str(len(page))
        reply.headers["Sforce-Locator"] = f"L{end}" if end < len(rows) else "null"
        return reply

    def _job(self, kind: str, id: str, *states: str) -> _Job:
        job = self._jobs.get(id)
        if job is None or job.kind != kind:
            raise not_found()
        if states and job.info["state"] not in states:
            raise ApiError("INVALIDJOBSTATE", f"Not allowed for a job that is {job.info['state']}")
        return job

    def _run_query(self, job: _Job, text: str) -> None:
        query = parse(self.org, text)
        if query.counts or query.children or query.offset:
            raise ApiError(
                "API_ERROR", "Aggregates, OFFSET and child subqueries are not supported in Bulk Query"
            )
        job.header = [
            ".".join([*(str(each.relationship) for each in path[:-1]), path[-1].name]) for path in query.paths
        ]
        rows = query.rows(deleted=job.info["operation"] == "queryAll")
        job.results["results"] = [[_cell(query.value(row, path)) for path in query.paths] for row in rows]
        job.info.update(state="UploadComplete", object=query.table.name, numberRecordsProcessed=len(rows))

    def _run_ingest(self, job: _Job) -> None:
        table, rows = self.org.table(job.info["object"]), []
        try:
            job.header, *rows = _read(job)
            for name in job.header:
                self.org.parse(table, _record([name], ["#N/A"]))
        except (ApiError, csv.Error, ValueError) as error:
            job.info.update(state="Failed", errorMessage=f"InvalidBatch : {error}")
            job.results["unprocessedrecords"] = rows
            return
        good, bad = job.results["successfulResults"], job.results["failedResults"] = [], []
        for start in range(0, len(rows), 200):
            for cells, result in self._save(job, table, rows[start : start + 200]):
                if result["success"]:
                    created = result.get("created", job.info["operation"] == "insert")
                    good.append([result["id"], _cell(created), *cells])
                else:
                    (problem,) = result["errors"]
                    text = f"{problem['statusCode']}:{problem['message']}:{' '.join(problem['fields'])} --"
                    bad.append(["", text, *cells])
        job.info.update(numberRecordsProcessed=len(rows), numberRecordsFailed=len(bad))

    def _save(self, job: _Job, table: Table, rows: list[list[str]]) -> list[tuple[list[str], Row]]:
        outcomes, parsed, items = [], [], []
        for cells in rows:
            try:
                items.append((table, self.org.parse(table, _record(job.header, cells))))
                parsed.append(cells)
            except ApiError as error:
                outcomes.append((cells, RowError("INVALID_TYPE_ON_FIELD_IN_RECORD", error.message).result()))
        operation = job.info["operation"].replace("hardD", "d")
        key = table.field(job.info["externalIdFieldName"]).name if operation == "upsert" else "Id"
        try:
            results = self.org.save_all(operation, items, key=key, assign="assignmentRuleId" in job.info)
        except ApiError as error:
            results = [RowError(error.code, error.message).result()] * len(items)
        return [*outcomes, *zip(parsed, results, strict=True)]


def _read(job: _Job) -> list[list[str]]:
    text = job.upload or ""
    if text.partition("\n")[0].endswith("\r") != (job.info["lineEnding"] == "CRLF"):
        raise ValueError(
            f"LineEnding is invalid on user data. Current LineEnding setting is {job.info['lineEnding']}"
        )
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = _DELIMITERS[job.info["columnDelimiter"]]
    rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True) if row]
    if len({len(row) for row in rows}) != 1:
        raise ValueError("The data is empty, or its rows differ in length")
    if any(len(cell) > _MAX_CELL for row in rows for cell in row):
        raise ValueError(f"Failed to parse CSV. Exceeded max field length: {_MAX_CELL}")
    if len({name.lower() for name in rows[0]}) != len(rows[0]):
        raise ValueError("Duplicate field name")
    return rows


def _record(header: list[str], cells: list[str]) -> Row:
    record: Row = {}
    for name, cell in zip(header, cells, strict=True):
        if cell:
            value = None if cell == "#N/A" else cell
            relationship, dot, key = name.partition(".")
            record[relationship] = {key: value} if dot else value
    return record


def _cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
