"""Sinks. Each puts the Id of a saved record in `record.vars[step_name]`."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any

from hinny.connectors.salesforce.client import Client
from hinny.connectors.salesforce.errors import Outcome, Refused
from hinny.connectors.salesforce.ingest import ingest
from hinny.connectors.salesforce.records import key_of, record_of
from hinny.connectors.salesforce.saving import CALL_SIZE, Saving, Target
from hinny.model.call import current_group
from hinny.model.errors import HinnyError, OutcomeUnknown, Unavailable, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext

_BULK_GROUP = 10_000


def create(org: Client, object: str) -> Sink:
    """At most once: a record whose call may or may not have arrived fails as `OutcomeUnknown`."""
    return _Saver(org, Target("create", object))


def update(org: Client, object: str, *, bulk: bool = False) -> Sink:
    """Each payload has the `Id`, and the fields to change."""
    return _Saver(org, Target("update", object, None, bulk))


def upsert(org: Client, object: str, *, key: str, bulk: bool = False) -> Sink:
    """Creates or updates by the external id field `key`, so it is safe to replay."""
    return _Saver(org, Target("upsert", object, key, bulk))


def delete(org: Client, object: str | None = None, *, bulk: bool = False) -> Sink:
    """Each payload is an Id, or has one. Only a bulk delete needs the object."""
    return _Saver(org, Target("delete", object, None, bulk))


class _Saver(Sink):
    def __init__(self, org: Client, target: Target, notes: MutableMapping[str, Any] | None = None) -> None:
        if not isinstance(org, Client):
            raise UsageError(f"salesforce.{target.operation} takes a salesforce.Client first.")
        target.check(org.api)
        self._org, self._target, self._notes = org, target, {} if notes is None else notes
        self.name = target.operation
        self.size = _BULK_GROUP if target.bulk else CALL_SIZE
        self.at_most_once = target.operation == "create"
        self.target = f"{target.object or 'records'} in {org.api.login.origin}"
        if target.operation in ("upsert", "update"):
            self.keys_of = self._keys_of

    def __repr__(self) -> str:
        return f"<salesforce.{self.name} {self._target.object or ''}>"

    def _keys_of(self, payload: Any) -> list[Sequence[Any]]:
        """An Id has a short and a long form."""
        value = key_of(record_of(payload), name := self._target.key or "Id")
        return [[value[:15] if name.lower() == "id" else value]]

    def open(self, context: SinkContext) -> Sink:
        return _Saver(self._org, self._target, context.notes)

    def probe(self) -> str:
        return self._org.probe(self._target.object, self._target.key)

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any]:
        group = current_group()
        label = group.id if group else ""
        saving = Saving(self._org.api, self._target, payloads)
        if self._target.bulk:
            ingest(saving, self._notes, label)
        outcomes = self._create(saving, label) if self.at_most_once else saving.run()
        return [outcome.error or outcome.id for outcome in outcomes]

    def _create(self, saving: Saving, label: str) -> list[Outcome]:
        """A group can take several calls. What an outage finds settled is noted, and is not sent again."""
        for position, id, code, message in self._notes.get(label) or ():
            error = None if id else Refused(code, message) if code else OutcomeUnknown(message)
            saving.outcomes[position] = Outcome(id, bool(id), error)
        try:
            outcomes = saving.run()
        except HinnyError as failure:
            settled = [_note(at, each) for at in saving.records if (each := saving.outcomes[at])]
            if settled and label:
                self._notes[label] = settled
            elif settled and isinstance(failure, Unavailable):
                failure.maybe_sent = True
            raise
        self._notes.pop(label, None)
        return outcomes


def _note(position: int, outcome: Outcome) -> list[Any]:
    if isinstance(outcome.error, Refused):
        return [position, None, outcome.error.code, outcome.error.message]
    return [position, outcome.id, None, str(outcome.error or "")]
