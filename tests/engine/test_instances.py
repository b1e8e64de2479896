import gc
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from hinny import Chunk, Job, JobFailed, Source, Stop, Unavailable, UsageError, Watermarked, engine
from hinny.connectors import files
from hinny.engine import JobState
from hinny.model.errors import StoreError
from hinny.store.homes import open_home, result_of
from tests.engine.helpers import (
    Target,
    counts,
    ended,
    fail_if,
    instance_of,
    interrupted_once,
    resume,
    retry,
    story,
)
from tests.servers import wait_until


def halting_job(error, **options):
    """Halts at the payload 2 while `job.halts`."""
    job = Job("j", outage_wait=0, **options)
    job.halts, job.seen = True, []

    @job.step
    def work(n):
        if n == 2 and job.halts:
            raise error
        job.seen.append(n)

    return job


def test_at_the_limit_the_rest_stay_pending_and_changed_input_is_refused():
    job, tried, dead, completed = Job("j", max_failed_records=2, max_concurrency=1), [], [], []
    job.step(lambda n: tried.append(n) or 1 / 0)
    job.aggregator(dead.extend, size=50, accept_policy="only_failures")
    job.on_complete(completed.append)
    result = ended(job, range(100))
    assert (result.status, counts(result), tried, dead) == ("failed", (0, 3, 97), [0, 1, 2], [0, 1, 2])
    assert [(each.status, counts(each)) for each in completed] == [("failed", (0, 3, 97))]
    with pytest.raises(UsageError, match=r"resume.*--with.*--fresh"):
        job.run(range(1, 101))
    assert tried == [0, 1, 2]


@pytest.mark.parametrize(
    ("limit", "status"),
    [("5%", "completed_with_failures"), ("4.5%", "failed"), (10, "completed_with_failures"), (9, "failed")],
)
def test_the_limit_is_a_number_or_a_share_of_the_loaded_records(limit, status):
    job = Job("j", max_failed_records=limit)
    job.step(fail_if(lambda n: n % 20 == 0))
    assert ended(job, range(200)).status == status


def test_resume_counts_failures_anew_and_takes_another_limit():
    job = Job("j", max_failed_records=1, max_concurrency=1)
    job.step(fail_if(lambda n: n % 2))
    result = ended(job, range(20))
    assert counts(resume(job, result)) == (4, 4, 12)
    assert counts(resume(job, result, max_failed_records=-1)) == (10, 10, 0)
    with pytest.raises(UsageError, match="hinny retry"):
        resume(job, result)


def test_on_complete_runs_when_every_record_fails_and_when_there_is_none():
    job, results = Job("j", max_failed_records=-1), []
    job.step(fail_if(lambda n: True))
    job.on_complete(lambda result: results.append((result.ok, counts(result), len(list(result.failures())))))
    ended(job, range(3))
    ended(job, [])
    assert results == [(False, (0, 3, 0), 3), (True, (0, 0, 0), 0)]


def test_if_on_complete_raises_resume_runs_only_it():
    job, calls, errors = Job("j"), [], [OSError("no mail")]
    job.step(calls.append)

    @job.on_complete
    async def report(result):
        if errors:
            raise errors.pop()

    result = ended(job, [1])
    assert (result.status, result.open, result.on_complete_error) == ("failed", True, "OSError: no mail")
    result = resume(job, result)
    assert (result.ok, result.on_complete_error, calls) == (True, None, [1])


def test_a_source_that_raises_runs_no_step_and_moves_no_watermark():
    job, seen, results = Job("j"), [], []

    def fetch(since):
        yield from ({"id": n} for n in range(500))
        raise OSError("cut off")

    job.input(lambda: Watermarked(fetch, "id"))
    job.step(seen.append)
    job.on_complete(results.append)
    result = ended(job)
    assert (result.status, result.open, result.loaded_records, seen) == ("failed", False, 0, [])
    assert results[0].load_error == "OSError: cut off"
    with open_home() as home:
        assert home.state("j") == {}


