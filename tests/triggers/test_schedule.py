import logging
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from hinny import Job, Misconfigured, UsageError, Watermarked, engine
from hinny.engine import Request, Settings
from hinny.store.homes import open_home
from hinny.triggers import Schedule, ScheduleTrigger
from tests.servers import wait_until
from tests.triggers.serving import Clock, results, state, statuses, step, trigger_of


def ticking(clock, fire=None, *, overlap=False, **schedule):
    fired = []
    fire = fire or (lambda firing: fired.append(firing.data))
    trigger = ScheduleTrigger("flow", Schedule(**schedule), fire, Settings(), overlap=overlap)
    trigger.clock = clock
    return trigger, fired


def test_a_fixed_frequency_begins_after_its_delay_and_does_not_drift():
    start = (clock := Clock()).now
    trigger, fired = ticking(clock, every="10m", start_delay="20s")
    for _ in range(200):
        step(trigger)
        clock.now += 7
    assert [each - start for each in fired] == [20, 620, 1220]
    assert trigger.next_run == start + 1820


@pytest.mark.parametrize(
    ("cron", "zone", "day", "runs"),
    [
        ("30 2 * * *", "Europe/Berlin", "2026-03-29", 1),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25", 1),
        ("0 * * * *", "America/Los_Angeles", "2026-11-01", 25),
    ],
)
def test_the_day_of_a_clock_change_has_the_right_number_of_runs(cron, zone, day, runs):
    clock = Clock(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp() - 1000)
    trigger, fired = ticking(clock, cron=cron, timezone=zone)
    for _ in range(27 * 6):
        step(trigger, 600)
    assert [str(datetime.fromtimestamp(each, ZoneInfo(zone)).date()) for each in fired].count(day) == runs


@pytest.mark.parametrize("schedule", [{"cron": "0 2 * * *"}, {"every": "1d", "start_delay": 5}])
def test_runs_missed_while_down_are_made_once_and_a_restart_alone_makes_none(schedule):
    clock = Clock()

    def runs_of_a_new_process():
        trigger, fired = ticking(clock, **schedule)
        for _ in range(5):
            step(trigger, 3)
        return len(fired)

    runs_of_a_new_process()
    assert runs_of_a_new_process() == 0
    clock.now += 3.5 * 86400
    assert [runs_of_a_new_process(), runs_of_a_new_process()] == [1, 0]


def test_a_clock_that_jumps_ahead_gives_one_run():
    trigger, fired = ticking(Clock(), every=60)
    for seconds in (0, 6000, 1, 1):
        step(trigger, seconds)
    assert len(fired) == 2


@pytest.mark.parametrize(("overlap", "runs"), [(False, 1), (True, 4)])
def test_ticks_are_skipped_while_firing_goes_on(overlap, runs, caplog):
    go_on, fired = threading.Event(), []
    trigger, _ = ticking(Clock(), lambda _: fired.append(go_on.wait(60)), every=60, overlap=overlap)
    for _ in range(6):
        trigger.step()
        trigger.clock.now += 60
    go_on.set()
    trigger.close()
    assert len(fired) == runs and caplog.text.count("is skipped") == 6 - runs


def test_a_firing_that_raises_is_logged_and_the_next_one_comes(caplog):
    trigger, _ = ticking(Clock(), lambda _: 1 / 0, every=60)
    step(trigger), step(trigger, 1), step(trigger, 60)
    assert sum("ZeroDivisionError" in each.message for each in caplog.records) == 2


def test_a_flow_cut_short_between_two_instances_starts_each_once_and_leaves_no_ids():
    plan, clock = Job("loaded").plan(), Clock()

    def flow(firing, dies=False):
        firing.submit(plan, Request(records=[1]))
        if dies:
            first._stopping.set()
            raise SystemExit
        firing.submit(plan, Request(records=[2, 3]))

    first, _ = ticking(clock, lambda firing: flow(firing, dies=True), every=60)
    step(first)
    step(ticking(clock, flow, every=60)[0], 1)
    assert [each.loaded_records for each in results()] == [1, 2]
    assert state("loaded") == {}


def scheduled(check=lambda row: None, rows=None, **options):
    job = Job("sync", **options)
    job.input(lambda: [1] if rows is None else Watermarked(lambda since: rows, "id"))
    job.step(check, name="check")
    job.schedule(every=60)
    return job


def test_a_tick_is_skipped_while_an_instance_runs_but_a_missed_run_waits_for_it(caplog):
    go_on, clock = threading.Event(), Clock()
    job = scheduled(lambda row: row == "slow" and go_on.wait(60))
    handle = job.submit(["slow"])
    step(trigger_of(job, clock))
    assert f"is skipped, since {handle.id} is still running" in caplog.text
    clock.now += 600
    step(restarted := trigger_of(job, clock))
    assert len(results()) == 1
    go_on.set()
    handle.wait()
    step(restarted, 1), step(restarted, 1)
    assert statuses() == ["completed", "completed"]


