"""What is particular to SQLite, PostgreSQL and MariaDB."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import uuid4

import pytest

from hinny import SinkContext
from hinny.connectors import sql
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import connected
from hinny.model.errors import Misconfigured, Unavailable
from tests.servers import wait_until
from tests.sql.targets import Target, opened, refused, write

NOON = datetime(2026, 1, 31, 12, tzinfo=timezone(timedelta(hours=2)))


def test_sqlite_does_not_create_a_database_for_a_mistyped_path(tmp_path):
    with pytest.raises(Misconfigured, match="no database file"):
        write(sql.insert(f"sqlite:///{tmp_path}/typo.db", "tx"), [{"id": 1}])
    assert not (tmp_path / "typo.db").exists()


def test_sqlite_refuses_a_decimal_that_it_would_round(lite):
    lite.create("v", "amount NUMERIC, exact TEXT")
    long = Decimal("12345678901234567.89")
    assert refused(write(sql.insert(lite.url, "v"), [{"amount": long}, {"exact": long}])) == [0]
    assert lite.rows("v") == [(None, str(long))]


def test_sqlite_locked_by_another_writer_is_an_outage(lite):
    lite.create("tx", "id INTEGER")
    with closing(sqlite3.connect(lite.url.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="locked"):
            write(sql.insert(lite.url + "?timeout=0.01", "tx"), [{"id": 1}])


@pytest.mark.parametrize("action", ["ABORT", "FAIL", "ROLLBACK"])
def test_sqlite_trigger_fails_its_row_however_much_it_undoes(lite, action):
    lite.create("tx", "id INTEGER")
    lite.run(f"CREATE TRIGGER t BEFORE INSERT ON tx WHEN new.id = 2 BEGIN SELECT RAISE({action}, 'no'); END")
    for _ in range(2):
        assert refused(write(sql.insert(lite.url, "tx"), [{"id": n} for n in range(5)], group_id="g")) == [2]
    assert lite.column("tx", "id") == [0, 1, 3, 4]


def test_odd_names_are_quoted(target):
    quote = "`" if target.kind == "mariadb" else '"'
    target.create(
        f"{quote}Order 100%{quote}",
        'id NUMBERED, "a%s b" INTEGER UNIQUE, "select" INTEGER'.replace('"', quote),
    )
    row = {"a%s b": 1, "select": 2}
    assert write(sql.insert(target.url, "Order 100%"), [row]) == [None]
    assert write(sql.upsert(target.url, "Order 100%", key="a%s b", returning="select"), [row]) == [2]


@pytest.mark.parametrize("sink", [sql.insert, lambda url, table: sql.upsert(url, table, key="id")])
def test_postgres_takes_its_own_types(pg, sink):
    pg.run("CREATE SCHEMA sales; CREATE DOMAIN cents AS bigint")
    row = {
        "id": uuid4(),
        "doc": {"a": ["x\ty", None]},
        "tags": ['a"b', "c\\d", None, "NULL", "{,}"],
        "grid": [[1, 2], [3, 4]],
        "span": timedelta(days=-1, seconds=5, microseconds=7),
        "seen": NOON,
        "flag": True,
        "paid": 5,
        "ratio": float("inf"),
    }
    types = [
        "uuid UNIQUE",
        "jsonb",
        "text[]",
        "int[]",
        "interval",
        "timestamptz",
        "boolean",
        "cents",
        "float8",
    ]
    pg.create("sales.v", ", ".join(map("{} {}".format, row, types)))
    assert write(sink(pg.url, "sales.v"), [row]) == [None]
    assert list(sql.select(pg.url, "SELECT * FROM sales.v")) == [row]


def test_postgres_refuses_what_text_cannot_hold(pg):
    pg.create("v", "memo text")
    assert refused(write(sql.insert(pg.url, "v"), [{"memo": m} for m in ("a\0", "", b"x", "b")])) == [0, 2]
    assert pg.column("v", "memo") == ["", "b"]


def test_postgres_is_not_misled_by_a_row_that_quotes_an_error(pg):
    pg.create("v", "memo text CHECK (length(memo) < 5)")
    memos = ["a", "b", "x\nCOPY v, line 1", "c"]
    answers = write(sql.insert(pg.url, "v"), [{"memo": memo} for memo in memos])
    assert refused(answers) == [2] and "COPY" not in str(answers[2])


def test_postgres_views_and_generated_columns_mean_what_they_do_for_an_insert(pg):
    pg.create("tx", "id int GENERATED ALWAYS AS IDENTITY, amount int")
    pg.run("CREATE VIEW paid AS SELECT amount FROM tx WHERE amount > 0 WITH CHECK OPTION")
    assert refused(write(sql.insert(pg.url, "paid"), [{"amount": 1}, {"amount": 0}])) == [1]
    with pytest.raises(Misconfigured, match="GENERATED ALWAYS"):
        write(sql.insert(pg.url, "tx"), [{"id": 9, "amount": 1}])


def test_postgres_takes_two_spellings_of_one_key_in_order(pg):
    pg.create("v", "id numeric PRIMARY KEY, n int")
    assert not refused(write(sql.upsert(pg.url, "v", key="id"), [{"id": "1.0", "n": 1}, {"id": "1", "n": 2}]))
    assert pg.rows("v") == [(1, 2)]


def test_a_trigger_that_raises_fails_its_row(served):
    served.create("tx", "id INTEGER")
    if served.kind == "postgres":
        body = "BEGIN IF new.id = 1 THEN RAISE 'frozen' USING errcode = 'AB123'; END IF; RETURN new; END"
        served.run(f"CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
        action = "EXECUTE FUNCTION judge()"
    else:
        action = "IF new.id = 1 THEN SIGNAL SQLSTATE '45000' SET message_text = 'frozen'; END IF"
    served.run(f"CREATE TRIGGER judge BEFORE INSERT ON tx FOR EACH ROW {action}")
    answers = write(sql.insert(served.url, "tx"), [{"id": n} for n in range(3)])
    assert list(map(str, answers)) == ["None", "frozen", "None"]


def test_mariadb_is_made_strict_and_keeps_moments_in_any_zone(maria):
    maria.create("v", "memo VARCHAR(2), seen TIMESTAMP NULL")
    url = maria.url + "?init_command=SET sql_mode='', time_zone='-05:00'"
    assert refused(write(sql.insert(url, "v"), [{"memo": "long"}, {"seen": NOON}])) == [0]
    assert maria.column("v", "unix_timestamp(seen)") == [NOON.astimezone(UTC).timestamp()]


def test_mariadb_refuses_a_row_larger_than_a_packet_and_takes_a_group_that_is(maria):
    maria.create("v", "memo LONGTEXT")
    sizes = [6_000_000, 6_000_001, 6_000_002, 17_000_000]
    answers = write(sql.insert(maria.url, "v"), [{"memo": "x" * size} for size in sizes])
    assert refused(answers) == [3] and "max_allowed_packet" in str(answers[3])
    assert maria.column("v", "length(memo)") == sizes[:3]


def test_mariadb_table_without_transactions_needs_the_opt_out(maria):
    maria.run("CREATE TABLE tx (id INTEGER CHECK (id <> 2)) ENGINE=MyISAM")
    payloads = [{"id": n} for n in range(4)]
    with pytest.raises(Misconfigured, match="InnoDB"):
        write(sql.insert(maria.url, "tx"), payloads)
    assert refused(write(sql.insert(maria.url, "tx", receipts=False), payloads)) == [2]
    assert maria.column("tx", "id") == [0, 1, 3]


def test_postgres_rows_can_be_written_back_as_they_were_read(pg):
    pg.run("CREATE TABLE origin AS SELECT '[1,3)'::int4range AS span, '10.0.0.1/8'::inet AS host")
    pg.create("copied", "LIKE origin")
    assert write(sql.insert(pg.url, "copied"), list(sql.select(pg.url, "SELECT * FROM origin"))) == [None]
    assert pg.rows("copied") == pg.rows("origin")


def test_postgres_blames_a_parameter_of_an_odd_type_on_its_record_and_a_wrong_type_on_the_job(pg):
    pg.create("tx", "id int, amount int")
    pg.run("INSERT INTO tx VALUES (1, 0)")
    sink = sql.execute(pg.url, "UPDATE tx SET amount = :amount WHERE id = :id")
    payloads = [{"id": 1, "amount": True}, {"id": 1, "amount": 5}, {"id": NOON, "amount": 6}]
    assert refused(write(sink, payloads)) == [0, 2]
    assert pg.rows("tx") == [(1, 5)]
    with pytest.raises(Misconfigured, match="boolean"):
        write(sink, payloads[:1] * 2)


def test_mariadb_refuses_a_time_that_it_would_store_an_hour_off(maria):
    back = int(datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp())
    for table, rows in {
        "": "(900, 'N')",
        "_name": "('Test/Zone', 900)",
        "_transition_type": "(900, 0, 3600, 0, 'W'), (900, 1, 7200, 1, 'S')",
        "_transition": f"(900, {back - 200 * 86400}, 1), (900, {back}, 0)",
    }.items():
        maria.run(f"REPLACE INTO mysql.time_zone{table} VALUES {rows}")
    maria.create("v", "seen TIMESTAMP NULL")
    moments = [back + minutes * 60 for minutes in (-90, -30, 30, 90)]
    rows = [{"seen": datetime.fromtimestamp(moment, UTC)} for moment in moments]
    answers = write(sql.insert(maria.url + "?init_command=SET time_zone='Test/Zone'", "v"), rows)
    (twice,) = refused(answers)
    assert "an hour off" in str(answers[twice])
    assert maria.column("v", "unix_timestamp(seen)") == moments[:twice] + moments[twice + 1 :]
    assert not refused(write(sql.insert(maria.url + "?init_command=SET time_zone='%2B00:00'", "v"), rows))


def test_postgres_takes_as_many_values_as_its_limit_and_fails_a_record_with_more(pg):
    with sql.Database(pg.url) as db:
        assert db.one("SELECT 7 IN :ids AS found", ids=list(range(65_535))) == {"found": True}
        with pytest.raises(sql.Refused, match="65,535"):
            db.one("SELECT 7 IN :ids AS found", ids=list(range(65_536)))


def test_an_empty_list_matches_nothing_after_in_and_is_refused_after_not_in(db, target):
    target.create("v", "id INTEGER")
    target.run("INSERT INTO v VALUES (1)")
    assert db.one("SELECT id FROM v WHERE id IN :ids", ids=[]) is None
    with pytest.raises(sql.Refused):
        db.one("SELECT id FROM v WHERE id NOT IN :ids", ids=[])


def test_mariadb_waits_out_a_lock_where_rows_cannot_be_undone(maria, monkeypatch):
    monkeypatch.setattr("hinny.connectors.sql.dialects.mysql.connection.LOCK_WAIT", 0)
    maria.run("CREATE TABLE tx (id INTEGER) ENGINE=MyISAM")
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'"
    with opened(sql.insert(maria.url, "tx", receipts=False)) as sink, ThreadPoolExecutor() as pool:
        with connected(Address(maria.url)) as other:
            other.run("LOCK TABLES tx READ")
            answers = pool.submit(sink.write, [{"id": 1}], [None])
            wait_until(lambda: answers.done() or maria.run(waiting))
        assert answers.result() is None
    assert maria.column("tx", "id") == [1]


def test_firebird_is_left_with_no_connection(firebird):
    target = Target("firebird", firebird.new_database(), firebird)
    target.create("tx", "id INTEGER")
    count = "SELECT count(*) FROM mon$attachments WHERE mon$system_flag = 0"
    before, sink = target.run(count), sql.insert(target.url, "tx").open(SinkContext())
    assert target.run(count) != before
    sink.commit()
    assert target.run(count) == before
