"""What JDBC's options for TLS come to on real servers, and PostgreSQL's own kinds of value."""

from urllib.parse import urlsplit

import pytest
import trustme

from hinny import UsageError
from hinny.connectors.sql.transaction import GroupWriter
from hinny.mule.runtime.errors import FlowFailed
from tests.mule.apps import DB, LOG, aggregator, job, log, payload, statement, step, transform
from tests.servers.mariadb import running_mariadb
from tests.servers.postgres import running_postgres


def config(url, options=""):
    parts = urlsplit(url)
    jdbc = f"jdbc:{parts.scheme}://{parts.hostname}:{parts.port}{parts.path}?{options.replace('&', '&amp;')}"
    login = f'user="{parts.username}" password="{parts.password}"'
    return f'<db:config name="db"><db:generic-connection url="{jdbc}" {login}/></db:config>'


def logs_in(apps, url, options, **more):
    try:
        return apps.says(statement("select", "SELECT 1 AS n") + LOG, config(url, options), **more) == [
            "[{n=1}]"
        ]
    except FlowFailed as error:
        assert "SSL" in str(error) or "certificate" in str(error)
        return False


#: Whether each logs in to a server without TLS, and to one whose certificate no known authority has signed.
OPTIONS = {
    "mariadb": {
        "": (False, False),
        "useSSL=true": (False, False),
        "requireSSL=false": (False, False),
        "sslMode=VERIFY_CA": (False, False),
        "useSSL=false&sslMode=verify-full": (False, False),
        "useSSL=false": (True, True),
        "sslMode=DISABLED": (True, True),
        "sslMode=PREFERRED": (True, True),
        "useSSL=true&verifyServerCertificate=false": (True, True),
        "requireSSL=true&verifyServerCertificate=false": (False, True),
        "sslMode=REQUIRED": (False, True),
        "useSsl=true&trustServerCertificate=true": (False, True),
    },
    "postgres": {
        "": (False, False),
        "ssl=true": (False, False),
        "ssl=false": (True, True),
        "sslmode=disable": (True, True),
        "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory": (False, True),
    },
}


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_server_elsewhere_is_verified_unless_a_jdbc_option_says_otherwise(kind, apps, far_away, request):
    authority, running = trustme.CA(), running_postgres if kind == "postgres" else running_mariadb
    with running(certificate=authority.issue_cert("db.test")) as server:
        urls = [far_away(each.new_database()) for each in (request.getfixturevalue(kind), server)]
        found = {each: tuple(logs_in(apps, url, each) for url in urls) for each in OPTIONS[kind]}
        assert found == OPTIONS[kind]
        authority.cert_pem.write_to_path("ca.pem")
        option = "sslrootcert=ca.pem" if kind == "postgres" else "ssl_ca=ca.pem"
        assert logs_in(apps, urls[1], "", properties={"hinny.db.db.options": option})


def test_json_null_is_null_and_the_other_values_of_postgres_are_ordinary_ones(apps, postgres):
    query = """SELECT 'null'::jsonb AS a, ARRAY['null'::jsonb] AS b, '"x"'::jsonb AS c,
        '0.12345678901234567891'::jsonb AS d"""
    body = statement("query-single", query) + log(
        "#[payload.a == null] #[typeOf(payload.c)] #[payload.d > 0]"
    )
    body += transform("payload", "json indent=false") + LOG
    assert apps.says(body, config(postgres.new_database())) == [
        "true String true",
        '{"a": null,"b": [null],"c": "x","d": 0.12345678901234567891}',
    ]


@pytest.mark.parametrize("loses_reply", [False, True])
def test_groups_that_are_inserted_together_keep_their_receipts_and_a_bad_row_fails_alone(
    apps, monkeypatch, loses_reply
):
    write, written = GroupWriter.write_together, []

    def noting(*arguments):
        written.append(write(*arguments))
        return written[-1] and not loses_reply

    monkeypatch.setattr(GroupWriter, "write_together", noting)
    apps.sql("CREATE TABLE t (n INTEGER CHECK (n <> 11990), twice INTEGER)")
    insert = statement("bulk-insert", "INSERT INTO t (n, twice) VALUES (:n, :b)")
    steps = step("a", transform("{b: payload * 2, more: 0, n: payload}")), step("b", aggregator(insert))
    [result] = apps.run(payload("1 to 12000") + job(*steps), DB)
    assert True in written
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [
        (11990, "DB:QUERY_EXECUTION")
    ]
    assert apps.sql("SELECT * FROM t") == [(n, 2 * n) for n in range(1, 12001) if n != 11990]


def test_a_url_for_a_configuration_that_is_not_there_is_refused(apps):
    with pytest.raises(UsageError, match=r"hinny\.db\.DB\.url sets nothing.*hinny\.db\.db\.url"):
        apps.run(
            statement("delete", "DELETE FROM t"), DB, properties={"hinny.db.DB.url": "sqlite:///copy.db"}
        )
