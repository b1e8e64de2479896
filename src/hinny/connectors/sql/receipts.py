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
from hinny.connectors.sql.errors import Fault, Refused
from hinny.model.call import Group, current_call
from hinny.model.errors import Misconfigured

TABLE = "hinny_receipts"
_TICK = timedelta(microseconds=1)
# Not pickle: what is read back from a shared database must not be able to run code.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$hinny.refused": (Refused, lambda error: [str(error), error.code], lambda saved: Refused(*saved)),
    "$hinny.decimal": (Decimal, str, Decimal),
    "$hinny.datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$hinny.date": (date, date.isoformat, date.fromisoformat),
    "$hinny.time": (time_of_day, time_of_day.isoformat, time_of_day.fromisoformat),
    "$hinny.span": (timedelta, lambda span: span // _TICK, lambda ticks: ticks * _TICK),
    "$hinny.uuid": (UUID, str, UUID),
    "$hinny.bytes": (bytes, bytes.hex, bytes.fromhex),
}


def _tag(value: Any) -> Any:
    tags = ({tag: save(value)} for tag, (kind, save, _) in _TAGGED.items() if isinstance(value, kind))
    return next(tags, None) or str(value)


def _untag(saved: dict[str, Any]) -> Any:
    tag = next(iter(saved), "")
    return _TAGGED[tag][2](saved[tag]) if len(saved) == 1 and tag in _TAGGED else saved


def encode(outcome: Any) -> str:
    return json.dumps(outcome, default=_tag)


def find(connection: Connection, receipt_id: str) -> list[Any]:
    """The outcome that was noted, in a list that is empty if there is no such receipt."""
    rows = connection.rows(
        f"SELECT outcome FROM {TABLE} WHERE id = {connection.placeholder(0)}", (receipt_id,)
    )
    return [json.loads(outcome or "null", object_hook=_untag) for (outcome,) in rows]


def note(connection: Connection, receipt_id: str, encoded: str) -> None:
    first, second = connection.placeholder(0), connection.placeholder(1)
    connection.run(f"UPDATE {TABLE} SET outcome = {first} WHERE id = {second}", (encoded, receipt_id))


def ddl(dialect: type[Connection]) -> str:
    name, text = dialect.types["name"], dialect.types["text"]
    return (
        f"CREATE TABLE {TABLE} (id {name} NOT NULL PRIMARY KEY, job {name}, instance_id {name}, "
        f"written_at {name}, outcome {text}){dialect.table_options}"
    )


def create_table(connection: Connection, exists: Callable[[], object], statement: str, advice: str) -> None:
    """Creates one of the connector's own tables, unless it is there or another process has just done so."""
    if exists():
        return
    try:
        connection.run(statement)
    except Exception as error:
        if connection.address.fault(error) not in (Fault.SETUP, Fault.RECORD):
            raise
        if not exists():
            cause = str(connection.address.explain(error)).rstrip(".")
            raise Misconfigured(f"{cause}. {advice} Have it created with: {statement}") from None


def prepare(connection: Connection) -> None:
    if not connection.has_receipts:
        advice = (
            f"The table {TABLE}, which keeps a group from being written twice, cannot be created. To go "
            "without it, and risk a repeated group after a crash, pass receipts=False."
        )
        create_table(connection, lambda: connection.describe(None, TABLE), ddl(type(connection)), advice)
        connection.has_receipts = True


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
        if call is None or (group := group or call.group) is None:
            return None
        return cls(group.next_call(), call.job[:200], call.instance_id[:200])

    def part(self, suffix: str) -> Receipt:
        return replace(self, id=f"{self.id}.{suffix}", reads=None)

    def row(self) -> tuple[str, ...]:
        return self.id, self.job, self.instance_id, time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())


def unusable(connection: Connection, error: Exception) -> Misconfigured:
    return Misconfigured(
        f"The table {TABLE} in {connection.address} refuses a receipt: {connection.address.explain(error)}. "
        f"It should be: {ddl(type(connection))}"
    )
