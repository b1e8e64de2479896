"""Java's DateTimeFormatter patterns, such as `dd/MM/yyyy HH:mm`.

Everything here raises ValueError, which a coercion turns into its own error.
"""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any

from hinny.dataweave.runtime import locales, temporal
from hinny.dataweave.runtime.temporal import nanos_of, offset_text

_TOKEN = re.compile(r"(?P<field>([A-Za-z])\2*)|'(?P<quoted>(?:[^']|'')*)'|(?P<other>[^'#{}])|.", re.S)
_WIDEST = {
    **dict.fromkeys("dHhKkmswV", 2),
    **dict.fromkeys("MLEecQqGXxZ", 5),
    **dict.fromkeys("yuYnNA", 19),
    "D": 3,
    "S": 9,
    "a": 1,
    "W": 1,
    "F": 1,
    "z": 4,
    "O": 4,
}
_ATTRIBUTES = {"y": "year", "u": "year", "M": "month", "d": "day", "H": "hour", "m": "minute", "s": "second"}
_ZONE_NAMES = {
    "America/New_York": ("EST", "EDT", "Eastern"),
    "America/Chicago": ("CST", "CDT", "Central"),
    "America/Denver": ("MST", "MDT", "Mountain"),
    "America/Los_Angeles": ("PST", "PDT", "Pacific"),
    "Europe/Paris": ("CET", "CEST", "Central European"),
    "Australia/Sydney": ("AEST", "AEDT", "Australian Eastern"),
}
_ABBREVIATIONS = {short: zone for zone, names in _ZONE_NAMES.items() for short in names[:2]}
_ABBREVIATIONS["BST"] = "Europe/London"
# A field is a letter and its count, text is a str, and an optional section is a list.
Token = tuple[str, int] | str | list[Any]


def _tokens(pattern: str) -> list[Token]:
    stack: list[list[Token]] = [[]]
    for found in _TOKEN.finditer(pattern):
        field, other = found["field"], found["other"]
        if field and len(field) <= _WIDEST.get(field[0], 0):
            stack[-1].append((field[0], len(field)))
        elif found["quoted"] is not None:
            stack[-1].append(found["quoted"].replace("''", "'") or "'")
        elif other == "[" and len(stack) < 20:
            section: list[Token] = []
            stack[-1].append(section)
            stack.append(section)
        elif other == "]" and len(stack) > 1:
            stack.pop()
        elif other and other not in "[]":
            stack[-1].append(other)
        else:
            raise ValueError(f"{found[0]!r} means nothing in a date pattern (put text in single quotes)")
    return stack[0]


def _week(value: date, sunday_first: bool) -> tuple[int, int]:
    """The week-based year and the week. In the American calendar, week 1 is the one with 1 January."""
    if not sunday_first:
        return value.isocalendar()[:2]
    saturday = date.fromordinal(value.toordinal() + 6 - value.isoweekday() % 7)
    return saturday.year, (saturday.timetuple().tm_yday + 6) // 7


def _zone_name(value: Any, count: int) -> str:
    if not hasattr(value.tzinfo, "key"):
        return offset_text(_offset(value))
    short: str = value.tzname()
    if count < 4:
        return short
    if short not in _ABBREVIATIONS or _ABBREVIATIONS[short] not in _ZONE_NAMES:
        raise ValueError(f"the full name of the zone {value.tzinfo.key} is not known")
    season = "Standard" if not value.dst() else "Summer" if short == "CEST" else "Daylight"
    return f"{_ZONE_NAMES[_ABBREVIATIONS[short]][2]} {season} Time"


def _offset(value: Any) -> timedelta:
    if value.tzinfo is None:
        raise AttributeError(name="zone")
    return value.utcoffset()  # type: ignore[no-any-return]


def _offset_field(value: Any, letter: str, count: int) -> str:
    offset = _offset(value)
    if letter == "O" or (letter, count) == ("Z", 4):
        text = offset_text(offset) if offset else ""
        return "GMT" + (text if count == 4 else re.sub(r"(?<=[+-])0|:00$", "", text))
    if letter == "Z":
        return offset_text(offset) if count == 5 else offset_text(offset, "", "")
    text = offset_text(offset, ":" if count in (3, 5) else "", "Z" if letter == "X" else "")
    return text.removesuffix("00") if count == 1 else text


