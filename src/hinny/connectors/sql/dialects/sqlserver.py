"""What the general adapter must know of SQL Server."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, ClassVar

import sqlalchemy as sa

from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import LOCK_WAIT, Send
from hinny.connectors.sql.dialects.general import General
from hinny.connectors.sql.errors import Diagnosis, Fault
from hinny.connectors.sql.fitting import refuse_change
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Kind
from hinny.model.hosts import is_local

_FAULTS = {
    # Conversions, overflows, constraints, truncation, and RAISERROR in a trigger.
    **dict.fromkeys((220, 232, 241, 242, 245, 248, 295, 515, 547, 550, 2601, 2627, 2628, 3609), Fault.RECORD),
    **dict.fromkeys((8114, 8115, 8134, 8152, 8169, 50000), Fault.RECORD),
    **dict.fromkeys((1205, 3960), Fault.AGAIN),
    1222: Fault.LOCKED,
    # Full, shutting down or failing over; then Azure's codes for the same, and FreeTDS's for a lost server.
    **dict.fromkeys((1105, 3906, 6005, 9002, 10928, 10929, 40197, 40501, 40613, 49918), Fault.OUTAGE),
    **dict.fromkeys((20003, 20004, 20006, 20009, 20017, 20047), Fault.OUTAGE),
    **dict.fromkeys((4060, 18456), Fault.SETUP),
}
_DRIVER = "ODBC Driver 18 for SQL Server"
#: Types that round to steps which are no power of ten.
_COARSE = ("DATETIME", "SMALLDATETIME")


class SQLServer(General):
    standalone = r"(?:create|alter|drop)\s+(?:database|fulltext)|backup|restore|reconfigure"
    keep_order = "OFFSET 0 ROWS"
    max_parameters = 2000
    own_types: ClassVar = {
        Kind.TIMESTAMP: "DATETIME2",
        Kind.INSTANT: "DATETIMEOFFSET",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME",
    }

    @classmethod
    def options(cls, address: Address) -> dict[str, str]:
        if address.scheme_and_driver not in ("mssql", "mssql+pyodbc") or "odbc_connect" in address.options:
            return super().options(address)
        options = {name: value for name, value in address.options.items() if name != "tls"}
        given = {name.lower() for name in options}
        if address.database and "driver" not in given:  # Without a database, the host names a DSN.
            options["driver"] = _DRIVER
        if "encrypt" not in given:
            options["Encrypt"] = "no" if is_local(address.host) else "yes"
        return options

    def _set_lock_wait(self, is_limited: bool) -> None:
        self.run(f"SET LOCK_TIMEOUT {1000 * LOCK_WAIT if is_limited else -1}")

    @staticmethod
    def diagnose_own(cause: BaseException, message: str) -> Diagnosis | None:
        if "certificate" in message and "SSL Provider" in message:
            advice = (
                "Add ?TrustServerCertificate=yes to the URL to encrypt without verifying, or ?Encrypt=no."
            )
            return Diagnosis(Fault.SETUP, None, f"{message}. {advice}")
        # pymssql puts the server's number first. pyodbc puts it last, before the name of the call.
        found = re.match(r"\(+(\d+), b['\"]", message) or re.search(r"\((\d+)\) \(SQL\w+\)", message)
        number = int(found[1]) if found else 0
        fault = _FAULTS.get(number, Fault.RECORD if number > 50000 else None)
        return fault and Diagnosis(fault, str(number), message)

    def column(self, reflected: sa.Column[Any]) -> Column:
        column = super().column(reflected)
        collation, stored = getattr(reflected.type, "collation", None), None
        if column.type in ("CHAR", "VARCHAR", "TEXT") and collation and re.fullmatch(r"\w+", collation):
            stored = f"CAST(CAST({{}} AS NVARCHAR(MAX)) COLLATE {collation} AS VARCHAR(MAX))"
        elif column.type in _COARSE:
            stored = f"CAST(CAST({{}} AS DATETIME2) AS {column.type})"
        elif column.type in ("MONEY", "SMALLMONEY"):
            column = column._replace(kind=Kind.DECIMAL, scale=4)
        elif column.type == "DATETIMEOFFSET":
            column = column._replace(kind=Kind.INSTANT)
        return column._replace(always_automatic=column.automatic, extra=stored)

    def inserter(self, insert: Insert, values: ColumnValues) -> Send:
        send = super().inserter(insert, values)

        def send_with_ids(start: int, stop: int) -> list[Any] | None:
            self.run(f"SET IDENTITY_INSERT {insert.table.sql} ON")
            try:
                return send(start, stop)
            finally:
                with suppress(sa.exc.SQLAlchemyError):  # If the session is lost, so is the setting.
                    self.run(f"SET IDENTITY_INSERT {insert.table.sql} OFF")

        return send_with_ids if any(column.automatic for column in insert.columns) else send

    def convert(self, value: Any, column: Column) -> Any:
        value = super().convert(value, column)
        if value is None or not column.extra or not column.exact:
            return value
        # The server turns a character that the column lacks into ?, and rounds a time, without a word.
        is_safe = (
            value.isascii()
            if isinstance(value, str)
            else value.year < 1900 or not (value.microsecond or (value.second and column.type != "DATETIME"))
        )
        if not is_safe and self.rows(f"SELECT {column.extra.format(self.placeholder(0))}", [value]) != [
            (value,)
        ]:
            refuse_change(value, column, "be changed")
        return value


DIALECT = SQLServer
