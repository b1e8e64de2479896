"""Params from the tick, catching up, and backfills."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from hinny import Job, Misconfigured, Retry, UsageError
from hinny.engine import Settings
from hinny.front import dates
from hinny.operations import targets
from hinny.triggers import schedule
from hinny.triggers.jobs import ServedJob
from tests.cli.command import hinny, lines, write_job
from tests.cli.conftest import folder, start
from tests.servers import wait_until
from tests.store.conftest import any_home
from tests.triggers.serving import Clock, problems, results, statuses, step, trigger_of

__all__ = ["any_home", "folder", "start"]
pytestmark = pytest.mark.usefixtures("folder")
DAY = 86400


def clock_at(day):
    return Clock(datetime(2026, 3, day, 12, tzinfo=UTC).timestamp())


def nightly(read=lambda day: [day], check=lambda row: None, **options):
    job, seen = Job("sales"), []
    job.input(read)
    job.step(check, name="check")
    job.step(lambda day: seen.append(day.day), name="keep")
    usual = {"cron": "30 0 * * *", "timezone": "Europe/Berlin", "params": lambda at: {"day": at.date()}}
    job.schedule(**usual | options)
    return job, seen


def serve(job, clock, steps=12):
    trigger = trigger_of(job, clock)
    for _ in range(steps):
        step(trigger, 1)
    return trigger


@pytest.mark.parametrize(("catch_up", "days"), [(True, [28, 29, 30, 31]), (False, [28])])
def test_missed_ticks_get_their_own_time_in_the_schedules_zone_and_all_are_made_if_asked(catch_up, days):
    job, seen = nightly(catch_up=catch_up)
    serve(job, clock_at(27))
    serve(job, clock_at(31))
    trigger = serve(job, clock_at(31))
    assert seen == days and [each.params["day"] for each in results()] == [f"2026-03-{n}" for n in days]
    assert trigger.next_run == datetime(2026, 3, 31, 22, 30, tzinfo=UTC).timestamp()


def test_catching_up_goes_on_after_a_restart_and_waits_for_an_instance_that_runs():
    def hold(day):
        wait_until(lambda: day != date.max or Path("open").exists())

    job, seen = nightly(check=hold, catch_up=True)
    serve(job, clock_at(1))
    serve(job, clock_at(6), steps=2)
    handle = job.submit([date.max])
    trigger = serve(job, clock_at(7))
    assert seen == [2, 3]
    Path("open").touch()
    handle.wait()
    for _ in range(9):
        step(trigger, 1)
    assert seen == [2, 3, 31, 4, 5, 6, 7]


@pytest.mark.parametrize("fault", ["params", "input", "step"])
def test_a_tick_that_cannot_be_made_holds_the_later_ones_back_and_none_is_lost(monkeypatch, fault):
    def fail(where, day, error):
        if broken and where == fault and day.day == 3:
            raise error("It is broken.")

    monkeypatch.setattr(schedule, "_PAUSES", Retry(delay=0))
    broken = [True]
    job, seen = nightly(
        lambda day: fail("input", day, UsageError) or [day],
        lambda day: fail("step", day, Misconfigured),
        params=lambda at: fail("params", at, KeyError) or {"day": at.date()},
        catch_up=True,
    )
    serve(job, clock_at(1))
    serve(job, clock_at(5))
    assert seen == [2] and "It is broken" in problems("sales")[0][1]
    broken.clear()
    serve(job, clock_at(5))
    assert seen == [2, 3, 4, 5] and problems("sales") == []


def test_a_day_whose_input_could_not_be_read_needs_attention_until_it_has_been_run():
    late = {3}
    job, seen = nightly(lambda day: [day] if day.day not in late else 1 / 0, catch_up=True)
    serve(job, clock_at(1))
    serve(job, clock_at(5))
    assert seen == [2, 4, 5] and "is missing. sales-2026-03-03" in problems("sales")[0][1]
    late.clear()
    job.run(params={"day": date(2026, 3, 3)})
    assert problems("sales") == []


@pytest.mark.parametrize(("catch_up", "runs"), [(True, 1), (False, 3)])
def test_ticks_with_the_same_params_all_run_unless_the_schedule_catches_up(catch_up, runs):
    job, seen = nightly(cron=None, every="1h", catch_up=catch_up)
    trigger = trigger_of(job, clock_at(1))
    for _ in range(3):
        step(trigger, 3600)
    assert seen == [1] * runs


def test_without_params_catching_up_makes_each_missed_tick():
    job, seen = nightly(lambda: [date.min], params=None, catch_up=True)
    serve(job, clock_at(1))
    serve(job, clock_at(4))
    assert len(seen) == 3


def test_a_secret_that_the_function_gives_reaches_an_instance_that_is_resumed():
    def send(row, record):
        keys.append(record.params["api_key"])
        if len(keys) == 1:
            raise Misconfigured("There is no table.")

    keys = []
    job, seen = nightly(check=send, params=lambda at: {"day": at.date(), "api_key": "very-secret-key"})
    trigger = serve(job, clock_at(1))
    step(trigger, DAY), step(trigger, DAY)
    assert seen == [2, 3] and keys == ["very-secret-key"] * 3


def test_two_schedules_that_differ_only_in_their_functions_are_two():
    job, _ = nightly()
    job.schedule(cron="30 0 * * *", timezone="Europe/Berlin", params=lambda at: {"day": at - timedelta(7)})
    assert len({each.key for each in ServedJob(job, Settings()).triggers}) == 2
    with pytest.raises(UsageError, match="the tick's time"):
        job.schedule(every=5, params=lambda: {"day": 1})


# Backfills

SALES = """
from datetime import date
from hinny.connectors import sql

