"""Scopes, routers, error handlers and the other core elements."""

import pytest

from hinny import mule
from tests.mule.apps import DB, FAIL, LOG, flow, handled, log, payload, statement, transform, variable, when

TYPE = log("#[error.errorType]")


def test_for_each_counts_from_one_restores_the_message_and_lets_variables_out(apps):
    inner = f'<foreach collection="[7]">{log("inner #[vars.counter]")}</foreach>'
    body = (
        inner
        + log("#[vars.counter] #[payload] #[vars.rootMessage.payload.k]")
        + variable("sum", "vars.sum + payload")
        + payload("0")
    )
    loop = f'<foreach collection="#[payload.items]">{body}</foreach>'
    said = apps.says(
        variable("sum", "0")
        + payload("{k: 'x', items: [5, 6]}")
        + loop
        + log("#[payload.k] #[vars.sum] #[vars.counter]")
    )
    assert said == ["inner 1", "1 5 x", "inner 1", "2 6 x", "x 11 null"]


def test_for_each_with_a_batch_size_gives_lists_and_counts_them(apps):
    loop = f'<foreach batchSize="2" counterVariableName="n">{log("#[vars.n] #[payload]")}</foreach>'
    assert apps.says(payload("1 to 5") + loop + payload("[]") + loop) == ["1 [1, 2]", "2 [3, 4]", "3 [5]"]


def test_the_first_error_ends_a_for_each_and_the_handler_sees_that_element(apps):
    loop = f"<foreach>{when('payload == 2', FAIL)}{LOG}</foreach>"
    assert apps.says(payload("1 to 3") + handled(loop, log("at #[payload]"))) == ["1", "at 2"]


def test_for_each_refuses_a_map_as_its_payload(apps):
    with pytest.raises(mule.FlowFailed, match="does not take a Map"):
        apps.run(payload("{a: 1}") + f"<foreach>{LOG}</foreach>")


def test_parallel_for_each_gives_messages_in_order_and_lets_no_variable_out(apps):
    loop = f"<parallel-foreach>{variable('x', 'payload')}{payload('payload * 2')}</parallel-foreach>"
    assert apps.says(payload("1 to 4") + loop + log("#[payload.payload] #[vars.x]")) == ["[2, 4, 6, 8] null"]


def test_an_error_stops_no_other_route_and_all_are_reported_by_index(apps):
    loop = f'<parallel-foreach maxConcurrency="2">{when("payload == 1", FAIL)}</parallel-foreach>'
    told = log(
        "#[namesOf(error.errorMessage.payload.failures)] #[error.errorMessage.payload.results.'2'.payload]"
    )
    assert apps.says(payload("1 to 3") + handled(loop, TYPE + told)) == ["MULE:COMPOSITE_ROUTING", "[0] 3"]


def test_a_route_that_takes_too_long_times_out(apps):
    slow = f'<until-successful maxRetries="1" millisBetweenRetries="400">{FAIL}</until-successful>'
    told = log("#[error.childErrors[0].errorType.identifier]")
    assert apps.says(
        payload("[1]") + handled(f'<parallel-foreach timeout="20">{slow}</parallel-foreach>', told)
    ) == ["TIMEOUT"]


def test_scatter_gather_gives_each_routes_message_and_merges_variables(apps):
    routes = "".join(
        f"<route>{payload(n)}{variable(f'v{n}', n)}{variable('both', n)}</route>" for n in (1, 2)
    )
    said = apps.says(
        f"<scatter-gather>{routes}</scatter-gather>"
        + log("#[payload.'1'.payload] #[payload..payload] #[vars.v1] #[vars.both]")
    )
    assert said == ["2 [1, 2] 1 [1, 2]"]


def test_until_successful_starts_each_attempt_afresh_and_tries_once_more_than_its_retries(apps):
    body = log("#[payload]") + payload("payload + 1") + FAIL
    scope = f'<until-successful maxRetries="#[1 + 1]" millisBetweenRetries="1">{body}</until-successful>'
    assert apps.says(payload("0") + handled(scope, TYPE + LOG, more='type="APP:BAD"')) == [
        "0",
        "0",
        "0",
        "MULE:RETRY_EXHAUSTED",
        "0",
    ]


def test_until_successful_keeps_the_changes_of_the_attempt_that_succeeds(apps):
    count = (
        '<os:retrieve key="n"><os:default-value>#[0]</os:default-value></os:retrieve>'
        + payload("payload + 1")
        + '<os:store key="n"/>'
    )
    scope = (
        f'<until-successful millisBetweenRetries="1">{count}{when("payload &lt; 6", FAIL)}</until-successful>'
    )
    assert apps.says(scope + LOG) == ["6"]


