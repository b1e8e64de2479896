import json
import uuid
from decimal import Decimal

import pydantic
import pytest

from hinny.connectors import queue
from hinny.model.errors import BadRecord, Misconfigured, Unavailable, UsageError
from hinny.model.record import Record, StepError
from hinny.model.sink import SinkContext
from tests.http.calls import in_step
from tests.servers import free_port


def write(sink, payloads, **record):
    sink = sink.open(SinkContext(job="nightly", instance_id="i1"))
    try:
        return sink.write(payloads, [Record(number=n, key=f"k{n}", **record) for n in range(len(payloads))])
    finally:
        sink.commit()


def test_each_record_is_one_persistent_message_and_a_bad_one_fails_alone(broker, url, name):
    payloads = [{"amount": Decimal("1.10")}, "zwölf", object(), b"\0\xff\0", "", "x" * 101]
    answers = write(queue.publish(queue.Broker(url, max_message_bytes=100), name), payloads)
    assert [each if isinstance(each, str) else type(each) for each in answers] == [
        *("k0", "k1", BadRecord, "k3", "k4", BadRecord)
    ]
    assert [(each.message_id, each.delivery_mode, body) for each, body in broker.take(name)] == [
        ("k0", 2, b'{"amount":1.10}'),
        ("k1", 2, "zwölf".encode()),
        ("k3", 2, b"\0\xff\0"),
        ("k4", 2, b""),
    ]


def test_a_header_value_stays_one_value(broker, url, name):
    awkward = "a:b\\n\ndestination:/queue/other\r\n\nü"
    write(queue.publish(url, name, headers=lambda payload: {"note": payload}), [awkward])
    with queue.Consumer(url, name) as consumer:
        (message,) = consumer.receive(10)
    assert (message.headers, message.text, message.id) == ({"note": awkward}, awkward, "k0")


def test_a_queue_that_is_not_there_yet_is_made(broker, url):
    name = f"new-{uuid.uuid4().hex}"
    queue.Broker(url).send(name, [1])
    assert [body for _, body in broker.take(name)] == [b"[1]"]


def test_a_step_that_runs_again_sends_the_same_ids(url, name):
    client = queue.Broker(url)
    for _ in range(2):
        with in_step(Record(key="k")):
            assert [client.send(name, "a"), client.send(name, "b")] == ["k", "k-2"]
    client.close()


def test_a_dead_letter_tells_what_failed_whatever_the_payload(broker, url, name):
    errors = [StepError("validate", "ValueError", "no amount", 86400.0)]
    write(queue.dead_letters(url, name), [{"id": 1}, {"amount": float("nan")}], errors=errors)
    first, second = (json.loads(body) for _, body in broker.take(name))
    assert first == {
        "job": "nightly",
        "instance_id": "i1",
        "record_number": 0,
        "source": None,
        "step": "validate",
        "error_type": "ValueError",
        "error": "no amount",
        "failed_at": "1970-01-02T00:00:00+00:00",
        "payload": {"id": 1},
    }
    assert (second["payload"], second["payload_is_excerpt"]) == ("{'amount': nan}", True)


def test_a_message_that_no_queue_would_keep_is_an_error(broker, name):
    client = queue.Broker(broker.url())
    with pytest.raises(Misconfigured, match="Bind a queue"):
        client.send(name, "lost", exchange="amq.direct")
    with pytest.raises(Misconfigured, match="no exchange"):
        client.send(name, "lost", exchange="nowhere")
    with broker.channel() as channel:
        channel.queue_bind(name, "amq.direct")
    client.send(name, "kept", exchange="amq.direct")
    assert broker.waiting(name) == 1


def test_a_full_queue_is_an_outage(broker, scheme):
    name = broker.new_queue(**{"x-max-length": 1, "x-overflow": "reject-publish"})
    client = queue.Broker(broker.url(scheme), timeout=2)
    destination = name if scheme == "amqp" else f"/amq/queue/{name}"
    client.send(destination, "first")
    with pytest.raises(Unavailable):
        client.send(destination, "second")


