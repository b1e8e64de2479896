"""The usual ways to write numbers, dates and truth values.

A number has two readings, with a decimal point and with a decimal comma, and so has a date, day first and
month first. A reading is None where the text makes no sense that way.
"""

import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal
from typing import TypeVar

T = TypeVar("T")
Readings = tuple[T | None, T | None]


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<by>[{thousands} '’])(?:\d{{3}}(?P=by))*\d{{3}}"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if thousands == "," else ""
    return re.compile(
        rf"(?=[{mark}]?\d)(?P<whole>\d*|{grouped}{lakhs})(?:[{mark}](?P<part>\d*))?(?P<power>[eE][+-]?\d{{1,3}})?"
    )


_PLAIN = re.compile(r"-?[0-9]+(\.(?:[0-9]{1,2}|[0-9]{4,}))?")
_NUMBERS = (_number_pattern(".", ","), _number_pattern(",", "."))
_SIGNED = re.compile(r"\((.+)\)|-(.+)|(.+)-|\+?(.+)")


def _tidy(text: str) -> str:
    """Makes no-break spaces, wide digits and the typographic minus ordinary ones."""
    if text.isascii():
        return text
    # A superscript is not the digit that it would become.
    tidied = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
    return "".join(tidied).replace("\u2212", "-")


def number(text: str) -> Readings[Decimal]:
    """With a decimal point, and with a decimal comma."""
    if plain := _PLAIN.fullmatch(text):
        value = Decimal(text)
        return value, None if plain[1] else value
    if (signed := _SIGNED.fullmatch(_tidy(text))) is None:
        return None, None
    sign, digits = "" if signed.lastindex == 4 else "-", signed[signed.lastindex or 0]

    def reading(pattern: re.Pattern[str]) -> Decimal | None:
        if (match := pattern.fullmatch(digits)) is None:
            return None
        whole = "".join(filter(str.isdecimal, match["whole"]))
        return Decimal(f"{sign}{whole or 0}.{match['part'] or ''}{match['power'] or ''}")

    return reading(_NUMBERS[0]), reading(_NUMBERS[1])


_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATES = [
    re.compile(rf"{pattern}(?:(?:T|,? +)(?P<clock>\d.*))?", re.I)
    for pattern in (
        r"(?P<year>\d{4})(?P<by>[-/.])(?P<month>\d{1,2})(?P=by)(?P<day>\d{1,2})",
        rf"(?P<first>\d{{1,2}})(?P<by>[-/.])(?P<second>\d{{1,2}})(?P=by){_YEAR}",
        rf"{_WEEKDAY}{_DAY}\.?[ /-]?(?P<name>[a-z]{{3,9}})\.?,?[ /-]?{_YEAR}",
        rf"{_WEEKDAY}(?P<name>[a-z]{{3,9}})\.? {_DAY},? {_YEAR}",
    )
]
_CLOCK = re.compile(
    r"(\d{1,2})((?::\d\d){1,2}(?:[.,]\d+)?) ?([ap]m)? ?(?:(z|utc|gmt)|(?:utc|gmt)?([+-]\d\d(?::?\d\d)?))?",
    re.I,
)
_ISO = re.compile(r"\d{4}-?\d\d-?\d\d(T|$)")


def clock(text: str) -> time | None:
    if (match := _CLOCK.fullmatch(_tidy(text))) is None:
        return None
    hour, half = int(match[1]), (match[3] or "").lower()
    if half:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (half == "pm")
    try:
        return time.fromisoformat(f"{hour:02}{match[2]}{'Z' if match[4] else match[5] or ''}")
    except ValueError:
        return None


def moment(text: str) -> Readings[datetime]:
    """Day first, and month first."""
    text = _tidy(text)
    try:
        if _ISO.match(text):
            return (datetime.fromisoformat(text),) * 2
    except ValueError:
        pass
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if match is None:
        return None, None
    parts = match.groupdict()
    at = clock(parts["clock"]) if parts["clock"] else time()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900

    def reading(month: int | str, day: str) -> datetime | None:
        try:
            return None if at is None else datetime.combine(date(year, int(month), int(day)), at)
        except ValueError:
            return None

    if "first" not in parts:
        return (reading(parts.get("month") or _MONTHS.get(parts["name"].lower(), 0), parts["day"]),) * 2
    day_first = reading(parts["second"], parts["first"])
    # Where dates are written with dots, the day comes first.
    return day_first, None if parts["by"] == "." else reading(parts["first"], parts["second"])


TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
