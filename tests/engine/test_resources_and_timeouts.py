import asyncio
import gc
import itertools
import sys
import threading
import time
from datetime import timedelta

import pytest

from hinny import Job, Retry, Unavailable, UsageError, current_group
from hinny.model.call import current_call
from hinny.store.log import InstanceLog
from tests.engine.helpers import Target, counts, ended, fail_if, resume, retry


def error_types(result):
    return [record.errors[0].type for record in result.failures()]


def connections(job, *, closing_fails=False):
    """A resource whose first connection is dead."""
    numbers = itertools.count()

    @job.resource
    def connection():
        yield (number := next(numbers))
        if closing_fails and not number:
            raise OSError("it is already closed")

    return connection


def use(connection):
    if not connection:
        raise Unavailable("the connection was lost")


@pytest.mark.parametrize("options", [{}, {"timeout": 20}, {"concurrency": 1}])
def test_an_outage_fails_no_record_when_the_lost_connection_cannot_be_closed(options):
    job = Job("j", outage_wait=2)
    connections(job, closing_fails=True)
    job.step(lambda n, connection: use(connection), **options)
    result = ended(job, range(3))
    assert (result.status, counts(result)) == ("completed", (3, 0, 0))


@pytest.mark.parametrize("where", ["step", "step with record", "accept", "aggregator", "async step"])
def test_a_resource_that_is_called_for_is_opened_anew_after_an_outage(where):
    job = Job("j", outage_wait=1)
    connection = connections(job)

    async def later(n):
        use(connection())

    if where == "accept":
        job.step(lambda n: n, accept=lambda n: not use(connection()))
    elif where == "aggregator":
        job.aggregator(lambda rows: use(connection()), size=2)
    elif where == "step with record":
        job.step(lambda n, record: use(connection()))
    else:
        job.step(later if where == "async step" else lambda n: use(connection()))
    assert counts(ended(job, range(3))) == (3, 0, 0)


def test_an_async_resource_is_replaced_after_an_outage_and_closed_once_no_call_uses_it():
    job, numbers, closed = Job("j", outage_wait=1), itertools.count(), []

    @job.resource
    async def session():
        yield (number := next(numbers))
        closed.append(number)

    @job.step(concurrency=4)
    async def call(n, session):
        await asyncio.sleep(0.05 * n)
        assert session not in closed
        use(session)

    assert counts(ended(job, range(4))) == (4, 0, 0)
    assert closed == [0, 1]


def test_a_resource_that_fails_on_closing_after_on_complete_fails_it():
    job, broken = Job("j"), [True]

    @job.resource
    def report():
        yield []
        if broken:
            raise OSError("the report was not saved")

    job.on_complete(lambda result: report().append(result))
    result = ended(job, range(3))
    assert (result.status, result.open) == ("failed", True)
    assert "the report was not saved" in result.on_complete_error
    broken.clear()
    assert resume(job, result).status == "completed"


def test_a_resource_that_the_input_opened_is_closed_when_the_input_has_changed():
    job, rows, events = Job("j"), [1], []

    @job.resource
    def source():
        events.append("open")
        yield rows
        events.append("close")

    job.input(lambda: source())
    job.step(fail_if(bool))
    assert ended(job).status == "failed"
    rows.append(2)
    with pytest.raises(UsageError, match="has changed"):
        job.run()
    gc.collect()
    assert events == ["open", "close"] * 2


@pytest.mark.parametrize("writes", ["before", "after"])
@pytest.mark.parametrize("isolate", [False, True])
def test_an_aggregator_that_times_out_writes_no_row_twice_under_receipts(writes, isolate):
    job, target, calls, returned = Job("j", max_failed_records=-1), Target(), [], threading.Event()

    @job.aggregator(size=4, timeout=0.3, isolate=isolate)
    def store(rows):
        calls.append(current_group())
        pause = 0.5 if len(calls) == 1 else 0
        try:
            time.sleep(pause if writes == "after" else 0)
            target.write(rows, [])
            time.sleep(pause if writes == "before" else 0)
        finally:
            returned.set()

    result = ended(job, range(4))
    assert returned.wait(20)
    if writes == "before":
        assert error_types(result) == ["OutcomeUnknown"] * 4
    retry(job, result)
    assert target.rows == [0, 1, 2, 3]


def test_the_halves_of_a_group_that_timed_out_wait_for_it():
    job, events = Job("j"), []

    @job.aggregator(size=2, timeout=0.3, isolate=True, concurrency=4)
    def store(rows):
        time.sleep(0.6 if len(rows) == 2 else 0)
        events.append(rows)

    job.run(range(2))
    assert events == [[0, 1], [0], [1]]


def test_a_call_that_times_out_while_it_is_being_marked_has_an_unknown_outcome(monkeypatch):
    job, commit = Job("j", max_failed_records=-1), InstanceLog.commit

    def slow_in_a_step(file):
        time.sleep(0.5 if threading.current_thread().name == "hinny-worker" else 0)
        commit(file)

    monkeypatch.setattr(InstanceLog, "commit", slow_in_a_step)

    @job.step(timeout=0.2)
    def send(n):
        current_call.get().at_most_once()
        time.sleep(0.1)

    assert error_types(ended(job, [1])) == ["OutcomeUnknown"]


@pytest.mark.parametrize("options", [{}, {"concurrency": 2}])
def test_an_exit_in_a_task_that_an_async_step_started_interrupts_and_fails_no_record(options):
    job, leaving = Job("j", max_failed_records=-1), [True]

    async def leave():
        if leaving:
            sys.exit("no more")

    @job.step(**options)
    async def call(n):
        await asyncio.gather(leave())

    result = ended(job, range(300))
    assert (result.status, counts(result)) == ("interrupted", (0, 0, 300))
    assert "no more" in result.reason
    leaving.clear()
    assert counts(resume(job, result)) == (300, 0, 0)


@pytest.mark.parametrize("wait", ["0.2", timedelta(seconds=0.2), "Wed, 21 Oct 2026 07:28:00 GMT"])
@pytest.mark.parametrize("is_outage", [False, True])
def test_another_library_s_retry_after_need_not_be_a_number(wait, is_outage):
    class Throttled(Exception):
        retry_after = wait

    job, times = Job("j"), []
    options = {"unavailable_on": Throttled} if is_outage else {"retry": Retry(2, delay=0)}

    @job.step(**options)
    def call(n):
        times.append(time.monotonic())
        if len(times) == 1:
            raise Throttled

    assert counts(ended(job, [1])) == (1, 0, 0)
    assert "GMT" in str(wait) or times[1] - times[0] >= 0.2


def test_an_async_step_waits_out_its_retry_delay():
    job, called = Job("j", max_failed_records=-1), []

    @job.step(retry=Retry(attempts=2, delay=0.2))
    async def failing(_):
        called.append(time.monotonic())
        raise ValueError

    job.run([1])
    assert called[1] - called[0] >= 0.2


def test_async_calls_that_share_a_connection_have_their_transactions_in_turn():
    job, events = Job("j"), []

    class Connection:
        async def commit(self):
            events.append("commit")

        async def rollback(self):
            events.append("rollback")

    @job.resource
    async def connection():
        yield Connection()

    @job.step(concurrency=3)
    async def write(_, connection):
        events.append("write")
        await asyncio.sleep(0.01)

    job.run(range(3))
    assert events[:6] == ["write", "commit"] * 3
