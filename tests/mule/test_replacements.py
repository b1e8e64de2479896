"""Python functions in place of flows and elements."""

import subprocess

import pytest

from hinny import UsageError
from tests.mule.apps import (
    FAIL,
    LOG,
    aggregator,
    counts,
    flow,
    handled,
    job,
    log,
    payload,
    step,
    transform,
    variable,
)

GROOVY = (
    '<scripting:execute xmlns:scripting="http://www.mulesoft.org/schema/mule/scripting" engine="groovy" %s>'
    "<scripting:code>payload * 2</scripting:code></scripting:execute>"
)
SCORE = GROOVY % 'doc:name="Score it" doc:id="a-1"'


def python(apps, name, body, parameters="payload, vars"):
    return apps.file(
        "own.py", f"from hinny import mule\n@mule.replaces({name!r})\ndef f({parameters}):\n    {body}\n"
    )


def test_the_stub_that_check_prints_is_filled_in_and_a_retry_finds_it_again(apps):
    apps.write(flow(payload("[1, 2]") + job(step("s", SCORE + LOG))))
    checked = subprocess.run(apps.command("check", "app"), capture_output=True, text=True)
    stub = checked.stdout[checked.stdout.index("from hinny import mule") :]
    assert checked.returncode == 2 and '@mule.replaces("Score it")\ndef score_it(payload, vars):' in stub
    apps.file("own.py", stub.replace("raise NotImplementedError", "return 10 // (payload - 1)"))
    assert apps.hinny("check", "app", "--python", "own.py")[0] == 0
    code, [result], said = apps.hinny("run", "app", "--python", "own.py", "--processes", "1")
    assert (code, result["failed_records"]) == (3, 1) and "line 1: ZeroDivisionError" in said
    apps.file("own.py", stub.replace("raise NotImplementedError", "return payload + 41"))
    code, _, said = apps.hinny("retry", "last")
    assert code == 0 and "] 42" in said


@pytest.mark.parametrize("name", ["Score it", "a-1"])
def test_a_function_gets_plain_values_and_its_variables_reach_later_steps(apps, name):
    own = python(apps, name, "vars['twice'] = payload['n'] * vars['rate']['by']; vars['rate']['by'] = 0")
    steps = step("a", SCORE), step("b", log("#[payload.n] #[vars.twice]"))
    body = variable("rate", "{by: 2}") + transform("[{n: 1}, {n: 2}]", "json") + job(*steps)
    assert apps.says(body, python=own) == ["1 2", "2 4"]


def test_a_target_and_a_handler_apply_to_the_function(apps):
    own = python(apps, "g", "return 1 / payload")
    body = handled(
        GROOVY % 'doc:name="g" target="r"' + log("#[payload] #[vars.r]"), log("#[error.description]")
    )
    said = apps.says(payload("[2, 0]") + f"<foreach>{body}</foreach>", python=own)
    assert said == ["2 0.5", "ZeroDivisionError: division by zero"]


def test_a_flow_keeps_its_source_and_its_callers_run(apps):
    own = python(
        apps, "score", "return [attributes and attributes['fileName'], payload]", "payload, vars, attributes"
    )
    apps.file("in/a.txt", "x\n")
    source = (
        '<file:listener directory="in"><scheduling-strategy>'
        "<fixed-frequency/></scheduling-strategy></file:listener>"
    )
    xml = flow(source + SCORE + FAIL, "score") + flow(
        payload("1") + '<flow-ref name="score" doc:name="score"/>' + LOG
    )
    application = apps.load(xml, python=own)
    assert application.flows == {"score": True, "main": True}
    assert application.run_flow("score") == application.run_flow("main") == [] and apps.logged == [
        "[null, 1]"
    ]


def test_a_function_in_an_aggregator_gets_the_group(apps):
    own = python(apps, "Score it", "return sum(payload)")
    assert apps.says(payload("1 to 4") + job(step("s", aggregator(SCORE + LOG, 'size="2"'))), python=own) == [
        "3",
        "7",
    ]


def test_the_condition_of_a_mule_3_step_and_its_java_can_be_replaced(apps):
    steps = step("mark", '<component class="a.B" doc:name="Java"/>') + step(
        "big", LOG, 'accept-expression="#[org.a.B.isBig(payload)]"'
    )
    xml = (
        f'<batch:job name="j"><batch:input>{payload("[1, 9]")}</batch:input>'
        f"<batch:process-records>{steps}</batch:process-records></batch:job>"
    )
    stubs = apps.load(xml, version=3).stubs.replace("payload, vars", "payload, vars, record_vars")
    filled = stubs.replace("raise NotImplementedError", "record_vars['n'] = payload", 1)
    own = apps.file("own.py", filled.replace("raise NotImplementedError", "return record_vars['n'] > 5"))
    [result] = apps.load(python=own).run_flow()
    assert counts(result) == (2, 0, 0) and apps.logged == ["9"]


def test_each_stub_names_one_element_however_they_are_labelled(apps):
    labels = ['doc:name="Groovy"', 'doc:name="Groovy" doc:id="b"', "", "doc:name='1 \"if\"'", 'doc:name="if"']
    stubs = apps.load(flow("\n".join(GROOVY % each for each in labels) + log("${unset}"))).stubs
    own = apps.file("own.py", stubs.replace("raise NotImplementedError", "return (payload or 0) + 1"))
    apps.load(python=own, properties={"unset": "#[payload]"}).run_flow()
    assert apps.logged == ["5"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@mule.replaces('nothing')\ndef f(payload, vars): ...", "no flow, doc:name or doc:id"),
        ("@mule.replaces('Twin')\ndef f(payload, vars): ...", 'Write "one" or "two"'),
        (
            "@mule.replaces('one')\ndef f(payload): ...",
            "line 2: UsageError: f must take the payload and the variables",
        ),
        ("@mule.replaces\ndef f(payload, vars): ...", "Say what the function replaces"),
        ("def f(payload, vars): ...", "replaces nothing"),
        ("def f(", "line 2: SyntaxError"),
    ],
)
def test_a_wrong_file_is_refused(apps, text, words):
    twins = "".join(GROOVY % f'doc:name="Twin" doc:id="{name}"' for name in ("one", "two"))
    with pytest.raises(UsageError, match=words):
        apps.load(flow(twins), python=apps.file("own.py", f"from hinny import mule\n{text}"))