def test_a_refused_password_is_no_outage_and_is_not_shown(url, name):
    client = queue.Broker(url, password="a-wrong-password")
    with pytest.raises(Misconfigured, match=r"(?i)refused") as error:
        client.send(name, "a")
    assert "a-wrong-password" not in f"{error.value} {client!r} {client.address!r}"


def test_a_broker_that_is_down_is_an_outage_in_which_nothing_was_sent(scheme):
    with pytest.raises(Unavailable, match="refused") as outage:
        queue.Broker(f"{scheme}://127.0.0.1:{free_port()}").send("a", "b")
    assert not outage.value.maybe_sent


def test_certificates_are_verified(broker, scheme, name, certificates):
    with pytest.raises(Misconfigured, match="not trusted"):
        queue.Broker(broker.url(f"{scheme}s")).send(name, "a")
    queue.Broker(broker.url(f"{scheme}s"), ca_file=certificates.ca_file).send(name, "b")
    assert [body for _, body in broker.take(name)] == [b"b"]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: queue.Broker("tcp://127.0.0.1:61616"),
        lambda: queue.Broker("amqp://user:pass/word@127.0.0.1"),
        lambda: queue.Broker("amqp://127.0.0.1?heartbeat=1"),
        lambda: queue.Broker(None),
        lambda: queue.Broker("amqp://127.0.0.1", ca_file="ca.pem"),
        lambda: queue.publish("stomp://127.0.0.1", "a\nb"),
        lambda: queue.publish("stomp://127.0.0.1", "a", exchange="b"),
        lambda: queue.publish("stomp://127.0.0.1", "a", headers={"destination": "b"}),
        lambda: queue.Consumer("amqp://127.0.0.1", "a", batch_size=0),
    ],
)
def test_a_wrong_definition_is_refused(wrong):
    with pytest.raises(UsageError):
        wrong()


def test_stomp_says_how_to_name_a_queue_that_has_settings_of_its_own(broker):
    name = broker.new_queue(**{"x-max-length": 5})
    with pytest.raises(Misconfigured, match="/amq/queue/NAME"):
        queue.Broker(broker.url("stomp")).send(name, "a")


def test_a_message_is_sent_up_to_the_limit_and_fails_past_it(broker, url, name):
    answers = write(queue.publish(url, name), ["x" * 16 * 2**20, "x" * (16 * 2**20 + 1)])
    assert "the limit is 16,777,216" in str(answers[1])
    assert [len(body) for _, body in broker.take(name)] == [16 * 2**20]


def test_a_pydantic_model_is_sent_and_nan_is_not(broker, url, name):
    class Order(pydantic.BaseModel):
        amount: float

    assert isinstance(write(queue.publish(url, name), [Order(amount=1.5), Order(amount="nan")])[1], BadRecord)
    (refused,) = write(queue.publish(url, name, headers=lambda text: {"n": float(text)}), ["nan"])
    assert "n is nan" in str(refused)
    assert [body for _, body in broker.take(name)] == [b'{"amount":1.5}']


@pytest.mark.parametrize("settings", [None, {}, {"x-queue-type": "quorum"}])
def test_stomp_loses_no_message_for_a_queue_that_is_named_as_existing(broker, settings):
    name = f"new-{uuid.uuid4().hex}" if settings is None else broker.new_queue(**settings)
    write(queue.publish(broker.url("stomp"), f"/amq/queue/{name}"), ["a", "b", "c"])
    assert [body for _, body in broker.take(name)] == [b"a", b"b", b"c"]


def test_a_message_that_the_broker_declines_may_be_its_records_fault(broker, name):
    with pytest.raises(Unavailable, match="expiration") as raised:
        queue.Broker(broker.url("stomp")).send(name, "a", headers={"expiration": "soon"})
    assert raised.value.maybe_outage
