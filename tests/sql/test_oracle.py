"""Oracle without a server: its SQL is parsed, and its errors are built by the real driver."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import oracledb
import pytest
import sqlglot
from oracledb.errors import _Error

from hinny.connectors import sql
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.dialects.oracle import Oracle, _fetch_as, login
from hinny.connectors.sql.errors import Fault
from hinny.model.errors import Misconfigured, Unavailable
from hinny.model.record import Record
from hinny.model.source import Loading
from tests.sql.targets import opened, refused, write

URL = "oracle://app:hunter22@db.invalid:1521/?service_name=sales"
TX = [("ID", "NUMBER", 0), ("MEMO", "VARCHAR2", None), ("SEEN", "TIMESTAMP(6)", 6)]
TX += [("SENT", "TIMESTAMP(6) WITH TIME ZONE", 6), ("BODY", "CLOB", None)]


def report(code, offset=0):
    if isinstance(code, str):
        return _Error(f"{code}: from the driver")
    return _Error(f"ORA-{code:05}: from the server", code=code, offset=offset)


class Scripted:
    """Stands in for a connection and its cursors. It notes each statement, and plays the dictionary."""

    def __init__(self):
        self.log, self.tables, self.synonyms = [], {"TX": TX}, {}
        self.batch_errors, self.result = [], ((), [])
        self.description, self.rowcount, self.sizes = None, 1, ()

    def cursor(self):
        return self

    def _note(self, text, values):
        # The parser knows no numbered parameters, RETURNING INTO or PL/SQL.
        if not text.startswith("BEGIN"):
            sqlglot.parse_one(re.sub(r":(?=\d)", ":p", text.partition("\nRETURNING")[0]), read="oracle")
        self.log.append(SimpleNamespace(text=text, values=values, sizes=self.sizes, alone=self.autocommit))

    def execute(self, text, values=()):
        if not text.startswith(("SAVEPOINT", "ROLLBACK TO")):
            self._note(text, values)
        assert len(values) == sum(f":{number}" in text for number in range(1, 20))
        heading, self.rows = self.result if text.startswith("SELECT") else ((), [])
        if "systimestamp" in text:
            self.rows = [(datetime.now(UTC).replace(tzinfo=None),) * 3]
        elif "all_objects" in text:
            self.rows = [("APP", values[1])] * (values[1] in self.tables)
        elif "all_synonyms" in text:
            self.rows = self.synonyms.get(values[2], [])
        elif "all_tab_columns" in text:
            self.rows = self.tables[values[1]]
        elif text.startswith("CREATE TABLE"):
            columns = sqlglot.parse_one(text, read="oracle").find_all(sqlglot.exp.ColumnDef)
            self.tables[text.split()[2].strip('"').upper()] = [
                (c.name.upper(), "CLOB" if c.name == "PAYLOAD" else "?", None) for c in columns
            ]
        self.description = [(name,) for name in heading] or None

    def executemany(self, text, rows, *, batcherrors, arraydmlrowcounts):
        self._note(text, rows)
        self.count = len(rows)

    def setinputsizes(self, *sizes):
        self.sizes = sizes

    def var(self, kind):
        return SimpleNamespace(
            getvalue=lambda: kind(41) if self.log[-1].text.startswith("BEGIN") else [kind(41)]
        )

    def getimplicitresults(self):
        return []

    def getarraydmlrowcounts(self):
        return [1] * self.count

    def getbatcherrors(self):
        return self.batch_errors

    def fetchall(self):
        return self.fetchmany(len(self.rows))

    def fetchmany(self, size):
        rows, self.rows = self.rows[:size], self.rows[size:]
        return rows

    def commit(self):
        self.log.append(SimpleNamespace(text="commit"))

    def rollback(self):
        self.log.append(SimpleNamespace(text="rollback"))

    def close(self):
        pass

    def last(self, verb):
        return [entry for entry in self.log if entry.text.startswith(verb)][-1]


@pytest.fixture(autouse=True)
def oracle(monkeypatch):
    scripted = Scripted()
    monkeypatch.setattr(oracledb, "connect", lambda **arguments: scripted)
    return scripted


def test_a_url_names_a_service_or_a_sid():
    arguments = login(Address(URL))
    assert (arguments["user"], arguments["password"]) == ("app", "hunter22")
    assert "(SERVICE_NAME=sales)" in descriptor(URL)
    assert "(SID=XE)" in descriptor("oracle://app@db.invalid/XE")
    assert (
        login(Address("oracle://app@alias?mode=sysdba")).items()
        >= {"dsn": "alias", "mode": oracledb.SYSDBA}.items()
    )


def descriptor(url):
    return oracledb.ConnectParams(**login(Address(url))).get_connect_string()


def test_a_server_on_another_machine_is_reached_by_tls_unless_the_url_says_otherwise():
    assert "(PROTOCOL=tcps)" in descriptor(URL) and "(SSL_SERVER_DN_MATCH=ON)" in descriptor(URL)
    assert "(PROTOCOL=tcp)" in descriptor(URL + "&protocol=tcp")
    assert "(PROTOCOL=tcp)" in descriptor("oracle://app@localhost/XE")


@pytest.mark.parametrize(
    "cause", ['DPY-6003: SID "XE" is not registered', "web proxy response: HTTP/1.1 407"]
)
def test_an_unknown_sid_or_a_proxy_that_wants_a_login_is_no_outage(cause, monkeypatch):
    def refuse(**arguments):
        raise oracledb.OperationalError(_Error(f"DPY-6005: cannot connect to database.\n{cause}"))

    monkeypatch.setattr(oracledb, "connect", refuse)
    with pytest.raises(Misconfigured, match=cause):
        sql.Database(URL).one("SELECT 1 FROM dual")


def test_text_is_bound_so_that_it_equals_a_padded_key(oracle):
    oracle.tables["CODES"] = [("CODE", "CHAR", None), ("MEMO", "VARCHAR2", None)]
    write(sql.upsert(URL, "codes", key="code"), [{"code": "A", "memo": "a"}])
    assert oracle.last("MERGE").sizes == (oracledb.DB_TYPE_CHAR, None)
    write(sql.execute(URL, "DELETE FROM codes WHERE code = :code"), [{"code": "A"}])
    assert oracle.last("DELETE").sizes == (oracledb.DB_TYPE_CHAR,)


def test_a_procedure_gives_its_out_parameters(oracle):
    assert sql.Database(URL).call("close_day(:day, :total)", day=1, out={"total": int}).outputs == {
        "total": 41
    }
    assert oracle.last("BEGIN").text == "BEGIN close_day(:1, :2); END;"


def test_a_group_is_one_array_in_the_transaction_of_its_receipt(oracle):
    oracle.batch_errors = [report(12899, offset=1)]
    payloads = [{"id": "x", "memo": ""}, {"id": "1", "memo": ""}, {"id": 2, "memo": "long"}]
    answers = write(sql.insert(URL, "tx"), payloads)
    assert refused(answers) == [0, 2]
    assert (answers[2].code, str(answers[2])) == ("ORA-12899", "ORA-12899: from the server")
    receipt, rows, note, commit = oracle.log[-4:]
    assert receipt.text.startswith("INSERT INTO hinny_receipts") and not receipt.alone
    assert rows.text == 'INSERT INTO "APP"."TX" ("ID", "MEMO") VALUES (:1, :2)' and not rows.alone
    assert rows.values == [(1, None), (2, "long")]
    assert "ORA-12899" in note.values[0] and commit.text == "commit"


def test_an_upsert_merges_row_by_row_and_never_sets_its_key(oracle):
    write(sql.upsert(URL, "tx", key="id"), [{"id": 1, "memo": "a"}, {"id": 1, "memo": "b"}])
    assert oracle.last("MERGE").text == (
        'MERGE INTO "APP"."TX" t USING (SELECT :1 "ID", :2 "MEMO" FROM dual) s ON (t."ID" = s."ID") '
        'WHEN MATCHED THEN UPDATE SET t."MEMO" = s."MEMO" '
        'WHEN NOT MATCHED THEN INSERT ("ID", "MEMO") VALUES (s."ID", s."MEMO")'
    )
    assert oracle.last("MERGE").values == [(1, "a"), (1, "b")]
    write(sql.upsert(URL, "tx", key="id"), [{"id": 1}])
    assert "WHEN MATCHED" not in oracle.last("MERGE").text


def test_fractions_zones_and_long_text_are_bound_so_that_they_survive(oracle):
    moment = datetime(2026, 1, 31, 9, 30, 0, 5, tzinfo=UTC)
    write(sql.insert(URL, "tx", receipts=False), [{"seen": moment, "sent": moment, "body": "x" * 50_000}])
    insert = oracle.last("INSERT")
    assert insert.sizes == (oracledb.DB_TYPE_TIMESTAMP, None, oracledb.DB_TYPE_CLOB)
    assert insert.values[0][:2] == (moment.replace(tzinfo=None), "2026-01-31 09:30:00.000005+00:00")
    assert "TO_TIMESTAMP_TZ(:2," in insert.text


def test_generated_values_are_returned(oracle):
    assert write(sql.insert(URL, "tx", returning="id", receipts=False), [{"memo": "a"}]) == [41]
    assert oracle.last("INSERT").text.endswith('RETURNING "ID" INTO :2')
    assert sql.Database(URL).execute("INSERT INTO tx (memo) VALUES ('a')", returning="id").generated_keys == {
        "id": 41
    }


def test_a_table_is_found_through_its_synonym(oracle):
    oracle.synonyms["ALIAS"] = [("SALES", "TX")]
    write(sql.insert(URL, "alias"), [{"id": 1}])
    assert oracle.last('INSERT INTO "').text.startswith('INSERT INTO "SALES"."TX"')
    with pytest.raises(Misconfigured, match="no table absent"):
        write(sql.insert(URL, "absent"), [{"id": 1}])


def test_a_batch_error_that_is_no_fault_of_its_row_fails_no_record(oracle):
    oracle.batch_errors = [report(1653)]
    with pytest.raises(Unavailable, match="ORA-01653"):
        write(sql.insert(URL, "tx"), [{"id": 1}])
    assert "commit" not in [entry.text for entry in oracle.log]


def test_a_bad_row_undoes_all_of_execute_many(oracle):
    oracle.batch_errors = [report(1, offset=1)]
    with pytest.raises(sql.Refused, match="ORA-00001"):
        sql.Database(URL).execute_many("UPDATE tx SET id = :id", [{"id": 1}, {"id": 1}])
    assert oracle.log[-1].text == "rollback"


def test_the_dead_letter_table_is_created_and_merged_into(oracle):
    with opened(sql.dead_letters(URL)) as letters:
        assert letters.write([{"a": 1}], [Record()]) is None
    assert '"PAYLOAD" CLOB' in oracle.last("CREATE").text
    assert 't."RECORD_NUMBER" = s."RECORD_NUMBER")' in oracle.last("MERGE").text


def test_names_come_back_in_lower_case_and_a_watermark_is_bound_as_a_timestamp(oracle):
    seen, state = datetime(2026, 1, 31, 9, 30, 0, 5), {}
    oracle.result = ("ID", "SEEN", "camelCase"), [(1, seen, "x")]
    source = sql.select(URL, "SELECT * FROM tx", watermark="seen")
    polls = [[row for chunk in source.chunks(Loading(state)) for row in chunk.payloads()] for _ in range(2)]
    assert polls == [[{"id": 1, "seen": seen, "camelCase": "x"}], []]
    query = oracle.last("SELECT")
    assert '"SEEN" >= :1' in query.text
    assert (query.values, query.sizes) == ([seen - timedelta(minutes=15)], (oracledb.DB_TYPE_TIMESTAMP,))


@pytest.mark.parametrize(
    ("precision", "scale", "stored", "read"),
    [(12, 2, "5", Decimal), (0, -127, "5", int), (0, -127, "0.1", Decimal)],
)
def test_numbers_are_never_read_as_floats(precision, scale, stored, read):
    cursor = SimpleNamespace(
        arraysize=1, var=lambda kind, arraysize, outconverter: outconverter(kind(stored))
    )
    value = _fetch_as(
        cursor, SimpleNamespace(type_code=oracledb.DB_TYPE_NUMBER, precision=precision, scale=scale)
    )
    assert type(value) is read and value == Decimal(stored)


@pytest.mark.parametrize(
    ("fault", "codes"),
    [
        (Fault.RECORD, [1, 1400, 1438, 1722, 1858, 2290, 2291, 12899, 20001, "DPY-3013"]),
        (Fault.AGAIN, [60, 8177]),
        (Fault.LOCKED, [54, 30006]),
        (Fault.OUTAGE, [28, 1033, 1089, 3113, 12541, "DPY-1001", "DPY-4011", "DPY-6005"]),
        (Fault.SETUP, [904, 942, 1017, 1031, 28000, "DPY-4001"]),
    ],
)
def test_errors_are_told_apart_by_code(fault, codes):
    assert {
        code: Oracle.diagnose(oracledb.DatabaseError(report(code))).fault for code in codes
    } == dict.fromkeys(codes, fault)
