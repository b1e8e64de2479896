"""Dates, times, zones and periods: their ISO spellings and their arithmetic, as java.time has them."""

import re
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime import decimals
from hinny.dataweave.runtime.values import Noted, Period, note

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_ISO = re.compile(
    r"(?:(\d{4})-(\d\d)-(\d\d)(?:T(?=\d)|\Z))?"
    r"(?:(\d\d):(\d\d)(?::(\d\d)(?:\.(\d{0,9}))?)?(Z|[+-]\d\d(?::\d\d(?::\d\d)?)?)?(?:\[([^\]]+)\])?)?",
    re.A | re.I,
).fullmatch
_OFFSET = re.compile(r"(GMT|UTC|UT)?([+-])(\d\d?)(?::?([0-5]\d)(?::?([0-5]\d))?)?", re.A).fullmatch
_COUNT = r"([+-]?\d{1,18})"
_PERIOD = re.compile(
    rf"([+-]?)P(?=.)(?:{_COUNT}Y)?(?:{_COUNT}M)?(?:{_COUNT}W)?(?:{_COUNT}D)?", re.I
).fullmatch
_DURATION = re.compile(
    rf"([+-]?)P(?:{_COUNT}D)?T(?=.)(?:{_COUNT}H)?(?:{_COUNT}M)?(?:([+-]?\d{{1,18}}(?:\.\d{{0,9}})?)S)?", re.I
).fullmatch
# Java's old three-letter ids.
_SHORT_ZONES = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "VST": "Asia/Ho_Chi_Minh",
}


@lru_cache(maxsize=1024)
def parse_zone(text: str) -> tzinfo | None:
    if text in ("Z", "z"):
        return UTC
    if found := _OFFSET(text):
        hours, minutes, seconds = (int(part or 0) for part in found.groups()[2:])
        offset = timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if found[2] == "-" else 1)
        return timezone(offset) if abs(offset) <= timedelta(hours=18) else None
    if not re.fullmatch(r"[A-Z][\w+-]{1,30}(/[A-Z][\w+-]{1,30}){0,2}", text, re.A):
        return None
    try:
        return ZoneInfo(_SHORT_ZONES.get(text, text))
    except (KeyError, ValueError, OSError):
        return None


def with_nanos(value: Any, nanos: int) -> Any:
    return note(value, {}, None, nanos) if nanos else value


def nanos_of(value: Any) -> int:
    """The whole fraction of the second."""
    return int(value.microsecond * 1000 + getattr(value, "nanos", 0))


def parse_iso(text: str) -> Any:
    """A date, a time or both, or None."""
    found = _ISO(text) if text else None
    if not found:
        return None
    year, month, day, hour, minute, second, fraction, offset, region = found.groups()
    try:
        if hour is None:
            return date(int(year), int(month), int(day))
        micros, nanos = divmod(int(fraction.ljust(9, "0")), 1000) if fraction else (0, 0)
        zone = parse_zone(offset) if offset else None
        clock = time(int(hour), int(minute), int(second or 0), micros, zone)
        if (offset and not zone) or (region and not (zone and year and parse_zone(region))):
            return None
        if year is None:
            return with_nanos(clock, nanos)
        moment = datetime.combine(date(int(year), int(month), int(day)), clock)
    except ValueError:
        return None
    return with_nanos(moment.astimezone(parse_zone(region)) if region else moment, nanos)


def parse_period(text: str) -> Period | timedelta | None:
    if found := _PERIOD(text):
        sign = -1 if found[1] == "-" else 1
        years, months, weeks, days = (sign * int(part or 0) for part in found.groups()[1:])
        return Period(years, months, weeks * 7 + days)
    if found := _DURATION(text):
        days, hours, minutes = (int(part or 0) for part in found.groups()[1:4])
        length = timedelta(days, hours=hours, minutes=minutes) + duration(Decimal(found[5] or 0), 1)
        return -length if found[1] == "-" else length
    return None


def duration(count: decimals.Number, seconds_each: int) -> timedelta:
    return timedelta(microseconds=int(decimals.multiply(count, seconds_each * 1_000_000)))


def offset_text(offset: timedelta | None, colon: str = ":", zero: str = "Z") -> str:
    seconds = int(offset.total_seconds()) if offset else 0
    if not seconds and zero:
        return zero
    minutes, rest = divmod(abs(seconds), 60)
    text = f"{'-' if seconds < 0 else '+'}{minutes // 60:02}{colon}{minutes % 60:02}"
    return f"{text}:{rest:02}" if rest and colon else text


def zone_text(zone: tzinfo) -> str:
    return getattr(zone, "key", None) or offset_text(zone.utcoffset(None))


def iso_text(value: Any) -> str:
    if not isinstance(value, datetime | time):
        return date.isoformat(value)
    text = value.isoformat(timespec="seconds")[: 19 if isinstance(value, datetime) else 8]
    if nanos := nanos_of(value):
        text += f".{nanos:09}".rstrip("0")
    return text if value.tzinfo is None else text + offset_text(value.utcoffset())


