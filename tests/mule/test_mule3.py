"""Mule 3: top-level jobs, poll, MEL, endpoints and DataMapper."""

import os
import random
from xml.sax.saxutils import quoteattr

import pytest

from hinny import mule
from tests.mule.apps import LOG, counts, flow, log, payload, step, variable
from tests.servers import wait_until

DB = '<db:generic-config name="db" url="jdbc:sqlite:test.db"/>'
FAIL = "<expression-component>1 / 0</expression-component>"


def job(*steps, first="", done="", more='max-failed-records="-1"'):
    records = f"<batch:process-records>{''.join(steps)}</batch:process-records>"
    return (
        f'<batch:job name="j" {more}>'
        f"<batch:input>{first}</batch:input>{records}<batch:on-complete>{done}</batch:on-complete>"
        "</batch:job>"
    )


def query(operation, sql):
    return (
        f'<db:{operation} config-ref="db"><db:parameterized-query>{sql}</db:parameterized-query>'
        f"</db:{operation.split()[0]}>"
    )


def run(apps, xml, name=None):
    application = apps.load(xml, version=3)
    assert application.problems == []
    return application.run_flow(name)


def evaluate(apps, expression):
    setup = payload("['name': ' Ada ', 'n': '7', 'tags': ['a', 'b'], 'none': null]") + variable("count", "2")
    return apps.says(f"{setup}<logger message={quoteattr(f'#[{expression}]')}/>", version=3)[0]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("payload.name.trim().toUpperCase() + payload['n'] + 1", "ADA71"),
        ("message.payload.tags[1] + payload.get('tags').size()", "b2"),
        ("payload.n == 7 && payload.n > '10' && !payload.tags.isEmpty()", "true"),
        ("payload.none == empty && '  ' == empty && payload.tags != empty", "true"),
        ("flowVars.count * 3 + flowVars['count'] / 4 - count % 2", "6.5"),
        ("count > 2 || payload.absent != null ? 'yes' : 'no'", "no"),
        ("payload.none ?: 'fallback'", "fallback"),
        ("payload.?none.?deeper", "null"),
        (
            "payload.none is NullPayload && payload instanceof java.util.Map && payload.tags contains 'a'",
            "true",
        ),
        ("'a,b,,'.split(',')", "[a, b]"),
        ("'2026-01-31'.replaceAll('(\\\\d+)-(\\\\d+)-.*', '$2/$1').substring(1)", "1/2026"),
        (
            (
                "int n = Integer.parseInt(payload.n); if (n > 5) { payload.put('n', n + 1) "
                "} else payload.clear(); return payload.n"
            ),
            "8",
        ),
        ("total = 0; for (each : [1, 2, 3]) { total += each } total", "6"),
        (
            "f = new java.text.SimpleDateFormat('dd.MM.yy'); f.format(f.parse('31.01.26').plusDays(1))",
            "01.02.26",
        ),
        ("server.dateTime.format('yyyy').length()", "4"),
    ],
)
def test_mel_gives_what_java_would(apps, expression, value):
    assert evaluate(apps, expression) == value


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("com.acme.Rules.apply(payload)", "Rules.apply() is not"),
        ("payload.frobnicate()", "frobnicate() is not"),
        ("xpath:/a", "xpath:"),
        ("1 +", "Expected a value"),
    ],
)
def test_mel_that_is_not_supported_is_refused_before_it_runs(apps, expression, reason):
    assert reason in apps.problems(flow(log(f"#[{expression}]")), version=3)[0]


def test_any_text_as_mel_is_refused_evaluated_or_fails_with_a_message(apps):
    words = [
        "payload",
        "flowVars",
        ".",
        ".?",
        "[",
        "]",
        "(",
        ")",
        "{",
        "}",
        ",",
        ";",
        ":",
        "?",
        "=",
        "==",
        "+",
        "-",
        "/",
        "!",
        "1",
        "'a'",
        "null",
        "empty",
        "if",
        "else",
        "new",
        "size()",
        "add(1)",
        "is",
        "String",
    ]
    pick = random.Random(7)
    flows = [
        flow(log(f"#[{' '.join(pick.choices(words, k=pick.randint(1, 5)))}]"), f"f{n}") for n in range(400)
    ]
    application = apps.load("".join(flows), version=3)
    runnable = [name for name, can in application.flows.items() if can]
    assert 10 < len(runnable) < 400
    for name in runnable:
        try:
            application.run_flow(name)
        except mule.FlowFailed as error:
            assert "MULE:EXPRESSION" in str(error)


