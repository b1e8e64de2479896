"""Writes a group in one transaction: once only, and with each bad row refused alone."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hinny.connectors.sql import receipts
from hinny.connectors.sql.connection import Connection, Send
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.receipts import Receipt

_TRIES = 3
# A receipt's outcome when the group is written as two halves, each with a receipt of its own.
_HALVED = "halved"
_CLEAN_GROUPS = 40


class Run(NamedTuple):
    """Rows that one statement can write, and where each stands in its group."""

    positions: Sequence[int]
    send: Send


@dataclass(slots=True)
class Plan:
    """A group made ready to write: its runs in order, and the rows refused before the database saw them."""

    runs: list[Run] = field(default_factory=list)
    refused: dict[int, Refused] = field(default_factory=dict)
    #: False if a failed statement leaves some of its rows behind.
    undoable: bool = True


class _TransactionLost(Exception):
    """A row's error has undone more than that row's statement."""


def transact(connection: Connection, receipt: Receipt | None, work: Callable[[], Any]) -> Any:
    """Returns the outcome of `work`, done in a transaction, or the one that its receipt already holds.

    A bad row's error is raised as the driver's; any other is explained.
    """
    tries = 0
    while True:
        committing = False
        try:
            try:
                if earlier := _begin(connection, receipt):
                    return earlier[0]
                outcome = work()
                if receipt and outcome:
                    receipts.note(connection, receipt.id, receipts.encode(outcome))
                committing = True
                connection.commit()
                return outcome
            except Exception as error:
                if connection.address.fault(error) is not Fault.OUTAGE:
                    connection.rollback()
                raise
        except Exception as error:
            fault, tries = connection.address.fault(error), tries + 1
            if fault in (None, Fault.RECORD):
                raise
            if fault is not Fault.AGAIN or tries == _TRIES:
                # With a receipt, a repeat is harmless even if the commit did arrive.
                raise connection.address.explain(error, maybe_sent=committing and not receipt) from None
            time.sleep(random.uniform(0, 0.05 * tries))


def _begin(connection: Connection, receipt: Receipt | None) -> list[Any]:
    if receipt is None:
        connection.begin()
        return []
    receipts.prepare(connection)
    try:
        # Inserting, unlike looking, also waits for an earlier attempt whose commit is still under way.
        connection.begin(receipt.row())
    except Exception as error:
        if connection.address.fault(error) is not Fault.RECORD:
            raise
        connection.rollback()
        if earlier := receipts.find(connection, receipt.id):
            return earlier
        raise receipts.unusable(connection, error) from None
    if receipt.reads:
        connection.insert_receipt((receipt.reads[0], *receipt.row()[1:]))
        receipts.note(connection, *receipt.reads)
    return []


def write_all(connection: Connection, plan: Plan) -> list[tuple[int, Any]]:
    """Sends every row, inside a transaction, and returns the answers by position."""
    answers: list[tuple[int, Any]] = list(plan.refused.items())
    for positions, send in plan.runs:
        if given := send(0, len(positions)):
            answers += [each for each in zip(positions, given, strict=True) if each[1] is not None]
    return answers


class GroupWriter:
    """Writes groups on one connection, and learns how far apart their bad rows lie."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._had_bad_rows = False
        self._stride = 64
        self._clean_groups = _CLEAN_GROUPS

    @property
    def is_wary(self) -> bool:
        """A bad row came so lately that writing groups together would probably be in vain."""
        return self._clean_groups < _CLEAN_GROUPS

    def write_together(self, plan: Plan, their_receipts: list[Receipt | None]) -> bool:
        """Several groups in one transaction, each with its own receipt; or nothing, if anything is amiss."""
        connection = self._connection
        if plan.refused:
            return False
        try:
            connection.begin(*(receipt.row() for receipt in their_receipts if receipt))
            write_all(connection, plan)
            connection.commit()
        except Exception:
            connection.rollback()
            return False
        return True

    def write(
        self, rows: list[Any], plan: Callable[[list[Any]], Plan], receipt: Receipt | None
    ) -> list[Any] | None:
        """None, or for each row its `Refused`, its answer or None."""
        try:
            answers = self._write(rows, plan, receipt)
        except Exception as error:
            raise self._connection.address.explain(error) from None
        self._clean_groups = 0 if answers else self._clean_groups + 1
        if not answers:
            return None
        return list(map(dict(answers).get, range(len(rows))))

    def _write(self, rows: list[Any], make_plan: Callable[[list[Any]], Plan], receipt: Receipt | None) -> Any:
        connection, plan = self._connection, make_plan(rows)
        outcome: Any = _HALVED
        for isolating in (True,) if self._had_bad_rows or not plan.undoable else (False, True):
            try:
                work = self._isolate if isolating else lambda plan: write_all(connection, plan)
                outcome = transact(connection, receipt, lambda: work(plan))  # noqa: B023
                break
            except Exception as error:
                cause = error.args[0] if isinstance(error, _TransactionLost) else error
                if connection.address.fault(cause) is not Fault.RECORD:
                    raise
                if len(rows) == 1:
                    refusal = [(0, connection.address.explain(cause))]
                    return transact(connection, receipt, lambda: refusal)  # noqa: B023
        else:
            # Savepoints were no help: a deferred constraint fails at the commit, or a trigger rolls back all.
            outcome = transact(connection, receipt, lambda: _HALVED)
        if outcome != _HALVED:
            return outcome
        middle = len(rows) // 2
        first = self._write(rows[:middle], make_plan, receipt and receipt.part("a")) or []
        second = self._write(rows[middle:], make_plan, receipt and receipt.part("b")) or []
        return [*first, *((position + middle, answer) for position, answer in second)]

    def _isolate(self, plan: Plan) -> list[tuple[int, Any]]:
        answers: list[tuple[int, Any]] = list(plan.refused.items())
        self._had_bad_rows = False
        self._connection.savepoint(first=True)
        for run in plan.runs:
            start = 0
            while start < len(run.positions):
                stop = min(start + (self._stride if plan.undoable else 1), len(run.positions))
                reached = self._send(run, start, stop, answers)
                if reached is None:
                    self._stride = (
                        min(self._stride * 2, 4096) if stop - start == self._stride else self._stride
                    )
                    start = stop
                else:
                    self._had_bad_rows = True
                    self._stride = max(4, (self._stride + 2 * (reached - start)) // 2)
                    start = reached
        return answers

    def _send(self, run: Run, start: int, stop: int, answers: list[tuple[int, Any]]) -> int | None:
        """Returns None if all these rows went in. If not, settles those up to a bad one, and says how far."""
        connection = self._connection
        try:
            given = run.send(start, stop)
        except Exception as error:
            if connection.address.fault(error) is not Fault.RECORD:
                raise
            if not connection.undo():
                raise _TransactionLost(error) from None
            named = 0 if stop - start == 1 else connection.refused_row(error)
            if named is None or named >= stop - start:
                middle = (start + stop) // 2
                return (
                    self._send(run, start, middle, answers) or self._send(run, middle, stop, answers) or stop
                )
            # If an earlier row is bad too, the named one may only have clashed with it, and gets another try.
            if named and (reached := self._send(run, start, start + named, answers)):
                return reached
            answers.append((run.positions[start + named], connection.address.explain(error)))
            return start + named + 1
        connection.savepoint(first=False)
        if given:
            answers += [
                each for each in zip(run.positions[start:stop], given, strict=True) if each[1] is not None
            ]
        return None
