"""Fits a value to its column, by the same rules on every database, and refuses one that would change."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.exact import ExactFloat, Interval, JsonNull, JsonString, SessionTime
from hinny.connectors.sql.tables import Column, Kind
from hinny.connectors.sql.values import NULL, as_json, as_text, naive_utc, standard
from hinny.model.tables import Lines

_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_FINER_THAN_PYTHON = re.compile(r"[.,]\d{6}0*[1-9]")
# As databases spell a time, or as Python does a timedelta.
_TIME = re.compile(
    r"(?:(-?\d+) days?, )?(-)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.I | re.A
)
_HEX = re.compile(r"\\x(?:[0-9a-f]{2})*+", re.I)
_LARGEST_WHOLE = {Kind.INTEGER: 2**63 - 1, Kind.DECIMAL: 2**63 - 1, Kind.FLOAT: 2**53}


def shown(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def refuse_change(value: Any, column: Column, how: str) -> None:
    if column.exact:
        raise Refused(
            f"{shown(value)} would {how} in a column of type {column.type}. Convert it in a step, or pass "
            "exact=False to let the database do so"
        )


def number(value: Any) -> Decimal:
    if isinstance(value, int | Decimal):
        return Decimal(value)
    if isinstance(value, float):
        return Decimal(repr(value))
    try:
        # As text, NaN is how an empty cell has come out of some program.
        if isinstance(value, str) and "_" not in value and not (parsed := Decimal(value)).is_nan():
            return parsed
    except InvalidOperation:
        pass
    raise Refused(f"{shown(value)} is not a number")


def _has_scale(value: Decimal, scale: int) -> bool:
    _, digits, exponent = value.as_tuple()
    return isinstance(exponent, str) or exponent >= -scale or not any(digits[exponent + scale :])


def _integer(value: Any, column: Column) -> int:
    exact = Decimal(value) if type(value) is float else number(value)
    if not exact.is_finite() or not _has_scale(exact, 0):
        raise Refused(f"{shown(value)} is not a whole number")
    if exact and exact.adjusted() > 130:
        raise Refused(f"{shown(exact)} is out of range")
    return int(exact)


def _decimal(value: Any, column: Column) -> Decimal:
    exact = number(value)
    if column.scale is not None and not _has_scale(exact, column.scale):
        # Past its 15th digit a float holds the noise of arithmetic, as 0.1 + 0.2 does.
        if type(value) is float and _has_scale(meant := Decimal(f"{value:.15g}"), column.scale):
            return meant
        refuse_change(value, column, "be rounded")
    return exact


def as_single(value: float) -> float:
    return float(struct.unpack("=f", struct.pack("=f", value))[0])


def _float(value: Any, column: Column) -> float:
    if type(value) is float and column.kind is Kind.FLOAT and column.scale is None:
        return value
    exact = _decimal(value, column)
    stored = as_single(float(exact)) if column.kind is Kind.SINGLE else float(exact)
    if exact.is_finite() and Decimal(repr(stored)) != exact:
        # No float is 0.1. It is enough that the float has every digit that was given.
        digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0"))
        if Decimal(f"{stored:.{digits - 1}e}") != exact:
            refuse_change(value, column, "be rounded")
    return stored


def _boolean(value: Any, column: Column) -> Any:
    if isinstance(value, str):
        value = _TRUTH.get(value.strip().lower(), value)
    # MySQL's BOOLEAN is a small integer, and some tables use it as one.
    return value if isinstance(value, bool | bytes) else _integer(value, column)


def _moment(value: Any, column: Column) -> datetime:
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    else:
        try:
            moment = datetime.fromisoformat(value.strip())
        except (AttributeError, TypeError, ValueError):
            # Each database has its own guess at 01/02/26.
            raise Refused(
                f"{shown(value)} is not a valid date written like 2026-01-31 or 2026-01-31 09:30:00. "
                "Convert other spellings in a step, or with columns= in files.read"
            ) from None
    _check_fraction(value, moment.microsecond, column)
    return moment


def _check_fraction(value: Any, microseconds: int, column: Column) -> None:
    is_too_fine = column.scale is not None and column.scale < 6 and microseconds % 10 ** (6 - column.scale)
    if is_too_fine or (isinstance(value, str) and _FINER_THAN_PYTHON.search(value)):
        refuse_change(value, column, "lose a fraction of a second")


def _date(value: Any, column: Column) -> date:
    moment = _moment(value, column)
    if moment.time() != time():
        refuse_change(value, column, "lose its time of day")
    return moment.date()


def _instant(value: Any, column: Column) -> datetime:
    return _moment((value.instant or value) if isinstance(value, SessionTime) else value, column)


def _time(value: Any, column: Column) -> str:
    """As text, since MySQL's TIME is also a length of time, and PostgreSQL's day ends at 24:00."""
    if type(value) is timedelta or (isinstance(value, Interval) and not re.search("mon|year", str(value))):
        span = value
    elif match := _TIME.fullmatch(str(value).strip()):
        days, minus, hours, minutes, seconds, half = match.groups()
        hour = int(hours) % 12 + 12 * (half.lower() == "p") if half and int(hours) <= 12 else int(hours)
        span = timedelta(hours=hour, minutes=int(minutes), microseconds=int(Decimal(seconds or 0) * 10**6))
        span = timedelta(int(days or 0)) + (-span if minus else span)
    elif column.exact:
        raise Refused(f"{shown(value)} is not a time written like 09:30:00, with no date or zone")
    else:
        return as_text(value)
    _check_fraction(value, span.microseconds, column)
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    sign = "-" if span.days < 0 else ""
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"


def _binary(value: Any, column: Column) -> bytes:
    if isinstance(value, bytes | UUID):
        return value if isinstance(value, bytes) else value.bytes
    if not column.exact:
        return as_text(value).encode()
    if isinstance(value, str) and _HEX.fullmatch(value):
        return bytes.fromhex(value[2:])
    raise Refused(
        f"{shown(value)} is not bytes, and could stand for several. Convert it in a step, as with "
        "base64.b64decode or str.encode"
    )


def _json(value: Any, column: Column) -> Any:
    return value if type(value) in (str, bytes) else as_json(value)


_FITTERS: dict[Kind, Callable[[Any, Column], Any]] = {
    Kind.TEXT: lambda value, column: value if isinstance(value, bytes) else as_text(value),
    Kind.INTEGER: _integer,
    Kind.DECIMAL: _decimal,
    Kind.FLOAT: _float,
    Kind.SINGLE: _float,
    Kind.BOOLEAN: _boolean,
    Kind.DATE: _date,
    Kind.TIME: _time,
    Kind.TIMESTAMP: lambda value, column: naive_utc(_moment(value, column)),
    Kind.INSTANT: _instant,
    Kind.BINARY: _binary,
    Kind.JSON: _json,
    Kind.OTHER: lambda value, column: value,
}


def content(value: Any) -> Any:
    """A JSON string or null as a plain value, for a column that holds neither text nor JSON."""
    return None if value is JsonNull.NULL else str.__str__(value) if type(value) is JsonString else value


def fit(value: Any, column: Column) -> Any:
    """A standard value that suits the column. Empty text is NULL where text cannot be meant."""
    value, kind = standard(value), column.kind
    if kind not in (Kind.TEXT, Kind.JSON):
        value = content(value)
    if value is None or (type(value) is str and not value and kind is not Kind.TEXT):
        return None
    fitted = _FITTERS[kind](value, column)
    return ExactFloat("NaN") if type(fitted) is float and fitted != fitted else fitted


# Proofs that a whole column needs no fitting. Each makes a few passes that run in C.


def _without_nulls(values: list[Any], wanted: type) -> list[Any] | None:
    """None unless each value is None or of just this type. Among Nones, zeros and empty texts go too."""
    if not values or type(values[0]) not in (wanted, NULL):
        return None
    types = list(map(type, values))
    if (count := types.count(wanted)) == len(values):
        return values
    return list(filter(None, values)) if count + types.count(NULL) == len(values) else None


def joined(values: list[Any]) -> str | None:
    """The values as lines, if each is None or text that can be encoded."""
    if isinstance(values, Lines):
        lines = values.text
    elif (texts := _without_nulls(values, str)) is not None:
        lines = "\n".join(texts)
    else:
        return None
    return lines if is_encodable(lines) else None


def is_encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def are_plain_numbers(values: list[Any], column: Column) -> bool:
    """Whether all are None, or numbers that a column of this kind takes as they are."""
    largest = _LARGEST_WHOLE.get(column.kind)
    if largest and (column.scale or 0) >= 0 and (whole := _without_nulls(values, int)) is not None:
        return not whole or (-largest <= min(whole) and max(whole) <= largest)
    if (
        column.kind is Kind.FLOAT
        and column.scale is None
        and (floats := _without_nulls(values, float)) is not None
    ):
        return math.isfinite(sum(floats))  # A NaN or an infinity among them leaves no finite sum.
    return False
