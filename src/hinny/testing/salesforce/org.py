"""The records of the org, in memory, and the rules for changing them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from hinny.testing.salesforce.schema import ID, STANDARD, SYSTEM_FIELDS, Field, as_json, long_id
from hinny.testing.salesforce.wire import ApiError, RowError

Row = dict[str, Any]


class Table:
    def __init__(self, name: str, prefix: str) -> None:
        self.name, self.prefix = name, prefix
        self.fields: dict[str, Field] = {}
        self.relationships: dict[str, Field] = {}
        self.required: list[str] = []
        self.defaults: Row = {}
        self.rows: dict[str, Row] = {}
        #: For each field that an upsert can match on, the ids of the live rows by their value.
        self.indexes: dict[str, dict[Any, tuple[str, ...]]] = {}
        self.rules: list[Callable[[Row], str | None]] = []
        #: The values that the assignment rule sets.
        self.assignment: Row = {}
        self.serial = 0

    def add_field(self, name: str, field: Field) -> None:
        field = self.fields[name.lower()] = replace(field, name=name)
        if field.relationship:
            self.relationships[field.relationship.lower()] = field
        self.required = [each.name for each in self.fields.values() if each.required]
        if field.default is not None or field.type == "boolean":
            self.defaults[name] = field.parse(field.default)
        if field.external_id or field.unique or name == "Email":
            self.indexes = {each: {} for each in (*self.indexes, name)}
            for row in self.rows.values():
                self._index(row, add=True)

    def field(self, name: str) -> Field:
        if field := self.fields.get(name.lower()):
            return field
        raise ApiError("INVALID_FIELD", f"No such column '{name}' on sobject of type {self.name}")

    def is_key(self, field: Field) -> bool:
        return field.external_id or field.name in ("Id", "Email")

    def matching(self, name: str, value: Any) -> tuple[str, ...]:
        if name == "Id":
            return (value,) if value in self.rows and not self.rows[value]["IsDeleted"] else ()
        return self.indexes[name].get(folded(value), ())

    def put(self, id: str, row: Row | None) -> None:
        if old := self.rows.get(id):
            self._index(old, add=False)
        if row is None:
            del self.rows[id]
        else:
            self.rows[id] = row
            self._index(row, add=True)

    def _index(self, row: Row, *, add: bool) -> None:
        for name, index in self.indexes.items():
            if (value := folded(row.get(name))) is not None and not row["IsDeleted"]:
                ids = index.get(value, ())
                index[value] = (*ids, row["Id"]) if add else tuple(id for id in ids if id != row["Id"])

    def shown(self, row: Row) -> Row:
        return {field.name: as_json(row.get(field.name)) for field in self.fields.values()}


def as_is(value: Any) -> Any:
    return value


def folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class Org:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.clock: Callable[[], datetime] = lambda: datetime.now(UTC)
        #: How many of the next rows to be written are found locked.
        self.locks = 0
        self._undo: list[tuple[Table, str, Row | None]] = []
        self._now = self.clock()
        for name, (prefix, fields) in STANDARD.items():
            self.define(name, fields, prefix)

    def define(self, name: str, fields: Mapping[str, Field], prefix: str | None = None) -> None:
        if name.lower() not in self.tables:
            self.tables[name.lower()] = Table(name, prefix or f"a{len(self.tables):02x}")
            fields = {**SYSTEM_FIELDS, "Name": Field(length=80), **fields}
            if name == "Case":
                del fields["Name"]
        for field_name, field in fields.items():
            self.tables[name.lower()].add_field(field_name, field)

    def table(self, name: object) -> Table:
        if table := self.tables.get(str(name).lower()):
            return table
        raise ApiError("INVALID_TYPE", f"sObject type '{name}' is not supported.")

    def parse(self, table: Table, record: Mapping[str, Any]) -> Row:
        """The record under its fields' own names. A lookup by external id becomes a (field, value) pair."""
        values: Row = {}
        for name, value in record.items():
            if name == "attributes":
                continue
            if (field := table.relationships.get(name.lower())) and isinstance(value, dict):
                parent = self.table(field.to)
                named = list(self.parse(parent, value).items())
                if len(named) != 1 or not parent.is_key(parent.field(named[0][0])):
                    raise ApiError("INVALID_FIELD", f"{name} must name exactly one external id field")
                parsed: Any = named[0]
            else:
                field = table.field(name)
                parsed = field.parse(value)
            if field.name in values:
                raise ApiError("JSON_PARSER_ERROR", f"Duplicate field: {field.name}")
            values[field.name] = parsed
        return values

    def save_all(
        self,
        operation: str,
        items: list[tuple[Table, Row]],
        *,
        key: str = "Id",
        all_or_none: bool = False,
        seeding: bool = False,
        assign: bool = False,
    ) -> list[Row]:
        """One transaction. Returns a result for each item, in order."""
        self._undo, self._now = [], self.clock().astimezone(UTC).replace(microsecond=0)
        same = as_is if key == "Id" else folded
        repeats = Counter(same(values.get(key)) for _, values in items)
        if operation == "update" and (twice := [id for id, count in repeats.items() if id and count > 1]):
            raise ApiError("INVALID_ID_FIELD", f"Duplicate id in list: {twice[0]}")
        results: list[Row] = []
        for table, values in items:
            try:
                if operation == "upsert" and values.get(key) is not None and repeats[same(values[key])] > 1:
                    raise RowError("DUPLICATE_VALUE", f"Duplicate external id specified: {values[key]}", key)
                assigned = table.assignment if assign else {}
                results.append(self._save(operation, table, values | assigned, key, seeding))
            except RowError as error:
                results.append(error.result())
        if all_or_none and not all(result["success"] for result in results):
            for table, id, row in reversed(self._undo):
                table.put(id, row)
            message = (
                "Record rolled back because not all records were valid and the request was using AllOrNone"
            )
            undone = RowError("ALL_OR_NONE_OPERATION_ROLLED_BACK", message).result()
            return [undone if result["success"] else result for result in results]
        return results

    def table_of(self, id: str) -> Table:
        """The object that an id is of. For a foreign id any will do, since none has the row."""
        return next(
            (each for each in self.tables.values() if id.startswith(each.prefix)), self.table("Account")
        )

    def _save(self, operation: str, table: Table, values: Row, key: str, seeding: bool) -> Row:
        id = values.pop("Id", None)
        if id is not None and (operation == "insert" or key != "Id"):
            raise RowError(
                "INVALID_FIELD_FOR_INSERT_UPDATE", f"cannot specify Id in an {operation} call", "Id"
            )
        if operation == "upsert" and key != "Id":
            id = self._match(table, key, values.get(key))
        elif id is None and operation in ("update", "delete"):
            raise RowError("MISSING_ARGUMENT", f"Id not specified in an {operation} call")
        old = self._existing(table, id) if id is not None else None
        if self.locks > 0 and not seeding:
            self.locks -= 1
            raise RowError("UNABLE_TO_LOCK_ROW", "unable to obtain exclusive access to this record")
        changes = {"IsDeleted": True} if operation == "delete" else self._checked(table, values, seeding)
        stamp = changes.get("LastModifiedDate", self._now)
        row = dict(old) if old else {**table.defaults, "CreatedDate": stamp}
        row.update({"LastModifiedDate": stamp, "SystemModstamp": stamp}, **changes)
        if operation != "delete":
            self._validate(table, row)
        if old is None:
            table.serial += 1
            row["Id"] = long_id(f"{table.prefix}Hn0{table.serial:09d}")
            if table.name == "Case":
                row["CaseNumber"] = f"{table.serial + 1000:08d}"
        if table.name in ("Contact", "Lead"):
            row["Name"] = f"{row['FirstName']} {row['LastName']}" if row.get("FirstName") else row["LastName"]
        self._undo.append((table, row["Id"], old))
        table.put(row["Id"], row)
        created = {"created": old is None} if operation == "upsert" else {}
        return {"id": row["Id"], "success": True, "errors": [], **created}

    def _match(self, table: Table, key: str, value: Any) -> str | None:
        if value is None:
            raise RowError("MISSING_ARGUMENT", f"{key} not specified")
        ids = table.matching(key, value)
        if len(ids) > 1:
            message = f"{key}: more than one record found for external id field: [{', '.join(ids)}]"
            raise RowError("DUPLICATE_EXTERNAL_ID", message, key)
        return ids[0] if ids else None

    def _existing(self, table: Table, id: str) -> Row:
        if not ID.fullmatch(id) or not id.startswith(table.prefix):
            raise RowError("MALFORMED_ID", f"malformed id {id}", "Id")
        if id not in table.rows:
            raise RowError("INVALID_CROSS_REFERENCE_KEY", "invalid cross reference id")
        if table.rows[id]["IsDeleted"]:
            raise RowError("ENTITY_IS_DELETED", "entity is deleted")
        return table.rows[id]

    def _checked(self, table: Table, values: Row, seeding: bool) -> Row:
        for name, value in values.items():
            field = table.fields[name.lower()]
            if field.read_only and not seeding:
                raise RowError(
                    "INVALID_FIELD_FOR_INSERT_UPDATE", f"Unable to create/update fields: {name}.", name
                )
            field.check(value)
            if isinstance(value, tuple):
                parent = self.table(field.to)
                values[name] = value[1] and self._match(parent, *value)
                if value[1] and not values[name]:
                    message = f"Foreign key external ID: {value[1]} not found for field {value[0]}"
                    raise RowError("INVALID_FIELD", f"{message} in entity {parent.name}")
            elif field.to and value and not self.table(field.to).matching("Id", value):
                raise RowError("INVALID_CROSS_REFERENCE_KEY", "invalid cross reference id", name)
        return values

    def _validate(self, table: Table, row: Row) -> None:
        if missing := [name for name in table.required if row.get(name) is None]:
            message = f"Required fields are missing: [{', '.join(missing)}]"
            raise RowError("REQUIRED_FIELD_MISSING", message, *missing)
        for name in table.indexes:
            if table.field(name).unique and set(table.matching(name, row.get(name))) - {row.get("Id")}:
                raise RowError(
                    "DUPLICATE_VALUE", f"duplicate value found: {name} duplicates another record's"
                )
        for rule in table.rules:
            if complaint := rule(table.shown(row)):
                raise RowError("FIELD_CUSTOM_VALIDATION_EXCEPTION", complaint)

    def seed(self, operation: str, name: str, records: Iterable[Mapping[str, Any]]) -> list[str]:
        table = self.table(name)
        items = [(table, self.parse(table, {k: _sent(v) for k, v in each.items()})) for each in records]
        results = self.save_all(operation, items, seeding=True)
        for result in results:
            if not result["success"]:
                raise ValueError(f"{name} was refused: {result['errors'][0]['message']}")
        return [result["id"] for result in results]


def _sent(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else None if value == "" else value
