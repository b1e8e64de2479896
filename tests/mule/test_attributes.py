"""Attributes that are expressions, blank or missing, and encodings."""

import re
import socket
import urllib.request
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError

import pytest

from hinny import mule
from hinny.engine import Settings
from tests.mule.apps import DB, LOG, aggregator, flow, job, log, payload, statement, step, transform, variable
from tests.servers import free_port

ORG = (
    '<salesforce:sfdc-config name="sf">'
    '<salesforce:basic-connection username="u" password="p"/></salesforce:sfdc-config>'
)
MAIL = '<email:smtp-config name="m"><email:smtp-connection host="127.0.0.1"/></email:smtp-config>'


def test_the_mode_of_a_write_may_be_computed(apps):
    apps.file("out.txt", "old")
    write = "<file:write path='out.txt' mode=\"#[if (payload == 1) 'OVERWRITE' else 'APPEND']\"/>"
    apps.run(payload("[1, 2, 3]") + job(step("s", write)))
    assert (apps.folder / "out.txt").read_text() == "123"


def test_a_computed_value_that_is_wrong_fails_its_record(apps):
    write = '<file:write path="out.txt" mode="#[payload]"/>'
    [result] = apps.run(payload("['APPEND', 'SIDEWAYS']") + job(step("s", write)))
    [failed] = result.failures()
    assert failed.number == 2 and 'mode="SIDEWAYS"' in failed.errors[0].message


def test_a_configuration_may_depend_on_the_event(apps, web):
    servers = [web(lambda request, name=name: (200, name)) for name in "ab"]
    config = (
        '<http:request-config name="h">'
        '<http:request-connection host="127.0.0.1" port="#[vars.port]"/></http:request-config>'
    )
    steps = step("a", variable("port", "payload")), step("b", '<http:request config-ref="h" path="/"/>')
    apps.run(payload(str([servers[at].server_port for at in (0, 1, 0)])) + job(*steps), config)
    assert [len(each.requests) for each in servers] == [2, 1]


def test_a_listener_works_its_expressions_out_once(apps):
    apps.file("data/in/a.txt", "hello\n")
    every = "<scheduling-strategy><fixed-frequency/></scheduling-strategy>"
    listener = f"<file:listener directory=\"#[p('root') ++ '/in']\">{every}</file:listener>"
    assert apps.says(listener + LOG, properties={"root": "data"}) == ["hello\n"]


def test_an_unset_property_in_an_expression_leaves_the_default(apps):
    config = "<file:config name='f'><file:connection workingDir=\"#[p('depot')]\"/></file:config>"
    apps.run(payload("1") + '<file:write config-ref="f" path="out.txt"/>', config)
    assert (apps.folder / "out.txt").read_text() == "1"


@pytest.mark.parametrize(
    "body", [job(step("s", aggregator(LOG, 'size="${group}"'))), '<file:read path="${group}"/>']
)
def test_a_blank_property_is_named(apps, body):
    [problem] = apps.problems('<global-property name="group" value=""/>' + flow(body))
    assert "The property group is blank. Give it with -D group=VALUE." in problem


@pytest.mark.parametrize(
    ("element", "words"),
    [
        ('<salesforce:upsert config-ref="sf" objectType="Case"/>', "needs the attribute externalIdFieldName"),
        ('<salesforce:create config-ref="sf"/>', "needs the attribute type"),
        (
            '<salesforce:create-job-bulk-api-v2 config-ref="sf" objectType="Case" operation="upsert"/>',
            "externalId",
        ),
        (
            '<salesforce:query config-ref="sf" salesforceQuery="SELECT Id FROM Case WHERE Id = :id"/>',
            "parameter id",
        ),
        (statement("insert", "INSERT INTO t VALUES (:a)"), "parameter a"),
        (statement("insert", "INSERT INTO t VALUES (:a, :b)", "{a: payload}"), "parameter b"),
        ('<http:request url="http://127.0.0.1/{id}"/>', "parameter id"),
        ('<email:send config-ref="m"/>', "nobody to send to"),
        ('<file:write path="a" encoding="klingon"/>', "Unknown encoding"),
        ('<file:read path="a" outputMimeType="text/csv; header=perhaps"/>', "perhaps"),
    ],
)
def test_what_would_fail_every_record_is_refused(apps, element, words):
    [problem] = apps.problems(ORG + DB + MAIL + flow(job(step("s", element))))
    assert words in problem


