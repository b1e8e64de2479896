"""Dates in MEL: Java's own, Joda's and Mule's."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any

from hinny.dataweave import to_date, to_local_datetime, to_string
from hinny.dataweave.library.core_scalars import now as to_the_millisecond
from hinny.dataweave.runtime.coercion import COERCIONS, to_zone
from hinny.dataweave.runtime.temporal import shift
from hinny.dataweave.runtime.values import Period
from hinny.mule.runtime.errors import Printed

ISO = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"


class JavaDate(Printed, datetime):
    @property
    def text(self) -> str:
        return f"{self:%a %b %d %H:%M:%S %Z %Y}"


class DateTime(Printed, datetime):
    """Joda's, and that of `server.dateTime`."""

    @property
    def text(self) -> str:
        return format_time(self, ISO)


@dataclass
class DateFormat:
    pattern: str
    zone: tzinfo | None = None


def _as(cls: type[datetime], value: datetime) -> datetime:
    return cls.combine(value.date(), value.timetz())


def now() -> datetime:
    return _as(DateTime, to_the_millisecond())


def moment(value: Any) -> Any:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def _instant(value: Any = None) -> datetime:
    """A moment in this machine's zone, from ISO text, a date or milliseconds."""
    if value is None:
        return now()
    if isinstance(value, int):
        return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=value)).astimezone()
    found = moment(value)
    return (found if isinstance(found, datetime) else datetime.combine(found, time())).astimezone()


def millis(value: Any) -> int:
    return round(_instant(value).timestamp() * 1000)


def format_time(value: Any, pattern: str, zone: tzinfo | None = None) -> str:
    return to_string(_instant(value).astimezone(zone) if zone else moment(value), {"format": pattern})


def parse_time(value: str, pattern: str) -> datetime:
    letters, schema = re.sub("'.*?'", "", pattern), {"format": pattern}
    if re.search("[XZz]", letters):
        found = _instant(COERCIONS["DateTime"](value, schema).bare())
    elif re.search("[Hhk]", letters):
        found = to_local_datetime(value, schema).bare()
    else:
        found = datetime.combine(to_date(value, schema), time())
    # Unlike DataWeave, Java's older formats put a year of two digits at most 20 years ahead.
    is_last_century = letters.count("y") == 2 and found.year > now().year + 20
    return found.replace(year=found.year - 100) if is_last_century else found


def _parse(format: DateFormat, text: str) -> datetime:
    found = parse_time(text, format.pattern)
    return found.replace(tzinfo=format.zone) if format.zone and not found.tzinfo else found


def _format(value: Any, other: Any = ISO, zone: tzinfo | None = None) -> str:
    if isinstance(value, DateFormat):
        return format_time(other, value.pattern, value.zone)
    return format_time(value, other, zone)


def _in_zone(value: Any, zone: Any) -> Any:
    if isinstance(value, DateFormat):
        return DateFormat(value.pattern, to_zone(zone))
    return _as(DateTime, value.astimezone(to_zone(zone)))


def _moved(unit: str, sign: int) -> Callable[[datetime, Any], datetime]:
    def move(value: datetime, amount: Any) -> datetime:
        count: Any = {unit: sign * int(amount)}
        period = Period(**count) if unit in ("years", "months") else timedelta(**count)
        return _as(DateTime, shift(_as(datetime, value), period))

    return move


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[..., bool]:
    return lambda left, right=None: compare(_instant(left), _instant(right))


_UNITS = {name.title(): name for name in ("years", "months", "weeks", "days", "hours", "minutes", "seconds")}
_UNITS |= dict.fromkeys(("Millis", "MilliSeconds"), "milliseconds")
_FIELDS = {"Year": "year", "MonthOfYear": "month", "DayOfMonth": "day", "HourOfDay": "hour"}
METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("format", "print"), _format),
    **dict.fromkeys(("parse", "parseDateTime"), _parse),
    **dict.fromkeys(("getTime", "getMillis", "getTimeInMillis"), millis),
    "toDate": lambda value: _as(JavaDate, _instant(value)),
    **dict.fromkeys(("toCalendar", "toGregorianCalendar", "toDateTime"), moment),
    **dict.fromkeys(("before", "isBefore", "isBeforeNow"), _comparing(operator.lt)),
    **dict.fromkeys(("after", "isAfter", "isAfterNow"), _comparing(operator.gt)),
    "isEqual": _comparing(operator.eq),
    **dict.fromkeys(("withZone", "withTimeZone", "changeTimeZone"), _in_zone),
    "withZoneUTC": lambda value: _in_zone(value, UTC),
    "setTimeZone": lambda format, zone: setattr(format, "zone", zone),
    **{f"plus{name}": _moved(unit, 1) for name, unit in _UNITS.items()},
    **{f"minus{name}": _moved(unit, -1) for name, unit in _UNITS.items()},
    **{f"get{name}": operator.attrgetter(field) for name, field in _FIELDS.items()},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "new Date": lambda value=None: _as(JavaDate, _instant(value)),
    "new Timestamp": lambda value: _instant(value).replace(tzinfo=None),
    "new DateTime": lambda value=None, zone=None: (
        _in_zone(now(), value)
        if isinstance(value, tzinfo)
        else _as(DateTime, _instant(value).astimezone(zone))
    ),
    "DateTime.now": lambda zone=None: _as(DateTime, now().astimezone(zone)),
    "DateTime.parse": lambda text, format=None: _as(
        DateTime, _parse(format, text) if format else moment(text)
    ),
    **dict.fromkeys(("new SimpleDateFormat", "DateTimeFormat.forPattern"), DateFormat),
    "ISODateTimeFormat.dateTime": lambda: DateFormat(ISO),
    **dict.fromkeys(("TimeZone.getTimeZone", "DateTimeZone.forID"), to_zone),
    "System.currentTimeMillis": lambda: millis(now()),
    # DataMapper's helpers
    "date2str": lambda value, pattern: None if value is None else format_time(value, pattern),
    "str2date": lambda value, pattern: parse_time(value, pattern) if value else None,
    "date2long": lambda value: value and millis(value),
    "today": now,
}
