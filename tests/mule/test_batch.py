"""Batch Job, Step and Aggregator."""

import json
import os

import pytest

from hinny import mule
from hinny.store.homes import open_home
from tests.mule.apps import (
    DB,
    FAIL,
    LOG,
    aggregator,
    counts,
    flow,
    handled,
    job,
    log,
    payload,
    statement,
    step,
    transform,
    variable,
    when,
)

FAILURES = 'acceptPolicy="ONLY_FAILURES"'
INSERT = statement("bulk-insert", "INSERT INTO t (n) VALUES (:n)")


def test_a_job_has_the_defaults_of_mule(apps):
    unnamed = "<batch:step/>" * 2
    xml = flow(f"<batch:job><batch:process-records>{unnamed}</batch:process-records></batch:job>")
    [plan] = apps.load(xml).plans()
    assert (plan.name, [each.name for each in plan.steps]) == ("appBatch_Job", ["Batch_Step", "Batch_Step1"])
    assert (plan.block_size, plan.max_concurrency, plan.limit.given) == (100, 2 * os.cpu_count(), 0)
    assert (plan.scheduling_strategy, plan.keep) == ("ordered_sequential", 7 * 86400)
    assert plan.steps[0].accept_policy == "no_failures"


def test_a_job_takes_its_attributes_and_its_history(apps):
    more = 'blockSize="7" maxConcurrency="3" maxFailedRecords="9" schedulingStrategy="ROUND_ROBIN"'
    history = '<batch:history><batch:expiration maxAge="2" ageUnit="HOURS"/></batch:history></batch:job>'
    [plan] = apps.load(flow(job(step("a"), more=more).replace("</batch:job>", history))).plans()
    assert (plan.block_size, plan.max_concurrency, plan.limit.given) == (7, 3, 9)
    assert (plan.scheduling_strategy, plan.keep) == ("round_robin", 7200)


@pytest.mark.parametrize("how", ["", 'size="2" streaming="true"'])
def test_an_aggregator_takes_exactly_one_of_size_and_streaming(apps, how):
    [problem] = apps.problems(flow(job(step("a", aggregator(LOG, how)))))
    assert "either a size or" in problem


@pytest.mark.parametrize(
    ("given", "records"),
    [
        ("[1, 2]", ["1", "2"]),
        ("1 to 2", ["1", "2"]),
        ("{a: 1, b: 2}", ["{a=1}", "{b=2}"]),
        ("[null]", ["null"]),
        ("output json indent=false --- [{a: 1}]", ['{"a": 1}']),
        ("read('&lt;r>&lt;i>x&lt;/i>&lt;i>y&lt;/i>&lt;/r>', 'application/xml').r.*i", ["x", "y"]),
    ],
)
def test_arrays_objects_json_and_xml_are_split(apps, given, records):
    assert apps.says(payload(given) + job(step("a", LOG))) == records


@pytest.mark.parametrize("given", ["'text'", "null", "5"])
def test_what_cannot_be_split_fails_the_flow_and_starts_nothing(apps, given):
    with pytest.raises(
        mule.FlowFailed, match=r"MULE:EXPRESSION.*app.xml line 1: Expecting Array or Object"
    ) as caught:
        apps.run(payload(given) + job(step("a")))
    assert caught.value.results == []


def test_an_empty_input_completes_with_zeros(apps):
    streaming = step("a", aggregator(log("never"), 'streaming="true"'))
    assert apps.says(payload("[]") + job(streaming, done=log("#[payload.totalRecords]"))) == ["0"]


def test_a_load_that_fails_runs_no_step_and_fails_the_flow(apps):
    apps.file("in.json", "[" + '{"a": "some text to fill the file"},' * 40_000 + "oops]")
    body = '<file:read path="in.json"/>' + job(step("a", LOG), done=log("#[payload.failedOnLoadingPhase]"))
    with pytest.raises(mule.FlowFailed, match="not JSON") as caught:
        apps.run(body + log("after"))
    assert [each.status for each in caught.value.results] == ["failed"]
    assert apps.logged == ["true"]


def test_the_limit_stops_the_job_once_it_is_exceeded_and_dead_letters_still_come(apps):
    steps = step("a", FAIL), step("dead", LOG, FAILURES)
    more = 'maxFailedRecords="2" maxConcurrency="1"'
    [result] = apps.run(
        payload("1 to 50") + job(*steps, more=more, done=log("done #[payload.processedRecords]"))
    )
    assert (result.status, counts(result)) == ("failed", (0, 3, 47))
    assert apps.logged == ["1", "2", "3", "done 3"]


