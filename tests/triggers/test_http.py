import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import pytest
import urllib3

from hinny import Job, Misconfigured, UsageError
from hinny.engine import Settings
from hinny.triggers import Endpoint, HttpTrigger, Reply, http, web_server
from tests.servers import free_port
from tests.triggers.serving import Clock, results, state, trigger_of

TOKEN = "a-token-for-tests"
HEAD = b"POST /orders HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"


@pytest.fixture
def listen():
    started = []

    def start(job_or_trigger=None, **options):
        trigger = job_or_trigger or Job("orders", max_failed_records=-1)
        if isinstance(trigger, Job):
            trigger.listen(**{"port": 0, "token": TOKEN, **options})
            trigger = trigger_of(trigger, Clock())
        started.append(trigger)
        trigger.step()
        return trigger

    yield start
    for trigger in started:
        trigger.close()
        trigger.underway.wait()


def post(trigger, body=b'{"n": 1}', headers=(), token=TOKEN, method="POST", url=None):
    headers = {"Authorization": f"Bearer {token}", **dict(headers)}
    return urllib3.request(method, url or trigger.url, body=body, headers=headers, retries=False, timeout=60)


@pytest.mark.parametrize(
    ("content_type", "body", "records"),
    [
        ("application/json", b'[{"n": 1}, {"n": 2}]', [{"n": 1}, {"n": 2}]),
        ("application/json; charset=utf-8", b' {"n": [{"a": 1}]}', [{"n": [{"a": 1}]}]),
        ("application/x-www-form-urlencoded", b'[{"n": 1}]', [{"n": 1}]),
        ("application/x-ndjson", b'{"n": 1}\n{"n": 2}\n', [{"n": 1}, {"n": 2}]),
        ("text/csv", "n,name\n1,Zoë\n".encode(), [{"n": "1", "name": "Zoë"}]),
        ("text/csv", iter([b"n\n1", b"2\n"]), [{"n": "12"}]),
    ],
)
def test_the_answer_names_an_instance_that_holds_the_records(listen, content_type, body, records):
    answer = post(listen(), body, {"Content-Type": content_type})
    [result] = results()
    assert (answer.status, answer.json()["instance_id"]) == (202, result.instance_id)
    assert [each.input for each in result.records()] == records


def test_by_default_it_listens_on_loopback_and_wants_a_token_that_only_the_owner_can_read(
    listen, home, caplog
):
    caplog.set_level("INFO")
    trigger = listen(token=None)
    token = (home / "listen-token").read_text().strip()
    assert trigger.url.startswith("http://127.0.0.1:") and trigger.url.endswith("/orders")
    assert stat.S_IMODE((home / "listen-token").stat().st_mode) == 0o600
    assert [post(trigger, token=each).status for each in ("", "wrong", "ü", token)] == [401, 401, 401, 202]
    assert len(results()) == 1 and token not in caplog.text


def test_the_token_may_come_from_the_environment(listen, monkeypatch):
    monkeypatch.setenv("HINNY_LISTEN_TOKEN", "from-the-environment")
    assert post(listen(token=None), token="from-the-environment").status == 202


def test_without_a_token_a_page_from_another_site_is_refused(listen):
    trigger = listen(token=False)
    assert post(trigger, headers={"Origin": "https://other.example"}).status == 403
    assert post(trigger).status == 202


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"body": b"[" + b"1," * 600 + b"1]"}, 413, "1,000 bytes"),
        ({"body": b" " * 5_000_000}, 413, "1,000 bytes"),
        ({"body": iter([b" " * 600] * 2)}, 413, "1,000 bytes"),
        ({"body": b'[{"n": 1}, {"n"'}, 400, "Nothing was stored"),
        ({"body": b""}, 400, "empty"),
        ({"headers": {"Content-Encoding": "gzip"}}, 415, "uncompressed"),
        ({"method": "PUT"}, 405, "POST"),
    ],
)
def test_a_bad_request_is_told_why_and_stores_nothing(listen, request_, status, cause):
    answer = post(listen(max_bytes=1000), **request_)
    assert answer.status == status and cause in answer.json()["error"] and not results()


def test_a_body_that_ends_early_stores_nothing(listen):
    with socket.create_connection(("127.0.0.1", urlsplit(listen(token=False).url).port)) as caller:
        caller.sendall(HEAD + b"Content-Length: 90\r\n\r\nn\n1\n")
        caller.shutdown(socket.SHUT_WR)
        answer = caller.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 400") and b"ended early" in answer and not results()


def test_a_caller_that_ends_its_side_after_a_whole_request_gets_its_answer(listen):
    with socket.create_connection(("127.0.0.1", urlsplit(listen(token=False).url).port)) as caller:
        caller.sendall(HEAD + b"Content-Length: 4\r\n\r\nn\n1\n")
        caller.shutdown(socket.SHUT_WR)
        assert caller.recv(12) == b"HTTP/1.1 202"


