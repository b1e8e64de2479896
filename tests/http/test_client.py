import base64
import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from email.utils import formatdate
from urllib.parse import unquote

import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.connectors import http
from hinny.connectors.encoding import decode_json
from hinny.connectors.http import transport
from hinny.connectors.http.urls import fill_path
from hinny.connectors.sql.exact import ExactFloat, JsonNull
from hinny.model.errors import BadRecord, Misconfigured, Unavailable, UsageError
from hinny.model.record import Record
from tests.http.calls import in_step
from tests.servers import free_port


def test_get_fills_the_path_and_parses_the_answer(web):
    server = web(lambda request: {"path": request.path, **request.query})
    client = http.Client(f"{server.url}/v1/?tenant=a")
    answer = client.get("/customers/{cif}", cif="007", params={"since": date(2026, 1, 2), "no": None})
    assert answer == {"path": "/v1/customers/007", "tenant": "a", "since": "2026-01-02"}


@pytest.mark.parametrize("value", ["../admin", "a?b=c", "a#b", "a/b", "%2e%2e", "é \r\nX: y", "{cif}"])
def test_a_path_parameter_stays_one_segment(web, value):
    server = web(lambda request: {})
    http.Client(server.url).get("/customers/{cif}/name", cif=value)
    (request,) = server.requests
    assert [unquote(part) for part in request.path.split("/")] == ["", "customers", value, "name"]
    assert not request.query


@given(st.text(min_size=1).filter(lambda text: text not in (".", "..")))
@settings(derandomize=True, deadline=None, database=None)
def test_any_text_survives_as_a_segment(text):
    assert [unquote(part) for part in fill_path("a/{x}/b", {"x": text}).split("/")] == ["a", text, "b"]


@pytest.mark.parametrize("value", ["", None, ".", ".."])
def test_a_value_that_would_name_another_resource_fails_its_record(web, value):
    server = web(lambda request: {})
    with pytest.raises(BadRecord, match="cif is"):
        http.Client(server.url).delete("/customers/{cif}", cif=value)
    assert not server.requests


def test_wrong_calls_are_refused():
    client = http.Client(f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UsageError, match=r"has no \{page\}"):
        client.get("/customers", page=2)
    with pytest.raises(UsageError, match="needs a value for cif"):
        client.get("/customers/{cif}")
    with pytest.raises(UsageError, match="not an http"):
        http.Client("127.0.0.1/api")


def test_values_are_sent_exactly(web):
    server = web(lambda request: (201, b"OK"))
    payload = {"amount": Decimal("12345678901234567890.10"), "on": date(2026, 1, 2), "name": "Zoë"}
    assert http.Client(server.url).post("/tx", payload) == "OK"
    assert (
        server.requests[0].body.decode()
        == '{"amount":12345678901234567890.10,"on":"2026-01-02","name":"Zoë"}'
    )


def test_request_gives_status_headers_and_body(web):
    server = web(
        lambda request: (418, b"caf\xe9", {"Content-Type": "text/plain; charset=latin-1", "X-A": "b"})
    )
    response = http.Client(server.url).request("put", "/pot", body="tea", allow=[418])
    assert (response.status, response.headers["x-a"], response.text) == (418, "b", "café")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        *[(400, http.Rejected), (404, http.NotFound), (422, http.Rejected), (409, http.StatusError)],
        *[(401, Misconfigured), (403, Misconfigured), (405, Misconfigured)],
        *[(429, Unavailable), (500, http.ServerError), (502, http.ServerError), (503, Unavailable)],
    ],
)
def test_a_status_says_whose_fault_it_is(web, status, error):
    server = web(lambda request: (status, {"why": "because"}))
    with pytest.raises(error, match=f"answered {status}.*because") as raised:
        http.Client(server.url).get("/x")
    assert type(raised.value) is error


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_error_says_whether_it_may_be_an_outage_and_whether_the_request_may_have_arrived(web, method):
    server = web(lambda request: server.HANG_UP if request.path == "/drop" else (int(request.path[1:]), {}))

    def facts(url, path, **options):
        with pytest.raises((Unavailable, http.StatusError)) as raised:
            http.Client(url, **options).request(method, path)
        return getattr(raised.value, "maybe_outage", False), raised.value.maybe_sent

    assert [facts(server.url, path) for path in ("/drop", "/500", "/502", "/504")] == [(True, True)] * 4
    assert [facts(server.url, path) for path in ("/429", "/503", "/422")] == [(False, False)] * 3
    assert facts(server.url, "/500", fail_on=[500]) == (False, False)
    assert facts(f"http://127.0.0.1:{free_port()}", "/") == (False, False)


