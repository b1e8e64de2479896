import threading

import pytest

from hinny.connectors import queue
from hinny.model.errors import Misconfigured
from tests.servers import free_port, wait_until


def receive(consumer, count):
    messages = []
    wait_until(lambda: messages.extend(consumer.receive(0.2)) or len(messages) >= count, "messages", 30)
    return messages


def bodies(messages):
    return [message.text for message in messages]


def test_messages_come_in_batches_and_only_those_acknowledged_are_gone(broker, url, name):
    broker.put(name, *"abcde")
    with queue.Consumer(url, name, batch_size=3) as consumer:
        first = receive(consumer, 3)
        assert (bodies(first), consumer.receive(0.1)) == (["a", "b", "c"], [])
        assert consumer.ack([first[0], first[2]])
        assert consumer.ack([first[0]])
        assert bodies(receive(consumer, 2)) == ["d", "e"]
    wait_until(lambda: broker.waiting(name) == 3)
    assert [body for _, body in broker.take(name)] == [b"b", b"d", b"e"]


def test_a_message_has_its_senders_id_or_none(broker, url, name):
    broker.put(name, '{"a": 1}', message_id="m1", headers={"shop": "7"}, content_type="application/json")
    broker.put(name, b"\xff\0")
    with queue.Consumer(url, name) as consumer:
        named, bare = receive(consumer, 2)
    assert (named.id, named.headers, named.json()) == ("m1", {"shop": "7"}, {"a": 1})
    assert (named.content_type, bare.id, bare.body) == ("application/json", None, b"\xff\0")


def test_a_message_can_be_given_back_or_refused(broker, url, name):
    broker.put(name, "a")
    with queue.Consumer(url, name) as consumer:
        assert consumer.requeue(receive(consumer, 1))
        again = receive(consumer, 1)
        assert again[0].redelivered
        assert consumer.reject(again)
        assert consumer.receive(0.1) == []
    assert broker.waiting(name) == 0


@pytest.mark.parametrize("tls", [False, True])
def test_after_a_lost_connection_the_messages_come_again(
    broker, broker_relay, scheme, name, certificates, tls
):
    relay = broker_relay(scheme + "s" * tls)
    broker.put(name, "a", message_id="m1")
    with queue.Consumer(
        queue.Broker(relay.url, ca_file=certificates.ca_file if tls else None), name
    ) as consumer:
        before = receive(consumer, 1)
        relay.is_down = True
        relay.cut()
        wait_until(lambda: consumer.outage, "the outage to be seen", 10)
        assert consumer.receive(0.3) == []
        relay.is_down = False
        after = receive(consumer, 1)
        assert (after[0].id, after[0].redelivered) == ("m1", True)
        assert not consumer.ack(before)
        assert consumer.ack(after)
    assert broker.waiting(name) == 0


def test_a_queue_that_is_deleted_and_made_again_is_still_read(broker, url, name):
    broker.put(name, "a")
    with queue.Consumer(url, name) as consumer:
        consumer.ack(receive(consumer, 1))
        with broker.channel() as channel:
            channel.queue_delete(name)
            channel.queue_declare(name, durable=True)
        broker.put(name, "b")
        assert bodies(receive(consumer, 1)) == ["b"]


def test_stop_ends_a_wait_and_leaves_the_batch_in_hand_to_be_acknowledged(broker, url, name):
    broker.put(name, "a")
    with queue.Consumer(url, name) as consumer:
        batch = receive(consumer, 1)
        threading.Timer(0.1, consumer.stop).start()
        assert consumer.receive("1h") == []
        assert consumer.ack(batch)
    assert broker.waiting(name) == 0


def test_a_consumer_can_be_closed_while_its_broker_is_down(scheme):
    with queue.Consumer(f"{scheme}://127.0.0.1:{free_port()}", "a") as consumer:
        assert consumer.receive(0.1) == []
        wait_until(lambda: consumer.outage)
    wait_until(lambda: not any(thread.name == "queue a" for thread in threading.enumerate()))


def test_a_refused_password_is_raised_each_time(url, name):
    with queue.Consumer(queue.Broker(url, password="a-wrong-password"), name) as consumer:
        for _ in range(2):
            with pytest.raises(Misconfigured):
                consumer.receive(20)
