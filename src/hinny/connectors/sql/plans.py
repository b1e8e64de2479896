"""A plan is a group made ready to write. A planner makes one from the group's payloads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from hinny.connectors.sql.connection import Send
from hinny.connectors.sql.errors import NoSuchName, Refused
from hinny.model.errors import Misconfigured
from hinny.model.tables import Table

#: A record's position in its group, and its refusal or what it returned.
Answer = tuple[int, Any]


class Run(NamedTuple):
    """Records that can be sent in one go, and where each stands in its group."""

    positions: Sequence[int]
    send: Send
    #: Each record is one row, so the row that an error names is a record.
    has_one_row_each: bool = True

    def answers(self, start: int, stop: int) -> list[Answer]:
        """Sends these records."""
        given = self.send(start, stop)
        return (
            [each for each in zip(self.positions[start:stop], given, strict=True) if each[1] is not None]
            if given
            else []
        )


@dataclass(slots=True)
class Plan:
    """The runs in order, and the records that were refused before the database saw them."""

    runs: list[Run] = field(default_factory=list)
    refused: dict[int, Exception] = field(default_factory=dict)
    #: False if a failed statement leaves some of its rows behind.
    undoable: bool = True

    def send_all(self) -> list[Answer]:
        """Inside a transaction. A bad row raises, unless the database can refuse single rows."""
        return [
            *self.refused.items(),
            *(each for run in self.runs for each in run.answers(0, len(run.positions))),
        ]

    def send_all_or_none(self) -> list[Answer]:
        """Inside a transaction, which the caller undoes if a bad row raises."""
        answers: list[Answer] = list(self.refused.items()) or self.send_all()
        for _, answer in answers:
            if isinstance(answer, Refused):
                raise answer
        return answers


class Planner(ABC):
    """Tells a job whose names are wrong from a record whose names are."""

    names_have_fitted = False

    def __call__(self, payloads: list[Any]) -> Plan:
        return self._checked(self.plan(payloads), len(payloads))

    def plan_table(self, table: Table) -> Plan:
        return self(list(table))

    def _checked(self, plan: Plan, count: int) -> Plan:
        if not self.names_have_fitted:
            misnamed = [each for each in plan.refused.values() if isinstance(each, NoSuchName)]
            if misnamed and len(misnamed) == count:
                raise Misconfigured(str(misnamed[0]))
            self.names_have_fitted = True
        return plan

    @abstractmethod
    def plan(self, payloads: list[Any]) -> Plan: ...


def columns_of(payloads: list[Any], names: Sequence[Any]) -> list[list[Any]] | None:
    """A list for each of these fields, if each payload is a plain dict that has them."""
    if not names or set(map(type, payloads)) != {dict}:
        return None
    try:
        return [list(map(itemgetter(name), payloads)) for name in names]
    except KeyError:
        return None
