"""The functions of dw::Core for text, numbers and dates, and those that read, write and log."""

import logging
import math
import random
import re
import uuid
from calendar import isleap
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from itertools import count
from typing import Any

from hinny.dataweave import formats
from hinny.dataweave.errors import Error
from hinny.dataweave.library import core_collections
from hinny.dataweave.library.core_collections import positions
from hinny.dataweave.runtime import decimals, temporal
from hinny.dataweave.runtime.coercion import to_date, to_string
from hinny.dataweave.runtime.functions import Callback, taking
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.regex import pattern
from hinny.dataweave.runtime.values import (
    Namespace,
    Regex,
    TypeName,
    hold,
    is_null,
    items,
    make_key,
    note,
    type_name,
)

MODULE = Module(contains=core_collections.MODULE["contains"])
define = MODULE.define
_log = logging.getLogger("hinny.dataweave")
_TRIMMED = "".join(map(chr, range(33)))


def _groups(found: re.Match[str]) -> list[Any]:
    return [found[0], *found.groups()]


def _literal(text: str) -> re.Pattern[str]:
    return re.compile(re.escape(text))


def split(text: str, separator: str | re.Pattern[str], limit: int = 0) -> list[str]:
    """As in Java, empty parts at the end are dropped, unless there is a limit. One below 0 is no bound."""
    if isinstance(separator, str):
        parts = text.split(separator) if separator else list(text)
    else:
        cuts = [found.span() for found in separator.finditer(text) if found.end()]
        cuts = cuts[: limit - 1] if limit > 0 else cuts
        starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
        parts = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    while parts and not (parts[-1] or limit):
        parts.pop()
    return parts if text else [""]


def _replacing(text: str, wanted: re.Pattern[str]) -> Callback:
    def replace(replacement: Callback) -> str:
        make, numbers = taking(replacement, 2), count()
        return wanted.sub(lambda found: to_string(make(_groups(found), next(numbers))), text)

    return replace


def _match(text: str, wanted: Regex) -> list[Any]:
    found = pattern(wanted.source).fullmatch(text)
    return _groups(found) if found else []


def _starts(text: str, wanted: Regex) -> list[list[int]]:
    found = pattern(wanted.source).finditer(text)
    return [[each.start(group) for group in range(each.re.groups + 1)] for each in found]


MODULE.add("upper", "String", str.upper, null=None)
MODULE.add("lower", "String", str.lower, null=None)
MODULE.add("trim", "String", lambda text: text.strip(_TRIMMED), null=None)
MODULE.add("isBlank", "String", lambda text: not text.strip(_TRIMMED), null=True)
MODULE.add("startsWith", "String String", str.startswith, null=False)
MODULE.add("endsWith", "String String", str.endswith, null=False)
MODULE.add("contains", "String String", str.__contains__)
MODULE.add("contains", "String Regex", lambda text, wanted: bool(pattern(wanted.source).search(text)))
MODULE.add("splitBy", "String String", split, null=None)
MODULE.add("splitBy", "String Regex", lambda text, wanted: split(text, pattern(wanted.source)))
MODULE.add("joinBy", "Stream String", lambda array, glue: glue.join(map(to_string, items(array))), null=None)
MODULE.add("match", "String Regex", _match, null=None)
MODULE.add("matches", "String Regex", lambda text, r: bool(pattern(r.source).fullmatch(text)), null=False)
MODULE.add(
    "scan", "String Regex", lambda text, r: [*map(_groups, pattern(r.source).finditer(text))], null=None
)
MODULE.add("replace", "String String", lambda text, wanted: _replacing(text, _literal(wanted)))
MODULE.add("replace", "String Regex", lambda text, wanted: _replacing(text, pattern(wanted.source)))
MODULE.add("replace", "Null Any", lambda *_: lambda replacement: None)
MODULE.add("with", "Function Function", lambda start, finish: taking(start, 1)(finish))
MODULE.add("find", "String String", lambda text, part: [m.start() for m in _literal(part).finditer(text)])
MODULE.add("find", "String Regex", _starts)
MODULE.add("find", "Stream Any", lambda array, wanted: list(positions(array, wanted)))
MODULE.add("find", "Null Any", lambda *_: [])
MODULE.add("indexOf", "String String", str.find, null=-1)
MODULE.add("indexOf", "Stream Any", lambda array, wanted: next(positions(array, wanted), -1))
MODULE.add("lastIndexOf", "String String", str.rfind, null=-1)
MODULE.add("lastIndexOf", "Stream Any", lambda array, wanted: max(positions(array, wanted), default=-1))


