"""The REST resources: queries, sObject Collections, and single records."""

from __future__ import annotations

import secrets
from itertools import groupby
from typing import Any

from hinny.testing.salesforce.org import Org, Row, Table
from hinny.testing.salesforce.soql import Query, parse
from hinny.testing.salesforce.wire import ApiError, Reply, Request, json_reply, not_found, refuse_unknown

_MAX_RECORDS = 200
_MAX_CURSORS = 1000


class Rest:
    def __init__(self, org: Org) -> None:
        self.org = org
        self.page_size = 2000
        self._cursors: dict[str, tuple[Query, list[Row]]] = {}

    def query(self, request: Request, base: str, resource: str, locator: str | None = None) -> Reply:
        if locator:
            cursor, _, start = locator.partition("-")
            if cursor not in self._cursors or not start.isdigit():
                raise ApiError("INVALID_QUERY_LOCATOR", "invalid query locator")
            return json_reply(self._page(*self._cursors[cursor], base, cursor, int(start)))
        if not request.query.get("q"):
            raise ApiError("MALFORMED_QUERY", "A query string has to be specified")
        query = parse(self.org, request.query["q"])
        rows = query.rows(deleted=resource == "queryAll")
        if query.counted:
            count = sum(query.value(row, query.counted) is not None for row in rows)
            record = {"attributes": {"type": "AggregateResult"}, query.alias: count}
            return json_reply({"totalSize": 1, "done": True, "records": [record]})
        if query.counts:
            return json_reply({"totalSize": len(rows), "done": True, "records": []})
        return json_reply(self._page(query, rows, base))

    def _page(self, query: Query, rows: list[Row], base: str, cursor: str = "", start: int = 0) -> Row:
        end, records = start + self.page_size, []
        # A query is no snapshot: which rows it has is fixed, but each page has their values of the moment.
        for row in (query.table.rows[each["Id"]] for each in rows[start:end]):
            records.append(query.render(row, base))
            for name, (child, lookup) in query.children.items():
                children = child.rows(under=(lookup, row["Id"]))
                records[-1][name] = self._page(child, children, base) if children else None
        page: Row = {"totalSize": len(rows), "done": end >= len(rows)}
        if end < len(rows):
            cursor = cursor or f"01g{secrets.token_hex(8)[:15]}"
            self._cursors[cursor] = (query, rows)
            if len(self._cursors) > _MAX_CURSORS:
                del self._cursors[next(iter(self._cursors))]
            page["nextRecordsUrl"] = f"{base}/query/{cursor}-{end}"
        return {**page, "records": records}

    def save_collection(self, request: Request, base: str, name: str | None = None, key: str = "Id") -> Reply:
        operation = "upsert" if name else "insert" if request.method == "POST" else "update"
        table = self._table(name) if name else None
        key = self._key(table, key) if table else key
        body = request.json()
        refuse_unknown(body, "allOrNone", "records")
        records, all_or_none = body.get("records"), body.get("allOrNone", False)
        if not isinstance(records, list) or not isinstance(all_or_none, bool):
            raise ApiError("JSON_PARSER_ERROR", "records must be an array, and allOrNone a boolean")
        _check_count(records)
        items = [self._item(record) for record in records]
        if table and any(each is not table for each, _ in items):
            raise ApiError("INVALID_TYPE", f"All the records of an upsert must be of type {table.name}")
        if len(list(groupby(each for each, _ in items))) > 10:
            raise ApiError("INVALID_OPERATION", "Cannot have more than 10 chunks in a single operation.")
        return json_reply(
            self.org.save_all(operation, items, key=key, all_or_none=all_or_none, assign=request.assigns)
        )

    def delete_collection(self, request: Request, base: str) -> Reply:
        if not request.query.get("ids"):
            raise ApiError("INVALID_INPUT", "The ids parameter is required")
        ids = request.query["ids"].split(",")
        _check_count(ids)
        items = [(table := self.org.table_of(id), self.org.parse(table, {"Id": id})) for id in ids]
        all_or_none = request.query.get("allOrNone", "").lower() == "true"
        return json_reply(self.org.save_all("delete", items, all_or_none=all_or_none))

    def describe(self, request: Request, base: str, name: str) -> Reply:
        table = self._table(name)
        fields = [field.describe() for field in table.fields.values()]
        return json_reply({"name": table.name, "keyPrefix": table.prefix, "fields": fields})

    def create_one(self, request: Request, base: str, name: str) -> Reply:
        table = self._table(name)
        return self._save_one(request, "insert", table, self.org.parse(table, request.json()), "Id")

    def one(self, request: Request, base: str, name: str, key: str | None, value: str) -> Reply:
        table = self._table(name)
        field = self._key(table, key or "Id")
        named = self.org.parse(table, {field: value})
        ids = table.matching(field, named[field])
        if len(ids) > 1:
            return json_reply([f"{base}/sobjects/{table.name}/{id}" for id in ids], 300)
        if request.method == "PATCH" and (ids or key):
            values = self.org.parse(table, request.json())
            if field in values:
                raise ApiError(
                    "INVALID_FIELD", f"The {field} field should not be specified in the sobject data."
                )
            return self._save_one(request, "upsert" if key else "update", table, {**values, **named}, field)
        if not ids:
            raise not_found()
        if request.method == "DELETE":
            return self._save_one(request, "delete", table, {"Id": ids[0]}, "Id")
        attributes = {"type": table.name, "url": f"{base}/sobjects/{table.name}/{ids[0]}"}
        return json_reply({"attributes": attributes, **table.shown(table.rows[ids[0]])})

    def _save_one(self, request: Request, operation: str, table: Table, values: Row, key: str) -> Reply:
        (result,) = self.org.save_all(operation, [(table, values)], key=key, assign=request.assigns)
        if not result["success"]:
            (error,) = result["errors"]
            return json_reply([{"errorCode": error.pop("statusCode"), **error}], 400)
        if operation in ("update", "delete"):
            return Reply(204)
        return json_reply(result, 201 if result.get("created", True) else 200)

    def _item(self, record: Any) -> tuple[Table, Row]:
        attributes = record.get("attributes") if isinstance(record, dict) else None
        if not isinstance(attributes, dict) or "type" not in attributes:
            raise ApiError("INVALID_TYPE", "Each record needs attributes with a type")
        table = self.org.table(attributes["type"])
        return table, self.org.parse(table, record)

    def _table(self, name: str) -> Table:
        if name.lower() not in self.org.tables:
            raise not_found()
        return self.org.table(name)

    def _key(self, table: Table, name: str) -> str:
        field = table.fields.get(name.lower())
        if field is None or not table.is_key(field):
            message = f"Provided external ID field does not exist or is not accessible: {name}"
            raise ApiError("NOT_FOUND", message, 404)
        return field.name


def _check_count(records: list[Any]) -> None:
    if len(records) > _MAX_RECORDS:
        raise ApiError(
            "EXCEEDED_ID_LIMIT", "record limit reached. cannot submit more than 200 records into this call"
        )
