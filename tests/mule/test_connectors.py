"""The operations of the connectors, against real files and servers."""

import json
import os
import time
from urllib.parse import urlsplit

import pytest

from hinny import mule
from tests.dataweave.test_excel import workbook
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
)
from tests.servers import free_port

TYPE = log("#[error.errorType.asString]")


def test_csv_goes_straight_into_a_job_with_its_lines_and_a_broken_row_fails_alone(apps):
    apps.file("in.csv", "id,name\n1,a\n2\n3,c\n")
    [result] = apps.run('<file:read path="in.csv"/>' + job(step("a", log("#[payload.name]"))))
    assert apps.logged == ["a", "c"] and result.sources == [str(apps.folder / "in.csv")]
    assert [(each.source.line, each.errors[0].step) for each in result.failures()] == [(3, "load")]


def test_a_sheet_of_a_workbook_feeds_a_job(apps):
    (apps.folder / "in.xlsx").write_bytes(workbook(["id", "name"], [1, "a"], [2, "b"]))
    body = '<file:read path="in.xlsx"/>' + transform("payload[0]") + job(step("a", log("#[payload.name]")))
    assert apps.says(body) == ["a", "b"]


def test_the_parameters_of_a_media_type_reach_the_reader(apps):
    apps.file("in.txt", "1|a\n2|b\n")
    read = '<file:read path="in.txt" outputMimeType="application/csv; header=false; separator=|"/>'
    assert apps.says(read + log("#[attributes.fileName]") + job(step("a", log("#[payload.column_1]")))) == [
        "in.txt",
        "a",
        "b",
    ]


def test_a_large_file_can_be_read_twice_and_streams_through_a_job_into_a_file(apps):
    text = "n,filler\n" + "".join(f"{n},{'x' * 200}\n" for n in range(6000))
    apps.file("in.csv", text)
    out = aggregator(
        transform("payload map {n: $.n, filler: $.filler}", "csv") + '<file:write path="out/all.csv"/>',
        'streaming="true"',
    )
    before = (
        '<file:read path="in.csv"/><file:delete path="in.csv"/>'
        + log("#[sizeOf(payload)]")
        + transform("payload map $")
    )
    assert apps.says(before + log("#[sizeOf(payload)]") + job(step("a", out))) == ["6000", "6000"]
    assert (apps.folder / "out/all.csv").read_text() == text


def test_the_path_map_applies_to_paths_that_are_built_at_run_time(apps):
    config = r'<file:config name="f"><file:connection workingDir="C:\Users\Author\data"/></file:config>'
    body = """<file:write config-ref="f" path="a.txt" mode="APPEND">
        <file:content>one</file:content></file:write>
        <file:write path="#['c:/users/author/data/' ++ 'a.txt']" mode="APPEND">
        <file:content>#[2]</file:content></file:write>"""
    apps.run(body, config, path_map={r"C:\Users\Author": "here", "C:": "/elsewhere"})
    assert (apps.folder / "here/data/a.txt").read_text() == "one2"
    with pytest.raises(mule.FlowFailed, match="--map-path C:/Users=FOLDER"):
        apps.run(body, config)


