"""Receipts: a row written in the same transaction as a group, by which a repeat of that group is known."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any
from uuid import UUID

from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.creating import create_table, definition
from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import ExactFloat, Interval, JsonNull, JsonString, SessionTime
from hinny.connectors.sql.tables import Kind
from hinny.model.call import Group, current_call
from hinny.model.errors import Misconfigured, Skip

RECEIPTS = "hinny_receipts"
_TICK = timedelta(microseconds=1)
# Not pickle: what is read back from a shared database must not be able to run code. Subclasses come first.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$hinny.refused": (Refused, lambda error: [str(error), error.code], lambda saved: Refused(*saved)),
    "$hinny.skip": (Skip, str, Skip),
    "$hinny.json-string": (JsonString, str, JsonString),
    "$hinny.json-null": (JsonNull, lambda null: None, JsonNull),
    "$hinny.float": (ExactFloat, str, ExactFloat),
    "$hinny.interval": (
        Interval,
        lambda it: [it // _TICK, str(it)],
        lambda it: Interval.of(it[0] * _TICK, it[1]),
    ),
    "$hinny.session-time": (
        SessionTime,
        lambda at: [at.isoformat(), _tag(at.instant)],
        lambda at: SessionTime.of(datetime.fromisoformat(at[0]), at[1]),
    ),
    "$hinny.decimal": (Decimal, str, Decimal),
    "$hinny.datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$hinny.date": (date, date.isoformat, date.fromisoformat),
    "$hinny.time": (time_of_day, time_of_day.isoformat, time_of_day.fromisoformat),
    "$hinny.span": (timedelta, lambda span: span // _TICK, lambda ticks: ticks * _TICK),
    "$hinny.uuid": (UUID, str, UUID),
    "$hinny.bytes": (bytes, bytes.hex, bytes.fromhex),
}


def _tag(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple):
        return list(map(_tag, value))
    if isinstance(value, dict):
        return {key: _tag(each) for key, each in value.items()}
    tags = ({tag: save(value)} for tag, (kind, save, _) in _TAGGED.items() if isinstance(value, kind))
    return next(tags, value)


def _untag(saved: dict[str, Any]) -> Any:
    tag = next(iter(saved), "")
    return _TAGGED[tag][2](saved[tag]) if len(saved) == 1 and tag in _TAGGED else saved


def encode_outcome(outcome: Any) -> str:
    return json.dumps(_tag(outcome), default=str)


def find_outcome(connection: Connection, receipt_id: str) -> list[Any]:
    """The outcome that was noted, in a list that is empty if there is no such receipt."""
    rows = connection.rows(
        f"SELECT outcome FROM {RECEIPTS} WHERE id = {connection.placeholder(0)}", (receipt_id,)
    )
    return [json.loads(outcome or "null", object_hook=_untag) for (outcome,) in rows]


def note_outcome(connection: Connection, receipt_id: str, encoded: str) -> None:
    first, second = connection.placeholder(0), connection.placeholder(1)
    connection.run(f"UPDATE {RECEIPTS} SET outcome = {first} WHERE id = {second}", (encoded, receipt_id))


def _types(connection: Connection) -> dict[str, str]:
    short = dict.fromkeys(("id", "job", "instance_id", "written_at"), connection.key_type)
    return {**short, "outcome": connection.types[Kind.TEXT]}


def prepare_receipts(connection: Connection) -> None:
    if not connection.has_receipts:
        advice = (
            " It keeps a group from being written twice. To go without it, and risk a repeated group after a "
            "crash, pass receipts=False."
        )
        create_table(connection, RECEIPTS, _types(connection), ["id"], advice)
        connection.has_receipts = True


def unusable_receipts(connection: Connection, error: Exception) -> Misconfigured:
    return Misconfigured(
        f"The table {RECEIPTS} in {connection.address} refuses a receipt: {connection.explain(error)}. "
        f"It should be: {definition(connection, RECEIPTS, _types(connection), ['id'])}"
    )


@dataclass(slots=True)
class Receipt:
    id: str
    job: str
    instance_id: str
    #: The id and outcome of a second row, which holds what the group read before this write.
    reads: tuple[str, str] | None = None

    @classmethod
    def next(cls, group: Group | None = None) -> Receipt | None:
        """The receipt for the next write of this group or of the current one, if there is a group."""
        call = current_call.get()
        if call is None or call.trial or (group := group or call.group) is None:
            return None
        return cls(group.next_call(), call.job[:200], call.instance_id[:200])

    def part(self, suffix: str) -> Receipt:
        return replace(self, id=f"{self.id}.{suffix}", reads=None)

    def row(self) -> tuple[str, ...]:
        return self.id, self.job, self.instance_id, time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())