def test_policy_and_expression_choose_records_and_a_failure_is_permanent(apps):
    steps = (
        step("a", FAIL, 'acceptExpression="#[payload &lt; 3]"'),
        step("b", log("b#[payload]"), FAILURES),
        step("c", log("c#[payload]")),
        step("d", log("d#[payload]"), 'acceptPolicy="ALL" acceptExpression="payload == 1 or payload == 5"'),
    )
    [result] = apps.run(payload("1 to 5") + job(*steps))
    assert apps.logged == ["b1", "b2", "c3", "c4", "c5", "d1", "d5"]
    assert counts(result) == (3, 2, 0)


def test_an_error_in_an_accept_expression_fails_that_record(apps):
    [result] = apps.run(payload("[1, 'a']") + job(step("a", "", 'acceptExpression="payload * 2 > 0"')))
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [(2, "MULE:EXPRESSION")]


def test_a_failed_record_keeps_the_payload_with_which_it_entered_the_step(apps):
    times_ten = payload("[payload][0] ++ '' as String") + payload("payload * 10")
    said = apps.says(
        payload("[1, 2, 'a']") + job(step("a", times_ten), step("b", LOG, FAILURES), step("c", LOG))
    )
    assert said == ["a", "10", "20"]


def test_variables_go_from_the_flow_to_each_record_and_from_step_to_step_only(apps):
    steps = (
        step("a", variable("n", "vars.n + payload") + variable("own", "{list: [payload]}")),
        step("b", log("#[vars.n] #[vars.own.list] #[vars.big[1].x] #[attributes]")),
    )
    done = log("done #[vars.n] #[vars.own] #[vars.batchJobInstanceId == payload.batchJobInstanceId]")
    body = (
        variable("n", "10") + variable("big", "[{x: 1}, {x: 2}]") + payload("[1, 2]") + job(*steps, done=done)
    )
    said = apps.says(body + log("after #[vars.n] #[vars.own]"))
    said.remove("after 10 null")
    assert said == ["11 [1] 2 null", "12 [2] 2 null", "done 10 null true"]


def test_a_step_that_needs_no_variables_gets_no_record_and_stores_none(apps):
    local = variable("x", "1") + payload("payload + vars.x + vars.y")
    [plan] = apps.load(
        flow(job(step("a", local), step("b", variable("z", "1")), step("c", log("#[vars.z]"))))
    ).plans()
    assert [each.function.takes_record for each in plan.steps] == [False, True, True]


def test_a_step_can_set_the_payload_to_null_and_remove_a_variable(apps):
    steps = (
        step("a", payload("null") + '<remove-variable variableName="x"/>'),
        step("b", log("#[payload] #[vars.x]")),
    )
    assert apps.says(variable("x", "1") + payload("[1]") + job(*steps)) == ["null null"]


def test_groups_span_blocks_and_the_processors_run_first_wherever_the_aggregator_stands(apps):
    body = aggregator(log("#[sizeOf(payload)] from #[payload[0]]"), 'size="50"') + payload("payload * 2")
    said = apps.says(payload("1 to 120") + job(step("a", body), more='blockSize="7"'))
    assert said == ["50 from 2", "50 from 102", "20 from 202"]


def test_an_aggregator_gets_only_what_its_step_accepted_and_did_not_fail(apps):
    body = when("payload == 2", FAIL) + payload("payload * 100") + aggregator(LOG)
    steps = (
        step("first", when("payload == 1", FAIL)),
        step("a", body, 'acceptPolicy="ALL" acceptExpression="payload &lt; 4"'),
    )
    assert apps.says(payload("1 to 5") + job(*steps)) == ["[100, 300]"]


def test_a_streaming_aggregator_runs_once_and_later_steps_wait_for_it(apps):
    twice = log("#[sizeOf(payload)]") + log("#[sum(payload)]")
    steps = step("a", aggregator(twice, 'streaming="true"')), step("b", when("payload == 1", log("next")))
    assert apps.says(payload("1 to 3000") + job(*steps)) == ["3000", "4501500", "next"]


def test_a_new_payload_of_an_aggregator_is_dropped_but_a_variable_set_for_each_record_sticks(apps):
    each = f"<foreach>{variable('mark', 'vars.own ++ vars.counter')}</foreach>"
    steps = (
        step("a", variable("own", "upper(payload)") + aggregator(each + payload("[]"))),
        step("b", log("#[payload] #[vars.mark]")),
    )
    assert apps.says(payload("['x', 'y']") + job(*steps)) == ["x X1", "y Y2"]