@pytest.mark.parametrize("kind", ["file", "sftp"])
def test_files_are_listed_copied_moved_renamed_and_deleted(apps, request, kind):
    login = ""
    if kind == "sftp":
        server = request.getfixturevalue("sftp_server")
        login = (
            f'host="{server.host}" port="{server.port}" username="{server.user}" '
            f'identityFile="{server.key_file}" knownHostsFile="{server.known_hosts}"'
        )
    config = (
        f'<{kind}:config name="f"><{kind}:connection workingDir="{apps.folder}/w" {login}/></{kind}:config>'
    )
    for name in ("in/a.json", "in/deep/b.json", "in/c.txt"):
        apps.file(f"w/{name}", json.dumps({"name": name}))

    def do(operation, inside=""):
        return f'<{kind}:{operation} config-ref="f">{inside}</{kind}:{operation.split()[0]}>'

    said = apps.says(
        do('list directoryPath="in" recursive="true"', f'<{kind}:matcher filenamePattern="*.{{json,xml}}"/>')
        + f"<foreach>{log('#[attributes.fileName] #[payload.name]')}</foreach>"
        + do('copy sourcePath="in/a.json" targetPath="kept" renameTo="copy.json"')
        + do('move sourcePath="in/c.txt" targetPath="kept"')
        + do('rename path="kept/c.txt" to="d.txt"')
        + do('delete path="in"')
        + payload("[1, 2]")
        + job(step("a", do('write path="kept/#[payload].txt"')))
        + handled(do('read path="in/a.json"'), TYPE)
        + handled(do('write path="kept/d.txt" mode="CREATE_NEW"'), TYPE),
        config,
    )
    assert said == [
        "a.json in/a.json",
        "b.json in/deep/b.json",
        f"{kind.upper()}:ILLEGAL_PATH",
        f"{kind.upper()}:FILE_ALREADY_EXISTS",
    ]
    assert os.listdir(apps.folder / "w") == ["kept"]
    assert sorted(os.listdir(apps.folder / "w/kept")) == ["1.txt", "2.txt", "copy.json", "d.txt"]


def test_statements_take_named_parameters_on_mariadb_and_columns_ignore_case(apps, mariadb_url):
    url = urlsplit(mariadb_url)
    login = (
        f'host="{url.hostname}" port="{url.port}" user="{url.username}" '
        f'password="{url.password or ""}" database="{url.path[1:]}"'
    )
    config = (
        f'<db:config name="db"><db:my-sql-connection {login}><reconnection/></db:my-sql-connection>'
        "</db:config>"
    )
    body = (
        statement(
            "execute-script",
            "CREATE TABLE t (Id INT AUTO_INCREMENT PRIMARY KEY, Name TEXT); CREATE TABLE u (Name TEXT)",
        )
        + statement(
            'insert autoGenerateKeys="true"', "INSERT INTO t (Name) VALUES (:name);", """{name: "it's"}"""
        )
        + LOG
        + payload("[{name: 'b'}, {name: 'c'}]")
        + statement("bulk-insert", "INSERT INTO t (Name) VALUES (:name)")
        + LOG
        + statement("delete", "DELETE FROM t WHERE Id = :id", "{id: 2}")
        + LOG
        + handled(statement("select", "SELEC 1"), TYPE)
        + statement('select fetchSize="1"', "SELECT * FROM t")
        + job(
            step(
                "a",
                log("#[payload.NAME]") + aggregator(statement("bulk-insert", "INSERT INTO u VALUES (:name)")),
            ),
            done=statement("select", "SELECT * FROM u") + LOG,
        )
    )
    assert apps.says(body, config) == [
        "{affectedRows=1, generatedKeys={GENERATED_KEY=1}}",
        "[1, 1]",
        "1",
        "DB:BAD_SQL_SYNTAX",
        "it's",
        "c",
        "[{Name=it's}, {Name=c}]",
    ]


def test_a_long_select_streams_into_a_job_that_writes_to_the_same_database(apps):
    apps.sql(
        "CREATE TABLE t AS WITH RECURSIVE s(n) "
        "AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 5000) SELECT n FROM s"
    )
    apps.run(
        statement("select", "SELECT n FROM t")
        + job(step("a", aggregator(statement("bulk-insert", "INSERT INTO t VALUES (-:N)"), 'size="1000"'))),
        DB,
    )
    assert apps.sql("SELECT count(*), sum(n) FROM t") == [(10_000, 0)]


def test_a_missing_table_interrupts_the_instance_and_the_same_command_finishes_it(apps):
    apps.sql("CREATE TABLE other (n)")
    body = (
        log("flow")
        + payload("[{n: 1}]")
        + job(step("a", aggregator(statement("bulk-insert", "INSERT INTO t (n) VALUES (:n)"))))
    )
    [first] = apps.run(body, DB)
    assert (first.status, counts(first)) == ("interrupted", (0, 0, 1)) and "app.xml line 1" in first.reason
    apps.sql("CREATE TABLE t (n)")
    [second] = apps.run(body, DB)
    assert second.ok and second.instance_id == first.instance_id and apps.logged == []
    assert apps.run(body, DB)[0].instance_id != first.instance_id


