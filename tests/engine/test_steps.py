import asyncio
import logging
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from hinny import BadRecord, Job, JobFailed, Misconfigured, Retry, Skip, Stop, Unavailable
from hinny.connectors import files
from tests.engine.helpers import Gauge, counts, ended, fail_if, history, resume, retry, story

AT_ONCE = Retry(attempts=3, delay=0)


@dataclass
class Money:
    amount: Decimal


def test_each_policy_lets_in_its_own_records():
    job = Job("j", max_failed_records=-1)
    failed, plain, everything = [], [], []
    job.step(fail_if(lambda n: True), name="a", accept=lambda n: n < 3)
    job.step(failed.append, name="b", accept_policy="only_failures")
    job.step(plain.append, name="c")
    job.step(everything.append, name="d", accept_policy="all")
    result = ended(job, [1, 2, 3, 4, 5])
    assert (failed, plain, everything) == ([1, 2], [3, 4, 5], [1, 2, 3, 4, 5])
    assert counts(result) == (3, 2, 0)
    assert (result.status, result.ok) == ("completed_with_failures", False)
    step = result.steps["a"]
    assert (step.received, step.successful, step.failed, step.filtered) == (5, 0, 2, 3)
    assert story(result, 1) == [("a", "failed"), ("b", "successful"), ("c", "skipped"), ("d", "successful")]


def test_a_returned_value_is_the_payload_and_none_keeps_changes_in_place():
    job = Job("j")
    job.step(lambda n: {"n": n})
    job.step(lambda row: row.update(twice=row["n"] * 2))
    assert [record.payload for record in job.run([1, 2]).records()] == [
        {"n": 1, "twice": 2},
        {"n": 2, "twice": 4},
    ]


def test_a_filter_and_skip_end_a_record_as_successful():
    job, seen = Job("j"), []
    job.filter(lambda n: n != 1)

    @job.step
    def skip(n):
        if n == 2:
            raise Skip("known")

    job.step(seen.append, accept_policy="all")
    result = job.run([1, 2, 3])
    assert (seen, result.successful_records, result.filtered_records) == ([3], 3, 2)
    assert [record.number for record in result.records("filtered")] == [1, 2]
    assert history(result, 2).visits[-1].note == "known"


def test_an_error_in_accept_fails_only_that_record():
    job = Job("j", max_failed_records=-1)
    job.step(print, accept=lambda n: 1 / n > 5)
    [record] = ended(job, [1, 0, 2]).failures()
    assert (record.number, record.errors[0].type) == (2, "ZeroDivisionError")


@pytest.mark.parametrize("options", [{}, {"concurrency": 3}, {"timeout": 30}])
def test_retries_and_failure_steps_see_the_values_that_entered_the_step(options, tmp_path):
    job, seen, broken = Job("j", max_failed_records=-1), [], {2, 5, 7}

    @job.step
    def prepare(n, record):
        record.vars["tags"].append(n)
        return {"n": n, "money": {"amount": 10}}

    @job.step(retry=AT_ONCE, **options)
    def multiply(row, record):
        seen.append((row["money"]["amount"], len(record.vars["tags"])))
        row["money"]["amount"] *= 100
        record.vars["tags"].append("multiplied")
        if row["n"] in broken:
            raise ValueError

    @job.step(accept_policy="only_failures")
    def dead_letter(row, record):
        seen.append((row["money"]["amount"], len(record.vars["tags"])))
        row["money"] = None

    job.aggregator(files.write(tmp_path / "out.jsonl"))
    result = ended(job, range(1, 10), vars={"tags": []})
    assert history(result, 2).visits[1].attempts == 3
    broken.clear()
    assert counts(retry(job, result)) == (9, 0, 0)
    assert seen == [(10, 1)] * (6 + 3 * 5)
    assert list(files.read(tmp_path / "out.jsonl")) == [
        {"n": n, "money": {"amount": 1000}} for n in range(1, 10)
    ]


def test_retry_passes_over_bad_records_and_errors_that_it_does_not_name():
    job, calls = Job("j", max_failed_records=-1), []

    @job.step(retry=Retry(3, delay=0, on=(OSError, BadRecord)))
    def call(kind, record):
        calls.append((kind, record.attempt))
        raise {"os": OSError, "value": ValueError, "bad": BadRecord}[kind]

    ended(job, ["os", "value", "bad"])
    assert calls == [("os", 1), ("os", 2), ("os", 3), ("value", 1), ("bad", 1)]


def test_an_error_that_cannot_be_pickled_reaches_the_failure_step():
    class Locked(Exception):
        def __init__(self):
            super().__init__("held")
            self.lock = threading.Lock()

    def lock(_):
        raise Locked

    job, errors = Job("j", max_failed_records=-1), []
    job.step(lock)
    job.step(lambda _, record: errors.extend(record.errors), accept_policy="only_failures")
    ended(job, [1])
    assert [(error.step, error.type, error.message) for error in errors] == [("lock", "Locked", "held")]


