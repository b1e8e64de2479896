"""Reading an application: its layout, its properties, and what is refused."""

import base64
import shutil
from unittest.mock import Mock

import pytest
from cryptography.hazmat.decrepit.ciphers.algorithms import Blowfish
from cryptography.hazmat.primitives import ciphers, padding

from hinny import UsageError, mule
from hinny.mule.elements import jdbc
from tests.mule.apps import DB, FAIL, HEAD, LOG, flow, job, log, payload, statement, step, transform

KEY = "0123456789abcdef"


def encrypted(text, algorithm=ciphers.algorithms.AES, vector=None):
    size = algorithm.block_size
    padder = padding.PKCS7(size).padder()
    cipher = ciphers.Cipher(
        algorithm(KEY.encode()), ciphers.modes.CBC(vector or KEY.encode()[: size // 8])
    ).encryptor()
    data = cipher.update(padder.update(text.encode()) + padder.finalize()) + cipher.finalize()
    return f"![{base64.b64encode((vector or b'') + data).decode()}]"


def test_namespaces_are_matched_by_their_uri_and_not_by_their_prefix(apps):
    file = apps.file(
        "one.xml",
        """<m:mule xmlns:m="http://www.mulesoft.org/schema/mule/core" xmlns:b="http://www.mulesoft.org/schema/mule/batch"
            xmlns:batch="http://example.org/other" xmlns:d="http://www.mulesoft.org/schema/mule/documentation">
        <m:flow name="good" d:name="x"><m:set-payload value="#[[1]]"/>
          <b:job><b:process-records><b:step/></b:process-records></b:job></m:flow>
        <m:flow name="bad"><batch:job/></m:flow></m:mule>""",
    )
    application = mule.load(file)
    assert application.flows == {"good": True, "bad": False}
    assert application.run_flow()[0].ok


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ("<unheard-of/>", "The element <unheard-of> is not supported."),
        ('<logger colour="red"/>', "The attribute colour of <logger> is not supported."),
        ("<logger><logger/></logger>", "The element <logger> is not supported here."),
        ('<logger level="LOUD"/>', "It takes: ERROR, WARN"),
        ('<foreach batchSize="many"/>', "must be a whole number"),
        ('<db:select config-ref="gone"/>', "There is no <db:config> named gone."),
        ('<flow-ref name="mian"/>', "Did you mean main?"),
        (log("${absent}"), "The property absent has no value."),
        (log("#[1 +]"), "Expected"),
        (log("#[paylod]"), "Unable to resolve `paylod`"),
        (log("#[payload"), "never closed"),
        ("<dw:transform-message/>", "has no script"),
        ('<parse-template location="gone.html"/>', "no file gone.html"),
        (
            '<scheduler><scheduling-strategy><cron expression="soon"/></scheduling-strategy></scheduler>',
            "soon",
        ),
    ],
)
def test_what_is_not_understood_refuses_its_flow_with_file_and_line_and_the_others_run(apps, broken, reason):
    application = apps.load(flow(log("ran")) + flow(f"\n{broken}", "broken"))
    assert application.flows == {"main": True, "broken": False}
    [problem] = application.problems
    assert (problem.file, problem.line) == ("src/main/mule/app.xml", 2) and reason in problem.message
    application.run_flow("main")
    assert apps.logged == ["ran"]
    with pytest.raises(UsageError, match=r"app\.xml line 2"):
        application.run_flow("broken")


def test_all_of_a_flows_problems_are_found_and_its_callers_are_refused_too(apps):
    xml = (
        flow("<a/>\n" + job(step("s", transform("{\n  a: ,\n}"))), "inner")
        + "\n"
        + flow('<flow-ref name="inner"/>')
    )
    assert [each.split(":")[0] for each in apps.problems(xml)] == ["1", "6", "8"]
    assert apps.load().plans() == []


def test_broken_neighbours_keep_no_sound_flow_from_running(apps):
    apps.write(flow(LOG, "twice") + flow(LOG, "twice") + DB.replace("test.db", "other.db"), "other.xml")
    apps.file("app/src/main/mule/cut.xml", HEAD + "\n<flow>")
    apps.file("app/src/main/mule/bomb.xml", f'<!DOCTYPE m [<!ENTITY a "b">]>{HEAD}</mule>')
    sound = flow(statement("execute-ddl", "CREATE TABLE t (n INTEGER)"))
    application = apps.load('<configuration-properties file="${env}.yaml"/>' + DB + sound)
    assert application.flows == {"main": True, "twice": False}
    assert len(application.problems) == 4
    application.run_flow("main")
    assert apps.sql("SELECT * FROM t") == []