job = Job("sales", block_size=10, max_concurrency=1)
job.schedule(cron="0 2 * * *", timezone="UTC", params=lambda at: {"day": at.date()}, catch_up=CATCH_UP)

@job.input
def rows(day: date, region="eu"):
    if Path(f"late-{day}").exists():
        raise OSError("The export is late.")
    return [{"day": f"{region} {day.day}", "n": n, "at": time.time()} for n in range(30)]

@job.step
def gate(row):
    while row["n"] == 25 and Path(f"closed-{row['day']}").exists():
        Path("waiting").touch()
        time.sleep(0.01)

job.aggregator(sql.insert("sqlite:///shop.db", "sales"), size=10)
"""


@pytest.fixture
def written(folder):
    """The days in the order in which they were written, each checked to have its rows once."""

    def days():
        rows = db.execute("SELECT day, count(*) FROM sales GROUP BY day ORDER BY min(rowid)").fetchall()
        assert {count for _, count in rows} <= {30}
        return [day.removeprefix("eu ") for day, _ in rows]

    write_job(SALES.replace("CATCH_UP", "True"))
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE sales (day TEXT, n INTEGER, at REAL)")
        yield days


def each(days, *more):
    return ("run", "job.py", "--each", f"day={days}", *more)


def test_a_backfill_that_is_killed_goes_on_where_it_was_and_then_has_nothing_to_do(any_home, written, start):
    Path("closed-eu 1").touch()
    process = start(*each("2026-02-27..2026-03-02"))
    wait_until(Path("waiting").exists)
    process.kill()
    process.wait()
    Path("closed-eu 1").unlink()
    assert hinny(*each("2026-02-27..2026-03-02")).stderr.count("is passed over") == 2
    assert [it["params"]["day"][-2:] for it in lines(*each("2026-02-27..2026-03-02"))] == [
        "27",
        "28",
        "01",
        "02",
    ]
    assert written() == ["27", "28", "1", "2"] and statuses() == ["completed"] * 4


def test_two_backfills_at_once_write_each_day_once(written, start):
    processes = [start(*each("2026-03-01..2026-03-09")) for _ in range(2)]
    assert [it.wait() for it in processes] == [0, 0] and written() == list("123456789")


def test_a_backfill_ends_at_a_day_that_fails_and_goes_on_from_it(written):
    Path("late-2026-03-02").touch()
    assert "with 1 value to come" in hinny(*each("2026-03-01..2026-03-03"), exits=1).stderr
    Path("late-2026-03-02").unlink()
    hinny(*each("2026-03-01..2026-03-03"))
    assert written() == list("123") and problems("sales") == []


@pytest.mark.parametrize("catch_up", [True, False])
def test_a_backfill_a_tick_and_a_run_by_hand_pass_over_each_others_days(written, catch_up):
    write_job(SALES.replace("CATCH_UP", str(catch_up)))
    trigger = serve(targets.load_named_job("job.py"), clock_at(1))
    step(trigger, DAY)
    hinny("run", "job.py", "-p", "day=2026-03-03", "-p", "region=eu")
    hinny(*each("2026-03-01..2026-03-04"))
    for _ in range(3):
        step(trigger, DAY)
    hinny(*each("2026-03-02", "-p", "region=us"))
    assert written() == ["2", "3", "1", "4", "5", "us 2"]


def test_a_day_that_was_cancelled_is_passed_over_unless_it_is_asked_for_afresh(written):
    hinny(*each("2026-03-01..2026-03-02", "--stop-after", 10), exits=4)
    hinny("cancel", "last")
    assert "--fresh" in hinny(*each("2026-03-01..2026-03-02"), exits=1).stderr
    hinny(*each("2026-03-01", "--fresh"))
    hinny(*each("2026-03-01..2026-03-02"))
    assert statuses() == ["cancelled", "completed", "completed"]


def test_a_trial_of_a_backfill_marks_no_day_as_done(written):
    assert len(lines(*each("2026-03-01..2026-03-02", "--limit", 1))) == 2 and written() == []
    hinny(*each("2026-03-01..2026-03-02"))
    assert written() == ["1", "2"]


@pytest.mark.parametrize("more", [["--each", "region=eu"], ["-p", "day=2026-03-01"], ["--instance-id", "x"]])
def test_options_that_contradict_a_backfill_are_refused(written, more):
    assert "--each" in hinny(*each("2026-03-01", *more), exits=2).stderr and not results()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("2024-02-28..2024-03-01", "2024-02-28 2024-02-29 2024-03-01"),
        ("2025-11 .. 2026-01", "2025-11 2025-12 2026-01"),
        ("08..11", "08 09 10 11"),
        ("9..10,7, 9", "9 10 7"),
        ("eu,us", "eu us"),
    ],
)
def test_a_range_takes_in_both_its_ends(text, values):
    assert dates.values(text) == values.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-03-02..2026-03-01", "backwards"),
        ("2026-02-01..2026-02-30", "no day 2026-02-30"),
        ("01/03/2026..05/03/2026", "like 2026-01-31"),
        ("20260130..20260202", "a day or a number"),
        ("202511..202602", "a month or a number"),
        ("2026-03-01..", "no range"),
        ("1..999999999999", "at most 100,000"),
        ("1,,2", "empty"),
    ],
)
def test_a_range_that_is_unclear_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        dates.values(text)


def test_a_day_that_went_to_another_target_is_not_taken_for_done(written):
    sales = SALES.replace("CATCH_UP", "True")
    write_job(sales.replace('shop.db", "sales"', 'staging.db", "sales", create=True'))
    hinny(*each("2026-03-01..2026-03-02"))
    write_job(sales)
    assert "staging.db" in hinny(*each("2026-03-01"), exits=2).stderr
    hinny(*each("2026-03-01", "--fresh"))
    hinny(*each("2026-03-01"))
    step(serve(targets.load_named_job("job.py"), clock_at(1)), DAY)
    assert written() == ["1", "2"]