def test_an_error_in_an_aggregator_fails_its_group(apps):
    steps = (
        step("a", LOG + aggregator(when("payload contains 3", FAIL), 'size="2"')),
        step("b", log("#[Batch::getStepExceptions().a.message]"), FAILURES),
    )
    [result] = apps.run(payload("1 to 5") + job(*steps))
    assert [each.number for each in result.failures()] == [3, 4]
    assert apps.logged[5:] == ["no good"] * 2


@pytest.mark.parametrize(
    "group",
    [
        aggregator(transform("payload map {n: $}") + INSERT, 'size="4"'),
        aggregator(transform("payload map {n: $}") + INSERT, 'streaming="true"'),
        aggregator(
            f'<foreach batchSize="4">{transform("payload map {n: $}")}{INSERT}</foreach>', 'streaming="true"'
        ),
    ],
)
def test_a_bulk_insert_fails_only_its_bad_items(apps, group):
    apps.sql("CREATE TABLE t (n INTEGER CHECK (n NOT IN (2, 6)))")
    [result] = apps.run(payload("1 to 7") + job(step("a", group)), DB)
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [
        (n, "DB:QUERY_EXECUTION") for n in (2, 6)
    ]
    assert apps.sql("SELECT n FROM t") == [(1,), (3,), (4,), (5,), (7,)]


def test_a_bulk_insert_whose_rows_are_not_the_records_or_that_a_handler_watches_fails_whole(apps):
    apps.sql("CREATE TABLE t (n INTEGER CHECK (n != 2))")
    fewer = step("a", aggregator(transform("payload filter ($ < 3) map {n: $}") + INSERT))
    [result] = apps.run(payload("1 to 3") + job(fewer), DB)
    assert counts(result) == (0, 3, 0)
    watched = step("a", aggregator(handled(transform("payload map {n: $}") + INSERT, log("caught"))))
    assert apps.says(payload("1 to 3") + job(watched), DB) == ["caught"]
    assert apps.sql("SELECT n FROM t") == []


def test_json_records_can_be_read_again_or_selected_from_in_an_aggregator(apps):
    both = log("#[payload map read($, 'application/json').a joinBy '+']") + log("#[payload.a joinBy '+']")
    said = apps.says(transform("[{a: 1}, {a: 2}]", "json") + job(step("a", aggregator(both))))
    assert said == ["1+2", "1+2"]


def test_a_record_keeps_its_media_type_from_step_to_step_and_shows_as_a_plain_value(apps):
    steps = (
        step("a", transform("{day: |2026-01-31|}", "json indent=false")),
        step("b", LOG + log("#[typeOf(payload.day)]")),
    )
    apps.run(payload("[1]") + job(*steps))
    assert apps.logged == ['{"day": "2026-01-31"}', "String"]
    apps.run(transform("[{a: 1}]", "json") + job(step("a"), name="k"))
    assert apps.hinny("show", "last", "--record", 1)[1][0]["input"] == {"a": 1}


@pytest.mark.parametrize(("kind", "expected"), [("continue", (1, 0, 0)), ("propagate", (0, 1, 0))])
def test_a_handler_that_continues_leaves_the_record_successful(apps, kind, expected):
    body = handled(FAIL + log("skipped"), payload("'handled'") + LOG, kind) + log("rest #[payload]")
    outer = f"<error-handler><on-error-continue>{log('flow')}</on-error-continue></error-handler>"
    [result] = apps.run(payload("[1]") + job(step("a", body)) + outer)
    assert counts(result) == expected
    assert apps.logged == ["handled", "rest handled"][: 1 + expected[0]]


def test_the_batch_functions_tell_of_the_records_failures(apps):
    asked = (
        "Batch::isFailedRecord()",
        "Batch::isSuccessfulRecord()",
        "Batch::getFirstException().message",
        "Batch::getLastException().message",
        "Batch::failureExceptionForStep('b').message",
        "namesOf(Batch::getStepExceptions())",
        "Batch::getLastError().errorType.identifier",
    )
    second = step("b", '<raise-error type="APP:WORSE" description="again"/>', FAILURES)
    last = step("c", log("|".join(f"#[{each}]" for each in asked)), 'acceptPolicy="ALL"')
    assert apps.says(payload("[1, 2]") + job(step("a", when("payload == 1", FAIL)), second, last)) == [
        "true|false|no good|again|again|[a, b]|WORSE",
        "false|true|null|null|null|[]|null",
    ]


