"""Reads PostgreSQL's errors: whose fault each is, and which row and column it means."""

from __future__ import annotations

import re
from decimal import Decimal

import psycopg

from hinny.connectors.sql.errors import Diagnosis, Fault
from hinny.connectors.sql.tables import Column

#: By SQLSTATE, or else by its class.
_FAULTS = {
    **dict.fromkeys(("21", "22", "23", "44", "P0", "54000"), Fault.RECORD),
    "40": Fault.AGAIN,
    "55P03": Fault.LOCKED,
    # 25006 is a primary that has become a standby.
    **dict.fromkeys(("08", "53", "57", "58", "25006", "25P03", "25P04"), Fault.OUTAGE),
    "08P01": Fault.SETUP,
}
# A trigger's RAISE can give any code, and a row's breach of row security shares that of a missing grant.
_JUDGES_OF_ROWS = ("exec_stmt_raise", "ExecWithCheckOptions")
# libpq gives no code for a failed login, and a pooler gives one code for everything.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied"
    r"|not permitted to log in|certificate|does not support SSL|invalid \S+ value"
    r"|no such (user|database)|unsupported startup parameter",
)
_COPY_PLACE = re.compile(r"^COPY [^\n,]+, \w+ (\d+)(?:, column ([^\n:]+))?", re.M)
_PARAMETER = re.compile(r"portal.* parameter \$(\d+)")


def diagnose(error: Exception) -> Diagnosis | None:
    if not isinstance(error, psycopg.Error):
        return None
    code, report = error.sqlstate, error.diag
    if code is None or (code == "08P01" and not report.source_function):
        message = " ".join(str(error).split())
        if isinstance(error, psycopg.DataError):
            return Diagnosis(Fault.RECORD, None, message)
        is_lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        return Diagnosis(
            Fault.OUTAGE if is_lost and not _REFUSED_LOGIN.search(message) else Fault.SETUP, code, message
        )
    message, context = report.message_primary or str(error), report.context or ""
    # For these the detail is the whole row, which may hold what the job redacts.
    if report.message_detail and code not in ("23502", "23514", "44000"):
        message += f". {report.message_detail}"
    column = (found := _COPY_PLACE.search(context)) and found[2]
    # A type's reader can give any code too, such as that of wrong SQL for a wrong jsonpath.
    is_value = column or _PARAMETER.search(context) or report.source_function in _JUDGES_OF_ROWS
    fault = _FAULTS.get(code) or _FAULTS.get(code[:2], Fault.RECORD if is_value else Fault.SETUP)
    return Diagnosis(fault, code, f"Column {column}: {message}" if column else message)


def copied_row(error: Exception) -> int | None:
    context = error.diag.context if isinstance(error, psycopg.Error) else None
    places = _COPY_PLACE.findall(context or "")
    # The context quotes the row, so with two matches one of them is data.
    return int(places[0][0]) - 1 if len(places) == 1 else None


def inserted_column(error: psycopg.Error, columns: list[Column], values: list[str | None]) -> Column | None:
    if found := _PARAMETER.search(error.diag.context or ""):
        return columns[(int(found[1]) - 1) % len(columns)]
    # A type's size is applied after the parameters are read, and that error names only the type.
    message = f"{error.diag.message_primary} {error.diag.message_detail}"
    for column, value in zip(columns, values, strict=False):
        if value and value != "NaN" and column.size and not column.extra.is_array:
            if f"precision {column.size}, scale {column.scale}" in message:
                if abs(Decimal(value)) >= Decimal(10) ** (column.size - (column.scale or 0)):
                    return column
            elif column.type in message and len(value) > column.size:
                return column
    return None