def test_a_slow_answer_times_out(web):
    release = threading.Event()
    server = web(lambda request: release.wait(30) and server.HANG_UP)
    with pytest.raises(Unavailable, match=r"no answer within 0\.1 s"):
        http.Client(server.url, timeout=0.1).get()
    release.set()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_caller(web, as_date):
    wait = formatdate(time.time() + 120, usegmt=True) if as_date else "120"
    server = web(lambda request: (429, {}, {"Retry-After": wait}))
    client = http.Client(server.url)
    for path in ("/a", "/b"):
        with in_step(), pytest.raises(Unavailable) as raised:
            client.get(path)
        assert 60 < raised.value.retry_after <= 120
    assert len(server.requests) == 1


def test_outside_a_step_the_client_waits_by_itself(web):
    times = []
    server = web(
        lambda _: times.append(time.monotonic()) or (len(times) > 1 or (429, {}, {"Retry-After": 0.2}))
    )
    assert http.Client(server.url).get() is True
    assert times[1] - times[0] >= 0.2


@pytest.mark.parametrize("status", [403, 500, 502, None])
def test_no_request_is_sent_but_those_that_were_asked_for(web, status):
    server = web(lambda r: {} if r.path == "/sms/1" else (status, {}) if status else server.HANG_UP)
    client = http.Client(server.url)
    client.get("/sms/{n}", n=1)
    for _ in range(5):
        with pytest.raises(http.StatusError) as raised:
            client.get("/sms/{n}", n=2)
        assert (raised.value.maybe_outage, raised.value.status) == (True, status)
    assert [each.path for each in server.requests] == ["/sms/1"] + ["/sms/2"] * 5


def test_a_403_is_the_jobs_fault_until_the_client_has_been_served(web):
    server = web(lambda request: (403, {}))
    with pytest.raises(Misconfigured, match="fail_on"):
        http.Client(server.url).get()
    with pytest.raises(http.Rejected) as raised:
        http.Client(server.url, fail_on=[403]).get()
    assert not raised.value.maybe_outage


def test_a_proxy_that_refuses_the_login_is_no_outage(monkeypatch):
    def refuse():
        with proxy.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=refuse, daemon=True).start()
        monkeypatch.setattr(transport, "is_local", lambda host: False)
        monkeypatch.setattr(transport, "proxy_bypass", lambda host: False)
        monkeypatch.setenv("https_proxy", f"http://ann:proxy-secret@127.0.0.1:{proxy.getsockname()[1]}")
        with pytest.raises(Misconfigured, match="407") as raised:
            http.Client(f"https://127.0.0.1:{free_port()}").get()
    assert "proxy-secret" not in str(raised.value)


def test_a_pydantic_model_is_sent_with_its_values_unchanged(web):
    class Line(pydantic.BaseModel):
        amount: Decimal

    class Order(pydantic.BaseModel):
        lines: list[Line]
        site: pydantic.HttpUrl
        tags: set[str]

    server = web(lambda request: {})
    order = Order(lines=[Line(amount="1.10")], site="https://shop.example/a", tags={"b", "a"})
    http.Client(server.url).post("/", order)
    sent = b'{"lines":[{"amount":1.10}],"site":"https://shop.example/a","tags":["a","b"]}'
    assert server.requests[0].body == sent