def _words(letter: str, count: int, locale: str | None) -> list[str] | None:
    """The words of a field that is spelt out, in the order of its values."""
    names = locales.names(locale)
    if letter == "a":
        return locales.halves_of_day(locale)
    if letter == "G":
        return [{4: "Anno Domini", 5: "A"}.get(count, "AD")]
    if letter in "Qq" and count in (3, 4):
        return [f"Q{n[0]}" if count == 3 else f"{n} quarter" for n in ("1st", "2nd", "3rd", "4th")]
    if letter in "ML" and count > 2:
        full, short = names.months, names.short_months
    elif letter == "E" or (letter in "ec" and count > 2):
        full, short = names.days, names.short_days
    else:
        return None
    return full if count == 4 else [word[0].upper() for word in full] if count == 5 else short


def _nano_of_day(value: Any) -> int:
    return int((value.hour * 3600 + value.minute * 60 + value.second) * 10**9 + nanos_of(value))


def _writer(token: Token, locale: str | None) -> Callable[[Any], str]:
    if isinstance(token, str):
        return lambda value: token
    if isinstance(token, list):
        writers = [_writer(inner, locale) for inner in token]

        def optional(value: Any) -> str:
            try:
                return "".join([write(value) for write in writers])
            except AttributeError:
                return ""

        return optional
    letter, count = token
    american = locales.week_starts_on_sunday(locale)
    numbers: dict[str, Callable[[Any], int]] = {
        **{key: attrgetter(name) for key, name in _ATTRIBUTES.items()},
        "L": lambda value: value.month,
        "Y": lambda value: _week(value, american)[0],
        "w": lambda value: _week(value, american)[1],
        "W": lambda value: (value.day + (value.replace(day=1).isoweekday() % 7) + 6) // 7,
        "F": lambda value: (value.day + 6) // 7,
        "D": lambda value: value.timetuple().tm_yday,
        **dict.fromkeys("Qq", lambda value: (value.month + 2) // 3),
        **dict.fromkeys("ec", lambda value: value.isoweekday() % 7 + 1 if american else value.isoweekday()),
        "h": lambda value: value.hour % 12 or 12,
        "K": lambda value: value.hour % 12,
        "k": lambda value: value.hour or 24,
        "S": lambda value: nanos_of(value) // 10 ** (9 - count),
        "n": nanos_of,
        "N": _nano_of_day,
        "A": lambda value: _nano_of_day(value) // 10**6,
    }
    if words := _words(letter, count, locale):
        if letter in "Eec":
            return lambda value: words[value.weekday()]
        if letter in "aG":
            return lambda value: words[value.hour // 12 if letter == "a" else value.year * 0]
        return lambda value: words[numbers[letter](value) - 1]
    if letter in "yuY" and count == 2:
        return lambda value: f"{numbers[letter](value) % 100:02}"
    if letter in numbers:
        return lambda value: str(numbers[letter](value)).zfill(count)
    if letter == "V":
        return lambda value: getattr(value.tzinfo, "key", None) or offset_text(_offset(value))
    if letter == "z":
        return lambda value: _zone_name(value, count)
    return lambda value: _offset_field(value, letter, count)


@lru_cache(maxsize=512)
def formatter(pattern: str, locale: str | None) -> Callable[[Any], str]:
    """A function from a date or time to its text. It raises AttributeError for a field that is lacking."""
    tokens = _tokens(pattern)
    fields = [token for token in tokens if not isinstance(token, str)]
    if fields and all(
        isinstance(f, tuple) and f[0] in _ATTRIBUTES and (f[1] != 2 if f[0] in "yu" else f[1] <= 2)
        for f in fields
    ):
        template = "".join(t.replace("%", "%%") if isinstance(t, str) else f"%0{t[1]}d" for t in tokens)
        numbers = attrgetter(*(_ATTRIBUTES[field[0]] for field in fields))
        return lambda value: template % numbers(value)
    writers = [_writer(token, locale) for token in tokens]
    return lambda value: "".join([write(value) for write in writers])


def _zone(text: str) -> Any:
    zone = temporal.parse_zone(_ABBREVIATIONS.get(text, text))
    if zone is None:
        raise ValueError(f"{text} is not a time zone")
    return zone


def _reader(letter: str, count: int, locale: str | None) -> tuple[str, str, Callable[[str], Any]]:
    """A field's name, the expression that finds it, and what makes its value."""
    name = {"u": "y", "L": "M"}.get(letter, letter)
    if words := _words(letter, count, locale):
        numbers = {word.casefold(): number for number, word in enumerate(words, 1)}
        choice = "|".join(map(re.escape, words))
        return "E" if letter in "ec" else name, choice, lambda word: numbers.get(word.casefold(), 0)
    if letter in "yuY":
        if count == 2:
            return name, "[0-9]{2}", lambda digits: 2000 + int(digits)
        return name, f"[0-9]{{{count},{max(4, count)}}}", int
    if letter == "S":
        return "n", f"[0-9]{{{count}}}", lambda digits: int(digits.ljust(9, "0"))
    if letter in "zV":
        return "zone", r"[+-]\d\d:\d\d|(?:GMT|UTC)[+-]\d\d:\d\d|[A-Z]+(?:/[\w+-]+){0,2}", _zone
    if letter == "O" or (letter, count) == ("Z", 4):
        return "offset", r"GMT(?:[+-]\d\d?(?::\d\d)?)?", _zone
    if letter in "XxZ":
        colon = count == 5 or (count == 3 and letter != "Z")
        digits = r"\d\d:\d\d" if colon else r"\d\d(?:\d\d)?" if count == 1 and letter != "Z" else r"\d{4}"
        return (
            "offset",
            "[+-]" + digits + ("|Z" if letter == "X" or (letter, count) == ("Z", 5) else ""),
            _zone,
        )
    widest = {"D": 3, "n": 9, "N": 14, "A": 8}.get(letter, 2)
    return name, f"[0-9]{{{count},{max(count, widest)}}}", int


class Parser:
    def __init__(self, pattern: str, locale: str | None) -> None:
        self._fields: list[tuple[str, Callable[[str], Any]]] = []
        self._match = re.compile(self._expression(_tokens(pattern), locale), re.I).fullmatch

    def _expression(self, tokens: list[Token], locale: str | None) -> str:
        parts = []
        for token in tokens:
            if isinstance(token, str):
                parts.append(re.escape(token))
            elif isinstance(token, list):
                parts.append(f"(?:{self._expression(token, locale)})?+")
            else:
                name, expression, convert = _reader(*token, locale)
                self._fields.append((name, convert))
                parts.append(f"({expression})")
        if len(self._fields) > 40:
            raise ValueError("the pattern has more than 40 fields")
        return "".join(parts)

    def parse(self, text: str, mode: str | None) -> Any:
        """A date, a time or both: whatever the text holds in full."""
        found = self._match(text)
        if not found:
            raise ValueError("the text does not fit the pattern")
        parts = zip(self._fields, found.groups(), strict=True)
        fields = {name: convert(part) for (name, convert), part in parts if part is not None}
        day, (clock, carry) = _day(fields, mode), _clock(fields)
        if clock is None:
            if day is None:
                raise ValueError("the pattern gives neither a whole date nor a time")
            return day
        value: Any = clock
        if day is not None:
            value = datetime.combine(day + timedelta(1) if carry else day, clock)
            if "zone" in fields:
                value = value.astimezone(fields["zone"]) if "offset" in fields else temporal.past_gap(value)
        return temporal.with_nanos(value, fields.get("n", 0) % 1000)


def _day(fields: dict[str, Any], mode: str | None) -> date | None:
    year, month, day = fields.get("y"), fields.get("M"), fields.get("d")
    if year is None:
        return None
    if month is not None and day is not None:
        if mode == "LENIENT":
            found: date = temporal.add_months(date(year, 1, 1), month - 1) + timedelta(day - 1)
        elif 28 < day <= 31 and mode != "STRICT" and 1 <= month <= 12:
            found = date(year, month, min(day, monthrange(year, month)[1]))
        else:
            found = date(year, month, day)
    elif "D" in fields:
        found = date(year, 1, 1) + timedelta(fields["D"] - 1)
        if found.year != year or month not in (None, found.month):
            raise ValueError("the day of the year (D) does not fit; the day of the month is d")
    else:
        return None
    if fields.get("E", found.isoweekday()) != found.isoweekday():
        raise ValueError("the day of the week does not fit the date")
    return found


def _clock(fields: dict[str, Any]) -> tuple[time | None, bool]:
    """The time, and whether it was 24:00."""
    hour = fields.get("H")
    if hour is None and "k" in fields:
        hour = 0 if fields["k"] == 24 else fields["k"]
    half = fields.get("h", fields.get("K"))
    if half is not None and half > 12:
        raise ValueError("h is an hour from 1 to 12; H goes to 23")
    if hour is None and half is not None and "a" in fields:
        hour = half % 12 + 12 * (fields["a"] - 1)
    if hour is None:
        return None, False
    if fields.get("a", hour // 12 + 1) != hour // 12 + 1:
        raise ValueError("AM or PM does not fit the hour")
    rest = fields.get("m", 0), fields.get("s", 0), fields.get("n", 0) // 1000
    midnight = hour == 24 and not any(rest)
    return time(0 if midnight else hour, *rest, fields.get("offset") or fields.get("zone")), midnight


parser = lru_cache(maxsize=512)(Parser)