@pytest.mark.parametrize("options", [{}, {"rate": "1000/s"}, {"timeout": 30}])
def test_stop_iteration_is_an_error_like_any_other(options):
    job = Job("j", max_failed_records=-1)
    job.step(lambda items: next(iter(items)), **options)
    result = ended(job, [[1], [], [3]])
    assert [(record.number, record.errors[0].type) for record in result.failures()] == [(2, "StopIteration")]


def test_one_traceback_is_logged_for_many_failures_on_one_line(caplog):
    job = Job("j", max_failed_records=-1)
    job.step(fail_if(lambda n: True))
    with caplog.at_level(logging.WARNING):
        result = ended(job, range(1000))
    assert caplog.text.count("Traceback") == 1
    assert "1000 records failed at check" in caplog.text
    assert [record.errors[0].message for record in result.failures()] == [f"bad: {n}" for n in range(1000)]
    assert [kind.count for kind in result.errors] == [1000]


def test_values_come_back_with_their_types():
    values = [
        Decimal("1.10"),
        datetime(2026, 1, 2),
        datetime(2026, 1, 2, tzinfo=UTC),
        b"\0",
        (1, [2]),
        Money(Decimal(3)),
    ]
    job = Job("j")
    job.aggregator(lambda group: None, size=2)
    job.step(lambda value: {"value": value})
    payloads = [record.payload["value"] for record in job.run(values).records()]
    assert list(map(repr, payloads)) == list(map(repr, values))


def test_a_value_that_cannot_be_stored_fails_its_record_and_says_why():
    job = Job("j", max_failed_records=-1)
    job.step(lambda n: threading.Lock() if n == 2 else n, name="make")
    failures = list(ended(job, [1, 2, 3, threading.Lock()]).failures())
    assert [(record.number, record.errors[0].step) for record in failures] == [(2, "make"), (4, "load")]
    assert all("cannot be stored" in record.errors[0].message for record in failures)


def test_records_share_nothing_even_if_the_source_reuses_an_object():
    def rows():
        row = {"items": []}
        for n in range(3):
            row["n"] = n
            yield row

    job = Job("j")
    job.step(lambda row: row["items"].append(row["n"]))
    assert [record.payload["items"] for record in job.run(rows()).records()] == [[0], [1], [2]]


def test_a_record_knows_its_input_params_and_a_key_of_its_own():
    job, keys = Job("j"), []
    job.step(lambda row, record: keys.append(record.key) or row.clear())

    @job.step
    def look(row, record):
        keys.append(record.key)
        assert (row, record.input, record.params) == ({}, {"n": record.number}, {"day": 3})

    for _ in range(2):
        job.run([{"n": 1}, {"n": 2}], params={"day": 3})
    assert len(set(keys)) == 8


def test_max_concurrency_is_the_number_of_blocks_in_flight():
    job, gauge = Job("j", block_size=20, max_concurrency=4), Gauge(4)
    job.step(gauge, name="first")
    job.aggregator(lambda group: None, size=30)
    job.step(gauge, name="second")
    assert job.run(range(400)).ok
    assert gauge.peak == 4


@pytest.mark.parametrize(("records", "concurrency"), [(80, 8), (600, 250)])
def test_a_step_has_as_many_records_in_flight_as_it_asks_for(records, concurrency):
    job, gauge = Job("j"), Gauge(concurrency)
    job.step(gauge, concurrency=concurrency)
    assert job.run(range(records)).ok
    assert gauge.peak == concurrency


def test_an_async_step_runs_its_records_side_by_side():
    job, waiting = Job("j"), []

    @job.resource
    async def barrier():
        yield asyncio.Barrier(500)

    @job.step(concurrency=500, timeout=60)
    async def meet(n, barrier):
        waiting.append(n)
        await barrier.wait()
        return n + 1

    assert [record.payload for record in job.run(range(1000)).records()] == list(range(1, 1001))


def test_a_rate_spaces_the_calls_of_all_workers():
    job, times = Job("j", block_size=2), []
    job.step(lambda _: times.append(time.monotonic()), rate="100/s")
    started = time.monotonic()
    job.run(range(21))
    assert max(times) - started >= 0.2


def test_a_call_that_times_out_fails_and_its_result_is_dropped():
    job, release = Job("j", max_failed_records=-1), threading.Event()

    @job.step(timeout=0.5)
    def slow(row):
        if row["n"] == 1:
            release.wait(60)
            row["late"] = True

    result = ended(job, [{"n": 1}, {"n": 2}])
    release.set()
    [record] = result.failures()
    assert (record.payload, record.errors[0].type) == ({"n": 1}, "TimeoutError")


def test_an_async_call_that_times_out_is_cancelled_and_retried():
    job = Job("j")

    @job.step(timeout=0.2, retry=AT_ONCE)
    async def slow(_, record):
        await asyncio.sleep(60 if record.attempt == 1 else 0)

    assert history(job.run([1]), 1).visits[0].attempts == 2