def test_an_error_names_the_file_and_line_and_is_logged_once_with_a_count(apps, caplog):
    [result] = apps.run(payload("1 to 300") + job(step("a", f"\n\n{FAIL}")))
    assert [(each.type, each.count, each.message) for each in result.errors] == [
        ("APP:BAD", 300, "src/main/mule/app.xml line 3: no good")
    ]
    assert caplog.text.count("no good") == 1


def test_the_result_serialises_under_the_names_of_mule_and_has_a_second_name(apps):
    done = log("#[output json --- payload]") + payload("1") + log("#[batchJobResult.failedRecords]")
    [result] = apps.run(payload("[1, 'a', 3]") + job(step("a", payload("payload * 1")), done=done))
    shown = json.loads(apps.logged[0])
    assert shown.pop("elapsedTimeInMillis") >= 0
    assert shown == {
        "batchJobInstanceId": result.instance_id,
        "totalRecords": 3,
        "loadedRecords": 3,
        "processedRecords": 3,
        "successfulRecords": 2,
        "failedRecords": 1,
        **dict.fromkeys(("failedOnInputPhase", "failedOnLoadingPhase", "failedOnCompletePhase"), False),
        **dict.fromkeys(("inputPhaseException", "loadingPhaseException", "onCompletePhaseException")),
    }
    assert apps.logged[1] == "1"


def test_an_error_in_on_complete_fails_the_instance(apps):
    [result] = apps.run(payload("[1]") + job(step("a"), done=FAIL))
    assert result.status == "failed" and "app.xml line 1: no good" in result.on_complete_error


def test_the_flow_goes_on_with_the_instance_as_its_payload_or_in_its_target(apps):
    [result] = apps.run(
        payload("[1, 2]")
        + job(step("a"))
        + log("#[payload.id] #[payload.recordCount] #[typeOf(payload.creationTime)]")
    )
    assert apps.logged == [f"{result.instance_id} 2 DateTime"]
    said = apps.says(
        payload("[1, 2]") + job(step("a"), more='target="it"') + log("#[payload] #[vars.it.recordCount]")
    )
    assert said == ["[1, 2] 2"]


def test_an_id_must_be_an_expression_and_cannot_be_used_twice(apps):
    assert "must be an expression" in apps.problems(flow(job(step("a"), more='jobInstanceId="x"')))[0]
    body = payload("[1]") + job(step("a"), more="""jobInstanceId="#['day-' ++ 1]" """)
    assert apps.run(body)[0].instance_id == "day-1"
    with pytest.raises(mule.FlowFailed, match="already has an instance day-1"):
        apps.run(body)


def test_a_job_can_start_a_job_for_each_record_through_a_flow_that_has_a_source(apps):
    source = "<scheduler><scheduling-strategy><fixed-frequency/></scheduling-strategy></scheduler>"
    inner = flow(source + job(step("in", LOG), name="inner"), "each")
    results = apps.run(payload("1 to 20 map [$, $ + 100]") + job(step("a", '<flow-ref name="each"/>')), inner)
    assert [each.job for each in results] == ["j"] + ["inner"] * 20
    assert sorted(map(int, apps.logged)) == [*range(1, 21), *range(101, 121)]


def test_two_jobs_cannot_share_a_name(apps):
    application = apps.load(flow(job(step("a")), "one") + flow(job(step("a")), "two"))
    assert application.flows == {"one": True, "two": False}


def test_each_run_starts_an_instance_of_its_own_even_after_one_failed(apps):
    for _ in range(2):
        apps.run(payload("[1]") + job(step("a", FAIL), more=""))
    with open_home() as home:
        assert len(list(home.instances())) == 2


def test_a_record_that_one_bulk_operation_failed_is_left_out_of_the_next(apps):
    apps.sql("CREATE TABLE t (n INTEGER CHECK (n != 2))")
    apps.sql("CREATE TABLE u (n INTEGER)")
    both = INSERT.replace("config-ref", 'target="x" config-ref') + INSERT.replace("INTO t", "INTO u") + LOG
    assert apps.says(payload("1 to 3 map {n: $}") + job(step("a", aggregator(both))), DB) == ["[1, -3, 1]"]
    assert apps.sql("SELECT n FROM u") == [(1,), (3,)]


def test_a_module_can_ask_for_the_records_failures(apps):
    apps.resource("lib/Why.dwl", "fun why() = Batch::getLastException().message")
    assert apps.says(
        payload("[1]") + job(step("a", FAIL), step("b", log("#[lib::Why::why()]"), FAILURES))
    ) == ["no good"]
