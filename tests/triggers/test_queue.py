import pytest

from hinny import Job
from hinny.connectors import files, queue
from tests.servers import wait_until
from tests.triggers.serving import Clock, results, serving, statuses, step, trigger_of, write_job


def listening(url, name, **options):
    job, seen = Job("orders", max_failed_records=-1), []
    job.step(seen.append, name="keep")
    job.listen(url, name, **options)
    return job, seen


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


@pytest.mark.parametrize("dies_in", ["engine.loading.encode_input", "connectors.queue.Consumer.ack"])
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