def test_a_resource_is_opened_and_closed_once_on_each_thread_that_uses_it():
    job, events, gauge = Job("j", block_size=5, max_concurrency=3), [], Gauge(3)

    @job.resource
    def connection():
        events.append(("open", threading.get_ident()))
        yield threading.get_ident()
        events.append(("close", threading.get_ident()))

    @job.step
    def use(n, connection):
        gauge(n)
        assert connection == threading.get_ident()

    job.step(lambda n: connection())
    assert job.run(range(60)).ok
    assert len(set(events)) == len(events) == 6


def test_an_outage_is_waited_out_and_fails_no_record():
    job, down = Job("j"), [ConnectionError, Unavailable, ConnectionError]

    @job.step(unavailable_on=ConnectionError)
    def call(n):
        if n == 3 and down:
            raise down.pop()

    assert job.run(range(5)).ok


@pytest.mark.parametrize(
    ("error", "status"), [(Unavailable, "interrupted"), (Misconfigured, "interrupted"), (Stop, "stopped")]
)
def test_what_is_no_records_fault_leaves_it_pending(error, status):
    job, errors, done, completed = Job("j", outage_wait=0.2), [error("out of order")], [], []
    job.on_complete(completed.append)

    @job.step
    def call(n):
        if n == 3 and errors:
            raise errors[0]
        done.append(n)

    with pytest.raises(JobFailed, match="out of order") as caught:
        job.run(range(5))
    result = caught.value.result
    assert (result.status, counts(result), completed) == (status, (3, 0, 2), [])
    errors.clear()
    assert resume(job, result).ok
    assert done == list(range(5))


def test_an_at_most_once_call_whose_reply_is_lost_is_not_made_again_unless_asked():
    job, calls = Job("j", max_failed_records=-1), []

    @job.step(at_most_once=True, retry=AT_ONCE)
    def send(n):
        calls.append(n)
        if calls.count(n) == 1:
            raise Unavailable("no reply", maybe_sent=n == 1)

    result = ended(job, [1, 2])
    assert [(record.number, record.errors[0].type) for record in result.failures()] == [(1, "OutcomeUnknown")]
    assert (retry(job, result).failed_records, calls) == (1, [1, 2, 2])
    assert retry(job, result, unknown=True).ok


def test_payloads_after_each_step_are_kept_on_request():
    job = Job("j", audit_payloads=True)
    job.step(lambda n: n + 1)
    job.step(lambda n: n * 10)
    job.aggregator(lambda group: [str(n) for n in group], size=2)
    assert [visit.payload for visit in history(job.run([1, 2, 3]), 2).visits] == [[3], [30], ["30"]]


@pytest.mark.parametrize("error", [ValueError, Stop, Unavailable])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_redacted_field_stays_out_of_messages_reasons_and_logs(error, grouped, caplog):
    job = Job("j", redact=["card"], outage_wait=0.2)

    def look_up(row):
        row["card"] = "4111-" + "1111"
        raise error(f"refused {row['card']}")

    job.aggregator(lambda rows: look_up(rows[0]), size=1) if grouped else job.step(look_up)
    result = ended(job, [{}])
    said = f"{result.reason} {result.errors} {[record.errors for record in result.records()]} {caplog.text}"
    assert "refused ***" in said and "4111-1111" not in said


@pytest.mark.parametrize(
    "define",
    [
        Job.step,
        Job.filter,
        lambda job, fn: job.step(str, accept=fn),
        lambda job, fn: job.aggregator(fn, size=2),
    ],
)
def test_a_coroutine_that_nobody_awaits_interrupts(define, recwarn):
    async def refuse(_):
        return False

    job = Job("j")
    define(job, lambda payload: refuse(payload))
    result = ended(job, [1, 2])
    assert (result.status, counts(result)) == ("interrupted", (0, 0, 2))
    assert "coroutine" in result.reason


def test_a_payload_may_be_set_on_the_record():
    job = Job("j")
    job.step(lambda n, record: setattr(record, "payload", n + 1))
    job.aggregator(lambda _, records: setattr(records[0], "payload", "first"), size=2)
    assert [record.payload for record in job.run([1, 2]).records()] == ["first", 3]


def test_a_text_that_is_no_decimal_is_said_plainly():
    job = Job("j")
    job.step(lambda text: Decimal(text))
    assert ended(job, ["n/a"]).errors[0].message == "The text is not a number."


def test_a_traceback_does_not_spell_out_a_password_in_the_code(caplog):
    job = Job("j")
    job.step(lambda n: int(n, password="written-in-code"))
    ended(job, [1])
    assert "password='***'" in caplog.text and "written-in-code" not in caplog.text


@pytest.mark.parametrize("value", [bytearray(b"a"), [97], {97}])
def test_no_mutable_value_passes_for_flat(value):
    job = Job("j")
    job.step(lambda row: None)
    job.step(lambda row: row["value"].clear() or 1 / 0)
    assert next(ended(job, [{"value": value}]).failures()).payload == {"value": value}
