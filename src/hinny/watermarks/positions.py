"""The order of a watermark's values, whatever their type or spelling."""

from __future__ import annotations

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from hinny.model.errors import InputError

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\d:\d\d|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}\b")
_FIRST_TIME = datetime(1, 1, 3, tzinfo=UTC)


def position(value: Any) -> Any:
    """Where a value lies in the order of its kind: an aware datetime, a number, text or bytes."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        if _NUMBER.fullmatch(value):
            return Decimal(value)
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            if _DATE_OR_TIME.search(value):
                raise InputError(
                    f"{value!r} cannot be a watermark: a time as text must be written like "
                    "2026-01-31T09:30:00, or it does not sort."
                ) from None
            return value
    if isinstance(value, datetime):
        if value.tzinfo is None:
            return datetime.combine(value, value.time(), UTC)
        # In UTC, since two times in one zone compare by the wall clock, which repeats an hour each year.
        return value.astimezone(UTC) if 1 < value.year < 9999 else value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    if isinstance(value, bytes) or (isinstance(value, int | float | Decimal) and math.isfinite(value)):
        return Decimal(str(value)) if isinstance(value, float) else value
    raise InputError(f"{value!r} cannot be a watermark, which is a time, a date, a number or text.")


def has_zone(time: Any) -> bool:
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    return getattr(moment, "tzinfo", None) is not None


def storable(value: Any) -> Any:
    """The value as a standard type, without a driver's own subclass or time zone class."""
    if isinstance(value, datetime):
        return datetime.fromisoformat(value.isoformat())
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)


def earlier(time: Any, span: timedelta) -> Any:
    """A time at least `span` before this one, in the same type and spelling."""
    span = min(span, max(position(time) - _FIRST_TIME, timedelta(0)))
    span = timedelta(seconds=math.ceil(span.total_seconds()))
    if isinstance(time, str):
        moment = datetime.fromisoformat(time) - span
        if time[4] != "-" or (len(time) > 10 and time[16:17] != ":"):
            return moment.isoformat(time[10] if time[4] == "-" else "T")
        return moment.isoformat(time[10:11] or "T")[: min(len(time), 19)] + time[19:]
    if isinstance(time, datetime):
        return storable(time) - span
    return time - timedelta(days=math.ceil(span / timedelta(days=1)))
