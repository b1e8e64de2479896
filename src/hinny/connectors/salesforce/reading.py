"""A query's records, page by page, in one shape whether they come through REST or Bulk API 2.0."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import islice
from typing import Any
from urllib.parse import quote_plus

from hinny.connectors.network import patiently
from hinny.connectors.salesforce.api import Api, number
from hinny.connectors.salesforce.errors import Refused
from hinny.connectors.salesforce.jobs import failure, finished, start
from hinny.connectors.salesforce.soql import Outline
from hinny.model.errors import Misconfigured

Row = dict[str, Any]

_MAX_ENCODED_QUERY = 16_000
_BULK_PAGE = 10_000
_CONVERSIONS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("double", "currency", "percent"), number),
    **dict.fromkeys(("int", "long"), lambda cell: int(number(cell))),
    "boolean": lambda cell: cell == "true",
    "datetime": lambda cell: cell.replace("Z", "+0000"),
}


def pages(api: Api, soql: str, *, include_deleted: bool, bulk: bool, patience: float) -> Iterator[list[Row]]:
    operation = "queryAll" if include_deleted else "query"
    (outline := Outline(soql)).check_gives_records()
    if bulk:
        return _bulk_pages(api, operation, soql, outline, patience)
    return _pages(api, first_page(api, operation, soql, patience), patience)


def first_page(api: Api, operation: str, soql: str, patience: float) -> Row:
    encoded = quote_plus(soql, safe=",()'", errors="replace")
    if len(encoded) > _MAX_ENCODED_QUERY:
        raise Refused(
            "REQUEST_TOO_LARGE",
            f"The query takes {len(encoded):,} characters in a URL, and {_MAX_ENCODED_QUERY:,} is the most. "
            "Split its list of values, or pass bulk=True.",
        )
    page: Row = api.get(f"{operation}?q={encoded}", patience)
    return page


def _pages(api: Api, page: Row, patience: float) -> Iterator[list[Row]]:
    while True:
        yield [_plain(api, record, patience) for record in page["records"]]
        if page["done"]:
            return
        page = api.get(page["nextRecordsUrl"], patience)


def _plain(api: Api, record: Row, patience: float) -> Row:
    """A parent becomes a dict, and a subquery the list of all its records."""
    record.pop("attributes", None)
    for name, value in record.items():
        if type(value) is dict:
            if "records" in value and "done" in value:
                record[name] = [row for rows in _pages(api, value, patience) for row in rows]
            else:
                _plain(api, value, patience)
    return record


def _bulk_pages(
    api: Api, operation: str, soql: str, outline: Outline, patience: float
) -> Iterator[list[Row]]:
    # In CSV, only its Id tells a parent whose fields are empty from none.
    paths = [each.split(".") for each in outline.selected if "?" not in each]
    ids = {".".join([*path[:depth], "id"]) for path in paths for depth in range(1, len(path))}
    if added := ids - set(outline.selected):
        soql = outline.rewritten(also_select=", ".join(sorted(added)))
    created = patiently(partial(start, api, "query", operation=operation, query=soql), patience)
    job = finished(api, "query", created, patience)
    if job["state"] != "JobComplete":
        raise Misconfigured(failure(job))
    path, locator = f"jobs/query/{job['id']}/results?maxRecords={_BULK_PAGE}", ""
    while locator != "null":
        page = f"{path}&locator={quote_plus(locator)}" if locator else path
        response = patiently(partial(api.send, "GET", page), patience)
        lines = csv.reader(io.StringIO(response.body.decode(), newline=""), strict=True)
        header = next(lines, [])
        columns = [
            (name.split("."), _CONVERSIONS.get(api.field_type(job["object"], name, patience), str))
            for name in header
        ]
        unasked = [name.split(".") for name in header if name.lower() in added]
        while rows := [_typed(cells, columns, unasked) for cells in islice(lines, 2000)]:
            yield rows
        locator = response.headers.get("Sforce-Locator") or "null"


def _typed(
    cells: list[str], columns: list[tuple[list[str], Callable[[str], Any]]], unasked: list[list[str]]
) -> Row:
    row: Row = {}
    for cell, (path, convert) in zip(cells or [""], columns, strict=True):
        target = row
        for parent in path[:-1]:
            target = target.setdefault(parent, {})
        target[path[-1]] = convert(cell) if cell else None
    _drop_absent_parents(row)
    for *parents, name in unasked:
        (reduce(lambda outer, inner: outer and outer[inner], parents, row) or {}).pop(name, None)
    return row


def _drop_absent_parents(row: Row) -> None:
    for name, parent in row.items():
        if type(parent) is dict:
            _drop_absent_parents(parent)
            if all(each is None for each in parent.values()):
                row[name] = None
