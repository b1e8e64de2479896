"""What starts a flow: once under `hinny run`, and by triggers under `hinny serve`."""

import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request

import pytest

from hinny import mule
from hinny.engine import Settings
from hinny.triggers import folder
from tests.mule.apps import DB, FAIL, LOG, flow, job, log, payload, step, transform, when
from tests.servers import free_port, wait_until
from tests.triggers.serving import Clock, health, problems
from tests.triggers.serving import step as step_of

EVERY = '<scheduling-strategy><fixed-frequency frequency="50"/></scheduling-strategy>'


def listener(port, path, more="", inside=""):
    config = (
        f'<http:listener-config name="h"><http:listener-connection host="0.0.0.0" port="{port}"/>'
        "</http:listener-config>"
    )
    return config, f'<http:listener config-ref="h" path="{path}" {more}>{inside}</http:listener>'


def call(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_a_listener_binds_loopback_says_so_and_answers_while_the_job_runs(apps, caplog):
    config, source = listener(free_port(), "orders/{kind}", inside='<http:response statusCode="202"/>')
    answer = transform(
        "{count: payload.recordCount, kind: attributes.uriParams.kind, q: attributes.queryParams.q}", "json"
    )
    with apps.serving(config + flow(source + job(step("a", log("#[payload.n]"))) + answer)) as [trigger]:
        wait_until(lambda: trigger.url)
        assert trigger.url.startswith("http://127.0.0.1:") and "pass --public" in caplog.text
        status, text = call(trigger.url.replace("{kind}", "new?q=1"), b'[{"n": 1}, {"n": 2}]')
        assert (status, json.loads(text)) == (202, {"count": 2, "kind": "new", "q": "1"})
    assert apps.logged == ["1", "2"]


def test_a_flow_that_fails_without_an_instance_needs_attention_until_it_runs_well(apps):
    for body, kinds in ((FAIL, ["run"]), (LOG, [])):
        apps.write(flow(body))
        apps.hinny("run", apps.root)
        assert [each.kind for each in health("app").problems] == kinds


def test_a_listener_is_one_of_the_triggers_of_the_job_that_its_flow_starts(apps):
    config, source = listener(free_port(), "orders")
    with apps.serving(config + flow(source + job(step("a", LOG)))):
        wait_until(lambda: health("j").is_served and health("j").triggers[0][0].what == "HTTP /orders")


def test_only_public_lets_a_listener_have_the_address_that_it_names(apps):
    config, source = listener(free_port(), "/")
    [trigger] = apps.load(config + flow(source), public=True).services(Settings())
    assert trigger._endpoint.host == "0.0.0.0"


def test_a_wildcard_path_takes_any_rest_and_an_error_gives_the_error_response(apps):
    config, source = listener(port := free_port(), "/*", 'allowedMethods="GET"')
    with apps.serving(config + flow(source + when("attributes.requestPath == '/a/b'", FAIL))) as [trigger]:
        wait_until(lambda: trigger.url)
        url = f"http://127.0.0.1:{port}"
        assert [call(f"{url}/a/b"), call(f"{url}/c"), call(url, b"1")[0]] == [
            (500, "no good"),
            (200, ""),
            405,
        ]


def test_a_listener_flow_is_run_with_a_file_as_its_body(apps):
    config, source = listener(8081, "x")
    body = (
        source
        + log("#[attributes.method] #[attributes.queryParams.none]")
        + job(step("a", log("#[payload.n]")))
    )
    assert apps.says(body, config, given=apps.file("body.json", '[{"n": 7}]')) == ["POST null", "7"]


def test_a_scheduler_fires_at_its_rate_and_a_stopped_flow_only_when_it_is_run(apps):
    ticking = flow(f"<scheduler>{EVERY}</scheduler>" + log("tick"), "ticking")
    stopped = flow(f"<scheduler>{EVERY}</scheduler>" + log("stopped"), "stopped", 'initialState="stopped"')
    with apps.serving(ticking + stopped):
        wait_until(lambda: len(apps.logged) >= 3)
    assert set(apps.logged) == {"tick"}
    apps.load().run_flow("stopped")
    assert apps.logged[-1] == "stopped"


@pytest.mark.parametrize(
    ("strategy", "more", "what", "overlaps"),
    [
        ("<fixed-frequency/>", "", "every 1.0s", True),
        (
            '<fixed-frequency frequency="2" timeUnit="MINUTES"/>',
            'disallowConcurrentExecution="true"',
            "every 120.0s",
            False,
        ),
        (
            '<cron expression="0 30 2 ? * 6L" timeZone="Europe/Berlin"/>',
            "",
            "cron 0 30 2 ? * 6L in Europe/Berlin",
            True,
        ),
    ],
)
def test_a_scheduler_has_the_defaults_of_mule(apps, strategy, more, what, overlaps):
    xml = flow(f"<scheduler {more}><scheduling-strategy>{strategy}</scheduling-strategy></scheduler>")
    [trigger] = apps.load(xml).services(Settings())
    assert (trigger.what, trigger._overlap) == (what, overlaps)


def watching(more, inside=""):
    return f'<file:listener directory="in" {more}>{EVERY}{inside}</file:listener>'


def test_a_file_is_put_away_only_once_its_instance_has_ended(apps):
    apps.file("in/deep/a.csv", "n\n1\n")
    apps.file("in/b.txt", "other")
    source = watching(
        """moveToDirectory="in/done" renameTo="#[vars.stem ++ '.old']" """,
        '<file:matcher filenamePattern="*.csv"/>',
    )
    body = source + """<set-variable variableName="stem" value="#[attributes.fileName[0]]"/>"""
    body += job(step("a"), done='<file:read path="in/deep/a.csv"/>' + log("still there"))
    assert apps.says(body) == ["still there"]
    assert (os.listdir(apps.folder / "in/done"), os.listdir(apps.folder / "in/deep")) == (["a.old"], [])
    assert apps.run(body) == []


@pytest.mark.parametrize(
    ("more", "left", "moved"),
    [
        ('autoDelete="true"', ["bad.csv"], []),
        ('moveToDirectory="out"', [], ["bad.csv", "good.csv"]),
        ('moveToDirectory="out" applyPostActionWhenFailed="false"', ["bad.csv"], ["good.csv"]),
    ],
)
def test_a_file_whose_instance_failed_is_never_deleted(apps, more, left, moved):
    (apps.folder / "out").mkdir()
    for name in ("good", "bad"):
        apps.file(f"in/{name}.csv", f"kind\n{name}\n")
    results = apps.run(watching(more) + job(step("a", when("payload.kind == 'bad'", FAIL)), more=""))
    assert sorted(each.status for each in results) == ["completed", "failed"]
    assert (os.listdir(apps.folder / "in"), sorted(os.listdir(apps.folder / "out"))) == (left, moved)


@pytest.mark.parametrize(("mode", "again"), [("DISABLED", ["a"]), ("MODIFIED_TIMESTAMP", [])])
def test_a_watermark_keeps_a_file_that_stays_from_the_next_run(apps, mode, again):
    apps.file("in/a.txt", "a\n")
    assert [apps.says(watching(f'watermarkMode="{mode}"') + log("#[trim(payload)]")) for _ in range(2)] == [
        ["a"],
        again,
    ]


def test_an_error_for_one_file_fails_the_run_but_the_others_are_taken(apps):
    for name in "ab":
        apps.file(f"in/{name}.txt", f"{name}\n")
    with pytest.raises(mule.FlowFailed, match="no good"):
        apps.run(watching("") + when("trim(payload) == 'a'", FAIL) + LOG)
    assert apps.logged == ["b\n"]


@pytest.mark.parametrize("frequency", ["50", "3600000"])
def test_a_served_folder_gives_each_file_once(apps, frequency):
    apps.file("in/a.csv", "n\n1\n")
    source = watching('moveToDirectory="out"').replace('"50"', f'"{frequency}"')
    with apps.serving(flow(source + job(step("a", log("#[payload.n]"))))):
        wait_until((apps.folder / "out/a.csv").exists)
    assert apps.logged == ["1"]


@pytest.mark.parametrize("properties", [{}, {"hinny.file.lastLineBreak": "false"}])
def test_a_served_file_whose_last_line_may_be_cut_stays_unless_its_sender_never_ends_one(apps, properties):
    apps.file("in/a.csv", "n\n20")
    xml = flow(watching('moveToDirectory="out"') + job(step("a", log("#[payload.n]"))))
    [trigger] = apps.load(xml, properties=properties).services(Settings())
    trigger.clock = Clock()
    for _ in range(4):
        step_of(trigger, 60)
    trigger.close()
    words = [words for _, words in problems("j")]
    if properties:
        assert (apps.logged, words) == (["20"], [])
    else:
        assert apps.logged == [] and "-D hinny.file.lastLineBreak=false" in words[0]


def test_a_run_fails_for_a_file_whose_last_line_may_be_cut_and_takes_it_once_it_has_an_end(apps, monkeypatch):
    monkeypatch.setattr(folder, "_LEAST_PATIENCE", 0.01)
    body = watching('autoDelete="true"') + job(step("a", log("#[payload.n]")))
    apps.file("in/a.csv", "n\n20")
    apps.file("in/b.csv", "n\n1\n")
    with pytest.raises(mule.FlowFailed, match=r"a\.csv.*-D hinny.file.lastLineBreak=false"):
        apps.run(body)
    assert apps.logged == ["1"]
    apps.file("in/a.csv", "n\n20.75\n")
    assert (apps.says(body), problems("j"), os.listdir("in")) == (["20.75"], [], [])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells that a file is open for writing.")
def test_a_run_says_that_it_leaves_a_file_that_is_being_written(apps, caplog):
    apps.file("in/a.csv", "n\n1\n")
    with open("in/a.csv", "a"):
        assert apps.run(watching("") + job(step("a"))) == []
    assert "a.csv is still being written" in caplog.text


@pytest.mark.parametrize("rest", [job(step("a", log("#[payload.n]"))), log("#[payload[0].n]")])
def test_an_upload_that_goes_on_after_it_was_moved_is_neither_missed_nor_loaded_twice(apps, rest):
    apps.file("in/a.csv", "n\n1\n")
    body = watching('moveToDirectory="out"') + rest
    assert apps.says(body) == ["1"]
    with open("out/a.csv", "a") as upload:
        upload.write("2\n")
    for _ in range(2):
        with pytest.raises(mule.FlowFailed, match="has grown since"):
            apps.run(body)
        assert apps.logged == []
    apps.file("in/a.csv", "n\n2\n")
    assert (apps.says(body), os.listdir("in"), apps.run(body)) == (["2"], [], [])


def test_a_table_listener_gives_each_new_row_once_also_when_it_ties(apps):
    apps.sql("CREATE TABLE t AS SELECT 'a' AS name, 1 AS version UNION SELECT 'b', 2")
    body = (
        '<db:listener config-ref="db" table="t" watermarkColumn="VERSION" '
        f'idColumn="name">{EVERY}</db:listener>'
    ) + log("#[payload.name]")
    assert apps.says(body, DB) == ["a", "b"]
    apps.sql("INSERT INTO t VALUES ('late', 2), ('old', 0)")
    assert [apps.says(body, DB) for _ in range(2)] == [["late"], []]


def table_listener(apps, rows):
    apps.sql("CREATE TABLE t (name, version)")
    apps.sql(f"INSERT INTO t VALUES {rows}")
    return f'<db:listener config-ref="db" table="t" watermarkColumn="version">{EVERY}</db:listener>'


def test_after_an_outage_a_table_listener_goes_on_with_the_row_that_met_it(apps, web):
    source, down = table_listener(apps, "('a', 1), ('b', 2), ('c', 2), ('d', 3)"), {"c"}
    server = web(lambda request: (503, {}) if request.json["name"] in down else {})
    body = source + f'<http:request method="POST" url="{server.url}" target="x"/>' + log("#[payload.name]")
    with pytest.raises(mule.FlowFailed, match="503"):
        apps.run(body, DB)
    assert apps.logged == ["a", "b"]
    down.clear()
    assert [apps.says(body, DB) for _ in range(2)] == [["c", "d"], []]


def test_a_row_on_which_a_served_flow_fails_needs_attention(apps):
    source = table_listener(apps, "('a', 1), ('b', 2)")
    with apps.serving(DB + flow(source + when("payload.name == 'a'", FAIL) + log("#[payload.name]"))):
        wait_until(lambda: apps.logged)
    [problem] = health("app/main").problems
    assert problem.kind == "failed" and "no good" in problem.message


def test_a_flow_that_cannot_be_served_needs_attention_until_it_can_or_is_gone(apps):
    tick, broken = f"<scheduler>{EVERY}</scheduler>", "<no-such-element/>"

    def serve(xml):
        apps.load(xml).services(Settings())
        return {name: [each.kind for each in health(name).problems] for name in ("j", "app/other", "app")}

    apps.write("<flow", "cut.xml")
    unused = f'<sub-flow name="unused">{broken}</sub-flow>'
    found = serve(flow(tick + broken + job(step("a"))) + flow(broken, "other") + unused)
    assert list(found.values()) == [["definition"]] * 3 and not health("app/unused").problems
    assert "no-such-element" in health("j").problems[0].message
    apps.write("", "cut.xml")
    assert not any(serve(flow(tick + job(step("a")))).values())


def jms_config(broker):
    url = urllib.parse.urlsplit(broker.url("stomp"))
    return f"""<jms:config name="q">
        <jms:active-mq-connection username="{url.username}"
        password="{url.password}">
        <jms:factory-configuration brokerUrl="tcp://{url.hostname}:{url.port}"/>
        </jms:active-mq-connection></jms:config>"""


def test_jms_messages_go_through_a_broker_into_a_job(apps, broker):
    config, name = jms_config(broker), broker.new_queue()
    publish = f"""<jms:publish config-ref="q" destination="{name}"><jms:message>
        <jms:body>#[output json --- payload]</jms:body>
        <jms:properties>#[{{origin: 'test'}}]</jms:properties></jms:message></jms:publish>"""
    apps.run(payload("[{n: 1}, {n: 2}]") + publish, config)
    source = (
        f'<jms:listener config-ref="q" destination="{name}"><jms:consumer-type><jms:queue-consumer/>'
        "</jms:consumer-type></jms:listener>"
    )
    body = (
        source + log("#[attributes.properties.userProperties.origin]") + job(step("a", log("#[payload.n]")))
    )
    assert [apps.says(body, config) for _ in range(2)] == [["test", "1", "2"], []]


def test_a_message_on_which_the_flow_raises_is_parked_and_the_next_ones_run(apps, broker):
    name = broker.new_queue()
    broker.put(name, "1", "bad", "3")
    body = f'<jms:listener config-ref="q" destination="{name}"/>' + log("#[payload as Number]")
    with pytest.raises(mule.FlowFailed, match="bad"):
        apps.run(body, jms_config(broker))
    assert [line for line in apps.logged if line.isdigit()] == ["1", "3"]
    assert (broker.waiting(name), broker.waiting(f"{name}.parked")) == (0, 1)
