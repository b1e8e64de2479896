"""dw::core::Dates and dw::core::Periods."""

from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime import decimals, temporal
from hinny.dataweave.runtime.coercion import describe, to_number, to_zone
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.values import Period

DATES, PERIODS = Module(), Module()
_FIRSTS = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def _beginning(first_reset: str, value: Any) -> Any:
    names = list(_FIRSTS)[list(_FIRSTS).index(first_reset) :]
    reset = {name: _FIRSTS[name] for name in names if hasattr(value, name)}
    return temporal.past_gap(temporal.bare(value).replace(**reset))


def _beginning_of_week(value: Any) -> Any:
    return _beginning("hour", temporal.bare(value) - timedelta(value.isoweekday() % 7))


DATES.add("atBeginningOfDay", "DateTime", partial(_beginning, "hour"))
for _kind in ("DateTime", "Time"):
    DATES.add("atBeginningOfHour", _kind, partial(_beginning, "minute"))
for _kind in ("DateTime", "Date"):
    DATES.add("atBeginningOfWeek", _kind, _beginning_of_week)
    DATES.add("atBeginningOfMonth", _kind, partial(_beginning, "day"))
    DATES.add("atBeginningOfYear", _kind, partial(_beginning, "month"))
DATES.add("today", "", date.today)
DATES.add("tomorrow", "", lambda: date.today() + timedelta(1))
DATES.add("yesterday", "", lambda: date.today() - timedelta(1))


def _build(cls: type, names: str, zoned: bool, parts: Any) -> Any:
    numbers = [int(to_number(parts.get(name))) for name in names.split()]
    try:
        return cls(*numbers, tzinfo=to_zone(parts.get("timeZone"))) if zoned else cls(*numbers)
    except ValueError as error:
        raise Error(f"Cannot make a date or time of {describe(parts)}: {error}.") from None


_DAY, _CLOCK = "year month day ", "hour minutes seconds"
DATES.add("date", "Object", partial(_build, date, _DAY, False))
DATES.add("dateTime", "Object", partial(_build, datetime, _DAY + _CLOCK, True))
DATES.add("localDateTime", "Object", partial(_build, datetime, _DAY + _CLOCK, False))
DATES.add("time", "Object", partial(_build, time, _CLOCK, True))
DATES.add("localTime", "Object", partial(_build, time, _CLOCK, False))


def _whole(number: Any) -> int:
    if number != int(number):
        raise Error(f"A period of the calendar takes whole numbers, but is given {decimals.text(number)}.")
    return int(number)


@PERIODS.define("period", "Object")
def _period(parts: Any) -> Period:
    return Period(*(_whole(to_number(parts.get(name) or 0)) for name in ("years", "months", "days")))


@PERIODS.define("duration", "Object")
def _duration(parts: Any) -> timedelta:
    lengths = (temporal.duration(to_number(parts.get(name) or 0), each) for name, each in _SECONDS.items())
    return sum(lengths, timedelta())


PERIODS.add("between", "Date Date", lambda end, start: temporal.calendar_between(start, end))
PERIODS.add("years", "Number", lambda count: Period(years=_whole(count)))
PERIODS.add("months", "Number", lambda count: Period(months=_whole(count)))
PERIODS.add("days", "Number", lambda n: Period(days=int(n)) if n == int(n) else _duration({"days": n}))
for _name in ("hours", "minutes", "seconds"):
    PERIODS.add(_name, "Number", partial(temporal.duration, seconds_each=_SECONDS[_name]))
