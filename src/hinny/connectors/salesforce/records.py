"""A payload as the fields that Salesforce takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hinny.connectors.salesforce.errors import Refused
from hinny.model.errors import BadRecord
from hinny.model.values import fields_of

ID = re.compile(r"[a-zA-Z0-9]{15}([a-zA-Z0-9]{3})?")


def record_of(payload: Any) -> dict[str, Any]:
    """Blank text becomes null, which is how Salesforce stores it, and all that a date field takes for it."""
    if (fields := fields_of(payload)) is None:
        raise BadRecord(f"A record for Salesforce is a dict of its fields, not a {type(payload).__name__}.")
    # A model's None clears a field only where it was given, and is not just the default.
    given = getattr(payload, "model_fields_set", fields)
    record: dict[str, Any] = {}
    for name, value in fields.items():
        if value is None and name not in given:
            continue
        if isinstance(name, str) and "." in name:
            name, _, key = name.partition(".")
            value = {**(fields_of(record.get(name)) or {}), key: value}
        if isinstance(value, str):
            value = value if value.strip() else None
        elif name != "attributes" and not isinstance(value, int | float | None) and fields_of(value):
            name, value = _lookup(name, record_of(value))
        if name not in record or value is not None:
            record[name] = value
    return record


def _lookup(relationship: str, parent: dict[str, Any]) -> tuple[str, Any]:
    """A lookup by an empty key is cleared, through the field that holds the parent's Id."""
    if any(value is not None for name, value in parent.items() if name != "attributes"):
        return relationship, parent
    return f"{relationship[:-1]}c" if relationship.lower().endswith("__r") else f"{relationship}Id", None


def key_of(record: Mapping[str, Any], key: str) -> Any:
    value = record.get(key)
    if value is None:
        value = next((each for name, each in record.items() if str(name).lower() == key.lower()), None)
    if value is None:
        raise Refused("MISSING_ARGUMENT", f"The record has no value for {key}.", [key])
    if key.lower() == "id" and not (isinstance(value, str) and ID.fullmatch(value)):
        raise Refused("MALFORMED_ID", f"{value!r} is not a Salesforce Id.", ["Id"])
    return value
