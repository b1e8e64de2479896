import re
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from hinny import Job, JobFailed, Stop, UsageError, console
from hinny.console import app, guard, searching
from hinny.console.site import Site
from hinny.front.reports import Reports, TriggerReport
from tests.cli.command import GATED, hinny, lines, one, posted, write_job, write_ledger
from tests.servers import free_port, wait_until
from tests.triggers.serving import state

PAGES = ["", "instances", "instances/1", "instances/1/records", "instances/1/records/1"]
FOR_MACHINES = ["api/jobs", *(f"api/{path}" for path in PAGES[1:]), "metrics", "instances/1/failures.csv"]


def ask(address, path="", method="GET", query="", **headers):
    return urllib3.request(method, address.replace("/?", f"/{path}?{query}&"), headers=headers, retries=False)


def run(name, records, **options):
    def divide(row):
        if row == "stop":
            raise Stop("Enough.")
        return 1 / row

    job = Job(name, max_failed_records=-1, **options)
    job.step(divide)
    with suppress(JobFailed):
        job.run(records)


def test_without_the_token_nothing_is_shown_or_done(address):
    run("payroll", [0, "stop"])
    bare = address.partition("token=")[0]
    for wrong in (bare, f"{bare}token=", f"{bare}token=%C3%A9", address[:-1]):
        answers = [ask(wrong, path) for path in (*PAGES, *FOR_MACHINES)]
        for answer in (*answers, ask(wrong, "instances/1/cancel", "POST")):
            assert answer.status == 401
            assert b"payroll" not in answer.data
    assert ask(bare, "healthz").data == b"ok\n"
    token = address.partition("token=")[2]
    assert ask(bare, "api/instances/1", Authorization=f"Bearer {token}").json()["status"] == "stopped"


def test_another_host_or_origin_is_refused_and_an_action_is_a_post(address):
    run("payroll", ["stop"])
    assert ask(address, Host="console.example").status == 403
    assert ask(address, Host="127.0.0.1.example").status == 403
    assert ask(address, Host="localhost:9000").status == 200
    for origin in ("http://console.example", "null", "http://127.0.0.1:1"):
        assert ask(address, "instances/1/cancel", "POST", Origin=origin).status == 403
    assert ask(address, "instances/1/cancel").status == 405
    assert ask(address, "api/instances/1").json()["status"] == "stopped"
    assert ask(address, "instances/1/cancel", "POST", Origin=address.partition("/?")[0]).status == 303
    assert ask(address, "api/instances/1").json()["status"] == "cancelled"
    assert ask(address, "api/instances/1/resume", "POST").status == 409


def test_markup_stays_text_and_hidden_fields_stay_hidden_everywhere(address):
    job = Job("<i>job", max_failed_records=-1, redact=["card"], audit_payloads=True)
    job.step(lambda row: {**row, "copy": row["card"]}, name="<i>step", accept=lambda row: "<i>accept")
    job.step(lambda row: int(f"<i>{row['card']}"))
    job.run([{"<i>key": "<i>value", "card": "41110001"}], params={"<i>p": "<i>v"}, instance_id="<i>id")
    hinny("show", "last", "--html", "page.html")
    pages = [ask(address, path) for path in PAGES]
    others = [ask(address, path) for path in FOR_MACHINES]
    assert {answer.status for answer in (*pages, *others)} == {200}
    echo = ask(address, "instances/1/records", query="value=%22%3E%3Ci%3E&field=%3Ci%3E")
    for text in (Path("page.html").read_bytes(), *(answer.data for answer in (*pages, echo))):
        assert b"<i>" not in text
        assert b"&lt;i&gt;" in text
        assert b"41110001" not in text
    assert not any(b"41110001" in answer.data for answer in others)
    assert ask(address, "api/instances/1/records", query="value=41110001").json()["records"] == []


def test_the_page_for_mailing_stands_alone(folder):
    run("payroll", [0, 1])
    hinny("show", "last", "--html", "page.html")
    page = Path("page.html").read_text()
    assert "ZeroDivisionError" in page
    assert not re.search(r"<script|<form|<a |token|src=", page)


def test_what_needs_attention_comes_first(address):
    run("a-good", [1])
    run("b-late", [1])
    run("c-failures", [0])
    run("d-stopped", ["stop"])
    for job, due in {"a-good": 3600, "b-late": -3600, "never-run": 3600}.items():
        report = TriggerReport(id="1", owner=job, key="1", what="every 1h", next_run=time.time() + due)
        Reports(None, [job]).publish(report)
    assert [(job["job"], job["needs_attention"]) for job in ask(address, "api/jobs").json()] == [
        *[("d-stopped", True), ("b-late", True), ("c-failures", True)],
        *[("a-good", False), ("never-run", False)],
    ]
    page = ask(address).data.decode()
    assert all(text in page for text in ("3 jobs need attention", "Next run at", "(every 1h) was due"))


