"""Stored procedures and functions, on real servers."""

import pytest

from hinny.connectors import sql
from tests.mule.apps import DB, LOG, aggregator, counts, flow, job, log, payload, statement, step

MYSQL = """CREATE PROCEDURE book(IN amount INT, INOUT total INT, OUT note TEXT) BEGIN
    SELECT amount AS Booked; SET total = total + amount, note = 'ok'; INSERT INTO t VALUES (amount); END"""
POSTGRES = """CREATE {} book(amount INT, INOUT total INT, OUT note TEXT) LANGUAGE plpgsql AS $$ BEGIN
    total := total + amount; note := 'ok'; INSERT INTO t VALUES (amount); END $$"""
OUTPUTS = (
    '<db:in-out-parameters><db:in-out-parameter key="total" value="#[10]"/></db:in-out-parameters>'
    '<db:output-parameters><db:output-parameter key="note" type="VARCHAR"/></db:output-parameters>'
)


def procedure(text, params="", more=""):
    given = f"<db:input-parameters>#[{params}]</db:input-parameters>" * bool(params)
    return f'<db:stored-procedure config-ref="db"><db:sql>{text}</db:sql>{given}{more}</db:stored-procedure>'


def output(key, type):
    return f'<db:output-parameters><db:output-parameter key="{key}" type="{type}"/></db:output-parameters>'


def prepared(url, *statements):
    with sql.Database(url) as database:
        for each in ("CREATE TABLE t (n INT CHECK (n > 0))", *statements):
            database.execute(each)
    return {"hinny.db.db.url": url}


def booked(url):
    with sql.Database(url) as database:
        return sorted(row["n"] for row in database.select("SELECT n FROM t"))


@pytest.mark.parametrize(
    ("server", "definition"),
    [
        ("mariadb_url", MYSQL),
        ("postgres_url", POSTGRES.format("PROCEDURE")),
        ("postgres_url", POSTGRES.format("FUNCTION")),
    ],
    ids=["mysql", "procedure", "function"],
)
def test_outputs_come_by_name_and_an_error_fails_one_record(apps, request, server, definition):
    url = request.getfixturevalue(server)
    book = procedure("{ call book(:amount, :total, :note) }", "{amount: payload}", OUTPUTS)
    body = payload("[1, -2, 3]") + job(step("s", book + log("#[payload.total] #[payload.note]")))
    [result] = apps.run(body, DB, properties=prepared(url, definition))
    assert (counts(result), apps.logged, booked(url)) == ((2, 1, 0), ["11 ok", "13 ok"], [1, 3])


def test_mule_3_gets_result_sets_and_the_update_count_too(apps, mariadb_url):
    body = payload("5") + (
        '<db:stored-procedure config-ref="db"><db:parameterized-query>{call book(#[payload], :total, :note)}'
        '</db:parameterized-query><db:inout-param name="total" type="INTEGER" value="2"/>'
        '<db:out-param name="note" type="VARCHAR"/></db:stored-procedure>'
    )
    said = apps.says(
        body + LOG, '<db:generic-config name="db"/>', version=3, properties=prepared(mariadb_url, MYSQL)
    )
    assert said == ["{resultSet1=[{Booked=5}], updateCount1=1, total=7, note=ok}"]


def test_a_function_gives_its_value_or_its_rows_and_a_cursor_is_rows(apps, postgres_url):
    properties = prepared(
        postgres_url,
        "CREATE FUNCTION twice(n INT) RETURNS INT LANGUAGE sql AS 'SELECT n * 2'",
        "CREATE FUNCTION two() RETURNS TABLE (n INT) LANGUAGE sql AS 'VALUES (1), (2)'",
        "CREATE PROCEDURE listed(OUT c REFCURSOR) LANGUAGE plpgsql AS 'BEGIN OPEN c FOR SELECT 7 n; END'",
    )
    calls = (
        procedure("{:r = call twice(:n)}", "{n: 4}", output("r", "INTEGER")),
        procedure("{call two}"),
        procedure("CALL listed(:lines)", more=output("lines", "REF_CURSOR")),
    )
    said = apps.says("".join(each + LOG for each in calls), DB, properties=properties)
    assert said == ["{r=8}", "{resultSet1=[{n=1}, {n=2}]}", "{lines=[{n=7}]}"]


def test_a_call_is_undone_with_its_transaction(apps, mariadb_url):
    book = procedure("{call book(:amount, :total, :note)}", "{amount: payload}", OUTPUTS)
    undone = f'<try transactionalAction="ALWAYS_BEGIN"><foreach>{book}</foreach></try>'
    body = payload("[1, 2, 3, -4]") + job(step("s", aggregator(undone, 'size="2"')))
    [result] = apps.run(body, DB, properties=prepared(mariadb_url, MYSQL))
    assert (counts(result), booked(mariadb_url)) == ((2, 2, 0), [1, 2])


def test_a_parameter_that_is_not_declared_is_refused(apps):
    [problem] = apps.problems(DB + flow(procedure("{call book(:amount, :total, :note)}", more=OUTPUTS)))
    assert "parameter amount" in problem


def test_an_update_of_no_row_is_no_error(apps):
    apps.sql("CREATE TABLE t (n)")
    update = "UPDATE t SET n = 1 WHERE n = :n"
    one = statement('update target="done"', update, "payload") + log("#[vars.done.affectedRows]")
    steps = step("one", one), step("all", aggregator(statement("bulk-update", update) + LOG))
    [result] = apps.run(payload("[{n: 1}, {n: 2}]") + job(*steps), DB)
    assert result.ok and apps.logged == ["0", "0", "[0, 0]"]
