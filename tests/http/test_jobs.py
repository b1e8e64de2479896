import threading
import time

import pytest

from hinny import Job, JobFailed, Retry
from hinny.connectors import http
from hinny.connectors.idempotency import next_key


def test_a_429_is_waited_out_and_a_404_fails_its_record_at_once(web):
    times = []

    def answer(request):
        if request.path == "/customers/..%2Fadmin%3Fx":
            return 404, {}
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": 1}) if len(times) == 1 else {"name": "Found"}

    service, job = web(answer), Job("lookups", max_failed_records=-1)
    client = http.Client(service.url)
    job.step(lambda cif: client.get("/customers/{cif}", cif=cif), retry=Retry(attempts=5))
    result = job.run(["1", "../admin?x", "3"])
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [(2, "NotFound")]
    assert len(service.requests) == 4
    assert times[1] - times[0] >= 1


def test_each_write_of_a_record_has_its_own_key_and_keeps_it_through_an_outage(web):
    service = web(lambda request: (503, {}) if len(service.requests) == 2 else {})
    client, job = http.Client(service.url), Job("writes")

    @job.step
    def pay(order):
        client.post("/payments", order)
        client.post("/receipts", order)

    assert job.run([{"id": 1}, {"id": 2}]).ok
    keys = {(each.path, each.json["id"], each.headers["Idempotency-Key"]) for each in service.requests}
    assert (len(service.requests), len(keys), len({key for *_, key in keys})) == (6, 4, 4)


def test_a_refused_token_interrupts_the_instance_and_fails_no_record(web, home):
    client = http.Client(
        web(lambda request: (401, b"bad a-secret-token")).url, auth=http.Bearer("a-secret-token")
    )
    job = Job("lookups")
    job.step(lambda n: client.get("/things/{n}", n=n))
    with pytest.raises(JobFailed, match="401") as error:
        job.run(range(5))
    assert (error.value.result.status, error.value.result.pending_records) == ("interrupted", 5)
    assert not any(b"a-secret-token" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_an_at_most_once_step_sends_each_request_once_even_a_get(web):
    service = web(
        lambda r: (500, {}) if r.path == "/sms/1" else service.HANG_UP if r.path == "/sms/3" else {}
    )
    client, job = http.Client(service.url), Job("texts", max_failed_records=-1)
    job.step(lambda n: client.get("/sms/{n}", n=n), at_most_once=True)
    assert [each.payload for each in job.run(range(5)).failures()] == [1, 3]
    assert sorted(each.path for each in service.requests) == [f"/sms/{n}" for n in range(5)]


def test_an_at_most_once_step_does_not_repeat_its_write_when_a_later_call_meets_an_outage(web):
    service = web(lambda request: (503, {}) if len(service.requests) in (2, 3) else {})
    client, job = http.Client(service.url), Job("payments", max_failed_records=-1)

    @job.step(at_most_once=True, concurrency=1)
    def pay(n):
        client.put("/payments/{n}", {}, n=n)
        client.get("/balance")

    assert [(each.payload, each.errors[0].type) for each in job.run([1, 2]).failures()] == [
        (1, "OutcomeUnknown")
    ]
    assert [each.path[-1] for each in service.requests] == ["1", "e", "2", "2", "e"]


def test_pages_flow_into_a_bulk_endpoint_that_refuses_one_record_and_has_an_outage(web):
    stored, outages = [], [(503, {})]

    def answer(request):
        if request.method == "GET":
            return [{"n": n} for n in range(int(request.query["offset"]), 25)][:10]
        if {"n": 13} in request.json:
            return 422, {"error": "unlucky"}
        if len(stored) > 10 and outages:
            return outages.pop()
        stored.extend(each["n"] for each in request.json)
        return {}

    client, job = http.Client(web(answer).url), Job("copy", max_failed_records=-1)
    job.aggregator(http.write(client, "/things"), size=10)
    result = job.run(http.read(client, "/things", paging=http.Offset()))
    assert [each.payload for each in result.failures()] == [{"n": 13}]
    assert (stored, outages) == ([n for n in range(25) if n != 13], [])


def test_a_slow_records_second_write_has_its_own_key_however_many_records_pass_it(web):
    service, job, passed = web(lambda request: {}), Job("writes"), threading.Event()
    client = http.Client(service.url)

    @job.step(concurrency=2)
    def pay(number):
        if number == 0:
            client.post("/payments", {})
            assert passed.wait(30)
            client.post("/receipts", {})
        elif next_key() and number == 4999:
            passed.set()

    assert job.run(range(5000)).ok
    assert len({each.headers["Idempotency-Key"] for each in service.requests}) == 2


def test_an_at_most_once_write_is_not_repeated_when_the_page_that_it_leads_to_is_down(web):
    def answer(request):
        if request.method == "POST":
            return 303, b"", {"Location": "/payments/1"}
        return (503, {}) if len(service.requests) == 2 else {}

    service, job = web(answer), Job("writes", max_failed_records=-1)
    client = http.Client(service.url)
    job.step(lambda order: client.post("/payments", order), at_most_once=True)
    job.run([{"id": 1}])
    assert [each.method for each in service.requests].count("POST") == 1
