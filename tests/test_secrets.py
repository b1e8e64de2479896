"""Plants a password in each way that one can be given, provokes errors, and searches what hinny leaves."""

import json
import re
import secrets
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny import console
from hinny.masking import secrets as masking
from hinny.store.homes import open_home, result_of
from tests.cli.command import HINNY
from tests.files.test_sftp import PasswordServer
from tests.servers import free_port

#: Every planted password starts and ends with this, which no escaping changes, so any half of one is found.
MARK = "zqx7planted"
ODD = " p@ss/w:r?d#%41&'\"\\<é>+;= "

JOBS = """
import logging, os
from hinny import Job, Record
from hinny.connectors import files, http, mail, queue, salesforce, sql

env = os.environ
reporter = mail.Mailer(env["REPORTS"], sender="jobs@example.test")


def mailed(url, **login):
    mail.Mailer(url, sender="a@example.test", patience=0, **login).send(to="b@example.test", subject="")


def listed(url, **login):
    files.list(url, host_key="any", **login)


def counted(url, **login):
    salesforce.Client(url, patience=0, **login).count("SELECT COUNT() FROM Contact")


def inserted(url):
    sql.Database(url).execute("INSERT INTO absent VALUES (1)")


CALLS = [{calls}]
job = Job("planted", max_failed_records=-1)


@job.input
def attempts({params}):
    return range(len(CALLS))


@job.step
def attempt(number, record: Record):
    # The outcome becomes a failure, so that it reaches every place that a failure does.
    try:
        CALLS[number](record.params)
    except Exception as error:
        logging.getLogger("mine").exception("Call %s failed", number)
        raise RuntimeError(f"{{type(error).__name__}} {{error}} {{error!r}}") from error


job.aggregator(sql.dead_letters("sqlite:///dead.db"))
job.on_complete(lambda result: reporter.report(result, to="ops@example.test"))
"""


class Planting:
    """Collects calls as source text. Each password goes in an environment variable or a param of its own."""

    def __init__(self):
        self.calls, self.environment, self.params = [], {}, {}

    def password(self, middle=ODD):
        return f"{MARK}{secrets.token_hex(3)}{middle}{MARK}"

    def variable(self, value):
        self.environment[name := f"V{len(self.environment)}"] = value
        return f"env[{name!r}]"

    def param(self, value, name=None):
        self.params[name := name or f"p{len(self.params)}"] = value
        return f"params[{name!r}]"

    def in_url(self, call, url):
        self.calls.append(call.format(self.variable(url.format(quote(self.password(), safe="")))))
        # And as people type them, with nothing escaped.
        for middle in ("", "@", " ", "/", "#", "?"):
            self.calls.append(call.format(self.param(url.format(self.password(middle)))))

    def as_option(self, call):
        self.calls.append(call.format(self.variable(self.password())))
        self.calls.append(call.format(self.param(self.password(), f"p{len(self.params)}Password")))


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Planting()


@pytest.fixture
def search(plant, smtp, home, monkeypatch):
    """Runs the calls, asserts that no password is anywhere, and returns the failures' messages."""

    def search(*options):
        for name, value in {**plant.environment, "REPORTS": smtp.url}.items():
            monkeypatch.setenv(name, value)
        calls = "".join(f"\n    lambda params: {call}," for call in plant.calls)
        Path("job.py").write_text(JOBS.format(calls=calls, params=", ".join(plant.params)))
        params = [f"-p{name}={value}" for name, value in plant.params.items()]
        places = {"run": command("run", "job.py", "--log-level", "debug", *params, *options)}
        for words in ("show last", "show last --json", "records last --json", "failures last"):
            places[words] = command(*words.split())
        (report,) = smtp.messages
        places["report"] = b"".join(part.get_payload(decode=True) or b"" for part in report.walk())
        with console.start(0) as address:
            for page in (
                "",
                "instances/1",
                "instances/1/records",
                "instances/1/records/1",
                "api/instances/1",
            ):
                answer = urllib3.request("GET", address.replace("/?", f"/{page}?"))
                assert answer.status == 200
                places[f"page {page}"] = answer.data
        for path in (Path("dead.db"), *filter(Path.is_file, home.rglob("*"))):
            places[path.name] = path.read_bytes()
        assert_clean(places)
        failures = [json.loads(line) for line in places["records last --json"].splitlines()]
        assert [each["status"] for each in failures] == ["failed"] * len(plant.calls)
        return stored_messages(home)

    return search