@pytest.mark.parametrize("nan", [float("nan"), Decimal("NaN"), pd.NaT, pd.NA], ids=repr)
@pytest.mark.parametrize("place", ["json", "form", "params", "headers", "path_params"])
def test_nan_is_not_sent_as_data(web, nan, place):
    server = web(lambda request: {})
    with pytest.raises(BadRecord, match=r"cell is .* give None"):
        http.Client(server.url).request(
            "POST", "/{cell}" * (place == "path_params"), **{place: {"cell": nan}}
        )
    assert not server.requests


@given(
    st.from_regex(r"-?(0|[1-9][0-9]{0,20})\.[0-9]{1,20}(e-?[0-9]{1,3})?", fullmatch=True),
    st.floats(-1e300, 1e300),
)
@settings(derandomize=True, deadline=None, database=None)
def test_a_fraction_in_an_answer_keeps_its_digits_and_is_a_float_where_that_does(text, number):
    got = decode_json(text.encode())
    digits = len(Decimal(text).as_tuple().digits)
    assert Decimal(text) in (Decimal(str(got)), *(Decimal(f"{got:.{n}e}") for n in range(digits)))
    assert repr(decode_json(json.dumps(number).encode())) == repr(number)


def test_an_amount_with_more_digits_than_a_float_has_is_read_exactly(web):
    server = web(lambda request: (200, b"[99999999999999.99, 1e999, 0.10, 0.10000000000000001]"))
    assert http.Client(server.url).get() == [Decimal("99999999999999.99"), Decimal("1e999"), 0.1, 0.1]


def test_each_write_of_a_step_has_its_own_repeatable_key(web):
    server = web(lambda request: {})
    client = http.Client(server.url)
    for _ in range(2):
        with in_step(Record(key="k")):
            client.post("/lines", 1), client.get("/lines"), client.post("/lines", 2)
    assert [each.headers["Idempotency-Key"] for each in server.requests] == ["k", None, "k-2"] * 2


def test_credentials_follow_a_redirect_only_within_the_origin(web):
    other = web(lambda request: "there")
    server = web(lambda request: (302, b"", {"Location": "/b" if request.path == "/a" else f"{other.url}/c"}))
    client = http.Client(server.url, auth=http.Bearer("t0ken!"), headers={"X-Key": "k"}, params={"sig": "s"})
    assert client.get("/a", headers={"Cookie": "c"}) == "there"
    assert (server.requests[1].headers["Authorization"], server.requests[1].query) == (
        "Bearer t0ken!",
        {"sig": "s"},
    )
    (request,) = other.requests
    assert not request.query and not any(
        name in request.headers for name in ("Authorization", "X-Key", "Cookie")
    )


def test_a_redirect_does_not_turn_a_write_into_a_read(web):
    server = web(lambda request: (301, b"", {"Location": "/tx/"}) if request.path == "/tx" else [])
    with pytest.raises(Misconfigured, match="redirected"):
        http.Client(server.url).post("/tx", {})


def test_tls_is_verified_and_never_given_up(web, certificates):
    plain = web(lambda request: 1)
    server = web(lambda r: (302, b"", {"Location": plain.url}) if r.path == "/out" else 2, tls=certificates)
    with pytest.raises(Misconfigured, match="ca_file="):
        http.Client(server.url).get()
    client = http.Client(server.url, ca_file=certificates.ca_file)
    assert client.get() == 2
    with pytest.raises(Misconfigured, match="not encrypted"):
        client.get("/out")


