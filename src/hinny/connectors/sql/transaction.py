"""Writes a group in one transaction: once only, and with each bad row refused alone."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from hinny.connectors.sql.connection import LOCK_WAIT, Connection
from hinny.connectors.sql.errors import Fault
from hinny.connectors.sql.plans import Answer, Plan, Run
from hinny.connectors.sql.receipts import (
    Receipt,
    encode_outcome,
    find_outcome,
    note_outcome,
    prepare_receipts,
    unusable_receipts,
)
from hinny.model.call import is_trial

_TRIES = 3
# A receipt's outcome when the group is written as two halves, each with a receipt of its own.
_HALVED = "halved"
_CLEAN_GROUPS = 40


class _TransactionLost(Exception):
    """A row's error has undone more than that row's statement."""


def finish(connection: Connection) -> None:
    """Ends every transaction that writes."""
    if is_trial():
        connection.rollback()
    else:
        connection.commit()


def transact(connection: Connection, receipt: Receipt | None, work: Callable[[], Any]) -> Any:
    """Returns the outcome of `work`, done in a transaction, or the one that its receipt already holds.

    A bad row's error is raised as the driver's; any other is explained.
    """
    tries, has_waited, holders = 0, False, list[str]()
    while True:
        committing = False
        try:
            with _finding_holders(connection, holders) if has_waited else nullcontext(), _undoing(connection):
                if earlier := _begin(connection, receipt):
                    return earlier[0]
                outcome = work()
                if receipt and outcome:
                    note_outcome(connection, receipt.id, encode_outcome(outcome))
                committing = True
                finish(connection)
                return outcome
        except Exception as error:
            fault, tries = connection.fault(error), tries + 1
            if fault in (None, Fault.RECORD):
                raise
            is_last = tries == _TRIES or (has_waited and connection.limits_lock_waits)
            if is_last or fault not in (Fault.AGAIN, Fault.LOCKED):
                # With a receipt, a repeat is harmless even if the commit did arrive.
                raise connection.explain(
                    error, maybe_sent=committing and not receipt, holders=holders
                ) from None
            has_waited = fault is Fault.LOCKED
            time.sleep(random.uniform(0, 0.05 * tries))


@contextmanager
def _undoing(connection: Connection) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if connection.fault(error) is not Fault.OUTAGE:
            connection.rollback()
        raise


@contextmanager
def _finding_holders(connection: Connection, holders: list[str]) -> Iterator[None]:
    """A database says who holds a lock only while it is waited for, so a second connection asks meanwhile."""
    ask, is_over = connection.lock_holders(), threading.Event()

    def watch() -> None:
        with suppress(Exception), closing(connection.open(connection.address, create=False)) as other:
            while ask and not holders and not is_over.wait(LOCK_WAIT / 10):
                holders.extend(ask(other))

    if ask:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _begin(connection: Connection, receipt: Receipt | None) -> list[Any]:
    if receipt is None:
        connection.begin()
        return []
    prepare_receipts(connection)
    try:
        # Inserting, unlike looking, also waits for an earlier attempt whose commit is still under way.
        connection.begin(receipt.row())
    except Exception as error:
        if connection.fault(error) is not Fault.RECORD:
            raise
        connection.rollback()
        if earlier := find_outcome(connection, receipt.id):
            return earlier
        raise unusable_receipts(connection, error) from None
    if receipt.reads:
        connection.insert_receipt((receipt.reads[0], *receipt.row()[1:]))
        note_outcome(connection, *receipt.reads)
    return []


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

    def write_together(self, plan: Plan, receipts: list[Receipt | None]) -> bool:
        """Several groups in one transaction, each with its own receipt; or nothing, if anything is amiss."""
        connection = self._connection
        if plan.refused:
            return False
        try:
            connection.begin(*(receipt.row() for receipt in receipts if receipt))
            plan.send_all()
            finish(connection)
        except Exception:
            connection.rollback()
            return False
        return True

    def write(
        self, count: int, plan_of: Callable[[int, int], Plan], receipt: Receipt | None
    ) -> list[Any] | None:
        """None, or for each record its `Refused`, its answer or None. `plan_of` plans a slice of them."""
        try:
            answers = self._write(0, count, plan_of, receipt)
        except Exception as error:
            raise self._connection.explain(error) from None
        self._clean_groups = 0 if answers else self._clean_groups + 1
        return list(map(dict(answers).get, range(count))) if answers else None

    def _write(
        self, start: int, stop: int, plan_of: Callable[[int, int], Plan], receipt: Receipt | None
    ) -> Any:
        connection, plan = self._connection, plan_of(start, stop)
        if not plan.undoable:
            connection.limit_lock_waits(False)  # Giving up half way would leave rows to be written again.
        isolate = partial(self._isolate, plan)
        for work in (isolate,) if self._had_bad_rows or not plan.undoable else (plan.send_all, isolate):
            try:
                outcome = transact(connection, receipt, work)
                break
            except Exception as error:
                cause = error.args[0] if isinstance(error, _TransactionLost) else error
                if connection.fault(cause) is not Fault.RECORD:
                    raise
                if stop - start == 1:
                    return transact(connection, receipt, [(0, connection.explain(cause))].copy)
        else:
            # Savepoints were no help: a deferred constraint fails at the commit, or a trigger rolls back all.
            outcome = transact(connection, receipt, lambda: _HALVED)
        if outcome != _HALVED:
            return outcome
        middle = (start + stop) // 2
        first = self._write(start, middle, plan_of, receipt and receipt.part("a")) or []
        if not receipt:
            connection.limit_lock_waits(False)  # Or the first half would be written again.
        second = self._write(middle, stop, plan_of, receipt and receipt.part("b")) or []
        return [*first, *((position + middle - start, answer) for position, answer in second)]

    def write_within(self, plan: Plan) -> list[Answer]:
        """In a transaction that the caller has begun, and will end."""
        try:
            return self._isolate(plan)
        except _TransactionLost as lost:
            raise lost.args[0] from None

    def _isolate(self, plan: Plan) -> list[Answer]:
        answers: list[Answer] = list(plan.refused.items())
        self._had_bad_rows = False
        self._connection.savepoint(first=True)
        for run in plan.runs:
            start = 0
            while start < len(run.positions):
                stop = min(start + (self._stride if plan.undoable else 1), len(run.positions))
                reached = self._send(run, start, stop, answers)
                if reached is None:
                    if stop - start == self._stride:
                        self._stride = min(self._stride * 2, 4096)
                    start = stop
                else:
                    self._had_bad_rows = True
                    self._stride = max(4, (self._stride + 2 * (reached - start)) // 2)
                    start = reached
        return answers

    def _send(self, run: Run, start: int, stop: int, answers: list[Answer]) -> int | None:
        """Returns None if all these rows went in. If not, settles those up to a bad one, and says how far."""
        connection = self._connection
        try:
            given = run.answers(start, stop)
        except Exception as error:
            if connection.fault(error) is not Fault.RECORD:
                raise
            if not connection.undo():
                raise _TransactionLost(error) from None
            named = (
                0 if stop - start == 1 else connection.refused_row(error) if run.has_one_row_each else None
            )
            if named is None or named >= stop - start:
                middle = (start + stop) // 2
                return (
                    self._send(run, start, middle, answers) or self._send(run, middle, stop, answers) or stop
                )
            # If an earlier row is bad too, the named one may only have clashed with it, and gets another try.
            if named and (reached := self._send(run, start, start + named, answers)):
                return reached
            answers.append((run.positions[start + named], connection.explain(error)))
            return start + named + 1
        connection.savepoint(first=False)
        answers += given
        return None
