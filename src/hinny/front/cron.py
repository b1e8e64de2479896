"""Cron expressions, five-field and Quartz, and the moments they stand for in a time zone."""

from __future__ import annotations

import calendar
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo, available_timezones

from hinny.model.errors import UsageError

_EPOCH = datetime(1970, 1, 1)
_DAY = 86400
_SHORTHANDS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_TERM = re.compile(r"(?:\*?|(\w+)(?:-(\w+))?)(?:/(\d+))?")
# The last day, or some days before it; and with W, the working day that is nearest to a day.
_MOVING_DAY = re.compile(r"L(?:-(?P<back>\d\d?))?W?|(?P<day>\d\d?)W")
#: Within so many years, a month has begun on each day of the week, also a February of 29 days.
_YEARS_AHEAD = 40


def time_zone(name: str | None) -> ZoneInfo | None:
    """None stands for the machine's."""
    if name is None or isinstance(name, ZoneInfo):
        return name
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        if spelled := [each for each in available_timezones() if each.lower() == str(name).lower()]:
            return ZoneInfo(spelled[0])
        raise UsageError(f'timezone={name!r} is not a time zone. Give a name like "Europe/Berlin".') from None


def _numbers(field: str, what: str, low: int, high: int, names: tuple[str, ...] = ()) -> list[int]:
    """What a field of lists, ranges and steps stands for. A range may wrap round, as in 22-2."""

    def number(text: str) -> int:
        value = low + names.index(text) if text in names else int(text) if text.isdecimal() else -1
        if not low <= value <= high:
            raise ValueError(f"the {what} {text} is not between {low} and {high}")
        return value

    found: list[int] = []
    for term in field.split(","):
        if not term or not (match := _TERM.fullmatch(term)) or int(match[3] or 1) == 0:
            raise ValueError(f"{field} cannot be the {what}")
        first = number(match[1]) if match[1] else low
        last = number(match[2]) if match[2] else high if match[3] or not match[1] else first
        # Where 0 and 7 are both Sunday, a range that wraps round must count it once.
        again = 1 if (low, high) == (0, 7) else low
        span = range(first, last + 1) if first <= last else [*range(first, high + 1), *range(again, last + 1)]
        found += span[:: int(match[3] or 1)]
    return sorted(set(found))


def _weekdays(field: str, sunday: int) -> set[tuple[int, str]]:
    """Each with Sunday as 0, and with which of them in a month is meant: "L", one such as "#3", or ""."""
    found = set()
    for term in ("SAT" if field == "L" else field).split(","):
        days, which = nth.groups() if (nth := re.fullmatch(r"(\w+?)(L|#[1-5])", term)) else (term, "")
        found |= {
            ((day - sunday) % 7, which) for day in _numbers(days, "day of the week", sunday, 7, _WEEKDAYS)
        }
    return found


class Cron:
    """Six or seven fields are Quartz's: seconds first, Sunday as 1, and perhaps a year at the end.

    A time of day that the clocks skip comes when they have changed, and one that they repeat comes once.
    An expression for every hour, or for every few minutes, follows real time.
    """

    def __init__(self, expression: str, timezone: str | None = None) -> None:
        self.zone = time_zone(timezone)
        text = str(expression).strip().upper()
        try:
            self._read(_SHORTHANDS.get(text, text).replace("?", "*").split())
            if self._next_on_the_wall(_EPOCH) is None:
                raise ValueError("that day never comes")
        except ValueError as error:
            raise UsageError(
                f'cron={expression!r}: {error}. 02:30 each day is "30 2 * * *", or "0 30 2 * * ?" in Quartz.'
            ) from None

    def _read(self, fields: list[str]) -> None:
        if len(fields) not in (5, 6, 7):
            raise ValueError(f"it has {len(fields)} fields, not 5, or Quartz's 6 or 7")
        is_quartz = len(fields) > 5
        second, minute, hour, day, month, weekday, *year = fields if is_quartz else ["0", *fields]
        if is_quartz and "*" not in (day, weekday):
            raise ValueError("in Quartz, either the day of the month or the day of the week is ?")
        self._years = _numbers(year[0], "year", 1970, 2199) if year else None
        self._months = _numbers(month, "month", 1, 12, _MONTHS)
        self._days, self._moving_days = set[int](), list[re.Match[str]]()
        for term in day.split(","):
            if rule := _MOVING_DAY.fullmatch(term):
                self._moving_days.append(rule)
            else:
                self._days.update(_numbers(term, "day of the month", 1, 31))
        self._weekdays = _weekdays(weekday, sunday=int(is_quartz))
        # As in Debian's cron.
        self._needs_both = day.startswith("*") or weekday.startswith("*")
        hours = _numbers(hour, "hour", 0, 23)
        self._follows_the_wall = len(hours) < 24 and not minute.startswith(("*", "0/"))
        seconds, minutes = _numbers(second, "second", 0, 59), _numbers(minute, "minute", 0, 59)
        #: In seconds since midnight.
        self._times = [3600 * h + 60 * m + s for h, m, s in product(hours, minutes, seconds)]

    def _days_in(self, year: int, month: int) -> Iterator[int]:
        last = calendar.monthrange(year, month)[1]
        days = self._days | {_day_meant(rule, year, month) for rule in self._moving_days}
        for day in range(1, last + 1):
            weekday = date(year, month, day).isoweekday() % 7
            places = ("", f"#{(day + 6) // 7}", "L" if day + 7 > last else "")
            matches = day in days, any((weekday, each) in self._weekdays for each in places)
            if all(matches) if self._needs_both else any(matches):
                yield day

    def _next_on_the_wall(self, after: datetime) -> datetime | None:
        years = self._years or range(after.year, after.year + _YEARS_AHEAD)
        for year, month in product(years, self._months):
            for day in self._days_in(year, month) if (year, month) >= (after.year, after.month) else ():
                midnight = datetime(year, month, day)
                place = bisect_right(self._times, (after - midnight).total_seconds())
                if place < len(self._times):
                    return midnight + timedelta(seconds=self._times[place])
        return None

    def _offset(self, moment: int) -> int:
        offset = datetime.fromtimestamp(moment, UTC).astimezone(self.zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def after(self, moment: float) -> float | None:
        """The first time later than `moment`, both in seconds since the epoch. None if there is no more."""
        now = int(moment)
        offset = self._offset(now)
        while wall := self._next_on_the_wall(_EPOCH + timedelta(seconds=now + offset)):
            found = int((wall - _EPOCH).total_seconds()) - offset
            if found - now > 7 * _DAY:
                # So that the clocks change at most once on the way.
                now = found - 2 * _DAY
                offset = self._offset(now)
            elif (later := self._offset(found)) != offset:
                way = range(now + 1, found + 1)
                change = way[bisect_left(way, True, key=lambda each: self._offset(each) == later)]
                if self._follows_the_wall and found - change < later - offset:
                    return change
                now, offset = change - 1, later
            elif self._follows_the_wall and datetime.fromtimestamp(found, self.zone).fold:
                now = found
            else:
                return found
        return None


def _day_meant(rule: re.Match[str], year: int, month: int) -> int | None:
    last = calendar.monthrange(year, month)[1]
    day = int(rule["day"]) if rule["day"] else last - int(rule["back"] or 0)
    if not 1 <= day <= last:
        return None
    if not rule[0].endswith("W"):
        return day
    near = [each for each in range(1, last + 1) if calendar.weekday(year, month, each) < 5]
    return min(near, key=lambda each: abs(each - day))