def test_a_top_level_job_is_executed_and_records_have_variables_of_their_own(apps):
    enrich = f"""<enricher target="#[recordVars['double']]">{payload("payload.n * 2")}</enricher>"""
    steps = (
        step("a", enrich + '<batch:set-record-variable variableName="tag" value="#[flowVars.tag]"/>'),
        step("b", FAIL, 'accept-expression="#[recordVars.double == 4]"'),
        step(
            "c",
            log("#[payload.n] #[recordVars.tag] #[getStepExceptions().keySet()]"),
            'accept-policy="ONLY_FAILURES"',
        ),
    )
    done = log(
        "#[payload.failedRecords] of #[message.payload.getTotalRecords()] "
        "#[payload.getResultForStep('b').receivedRecords]"
    )
    main = flow(variable("tag", "'x'") + payload("[['n': 1], ['n': 2]]") + '<batch:execute name="j"/>')
    [result] = run(apps, job(*steps, done=done, more='max-failed-records="5" block-size="10"') + main)
    assert counts(result) == (1, 1, 0) and apps.logged == ["2 x [b]", "1 of 2 1"]
    [plan] = apps.load().plans()
    assert (plan.block_size, plan.max_concurrency) == (10, 16)


def test_a_commit_can_change_its_records_and_a_bulk_insert_fails_only_bad_rows(apps):
    apps.sql("CREATE TABLE t (n INTEGER CHECK (n != 2))")
    edits = (
        "<foreach><expression-component>record.recordVars['at'] = counter; "
        "payload.seen = true</expression-component></foreach>"
    )
    edits += "<expression-component>records[2].payload = ['n': 30]</expression-component>"
    insert = query('insert bulkMode="true"', "INSERT INTO t (n) VALUES (#[payload.n])")
    steps = (
        step("a", f'<batch:commit size="5">{edits}{insert}</batch:commit>'),
        step("b", log("#[payload] #[recordVars.at]")),
    )
    [result] = run(apps, DB + job(*steps, first=payload("[['n': 1], ['n': 2], ['n': 3]]")))
    assert counts(result) == (2, 1, 0) and apps.sql("SELECT n FROM t") == [(1,), (3,)]
    assert apps.logged == ["{n=1, seen=true} 1", "{n=30} 3"]


def test_a_catch_strategy_ends_the_error_and_a_template_query_takes_parameters(apps):
    apps.sql("CREATE TABLE t AS SELECT 1 AS n")
    template = (
        '<db:template-query name="q">'
        "<db:parameterized-query>SELECT n + :more AS n FROM t</db:parameterized-query>"
        "</db:template-query>"
    )
    select = (
        '<db:select config-ref="db"><db:template-query-ref name="q"/><db:in-param name="more" '
        'value="#[2]"/></db:select>'
    )
    told = log("#[exception.message.contains('zero')]")
    caught = f"<catch-exception-strategy>{told}</catch-exception-strategy>"
    run(apps, DB + template + flow(select + "<json:object-to-json-transformer/>" + LOG + FAIL + caught))
    assert apps.logged == ['[{"n":3}]', "true"]


def poll(how):
    mark = f'<watermark variable="since" default-expression="#[0]" {how}/>'
    select = query("select", "SELECT n FROM t WHERE n > #[flowVars.since] ORDER BY n")
    return f'<poll><fixed-frequency-scheduler frequency="50"/>{mark}{select}</poll>'


@pytest.mark.parametrize(
    ("how", "marks"),
    [
        ('selector="MAX" selector-expression="#[payload.n]"', ["0", "3", "3"]),
        ('selector="LAST" selector-expression="#[payload.n]"', ["0", "3", "3"]),
        ('selector="MIN" selector-expression="#[payload.n]"', ["0", "1", "2"]),
        ('update-expression="#[flowVars.since + 2]"', ["0", "2", "4"]),
    ],
)
def test_a_watermark_is_stored_after_the_flow_unless_that_fails(apps, how, marks):
    apps.sql("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2 UNION SELECT 3")
    with pytest.raises(mule.FlowFailed):
        run(apps, DB + flow(poll(how) + FAIL))
    for _ in marks:
        run(apps, DB + flow(poll(how) + log("#[flowVars.since]")))
    assert apps.logged == marks


