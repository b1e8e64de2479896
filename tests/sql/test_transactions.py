"""Several statements in one transaction."""

import pytest

from hinny.connectors import sql
from tests.sql.targets import in_group

INSERT = "INSERT INTO people (id) VALUES (:id)"


@pytest.fixture
def ids(target, db):
    target.create("people", "id INTEGER PRIMARY KEY")
    return lambda: [row["id"] for row in db.select("SELECT id FROM people ORDER BY id")]


def test_a_transaction_sees_its_own_writes_and_an_error_undoes_them_all(db, ids):
    def work(tx):
        tx.execute(INSERT, {"id": 1})
        assert tx.execute_many(INSERT, [{"id": 2}, {"id": 3}]) == [1, 1]
        assert len(list(tx.select("SELECT id FROM people"))) == 3
        tx.execute(INSERT, {"id": 1})

    with pytest.raises(sql.Refused):
        db.transaction(work)
    assert ids() == []


def test_a_statement_whose_error_is_caught_is_undone_alone(db, ids):
    def work(tx):
        tx.execute(INSERT, {"id": 1})
        with pytest.raises(sql.Refused):
            tx.execute_many(INSERT, [{"id": 2}, {"id": 1}])
        return tx.execute(INSERT, {"id": 3}).affected_rows

    assert db.transaction(work) == 1
    assert ids() == [1, 3]


def test_a_repeated_group_gets_the_answer_of_its_transaction_and_does_not_run_it_again(db, ids):
    for _ in range(2):
        with in_group("g"):
            assert db.transaction(lambda tx: tx.execute(INSERT, {"id": 1}).affected_rows) == 1
    assert ids() == [1]


PROCEDURES = {
    "postgres": """CREATE PROCEDURE pay(given int, INOUT running int, OUT memo text, OUT paid refcursor)
        LANGUAGE plpgsql AS $$ BEGIN INSERT INTO people VALUES (given); running = running + given;
        memo = 'done'; OPEN paid FOR SELECT id FROM people; END $$""",
    "mariadb": """CREATE PROCEDURE pay(given INT, INOUT running INT, OUT memo TEXT, OUT paid INT)
        BEGIN INSERT INTO people VALUES (given); SET running = running + given, memo = 'done';
        SELECT id FROM people; END""",
}


def test_a_procedure_gives_its_out_parameters_and_results_and_runs_once_for_a_group(served):
    served.create("people", "id INTEGER PRIMARY KEY")
    served.run(PROCEDURES[served.kind])
    call, out = "{call pay(:id, :total, :note, :rows)}", ["total", "note", "rows"]
    with sql.Database(served.url) as db:
        for _ in range(2):
            with in_group("g"):
                done = db.call(call, {"id": 2, "total": 40}, out=out)
            assert (done.outputs["total"], done.outputs["note"], done.result_sets) == (
                42,
                "done",
                [[{"id": 2}]],
            )
        with pytest.raises(sql.Refused):
            db.call(call, id=2, total=0, out=out)
        assert db.transaction(lambda tx: tx.call(call[6:-1], id=3, total=1, out=out).outputs["total"]) == 4
    assert served.column("people", "id") == [2, 3]
