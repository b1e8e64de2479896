"""STOMP against a JMS broker, which treats a NACK and a message's id in other ways than RabbitMQ."""

import subprocess
import uuid
from pathlib import Path

import pytest

from hinny import Job
from hinny.connectors import queue
from tests.queue.test_consumer import bodies, receive
from tests.servers import free_port, missing, wait_for_port
from tests.triggers.test_queue import drain, flow_on

LIBRARIES = Path("/usr/share/activemq/lib")


@pytest.fixture(scope="module")
def activemq(tmp_path_factory):
    if not LIBRARIES.is_dir():
        missing("activemq")
    port, folder = free_port(), tmp_path_factory.mktemp("activemq")
    command = [
        *("java", "-cp", f"{LIBRARIES}/*:{LIBRARIES}/optional/*"),
        *("org.apache.activemq.console.command.ShellCommand", "start"),
        f"broker:(stomp://127.0.0.1:{port})?useJmx=false&persistent=false",
    ]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as java,
    ):
        try:
            wait_for_port(port)
            yield f"stomp://127.0.0.1:{port}"
        finally:
            java.kill()


@pytest.fixture
def name():
    return f"queue.{uuid.uuid4().hex}"


def test_what_a_job_publishes_arrives_whole_and_in_order(activemq, name):
    job = Job("publish")
    job.aggregator(queue.publish(activemq, name, headers={"note": "a:b\nü"}))
    result = job.run([{"n": 1}, "zwölf", b"\0\xff"])
    with queue.Consumer(activemq, name) as consumer:
        messages = receive(consumer, 3)
    assert [each.body for each in messages] == [b'{"n":1}', "zwölf".encode(), b"\0\xff"]
    assert [each.id for each in messages] == [each.vars["publish"] for each in result.records()]
    assert messages[0].headers["note"] == "a:b\nü"


def test_only_what_is_acknowledged_or_rejected_is_gone(activemq, name):
    for text in "abcd":
        queue.Broker(activemq).send(name, text)
    with queue.Consumer(activemq, name, batch_size=3) as consumer:
        a, b, c = receive(consumer, 3)
        assert consumer.ack([a])
        assert consumer.reject([c])
        assert bodies(receive(consumer, 1)) == ["d"]
        assert consumer.requeue([b])
        assert bodies(receive(consumer, 2)) == ["b", "d"]
    with queue.Consumer(activemq, name) as consumer:
        again = receive(consumer, 2)
        assert (bodies(again), again[0].id, again[0].redelivered) == (["b", "d"], b.id, True)


def test_a_message_on_which_the_flow_raises_is_parked(activemq, name):
    for text in ("1", "two", "3"):
        queue.Broker(activemq).send(name, text, headers={"expires": 2**42})
    seen = []
    trigger = flow_on(activemq, name, lambda firing: seen.append(int(firing.data[0].text)))
    drain(trigger, lambda: seen == [1, 3])
    with queue.Consumer(activemq, f"{name}.parked") as consumer:
        (parked,) = receive(consumer, 1)
    assert (parked.text, parked.headers["expires"]) == ("two", "0")