def command(*arguments):
    done = subprocess.run([*HINNY, *arguments], capture_output=True)
    assert done.returncode in (0, 1, 3, 4), done.stderr
    return done.stdout + done.stderr


def stored_messages(home):
    """The store packs its blocks, so a search of its bytes would miss these."""
    with open_home(home) as store:
        text = "\n".join(each.errors[0].message for each in result_of(store, store.numbered(1)).failures())
    assert_clean({"the stored failures": text.encode()})
    assert not re.search("^(NameError|TypeError|KeyError|AttributeError)", text, re.M)
    return text


def assert_clean(places):
    leaks = {
        name: re.findall(rb"(?i).{,60}%b.{,30}" % MARK.encode(), data)
        for name, data in places.items()
        if MARK.encode() in data.lower()
    }
    assert not {name: found[:3] for name, found in leaks.items() if found}


@pytest.mark.parametrize("options", [(), ("--processes", "2")], ids=["threads", "processes"])
def test_no_database_shows_a_password(plant, search, postgres, mariadb, options):
    closed = free_port()
    for scheme, port in (("postgresql+psycopg", postgres.port), ("mysql+pymysql", mariadb.port)):
        plant.in_url("inserted({})", f"{scheme}://hinny:{{}}@127.0.0.1:{port}/db")
        plant.calls.append(f"inserted('{scheme}://hinny@127.0.0.1:{port}/db')")
    for scheme in ("postgresql", "mysql", "oracle"):
        for url in ("hinny:{}@127.0.0.1:{}/db", "127.0.0.1:{1}/db?user=hinny&password={0}"):
            url = url.format(quote(plant.password(), safe=""), closed)
            plant.calls.append(f"inserted({plant.param(f'{scheme}://{url}')})")
    plant.calls.append(f"inserted({plant.param(f'host=127.0.0.1 password={MARK}')})")
    plant.environment.update(PGPASSWORD=plant.password(), MYSQL_PWD=plant.password())
    role, right = f"r{secrets.token_hex(4)}", plant.password("@")
    postgres.run(postgres.url(), f"CREATE ROLE {role} LOGIN PASSWORD '{right}'")
    plant.calls.append(
        f"inserted({plant.param(f'postgresql://{role}:{right}@127.0.0.1:{postgres.port}/postgres')})"
    )
    said = search(*options)
    for cause in (
        "authentication failed",
        "Access denied",
        "Unavailable Cannot connect",
        '"absent" does not',
    ):
        assert cause in said


def test_no_web_service_shows_a_password_even_if_it_quotes_it(plant, search, web, salesforce_server):
    def quoting(request):
        return 401, {"headers": dict(request.headers), "query": request.query, "body": request.body.decode()}

    url = web(quoting).url
    plant.in_url("http.Client({}).get('/x')", url.replace("://", "://ann:{}@"))
    for place in (url, f"http://127.0.0.1:{free_port()}"):
        for key in (place.replace("://", "://{}@"), place + "/?api_key={}", place + "/?client_secret={}"):
            plant.calls.append(f"http.Client({plant.param(key.format(plant.password('')))}).get('/x')")
        for options in (
            "auth=http.Bearer({})",
            "auth=http.Basic('ann', {})",
            f"auth=http.OAuth('{place}', 'id', {{}})",
            f"auth=http.OAuth('{place}', 'id', {{}}, credentials_in='body')",
            "headers={{'X-Api-Key': {}}}",
            "headers={{'Cookie': {}}}",
            "params={{'accessToken': {}}}",
        ):
            plant.as_option(f"http.Client('{place}', {options}).get('/x')")
        plant.as_option(f"http.Client('{place}').get('/x', headers={{{{'Authorization': {{}}}}}})")
        plant.as_option(f"list(http.read('{place}', params={{{{'token': {{}}}}}}, patience=0))")
    for place in (url, salesforce_server.url, f"http://127.0.0.1:{free_port()}"):
        plant.as_option(f"counted('{place}', client_id='id', client_secret={{}})")
        plant.as_option(f"counted('{place}', client_id='id', username='ann', private_key={{}})")
        plant.as_option(f"counted('{place}', username='ann', password={{}}, security_token='t0k3n')")
    said = search()
    for cause in (
        "answered 401",
        "could not connect",
        "No token was granted",
        "Salesforce refused the login",
    ):
        assert cause in said