def test_a_poll_first_continues_the_instance_that_stopped_at_its_limit(apps):
    apps.sql("CREATE TABLE t AS SELECT 1 AS n")
    source = poll('selector="MAX" selector-expression="#[payload.n]"')
    [first] = run(apps, DB + job(step("a", FAIL), first=source, more=""))
    apps.sql("INSERT INTO t VALUES (2)")
    assert [each.instance_id for each in apps.load().run_flow()] == [first.instance_id]
    results = run(apps, DB + job(step("a", log("#[payload.n]")), first=source, more=""))
    assert [each.ok for each in results] == [True, True] and apps.logged == ["1", "2"]


def test_a_served_poll_gives_each_row_once(apps):
    apps.sql("CREATE TABLE t AS SELECT 1 AS n")
    source = poll('selector="MAX" selector-expression="#[payload.n]"')
    with apps.serving(DB + job(step("a", log("#[payload.n]")), first=source), version=3):
        wait_until(lambda: apps.logged)
        apps.sql("INSERT INTO t VALUES (2)")
        wait_until(lambda: len(apps.logged) > 1)
    assert apps.logged == ["1", "2"]


GRAPH = """<Graph><Global>
<Metadata id="i" _type="Input"><Record fieldDelimiter=";"><Field name="name" type="string"/>
        <Field name="n" type="integer"/></Record></Metadata>
<Metadata id="o" _type="Output"><Record><Field name="Full" type="string"/><Field name="N"
        type="long"/></Record></Metadata>
</Global><Phase><Node id="R" type="DATA_READER" skipRows="1"/>
<Node id="T" type="REFORMAT"><attr name="melScript">// a note
output.Full = input.name + "!"; output.N = input.n + 1;</attr></Node>
<Node id="W" type="MAP_WRITER"><attr name="mapping"><![CDATA[<object>
        <Full_x005f_x005fc>$0.Full</Full_x005f_x005fc><N>$0.N</N></object>]]></attr></Node>
<Edge fromNode="R:0" toNode="T:0" metadata="i"/><Edge fromNode="T:0" toNode="W:0" metadata="o"/>
        </Phase></Graph>"""


def test_a_file_is_mapped_into_a_job_that_writes_files_and_mail(apps, smtp):
    apps.file("app/mappings/g.grf", GRAPH)
    apps.resource("p.properties", f"port={smtp.port}")
    apps.file("in/a.csv", "name;n\nAda;1\n")
    apps.file("in/b.txt", "")
    others = (
        '<context:property-placeholder location="classpath:p.properties"/>'
        '<data-mapper:config name="g" transformationGraphPath="g.grf"/>'
    )
    inbound = (
        '<file:inbound-endpoint path="in" moveToDirectory="${done:old}">'
        '<file:filename-wildcard-filter pattern="*.csv,*.tsv"/></file:inbound-endpoint>'
    )
    write = (
        '<object-to-string-transformer/><file:outbound-endpoint path="out" '
        'outputPattern="#[flowVars.originalFilename].txt"/>'
    )
    mail = payload("'Loaded ' + payload.loadedRecords") + (
        '<smtp:outbound-endpoint host="127.0.0.1" port="${port}" to="a@b.example" from="c@d.example" '
        'subject="Done"/>'
    )
    run(
        apps,
        others + job(step("a", write), first=inbound + '<data-mapper:transform config-ref="g"/>', done=mail),
    )
    assert (apps.folder / "out/a.csv.txt").read_text() == "{Full__c=Ada!, N=2}"
    assert (
        os.listdir(apps.folder / "old") == ["a.csv"] and smtp.messages[0].get_content().strip() == "Loaded 1"
    )


