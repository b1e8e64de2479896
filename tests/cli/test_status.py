"""A job's health, as `hinny status` tells it and `hinny dismiss` changes it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from hinny import Job, JobFailed, Stop, Unavailable, UsageError, Watermarked
from hinny.operations import dismissing, open_home
from hinny.operations import health as model
from tests.cli.command import GATED, hinny, lines, one, write_job, write_ledger
from tests.servers import free_port, wait_until
from tests.store.conftest import any_home
from tests.triggers.serving import health, problems, serving

__all__ = ["any_home"]
pytestmark = pytest.mark.usefixtures("folder")


def kinds(job):
    return [kind for kind, _ in problems(job)]


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def test_failed_records_count_through_later_good_runs_until_they_are_retried_or_dismissed(any_home):
    assert "No job has run" in hinny("status").stdout
    for name, amounts in {"monday": ["1", "x"], "tuesday": ["y"], "wednesday": ["2"]}.items():
        write_ledger(amounts)
        hinny("run", "job.py", "--instance-id", name, exits=0 if name == "wednesday" else 3)
    table = hinny("status", exits=1).stdout
    assert "needs attention" in table and "hinny retry monday" in table and "1 InvalidOperation" in table
    assert [each["instance_id"] for each in one("status", exits=1)["problems"]] == ["tuesday", "monday"]
    assert one("dismiss", "tuesday") == {"job": "ledger", "id": "tuesday"}
    hinny("failures", "monday", "--output", "bad.csv")
    Path("bad.csv").write_text(Path("bad.csv").read_text().replace(",x,", ",7,"))
    hinny("retry", "monday", "--with", "bad.csv")
    assert one("status")["status"] == "healthy" and len(lines("failures", "tuesday")) == 1


def test_an_open_instance_counts_until_it_is_cancelled_and_again_if_it_fails_after_a_dismissal():
    write_ledger(["x", "y"], options="block_size=1, max_concurrency=1")
    hinny("run", "job.py", exits=1)
    hinny("dismiss", "last")
    assert kinds("ledger") == []
    hinny("resume", "last", exits=1)
    assert kinds("ledger") == ["failed"]
    hinny("cancel", "last")
    hinny("status")


def test_a_running_instance_cannot_be_dismissed_and_a_killed_one_needs_attention(start):
    write_job(GATED)
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    assert one("status")["status"] == "running"
    assert "is running" in hinny("dismiss", "last", exits=2).stderr
    process.kill()
    process.wait()
    assert "hinny resume" in hinny("status", "gated", exits=1).stdout
    for wrong in (("status", "other"), ("dismiss", "other"), ("dismiss", "--job", "other"), ("dismiss",)):
        hinny(*wrong, exits=2)


def test_a_trial_never_counts_however_it_ends(start):
    write_ledger(["x"])
    hinny("run", "job.py", "--trial", exits=3)
    hinny("run", "job.py", "--trial", "-p", "path=none.csv", exits=1)
    hinny("run", "job.py", "--trial", "-p", "pth=tx.csv", exits=2)
    write_job(GATED, "gated.py")
    process = start("run", "gated.py", "--limit", 3)
    wait_until(Path("began-2").exists)
    process.kill()
    process.wait()
    assert lines("status") == []


def test_failed_polls_are_one_problem_which_an_empty_poll_ends():
    job, is_down = Job("feed"), [True]
    job.input(lambda: Watermarked(lambda since: [1 / 0] if is_down else [], "id"))
    for _ in range(3):
        with pytest.raises(JobFailed):
            job.run()
    [(kind, words)] = problems("feed")
    assert kind == "load_failed" and "ZeroDivisionError" in words
    is_down.clear()
    job.run(trial=True)
    assert kinds("feed") == ["load_failed"]
    job.run()
    assert one("status")["last_poll"] and "nothing new" in hinny("status").stdout


def test_a_job_whose_every_load_fails_is_never_healthy_in_between(any_home):
    def fail(times):
        for _ in range(times):
            with suppress(JobFailed):
                job.run()

    job = Job("feed")
    job.input(lambda: 1 / 0)
    fail(1)
    with ThreadPoolExecutor() as pool, open_home():
        failing = pool.submit(fail, 60)
        while not failing.done():
            assert kinds("feed") == ["load_failed"]


def test_a_refusal_counts_although_it_leaves_no_instance_until_a_later_run_completes():
    write_job("""
        job = Job("ledger")
        job.input(lambda: files.read("tx.csv"))
        job.step(lambda row: None, at_most_once=True)
    """)
    Path("tx.csv").write_text("id\n1\n")
    hinny("run", "job.py")
    hinny("run", "job.py", exits=2)
    [problem] = one("status", exits=1)["problems"]
    assert "same content" in problem["message"] and len(lines("list")) == 1
    hinny("dismiss", problem["id"])
    hinny("status")
    hinny("run", "job.py", exits=2)
    Path("tx.csv").write_text("id\n2\n")
    hinny("run", "job.py")
    hinny("status")


def test_a_refusal_is_over_with_the_instance_that_was_in_its_way_and_outlasts_its_dismissal():
    write_ledger(["x"], options="")
    hinny("run", "job.py", exits=1)
    write_ledger(["1"], options="")
    hinny("run", "job.py", exits=2)
    [(kind, words)] = problems("ledger")
    assert kind == "failed" and "was refused" in words
    hinny("dismiss", "last")
    assert kinds("ledger") == []
    hinny("run", "job.py", exits=2)
    assert kinds("ledger") == ["run"]
    hinny("cancel", "last")
    assert kinds("ledger") == []


def test_an_input_that_was_set_aside_counts_and_all_of_a_job_can_be_dismissed_at_once():
    def stop(_):
        raise Stop

    job = Job("claims")
    job.step(stop)
    for records in ([1], [2]):
        with pytest.raises((JobFailed, UsageError)):
            job.run(records)
    assert sorted(kinds("claims")) == ["set_aside", "stopped"]
    assert len(lines("dismiss", "--job", "claims")) == 2 and kinds("claims") == []


@pytest.mark.parametrize("command", ["run", "serve"])
def test_a_file_that_no_longer_imports_makes_its_job_need_attention_until_it_does(command):
    write_ledger(["1"])
    hinny("run", "job.py")
    hinny("run", "job.py:misspelt", exits=2)
    assert kinds("ledger") == []
    Path("job.py").write_text("import gone_module")
    hinny(command, "job.py", exits=2)
    assert "gone_module" in hinny("status", exits=1).stdout and kinds("ledger") == ["import"]
    write_ledger(["2"])
    hinny("run", "job.py")
    hinny("status")


def test_under_serve_a_file_that_never_imported_and_a_wrong_trigger_need_attention(folder):
    Path("new.py").write_text("import gone_module")
    write_job('job = Job("wrong")\njob.schedule(every="1h")')
    hinny("serve", "new.py", "job.py", exits=2)
    assert [each["job"] for each in lines("status", exits=1)] == [str(folder / "new.py"), "wrong"]
    write_job('job = Job("new")\njob.watch(".", every="1h")', "new.py")
    write_job('job = Job("wrong")\njob.input(list)\njob.schedule(every="1h")')
    with serving(folder, "new.py", "job.py") as server:
        server.until("Ended as")
        hinny("status")


def test_a_schedule_whose_every_tick_raises_needs_attention_and_tells_its_last_error(folder):
    write_job("""
        job = Job("sync")
        job.schedule(every=0.1)

        @job.input
        def rows():
            if not Path("url").exists():
                raise UsageError("SHOP_URL is not set.")
            return Watermarked(lambda since: [], "id")
    """)
    with serving(folder, "job.py") as server:
        server.until(lambda: kinds("sync") and health("sync").triggers)
        assert "SHOP_URL is not set" in hinny("status", exits=1).stdout and lines("list") == []
        Path("url").touch()
        server.until(lambda: not kinds("sync"))
        server.until(lambda: health("sync").triggers[0][0].last_error)
        [trigger] = one("status")["triggers"]
    assert trigger["served"] and trigger["fired_at"] and "SHOP_URL" in trigger["last_error"]


def test_a_schedule_that_fails_to_load_is_not_made_up_for_by_another_of_its_job(folder):
    write_job("""
        job = Job("sync")
        job.input(lambda region: [1] if region == "us" else 1 / 0)
        job.schedule(every="1h", start_delay=0.2, params={"region": "eu"})
        job.schedule(every=0.5, start_delay=1, params={"region": "us"})
    """)
    with serving(folder, "job.py") as server:
        server.until(lambda: "Ended as completed" in server.log.partition("Ended as failed")[2])
        server.stop()
    assert "load_failed" in kinds("sync")
    hinny("run", "job.py", "-p", "region=us")
    assert "load_failed" not in kinds("sync")


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize(
    ("trigger", "kind"),
    [('schedule(every="1h")', "overdue"), ('watch("in")', "unserved"), ("listen(port=0)", "unserved")],
)
def test_a_job_that_nothing_serves_any_more_comes_to_need_attention(
    folder, monkeypatch, ending, trigger, kind
):
    write_job(f'job = Job("j")\njob.input(lambda path="": [1])\njob.{trigger}')
    os.mkdir("in")
    with serving(folder, "job.py") as server:
        server.until(lambda: health("j").is_served and (kind != "overdue" or "Ended as" in server.log))
        getattr(server, ending)()
    assert kinds("j") == [] and not health("j").is_served
    later(monkeypatch, 3700)
    assert kinds("j") == [kind]
    with open_home() as home:
        dismissing.dismiss_all(home, "j")
    assert kinds("j") == []


def test_a_trigger_that_keeps_failing_counts_and_is_forgotten_once_it_is_no_longer_declared(folder):
    write_job('job = Job("j")\njob.watch("no-such-folder")')
    with serving(folder, "job.py") as server:
        server.until(lambda: kinds("j"))
    assert "There is no folder" in problems("j")[0][1]
    write_job('job = Job("j")\njob.listen(port=0)')
    with serving(folder, "job.py") as server:
        server.until(lambda: health("j").is_served)
        assert kinds("j") == [] and [each.what for each, _ in health("j").triggers] == ["POST /j"]


def test_a_queue_whose_broker_is_down_needs_attention(folder):
    write_job(f'job = Job("j")\njob.listen("amqp://guest:guest@127.0.0.1:{free_port()}", "orders")')
    with serving(folder, "job.py") as server:
        assert server.until(lambda: kinds("j")) == ["trigger"]


def test_an_instance_that_serve_had_to_stop_needs_attention_with_the_reason(folder, start):
    write_job(GATED)
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    process.kill()
    process.wait()
    write_job(GATED.replace("def work", "def other") + 'job.schedule(every="1h", start_delay="1h")')
    with serving(folder, "job.py") as server:
        server.until(lambda: kinds("gated") == ["stopped"])
    assert "--from-start" in problems("gated")[0][1]


def test_a_wait_is_told_at_once_and_needs_attention_when_it_lasts(monkeypatch):
    def store(row):
        raise Unavailable("The warehouse does not answer.")

    job = Job("patient")
    job.step(store)
    handle = job.submit([1])
    try:
        wait_until(lambda: health("patient").status == "waiting")
        for command in (["status"], ["show", "last"]):
            told = hinny(*command).stdout
            assert "store has been waiting for its target since 20" in told and "warehouse" in told
        monkeypatch.setattr(model, "_LONG_WAIT", 0)
        assert kinds("patient") == ["waiting"]
    finally:
        handle.stop()
        with suppress(JobFailed):
            handle.wait()
