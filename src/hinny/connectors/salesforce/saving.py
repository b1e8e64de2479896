"""Writes records through sObject Collections, and ties each result to its record."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from hinny.connectors.encoding import as_text, encode_json
from hinny.connectors.network import MaybeOutage, blaming_no_record, pauses
from hinny.connectors.salesforce.api import Api, parsed
from hinny.connectors.salesforce.errors import QUOTAS, Outcome, QuotaExhausted, Refused, is_lock, item_error
from hinny.connectors.salesforce.records import key_of, record_of
from hinny.connectors.salesforce.soql import check_name
from hinny.model.errors import BadRecord, Misconfigured, OutcomeUnknown, Unavailable, UsageError

CALL_SIZE = 200
#: Seconds for which rows that are found locked are sent again.
LOCK_PATIENCE = 30.0

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,3})?")
_ANY_NUMBER = (r"[-+]?[\d.]+([eE][-+]?\d+)?", "1234.5")
#: For a type of field: text that Salesforce might read as one, and an example.
_READABLE = {
    **dict.fromkeys(("int", "long", "double", "currency", "percent"), _ANY_NUMBER),
    "date": (r"\d+|\d{4}-\d\d?-\d\d?([TZ+-].*)?", "2026-01-31"),
    "datetime": (r"\d+|\d{4}-\d\d?-\d\d?([TZ+-].*)?", "2026-01-31T09:30:00Z"),
    "boolean": (r"(?i)true|false|[01]", "true"),
}
_UNKNOWN_FIELD = re.compile(r"No such column '(\w+)'")


@dataclasses.dataclass(frozen=True)
class Target:
    operation: str
    #: A delete needs none, unless it is in bulk.
    object: str | None
    key: str | None = None
    bulk: bool = False

    def __post_init__(self) -> None:
        if self.operation not in ("create", "update", "upsert", "delete"):
            raise UsageError(f"The operation is create, update, upsert or delete, not {self.operation!r}.")
        if self.object is not None or self.operation != "delete" or self.bulk:
            check_name(self.object, "an object")
        if self.operation == "upsert":
            check_name(self.key, "an external id field")
        elif self.key is not None:
            raise UsageError("Only an upsert takes key=.")
        if self.bulk and self.operation == "create":
            raise UsageError("Bulk results are tied to records by a key, and a create has none. Use upsert.")

    def check(self, api: Api) -> None:
        if self.bulk and self.operation != "delete" and api.assignment_rules is True:
            raise UsageError(
                "A bulk job runs only a named assignment rule. Give its Id as assignment_rules=."
            )


class Saving:
    """One list of records on its way. After an error, `outcomes` is None for those that are still to send."""

    def __init__(self, api: Api, target: Target, payloads: Sequence[Any]) -> None:
        self.api, self.target = api, target
        self.key = None if target.operation == "create" else target.key or "Id"
        self.outcomes: list[Outcome | None] = [None] * len(payloads)
        self.records: dict[int, Mapping[str, Any]] = {}
        self.keys: dict[int, Any] = {}
        self._bodies: dict[int, bytes] = {}
        self._types: dict[str, str] | None = None
        attributes = {"type": target.object}
        for position, payload in enumerate(payloads):
            try:
                is_id = isinstance(payload, str) and target.operation == "delete"
                record = record_of({"Id": payload} if is_id else payload)
                if self.key:
                    self.keys[position] = key_of(record, self.key)
                if target.operation == "delete":
                    record = {"Id": self.keys[position]}
                self._bodies[position] = encode_json({**record, "attributes": attributes})
                self.records[position] = record
            except BadRecord as error:
                self.outcomes[position] = Outcome(error=error)

    def run(self) -> list[Outcome]:
        for wave in self.waves():
            for start in range(0, len(wave), CALL_SIZE):
                self._save(wave[start : start + CALL_SIZE])
        return [outcome for outcome in self.outcomes if outcome is not None]

    def waves(self) -> list[list[int]]:
        """The records still to send. Salesforce refuses a key twice in a call, so repeats come later."""
        waiting = [position for position in self.records if self.outcomes[position] is None]
        if not self.key:
            return [waiting]
        waves: list[list[int]] = [[]]
        last_wave: dict[Hashable, int] = {}
        for position in waiting:
            identity = self.identity(self.keys[position])
            wave = last_wave[identity] = last_wave.get(identity, -1) + 1
            if wave == len(waves):
                waves.append([])
            waves[wave].append(position)
        return waves

    def identity(self, value: Any) -> Hashable:
        """The same for keys that Salesforce may take as one. Too wide a match only costs a call."""
        text = as_text(value).strip()
        if self.key and self.key.lower() == "id":
            return text[:15]
        return Decimal(text) if _NUMBER.fullmatch(text) else text.casefold()

    def settle(self, position: int, error: Refused) -> None:
        if self.target.operation == "delete" and error.code == "ENTITY_IS_DELETED":
            # So a delete that is made again after a crash ends as the first did.
            self.outcomes[position] = Outcome(self.keys[position])
        else:
            self.outcomes[position] = Outcome(error=error)

    def _save(self, part: list[int]) -> None:
        deadline, waits = time.monotonic() + LOCK_PATIENCE, pauses(0.1, 15)
        while locked := self._isolate(part):
            if time.monotonic() + (wait := next(waits)) > deadline:
                raise Unavailable(f"Rows stay locked. Salesforce answered {next(iter(locked.values()))}")
            time.sleep(wait)
            part = list(locked)

    def _isolate(self, part: list[int]) -> dict[int, Refused]:
        """Settles all of these records but the locked ones. One bad value makes a whole call fail."""
        try:
            return self._send(part) if part else {}
        except Refused as refusal:
            if refusal.code in ("INVALID_TYPE", "INVALID_OPERATION", "INSUFFICIENT_ACCESS"):
                raise Misconfigured(f"Salesforce answered {refusal}") from None
            culprits = self._holders_of_unknown_field(part, refusal) or (part if len(part) == 1 else [])
            for position in culprits:
                self.settle(position, Refused(refusal.code, refusal.message))
            if refusal.code == "JSON_PARSER_ERROR" and not culprits:
                culprits = [position for position in part if self._settle_if_unreadable(position)]
        if culprits:
            return self._isolate([position for position in part if self.outcomes[position] is None])
        half = len(part) // 2
        return {**self._isolate(part[:half]), **self._isolate(part[half:])}

    def _settle_if_unreadable(self, position: int) -> bool:
        """A whole column in the wrong spelling would cost two calls for each record to find by halving."""
        if self._types is None:
            with blaming_no_record():
                fields = self.api.describe(self.target.object)["fields"] if self.target.object else []
            self._types = {field["name"].lower(): field["type"] for field in fields}
        for name, value in self.records[position].items():
            kind = self._types.get(str(name).lower())
            if kind in _READABLE and isinstance(value, str):
                pattern, example = _READABLE[kind]
                if not re.fullmatch(pattern, value.strip()):
                    message = (
                        f"{name} is of the type {kind}, so it takes a value like {example}, not {value!r}."
                    )
                    self.settle(position, Refused("JSON_PARSER_ERROR", message, [name]))
                    return True
        return False

    def _holders_of_unknown_field(self, part: list[int], refusal: Refused) -> list[int]:
        unknown = _UNKNOWN_FIELD.search(refusal.message)
        if not unknown:
            return []
        name = unknown[1].lower()
        holders = {at for at, record in self.records.items() if name in map(str.lower, map(str, record))}
        if len(holders) == len(self.records):
            raise Misconfigured(
                f"{self.target.object} has no field {unknown[1]} that this user may write. "
                "Leave it out of the records, or add it in Salesforce."
            )
        return [position for position in part if position in holders]

    def _send(self, part: list[int]) -> dict[int, Refused]:
        creating = self.target.operation == "create"
        if creating:
            self.api.check_reachable()
        try:
            results = self._call(part)
        except Unavailable as outage:
            if not (creating and outage.maybe_sent):
                raise
            for position in part:
                unknown = OutcomeUnknown(f"The record may or may not have been created. {outage}")
                self.outcomes[position] = Outcome(error=unknown)
            return {}
        locked, quota = {}, None
        for position, result in zip(part, results, strict=True):
            if result["success"]:
                self.outcomes[position] = Outcome(result["id"], result.get("created", creating))
            elif is_lock(error := item_error(result.get("errors") or [])):
                locked[position] = error
            elif error.code in QUOTAS:
                quota = error
            else:
                self.settle(position, error)
        if quota:
            raise QuotaExhausted(f"The org's quota is used up. Salesforce answered {quota}")
        return locked

    def _call(self, part: list[int]) -> list[dict[str, Any]]:
        target, path = self.target, "composite/sobjects"
        if target.operation == "delete":
            ids = ",".join(self.keys[position] for position in part)
            response = self.api.send("DELETE", f"{path}?allOrNone=false&ids={ids}")
        else:
            body = b'{"allOrNone":false,"records":[%b]}' % b",".join(self._bodies[at] for at in part)
            path += f"/{target.object}/{target.key}" if target.key else ""
            try:
                response = self.api.send("POST" if target.operation == "create" else "PATCH", path, body)
            except Misconfigured as error:
                if "NOT_FOUND" not in str(error):
                    raise
                raise Misconfigured(f"{error} ({target.operation} of {target.object}).") from None
        results = parsed(response)
        if not isinstance(results, list) or len(results) != len(part):
            raise MaybeOutage(
                f"{response.summary()}, which is not a result for each record.", maybe_sent=True
            )
        return results