def test_a_graph_that_is_not_flat_is_refused(apps):
    apps.file("app/mappings/g.grf", GRAPH.replace("MAP_WRITER", "EXT_XML_WRITER"))
    xml = '<data-mapper:config name="g" transformationGraphPath="g.grf"/>' + flow(
        '<data-mapper:transform config-ref="g"/>'
    )
    assert "Only flat graphs" in apps.problems(xml, version=3)[0]


def test_a_filter_ends_its_record_or_its_flow_without_an_error(apps):
    only_odd = '<expression-filter expression="#[payload % 2 == 1]"/>'
    [result] = run(apps, job(step("a", only_odd), step("b", LOG), first=payload("[1, 2]")))
    assert (result.ok, result.filtered_records) == (True, 1)
    run(apps, flow(payload("2") + only_odd + LOG))
    assert apps.logged == ["1"]


def test_a_transactional_scope_is_undone_by_an_error(apps):
    apps.sql("CREATE TABLE t (n INTEGER)")
    with pytest.raises(mule.FlowFailed):
        run(
            apps,
            DB + flow(f"<transactional>{query('insert', 'INSERT INTO t VALUES (1)')}{FAIL}</transactional>"),
        )
    assert apps.sql("SELECT n FROM t") == []


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (
            (
                "new org.joda.time.DateTime('2026-01-31T10:00:00.000Z').isAfter(new "
                "DateTime('2026-01-31T10:30+01:00'))"
            ),
            "true",
        ),
        (
            "new DateTime('2026-01-31T10:00Z').plusMonths(1).minusDays(1).withZone(DateTimeZone.UTC)",
            "2026-02-27T10:00:00.000Z",
        ),
        ("new DateTime(new java.util.Date(0)).getMillis()", "0"),
        (
            "DateTimeFormat.forPattern('dd.MM.yyyy').parseDateTime('31.01.2026').toString('yyyy/MM')",
            "2026/01",
        ),
        ("new java.util.Date(432000000).toString().matches('Tue Jan 06 .* 1970|Mon Jan 05 .* 1970')", "true"),
        ("groovy: new Date(1500).format(\"HH:mm:ss.SSS'Z'\", TimeZone.getTimeZone('UTC'))", "00:00:01.500Z"),
        ("map-payload:n", "7"),
        ("t = 0; for (int i = 0; i < 4; i++) { t += i } while (t > 4) { t-- } t", "4"),
    ],
)
def test_joda_and_the_older_evaluators(apps, expression, value):
    assert evaluate(apps, expression) == value


@pytest.mark.parametrize(
    ("failing", "chosen"),
    [
        (FAIL, "arithmetic"),
        (log("#[nobody]"), "expression"),
        (query("select", "SELECT * FROM absent"), "sql"),
        ('<validation:is-true expression="#[false]"/>', "any"),
    ],
)
def test_an_exception_strategy_is_chosen_by_the_cause(apps, failing, chosen):
    tests = {
        "own": "causedBy(com.shop.OwnException)",
        "arithmetic": "causedExactlyBy(java.lang.ArithmeticException)",
        "expression": "causedBy(org.mule.api.expression.ExpressionRuntimeException)",
        "sql": "causeMatches('java.sql.*')",
        "any": "causedBy(java.lang.Throwable)",
    }
    apps.sql("CREATE TABLE t (n)")
    catches = "".join(
        f'<catch-exception-strategy when="#[exception.{test}]">{log(name)}</catch-exception-strategy>'
        for name, test in tests.items()
    )
    assert apps.says(
        f"{failing}<choice-exception-strategy>{catches}</choice-exception-strategy>", DB, version=3
    ) == [chosen]


def test_settings_that_change_no_result_are_accepted_and_a_job_may_be_chosen_by_an_expression(apps):
    history = '<batch:history><batch:expiration max-age="2" age-unit="DAYS"/></batch:history>'
    xml = '<configuration><http:config useTransportForUris="false"/></configuration>'
    xml += job(step("s", LOG)).replace("<batch:input>", history + "<batch:input>")
    xml += flow(variable("which", "'j'") + payload("[1]") + '<batch:execute name="#[flowVars.which]"/>')
    [result] = run(apps, xml)
    assert result.ok and apps.logged == ["1"] and apps.load().plan("j").keep == 2 * 86400