@pytest.mark.parametrize(
    ("raised", "chosen"),
    [
        ("APP:ONE", "listed"),
        ("DB:CONNECTIVITY", "parent"),
        ("APP:WHEN", "when"),
        ("MORE:X", "wildcard"),
        ("APP:X", "any"),
    ],
)
def test_the_first_handler_that_matches_by_type_and_condition_wins(apps, raised, chosen):
    rules = {
        "listed": 'type="APP:TWO, APP:ONE"',
        "parent": 'type="CONNECTIVITY"',
        "when": """type="ANY" when="#[error.errorType.identifier == 'WHEN']" """,
        "wildcard": 'type="MORE:*"',
        "any": "",
    }
    handlers = "".join(
        f"<on-error-continue {rule}>{log(name)}</on-error-continue>" for name, rule in rules.items()
    )
    assert apps.says(
        f'<try><raise-error type="{raised}"/><error-handler>{handlers}</error-handler></try>'
    ) == [chosen]


def test_an_error_that_no_handler_matches_goes_on_and_changes_survive_a_try(apps):
    inner = handled(variable("a", "1") + FAIL, log("never"), more='type="APP:OTHER"')
    assert apps.says(
        handled(inner, variable("b", "error.description")) + log("#[vars.a] #[vars.b] #[error]")
    ) == ["1 no good null"]


def test_the_default_handler_serves_flows_without_their_own_and_a_sub_flow_has_none(apps):
    others = f"""<configuration defaultErrorHandler-ref="all"/>
        <error-handler name="all"><on-error-continue>{log("default")}</on-error-continue></error-handler>
        <sub-flow name="part">{FAIL}</sub-flow>{flow(FAIL, "whole")}"""
    body = '<flow-ref name="whole"/>' + log("went on") + '<flow-ref name="part"/>' + log("never")
    assert apps.says(body, others) == ["default", "went on", "default"]


def test_endless_recursion_is_an_error_that_nothing_handles(apps):
    with pytest.raises(mule.FlowFailed, match="CRITICAL"):
        apps.run(handled('<flow-ref name="main"/>', ""))


def test_choice_runs_the_first_true_branch_or_otherwise_or_nothing(apps):
    branches = "".join(f'<when expression="#[payload > {n}]">{log(n)}</when>' for n in (1, 0))
    loop = (
        f"<foreach><choice>{branches}<otherwise>{log('other')}</otherwise>"
        f"</choice>{when('false', FAIL)}</foreach>"
    )
    assert apps.says(payload("[2, 1, 0]") + loop) == ["1", "0", "other"]


@pytest.mark.parametrize(("kind", "rows"), [("continue", [(1,), (9,)]), ("propagate", [(9,)])])
def test_a_transaction_is_committed_by_continue_and_rolled_back_by_propagate(apps, kind, rows):
    apps.sql("CREATE TABLE t (n INTEGER PRIMARY KEY)")
    one, nine = (statement("insert", f"INSERT INTO t VALUES ({n})") for n in (1, 9))
    apps.run(handled(handled(one + one, nine, kind, scope='transactionalAction="ALWAYS_BEGIN"'), ""), DB)
    assert apps.sql("SELECT n FROM t") == rows


@pytest.mark.parametrize(
    ("inner", "said"), [("ALWAYS_BEGIN", ["MULE:TRANSACTION"]), ("BEGIN_OR_JOIN", ["APP:BAD"])]
)
def test_a_transaction_can_be_joined_but_not_begun_twice(apps, inner, said):
    apps.sql("CREATE TABLE t (n INTEGER)")
    nested = f'<try transactionalAction="{inner}">{statement("insert", "INSERT INTO t VALUES (1)")}</try>'
    assert (
        apps.says(handled(f'<try transactionalAction="ALWAYS_BEGIN">{nested}{FAIL}</try>', TYPE), DB) == said
    )
    assert apps.sql("SELECT n FROM t") == []


def test_async_work_is_waited_for_and_its_error_does_not_fail_the_flow(apps):
    assert sorted(apps.says(payload("1") + f"<async>{payload('2')}{LOG}{FAIL}</async>" + LOG)) == ["1", "2"]


def test_first_successful_and_round_robin_choose_a_route(apps):
    routes = f"<route>{FAIL}</route><route>{log('a')}</route><route>{log('b')}</route>"
    turns = (
        f"<foreach><round-robin><route>{log('x')}</route><route>{log('y')}</route></round-robin></foreach>"
    )
    assert apps.says(f"<first-successful>{routes}</first-successful>" + payload("1 to 3") + turns) == [
        "a",
        "x",
        "y",
        "x",
    ]


def test_a_value_without_brackets_is_text_and_attributes_are_templates(apps):
    said = apps.says(
        '<set-payload value="payload * 10"/>'
        + log(
            "#[payload], #[[[1, 2], [']']][0][1]] \\#[x] "
            "#[%dw 2.0 output application/json indent=false --- {a: [1]}]"
        )
        + "<logger/>"
    )
    assert said[0] == 'payload * 10, 2 #[x] {"a": [1]}'
    assert "payload * 10" not in said[1]


def test_a_misspelt_media_type_is_understood(apps):
    assert apps.says(payload("output applicaton/java --- {a: 1}") + LOG) == ["{a=1}"]


