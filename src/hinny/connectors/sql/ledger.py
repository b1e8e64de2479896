"""What a database remembers of the instances that wrote to it: their receipts, their rows, and their claims.

A claim is a row among the receipts whose `instance_id` is its holder, so pruning an instance leaves it there.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property

from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault
from hinny.connectors.sql.receipts import RECEIPTS, Receipt, note_outcome, prepare_receipts
from hinny.connectors.sql.tables import split_name
from hinny.connectors.sql.transaction import transact
from hinny.model.sink import Claim, SinkContext


class DatabaseLedger:
    """`tables` names those that keep what is written, each with whether a record leaves exactly one row.

    Without a connection, it is that of a database which has yet to be created.
    """

    def __init__(
        self, connection: Connection | None, tables: dict[str, bool], context: SinkContext, *, receipts: bool
    ) -> None:
        self._connection, self._tables, self._context, self._receipts = connection, tables, context, receipts

    @cached_property
    def _with_receipts(self) -> Connection | None:
        connection = self._connection
        return connection if connection and self._receipts and connection.describe(None, RECEIPTS) else None

    def is_new(self) -> bool:
        return self._receipts and not self._with_receipts

    def holds(self, records: int) -> bool:
        return all(self._holds(name, records if is_one else 1) for name, is_one in self._tables.items())

    def _holds(self, name: str, rows: int) -> bool:
        if not (connection := self._connection) or not (table := connection.describe(*split_name(name))):
            return False
        rows = rows if table.plain else 1
        try:
            if connection.first_row == "LIMIT 1":
                return bool(connection.rows(f"SELECT 1 FROM {table.sql} LIMIT 1 OFFSET {rows - 1}"))
            return bool(connection.rows(f"SELECT COUNT(*) FROM {table.sql}")[0][0] >= rows)
        except Exception as error:
            if connection.fault(error) is not Fault.SETUP:
                raise
            return True  # This user may write the table and not read it.

    def last_receipt(self, prefix: str) -> str | None:
        if not (connection := self._with_receipts):
            return "" if self._receipts else None
        # Digits follow the prefix, and in any collation they sort before a letter.
        between = f"id > {connection.placeholder(0)} AND id < {connection.placeholder(1)}"
        query = f"SELECT MAX(id) FROM {RECEIPTS} WHERE {between}"
        return str(connection.rows(query, (prefix, f"{prefix}a"))[0][0] or "")

    def claims(self, keys: Sequence[str]) -> dict[str, Claim]:
        if not (connection := self._with_receipts):
            return {}
        found = {}
        for key in keys:
            query = f"SELECT instance_id, outcome FROM {RECEIPTS} WHERE id = {connection.placeholder(0)}"
            for holder, outcome in connection.rows(query, (key,)):
                found[key] = Claim(holder, json.loads(outcome))
        return found

    def claim(self, key: str, claim: Claim, instead_of: Claim | None) -> bool:
        if not (connection := self._connection) or not self._receipts:
            return True
        prepare_receipts(connection)
        self._with_receipts = connection

        def take() -> None:
            receipt = Receipt(key, self._context.job[:200], claim.holder)
            first, second, third = map(connection.placeholder, range(3))
            # Not by deleting the old row, for which the user need have no right.
            update = (
                f"UPDATE {RECEIPTS} SET instance_id = {first} WHERE id = {second} AND instance_id = {third}"
            )
            if not (instead_of and connection.run(update, (claim.holder, key, instead_of.holder)).rowcount):
                connection.insert_receipt(receipt.row())
            note_outcome(connection, key, json.dumps(claim.instance_id))

        try:
            transact(connection, None, take)
        except Exception as error:
            if connection.fault(error) is not Fault.RECORD:
                raise
            # A table that refuses every row is reported by the first write.
            return self.claims([key]).get(key, claim) == claim
        return True

    def end_writes(self) -> None:
        if self._connection:
            self._connection.end_writes(self._context.instance_id[:200])