@pytest.mark.parametrize("sent", [b"", b"POST /ord", HEAD + b"Content-Length: 90\r\n\r\nn\n1\n"])
def test_a_caller_that_falls_silent_is_hung_up_on_and_stores_nothing(listen, monkeypatch, sent):
    monkeypatch.setattr(web_server, "TIMEOUT", 0.2)
    with socket.create_connection(("127.0.0.1", urlsplit(listen(token=False).url).port), 60) as caller:
        caller.sendall(sent)
        assert caller.makefile("rb").read()[:12] in (b"", b"HTTP/1.1 400")
    assert not results()


@pytest.mark.parametrize(("length", "first"), [(4, b"HTTP/1.1 100"), (4000, b"HTTP/1.1 413")])
def test_a_caller_that_asks_first_is_told_to_send_only_a_body_that_is_wanted(listen, length, first):
    port = urlsplit(listen(token=False, max_bytes=1000).url).port
    with socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length)
        assert caller.recv(12) == first


def test_a_path_whose_trigger_has_not_begun_is_answered_with_503_and_not_404(listen):
    port, late = free_port(), Job("late")
    late.listen(port=port, token=TOKEN)
    late = trigger_of(late, Clock())
    listen(port=port)
    paths = [f"http://127.0.0.1:{port}/{path}" for path in ("orders", "late", "other")]
    assert [post(None, url=each).status for each in paths] == [202, 503, 404]
    listen(late)
    assert [post(None, url=each).status for each in paths] == [202, 202, 404]


def test_a_request_under_way_is_answered_before_its_trigger_has_closed(listen):
    began, go_on = threading.Event(), threading.Event()

    def fire(firing):
        began.set()
        go_on.wait(60)
        return Reply(204, b"dropped")

    trigger = listen(HttpTrigger("slow", Endpoint(path="/", port=0, token=False), fire, Settings()))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(post, trigger, url=trigger.url)
        began.wait(60)
        closing = pool.submit(trigger.close)
        assert not wait([closing], 0.5).done
        go_on.set()
        assert (answer.result().status, answer.result().data) == (204, b"")


def test_a_request_that_is_sent_again_with_its_key_starts_nothing(listen):
    trigger = listen()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: post(trigger, headers={"Idempotency-Key": "k"}), range(4)))
    assert len({each.json()["instance_id"] for each in answers}) == len(results()) == 1
    post(trigger, b'{"n": 2}', {"Idempotency-Key": "k"}), post(trigger), post(trigger)
    assert len(results()) == 4


def test_only_the_newest_ids_are_remembered(listen, monkeypatch):
    monkeypatch.setattr("hinny.engine.lifecycle.state.MOST_REMEMBERED", 3)
    monkeypatch.setattr("hinny.engine.lifecycle.state._TRIM_EVERY", 1)
    trigger = listen()
    for key in [*"abcdefghij", *"hij"]:
        post(trigger, headers={"Idempotency-Key": key})
    assert len(results()) == 10 and len(state("orders")) <= 4


def test_a_caller_is_asked_to_come_back_while_too_many_instances_are_under_way(listen, monkeypatch):
    monkeypatch.setattr(http, "_PATIENCE", 0.1)
    job, go_on = Job("slow"), threading.Event()
    job.step(lambda row: go_on.wait(60))
    trigger = listen(job)
    trigger.most_underway = 2
    answers = [post(trigger) for _ in range(3)]
    go_on.set()
    assert [each.status for each in answers] == [202, 202, 503] and answers[2].headers["Retry-After"]
    assert len(results()) == 2


def test_endpoints_share_a_port_and_the_most_exact_path_wins(listen):
    port = free_port()

    def endpoint(path, answer):
        declared = Endpoint(path=path, port=port, token=False, methods=())
        return listen(HttpTrigger(path, declared, lambda firing: answer(firing.data), Settings()))

    def get(path):
        answer = post(None, None, method="GET", url=f"http://127.0.0.1:{port}{path}")
        return answer.status, answer.data

    endpoint("a/*", lambda request: Reply(200, request.query.encode()))
    endpoint("/a/{id}", lambda request: Reply(201, request.path_params["id"].encode()))
    endpoint("/a/broken", lambda request: 1 / 0)
    endpoint("/echo/{text}", lambda request: Reply(headers={"X-Text": request.path_params["text"]}))
    assert [get("/a/b/c?d=1"), get("/a/x%2Fy")] == [(200, b"d=1"), (201, b"x/y")]
    assert [get(path)[0] for path in ("/a/broken", "/b", "/echo/a", "/echo/a%0D%0Ab:c")] == [
        500,
        404,
        200,
        500,
    ]
    with pytest.raises(UsageError, match="already listens"):
        endpoint("/a/broken/", None)


def test_a_port_that_is_taken_is_named(listen):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(Misconfigured, match="in use"):
        listen(port=other.getsockname()[1])