def test_a_password_in_the_url_signs_in_and_is_never_shown(web):
    server = web(lambda request: (401, {"got": request.headers["Authorization"]}))
    client = http.Client(server.url.replace("://", "://ann:p%40ssword@"))
    with pytest.raises(Misconfigured) as raised:
        client.get("/x", params={"signature": "hidden"})
    encoded = base64.b64encode(b"ann:p@ssword").decode()
    assert server.requests[0].headers["Authorization"] == f"Basic {encoded}"
    assert not any(secret in f"{raised.value} {client!r}" for secret in ("ssword", encoded, "hidden"))


def test_a_missing_token_is_noticed_at_the_first_call(web):
    client = http.Client(web(lambda request: {}).url, auth=http.Bearer(None))
    with pytest.raises(Misconfigured, match="token is empty"):
        client.get()


def test_threads_share_one_oauth_token_and_renew_it_once(web):
    issuer = web(lambda request: {"access_token": f"token-{len(issuer.requests)}", "expires_in": 3600})
    valid = ["Bearer token-1"]
    server = web(lambda request: (200 if request.headers["Authorization"] in valid else 401, {}))
    client = http.Client(server.url, auth=http.OAuth(issuer.url, "id", "oauth-secret", scope="read"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client.get, ["/"] * 16))
        valid[0] = "Bearer token-2"
        list(pool.map(client.get, ["/"] * 16))
    assert [each.body for each in issuer.requests] == [b"grant_type=client_credentials&scope=read"] * 2
    issuer.answer = lambda request: (400, {"error": "invalid_client"})
    valid.clear()
    with pytest.raises(Misconfigured, match="invalid_client"):
        client.get()


def test_connections_are_kept_for_as_many_threads_as_call(web):
    together = threading.Barrier(64, timeout=60)
    server = web(lambda request: together.wait())
    client = http.Client(server.url)
    with ThreadPoolExecutor(64) as pool:
        for _ in range(3):
            list(pool.map(client.get, ["/"] * 64))
    assert server.connections == 64


def test_the_cache_is_bounded_and_shares_no_values(web):
    server = web(lambda request: (404, {}) if request.path == "/0" else {"tags": []})
    client = http.Client(server.url, cache=2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: client.get("/1")["tags"].append("x"), range(20)))
    assert client.get("/1") == {"tags": []}
    for _ in range(2):
        with pytest.raises(http.NotFound):
            client.get("/0")
    client.get("/2"), client.get("/1"), client.put("/1", {}), client.get("/1")
    assert [each.path for each in server.requests] == ["/1", "/0", "/2", "/1", "/1", "/1"]


@pytest.mark.parametrize("compress", [False, True])
def test_an_answer_over_the_limit_is_refused(web, compress):
    def answer(request):
        body = b'"' + b"a" * int(request.path[1:]) + b'"'
        return (200, gzip.compress(body), {"Content-Encoding": "gzip"}) if compress else (200, body)

    client = http.Client(web(answer).url, max_response_bytes=1000)
    with pytest.raises(http.Rejected, match="limit of 1,000 bytes"):
        client.get("/999")
    assert len(client.get("/998")) == 998


def test_a_line_break_in_a_header_is_not_sent(web):
    server = web(lambda request: {})
    client = http.Client(server.url)
    with pytest.raises(BadRecord, match="line break"):
        client.get(headers={"X-Name": "a\r\nX-Admin: yes"})
    assert client.get() == {} and len(server.requests) == 1


def test_a_databases_document_is_sent_with_all_its_digits(web):
    server = web(lambda request: {})
    http.Client(server.url).post("/", {"rate": [ExactFloat("0.10000000000000000001")], "doc": JsonNull.NULL})
    assert server.requests[0].body == b'{"rate":[0.10000000000000000001],"doc":null}'


def test_a_nested_value_in_a_query_is_json_and_a_set_repeats_its_name(web):
    server = web(lambda request: {})
    http.Client(server.url).post("/", params={"filter": {"paid": True}}, form={"id": {7}})
    assert (server.requests[0].query, server.requests[0].body) == ({"filter": '{"paid":true}'}, b"id=7")