def test_a_row_that_cannot_be_parsed_fails_alone_also_through_a_generator(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n3\n4,5\n")
    job = Job("j", max_failed_records=-1)
    job.step(lambda row: row["a"])
    for source in (files.read(tmp_path / "in.csv"), (row for row in files.read(tmp_path / "in.csv"))):
        records = list(ended(job, source).records())
        assert [(record.payload, record.source.line) for record in records] == [("1", 2), ("3", 3), ("4", 4)]
        assert [record.status for record in records] == ["successful", "failed", "successful"]
        assert records[1].errors[0].step == "load"


def test_the_id_of_a_closed_instance_is_refused():
    job, seen = Job("j"), []
    job.step(seen.append)
    job.run([1], instance_id="daily-01")
    for start in (job.run, job.submit):
        with pytest.raises(UsageError, match="daily-01"):
            start([2], instance_id="daily-01")
    assert seen == [1]


@pytest.mark.parametrize("error", [Unavailable, Stop, ValueError])
def test_the_same_call_continues_the_open_instance(error):
    job = halting_job(error)
    first = ended(job, range(5))
    job.halts = False
    second = job.run(range(5))
    assert (second.instance_id, second.ok, job.seen) == (first.instance_id, True, [0, 1, 2, 3, 4])
    assert job.run(range(5)).instance_id != first.instance_id


def test_other_params_fresh_submit_and_a_trial_each_start_their_own_instance():
    job = halting_job(Stop)
    first = ended(job, range(4))
    job.halts = False
    others = [
        job.run([1], params={"day": 1}),
        job.submit([1]).wait(),
        job.run(range(9), limit=2),
        job.run([1], fresh=True),
    ]
    assert len({result.instance_id for result in [first, *others]}) == 5
    assert others[2].loaded_records == 2
    with open_home() as home:
        assert result_of(home, instance_of(first)).status == "cancelled"


def test_an_instance_whose_steps_have_changed_is_not_continued():
    result = ended(halting_job(Stop), range(4))
    job = Job("j")
    job.step(print, name="labour")
    with pytest.raises(UsageError, match="work is gone; labour is new"):
        resume(job, result)


def test_a_secret_param_is_not_stored_and_is_asked_for_on_resume(home):
    job, halts = Job("j"), [Stop()]

    @job.step
    def use(_, record):
        if halts:
            raise halts.pop()
        raise ValueError(f"refused {record.params['api_token']}")

    result = ended(job, [1], params={"api_token": "hunter2-hunter2", "url": "db://me:s3cret@host/x"})
    assert "-p api_token=" in resume(job, result).reason
    assert resume(job, result, params={"api_token": "hunter2-hunter2"}).errors[0].message == "refused ***"
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"hunter2" not in stored and b"s3cret" not in stored


def test_params_given_as_text_take_the_types_that_the_input_declares():
    job = Job("j")

    @job.input
    def rows(day: date, count: int | None = None, dry=False):
        return [(day, count, dry)]

    [record] = job.run(params={"day": "2026-12-31", "count": "3", "dry": "yes"}).records()
    assert record.payload == (date(2026, 12, 31), 3, True)
    for params, message in [
        ({}, "needs the param day"),
        ({"day": "x"}, "must be a date"),
        ({"dya": 1}, "no param dya"),
    ]:
        with pytest.raises(UsageError, match=message):
            job.run(params=params)


def test_retry_keeps_both_passes_and_writes_nothing_twice():
    job, broken = Job("j", max_failed_records=-1), {2}
    target = job.aggregator(Target(lambda n: f"id-{n}"))
    job.step(fail_if(lambda n: n in broken))
    job.step(lambda n, record: record.vars["target"], name="use")
    result = ended(job, [1, 2, 3])
    assert counts(retry(job, result)) == (2, 1, 0)
    broken.clear()
    result = retry(job, result, from_start=True)
    assert (result.ok, result.errors, target.rows) == (True, [], [1, 2, 3])
    assert [record.payload for record in result.records()] == ["id-1", "id-2", "id-3"]
    assert [step.received for step in result.steps.values()] == [3, 3, 3]
    assert [outcome for step, outcome in story(result, 2) if step == "check"] == [
        "failed",
        "failed",
        "successful",
    ]


def test_mended_records_start_again_and_their_dead_letters_are_withdrawn():
    class DeadLetters(Target):
        accept_policy, withdraws = "only_failures", True

        def withdraw(self, records):
            self.withdrawn = [record.number for record in records]

    job = Job("j", max_failed_records=-1)
    job.step(int, name="parse")
    dead = job.aggregator(DeadLetters())
    result = retry(job, ended(job, ["1", "two", "three"]), mended=[(2, "2")])
    assert [record.payload for record in result.records()] == [1, 2, "three"]
    assert (dead.rows, dead.withdrawn) == (["two", "three"], [2])


def test_a_poll_continues_its_open_instance_first_and_cancelling_restores_the_watermark():
    table = [{"id": 1}]
    job = halting_job(Stop)
    job.input(lambda: Watermarked(lambda since: table, "id"))
    job.step(lambda row: 1 / 0 if job.halts and row["id"] == 2 else None)
    assert job.run().loaded_records == 1
    empty = job.run()
    assert (empty.ok, empty.loaded_records) == (True, 0)
    table.append({"id": 2})
    assert ended(job, limit=5).loaded_records == 1
    failed = ended(job)
    with open_home() as home, JobState(home.location, "j") as state:
        assert (len(list(home.instances())), state["watermark"]) == (3, 2)
    with open_home() as home:
        engine.cancel(home, instance_of(failed))
        assert home.state("j")["watermark"] == 1
    assert ended(job).status == "failed"
    job.halts = False
    table.append({"id": 3})
    assert [record.payload for record in job.run().records()] == [{"id": 3}]
    with open_home() as home:
        assert not home.open_instances()


def blocked_job(name="j", **options):
    job = Job(name, max_concurrency=1, **options)
    job.seen, job.release = [], threading.Event()
    job.step(lambda n: job.seen.append(n) or job.release.wait(30), name="work")
    return job


def test_a_second_instance_waits_for_the_first_but_another_job_does_not():
    job, other = blocked_job(), blocked_job("other")
    handles = [job.submit([1, 2]), job.submit([3]), other.submit([4])]
    with open_home() as home:
        wait_until(
            lambda: other.seen and "waits" in (result_of(home, home.with_id(handles[1].id)[0]).reason or ""),
            seconds=30,
        )
    job.release.set(), other.release.set()
    assert all(handle.wait().ok for handle in handles)
    assert job.seen == [1, 2, 3]


def test_under_round_robin_both_instances_advance():
    job = blocked_job(scheduling_strategy="round_robin")
    handles = [job.submit([1]), job.submit([2])]
    wait_until(lambda: len(job.seen) == 2, seconds=30)
    job.release.set()
    assert all(handle.wait().ok for handle in handles)


def test_a_step_may_run_its_own_job_while_another_instance_is_queued():
    job, queued = Job("j"), threading.Event()

    @job.step
    def recurse(depth):
        assert queued.wait(30)
        return job.run([depth - 1] * 2).successful_records if depth else None

    first, second = job.submit([2, 2]), job.submit([1])
    queued.set()
    assert first.wait(60).ok and second.wait(60).ok


@pytest.mark.parametrize(("operation", "status"), [(engine.stop, "stopped"), (engine.cancel, "cancelled")])
def test_an_operator_ends_a_running_instance(operation, status):
    job = Job("j")
    job.step(lambda n: None, rate="50/s")
    handle = job.submit(range(100_000))
    with open_home() as home:
        result = operation(home, home.with_id(handle.id)[0], wait=60)
    assert (result.status, result.open) == (status, status == "stopped")
    with pytest.raises(JobFailed, match=status):
        handle.wait()


def test_a_damaged_file_is_named_and_holds_up_no_other_instance():
    job = halting_job(Stop)
    damaged, whole = ended(job, range(4), params={"n": 1}), ended(job, range(5), params={"n": 2})
    job.halts = False
    with open_home() as home:
        path = home.file_path(instance_of(damaged))
    path.write_bytes(b"x" * 9000)
    with pytest.raises(StoreError, match=f"{path.name} is damaged"):
        job.run(range(4), params={"n": 1})
    assert resume(job, whole).ok
    assert job.run(range(4), params={"n": 1}, fresh=True).ok


def test_only_completed_records_are_purged_and_their_counts_stay():
    job = Job("j", keep=0, max_failed_records=-1)
    job.step(fail_if(lambda n: n < 0))
    clean, flawed = job.run([1, 2]), job.run([-1])
    job.run([3])
    with open_home() as home:
        assert result_of(home, instance_of(clean)).successful_records == 2
    with pytest.raises(UsageError, match="purged"):
        list(clean.records())
    assert len(list(flawed.records())) == 1


def test_a_run_says_when_it_leaves_an_interrupted_instance_or_an_id_unused(caplog):
    job = halting_job(Unavailable)
    ended(job, range(4), instance_id="monday")
    job.halts = False
    job.run([1], params={"day": 2})
    assert "monday has no param day, and stays interrupted" in caplog.text
    assert job.run(range(4), instance_id="tuesday").instance_id == "monday"
    assert "tuesday is not started" in caplog.text


def test_an_instance_killed_after_its_loading_failed_is_loaded_anew():
    job, sources = Job("j"), [OSError("not there yet"), None]

    @job.input
    def rows():
        if error := sources.pop(0):
            raise error
        return [1]

    @job.on_complete
    def die(result):
        if result.load_error:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run()
    result = job.run()
    assert (result.ok, result.load_error) == (True, None)


def test_an_exception_in_the_coordinator_halts_the_workers():
    def give_up(progress):
        if progress.status == "running":
            raise KeyboardInterrupt

    job = Job("j", max_failed_records=-1)
    job.aggregator(fail_if(lambda group: True), size=50, isolate=True, rate="50/s")
    with pytest.raises(KeyboardInterrupt):
        engine.run(job.plan(), engine.Request(records=range(100_000)), engine.Settings(on_progress=give_up))
    with open_home() as home:
        assert result_of(home, next(home.instances())).status == "interrupted"


@pytest.mark.parametrize(("operation", "status"), [(engine.stop, "stopped"), (engine.cancel, "cancelled")])
def test_an_operator_ends_an_instance_that_is_loading_or_queued(operation, status):
    job = blocked_job()
    first, queued = job.submit([1]), job.submit([2])
    endless = threading.Thread(target=ended, args=(job, itertools.count()), kwargs={"instance_id": "loading"})
    endless.start()
    with open_home() as home:
        [loading] = wait_until(lambda: home.with_id("loading"), seconds=30)
        results = [operation(home, each, wait=60) for each in (loading, *home.with_id(queued.id))]
    job.release.set()
    endless.join()
    assert [(result.status, result.loaded_records) for result in results] == [(status, 0), (status, 1)]
    assert first.wait().ok and job.seen == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_runs_leave_no_thread_or_descriptor_behind():
    job = Job("j")
    job.step(str, concurrency=4, timeout=60)
    job.aggregator(Target())
    job.aggregator(list, streaming=True)
    job.run(range(300))
    gc.collect()
    before = threading.active_count(), len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        job.run(range(300))
    assert threading.active_count() < before[0] + 10 and len(os.listdir("/proc/self/fd")) < before[1] + 10


class Given(Source):
    def __init__(self, payloads):
        self.payloads = payloads

    def chunks(self, loading):
        yield Chunk(self.payloads)


def test_records_that_hold_nan_are_known_as_the_same_and_the_log_says_what_is_continued(caplog):
    interrupted_once(job := Job("j"))
    first = ended(job, Given([[float("nan"), text] for text in ["".join("ab")] * 2]))
    with caplog.at_level("INFO", "hinny"):
        second = job.run(Given([[float("nan"), "".join("ab")] for _ in range(2)]))
    assert second.instance_id == first.instance_id and f"Continuing {first.instance_id}." in caplog.messages


def test_a_resumed_instance_waits_for_a_later_one_that_took_its_turn():
    interrupted_once(job := Job("j"))
    began, may_end, order = threading.Event(), threading.Event(), []
    job.step(lambda name: order.append((name, began.set() or may_end.wait(20))), name="work")
    older = ended(job, ["older"])
    later = job.submit(["later"])
    assert began.wait(20)
    with ThreadPoolExecutor() as pool, open_home() as home:
        resumed = pool.submit(resume, job, older)
        wait_until(lambda: home.summary(instance_of(older)).reason == f"It waits for {later.id}.")
        may_end.set()
        assert later.wait().ok and resumed.result().ok
    assert order == [("later", True), ("older", True)]


def test_a_signal_ends_the_wait_for_another_instance_with_the_same_request():
    job, may_end = Job("j"), threading.Event()
    job.step(lambda _: may_end.wait(5) and None)
    request = engine.Request(records=[1], instance_id="one", is_repeatable=True)
    running = engine.submit(job.plan(), request, engine.Settings())
    # As if another process had it, which the signal does not reach.
    engine.signals.listeners.clear()
    with engine.signals.handled():
        signal.raise_signal(signal.SIGTERM)
        joined = engine.run(job.plan(), request, engine.Settings())
    assert joined.status == "interrupted" and not running.done
    may_end.set()
    assert running.wait().ok
