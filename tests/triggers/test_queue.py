from contextlib import suppress

import pytest

from hinny import Job
from hinny.connectors import files, queue
from hinny.engine import Settings
from hinny.model.errors import Unavailable, UsageError
from hinny.triggers import QueueTrigger, Subscription
from hinny.triggers import queue as queue_trigger
from tests.servers import wait_until
from tests.triggers.serving import (
    Clock,
    problems,
    results,
    serving,
    state,
    statuses,
    step,
    trigger_of,
    write_job,
)


def listening(url, name, **options):
    job, seen = Job("orders", max_failed_records=-1), []
    job.step(seen.append, name="keep")
    job.listen(url, name, **options)
    return job, seen


def flow_on(url, name, fire):
    """A trigger as a Mule flow has it, whose firing may raise."""
    trigger = QueueTrigger("flow", Subscription(url=url, queue=name), fire, Settings())
    trigger.clock = Clock()
    return trigger


def drain(trigger, until):
    try:
        wait_until(lambda: step(trigger) or until())
    finally:
        trigger.close()


@pytest.mark.parametrize("scheme", ["amqp", "stomp"])
def test_each_message_is_an_instance_and_one_that_cannot_be_read_is_a_failed_record(broker, scheme):
    job, seen = listening(broker.url(scheme), name := broker.new_queue())
    broker.put(name, b'[{"n": 1}, {"n": 2}]', b"not json", b'{"n": 3}', b'{"n": 3}')
    broker.put(name, b"n\n4\n", content_type="text/csv")
    drain(trigger_of(job, Clock()), lambda: len(seen) == 5)
    assert seen == [{"n": 1}, {"n": 2}, {"n": 3}, {"n": 3}, {"n": "4"}]
    assert [each.payload for each in results()[1].failures()] == ["not json"]
    assert len(results()) == 5 and broker.waiting(name) == 0


def test_a_message_whose_records_are_not_stored_stays_with_the_broker(broker, tmp_path):
    job, _ = listening(broker.url(), name := broker.new_queue())
    job.aggregator(files.write(tmp_path / "overwritten.csv"))
    broker.put(name, b'{"n": 1}')
    with pytest.raises(ValueError, match="if_exists"):
        drain(trigger_of(job, Clock()), lambda: False)
    wait_until(lambda: broker.waiting(name) == 1)


QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 2}


def fail(trigger, times):
    def raises():
        with suppress(UsageError):
            trigger.step()
            return False
        return True

    for _ in range(times):
        wait_until(raises, seconds=20)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("scheme", ["amqp", "stomp"])
def test_a_queue_with_a_delivery_limit_loses_nothing_while_the_job_cannot_load(
    broker, tmp_path, scheme, batch
):
    name = broker.new_queue(**QUORUM)
    place = broker.url(scheme), name if scheme == "amqp" else f"/amq/queue/{name}"
    broker.put(name, *(b"[%d]" % n for n in range(7)))
    broken, _ = listening(*place, batch=batch)
    broken.aggregator(files.write(tmp_path / "overwritten.csv"))
    for restarts in range(5):
        fail(trigger := trigger_of(broken, Clock()), times=4)
        trigger.close()
        if not restarts:
            wait_until(lambda: broker.waiting(name) == 7, seconds=20)
    mended, seen = listening(*place, batch=batch)
    drain(trigger_of(mended, Clock()), lambda: len(seen) == 7)
    assert seen == list(range(7)) and broker.waiting(name) == 0


def test_a_message_in_hand_whose_connection_was_lost_is_loaded_once(broker, broker_relay):
    def fire(firing):
        if not fired:
            fired.append(relay.cut())
            raise Unavailable("Not now.")
        fired.extend(each.text for each in firing.data)

    relay, name, fired = broker_relay("amqp"), broker.new_queue(), []
    broker.put(name, "a", "b")
    trigger = flow_on(relay.url, name, fire)
    with pytest.raises(Unavailable):
        wait_until(lambda: trigger.step() and False)
    wait_until(lambda: not trigger._consumer.holds(trigger._in_hand))
    drain(trigger, lambda: "b" in fired)
    assert fired == [None, "a", "b"]


def test_a_trigger_without_room_does_not_sit_on_messages(broker, monkeypatch):
    job, seen = listening(broker.url(), name := broker.new_queue())
    broker.put(name, b"[1]", b"[2]")
    trigger = trigger_of(job, Clock())
    wait_until(lambda: step(trigger) or seen)
    wait_until(lambda: broker.waiting(name) == 0)
    monkeypatch.setattr(queue_trigger, "_LONGEST_HOLD", 0)
    trigger.most_underway = 0
    drain(trigger, lambda: broker.waiting(name) == 1)


@pytest.mark.parametrize("scheme", ["amqp", "stomp"])
def test_a_message_on_which_the_flow_raises_is_parked_and_the_next_ones_run(broker, scheme, caplog):
    def fire(firing):
        seen.append(int(firing.data[0].text))

    name, seen = broker.new_queue(), []
    broker.put(name, "1")
    broker.put(name, b"t\0o", message_id="m2", headers={"shop": "7"}, correlation_id="c", expiration="60000")
    broker.put(name, "3")
    trigger = flow_on(broker.url(scheme), name, fire)
    drain(trigger, lambda: len(seen) == 2)
    ((parked, body),) = broker.take(f"{name}.parked")
    assert (seen, broker.waiting(name), body) == ([1, 3], 0, b"t\0o")
    assert (parked.message_id, parked.correlation_id, parked.expiration) == ("m2", "c", None)
    assert parked.headers["shop"] == "7" and "invalid literal" in parked.headers["hinny_error"]
    assert f"{name}.parked" in caplog.text
    [(kind, words)] = problems("flow")
    assert kind == "parked" and f"{name}.parked" in words and "invalid literal" in words