def test_read_evaluates_dataweave_but_gives_it_nothing_of_the_application(apps):
    [said] = apps.says(log("#[read(p('since'))]"), properties={"since": "now() - |PT2H|"})
    assert abs(datetime.now(UTC) - datetime.fromisoformat(said) - timedelta(hours=2)) < timedelta(minutes=5)
    with pytest.raises(mule.FlowFailed, match="Unable to resolve `p`"):
        apps.run(log("#[read(p('since'))]"), properties={"since": "p('password')"})


def test_now_has_milliseconds(apps):
    said = apps.says(log("#[now() as String]") * 5)
    assert not any(re.search(r"\.\d{4}", each) for each in said)


def test_a_lambda_may_be_a_conditional_pair(apps):
    assert apps.says(payload("[1, 9] map (n) -> (big: n) if (n > 5)") + LOG) == ["[{}, {big=9}]"]


def test_a_variable_is_found_by_its_exact_name_and_then_in_any_case(apps):
    steps = (
        step(
            "a", variable("shelfNo", "7") + variable("x", "1") + variable("X", "2") + log("#[vars.shelfNO]")
        ),
        step("b", log("#[vars.SHELFNO + vars.BIG.n] #[vars.x] #[vars.X]")),
    )
    assert apps.says(variable("big", "{n: 1}") + payload("[1]") + job(*steps)) == ["7", "8 1 2"]


def test_a_variable_of_mule_3_is_found_in_any_case(apps):
    assert apps.says(variable("shelfNo", "7") + log("#[flowVars.shelfNO] #[SHELFNO]"), version=3) == ["7 7"]


def test_a_port_answers_503_and_not_404_until_all_its_listeners_have_begun(apps):
    port = free_port()
    config = (
        '<http:listener-config name="w">'
        f'<http:listener-connection host="127.0.0.1" port="{port}"/></http:listener-config>'
    )
    flows = "".join(flow(f'<http:listener config-ref="w" path="/{name}"/>', name) for name in "ab")
    first, second = apps.load(config + flows).services(Settings())

    def status(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}") as response:
                return response.status
        except HTTPError as error:
            with error:
                return error.code

    try:
        first.step()
        assert status("b") == 503
        second.step()
        assert [status(path) for path in "abc"] == [200, 200, 404]
    finally:
        first.close()
        second.close()
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize(
    "how",
    [
        'outputEncoding="windows-1250"',
        'outputMimeType="text/csv; charset=Cp1250"',
        'outputMimeType="text/csv" outputEncoding="cp1250"',
    ],
)
def test_an_encoding_reaches_the_reader(apps, how):
    (apps.folder / "in.csv").write_bytes("name\nDvořák\n".encode("cp1250"))
    name = log("#[payload[0].name]")
    assert apps.says(f'<file:read path="in.csv" {how}/>' + name + job(step("s", name))) == ["Dvořák"] * 2


@pytest.mark.parametrize(
    "body",
    [
        payload("'n\\nDvořák\\n'") + '<file:write path="out.csv" encoding="cp1250"/>',
        transform("[{n: 'Dvořák'}]", "csv") + '<file:write path="out.csv" encoding="cp1250"/>',
        transform("[{n: 'Dvořák'}]", 'csv encoding="cp1250"') + '<file:write path="out.csv"/>',
        "<set-payload value=\"#['n\\nDvořák\\n']\" encoding='cp1250'/><file:write path='out.csv'/>",
    ],
)
def test_an_encoding_reaches_the_writer(apps, body):
    apps.run(body)
    assert (apps.folder / "out.csv").read_bytes() == "n\nDvořák\n".encode("cp1250")


def test_a_character_that_the_encoding_lacks_is_an_error(apps):
    with pytest.raises(mule.FlowFailed, match="'ř' cannot be written in ISO-8859-1"):
        apps.run(payload("'ř'") + '<file:write path="out.txt" encoding="ISO-8859-1"/>')
    assert not (apps.folder / "out.txt").exists()


def test_an_encoding_alone_reaches_an_answer_and_a_properties_file(apps, web):
    apps.resource("a.properties", "").write_bytes("who=Dvořák".encode("cp1250"))
    server = web(lambda request: (200, '"ř"'.encode("cp1250"), {"Content-Type": "application/json"}))
    body = f'<http:request url="{server.url}" outputEncoding="cp1250"/>' + log("${who} #[payload ++ '!']")
    assert apps.says(body, '<configuration-properties file="a.properties" encoding="cp1250"/>') == [
        "Dvořák ř!"
    ]


def test_an_instance_id_reads_as_it_was_given(apps):
    body = payload("[1]") + job(
        step("s", log("#[vars.batchJobInstanceId]")), more="jobInstanceId=\"#['a/b']\""
    )
    assert apps.says(body) == ["a/b"]