@define("sqrt", "Number")
def _square_root(number: Any) -> Any:
    if number < 0:
        raise Error(f"The square root of {decimals.text(number)} is not a Number.")
    return decimals.exact(math.sqrt(number))


@define("now", "")
def now() -> datetime:
    """To the millisecond, as on Java 8. Salesforce takes no more digits."""
    moment = datetime.now().astimezone()
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


MODULE.add("abs", "Number", lambda number: abs(number) if type(number) is int else number.copy_abs())
MODULE.add("ceil", "Number", math.ceil)
MODULE.add("floor", "Number", math.floor)
MODULE.add("round", "Number", lambda number: int(Decimal(number).to_integral_value(ROUND_HALF_UP)))
MODULE.add("mod", "Number Number", decimals.modulo)
MODULE.add("pow", "Number Number", decimals.power)
MODULE.add("isEven", "Number", lambda number: decimals.modulo(number, 2) == 0)
MODULE.add("isOdd", "Number", lambda number: decimals.modulo(number, 2) != 0)
MODULE.add("isInteger", "Number", lambda number: number == int(number))
MODULE.add("isDecimal", "Number", lambda number: number != int(number))
MODULE.add("random", "", lambda: decimals.exact(random.random()))
MODULE.add("randomInt", "Number", lambda bound: math.floor(random.random() * float(bound)))
MODULE.add("uuid", "", lambda: str(uuid.uuid4()))
MODULE.add("daysBetween", "Date Date", lambda start, end: (end - start).days)
for _kinds in ("DateTime DateTime", "Date DateTime", "DateTime Date"):
    MODULE.add("daysBetween", _kinds, lambda start, end: (to_date(end) - to_date(start)).days)
for _kind in ("DateTime", "Date"):
    MODULE.add("isLeapYear", _kind, lambda value: isleap(temporal.field(value, "year")))

MODULE.add("typeOf", "Any", lambda value: TypeName(type_name(value)))
MODULE.add("then", "Any Function", lambda value, then: None if is_null(value) else taking(then, 1)(value))
MODULE.add("onNull", "Any Function", lambda value, other: taking(other, 0)() if is_null(value) else value)


@define("xsiType", "String Namespace")
def _xsi_type(name: str, namespace: Namespace) -> dict[str, Any]:
    return {make_key("type", formats.XSI, None): note(f"{namespace.prefix}:{name}", {"namespace": namespace})}


@define("write", "Any String? Object?")
def _write(value: Any, mime: str = formats.DATAWEAVE, properties: Any = None) -> Any:
    if formats.mime_type(mime) == formats.BINARY:
        return b"".join(formats.chunks(value, mime, properties))
    return value if formats.mime_type(mime) == formats.JAVA else formats.render(value, mime, properties)


def _logger(name: str, level: int) -> None:
    def log(prefix: str, value: Any) -> Any:
        value = hold(value)
        if _log.isEnabledFor(level):
            _log.log(level, "%s%s", prefix and f"{prefix} - ", formats.to_text(value))
        return value

    MODULE.add(name, "Any", lambda value: log("", value))
    MODULE.add(name, "String Any", log)


_logger("log", logging.INFO)
for _level in ("Debug", "Info", "Warn", "Error"):
    _logger("log" + _level, getattr(logging, _level.upper()))