def request_config(server, inside=""):
    connection = (
        '<http:request-connection host="127.0.0.1" '
        f'port="{server.server_port}">{inside}</http:request-connection>'
    )
    return f'<http:request-config name="h" basePath="api">{connection}</http:request-config>'


def test_a_request_sends_its_parts_and_the_response_is_the_new_message(apps, web):
    server = web(lambda request: (201, {"got": request.json}, {"X-Kind": "new"}))
    login = (
        '<http:authentication><http:basic-authentication username="u" password="p"/></http:authentication>'
    )
    request = """<http:request config-ref="h" method="POST" path="things/{id}">
        <http:headers>#[{'X-A': 1}]</http:headers>
        <http:uri-params>#[{id: '../x?'}]</http:uri-params>
        <http:query-params>#[{q: 'a b'}]</http:query-params></http:request>"""
    said = apps.says(
        transform("{a: 1}", "json")
        + request
        + log("#[payload.got.a] #[attributes.statusCode] #[attributes.headers.'X-Kind']"),
        request_config(server, login),
    )
    [sent] = server.requests
    assert said == ["1 201 new"] and (sent.path, sent.query) == ("/api/things/..%2Fx%3F", {"q": "a b"})
    assert [sent.headers[name] for name in ("X-A", "Content-Type", "Authorization")] == [
        "1",
        "application/json",
        "Basic dTpw",
    ]


def test_a_status_becomes_a_typed_error_unless_a_validator_allows_it(apps, web):
    server = web(lambda request: (404, {"why": "gone"}))
    allowed = (
        '<http:response-validator><http:success-status-code-validator values="200,400..499"/>'
        "</http:response-validator>"
    )
    body = handled(
        f'<http:request url="{server.url}/x?a=1"/>', TYPE + log("#[error.errorMessage.payload.why]")
    )
    body += f'<http:request config-ref="h" path="/">{allowed}</http:request>' + log(
        "#[attributes.statusCode]"
    )
    body += handled(f'<http:request url="http://127.0.0.1:{free_port()}"/>', TYPE)
    assert apps.says(body, request_config(server)) == ["HTTP:NOT_FOUND", "gone", "404", "HTTP:CONNECTIVITY"]


def test_an_outage_in_a_step_is_waited_out_and_a_refusal_fails_its_record(apps, web):
    answers = iter([503, 200, 400])
    server = web(lambda request: (next(answers), {}))
    call = handled('<http:request config-ref="h" path="/"/>', log("seen"), "propagate")
    [result] = apps.run(payload("[1, 2]") + job(step("a", call)), request_config(server))
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [(2, "HTTP:BAD_REQUEST")]


def test_a_persistent_object_store_outlives_the_process_and_another_does_not(apps):
    stores = '<os:object-store name="kept"/><os:object-store name="brief" persistent="false"/>'
    body = "".join(
        f'<os:retrieve key="n" objectStore="{name}"><os:default-value>#[0]</os:default-value></os:retrieve>'
        f'<os:store key="n" objectStore="{name}"><os:value>#[payload + 1]</os:value></os:store>{LOG}'
        for name in ("kept", "brief")
    )
    assert [apps.says(body, stores) for _ in range(2)] == [["0", "0"], ["1", "0"]]


