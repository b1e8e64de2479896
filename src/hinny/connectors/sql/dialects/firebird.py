"""What the general adapter must know of Firebird."""

from __future__ import annotations

import atexit
from decimal import Decimal
from typing import Any, ClassVar
from weakref import WeakSet

import sqlalchemy as sa
from firebird.driver import Isolation, tpb  # type: ignore[import-untyped, import-not-found, unused-ignore]

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import LOCK_WAIT
from hinny.connectors.sql.dialects.general import General
from hinny.connectors.sql.errors import Diagnosis, Fault
from hinny.connectors.sql.tables import Column, Kind

_FAULTS = {
    335544517: Fault.RECORD,  # An exception from a trigger.
    **dict.fromkeys((335544510, 335544451, 335544345), Fault.LOCKED),
    **dict.fromkeys((335544721, 335544726, 335544727, 335544856, 335544528), Fault.OUTAGE),
    **dict.fromkeys((335544344, 335544472), Fault.SETUP),  # No such file, and a wrong login.
}


_OPEN = WeakSet[General]()


@atexit.register
def _close_all() -> None:
    """Runs before the driver shuts its library down, after which closing prints a traceback."""
    for connection in list(_OPEN):
        connection.close()


class Firebird(General):
    standalone = "create|alter|drop|recreate|grant|revoke|comment"
    first_row = "ROWS 1"
    own_types: ClassVar = {
        Kind.DECIMAL: "NUMERIC(18, 4)",
        Kind.TIMESTAMP: "TIMESTAMP",
        Kind.INSTANT: "TIMESTAMP",
    }

    def __init__(self, address: Address, session: sa.Connection) -> None:
        super().__init__(address, session)
        self._set_lock_wait(False)
        _OPEN.add(self)

    @classmethod
    def options(cls, address: Address) -> dict[str, str]:
        return {"charset": "UTF8", **super().options(address)}

    def _set_lock_wait(self, is_limited: bool) -> None:
        # The driver's default is a snapshot, in which a receipt that was waited for could not be read.
        wanted = tpb(Isolation.READ_COMMITTED_RECORD_VERSION, LOCK_WAIT if is_limited else -1)
        self.driver.main_transaction.default_tpb = wanted

    @staticmethod
    def diagnose_own(cause: BaseException, message: str) -> Diagnosis | None:
        code = next((code for code in getattr(cause, "gds_codes", ()) if code in _FAULTS), None)
        return Diagnosis(_FAULTS[code], str(code), message) if code else None

    def column(self, reflected: sa.Column[Any]) -> Column:
        column = super().column(reflected)
        if column.kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT):
            return column._replace(scale=4)
        return column._replace(kind=Kind.SINGLE) if column.type == "FLOAT" else column

    def convert(self, value: Any, column: Column) -> Any:
        value = super().convert(value, column)
        # The driver would cut off the further digits, where other databases round.
        return (
            round(value, column.scale) if isinstance(value, Decimal) and column.scale is not None else value
        )


DIALECT = Firebird
