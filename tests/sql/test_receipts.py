"""A group that is written again changes nothing, and gets the same answers."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from hinny import Job
from hinny.connectors import files, sql
from hinny.model.errors import Misconfigured, Unavailable
from hinny.model.result import Result, Status
from tests.sql.proxy import losing_replies
from tests.sql.targets import in_group, opened, refused, write

# No key, so that a duplicate would show.
TX = "id INTEGER CHECK (id >= 0)"
GROUP = [{"id": 1}, {"id": -2}, {"id": "x"}, {"id": 4}]


class Crash(BaseException):
    pass


def test_a_repeated_group_gets_its_first_answers(target):
    target.create("tx", f"serial_no NUMBERED, {TX}")
    sink = sql.insert(target.url, "tx", returning="serial_no")
    first, again = write(sink, GROUP, group_id="g"), write(sink, GROUP, group_id="g")
    assert list(map(repr, again)) == list(map(repr, first))
    assert refused(again) == [1, 2] and again[1].code == first[1].code
    assert target.rows("tx") == [(first[0], 1), (first[3], 4)]


def test_two_writers_of_one_group_write_it_once(target):
    target.create("tx", TX)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: write(sql.insert(target.url, "tx"), GROUP, group_id="g"), range(4))
    assert list(map(refused, answers)) == [[1, 2]] * 4
    assert target.column("tx", "id") == [1, 4]


@pytest.mark.parametrize("receipts", [True, False])
def test_a_commit_whose_reply_is_lost_is_an_outage(served, receipts):
    served.create("tx", TX)
    with losing_replies(served, 1) as url:
        with pytest.raises(Unavailable) as outage:
            write(sql.insert(url, "tx", receipts=receipts), GROUP, group_id="g")
        assert outage.value.maybe_sent is not receipts
        assert refused(write(sql.insert(url, "tx", receipts=receipts), GROUP, group_id="g")) == [1, 2]
    assert served.column("tx", "id") == ([1, 4] if receipts else [1, 1, 4, 4])


def test_a_constraint_that_fails_at_the_commit_fails_its_rows_alone_and_once(target):
    if target.kind in ("mariadb", "firebird"):
        pytest.skip("it has no deferred constraints")
    target.create("parent", "id INTEGER PRIMARY KEY")
    target.create("child", "id INTEGER, parent INTEGER REFERENCES parent (id) DEFERRABLE INITIALLY DEFERRED")
    children = [{"id": at, "parent": 9 if at in (1, 5) else None} for at in range(7)]
    for _ in range(2):
        assert refused(write(sql.insert(target.url, "child"), children, group_id="g")) == [1, 5]
    assert target.column("child", "id") == [0, 2, 3, 4, 6]


def test_writes_from_an_aggregator_function_happen_once(target, db):
    target.create("tx", TX)
    target.create("log", "note VARCHAR(40)")

    def aggregator():
        return [
            db.execute_many("INSERT INTO tx (id) VALUES (:id)", [{"id": 1}, {"id": 2}]),
            db.execute("INSERT INTO log VALUES (:note)", note=uuid4().hex),
            db.execute_many("UPDATE tx SET id = id + 10 WHERE id < :top", [{"top": 3}, {"top": 0}]),
            refused(db.execute_many("INSERT INTO tx (id) VALUES (:id)", GROUP, isolate=True)),
        ]

    with in_group("g"):
        first = aggregator()
    with in_group("g"):
        assert aggregator() == first
    assert (first[0], first[1].affected_rows, first[2], first[3]) == ([1, 1], 1, [2, 0], [1, 2])
    assert target.column("tx", "id") == [1, 4, 11, 12]
    assert len(target.rows("log")) == 1


@pytest.mark.parametrize("look", ["one", "select"])
def test_code_that_looks_before_it_writes_loses_and_repeats_nothing(target, db, look):
    target.create("tx", TX)
    target.create("log", "id INTEGER, token VARCHAR(40)")

    def aggregator(writes_left):
        for number in (1, 2, 1, 3):
            found = getattr(db, look)("SELECT id FROM tx WHERE id = :id", id=number)
            inserts = [] if list(found or ()) else ["INSERT INTO tx VALUES (:id)"]
            for statement in [*inserts, "INSERT INTO log VALUES (:id, :token)"]:
                if (writes_left := writes_left - 1) < 0:
                    raise Crash
                db.execute(statement, id=number, token=uuid4().hex)

    for crash_after in range(7):
        with in_group("g"), pytest.raises(Crash):
            aggregator(crash_after)
    with in_group("g"):
        aggregator(99)
    assert target.column("tx", "id") == [1, 2, 3]
    assert target.column("log", "id") == [1, 1, 2, 3]


def test_after_reading_more_than_a_receipt_holds_no_write_is_lost(lite):
    lite.create("tx", TX)
    write(sql.insert(lite.url, "tx"), [{"id": number} for number in range(10_001)])
    with sql.Database(lite.url) as db:
        for wanted in ([20_001], [20_001, 20_002]):
            with in_group("g"):
                known = {row["id"] for row in db.select("SELECT id FROM tx")}
                for number in sorted(set(wanted) - known):
                    db.execute("INSERT INTO tx VALUES (:id)", id=number)
    assert lite.column("tx", "id") == [*range(10_001), 20_001, 20_002]
    assert max(lite.column("hinny_receipts", "length(coalesce(outcome, ''))")) < 100


def test_a_definition_made_in_an_aggregator_is_not_made_again(target, db):
    target.tables.append("made")
    for _ in range(2):
        with in_group("g"):
            db.execute("CREATE TABLE made (id INTEGER)")
            db.execute("INSERT INTO made VALUES (1)")
    assert target.column("made", "id") == [1]


def test_receipts_are_pruned_only_for_an_instance_that_cannot_repeat_a_group(target, db):
    target.create("tx", TX)
    assert db.prune_receipts(Result(job="job", instance_id="instance")) == 0
    write(sql.insert(target.url, "tx"), GROUP, GROUP)
    assert db.prune_receipts(Result(job="job", instance_id="instance", status=Status.FAILED, open=True)) == 0
    assert db.prune_receipts(Result(job="job", instance_id="other")) == 0
    assert db.prune_receipts(Result(job="job", instance_id="instance")) == 2
    assert target.rows("hinny_receipts", "id") == []


def test_a_user_who_may_not_create_the_table_is_given_its_ddl_and_the_way_out(served, tmp_path):
    served.create("tx", TX)
    name = "u" + uuid4().hex[:8]
    if served.kind == "postgres":
        user = name
        served.run(f"CREATE USER {user} PASSWORD 'open-sesame'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    else:
        user = f"{name}@'127.0.0.1'"
        served.run(f"CREATE USER {user} IDENTIFIED BY 'open-sesame'")
    served.run(f"GRANT SELECT, INSERT ON tx TO {user}")
    url = served.url.replace(f"hinny:{served.server.password}", f"{name}:open-sesame")
    with pytest.raises(Misconfigured, match="receipts=False") as error, opened(sql.insert(url, "tx")):
        pass
    write(sql.insert(url, "tx", receipts=False), [{"id": 0}])
    served.run(str(error.value).partition("Have it created with: ")[2])
    with sql.Database(url) as reader, in_group():
        assert reader.one("SELECT id FROM tx") == {"id": 0}
    served.run(f"GRANT SELECT, INSERT, UPDATE ON hinny_receipts TO {user}")
    write(sql.insert(url, "tx"), GROUP, GROUP, group_id="g")
    assert served.column("tx", "id") == [0, 1, 4]
    job = Job("j")
    ids = iter((7, 8))
    job.step(lambda row: {"id": next(ids)})
    job.aggregator(sql.insert(url, "tx"))
    (tmp_path / "tx.csv").write_text("id,name\n1,Ada\n")
    assert all(job.run(files.read(tmp_path / "tx.csv"), fresh=fresh).ok for fresh in (False, True))
    assert served.column("tx", "id") == [0, 1, 4, 7, 8]