def test_an_object_store_has_the_operations_and_errors_of_mule(apps):
    def do(operation):
        return handled(f'<os:{operation} objectStore="s"/>', TYPE)

    body = (
        transform("{a: 1}", "json indent=false")
        + do('store key="a"')
        + do('store key="b"')
        + do('store key="c"')
        + do('store key="c" failIfPresent="true"')
        + do("retrieve-all-keys")
        + LOG
        + do('retrieve key="b"')
        + LOG
        + do('remove key="b"')
        + do('remove key="b"')
        + do('contains key="b"')
        + LOG
        + do("retrieve-all")
        + LOG
        + payload("null")
        + do('store key="n"')
        + do('store key="n" failOnNullValue="false"')
        + do("clear")
        + do('retrieve key="c"')
    )
    assert apps.says(body, '<os:object-store name="s" maxEntries="2"/>') == [
        "OS:KEY_ALREADY_EXISTS",
        "[b, c]",
        '{"a": 1}',
        "OS:KEY_NOT_FOUND",
        "false",
        "{c={a=1}}",
        "OS:NULL_VALUE",
        "OS:KEY_NOT_FOUND",
    ]


def test_an_entry_expires(apps):
    store = '<os:object-store name="s" entryTtl="30" entryTtlUnit="MILLISECONDS"/>'
    apps.run(payload("1") + '<os:store key="a" objectStore="s"/>', store)
    time.sleep(0.05)
    assert apps.says('<os:contains key="a" objectStore="s"/>' + LOG, store) == ["false"]


QUEUES = (
    '<vm:config name="vm"><vm:queues><vm:queue queueName="q"/><vm:queue queueName="kept" '
    'queueType="PERSISTENT"/></vm:queues></vm:config>'
)
LISTEN = '<vm:listener config-ref="vm" queueName="q"/>'


def test_what_is_published_reaches_the_listening_flow_whose_error_is_its_own(apps):
    listening = flow(LISTEN + log("#[payload] #[vars.x]") + FAIL, "listening")
    publish = '<vm:publish config-ref="vm" queueName="q"/>'
    [result] = apps.run(
        variable("x", "1") + payload("[1, 2]") + publish + job(step("a", publish)), QUEUES + listening
    )
    assert result.ok and sorted(apps.logged) == ["1 null", "2 null", "[1, 2] null"]


def test_a_message_can_be_answered_or_wait_to_be_consumed(apps):
    body = (
        payload("2")
        + '<vm:publish-consume config-ref="vm" queueName="q"/><vm:publish config-ref="vm" queueName="kept"/>'
    )
    apps.run(body, QUEUES + flow(LISTEN + payload("payload * 2"), "double"))
    consume = handled('<vm:consume config-ref="vm" queueName="kept" timeout="0"/>' + LOG, TYPE)
    assert apps.says(consume * 2, QUEUES) == ["4", "VM:EMPTY_QUEUE"]


def test_mail_is_sent_with_its_body_and_attachments(apps, smtp):
    config = (
        '<email:smtp-config name="m" from="a@b.example"><email:smtp-connection host="127.0.0.1" '
        f'port="{smtp.port}"/></email:smtp-config>'
    )
    send = """<email:send config-ref="m" subject="#['two\\nBcc: x@y.example']">
        <email:to-addresses><email:to-address value="c@d.example"/></email:to-addresses>
        <email:body contentType="text/html"><email:content>&lt;b>#[sizeOf(payload)]&lt;/b>
        </email:content></email:body>
        <email:attachments>#[{'rows.csv': payload}]</email:attachments></email:send>"""
    apps.run(payload("[{n: 1}]") + send, config)
    [message] = smtp.messages
    assert (
        smtp.envelopes[0].rcpt_tos == ["c@d.example"]
        and message.get_body().get_content().strip() == "<b>1</b>"
    )
    assert next(message.iter_attachments()).get_content().split() == ["n", "1"]


@pytest.fixture
def org(salesforce_server):
    server = salesforce_server
    login = (
        f'username="{server.username}" password="{server.password}" '
        f'securityToken="{server.security_token}" url="{server.soap_url}"'
    )
    return (
        f'<salesforce:sfdc-config name="sf"><salesforce:basic-connection {login}/></salesforce:sfdc-config>'
    )