def test_text_with_a_media_type_is_parsed_and_a_result_has_the_type_of_its_input(apps):
    given = """<set-payload value='{"a": {"b": 1.25}}' mimeType="application/json"/>"""
    assert apps.says(given + LOG + log("#[payload.a]") + log("#[payload.^mimeType]")) == [
        '{"a": {"b": 1.25}}',
        '{\n  "b": 1.25\n}',
        "application/json",
    ]


def test_every_script_of_a_transform_sees_the_incoming_event(apps):
    apps.resource("dw/double.dwl", "%dw 2.0\noutput application/java\n---\npayload * ${factor}")
    both = """<ee:transform><ee:message><ee:set-payload resource="dw/double.dwl"/></ee:message><ee:variables>
        <ee:set-variable variableName="a">payload</ee:set-variable>
        <ee:set-variable variableName="b">vars.a</ee:set-variable></ee:variables></ee:transform>"""
    said = apps.says(payload("4") + both + log("#[payload] #[vars.a] #[vars.b]"), properties={"factor": "2"})
    assert said == ["8 4 null"]


def test_target_and_target_value_leave_the_message_alone(apps):
    call = '<flow-ref name="other" target="t" targetValue="#[payload.a]"/>'
    assert apps.says(payload("1") + call + log("#[payload] #[vars.t]"), flow(payload("{a: 2}"), "other")) == [
        "1 2"
    ]


def test_flows_are_reached_by_a_computed_name_and_by_lookup_and_modules_by_import(apps):
    apps.resource("lib/Sums.dwl", "fun more(n) = n + 1")
    body = (
        """<flow-ref name="#['oth' ++ 'er']"/>"""
        + LOG
        + transform("lib::Sums::more(lookup('other', 5))")
        + LOG
    )
    assert apps.says(payload("1") + body, flow(payload("payload * 2"), "other")) == ["2", "11"]


def test_a_template_is_filled_from_the_event(apps):
    apps.resource("mail.html", "<b>#[payload.name]</b> of #[app.name]")
    assert apps.says(payload("{name: 'Ada'}") + '<parse-template location="mail.html"/>' + LOG) == [
        "<b>Ada</b> of app"
    ]


def test_an_error_can_be_mapped_to_another_type(apps):
    read = (
        '<file:read path="none"><error-mapping sourceType="FILE:ILLEGAL_PATH" targetType="APP:GONE"/>'
        "</file:read>"
    )
    assert apps.says(handled(read, TYPE)) == ["APP:GONE"]


@pytest.mark.parametrize(
    ("element", "good", "bad", "identifier"),
    [
        ('is-true expression="#[payload]"', "true", "false", "INVALID_BOOLEAN"),
        ('is-false expression="payload > 1"', "1", "2", "INVALID_BOOLEAN"),
        ('is-email email="#[payload]"', "'a.b@c-d.example'", "'a@b'", "INVALID_EMAIL"),
        ('is-number value="#[payload]" numberType="INTEGER" minValue="0"', "'12'", "'1.5'", "INVALID_NUMBER"),
        ('is-number value="#[payload]" numberType="DOUBLE" maxValue="2"', "'1.5'", "3", "INVALID_NUMBER"),
        ('is-not-null value="#[payload]"', "''", "null", "NULL"),
        ('is-null value="#[payload]"', "null", "0", "NOT_NULL"),
        ("is-not-blank-string", "'x'", "' '", "BLANK_STRING"),
        ("is-not-empty-collection", "[1]", "[]", "EMPTY_COLLECTION"),
        (
            r'matches-regex value="#[payload]" regex="\d+[a-z]" caseSensitive="false"',
            "'1A'",
            "'1ab'",
            "MISMATCH",
        ),
        ('validate-size value="#[payload]" min="1" max="2"', "'ab'", "[1, 2, 3]", "INVALID_SIZE"),
        ('is-time time="#[payload]" pattern="dd.MM.yyyy"', "'31.01.2026'", "'2026'", "INVALID_TIME"),
        ('is-ip ip="#[payload]"', "'10.0.0.1'", "'10.0.1'", "INVALID_IP"),
        ('is-url url="#[payload]"', "'https://a.example'", "'a.example'", "INVALID_URL"),
    ],
)
def test_a_validator_passes_a_good_value_and_raises_its_type_for_a_bad_one(
    apps, element, good, bad, identifier
):
    check = handled(f"<validation:{element}/>" + log("good"), TYPE, more='type="VALIDATION"')
    assert apps.says(payload(f"[{good}, {bad}]") + f"<foreach>{check}</foreach>") == [
        "good",
        f"VALIDATION:{identifier}",
    ]


def test_validators_can_be_joined(apps):
    checks = '<validation:is-true expression="#[false]" message="one"/><validation:is-null value="#[null]"/>'
    both = f"<validation:any>{checks}</validation:any><validation:all>{checks}</validation:all>"
    assert apps.says(handled(both, TYPE + log("#[error.description]"))) == ["VALIDATION:MULTIPLE", "one"]
