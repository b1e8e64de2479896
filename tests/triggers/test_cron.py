import random
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hinny import UsageError
from hinny.front.cron import Cron


def times(expression, start, count, zone="UTC"):
    cron, found = Cron(expression, zone), []
    moment = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp()
    while len(found) < count and (moment := cron.after(moment)):
        found.append(datetime.fromtimestamp(moment, ZoneInfo(zone)))
    return found


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 9 * * 1", ["01-05 09:00:00", "01-12 09:00:00"]),
        ("0 0 9 ? * 2", ["01-05 09:00:00", "01-12 09:00:00"]),
        ("0 0 9 ? * 1", ["01-04 09:00:00"]),
        ("0 9 * * 7", ["01-04 09:00:00"]),
        ("0 9 * * 0", ["01-04 09:00:00"]),
        ("0 0 9 ? * 7", ["01-03 09:00:00"]),
        ("0 0 9 ? * L", ["01-03 09:00:00"]),
        ("0 0 9 ? * fri-mon", ["01-02 09:00:00", "01-03 09:00:00", "01-04 09:00:00", "01-05 09:00:00"]),
        ("0 9 * * sat-sun", ["01-03 09:00:00", "01-04 09:00:00", "01-10 09:00:00"]),
        ("0 0 9 ? * 2/3", ["01-01 09:00:00", "01-05 09:00:00", "01-08 09:00:00"]),
        ("0 0 9 ? * 6L", ["01-30 09:00:00", "02-27 09:00:00"]),
        ("0 0 9 ? * 6#3", ["01-16 09:00:00", "02-20 09:00:00"]),
        ("0 0 9 L * ?", ["01-31 09:00:00", "02-28 09:00:00"]),
        ("0 0 9 L-3 * ?", ["01-28 09:00:00", "02-25 09:00:00"]),
        ("0 0 9 LW * ?", ["01-30 09:00:00", "02-27 09:00:00"]),
        ("0 0 9 15W * ?", ["01-15 09:00:00", "02-16 09:00:00"]),
        ("0 0 9 1W 8 ?", ["08-03 09:00:00"]),
        ("0 0 23-1 * * ?", ["01-01 01:00:00", "01-01 23:00:00", "01-02 00:00:00"]),
        ("0 0 0 1 NOV-FEB ?", ["02-01 00:00:00", "11-01 00:00:00"]),
        ("5/20 * * * * ? *", ["01-01 00:00:05", "01-01 00:00:25", "01-01 00:00:45", "01-01 00:01:05"]),
        ("0 9 13 * 5", ["01-02 09:00:00", "01-09 09:00:00", "01-13 09:00:00"]),
        ("0 9 15,L * *", ["01-15 09:00:00", "01-31 09:00:00", "02-15 09:00:00", "02-28 09:00:00"]),
        ("0 9 */2 * 1", ["01-05 09:00:00", "01-19 09:00:00"]),
        (" @daily ", ["01-02 00:00:00"]),
    ],
)
def test_an_expression_gives_its_times(expression, expected):
    assert [f"{each:%m-%d %H:%M:%S}" for each in times(expression, "2026-01-01", len(expected))] == expected


def test_a_schedule_ends_with_its_last_year():
    assert [each.year for each in times("0 0 0 1 1 ? 2020,2028-2029", "2026-01-01", 9)] == [2028, 2029]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 2 * *", "4 fields"),
        ("0 24 * * *", "hour 24"),
        ("0 0 2 ? * 0", "day of the week 0"),
        ("0 0 2 1 * MON", r"is \?"),
        ("*/0 * * * *", "minute"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 0 31W 2 ?", "never comes"),
        ("0 0 1 smarch *", "month SMARCH"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(expression, cause):
    with pytest.raises(UsageError, match=cause):
        Cron(expression)


def test_an_unknown_zone_is_refused_and_letter_case_is_not_held_against_one():
    with pytest.raises(UsageError, match="not a time zone"):
        Cron("0 2 * * *", "Europe/Berlim")
    assert Cron("0 2 * * *", "europe/berlin").zone == ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * ?"])
def test_a_daily_time_comes_once_on_each_day_of_a_year_with_two_clock_changes(expression):
    found = times(expression, "2026-01-01", 365, "Europe/Berlin")
    assert [each.timetuple().tm_yday for each in found] == list(range(1, 366))
    assert [f"{each:%m-%d %H:%M}" for each in found if each.minute != 30] == ["03-29 03:00"]


@pytest.mark.parametrize("expression", ["0 * * * *", "0 0 * * * ?", "0 0 0/1 * * ?"])
@pytest.mark.parametrize(("day", "runs"), [("2026-11-01", 25), ("2026-03-08", 23)])
def test_an_hourly_schedule_follows_real_time(expression, day, runs):
    eve = datetime.fromisoformat(day) - timedelta(minutes=1)
    found = times(expression, str(eve), 30, "America/Los_Angeles")
    assert sum(str(each.date()) == day for each in found) == runs


def test_a_repeated_time_that_is_months_away_comes_the_first_time_round():
    [found] = times("30 2 25 10 *", "2026-01-01", 1, "Europe/Berlin")
    assert found.astimezone(UTC) == datetime(2026, 10, 25, 0, 30, tzinfo=UTC)


def test_without_a_zone_the_machines_is_used(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = Cron("30 2 * * *").after(datetime(2026, 10, 25, 0, 30, tzinfo=UTC).timestamp())
    time.tzset()
    assert found == datetime(2026, 10, 26, 1, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2026-03-29T01:00Z"),
        ("Europe/Berlin", "2026-10-25T01:00Z"),
        ("America/Santiago", "2026-09-06T04:00Z"),
        ("America/Santiago", "2026-04-05T03:00Z"),
        ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ],
)
def test_from_any_moment_near_a_clock_change_the_next_time_is_that_of_a_walk_by_minutes(zone, change):
    dice, middle = random.Random(change), int(datetime.fromisoformat(change).timestamp())
    moments = range(middle - 6 * 3600, middle + 40 * 3600, 60)
    walls = [datetime.fromtimestamp(each, ZoneInfo(zone)).replace(tzinfo=None) for each in moments]
    assert walls[-1] - walls[0] != timedelta(seconds=moments[-1] - moments[0])
    for _ in range(15):
        hour, minute = dice.choice([23, 0, 1, 2, 3]), dice.choice([0, 15, 30, 45])
        daily, reached = [], walls[0]
        for moment, wall in zip(moments, walls, strict=True):
            while reached < wall:
                reached += timedelta(minutes=1)
                daily += [moment] * ((reached.hour, reached.minute) == (hour, minute))
        hourly = [moment for moment, wall in zip(moments, walls, strict=True) if wall.minute == minute]
        now = middle + dice.choice([-1, 0, dice.randrange(-9000, 9000)])
        assert Cron(f"{minute} {hour} * * *", zone).after(now) == min(t for t in daily if t > now)
        assert Cron(f"{minute} * * * *", zone).after(now) == min(t for t in hourly if t > now)
