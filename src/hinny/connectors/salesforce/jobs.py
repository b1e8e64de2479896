"""The life of a Bulk API 2.0 job."""

from __future__ import annotations

import csv
import io
import time
from typing import Any

from hinny.connectors.encoding import encode_json
from hinny.connectors.salesforce.api import Api, parsed
from hinny.model.errors import Unavailable

Job = dict[str, Any]

_ENDED = ("JobComplete", "Failed", "Aborted")
_LONGEST_PAUSE = 10.0


def start(api: Api, kind: str, **settings: str) -> Job:
    body = {**settings, "contentType": "CSV", "lineEnding": "LF", "columnDelimiter": "COMMA"}
    try:
        job: Job = parsed(api.send("POST", f"jobs/{kind}", encode_json(body)))
    except Unavailable as outage:
        # A job whose id never arrived gets no data, so it changes nothing.
        outage.maybe_sent = False
        raise
    return job


def set_state(api: Api, job: Job, state: str) -> Job:
    changed: Job = parsed(api.send("PATCH", f"jobs/ingest/{job['id']}", encode_json({"state": state})))
    return changed


def finished(api: Api, kind: str, job: Job, patience: float) -> Job:
    pause = 0.05
    while job["state"] not in _ENDED:
        time.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
        job = api.get(f"jobs/{kind}/{job['id']}", patience)
    return job


def failure(job: Job) -> str:
    reason = job.get("errorMessage") or "no reason was given"
    return f"The bulk job {job['id']} ended as {job['state']}: {reason}"


def results(api: Api, job: Job, name: str) -> csv.DictReader[str]:
    body = api.send("GET", f"jobs/ingest/{job['id']}/{name}").body
    return csv.DictReader(io.StringIO(body.decode(), newline=""))
