"""What the console's buttons and forms do."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from hinny import engine
from hinny.formats.json_cursor import loads
from hinny.formats.values import as_text
from hinny.model.errors import UsageError
from hinny.model.result import Status
from hinny.operations import Home, InstanceLog, dismissing, export, launches, notices, records
from hinny.operations.instances import Standing
from hinny.operations.launches import Order


class Cell(NamedTuple):
    """One field of the form that mends a record."""

    name: str
    text: str

    @property
    def was(self) -> str:
        """Comes back with the form, so that only what was changed in it is applied."""
        return json.dumps(self)


def cells_of(file: InstanceLog, number: int) -> list[Cell]:
    """A failed record's fields, as a download has them."""
    with io.BytesIO() as stream:
        export.write(file, records.Query(status="failed", start=number), stream, "jsonl", 1)
        row = loads(stream.getvalue().decode() or "{}")
    names = [name for name in row if name == export.RAW or name not in export.OURS]
    cells = [
        Cell(export.field_of(name) if name != export.RAW else name, as_text(row[name])) for name in names
    ]
    return cells if row.get(export.RECORD) == number else []


def _changes(form: FormData) -> dict[str, str]:
    def typed(text: str) -> str:
        # What a browser makes of line breaks and NUL is no change.
        return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")

    try:
        cells = zip(
            (Cell(*json.loads(str(it))) for it in form.getlist("was")), form.getlist("text"), strict=True
        )
        return {cell.name: typed(str(text)) for cell, text in cells if typed(str(text)) != typed(cell.text)}
    except (ValueError, TypeError):
        raise UsageError("The form is not the one that the record's page gave.") from None


def _order(
    now: Standing, action: str, options: Mapping[str, Any], form: FormData, record: int | None
) -> Order:
    def is_set(name: str) -> bool:
        return str(options.get(name, "")).lower() in ("1", "on", "true", "yes")

    upload, name = form.get("file"), None
    if upload is not None:
        given = re.split(r"[/\\]", getattr(upload, "filename", None) or "")[-1]
        if not (name := re.sub(r"[^\w. -]", "_", given)[-100:].strip(". ")):
            raise UsageError("Choose the mended file.")
    return Order(
        instance=now.instance.number,
        action=action,
        from_start=is_set("from_start"),
        unknown=is_set("include_unknown"),
        record=record,
        changes=_changes(form) if record else {},
        upload=name,
        exact=is_set("exact"),
        encoding=str(options.get("encoding", "")).strip() or None,
    )


def act(
    home: Home, now: Standing, action: str, query: Mapping[str, str], form: FormData, record: int | None
) -> None:
    """Raises `launches.Repeated` for what has just been done, as at the second click of a double click."""
    instance = now.instance
    if action in ("retry", "resume"):
        order = _order(now, action, {**query, **form}, form if action == "retry" else FormData(), record)
        may = now.can_resume if action == "resume" else now.can_retry or (order.from_start and now.can_resume)
        if not (may or any(each.is_running for each in launches.of_instance(home, instance))):
            status = now.status.replace("_", " ")
            raise UsageError(f"There is nothing to {action} now: the status of {instance.id} is {status}.")
        upload = form.get("file")
        launches.start(home, instance, order, upload.file if isinstance(upload, UploadFile) else None)
        return
    if action == "dismiss":
        dismissing.dismiss_instance(home, instance)
    elif action == "cancel" and now.result.status == Status.CANCELLED:
        raise launches.Repeated(f"{instance.id} has already been cancelled.")
    elif action in ("stop", "cancel"):
        (engine.stop if action == "stop" else engine.cancel)(home, instance)
    else:
        raise HTTPException(404)
    send_notices(home, instance.job)


def send_notices(home: Home, job: str) -> None:
    """From a process of its own, since the console imports no job."""
    if notices.are_due(home, job):
        launches.spawn(home, ["-m", "hinny", "status", "--notify", "--", job])
