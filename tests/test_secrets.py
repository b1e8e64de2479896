"""Plants a password in each way that one can be given, provokes errors, and searches what hinny leaves."""

import json
import re
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny import Job, console
from hinny.masking import secrets as masking
from hinny.store.homes import open_home, result_of
from tests.cli.command import HINNY
from tests.files.test_sftp import PasswordServer
from tests.hiding import outputs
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
def no_secrets(monkeypatch):
    """What a test registers is forgotten afterwards."""
    for name in ("_given", "_known"):
        monkeypatch.setattr(masking, name, ())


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


def test_a_password_that_is_a_word_is_not_given_away_by_its_mask(no_secrets):
    masking.register("postgres")
    assert masking.scrub("postgresql://db refused 'postgres'") == "postgresql://db refused '***'"


@pytest.mark.parametrize("text", ['<a href="https://web/?token=abc">', 'say "host=db password=abc"'])
def test_masked_json_is_still_json(text):
    assert json.loads(masking.scrub(json.dumps({"note": text}))) == {"note": text.replace("abc", "***")}


def refusing(text):
    """A job whose records fail with this text."""
    job = Job("j", max_failed_records=-1)

    @job.step
    def note(number, record):
        record.vars["access_token"] = "t0k3n"

    @job.step
    def call(number):
        raise ValueError(f"refused {text}")

    return job


@pytest.mark.parametrize(
    "params",
    [
        {"db": {"logins": [{"user": "ann", "password": MARK}]}},
        {"db": json.dumps({"user": "ann", "Password": MARK})},
        {"db": SimpleNamespace(user="ann", password=MARK)},
        {"headers": {"Authorization": f"Bearer {MARK}"}},
        {"headers": [("Authorization", f"Bearer {MARK}")]},
        {"header": f"Authorization: Basic {MARK}"},
        {"storage": f"AccountName=a;AccountKey={MARK};EndpointSuffix=core.test"},
        {"bus": f"Endpoint=sb://bus/;SharedAccessKey={MARK}"},
        {"odbc": f"Data Source=db;User Id=ann;Password={MARK}"},
        {"url": f"postgresql://ann:{MARK}@db/x"},
        {"url": f"https://maps.test/?key={MARK}"},
        *[{name: MARK} for name in ("password_prod", "PASSWORD2", "dbPassword_eu", "token_v2", "db_pass")],
    ],
    ids=repr,
)
def test_a_secret_among_the_params_is_neither_shown_nor_stored(params, plant, no_secrets, home, monkeypatch):
    refusing(MARK).run([1], params=params)
    # Whoever looks at it later was given no secret.
    monkeypatch.setattr(masking, "_known", ())
    places = outputs.everything([1])
    assert "refused ***" in places["show last"] and "t0k3n" not in "".join(places.values())
    assert_clean({name: text.encode() for name, text in places.items()})
    assert_clean({path.name: path.read_bytes() for path in home.glob("*") if path.is_file()})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, MARK) for name in ("SHOP_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD_EU", "PGPASSWORD")],
        ("STRIPE_KEY", f"sk_live_{MARK}_0123"),
        ("WAREHOUSE_URL", f"mysql://ann:{MARK}@db/x"),
    ],
)
def test_a_secret_of_the_environment_is_in_no_error(name, value, no_secrets, monkeypatch):
    job = Job("j", max_failed_records=-1)
    # As a step that reads a .env file does.
    job.step(lambda number: monkeypatch.setenv(name, value))
    job.step(lambda number: int(MARK if "://" in value else value))
    assert job.run([1]).errors[0].message.endswith("base 10: '***'")


def test_a_secret_in_a_record_is_in_no_json_or_file(plant):
    refusing("no").run([{"link": f"https://ann:{MARK}@shop.test/", "id": "7"}])
    places = outputs.everything([1])
    assert "https://ann:***@shop.test/" in places["failures.csv"]
    assert_clean({name: text.encode() for name, text in places.items()})


def test_names_and_values_that_only_look_secret_are_left_alone(plant, no_secrets, monkeypatch):
    params = {
        "first_pass": "customer",
        "second_pass": "supplier",
        "bypass": "approvals",
        "sort_key": "country",
        "token_url": "https://login.test/oauth2",
        "password_policy": "strict",
        "max_tokens": "100000",
        "link": "https://shop.test/?key=blue&sort_key=name",
        "object_key": "exports/2026/01/orders-7.csv",
    }
    variables = {
        "PWD": "/srv/jobs",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/gcp.json",
        "PASSENGER": "Lovelace",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = " ".join([*params.values(), *variables.values()])
    refusing(text).run([1], params=params)
    shown = json.loads(outputs.printed("show", "last", "--json"))
    assert (shown["params"], shown["errors"][0]["message"]) == (params, f"refused {text}")
    assert "first_pass=customer" in outputs.printed("show", "last")


def test_the_environment_does_not_change_what_is_stored_and_compared(no_secrets, monkeypatch):
    monkeypatch.setenv("OTHER_PASSWORD", "warehouse")
    assert Job("j").run([1], params={"db": "warehouse"}).params == {"db": "warehouse"}
    assert masking.scrub("postgresql://db/warehouse") == "postgresql://db/warehouse"


def test_threads_that_register_at_once_lose_no_secret(no_secrets):
    planted = [[f"{MARK}-{thread}-{number}-end" for number in range(100)] for thread in range(8)]
    threads = [threading.Thread(target=lambda own=own: list(map(masking.register, own))) for own in planted]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    finally:
        sys.setswitchinterval(interval)
    assert {masking.scrub(each) for own in planted for each in own} == {"***"}


def test_a_home_in_postgresql_never_shows_its_password(plant, postgres, postgres_url, monkeypatch):
    role, password = f"r{secrets.token_hex(4)}", plant.password("@ /")
    postgres.run(postgres.url(), f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD '{password}'")
    place = postgres_url.rpartition("@")[2]
    url = f"postgresql://{role}:{quote(password, safe='')}@{place}"
    monkeypatch.setenv("HINNY_HOME", url)
    Path("job.py").write_text(
        "import os\nfrom hinny import Job\njob = Job('j', max_failed_records=-1)\n"
        "job.input(lambda: [1])\njob.step(lambda _: int(os.environ['HINNY_HOME']))"
    )
    places = {"list": command("list"), "run": command("run", "job.py", "--processes", "2")}
    assert f"{role}:***@".encode() in places["list"]
    places |= {name: text.encode() for name, text in outputs.everything([1]).items()}
    for wrong in (url.replace(role, "nobody"), url.replace("postgresql", "mysql"), url.replace("%40", "@")):
        for arguments, home in ((["list"], wrong), (["copy-home", wrong], url), (["show", "absent"], url)):
            done = subprocess.run([*HINNY, *arguments], capture_output=True, env={"HINNY_HOME": home})
            assert done.returncode
            places[f"{arguments} {home}"] = done.stdout + done.stderr
    assert_clean(places)
