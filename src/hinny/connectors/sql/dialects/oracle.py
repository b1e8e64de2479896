"""Oracle, through python-oracledb: array binding, with each bad row reported by its offset."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from operator import itemgetter
from typing import Any, ClassVar
from uuid import UUID

import oracledb

from hinny.connectors.sql.address import Address, place
from hinny.connectors.sql.connection import Column, Connection, Executed, Insert, Page, Send, Table, closest
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.values import Kind, as_text, fit, naive_utc
from hinny.watermarks import Clock

_ORA_FAULTS = {
    # Constraints, and values that do not fit. 2091 is a deferred constraint, and 14400 a missing partition.
    **dict.fromkeys((1, 1400, 1401, 1402, 1407, 2091, 2290, 2291, 2292, 12899, 14400, 30926), Fault.RECORD),
    **dict.fromkeys((1403, 1422, 1426, 1427, 1438, 1461, 1465, 1476, 1722, 6502, 40441, 61800), Fault.RECORD),
    **dict.fromkeys(range(1830, 1866), Fault.RECORD),  # Dates.
    **dict.fromkeys(range(20000, 21000), Fault.RECORD),  # RAISE_APPLICATION_ERROR.
    **dict.fromkeys((54, 60, 2049, 4061, 4068, 8177, 30006), Fault.AGAIN),
    # Out of sessions or space, starting or stopping, or not reachable.
    **dict.fromkeys((18, 20, 257, 1013, 1536, 1652, 1653, 1654, 1688, 1691, 4031, 30036), Fault.OUTAGE),
    **dict.fromkeys((1033, 1034, 1089, 3113, 3114, 3135, 12514, 12537), Fault.OUTAGE),
    **dict.fromkeys((1109, 12170, 12516, 12519, 12520, 12528, 12541, 12543, 16000), Fault.OUTAGE),
}
_DRIVER_FAULTS = {
    **dict.fromkeys((3002, 3013, 4003, 4004, 4012, 4013, 4014, 4015, 4016), Fault.RECORD),
    **dict.fromkeys((1001, 4011, 4024, 4033, 6000, 6001, 6005), Fault.OUTAGE),
}
_KINDS = {
    **dict.fromkeys(("CHAR", "NCHAR", "VARCHAR2", "NVARCHAR2", "CLOB", "NCLOB", "LONG"), Kind.TEXT),
    **dict.fromkeys(("FLOAT", "BINARY_FLOAT", "BINARY_DOUBLE"), Kind.FLOAT),
    **dict.fromkeys(("RAW", "LONG RAW", "BLOB"), Kind.BINARY),
    **dict.fromkeys(("DATE", "TIMESTAMP"), Kind.TIMESTAMP),
    **dict.fromkeys(("TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE"), Kind.INSTANT),
    "NUMBER": Kind.DECIMAL,
    "BOOLEAN": Kind.BOOLEAN,
}
_LOBS = {"CLOB": oracledb.DB_TYPE_CLOB, "NCLOB": oracledb.DB_TYPE_NCLOB, "BLOB": oracledb.DB_TYPE_BLOB}
_READ_WHOLE = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_RETURNED_AS = {
    Kind.INTEGER: int,
    Kind.DECIMAL: Decimal,
    Kind.FLOAT: float,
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
    return None


class Oracle(Connection):
    types: ClassVar = {
        "name": "VARCHAR2(200 CHAR)",
        "text": "CLOB",
        "integer": "NUMBER(19)",
        "time": "TIMESTAMP WITH TIME ZONE",
    }
    standalone = "create|alter|drop|truncate|rename|grant|revoke|analyze|comment|purge"
    first_row = "FETCH FIRST 1 ROWS ONLY"

    def __init__(self, address: Address, driver: Any) -> None:
        driver.autocommit, driver.outputtypehandler = True, _fetch_as
        super().__init__(address, driver)
        self._result_names: dict[str, str] = {}

    @classmethod
    def open(cls, address: Address, *, create: bool) -> Oracle:
        return cls(address, oracledb.connect(**{"expire_time": 1, **address.driver_arguments()}))

    @staticmethod
    def diagnose(error: Exception) -> tuple[Fault, str | None, str] | None:
        if not isinstance(error, oracledb.Error):
            return None
        report = error.args[0]
        code = getattr(report, "full_code", "")
        message = " ".join(line for line in str(report).splitlines() if not line.startswith("Help: "))
        if getattr(report, "is_session_dead", False) or getattr(report, "isrecoverable", False):
            return Fault.OUTAGE, code, message
        faults = {"ORA": _ORA_FAULTS, "DPY": _DRIVER_FAULTS}.get(code[:3])
        return faults.get(int(code[4:]), Fault.SETUP) if faults else Fault.SETUP, code or None, message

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
            columns.append(Column(column, kind, type))
        return Table(found[1], ".".join(map(self.quote, found)), columns)

    def clock(self) -> Clock:
        [(now, *walls)] = self.rows(_CLOCK)
        return Clock(now.replace(tzinfo=UTC), tuple(wall - now for wall in walls))

    def identity(self) -> list[Any]:
        login = self.address.login
        server = place(login.get("host", ""), login.get("port", 1521))
        return [*server, self.address.options.get("service_name"), login.get("user", "").lower()]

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

    @staticmethod
    def placeholder(index: int) -> str:
        return f":{index + 1}"

    def adapt(self, value: Any) -> Any:
        if isinstance(value, datetime):
            return naive_utc(value)
        if isinstance(value, bool):
            return int(value)
        return as_text(value) if isinstance(value, dict | list | UUID | time) else value

    def convert(self, value: Any, column: Column) -> Any:
        value = fit(value, column.kind)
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
                if self.address.fault(error) is not Fault.RECORD:
                    raise error
                answers[start + report.offset] = self.address.explain(error)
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

    def inserter(self, insert: Insert, columns: list[list[Any]]) -> Send:
        text, rows = self._statement(insert), list(zip(*columns, strict=True))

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
