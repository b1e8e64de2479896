"""Oracle, through python-oracledb: array binding, with each bad row reported by its offset."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from operator import itemgetter
from typing import Any
from uuid import UUID

import oracledb

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import Connection, Executed, Output, Page, Send, as_dicts
from hinny.connectors.sql.errors import Diagnosis, Fault, Refused
from hinny.connectors.sql.exact import ExactFloat, Interval
from hinny.connectors.sql.fitting import fit
from hinny.connectors.sql.tables import Column, ColumnValues, Insert, Kind, Table, closest
from hinny.connectors.sql.values import DOCUMENTS, as_text, naive_utc
from hinny.masking import secrets
from hinny.model.errors import Misconfigured
from hinny.model.hosts import is_local
from hinny.watermarks import Clock

_ORA_FAULTS = {
    # Constraints, and values that do not fit. 2091 is a deferred constraint, and 14400 a missing partition.
    **dict.fromkeys((1, 1400, 1401, 1402, 1407, 2091, 2290, 2291, 2292, 12899, 14400, 30926), Fault.RECORD),
    **dict.fromkeys((1403, 1422, 1426, 1427, 1438, 1461, 1465, 1476, 1722, 6502, 40441, 61800), Fault.RECORD),
    **dict.fromkeys(range(1830, 1866), Fault.RECORD),  # Dates.
    **dict.fromkeys(range(20000, 21000), Fault.RECORD),  # RAISE_APPLICATION_ERROR.
    **dict.fromkeys((60, 4061, 4068, 8177), Fault.AGAIN),
    **dict.fromkeys((54, 2049, 4021, 30006), Fault.LOCKED),
    # Out of sessions or space, starting or stopping, or not reachable.
    **dict.fromkeys((18, 20, 257, 1013, 1536, 1652, 1653, 1654, 1688, 1691, 4031, 30036), Fault.OUTAGE),
    **dict.fromkeys((1033, 1034, 1089, 3113, 3114, 3135, 12514, 12537), Fault.OUTAGE),
    **dict.fromkeys((1109, 12170, 12516, 12519, 12520, 12528, 12541, 12543, 16000), Fault.OUTAGE),
}
_DRIVER_FAULTS = {
    **dict.fromkeys((3002, 3013, 4003, 4004, 4012, 4013, 4014, 4015, 4016), Fault.RECORD),
    **dict.fromkeys((1001, 4011, 4024, 4033, 6000, 6001, 6005), Fault.OUTAGE),
}
# The driver wraps these in DPY-6005, which is otherwise an outage: an unknown SID, and a proxy that wants a
# login.
_WRONG_ADDRESS = re.compile(r"DPY-6003|ORA-12505|HTTP/[\d.]+ 407|CERTIFICATE_VERIFY_FAILED")
_TLS_ADVICE = (
    "A server that is not on this machine is verified before it gets the password. Give the port on which it "
    "takes TLS, with ?wallet_location=FOLDER for a certificate authority of your own. ?protocol=tcp goes "
    "without."
)
_KINDS = {
    **dict.fromkeys(("CHAR", "NCHAR", "VARCHAR2", "NVARCHAR2", "CLOB", "NCLOB", "LONG"), Kind.TEXT),
    **dict.fromkeys(("FLOAT", "BINARY_DOUBLE"), Kind.FLOAT),
    **dict.fromkeys(("RAW", "LONG RAW", "BLOB"), Kind.BINARY),
    **dict.fromkeys(("DATE", "TIMESTAMP"), Kind.TIMESTAMP),
    **dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE"), Kind.INSTANT),
    "BINARY_FLOAT": Kind.SINGLE,
    "NUMBER": Kind.DECIMAL,
    "BOOLEAN": Kind.BOOLEAN,
}
_LOBS = {"CLOB": oracledb.DB_TYPE_CLOB, "NCLOB": oracledb.DB_TYPE_NCLOB, "BLOB": oracledb.DB_TYPE_BLOB}
_PADDED = {"CHAR": oracledb.DB_TYPE_CHAR, "NCHAR": oracledb.DB_TYPE_NCHAR}
_READ_WHOLE = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_RETURNED_AS = {
    Kind.INTEGER: int,
    Kind.DECIMAL: Decimal,
    Kind.FLOAT: float,
    Kind.SINGLE: float,
    Kind.BINARY: bytes,
    Kind.TIMESTAMP: oracledb.DB_TYPE_TIMESTAMP,
    Kind.INSTANT: oracledb.DB_TYPE_TIMESTAMP,
}
_SCHEMA = "sys_context('USERENV', 'CURRENT_SCHEMA')"
_TABLES = f"""
SELECT owner, object_name FROM all_objects
WHERE object_type IN ('TABLE', 'VIEW')
  AND upper(owner) = upper(nvl(:1, {_SCHEMA})) AND upper(object_name) = :2"""
_SYNONYMS = f"""
SELECT table_owner, table_name FROM all_synonyms
WHERE owner IN (upper(nvl(:1, {_SCHEMA})), :2) AND upper(synonym_name) = :3 AND db_link IS NULL
ORDER BY CASE owner WHEN 'PUBLIC' THEN 1 ELSE 0 END"""
_COLUMNS = """
SELECT column_name, data_type, data_scale FROM all_tab_columns
WHERE owner = :1 AND table_name = :2 ORDER BY column_id"""
_CLOCK = "SELECT sys_extract_utc(systimestamp), CAST(systimestamp AS TIMESTAMP), localtimestamp FROM dual"
_DML = re.compile(r"\s*(?:insert|update|delete|merge)\b", re.I)
# A call reports at most 65,535 errors.
_ROWS_A_CALL = 10_000


def _number(text: str) -> int | Decimal:
    value = Decimal(text)
    return int(value) if value == value.to_integral_value() else value


def _fetch_as(cursor: Any, column: Any) -> Any:
    """Left alone, the driver gives handles for large objects, and floats for decimals."""
    if column.type_code in _READ_WHOLE:
        return cursor.var(_READ_WHOLE[column.type_code], arraysize=cursor.arraysize)
    if column.type_code is oracledb.DB_TYPE_NUMBER and not (column.precision and column.scale == 0):
        convert = Decimal if (column.scale or 0) > 0 else _number
        return cursor.var(Decimal, arraysize=cursor.arraysize, outconverter=lambda n: convert(str(n)))
    return None


def _bind_type(values: Sequence[Any], column: Column | None = None) -> Any:
    """None leaves the choice to the driver, which would bind a datetime without its fraction of a second."""
    if any(isinstance(value, datetime) for value in values):
        return oracledb.DB_TYPE_TIMESTAMP
    if column and column.type in _LOBS and any(value and len(value) > 1000 for value in values):
        return _LOBS[column.type]
    # As VARCHAR2, text never equals a padded CHAR. As CHAR it compares as a literal does.
    given = [value for value in values if value is not None]
    is_short_text = given and all(
        isinstance(value, str) and len(value.encode(errors="replace")) <= 2000 for value in given
    )
    return _PADDED.get(column.type if column else "CHAR") if is_short_text else None


def _option(name: str, text: str) -> Any:
    if name in ("mode", "purity") and not text.isdigit():
        return getattr(oracledb, text.upper())
    if name in ("events", "threaded", "ssl_server_dn_match"):
        return text.lower() in ("true", "yes", "on", "1")
    return int(text) if name in ("mode", "purity") else text


def login(address: Address) -> dict[str, Any]:
    """The arguments for the driver's `connect`. A host alone is a name in tnsnames.ora."""
    options = {name: _option(name, text) for name, text in address.options.items()}
    given = {"expire_time": 1, "user": address.user, "password": address.password}
    if not address.database and "service_name" not in options:
        return {**given, "dsn": address.host or None, **options}
    server = {"host": address.host, "port": address.port or 1521, "sid": address.database or None}
    return {**given, **server, "protocol": "tcp" if is_local(address.host) else "tcps", **options}


