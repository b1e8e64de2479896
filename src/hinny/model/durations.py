"""Lengths of time and rates, as users write them."""

import math
import re
from datetime import timedelta

from hinny.model.errors import UsageError

Duration = float | str | timedelta

_UNITS = {
    name: length
    for length, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)?\s*([a-z]*)\s*")


def _parse(text: str) -> float | None:
    text = text.lower()
    parts = re.findall(r"[\d.]+\s*[a-z]+", text)
    if len(parts) > 1 and "".join(parts).replace(" ", "") == text.replace(" ", ""):
        lengths = list(map(_parse, parts))
        return None if None in lengths else sum(filter(None, lengths))
    match = _AMOUNT.fullmatch(text)
    if not match or not any(match.groups()) or (match[2] or "s") not in _UNITS:
        return None
    return float(match[1] or 1) * _UNITS[match[2] or "s"]


def seconds(value: Duration, option: str) -> float:
    """Seconds from a number, a `timedelta`, or text such as "10m". `option` is named in the error."""
    length: object = value
    if isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(r"[\d.\s]+M\s*", value):
        raise UsageError(f'{option}={value!r} could be minutes or months. Write it like "6m", or "180d".')
    elif isinstance(value, str):
        length = _parse(value)
    if isinstance(length, bool) or not isinstance(length, int | float) or not 0 <= length < math.inf:
        raise UsageError(f'{option}={value!r} is not a length of time. Give seconds, or text like "10m".')
    return float(length)


def per_second(rate: str | float) -> float:
    """Calls a second, from text such as "100/s" or "5/10m"."""
    count, _, period = str(rate).partition("/")
    try:
        calls = float(count) / (_parse(period or "s") or math.nan)
    except ValueError:
        calls = math.nan
    if not 0 < calls < math.inf:
        raise UsageError(f'rate={rate!r} is not a rate. Write it like "100/s", "600/m" or "5000/h".')
    return calls