def test_the_metrics_count_records_and_tell_the_last_success(address):
    before = time.time()
    run("payroll", [1])
    between = time.time()
    run("payroll", [1, 2, 0])
    samples = {
        (each.name, *(each.labels.get(label) for label in ("step", "outcome"))): each.value
        for family in text_string_to_metric_families(ask(address, "metrics").data.decode())
        for each in family.samples
    }
    assert [samples["hinny_records", None, each] for each in ("successful", "failed", "pending")] == [2, 1, 0]
    assert samples["hinny_step_records", "divide", "failed"] == 1
    assert before < samples["hinny_last_success_timestamp_seconds", None, None] < between
    assert samples["hinny_last_completion_timestamp_seconds", None, None] > between


@pytest.mark.parametrize("seconds", [0, 60])
def test_slices_of_a_search_give_every_match_once(address, monkeypatch, seconds):
    monkeypatch.setattr(searching, "_SECONDS", seconds)
    run("payroll", [n % 7 for n in range(1, 301)], block_size=20)
    for query in ("status=failed", "value=0"):
        numbers, start = [], 1
        while start:
            part = ask(address, "api/instances/1/records", query=f"{query}&limit=10&start={start}").json()
            numbers, start = numbers + [each["number"] for each in part["records"]], part["start"]
        assert numbers == list(range(7, 301, 7))


def test_a_kind_of_error_leads_to_its_own_records(address):
    run("payroll", [0, None, 0, 1])
    page = ask(address, "instances/1").data.decode()
    kinds = [ask(address, "api/instances/1/records", query=each) for each in re.findall(r"kind=\w+", page)]
    assert [[each["number"] for each in kind.json()["records"]] for kind in kinds] == [[1, 3], [2]]


def test_damaged_purged_and_empty_instances_have_pages(address, home):
    run("damaged", ["stop"])
    run("purged", [1])
    run("empty", [])
    next(home.glob("instances/1-*.db")).write_bytes(b"x" * 9000)
    hinny("purge", "purged/last")
    for path in (
        "",
        "instances",
        "metrics",
        "instances/3",
        "instances/3/records",
        "instances/3/failures.xlsx",
    ):
        assert ask(address, path).status == 200, path
    assert b"is damaged" in ask(address, "instances/1").data
    assert b"were purged" in ask(address, "instances/2").data
    assert b"were purged" in ask(address, "instances/2/records/1").data
    for path, status in {
        "instances/9": 404,
        "instances/x": 400,
        "instances/3/records/1": 404,
        "x": 404,
    }.items():
        assert ask(address, path).status == status


def test_an_action_outlives_the_console(folder, start):
    write_job(GATED)
    crashing = start("run", "job.py")
    wait_until(Path("began-2").exists)
    crashing.kill()
    crashing.wait()
    Path("began-2").unlink()
    served = start("console", "--port", 0)
    address = served.stdout.readline().split()[-1]
    try:
        assert ask(address, "api/instances/1/resume", "POST").status == 202
        assert ask(address, "api/instances/1/resume", "POST").status == 409
        wait_until(Path("began-2").exists)
        served.send_signal(signal.SIGTERM)
        assert served.wait() == 0
    finally:
        Path("open").touch()
    wait_until(lambda: one("show", "last")["ok"])
    assert set(posted()) == {1, 2, 3, 4, 5}


def test_an_action_that_cannot_start_says_why(address):
    write_ledger(["x"])
    hinny("run", "job.py", exits=3)
    Path("job.py").write_text("import gone_module")
    ask(address, "instances/1/retry", "POST")
    wait_until(lambda: not ask(address, "api/instances/1").json()["action"]["is_running"])
    assert b"gone_module" in ask(address, "instances/1").data


def test_the_metrics_and_the_api_tell_what_hinny_status_does(address):
    run("payroll", [0])
    run("stock", [1])

    def views():
        metrics = text_string_to_metric_families(ask(address, "metrics").data.decode())
        [family] = [each for each in metrics if each.name == "hinny_needs_attention"]
        api = ask(address, "api/jobs").json()
        status = lines("status", exits=int(any(each["needs_attention"] for each in api)))
        assert [each["problems"] for each in api] == [each["problems"] for each in status]
        return {each.labels["job_name"]: each.value for each in family.samples}

    assert views() == {"payroll": 1, "stock": 0}
    assert ask(address, "api/instances/1/dismiss", "POST").status == 202
    assert views() == {"payroll": 0, "stock": 0}


def test_dismissing_in_the_console_tells_the_jobs_recipients_that_it_has_recovered(address):
    write_ledger(["x"])
    with open("job.py", "a") as file:
        file.write("job.notify(lambda notice: Path(notice.subject).touch())")
    hinny("run", "job.py", exits=3)
    [problem] = ask(address, "api/jobs").json()[0]["problems"]
    answers = [ask(address, "api/dismiss", "POST", query=f"id={each}") for each in ("none", problem["id"])]
    assert [each.status for each in answers] == [404, 202]
    wait_until(Path("ledger has recovered").exists)