def test_without_a_name_the_one_flow_that_leads_to_a_job_is_run(apps):
    batch = flow(payload("[1]") + job(step("a")), "batch")
    assert (
        len(apps.load(batch + flow('<flow-ref name="batch"/>', "top") + flow(FAIL, "other")).run_flow()) == 1
    )
    with pytest.raises(UsageError, match="one, two"):
        apps.load(flow(LOG, "one") + flow(LOG, "two")).run_flow()


def test_an_application_is_a_project_a_folder_above_it_one_of_its_files_or_an_archive(apps):
    apps.resource("p.properties", "word=hello")
    apps.write('<configuration-properties file="p.properties"/>' + flow(LOG, "other"), "global.xml")
    file = apps.write(flow(log("${word}")))
    flat = apps.folder / "packed"
    shutil.copytree(apps.root / "src/main/mule", flat)
    shutil.copy(apps.root / "src/main/resources/p.properties", flat)
    jar = shutil.move(shutil.make_archive("flat", "zip", flat), "app.jar")
    for path in (apps.root, apps.folder, file, jar, shutil.make_archive("whole", "zip", ".", "app")):
        mule.load(path).run_flow("main")
    assert apps.logged == ["hello"] * 5
    assert list(mule.load(file).flows) == ["main"]
    with pytest.raises(UsageError, match="holds no Mule configuration"):
        mule.load(apps.file("empty/pom.xml", "<project/>").parent)


def test_a_file_can_be_imported_from_the_resources(apps):
    apps.resource("common.xml", f"{HEAD}{flow(log('imported'), 'common')}</mule>")
    assert apps.says('<flow-ref name="common"/>', '<import file="common.xml"/>') == ["imported"]


def test_properties_come_from_the_command_then_the_environment_then_files_then_defaults(apps, monkeypatch):
    apps.resource("prod.yaml", "a: file\nb: file\nc:\n  d: 007\n  e: [x, y]\nall: ${a}-${c.d}\nz: file")
    monkeypatch.setenv("a", "environment")
    monkeypatch.setenv("HINNY_MULE_B", "environment")
    others = """<configuration-properties file="${env}.yaml"/><global-property name="env" value="dev"/>
        <global-property name="z" value="default"/><global-property name="y" value="default"/>"""
    body = log("${a} ${b} ${c.e} ${all} ${z} ${y} \\${a} #[p('c.d')] #[Mule::p('none')]")
    assert apps.says(body, others, properties={"env": "prod", "a": "given"}) == [
        "given environment x,y given-007 file default ${a} 007 null"
    ]


def test_properties_are_text_that_is_replaced_before_anything_is_parsed(apps):
    apps.resource(
        "p.properties", "# note\r\nsize : 2\r\nsum = 1 + \\\r\n   1\r\npath=C:\\\\in \\u00e9\r\nloop=${loop}"
    )
    others = '<configuration-properties file="p.properties"/>'
    body = payload("[${sum}, 3, 4]") + f'<foreach batchSize="${{size}}">{LOG}</foreach>' + log("${path}")
    assert apps.says(body, others) == ["[2, 3]", "[4]", "C:\\in é"]
    assert "defined by itself" in apps.problems(others + flow(log("${loop}")))[0]


@pytest.mark.parametrize(
    ("how", "value"),
    [
        ("", encrypted("swordfish")),
        ('<secure-properties:encrypt algorithm="Blowfish"/>', encrypted("swordfish", Blowfish)),
        ('<secure-properties:encrypt useRandomIVs="true"/>', encrypted("swordfish", vector=b"v" * 16)),
    ],
)
def test_secure_properties_are_decrypted_and_never_logged(apps, how, value):
    apps.resource("s.yaml", f'fish: "{value}"\nuser: plain')
    others = f'<secure-properties:config name="s" file="s.yaml" key="${{k}}">{how}</secure-properties:config>'
    body = log("${secure::user} ${secure::fish} #[upper('${secure::fish}'[0 to 4])]")
    assert apps.says(body, others, properties={"k": KEY}) == ["plain *** SWORD"]
    [problem] = apps.problems(others + flow(body), properties={"k": KEY[::-1]})
    assert "fish of s.yaml: it cannot be decrypted" in problem