def test_a_failed_instance_holds_up_no_later_tick_and_is_left_as_it_is():
    calls = []
    trigger = trigger_of(scheduled(lambda row: calls.append(row) or 1 / (len(calls) - 1)), Clock())
    step(trigger), step(trigger, 60)
    assert statuses() == ["failed", "completed"] and len(calls) == 2


def test_a_tick_first_resumes_what_was_interrupted():
    broken = [True]

    def check(row):
        if broken:
            raise Misconfigured("There is no table.")

    trigger = trigger_of(scheduled(check), Clock())
    step(trigger)
    assert statuses() == ["interrupted"]
    broken.clear()
    step(trigger, 60)
    assert statuses() == ["completed", "completed"]


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (Misconfigured, "interrupted")])
def test_a_watermark_polls_only_once_its_open_instance_is_closed(error, status, caplog):
    rows, broken, seen = [{"id": 1}], [True], []

    def check(row):
        if broken:
            raise error("It is broken.")
        seen.append(row["id"])

    trigger = trigger_of(scheduled(check, rows), Clock())
    step(trigger)
    rows.append({"id": 2})
    step(trigger, 60)
    assert statuses() == [status] and "The tick is blocked" in caplog.text
    broken.clear()
    step(trigger, 60), step(trigger, 60)
    assert seen == [1, 2] and statuses() == ["completed", "completed"]


@pytest.mark.parametrize("has_watermark", [True, False])
@pytest.mark.parametrize("was_only_asked", [True, False])
def test_a_tick_leaves_alone_what_an_operator_stopped(has_watermark, was_only_asked, caplog):
    calls = []

    def check(row):
        calls.append(row)
        if len(calls) == 1:
            raise Misconfigured("There is no table.")

    trigger = trigger_of(scheduled(check, [{"id": 1}] if has_watermark else None), Clock())
    step(trigger)
    with open_home() as home:
        [instance] = home.instances()
        home.ask(instance, "stop") if was_only_asked else engine.stop(home, instance)
    step(trigger, 60)
    assert statuses() == (["stopped"] if has_watermark else ["stopped", "completed"])
    assert ("hinny resume" in caplog.text) == has_watermark


def test_a_secret_param_is_given_again_to_an_instance_that_is_resumed():
    job, seen = Job("sync"), []
    job.input(lambda: [1])
    job.schedule(every=60, params={"region": "eu", "api_key": "very-secret-key"})

    @job.step
    def send(row, record):
        seen.append(record.params["api_key"])
        if len(seen) == 1:
            raise Misconfigured("There is no table.")

    trigger = trigger_of(job, Clock())
    step(trigger), step(trigger, 60)
    assert statuses() == ["completed", "completed"] and seen == ["very-secret-key"] * 3


def test_of_two_triggers_on_one_home_the_second_fires_only_once_the_first_has_gone(caplog):
    caplog.set_level(logging.INFO)
    (first, by_first), (second, by_second) = (ticking(clock := Clock(), every=60), ticking(clock, every=60))
    stops = [threading.Event(), threading.Event()]
    threads = [
        threading.Thread(target=t.serve, args=(s,)) for t, s in zip((first, second), stops, strict=True)
    ]
    try:
        threads[0].start()
        wait_until(lambda: by_first)
        threads[1].start()
        wait_until(lambda: "stands by" in caplog.text)
        stops[0].set()
        wait_until(lambda: second.next_run)
        clock.now += 60
        wait_until(lambda: by_second)
    finally:
        for stop in stops:
            stop.set()
    assert by_second == [by_first[0] + 60] and len(by_first) == 1


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda job: job.schedule(), "either every="),
        (lambda job: job.schedule(every="1h", cron="0 * * * *"), "either every="),
        (lambda job: job.schedule(every=0), "too short"),
        (lambda job: job.schedule(every="often"), "not a length of time"),
        (lambda job: job.schedule(every=5, timezone="UTC"), "goes with cron="),
        (lambda job: job.schedule(every=5), "no input"),
        (lambda job: (job.input(lambda day: []), job.schedule(every=5)), "needs the param day"),
        (lambda job: (job.input(list), job.schedule(every=5), job.schedule(every=5)), "twice"),
        (lambda job: job.watch("in", archive="in/"), "other folders"),
        (lambda job: job.watch("in", achive="done"), "no option achive="),
        (lambda job: job.watch("in", done=True), "ending of the marker"),
        (lambda job: (job.input(lambda: [1]), job.watch("in")), "needs a parameter"),
        (lambda job: job.listen(prot=80), "no option prot="),
        (lambda job: job.listen(token=""), "token=False"),
        (lambda job: job.listen(format="pdf"), "not one of"),
        (lambda job: job.listen("https://127.0.0.1:8443"), "proxy"),
        (lambda job: job.listen("amqp://127.0.0.1"), "Name the queue"),
        (lambda job: job.listen("amqp://127.0.0.1", "orders", size=5), "no option size="),
    ],
)
def test_a_wrong_declaration_is_refused_before_anything_is_served(declare, cause):
    job = Job("wrong")
    with pytest.raises(UsageError, match=cause):
        declare(job)
        trigger_of(job, Clock())
