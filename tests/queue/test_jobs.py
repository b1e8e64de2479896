import json

from hinny import Job
from hinny.connectors import queue
from tests.servers.broker import running_broker


def test_good_records_are_published_and_failed_ones_dead_lettered(broker, url):
    good, dead = broker.new_queue(), broker.new_queue()
    job = Job("publish", max_failed_records=-1)
    job.step(lambda n: {"n": n, "share": 1 / (n % 100)}, name="divide")
    job.aggregator(queue.publish(url, good))
    job.aggregator(queue.dead_letters(url, dead))
    result = job.run(range(1, 251))
    sent = broker.take(good)
    assert [json.loads(body)["n"] for _, body in sent] == [n for n in range(1, 251) if n % 100]
    ids = [record.vars["publish"] for record in result.records("successful")]
    assert [each.message_id for each, _ in sent] == ids
    assert len(set(ids)) == 248
    letters = [json.loads(body) for _, body in broker.take(dead)]
    assert [
        (each["record_number"], each["step"], each["error_type"], each["payload"]) for each in letters
    ] == [(n, "divide", "ZeroDivisionError", n) for n in (100, 200)]


def test_a_broker_that_is_killed_under_a_job_costs_no_record(broker, tmp_path):
    with running_broker(tmp_path / "rabbitmq") as own:
        job = Job("publish")
        for scheme in ("amqp", "stomp"):
            job.aggregator(queue.publish(own.url(scheme), scheme), name=scheme, size=10)

        def headers(payload):
            if payload == 25 and not killed:
                killed.append(own.stop())
                own.start()
            return {}

        killed = []
        job.aggregator(queue.publish(own.url(), "last", headers=headers), size=10)
        assert job.run(range(50)).ok
        assert killed
        for name in ("amqp", "stomp", "last"):
            assert {int(body) for _, body in own.take(name)} == set(range(50))