def test_salesforce_fails_only_the_items_that_it_refuses(apps, org, salesforce_server):
    create = '<salesforce:create config-ref="sf" type="Contact"/>' + log(
        "#[payload.successful] #[payload.items.statusCode]"
    )
    [result] = apps.run(
        payload("[{LastName: 'a'}, {FirstName: 'b'}, {LastName: 'c'}]") + job(step("a", aggregator(create))),
        org,
    )
    assert apps.logged == ["false [null, REQUIRED_FIELD_MISSING, null]"]
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [
        (2, "SALESFORCE:INVALID_INPUT")
    ]
    assert [each["LastName"] for each in salesforce_server.records("Contact")] == ["a", "c"]


def test_an_upsert_by_id_creates_what_a_lookup_did_not_find_and_a_null_leaves_a_field(
    apps, org, salesforce_server
):
    salesforce_server.insert("Account", [{"Name": "O'Neil", "Phone": "1"}, {"Name": "gone"}])
    query = """<salesforce:query-single config-ref="sf" target="found">
        <salesforce:salesforce-query>SELECT Id FROM Account WHERE Name = ':name'</salesforce:salesforce-query>
        <salesforce:parameters>#[{name: payload}]</salesforce:parameters></salesforce:query-single>"""
    upsert = '<salesforce:upsert-bulk config-ref="sf" type="Account" externalIdFieldName="Id"/>'
    steps = step(
        "a",
        query
        + payload("{Name: payload, Phone: null, Industry: 'Energy'} ++ vars.found")
        + aggregator(upsert),
    )
    delete = """<salesforce:query config-ref="sf">
        <salesforce:salesforce-query>SELECT Id FROM Account WHERE Name = 'gone'
        </salesforce:salesforce-query></salesforce:query><salesforce:delete config-ref="sf"
        ids="#[payload.Id]"/>"""
    [result] = apps.run(delete + payload("['O\\'Neil', 'new']") + job(steps), org)
    assert result.ok
    assert [
        (each["Name"], each["Phone"], each["Industry"]) for each in salesforce_server.records("Account")
    ] == [
        ("O'Neil", "1", "Energy"),
        ("new", None, "Energy"),
    ]


def test_a_row_of_csv_is_an_object_but_can_be_indexed_as_the_array_that_mule_makes_of_it(apps):
    apps.file("in.csv", "name,n\nAda,1\n")
    ways = log("#[payload.name] #[payload[0].name] #[payload.name[0]] #[(payload map $.n) joinBy '']")
    group = aggregator(log("#[payload.name[0]] #[(payload map $[0].name)[0]] #[flatten(payload)[0].name]"))
    body = f'<file:read path="in.csv"/><foreach>{ways}</foreach>' + job(step("a", ways + group))
    assert apps.says(body) == ["Ada Ada Ada 1", "Ada Ada Ada 1", "Ada Ada Ada"]


def test_a_bulk_job_of_salesforce_takes_csv(apps, org, salesforce_server):
    create = '<salesforce:create-job-bulk-api-v2 config-ref="sf" objectType="Account" operation="insert"/>'
    apps.run(transform("[{Name: 'a', NumberOfEmployees: null}]", "csv") + create, org)
    assert [each["Name"] for each in salesforce_server.records("Account")] == ["a"]


@pytest.mark.parametrize(
    ("option", "expected"), [("", "true false 1"), ("&amp;tinyInt1isBit=false", "false false 1")]
)
def test_a_mysql_boolean_is_a_boolean(option, expected, apps, mariadb_url):
    url = urlsplit(mariadb_url)
    jdbc = f"jdbc:mysql://{url.hostname}:{url.port}{url.path}?user={url.username}&amp;password={url.password}{option}"
    config = f'<db:config name="db"><db:generic-connection url="{jdbc}"/></db:config>'
    create = "CREATE TABLE t (yes BOOLEAN, nope BOOLEAN, n TINYINT); INSERT INTO t VALUES (true, false, 1)"
    body = statement("execute-script", create) + statement("query-single", "SELECT * FROM t")
    body += log("#[payload.yes == true] #[payload.nope == true] #[payload.n]")
    assert apps.says(body, config) == [expected]
