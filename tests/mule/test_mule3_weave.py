"""DataWeave 1 in the flows of Mule 3."""

from tests.mule.apps import LOG, counts, flow, log, payload, step, variable
from tests.mule.test_mule3 import job, run


def script(body, output="java", element="set-payload", more=""):
    return (
        f"<dw:{element} {more}><![CDATA[\n  %dw 1.0\n  %output "
        f"application/{output}\n  ---\n{body}]]></dw:{element}>"
    )


def transform(*parts):
    return f"<dw:transform-message>{''.join(parts)}</dw:transform-message>"


def says(apps, body, others="", **options):
    return apps.says(body, others, version=3, **options)


def test_each_script_sees_the_incoming_message_and_sets_its_own_part(apps):
    apps.resource("double.dwl", "%dw 1.0\n---\npayload * ${by}")
    parts = (
        '<dw:set-payload resource="classpath:double.dwl"/>',
        script("payload + flowVars.n", element="set-variable", more='variableName="n"'),
        script("p('by')", element="set-session-variable", more='variableName="s"'),
        script("payload", element="set-property", more='propertyName="p"'),
    )
    said = log("#[payload] #[n] #[sessionVars.s] #[message.outboundProperties.p]")
    body = payload("5") + variable("n", "1") + transform(*parts) + said
    assert says(apps, body, properties={"by": "2"}) == ["10 6 2 5"]


def test_a_file_is_read_with_its_reader_properties_and_encoding(apps):
    (apps.folder / "in").mkdir()
    (apps.folder / "in/a.txt").write_bytes("title\nname;n\nDvořák;1\n".encode("cp1250"))
    properties = (
        '<dw:reader-property name="separator" value=";"/>'
        '<dw:reader-property name="headerLineNumber" value="2"/>'
    )
    given = f'<dw:input-payload mimeType="application/csv" doc:sample="a.csv">{properties}</dw:input-payload>'
    first = '<file:inbound-endpoint path="in" encoding="windows-1250"/>' + transform(
        given, script("payload map {who: upper $.name}")
    )
    run(apps, job(step("s", log("#[payload.who]")), first=first))
    assert apps.logged == ["DVOŘÁK"]


def test_json_is_text_for_mel_and_a_value_for_the_next_script_also_in_a_later_step(apps):
    steps = (
        step(
            "a",
            '<batch:set-record-variable variableName="r" value="#[payload]"/>'
            + transform(script("{n: payload}", "json indent=false")),
        ),
        step(
            "b",
            "<object-to-string-transformer/>"
            + log("#[payload.length()]")
            + transform(script("payload.n + recordVars.r"))
            + LOG,
        ),
    )
    run(apps, job(*steps, first=payload("[21]")))
    assert apps.logged == ["9", "42"]


def test_a_content_type_property_says_how_text_is_read(apps):
    body = '<set-payload value="[1, 2]"/><set-property propertyName="Content-Type" value="application/json"/>'
    assert says(apps, body + transform(script("sum payload")) + LOG) == ["3"]


def test_a_script_calls_flows_and_global_functions_and_mel_calls_scripts(apps):
    functions = "def shout(text) { return text.toUpperCase() + mark(2) } def unreadable() { @ }"
    functions = "def mark(n) { n == 0 ? '' : '!' + mark(n - 1) }\n" + functions
    others = (
        f"<configuration><expression-language><global-functions>{functions}</global-functions>"
        "</expression-language></configuration>"
    )
    others += flow(payload("payload + 1"), "next")
    body = (
        transform(script("[lookup('next', 1), shout('a')]"))
        + LOG
        + log("#[dw('sizeOf payload')] #[shout('b')]")
    )
    assert says(apps, body, others) == ["[2, A!!]", "2 B!!"]


def test_a_script_that_fails_fails_its_record_and_one_that_is_wrong_is_refused_with_its_line(apps):
    [result] = run(
        apps, job(step("s", transform(script("upper payload.n"))), first=payload("[['n': 'a'], [:]]"))
    )
    assert counts(result) == (1, 1, 0)
    assert apps.problems(flow(transform(script("1 +\n}"))), version=3) == [
        "6: Expected a value, but found `}`."
    ]