@pytest.fixture
def ssh_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = PasswordServer(listener)

        def serve():
            with suppress(OSError):
                while True:
                    server.serve()

        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def test_no_file_server_mail_server_or_broker_shows_a_password(
    plant, search, ssh_port, start_smtp, certificates, broker
):
    smtp_port = start_smtp(starttls=certificates, login=("ann", "right")).port
    for call, scheme, port in (
        ("listed({})", "sftp", ssh_port),
        (f"mailed({{}}, ca_file='{certificates.ca_file}')", "smtp", smtp_port),
        ("queue.Broker({}).send('q', '')", "amqp", broker.ports["amqp"]),
        ("queue.Broker({}).send('q', '')", "stomp", broker.ports["stomp"]),
    ):
        plant.in_url(call, f"{scheme}://ann:{{}}@127.0.0.1:{port}/")
        for each in (port, free_port()):
            plant.as_option(call.format(f"'{scheme}://ann@127.0.0.1:{each}/', password={{}}"))
    url = f"sftp://127.0.0.1:{ssh_port}/?key_file=job.py&passphrase={plant.password('')}"
    plant.calls.append(f"listed({plant.param(url)})")
    said = search()
    for cause in (
        "refused the login",
        "535",
        "ACCESS_REFUSED",
        "Bad CONNECT",
        "cannot be reached",
        "passphrase=",
    ):
        assert cause in said


@pytest.mark.parametrize(
    "body",
    [
        "job.input(lambda url: sql.select(url, 'SELECT 1'))",
        "job.input(lambda url: [1])\njob.aggregator(sql.insert(os.environ['URL'], 'tx'))",
        "job.input(lambda url: [1])\njob.on_complete(lambda result: int(os.environ['URL']))",
    ],
)
def test_no_ending_of_an_instance_shows_a_password(plant, postgres, home, monkeypatch, body):
    url = f"postgresql://hinny:{plant.password('@')}@127.0.0.1:{postgres.port}/db"
    monkeypatch.setenv("URL", url)
    head = "import os\nfrom hinny import Job\nfrom hinny.connectors import sql\njob = Job('planted')\n"
    Path("job.py").write_text(head + body)
    places = {"run": command("run", "job.py", f"-purl={url}"), "list": command("list", "--json")}
    assert re.search(b"authentication failed|invalid literal", places["run"])
    assert_clean(places | {path.name: path.read_bytes() for path in home.rglob("*") if path.is_file()})


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(["", "12"]), st.text("a1@:/?#%&'!$;", max_size=3) | st.text("a !", max_size=3))
def test_a_urls_password_is_masked_however_it_is_typed(start, middle):
    assert "planted" not in masking.scrub(
        f"At postgresql://ann:{start}planted{middle}planted@db:5432/x it failed."
    )


def test_a_param_that_is_a_url_is_masked_whatever_its_password_holds():
    assert masking.scrub(f"mysql://ann:a{ODD}z@db/x") == "mysql://ann:***@db/x"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://db:5432/x: Key (email)=(a@example.test) already exists.",
        "GET http://web:8080/ann@example.test answered 404",
        "sftp://ann@files:2222/in/a.csv cannot be mailed to a@example.test",
        "http://[::1]:80/ is not for a@example.test",
        "Check the user, and password=, key_file= or the SSH agent.",
    ],
)
def test_text_without_a_password_is_left_alone(text):
    assert masking.scrub(text) == text


def test_a_password_that_is_a_word_is_not_given_away_by_its_mask(monkeypatch):
    monkeypatch.setattr(masking, "_known", ())
    masking.register("postgres")
    assert masking.scrub("postgresql://db refused 'postgres'") == "postgresql://db refused '***'"


@pytest.mark.parametrize("text", ['<a href="https://web/?token=abc">', 'say "host=db password=abc"'])
def test_masked_json_is_still_json(text):
    assert json.loads(masking.scrub(json.dumps({"note": text}))) == {"note": text.replace("abc", "***")}
