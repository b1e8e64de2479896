"""dw::core::Numbers and dw::util::Math."""

import math
import string
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.runtime import decimals
from hinny.dataweave.runtime.coercion import refuse
from hinny.dataweave.runtime.overloads import Module

_PI = Decimal("3.14159265358979323846")
_DIGITS = string.digits + string.ascii_lowercase
NUMBERS, MATH = Module(), Module(PI=_PI, E=Decimal("2.7182818284590452354"))


def _radix(radix: Any) -> int:
    if not 2 <= radix <= 36:
        raise Error(f"The radix must be from 2 to 36, but is {decimals.text(radix)}.")
    return int(radix)


@NUMBERS.define("toRadixNumber", "Number Number")
def _spell(number: Any, radix: Any) -> str:
    rest, digits = abs(int(number)), []
    while rest:
        rest, digit = divmod(rest, _radix(radix))
        digits.append(_DIGITS[digit])
    return "-" * (int(number) < 0) + ("".join(reversed(digits)) or "0")


@NUMBERS.define("fromRadixNumber", "String Number")
def _parse(text: str, radix: Any) -> int:
    digits = text[text[:1] in "+-" :].lower()
    if not 0 < len(digits) < decimals.MAX_DIGITS or digits.strip(_DIGITS[: _radix(radix)]):
        raise refuse(text, "Number", f"in radix {decimals.text(radix)}")
    return int(text, _radix(radix))


for _name, _base in (("Binary", 2), ("Hex", 16)):
    NUMBERS.add("to" + _name, "Number", partial(_spell, radix=_base), null=None)
    NUMBERS.add("from" + _name, "String", partial(_parse, radix=_base), null=None)


def _approximate(function: Callable[[float], float], number: Any) -> Any:
    try:
        return decimals.exact(function(float(number)))
    except ValueError:
        return None


for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "log10"):
    MATH.add(_name, "Number", partial(_approximate, getattr(math, _name)))
MATH.add("logn", "Number", partial(_approximate, math.log))
MATH.add("toRadians", "Number", lambda degrees: decimals.divide(decimals.multiply(degrees, _PI), 180))
MATH.add("toDegrees", "Number", lambda radians: decimals.divide(decimals.multiply(radians, 180), _PI))