VERIFIED = "Encrypt=yes&driver=ODBC+Driver+18+for+SQL+Server"


@pytest.mark.parametrize(
    ("connection", "url"),
    [
        (
            'my-sql-connection host="h" port="3307" user="u" password="p@ss/word" database="d"',
            "mysql://u:p%40ss%2Fword@h:3307/d?booleans=true",
        ),
        (
            (
                'generic-connection url="jdbc:mysql://h/d?user=u&amp;password=p&amp;useSSL=false&amp;serverTimezone=UTC"'
            ),
            "mysql://u:p@h/d?booleans=true&ssl_disabled=true",
        ),
        (
            'generic-connection url="jdbc:postgresql://h:5/d?currentSchema=s" user="u"',
            "postgresql://u@h:5/d?options=-csearch_path%3Ds",
        ),
        (
            'generic-connection url="jdbc:oracle:thin:@//h:1521/svc" user="u" password="p"',
            "oracle://u:p@h:1521/?service_name=svc&protocol=tcp",
        ),
        (
            'oracle-connection host="h" port="1521" user="u" password="p" instance="xe"',
            "oracle://u:p@h:1521/xe?protocol=tcp",
        ),
        (
            'mssql-connection host="localhost" port="1433" user="u" password="p;@" databaseName="d"',
            "mssql+pymssql://u:p%3B%40@localhost:1433/d?tls=driver",
        ),
        ('mssql-connection host="h" instanceName="i" databaseName="d"', f"mssql+pyodbc://h\\i/d?{VERIFIED}"),
        (
            'generic-connection url="jdbc:sqlserver://h\\i:9;DatabaseName=d;user=u;password={a;b};encrypt=false"',
            "mssql+pymssql://u:a%3Bb@h:9/d?tls=driver",
        ),
        (
            'generic-connection url="jdbc:sqlserver://h;encrypt=true;trustServerCertificate=true"',
            "mssql+pymssql://h/?encryption=require&tls=driver",
        ),
        (
            'generic-connection url="jdbc:sqlserver://h;database=d;encrypt=true"',
            f"mssql+pyodbc://h/d?{VERIFIED}",
        ),
        (
            'generic-connection url="jdbc:jtds:sqlserver://h:1433/d" user="u"',
            f"mssql+pyodbc://u@h:1433/d?{VERIFIED}",
        ),
    ],
)
def test_a_connection_becomes_a_url_of_the_sql_connector(apps, monkeypatch, connection, url):
    made = []
    monkeypatch.setattr(jdbc.sql, "Database", lambda given, **_: made.append(given) or Mock())
    assert (
        apps.problems(
            f'<db:config name="db"><db:{connection}/></db:config>' + flow(statement("select", "SELECT 1"))
        )
        == []
    )
    assert made == [url]


@pytest.mark.parametrize(
    "connection",
    [
        'derby-connection database="d"',
        'generic-connection url="jdbc:h2:mem:x"',
        'generic-connection url="jdbc:sqlserver://h;integratedSecurity=true"',
    ],
)
def test_a_database_without_a_driver_is_refused_unless_another_takes_its_place(apps, connection):
    others, body = (
        f'<db:config name="db"><db:{connection}/></db:config>',
        statement("select", "SELECT 1 AS n") + LOG,
    )
    assert "-D hinny.db.db.url=" in apps.problems(others + flow(body))[0]
    apps.sql("CREATE TABLE t (n)")
    assert apps.says(body, others, properties={"hinny.db.db.url": "sqlite:///test.db"}) == ["[{n=1}]"]


def test_resources_are_found_where_mule_would_have_deployed_them(apps):
    apps.resource("a.txt", "here")
    paths = ("${app.home}", "${mule.home}/apps/${app.name}")
    assert apps.says("".join(f'<file:read path="{path}/a.txt"/>{LOG}' for path in paths)) == ["here"] * 2
