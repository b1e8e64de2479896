"""Exact arithmetic on int and Decimal, whatever the thread's decimal context."""

import math
import re
from decimal import ROUND_HALF_EVEN, Context, Decimal, Inexact, InvalidOperation, Overflow
from typing import Any

from hinny.dataweave.errors import DivisionByZero, Error

MAX_DIGITS = 4000
Number = int | Decimal
_RANGE: dict[str, Any] = {"Emax": MAX_DIGITS, "Emin": -MAX_DIGITS, "rounding": ROUND_HALF_EVEN}
EXACT = Context(MAX_DIGITS, traps=[Inexact, InvalidOperation, Overflow], **_RANGE)
ROUNDING = Context(2 * MAX_DIGITS, traps=[InvalidOperation, Overflow], **_RANGE)
_DECIMAL128 = Context(34, traps=[InvalidOperation, Overflow], **_RANGE)
_LARGEST = 10**MAX_DIGITS
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?").fullmatch


def parse(text: str) -> Number | None:
    if len(text) < MAX_DIGITS:
        if text.isdecimal():
            return int(text)
        if text.replace(".", "", 1).isdecimal():
            return Decimal(text)
    if not _NUMBER(text):
        return None
    number = EXACT.create_decimal(text)
    return int(number) if number.as_tuple().exponent == 0 else number


def exact(number: Any) -> Number:
    """Any of the host's numbers. A float means the digits that it prints as."""
    if type(number) is int:
        return number
    if isinstance(number, int):
        return int(number)
    decimal = Decimal(float.__repr__(number) if isinstance(number, float) else number)
    if not decimal.is_finite():
        raise Error(f"{decimal} is not a Number.")
    return decimal


def text(number: Any) -> str:
    """As Java prints it, without zeros at the end of a fraction."""
    if type(number) is int and -_LARGEST < number < _LARGEST:
        return str(number)
    spelt = str(Decimal(exact(number)))
    if "E+" in spelt:
        return spelt
    if "E" in spelt:
        return str(ROUNDING.normalize(Decimal(spelt))).lstrip("-" if not number else "")
    spelt = spelt.rstrip("0").rstrip(".") if "." in spelt else spelt
    return "0" if spelt == "-0" else spelt


def _tidy(number: Decimal) -> Number:
    whole = int(number)
    return whole if whole == number else number


def _whole(left: Number, right: Number) -> bool:
    return left == int(left) and right == int(right)


def multiply(left: Number, right: Number) -> Number:
    if type(left) is int and type(right) is int:
        product = left * right
        if -_LARGEST < product < _LARGEST:
            return product
        raise OverflowError
    decimal = EXACT.multiply(left, right)
    return int(decimal) if "E" in str(decimal) and _whole(left, right) else decimal


def divide(left: Number, right: Number) -> Number:
    if not right:
        raise DivisionByZero(f"Division by zero: {text(left)} / 0.")
    quotient = _DECIMAL128.divide(left, right)
    # Java's 100 / 0.5 is 2.0E+2, and Mule prints it so.
    return quotient if "E" in str(quotient) and not _whole(left, right) else _tidy(quotient)


def modulo(left: Number, right: Number) -> Number:
    if not right:
        raise DivisionByZero(f"Division by zero: {text(left)} mod 0.")
    if type(left) is int and type(right) is int and left >= 0 < right:
        return left % right
    return _tidy(EXACT.remainder(left, right))


def power(base: Number, exponent: Number) -> Number:
    if exponent != int(exponent):
        if base < 0 or (not base and exponent < 0):
            raise Error(f"{text(base)} pow {text(exponent)} is not a Number.")
        return exact(math.pow(base, exponent))
    if not exponent:
        return 1
    if base == int(base):
        if exponent < 0:
            raise Error(f"Negative exponent: {text(base)} pow {text(exponent)}.")
        return int(EXACT.power(int(base), int(exponent)))
    return _tidy(_DECIMAL128.power(base, int(exponent)))