class Oracle(Connection):
    key_type = "VARCHAR2(200 CHAR)"
    types = {  # noqa: RUF012
        **dict.fromkeys(Kind, "CLOB"),
        Kind.INTEGER: "NUMBER(19)",
        Kind.DECIMAL: "NUMBER",
        Kind.FLOAT: "BINARY_DOUBLE",
        Kind.BOOLEAN: "NUMBER(1)",
        Kind.DATE: "DATE",
        Kind.TIMESTAMP: "TIMESTAMP",
        Kind.INSTANT: "TIMESTAMP WITH TIME ZONE",
        Kind.TIME: "VARCHAR2(15)",
        Kind.BINARY: "BLOB",
    }
    standalone = "create|alter|drop|truncate|rename|grant|revoke|analyze|comment|purge"
    first_row = "FETCH FIRST 1 ROWS ONLY"

    def __init__(self, address: Address, driver: Any) -> None:
        driver.autocommit, driver.outputtypehandler = True, _fetch_as
        super().__init__(address, driver)
        self._result_names: dict[str, str] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> Oracle:
        arguments = login(address)
        try:
            return cls(address, oracledb.connect(**arguments))
        except oracledb.Error as error:
            is_ours = "protocol" not in address.options and arguments.get("protocol") == "tcps"
            if is_ours and re.search("SSL|certificate|DPY-4011|DPY-6006|ORA-288|ORA-290", str(error)):
                raise Misconfigured(
                    secrets.scrub(f"Cannot connect to {address}: {error}. {_TLS_ADVICE}")
                ) from None
            raise

    @staticmethod
    def diagnose(error: Exception) -> Diagnosis | None:
        if not isinstance(error, oracledb.Error):
            return None
        report = error.args[0]
        code = getattr(report, "full_code", "")
        message = " ".join(line for line in str(report).splitlines() if not line.startswith("Help: "))
        if _WRONG_ADDRESS.search(message):
            return Diagnosis(Fault.SETUP, code, message)
        if getattr(report, "is_session_dead", False) or getattr(report, "isrecoverable", False):
            return Diagnosis(Fault.OUTAGE, code, message)
        faults = {"ORA": _ORA_FAULTS, "DPY": _DRIVER_FAULTS}.get(code[:3])
        return Diagnosis(
            faults.get(int(code[4:]), Fault.SETUP) if faults else Fault.SETUP, code or None, message
        )

    def describe(self, schema: str | None, name: str) -> Table | None:
        tables = self.rows(_TABLES, (schema, name.upper()))
        found = closest(name, tables, itemgetter(1))
        if not tables:
            synonyms = self.rows(_SYNONYMS, (schema, None if schema else "PUBLIC", name.upper()))
            found = next(iter(synonyms), None)
        if found is None:
            return None
        columns = []
        for column, type, scale in self.rows(_COLUMNS, found):
            type = re.sub(r"\(\d+\)", "", type)
            kind = Kind.INTEGER if (type, scale) == ("NUMBER", 0) else _KINDS.get(type, Kind.OTHER)
            columns.append(Column(column, kind, type, 0 if type == "DATE" else scale))
        return Table(found[1], ".".join(map(self.quote, found)), columns)

    def clock(self) -> Clock:
        [(now, *walls)] = self.rows(_CLOCK)
        return Clock(now.replace(tzinfo=UTC), tuple(wall - now for wall in walls))

    def identity(self) -> list[Any]:
        address = self.address
        return [
            *place(address.host, address.port or 1521),
            address.options.get("service_name"),
            (address.user or "").lower(),
        ]

    def new_name(self, name: str) -> str:
        return self.quote(name.upper())

    def heading(self, cursor: Any) -> tuple[str, ...]:
        """Names that Oracle has raised to upper case come back in lower case, as from other databases."""
        names = super().heading(cursor)
        heading = tuple(name.lower() if name.isupper() else name for name in names)
        self._result_names = dict(zip(heading, names, strict=True))
        return heading

    def quote_result(self, name: str) -> str:
        return self.quote(self._result_names[name])

    def placeholder(self, index: int) -> str:
        return f":{index + 1}"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, datetime):
            return naive_utc(value)
        if isinstance(value, bool):
            return int(value)
        if isinstance(value, ExactFloat):
            return Decimal(value.text)
        return as_text(value) if isinstance(value, (*DOCUMENTS, UUID, time, Interval)) else value

    def convert(self, value: Any, column: Column) -> Any:
        value = fit(value, column)
        if column.kind is Kind.INSTANT and value is not None:
            return value.isoformat(" ", "microseconds")  # The driver would drop a datetime's zone.
        if column.type in _LOBS and value is not None and isinstance(value, bytes) != (column.type == "BLOB"):
            raise Refused(f"a value of type {type(value).__name__} cannot go into a {column.type}")
        return None if value == "" else self.adapt(value)

    def convert_all(self, values: list[Any], column: Column) -> list[Any] | None:
        # Empty text is NULL here, and must be seen as such in a key.
        return super().convert_all(values, column) and [value or None for value in values]

    def run(self, text: str, values: Sequence[Any] | None = None) -> Any:
        if values:
            self.cursor.setinputsizes(*(_bind_type([value]) for value in values))
        return super().run(text, values)

    def rehearse(self, text: str, values: Sequence[Any] | None = None) -> None:
        self.cursor.parse(text)

    def call(self, text: str, values: list[Any]) -> Executed:
        variables = {}
        for output in (value for value in values if type(value) is Output):
            kind = output.type or (str if output.value is None else type(output.value))
            kind = {list: oracledb.DB_TYPE_CURSOR, datetime: oracledb.DB_TYPE_TIMESTAMP}.get(kind, kind)
            variable = variables[output.name] = self.cursor.var(kind, *[32767] * (kind in (str, bytes)))
            if output.value is not None:
                variable.setvalue(0, output.value)
        self.run(
            f"BEGIN {text}; END;", [variables[each.name] if type(each) is Output else each for each in values]
        )
        outputs = {name: variable.getvalue() for name, variable in variables.items()}
        cursors = [outputs.pop(name) for name in variables if hasattr(outputs[name], "fetchall")]
        results = [
            as_dicts(self.heading(each), each.fetchall())
            for each in (*cursors, *self.cursor.getimplicitresults())
        ]
        return Executed(outputs=outputs, result_sets=results)

    def first_rows(self, text: str, values: Sequence[Any], count: int) -> Page:
        return next(self.pages(text, values, count))

    def pages(self, text: str, values: Sequence[Any], size: int) -> Iterator[Page]:
        self.cursor.arraysize = max(size, 100)
        return super().pages(text, values, size)

    def execute(self, text: str, values: Sequence[Any] | None, keys: Sequence[str]) -> Executed:
        if not keys:
            return super().execute(text, values, keys)
        row = self._returning(text, values or (), ", ".join(keys), [str] * len(keys))
        # The columns' types are not known here, so the values come as text.
        row = [int(each) if each and re.fullmatch(r"0|-?[1-9]\d*", each) else each for each in row]
        return Executed(self.cursor.rowcount, dict(zip(keys, row, strict=False)))

    def _returning(self, text: str, values: Sequence[Any], names: str, types: list[Any]) -> list[Any]:
        outputs = list(map(self.cursor.var, types))
        marks = ", ".join(map(self.placeholder, range(len(values), len(values) + len(outputs))))
        self.run(f"{text}\nRETURNING {names} INTO {marks}", [*values, *outputs])
        return [found[0] for output in outputs if (found := output.getvalue())]

    def execute_many(self, text: str, rows: list[Any]) -> list[Any]:
        # Batch errors are for plain statements only, not for PL/SQL.
        return self._array(text, rows) if _DML.match(text) else super().execute_many(text, rows)

    def _array(self, text: str, rows: list[Any], columns: Sequence[Column | None] = ()) -> list[Any]:
        """For each row, how many it changed or its `Refused`."""
        answers: list[Any] = []
        for start in range(0, len(rows), _ROWS_A_CALL):
            part = rows[start : start + _ROWS_A_CALL]
            values = list(zip(*part, strict=True))
            self.cursor.setinputsizes(*map(_bind_type, values, columns or [None] * len(values)))
            self.cursor.executemany(text, part, batcherrors=True, arraydmlrowcounts=True)
            counts = self.cursor.getarraydmlrowcounts()
            answers += [*counts, *[0] * (len(part) - len(counts))]
            for report in self.cursor.getbatcherrors():
                error = oracledb.DatabaseError(report)
                if self.fault(error) is not Fault.RECORD:
                    raise error
                answers[start + report.offset] = self.explain(error)
        return answers

    def expression(self, index: int, column: Column) -> str:
        if column.kind is Kind.INSTANT:
            return f"TO_TIMESTAMP_TZ({self.placeholder(index)}, 'YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM')"
        return self.placeholder(index)

    def _statement(self, insert: Insert) -> str:
        table, names = insert.table.sql, [self.quote(column.name) for column in insert.columns]
        values = [self.expression(index, column) for index, column in enumerate(insert.columns)]
        if not insert.key:
            return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(values)})"

        def paired(columns: list[Column]) -> list[str]:
            return [f"t.{name} = s.{name}" for name in (self.quote(column.name) for column in columns)]

        row = ", ".join(f"{value} {name}" for value, name in zip(values, names, strict=True))
        update = (
            f" WHEN MATCHED THEN UPDATE SET {', '.join(paired(insert.updated))}" if insert.updated else ""
        )
        return (
            f"MERGE INTO {table} t USING (SELECT {row} FROM dual) s ON ({' AND '.join(paired(insert.key))})"
            f"{update} WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) "
            f"VALUES ({', '.join(f's.{name}' for name in names)})"
        )

    def inserter(self, insert: Insert, values: ColumnValues) -> Send:
        text, rows = self._statement(insert), list(zip(*values, strict=True))

        def send(start: int, stop: int) -> list[Any] | None:
            if insert.returning and not insert.key:
                types = [_RETURNED_AS.get(column.kind, str) for column in insert.returning]
                return [
                    self._returning(text, row, self.names(insert.returning), types)
                    for row in rows[start:stop]
                ]
            answers = self._array(text, rows[start:stop], insert.columns)
            return [
                answer if isinstance(answer, Refused) else self._merged(insert, row)
                for answer, row in zip(answers, rows[start:stop], strict=True)
            ]

        return send

    def _merged(self, insert: Insert, row: Sequence[Any]) -> Sequence[Any] | None:
        return self.read_back(insert, insert.key, insert.key_values(row)) if insert.returning else None

    def start_transaction(self) -> None:
        self.driver.autocommit = False

    def commit(self) -> None:
        super().commit()
        self.driver.autocommit = True

    def rollback(self) -> None:
        super().rollback()
        self.driver.autocommit = True


DIALECT = Oracle