def test_a_vm_endpoint_passes_the_payload_the_session_and_the_outbound_properties(apps):
    adding = (
        '<message-properties-transformer scope="%s">'
        '<add-message-property key="%s" value="1"/></message-properties-transformer>'
    )
    listening = '<vm:inbound-endpoint path="q"/>' + payload(
        "[payload, message.inboundProperties.o, sessionVars.s, flowVars.v]"
    )
    body = "".join(
        adding % each for each in (("outbound", "o"), ("session", "s"), ("invocation", "v"))
    ) + payload("0")
    body += (
        '<vm:outbound-endpoint path="q"/>'
        + LOG
        + '<vm:outbound-endpoint path="q" exchange-pattern="request-response"/>'
        + LOG
    )
    assert apps.says(body, flow(listening, "listening"), version=3) == ["0", "[0, 1, 1, null]"]


def test_filters_combine_and_a_message_filter_may_call_a_flow_or_raise(apps):
    rule = (
        '<and-filter><wildcard-filter pattern="a*,b*"/><not-filter>'
        '<filter ref="digits"/></not-filter></and-filter>'
    )
    others = '<regex-filter name="digits" pattern="[0-9]"/>' + flow(log("refused #[payload]"), "refused")
    steps = (
        step("a", f'<message-filter onUnaccepted="refused">{rule}</message-filter>' + LOG),
        step(
            "b",
            (
                '<message-filter throwOnUnaccepted="true">'
                "<expression-filter expression=\"payload == 'b'\"/></message-filter>"
            ),
        ),
    )
    [result] = run(apps, others + job(*steps, first=payload("['a', 'a1', 'b', 'c']")))
    assert apps.logged == ["a", "refused a1", "b", "refused c"] and [
        each.number for each in result.failures()
    ] == [1]


def test_a_request_takes_a_source_a_target_and_a_map_of_parameters(apps, web):
    server = web(lambda request: (200, {"n": 1}))
    config = f'<http:request-config name="h" host="127.0.0.1" port="{server.server_port}"/>'
    builder = "<http:request-builder><http:query-params expression=\"#[['a': 1]]\"/></http:request-builder>"
    request = (
        '<http:request config-ref="h" path="/" method="POST" '
        f'source="#[payload + 1]" target="#[flowVars.r]">{builder}</http:request>'
    )
    assert apps.says(payload("1") + request + log("#[payload] #[dw('flowVars.r.n')]"), config, version=3) == [
        "1 1"
    ]
    assert (server.requests[0].body, server.requests[0].query) == (b"2", {"a": "1"})


def test_a_jms_queue_feeds_a_job(apps, broker):
    name, config = broker.new_queue(), '<jms:activemq-connector name="q" specification="1.1"/>'
    first = (
        f'<jms:inbound-endpoint queue="{name}"/>'
        + log("#[message.inboundProperties.origin]")
        + "<json:json-to-object-transformer/>"
    )
    send = (
        '<set-payload value="[1, 2]"/><set-property propertyName="origin" value="test"/>'
        f'<jms:outbound-endpoint queue="{name}"/>'
    )
    application = apps.load(
        config + job(step("s", LOG), first=first) + flow(send),
        version=3,
        properties={"hinny.jms.q.url": broker.url("stomp")},
    )
    application.run_flow("main")
    application.run_flow("j")
    assert apps.logged == ["test", "1", "2"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'a,b;c,,'.split('(,|;)')", "[a, b, c]"),
        ("'a,b;c,'.split('(,|;)', -1)", "[a, b, c, ]"),
        ("'a,b;c'.split('(,|;)', 2)", "[a, b;c]"),
        ("'a,b'.split(',', 1)", "[a,b]"),
        ("'ab'.split('')", "[a, b]"),
        (r"'5 USD'.replaceAll('(\\d) USD', '\\$$1')", "$5"),
        ("new SimpleDateFormat('dd/MM/yy').parse('01/02/85').format('yyyy')", "1985"),
        ("new SimpleDateFormat('dd/MM/yy').parse('01/02/25').format('yyyy')", "2025"),
    ],
)
def test_texts_are_split_replaced_and_parsed_as_in_java(apps, expression, expected):
    assert apps.says(log(f"#[{expression}]"), version=3) == [expected]
