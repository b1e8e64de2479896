"""Statements from steps, and what happens when a server cannot be used."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from hinny.connectors import sql
from hinny.connectors.sql.address import Address
from hinny.model.call import Group
from hinny.model.errors import Misconfigured, Unavailable, UsageError
from hinny.model.tables import FlatTable
from tests.sql.targets import in_group, opened, write


@pytest.fixture
def people(target):
    target.create("people", "id INTEGER PRIMARY KEY, name VARCHAR(20)")
    write(sql.insert(target.url, "people"), [{"id": at, "name": name} for at, name in enumerate("abc", 1)])


def test_a_lookup_gives_one_row_or_none_and_refuses_several(db, people):
    assert db.one("SELECT * FROM people WHERE id = :id", id=2) == {"id": 2, "name": "b"}
    assert db.one("SELECT * FROM people WHERE name = :name", {"name": "' OR '1'='1"}) is None
    with pytest.raises(sql.Refused, match="more than one row"):
        db.one("SELECT * FROM people")
    with pytest.raises(UsageError, match="two columns"):
        db.one("SELECT id, id FROM people WHERE id = 1")
    with pytest.raises(Misconfigured):
        db.one("SELECT absent FROM people")


def test_a_lookup_sees_what_others_have_committed_since_the_last(target, db, people):
    assert db.one("SELECT name FROM people WHERE id = 1") == {"name": "a"}
    target.run("UPDATE people SET name = 'new'")
    assert db.one("SELECT name FROM people WHERE id = 1") == {"name": "new"}


@pytest.mark.parametrize(
    ("condition", "params", "ids"),
    [
        ("id IN :ids", {"ids": [1, 3]}, [1, 3]),
        ("id IN (:ids) AND id > :id", {"ids": (1, 3), "id": 1}, [3]),
        ("id IN :ids", {"ids": []}, []),
        ("(:name IS NULL OR name = :name)", {"name": None}, [1, 2, 3]),
        ("(:name IS NULL OR name = :name)", {"name": "b"}, [2]),
        ("name NOT LIKE ':x%' /* :y */ AND id = :id -- it's :z", {"id": 1}, [1]),
        ("name LIKE 'a%'", {}, [1]),
    ],
)
def test_parameters_are_found_outside_strings_and_comments(db, people, condition, params, ids):
    assert sorted(row["id"] for row in db.select(f"SELECT id FROM people WHERE {condition}", params)) == ids


def test_a_statement_tells_how_many_rows_it_matched_and_what_it_generated(target, db):
    target.create("tx", "id NUMBERED, memo VARCHAR(9)")
    db.execute("INSERT INTO tx (memo) VALUES ('50%')")
    assert db.execute("INSERT INTO tx (memo) VALUES (:m)", m="b", returning="id").generated_keys == {"id": 2}
    assert db.execute("UPDATE tx SET memo = memo").affected_rows == 2
    assert target.column("tx", "memo") == ["50%", "b"]


def test_many_rows_are_written_all_or_not_at_all(target, db, people, caplog):
    for statement in ("INSERT INTO people (id) VALUES (:id)", "INSERT INTO people (id) VALUES (:id + 0)"):
        with pytest.raises(sql.Refused):
            db.execute_many(statement, [{"id": 4}, {"id": 1}, *({"id": 10 + n} for n in range(500))])
    assert target.column("people", "id") == [1, 2, 3]
    assert not caplog.records


def test_many_rows_fill_columns_by_parameter_name(target, db):
    target.create("tx", "id INTEGER, n INTEGER")
    insert = "INSERT INTO tx (id, n) VALUES (:b, :a)"
    assert db.execute_many(insert, [{"a": 10, "b": 1, "more": 0}, {"b": 2, "a": 20}]) == [1, 1]
    assert db.execute_many(insert, [{"a": 30, "b": 3}, {"A": 40, "B": 4}]) == [1, 1]
    assert sorted(target.rows("tx")) == [(1, 10), (2, 20), (3, 30), (4, 40)]


def test_a_reader_may_stop_early(db, target):
    target.create("tx", "id INTEGER")
    write(sql.insert(target.url, "tx"), [{"id": number} for number in range(5000)])
    rows = db.select("SELECT id FROM tx ORDER BY id", fetch_size=10)
    assert next(rows) == {"id": 0}
    rows.close()
    assert db.execute("DELETE FROM tx WHERE id >= 20").affected_rows == 4980
    for size in (1, 7, 10, 20, 21):
        assert [row["id"] for row in db.select("SELECT id FROM tx ORDER BY id", fetch_size=size)] == [
            *range(20)
        ]


def test_threads_share_a_small_pool(target, people):
    with sql.Database(target.url, pool_size=2) as db, ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: db.one("SELECT id FROM people WHERE id = :id", id=n % 3 + 1), range(90))
        assert [row["id"] for row in found] == [1, 2, 3] * 30


def test_a_connection_that_was_dropped_while_idle_is_replaced(served):
    served.create("tx", "id INTEGER")
    with sql.Database(served.url) as db:
        for number in (1, 2):
            db.execute("INSERT INTO tx VALUES (:id)", id=number)
            served.server.drop_connections()
        assert db.one("SELECT count(*) AS n FROM tx") == {"n": 2}


def test_a_server_that_is_down_is_an_outage(served):
    served.create("tx", "id INTEGER")
    sink = sql.insert(served.url, "tx")
    with opened(sink) as writer, in_group():
        served.server.stop()
        with pytest.raises(Unavailable):
            writer.write([{"id": 1}], [])
    for use in (lambda: write(sink, [{}]), lambda: list(sql.select(served.url, "SELECT 1"))):
        with pytest.raises(Unavailable, match="Cannot connect") as outage:
            use()
        assert served.server.password not in str(outage.value) and not outage.value.maybe_sent


def test_a_result_that_is_cut_off_is_never_taken_for_a_whole_one(served):
    numbers = "generate_series(1, 3000000) AS seq" if served.kind == "postgres" else "seq_1_to_3000000"
    rows = iter(sql.select(served.url, f"SELECT seq FROM {numbers}"))
    next(rows)
    served.server.drop_connections()
    with pytest.raises(Unavailable):
        sum(1 for _ in rows)


def test_a_wrong_login_is_a_mistake_whose_message_holds_no_password(served):
    wrong_password = served.url.replace(served.server.password, "not-the-password")
    for url in (wrong_password, served.url + "_absent", served.url + "?no_such_option=1"):
        with pytest.raises(Misconfigured) as error:
            sql.Database(url).one("SELECT 1")
        shown = f"{error.value} {sql.Database(url)} {sql.insert(url, 'tx')} {sql.select(url, 'SELECT 1')}"
        assert "not-the-password" not in shown and served.server.password not in shown


def test_the_password_may_come_from_the_environment(served, monkeypatch):
    monkeypatch.setenv("PGPASSWORD" if served.kind == "postgres" else "MYSQL_PWD", served.server.password)
    url = served.url.replace(f":{served.server.password}", "")
    assert list(sql.select(url, "SELECT 1 AS n")) == [{"n": 1}]


def test_a_deadlock_is_tried_again(served):
    served.create("tx", "id INTEGER PRIMARY KEY, amount INTEGER")
    served.run("INSERT INTO tx VALUES (1, 0), (2, 0)")
    if served.kind == "postgres":
        served.run(f"ALTER DATABASE {served.url.rpartition('/')[2]} SET deadlock_timeout = 50")
    nap = "length(pg_sleep(0.15)::text)" if served.kind == "postgres" else "sleep(0.15)"
    sink = sql.execute(served.url, f"UPDATE tx SET amount = amount + 1 + {nap} WHERE id = :id")
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda ids: write(sink, [{"id": each} for each in ids]), [(1, 2), (2, 1)])
    assert list(answers) == [[None, None]] * 2
    assert served.rows("tx") == [(1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("url", "login"),
    [
        ("postgres://u:p%40ss@db:5433/x", {"user": "u", "password": "p@ss", "host": "db", "port": 5433}),
        ("postgresql+psycopg2://u:a@b/c?d#@db/x", {"user": "u", "password": "a@b/c?d#", "host": "db"}),
        ("mysql://[::1]/x?user=a@b", {"host": "::1"}),
    ],
)
def test_urls_are_read_as_people_write_them(url, login):
    address = Address(url)
    found = {name: getattr(address, name) for name in ("user", "password", "host", "port", "database")}
    assert {name: value for name, value in found.items() if value} == {**login, "database": "x"}


@pytest.mark.parametrize("url", ["x.db", "postgress://u:hunter22@h/d", "sqlite://", "sqlite:///x?a=1", None])
def test_a_url_that_cannot_be_used_is_refused(url):
    with pytest.raises(UsageError) as error:
        sql.Database(url)
    assert "hunter22" not in str(error.value)


def test_writing_to_sqlite_imports_no_other_database_library(lite):
    lite.create("tx", "id INTEGER")
    script = (
        "import sys; from hinny.connectors import sql;"
        f"sql.Database({lite.url!r}).execute_many('INSERT INTO tx (id) VALUES (:id)', [{{'id': 1}}]);"
        "assert not {'sqlalchemy', 'psycopg', 'pymysql', 'oracledb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert lite.rows("tx") == [(1,)]


@pytest.mark.parametrize("condition", ["NOT (id IN :ids)", "not id in (:ids)"])
def test_an_empty_list_is_refused_wherever_not_stands_before_its_in(tmp_path, condition):
    with sql.Database(f"sqlite:///{tmp_path}/a.db") as database:
        database.execute("CREATE TABLE t AS SELECT 1 AS id")
        with pytest.raises(sql.Refused, match="empty list"):
            database.one(f"SELECT id FROM t WHERE {condition}", ids=[])
        assert database.one("SELECT id FROM t WHERE id IS NOT NULL AND id IN :ids", ids=[]) is None


def test_execute_many_lets_the_database_round_as_execute_does(pg):
    pg.create("tx", "amount NUMERIC(5, 2)")
    with sql.Database(pg.url) as db:
        assert db.execute_many(
            "INSERT INTO tx (amount) VALUES (:amount)", [{"amount": Decimal("1.005")}]
        ) == [1]
    assert pg.column("tx", "amount") == [Decimal("1.01")]


@pytest.mark.parametrize(
    ("statement", "rows"),
    [("INSERT INTO tx (id) VALUES (:id)", [1, 2]), ("INSERT INTO tx (id) SELECT :id + 1", [])],
)
def test_groups_are_said_to_be_written_together_only_if_they_were(lite, statement, rows):
    lite.create("tx", "id INTEGER")
    with sql.Database(lite.url) as db, in_group():
        is_written = db.execute_together(statement, [Group("a"), Group("b")], FlatTable(("id",), [1, 2]))
    assert lite.column("tx", "id") == rows and is_written == bool(rows)
