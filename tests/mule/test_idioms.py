"""Ways of writing that applications use, beyond the elements themselves."""

import pytest

from tests.mule.apps import DB, LOG, aggregator, counts, flow, job, log, payload, step, transform, variable

READ = '<file:read path="in.csv"/>'


def test_an_empty_script_refuses_only_its_own_flow(apps):
    empty = "<ee:transform><ee:message><ee:set-payload/></ee:message></ee:transform>"
    application = apps.load(flow(empty, "draft") + flow(LOG))
    assert application.flows == {"draft": False, "main": True}
    assert "empty script" in application.problems[0].message


def test_an_instance_id_may_hold_a_date_with_slashes(apps):
    named = "jobInstanceId=\"#['day ' ++ |2026-01-31| as String {format: 'dd/MM/yy'}]\""
    [result] = apps.run(payload("[1]") + job(step("s"), more=named))
    assert result.instance_id == "day 31-01-26"


def test_a_script_reads_a_resource_and_the_environment(apps, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    apps.resource("data/rates.json", '{"eur": 2}')
    body = log("#[readUrl('classpath://data/rates.json', 'application/json').eur]")
    assert apps.says(body + log("#[dw::System::envVar('REGION')]")) == ["2", "north"]


def test_read_url_is_refused_for_anything_but_a_resource(apps):
    [problem] = apps.problems(flow(log("#[readUrl('http://127.0.0.1/a.json')]")))
    assert "classpath://" in problem


def test_a_csv_file_that_a_script_wrote_goes_into_a_job_whole(apps):
    write = (
        transform('[{id: 1, note: "a,b"}, {id: 2, note: "say \\"hi\\""}]', "csv")
        + '<file:write path="in.csv"/>'
    )
    assert apps.says(write + READ + job(step("s", log("#[payload.note]")))) == ["a,b", 'say "hi"']


def test_a_backslash_before_an_ordinary_character_keeps_the_lines_of_records(apps):
    apps.file("in.csv", "id,path\n1,C:\\temp\n2\n")
    [result] = apps.run(READ + job(step("s", log("#[payload.path]"))))
    assert (counts(result), apps.logged) == ((1, 1, 0), ["C:\\temp"])


@pytest.mark.parametrize(
    "script", ["payload map (row) -> row[0].id", "payload map ((row, at) -> row.id as Number)"]
)
def test_an_aggregator_may_index_each_row_of_a_csv_file_or_not(apps, script):
    apps.file("in.csv", "id,name\n1,a\n2,b\n")
    assert apps.says(READ + job(step("s", aggregator(transform(script) + LOG)))) == ["[1, 2]"]


def test_a_comment_does_not_make_a_row_an_array(apps):
    apps.file("in.csv", "id,name\n1,a\n")
    assert apps.says(READ + job(step("s", transform("payload.id // was payload[0].id") + LOG))) == ["1"]


def test_a_column_of_a_csv_file_can_be_logged(apps):
    apps.file("in.csv", "id,name\n1,a\n2,b\n")
    assert apps.says(READ + log("#[payload.name]")) == ["[a, b]"]


def test_an_aggregator_may_read_records_that_are_json_strings(apps):
    reading = transform('payload map read($, "application/json")')
    assert apps.says(transform('[1, "pear"]', "json") + job(step("s", aggregator(reading + LOG)))) == [
        "[1, pear]"
    ]


def test_an_element_of_xml_keeps_its_attributes_as_a_record(apps):
    apps.file("in.xml", '<all><one id="7"><n>a</n></one><one id="8"><n>b</n></one></all>')
    body = '<file:read path="in.xml"/>' + payload("payload.all.*one")
    assert apps.says(body + job(step("s", log("#[payload.@id] #[payload.n]")))) == ["7 a", "8 b"]


def test_a_plain_object_is_written_as_xml_to_a_file_named_so(apps):
    apps.run(payload("{order: {id: 1}}") + '<file:write path="out.xml"/>')
    assert "<id>1</id>" in (apps.folder / "out.xml").read_text()


def test_the_notes_of_the_editor_are_passed_over(apps):
    noted = (
        '<logger xmlns:metadata="http://www.mulesoft.org/schema/mule/metadata" metadata:id="1" message="hi"/>'
    )
    assert apps.says(noted, version=3) == ["hi"]


def test_a_lone_transform_fails_a_record_with_its_line_and_may_give_null(apps):
    steps = step("a", "\n" + transform("if (payload == 1) null else payload * 2")), step("b", LOG)
    [result] = apps.run(payload("[1, 2, 'x']") + job(*steps))
    assert apps.logged == ["null", "4"]
    [failed] = result.failures()
    assert failed.errors[0].type == "MULE:EXPRESSION" and "app.xml line 2" in failed.errors[0].message


@pytest.mark.parametrize("count", [3, 2500])
def test_variables_that_a_streaming_aggregator_sets_reach_later_steps(apps, count):
    loops = f"<foreach>{variable('a', 'payload * 2')}</foreach>"
    loops += f"<foreach>{variable('b', 'vars.own + 1')}</foreach>"
    steps = (
        step("first", variable("own", "payload")),
        step("all", aggregator(loops, 'streaming="true"')),
        step("last", log("#[payload] #[vars.own] #[vars.a] #[vars.b]")),
    )
    logged = apps.says(payload(f"1 to {count}") + job(*steps))
    assert sorted(logged) == sorted(f"{n} {n} {n * 2} {n + 1}" for n in range(1, count + 1))


def test_record_variables_that_a_streaming_commit_sets_reach_later_steps(apps):
    setting = '<batch:set-record-variable variableName="twice" value="#[payload * 2]"/>'
    steps = step("all", f'<batch:commit streaming="true"><foreach>{setting}</foreach></batch:commit>')
    steps += step("last", log("#[payload] #[recordVars.twice]"))
    top = f'<batch:job name="j"><batch:process-records>{steps}</batch:process-records></batch:job>'
    assert apps.says(payload("[1, 2]") + '<batch:execute name="j"/>', top, version=3) == ["1 2", "2 4"]


def test_a_bulk_operation_takes_a_payload_that_is_wrapped_in_an_array(apps):
    apps.sql("CREATE TABLE t (n)")
    insert = """<db:bulk-insert config-ref="db"><db:sql>INSERT INTO t VALUES (:n)</db:sql>
        <db:bulk-input-parameters>#[[payload]]</db:bulk-input-parameters></db:bulk-insert>"""
    apps.run(payload("{n: 1}") + insert, DB)
    assert apps.sql("SELECT n FROM t") == [(1,)]


def test_an_expression_inside_a_longer_sql_string_of_mule_3_is_refused(apps):
    xml = '<db:generic-config name="db" url="jdbc:sqlite:test.db"/>' + flow(
        """<db:update config-ref="db"><db:parameterized-query>
        UPDATE t SET note = 'seen #[payload]'</db:parameterized-query></db:update>"""
    )
    [problem] = apps.problems(xml, version=3)
    assert "inside a quoted string" in problem
