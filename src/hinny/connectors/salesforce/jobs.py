"""The life of a Bulk API 2.0 job."""

from __future__ import annotations

import csv
import io
import time
from typing import Any

from hinny.connectors.encoding import encode_json
from hinny.connectors.network import blaming_no_record, pauses
from hinny.connectors.salesforce.api import Api, parsed

Job = dict[str, Any]

_ENDED = ("JobComplete", "Failed", "Aborted")

# The csv module has one limit for the whole process, and by default a long text field exceeds it.
csv.field_size_limit(max(csv.field_size_limit(), 2**28))


def start(api: Api, kind: str, **settings: str) -> Job:
    body = {**settings, "contentType": "CSV", "lineEnding": "LF", "columnDelimiter": "COMMA"}
    # A job whose id never arrived gets no data, so it changes nothing.
    with blaming_no_record():
        job: Job = parsed(api.send("POST", f"jobs/{kind}", encode_json(body)))
    return job


def set_state(api: Api, job: Job, state: str) -> Job:
    changed: Job = parsed(api.send("PATCH", f"jobs/ingest/{job['id']}", encode_json({"state": state})))
    return changed


def finished(api: Api, kind: str, job: Job, patience: float) -> Job:
    waits = pauses(0.05, 10)
    while job["state"] not in _ENDED:
        time.sleep(next(waits))
        job = api.get(f"jobs/{kind}/{job['id']}", patience)
    return job


def failure(job: Job) -> str:
    reason = job.get("errorMessage") or "no reason was given"
    return f"The bulk job {job['id']} ended as {job['state']}: {reason}"


def results(api: Api, job: Job, name: str) -> csv.DictReader[str]:
    body = api.send("GET", f"jobs/ingest/{job['id']}/{name}").body
    return csv.DictReader(io.StringIO(body.decode(), newline=""))
