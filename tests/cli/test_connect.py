"""`hinny check --connect`, against real servers."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

from hinny import Job, Sink, Watermarked, grouped
from hinny.connectors import files, http, mail, queue, salesforce, sql
from hinny.operations.probing import probe_job
from tests.cli.command import hinny, one, write_job
from tests.mule.apps import DB, HEAD, flow, statement
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("folder")


def run_sql(script):
    with closing(sqlite3.connect("test.db", isolation_level=None)) as db:
        return [db.execute(each).fetchall() for each in script.split(";")][-1]


def outcomes(*sinks, source=None, prepare=lambda job: None):
    job = Job("j")
    if source:
        job.input(lambda: source)
    for at, sink in enumerate(sinks):
        job.aggregator(sink, name=f"s{at}")
    prepare(job)
    return [each.outcome for each in probe_job(job, {})]


def test_the_command_says_what_it_reached_and_leaves_nothing_behind(home):
    write_job("""
        from hinny.connectors import sql
        job, db = Job("j"), sql.Database("sqlite:///test.db")

        @job.input
        def rows(path="tx.csv"):
            return files.read(path)

        job.step(lambda row: db.execute("DELETE FROM tx"), name="empty")
        job.aggregator(sql.lookup("sqlite:///test.db", "tx", on="id", into="old"))
        job.aggregator(sql.insert("sqlite:///test.db", "new"))
        job.aggregator(files.write("out/{instance_id}/tx.csv"))
    """)
    Path("in.csv").write_text("id\n1\n")
    run_sql("CREATE TABLE tx (id); INSERT INTO tx VALUES (1)")
    said = hinny("check", "job.py", "--connect", exits=2).stdout
    assert "input: There is no file tx.csv" in said and "has no table new" in said and "2 problems." in said
    run_sql("CREATE TABLE new (id)")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    found = one("check", "job.py", "--connect", "-p", "path=in.csv")
    assert [each["outcome"] for each in found["connections"]] == ["ok"] * 5 and found["runnable"]
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    assert not home.exists() and not Path("out").exists()
    assert "--connect" in hinny("check", "job.py", "-p", "path=in.csv", exits=2).stderr


URL, CLAIM = "sqlite:///test.db", "UPDATE tx SET id = 2 RETURNING id"


def claim():
    return sql.Database(URL).execute(CLAIM).rows


def generator():
    os.remove("2026.csv")
    yield from claim()


def claim_and_carry_on():
    with suppress(Exception):
        claim()
    os.remove("2026.csv")


def name_for(day):
    return Path(os.environ.get("NO_SUCH_FOLDER", "."), f"{day:%Y}.csv")


def another_job():
    (job := Job("other")).aggregator(sql.insert(URL, "tx"))
    return job


@pytest.mark.parametrize(
    "read",
    [
        claim,
        generator,
        claim_and_carry_on,
        lambda: list(sql.select(URL, CLAIM)),
        lambda: list(sql.Database(URL).select("SELECT * FROM missing")),
        lambda: sql.Database(URL).execute("DROP TABLE tx"),
        lambda: list(Watermarked(lambda since: claim(), "id")),
        lambda: files.move("2026.csv", "taken.csv"),
        lambda: files.delete("2026.csv"),
        lambda: files.save("2026.csv", [{"id": 2}]),
        lambda: another_job().run([{"id": 2}]),
        lambda: another_job().submit([{"id": 2}]),
        lambda: os.remove("2026.csv"),
        lambda: Path("2026.csv").rename("taken.csv"),
        lambda: Path("2026.csv").write_text(""),
        lambda: run_sql("DELETE FROM tx"),
        lambda: subprocess.run(["rm", "2026.csv"]),
        lambda removing: [],
        lambda path: files.read(path),
        lambda: [1, 2],
    ],
)
def test_an_input_is_ended_before_it_reads_or_writes(read, home):
    run_sql("CREATE TABLE tx (id); INSERT INTO tx VALUES (1)")
    Path("2026.csv").write_text("id\n1\n")
    (job := Job("j")).input(read)

    @job.resource
    def removing():
        yield os.remove("2026.csv")

    assert next(probe_job(job, {})).outcome == "not tried"
    assert run_sql("SELECT * FROM tx") == [(1,)] and Path("2026.csv").read_text() == "id\n1\n"
    assert not home.exists()


def test_an_input_sends_no_request_mail_or_message(web, start_smtp, salesforce_server):
    server, smtp, org = web(lambda request: {}), start_smtp(), salesforce_server.client()
    for read in [
        lambda: http.Client(server.url).get("/next"),
        lambda: http.Client(server.url).post("/claim", {}),
        lambda: mail.Mailer(smtp.url, sender="me@b.test").send(to="a@b.test", subject="s", text="t"),
        lambda: queue.Broker(f"amqp://127.0.0.1:{free_port()}").send("q", {}),
        lambda: org.create("Account", {"Name": "n"}),
    ]:
        (job := Job("j")).input(read)
        assert next(probe_job(job, {}))[2:] == ("not tried", "it reads or writes before it gives a source")
    assert (server.requests, smtp.messages) == ([], [])


def test_a_param_that_the_input_cannot_take_is_a_problem():
    (job := Job("j")).input(lambda path: files.read(path))
    assert next(probe_job(job, {"file": "a.csv"})).outcome == "failed"


@pytest.mark.parametrize(
    "read",
    [
        lambda day=date(2026, 1, 2): files.read(
            name_for(day - timedelta(days=1)), columns={"id": int, "at": date}
        ),
        lambda: sql.select(URL, "SELECT * FROM tx WHERE id > :id", {"id": date.today().year}, watermark="id"),
        lambda: sql.select(URL, CLAIM),
        lambda: files.read(Path(os.environ.get("FOLDER", ".")).resolve() / f"{datetime.now():2026}.csv"),
        lambda: grouped(files.read(os.path.join(os.getcwd(), "2026.csv")), "id"),
    ],
)
def test_one_that_only_makes_a_source_is_tried(read):
    run_sql("CREATE TABLE tx (id); INSERT INTO tx VALUES (1)")
    Path("2026.csv").write_text("id\n1\n")
    (job := Job("j")).input(read)
    assert [each.outcome for each in probe_job(job, {})] == ["ok"]
    assert run_sql("SELECT * FROM tx") == [(1,)]


def test_a_sink_of_ones_own_says_that_it_was_not_tried():
    class Own(Sink):
        def write(self, payloads, records):
            raise AssertionError

    assert outcomes(Own()) == ["not tried"]


@pytest.mark.parametrize("place", ["local", "sftp", "s3"])
def test_files_and_watched_folders(place, request, folder):
    if place == "s3":
        url = request.getfixturevalue("bucket").url
        nowhere = "s3://no-such-bucket/a.csv"
    else:
        server = request.getfixturevalue("sftp_server").url if place == "sftp" else str
        url, nowhere = lambda name: server(folder / name), server(folder / "in/a.csv/b.csv")
    files.save(url("in/a.csv"), [{"id": 1}])
    sinks = files.write(url("new/deep/b.csv")), files.write(nowhere)
    assert outcomes(*sinks, source=files.read(url("in/*.csv"))) == ["ok", "ok", "failed"]
    assert outcomes(source=files.read(url("in/b.csv"))) == ["failed"]
    assert outcomes(prepare=lambda job: job.watch(url("in/*.csv"), archive=url("done"))) == ["ok", "ok"]
    assert outcomes(prepare=lambda job: job.watch(nowhere)) == ["failed"]
    assert [each.name for each in files.list(url("**/*"))] == ["a.csv"]


def test_http_gets_a_token_and_neither_reads_nor_writes(web):
    def answer(request):
        if request.path == "/token":
            return {"access_token": "granted-token"} if b"right-secret" in request.body else (401, {})
        return (405 if request.headers["Authorization"] == "Bearer granted-token" else 401), {}

    server = web(answer)

    def client(secret):
        return http.Client(
            server.url, auth=http.OAuth(f"{server.url}/token", "me", secret, credentials_in="body")
        )

    good, closed = client("right-secret"), f"http://127.0.0.1:{free_port()}"
    others = client("wrong-secret"), http.Client(server.url, auth=http.Bearer("stale-token")), closed
    found = outcomes(*(http.write(each, "/orders") for each in (good, *others)), source=http.read(good, "/x"))
    assert found == ["ok", "ok", "failed", "failed", "failed"]
    assert {each.method for each in server.requests if each.path != "/token"} == {"OPTIONS"}


@pytest.mark.parametrize("scheme", ["amqp", "stomp"])
def test_a_broker(broker, scheme):
    right = broker.url(scheme)
    urls = right, right.replace(broker.password, "wrong-password")
    assert outcomes(*(queue.publish(url, "q") for url in urls)) == ["ok", "failed"]
    assert outcomes(prepare=lambda job: [job.listen(url, queue="q") for url in urls]) == ["ok", "failed"]


def test_mail(start_smtp, certificates):
    server = start_smtp(starttls=certificates, login=("me", "right-password"))
    mailers = [
        mail.Mailer(server.url, user="me", password=each, ca_file=certificates.ca_file)
        for each in ("right-password", "wrong-one")
    ]
    assert outcomes(*(mail.send(each, to="a@b.test", subject="s") for each in mailers)) == ["ok", "failed"]
    assert server.messages == []


def test_salesforce(salesforce_server):
    org = salesforce_server.client()
    sinks = [salesforce.upsert(org, "Account", key=key) for key in ("External_Id__c", "Missing__c")]
    found = outcomes(
        *sinks, salesforce.create(org, "Nothing"), source=salesforce.query(org, "SELECT Id FROM Case")
    )
    assert found == ["ok", "ok", "failed", "failed"]


def test_a_mule_applications_databases_and_servers(postgres):
    place = f'host="127.0.0.1" port="{free_port()}" username="u" password="some-password"'
    server = f'<sftp:config name="s"><sftp:connection {place}/></sftp:config>'
    body = statement("delete", "DELETE FROM tx") + '<sftp:read config-ref="s" path="a.csv"/>'
    Path("app.xml").write_text(f"{HEAD}{DB}{server}{flow(body)}</mule>")
    found = one("check", "app.xml", "--connect", "-D", f"hinny.db.db.url={postgres.new_database()}", exits=2)
    assert [each["outcome"] for each in found["connections"]] == ["ok", "failed"]