def test_a_cookie_stands_for_the_token_without_holding_it_and_does_not_last_for_ever(address, monkeypatch):
    bare, _, token = address.partition("?token=")

    def sign_in():
        answer = ask(address, "instances", query="job=a+b", Accept="text/html")
        assert (answer.status, answer.headers["Location"]) == (303, "/instances?job=a+b")
        assert token not in answer.headers["Set-Cookie"] and "HttpOnly" in answer.headers["Set-Cookie"]
        return answer.headers["Set-Cookie"].partition(";")[0]

    def status(cookie):
        return urllib3.request("GET", bare, headers={"Cookie": cookie}).status

    cookie = sign_in()
    assert [status(cookie), status(cookie.replace("=", "=9")), status(cookie[:-1])] == [200, 401, 401]
    monkeypatch.setattr(guard, "SESSION", -1)
    assert status(sign_in()) == 401


@pytest.mark.parametrize(
    "page", ["//other.example", "/\\other.example", "https://other.example", "/\t/other"]
)
def test_signing_in_leads_to_no_other_site(address, page):
    bare, _, token = address.partition("?token=")
    body = urlencode({"token": token, "page": page})
    location = urllib3.request("POST", f"{bare}sign-in", body=body, redirect=False).headers["Location"]
    assert re.fullmatch(r"/[^/\\\s][^\\\s]*", location)


def test_behind_a_proxy_it_answers_by_the_names_given_and_under_their_path(folder, monkeypatch):
    monkeypatch.setenv("HINNY_CONSOLE_TOKEN", token := "0123456789abcdef")
    run("payroll", ["stop"])
    with console.start(port := free_port(), urls=["https://Ops.example:443/hinny/", "http://jobs"]) as shown:
        assert shown == "https://ops.example/hinny/"
        address = f"http://127.0.0.1:{port}/?token={token}"
        names = ("ops.example", "jobs:8347", "other.example", "192.0.2.7")
        assert [ask(address, Host=each).status for each in names] == [200, 200, 403, 403]
        assert ask(address, "readyz", Host="192.0.2.7").status == 200
        for path in ("instances/1", "hinny/instances/1"):
            links = re.findall(r'(?:href|action)="(/[^"]*)', ask(address, path).data.decode())
            assert links and all(each.startswith("/hinny/") for each in links)
        cookie = ask(address, "hinny", Accept="text/html").headers["Set-Cookie"]
        assert "Secure" in cookie and "Path=/hinny" in cookie
        origins = ("http://ops.example", "https://ops.example")
        assert [ask(address, "instances/1/cancel", "POST", Origin=each).status for each in origins] == [
            403,
            303,
        ]
    with pytest.raises(UsageError, match="looks like"):
        console.start(0, urls=["ops.example"])


def test_asked_to_listen_beyond_loopback_it_answers_by_number_but_by_no_strange_name():
    site = Site("0.0.0.0")
    assert all(map(site.answers_as, ["192.0.2.7:8347", "[2001:db8::1]", "localhost"]))
    assert not any(map(site.answers_as, ["other.example", "192.0.2.7.example", ""]))


def test_the_log_of_a_job_that_hides_fields_keeps_only_hinnys_own_lines(address):
    write_job("""
        import logging
        job = Job("cards", max_failed_records=-1, redact=["card"])
        job.input(lambda: [{"card": "4111000011110000"}])
        job.step(lambda row: print(row) or logging.warning("%s", row) or 1 / 0, name="charge")
    """)
    hinny("run", "job.py", exits=3)
    ask(address, "instances/1/retry", "POST")
    wait_until(lambda: not ask(address, "api/instances/1").json()["action"]["is_running"])
    assert "ZeroDivisionError" in ask(address, "api/instances/1").json()["action"]["log"]
    assert not any(b"4111000011110000" in ask(address, path).data for path in PAGES)
    hinny("purge", "last", "--force")
    assert state("cards") == {}


def test_an_upload_that_is_missing_or_too_large_is_refused(address, monkeypatch):
    write_ledger(["x"])
    hinny("run", "job.py", exits=3)
    monkeypatch.setattr(app, "MOST_UPLOADED", 1000)
    where = address.replace("/?", "/api/instances/1/retry?")
    answers = [
        urllib3.request("POST", where, fields={"file": it}) for it in [("", b""), ("a.csv", b"x" * 2000)]
    ]
    assert [each.status for each in answers] == [409, 413] and "--with" in answers[1].json()["error"]
    assert ask(address, "api/instances/1").json()["action"] is None


def test_the_token_can_be_fixed_and_a_taken_port_is_named(monkeypatch):
    monkeypatch.setenv("HINNY_CONSOLE_TOKEN", "0123456789abcdef")
    with console.start(0) as address:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=0123456789abcdef", address)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in hinny("console", "--port", port, exits=2).stderr
    monkeypatch.setenv("HINNY_CONSOLE_TOKEN", "short")
    with pytest.raises(UsageError, match="at least 16"), console.start(0):
        pass


def test_without_the_extra_the_install_line_is_given(monkeypatch):
    monkeypatch.delitem(sys.modules, "hinny.console.server", raising=False)
    monkeypatch.setitem(sys.modules, "python_multipart", None)
    with pytest.raises(UsageError, match=r"hinny\[console\]"):
        console.start(0)