def test_messages_stored_for_a_trigger_that_is_gone_need_attention_until_it_is_back(broker, tmp_path):
    def serve(declarations, until):
        write_job(tmp_path, f'job = Job("orders")\n{declarations}')
        with serving(tmp_path, "job.py") as server:
            server.until(until)
            server.stop()

    listen = f"job.listen({broker.url()!r}, queue={(name := broker.new_queue(**QUORUM))!r})"
    broker.put(name, b"[1]")
    broken = f'{listen}\njob.aggregator(files.write("overwritten.csv"))'
    serve(broken, "if_exists")
    serve(broken, lambda: any(key.startswith("messages ") for key in state("orders")))
    serve('job.watch(".", done=".none")', "Started.")
    [(kind, words)] = problems("orders")
    assert kind == "stranded" and name in words and broker.waiting(name) == 0
    serve(listen, lambda: statuses() == ["completed"] and not problems("orders"))


def test_messages_that_come_again_in_another_batch_are_not_loaded_again(broker, monkeypatch):
    job, seen = listening(broker.url(), name := broker.new_queue(), batch=50)
    for n in (1, 2):
        broker.put(name, b"[%d]" % n, message_id=f"m{n}")
    with monkeypatch.context() as patch:
        patch.setattr(queue.Consumer, "ack", lambda *_: False)
        drain(trigger_of(job, Clock()), lambda: len(seen) == 2)
    broker.put(name, b"[3]", b"[3]", b"[4]", message_id="one id for all")
    broker.put(name, b"[5]", b"[5]")
    drain(trigger_of(job, Clock()), lambda: seen.count(5) == 2)
    assert seen == [1, 2, 3, 4, 5, 5] and broker.waiting(name) == 0


@pytest.mark.parametrize("dies_in", ["engine.lifecycle.blocks.encode_input", "connectors.queue.Consumer.ack"])
def test_a_crash_on_either_side_of_storing_neither_loses_nor_repeats_a_message(broker, tmp_path, dies_in):
    broker.put(name := broker.new_queue(), b"[1, 2, 3]", message_id="m1")
    write_job(
        tmp_path,
        f"""
        import hinny.connectors.queue
        if os.environ.get("DIE"):
            hinny.{dies_in} = lambda *_: os.kill(os.getpid(), 9)
        job = Job("orders")
        job.listen({broker.url()!r}, queue={name!r})
        """,
    )
    with serving(tmp_path, "job.py", DIE="1") as server:
        assert server.process.wait(90) == -9
    wait_until(lambda: broker.waiting(name) == 1)
    with serving(tmp_path, "job.py") as server:
        server.until("had been loaded before" if "ack" in dies_in else "Ended as completed")
        server.until(lambda: set(statuses()) <= {"completed", "cancelled"})
        server.stop()
    assert sum(each.successful_records for each in results()) == 3 and broker.waiting(name) == 0
    assert broker.password not in server.log


@pytest.mark.parametrize("is_quorum", [False, True])
@pytest.mark.parametrize("dies", ["before loading", "after loading", "before the ack", "after the ack"])
def test_a_crash_neither_loses_nor_repeats_messages_that_have_no_id_and_one_body(
    broker, monkeypatch, dies, is_quorum
):
    def die(*arguments):
        if dies.startswith("after"):
            original(*arguments)
        if dies == "after the ack":
            wait_until(lambda: arguments[0]._inbox)
        raise SystemExit

    name = broker.new_queue(**{"x-queue-type": "quorum"} if is_quorum else {})
    job, seen = listening(broker.url(), name)
    broker.put(name, b"[1]", b"[1]", b"[2]")
    owner, method = (queue.Consumer, "ack") if "ack" in dies else (QueueTrigger, "_take")
    original = getattr(owner, method)
    with monkeypatch.context() as broken, pytest.raises(SystemExit):
        broken.setattr(owner, method, die)
        drain(trigger_of(job, Clock()), lambda: False)
    drain(trigger_of(job, Clock()), lambda: 2 in seen)
    # Around the acknowledgement, what comes back may be the first message or the second.
    expected = {"before the ack": ([1, 1, 2], ["parked"]), "after the ack": ([1, 2], ["parked"])}
    assert (sorted(seen), [kind for kind, _ in problems("orders")]) == expected.get(dies, ([1, 1, 2], []))
    assert "ack" not in dies or broker.waiting(f"{name}.parked") == 1
    assert not [key for key in state("orders") if key.startswith("unacknowledged")]


def test_a_message_without_an_id_whose_connection_is_lost_while_it_loads_is_loaded_once(broker, broker_relay):
    def cut_once(firing):
        fire(firing)
        if not fired:
            fired.append(relay.cut())
            wait_until(lambda: not trigger._consumer.holds(firing.data))

    relay, name, fired = broker_relay("amqp"), broker.new_queue(), []
    job, seen = listening(relay.url, name)
    broker.put(name, b"[1]", b"[2]")
    trigger = trigger_of(job, Clock())
    fire, trigger._fire = trigger._fire, cut_once
    drain(trigger, lambda: 2 in seen)
    assert (seen, problems("orders")) == ([1, 2], [])