def period_text(period: Period | timedelta) -> str:
    if isinstance(period, Period):
        return str(period)
    sign = "-" if period < timedelta() else ""
    minutes, micros = divmod(abs(period) // MICROSECOND, 60_000_000)
    parts = (minutes // 60, "H"), (minutes % 60, "M"), (decimals.divide(micros, 1_000_000), "S")
    return "PT" + ("".join(f"{sign}{count}{unit}" for count, unit in parts if count) or "0S")


def bare(value: Any) -> Any:
    return value.bare() if isinstance(value, Noted) else value


def instant(value: date) -> timedelta:
    """The time since 1970. What has no zone is taken as UTC."""
    if not isinstance(value, datetime):
        return value - EPOCH.date()
    return (value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH


def time_of_day(value: time) -> timedelta:
    clock = timedelta(0, value.second, value.microsecond, minutes=value.minute, hours=value.hour)
    return clock - (value.utcoffset() or timedelta())


def past_gap(moment: Any) -> Any:
    """Moves a time that the clocks skipped to the one that they showed."""
    if isinstance(moment, datetime) and isinstance(moment.tzinfo, ZoneInfo):
        return moment.astimezone(UTC).astimezone(moment.tzinfo)
    return moment


def add_months(value: Any, months: int) -> Any:
    year, month = divmod(value.year * 12 + value.month - 1 + months, 12)
    if not 1 <= year <= 9999:
        raise OverflowError
    return value.replace(year=year, month=month + 1, day=min(value.day, monthrange(year, month + 1)[1]))


def shift(value: Any, period: Period | timedelta, sign: int = 1) -> Any:
    nanos, value = getattr(value, "nanos", 0), bare(value)
    if isinstance(period, Period) and isinstance(value, date):
        moved = add_months(value, sign * (period.years * 12 + period.months))
        moved = past_gap(moved + timedelta(sign * period.days))
    elif isinstance(period, timedelta) and isinstance(value, datetime):
        zone = value.tzinfo
        moved = (value.astimezone(UTC) + sign * period).astimezone(zone) if zone else value + sign * period
    elif isinstance(period, timedelta) and isinstance(value, time):
        moved = (datetime.combine(EPOCH, value) + sign * period % timedelta(1)).timetz()
    elif not period or period == Period():
        moved = value
    else:
        lacks = "days" if isinstance(value, time) else "time of day"
        raise Error(f"Cannot move {iso_text(value)} by {period_text(period)}: it has no {lacks}.")
    return with_nanos(moved, nanos)


def in_zone(moment: datetime, zone: tzinfo) -> Any:
    aware = bare(moment) if moment.tzinfo else bare(moment).replace(tzinfo=UTC)
    return with_nanos(aware.astimezone(zone), getattr(moment, "nanos", 0))


def calendar_between(start: date, end: date) -> Period:
    months, days = (end.year - start.year) * 12 + end.month - start.month, end.day - start.day
    if months > 0 and days < 0:
        months -= 1
        days = (end - add_months(bare(start), months)).days
    elif months < 0 and days > 0:
        months += 1
        days -= monthrange(end.year, end.month)[1]
    years = int(months / 12)
    return Period(years, months - years * 12, days)


_DATE_FIELDS: dict[str, Any] = {
    "year": lambda value: value.year,
    "month": lambda value: value.month,
    "day": lambda value: value.day,
    "quarter": lambda value: (value.month + 2) // 3,
    "dayOfWeek": lambda value: value.isoweekday(),
    "dayOfYear": lambda value: value.timetuple().tm_yday,
}
_TIME_FIELDS: dict[str, Any] = {
    "hour": lambda value: value.hour,
    "minutes": lambda value: value.minute,
    "seconds": lambda value: value.second,
    "milliseconds": lambda value: value.microsecond // 1000,
    "nanoseconds": nanos_of,
    "offsetSeconds": lambda value: value.tzinfo and int(value.utcoffset().total_seconds()),
    "timezone": lambda value: value.tzinfo and timezone(value.utcoffset()),
}


def field(value: Any, name: str) -> Any:
    """What a selector finds in a date, a time or a period."""
    if isinstance(value, Period):
        return {"years": value.years, "months": value.months, "days": value.days}.get(name)
    if isinstance(value, timedelta):
        seconds = value // timedelta(seconds=1)
        sign, size = (-1 if seconds < 0 else 1), abs(seconds)
        parts = {"days": size // 86400, "hours": size // 3600 % 24, "minutes": size // 60 % 60}
        parts["secs"] = parts["seconds"] = size % 60
        return sign * parts[name] if name in parts else None
    if name in _DATE_FIELDS and isinstance(value, date):
        return _DATE_FIELDS[name](value)
    if name in _TIME_FIELDS and isinstance(value, datetime | time):
        return _TIME_FIELDS[name](value)
    return None
