"""The operators of MEL, and the parts of Java's library that applications commonly call."""

from __future__ import annotations

import math
import operator
import random
import re
import uuid
from collections.abc import Callable, Mapping, MutableMapping, Sized
from datetime import UTC, date
from decimal import Decimal, InvalidOperation
from typing import Any

from hinny.dataweave import java_regex
from hinny.dataweave.library.core_scalars import split
from hinny.mule.mule3.mel import dates, exceptions
from hinny.mule.runtime.documents import is_array, shown
from hinny.mule.runtime.visit import pause

text = shown
EMPTY: Any = object()
_NUMBERS = (int, Decimal, float)


def number(value: Any) -> int | Decimal:
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return value
    try:
        if (found := Decimal(str(value))).is_finite() and abs(found.adjusted()) < 1000:
            return int(found) if found.as_tuple().exponent == 0 else found
    except InvalidOperation:
        pass
    raise ValueError(f'For input string: "{text(value)}"')


def whole(value: Any) -> int:
    if isinstance(value, str) and not re.fullmatch(r"[+-]?\d+", value):
        raise ValueError(f'For input string: "{value}"')
    return int(number(value))


def truth(value: Any) -> bool:
    return value.lower() == "true" if isinstance(value, str) else bool(value)


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return len(value) == 0 if isinstance(value, Sized) else value in (None, 0, False)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Text is compared with a number as a number, and with a boolean as one."""
    if isinstance(left, bool) or isinstance(right, bool):
        return (text(left), text(right)) if isinstance(left, str) or isinstance(right, str) else (left, right)
    is_mixed = isinstance(left, _NUMBERS) != isinstance(right, _NUMBERS)
    return (number(left), number(right)) if is_mixed else (left, right)


def equal(left: Any, right: Any) -> bool:
    if left is EMPTY or right is EMPTY:
        return is_empty(right if left is EMPTY else left)
    try:
        return bool(operator.eq(*_alike(left, right)))
    except ValueError:
        return False


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: left is not None and right is not None and compare(*_alike(left, right))


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return text(left) + text(right)
    return [*left, *right] if isinstance(left, list) else number(left) + number(right)


def _divide(left: Any, right: Any) -> Decimal:
    return Decimal(repr(float(number(left)) / float(number(right))))


def _contains(whole: Any, part: Any) -> bool:
    return whole is not None and (text(part) in whole if isinstance(whole, str) else part in whole)


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "+": _add,
    "-": lambda left, right: number(left) - number(right),
    "*": lambda left, right: number(left) * number(right),
    "/": _divide,
    "%": lambda left, right: number(Decimal(number(left)) % number(right)),
    "contains": _contains,
    "~=": lambda left, right: bool(java_regex(right).fullmatch(text(left))),
}
TYPES: dict[str, Callable[[Any], bool]] = {
    "NullPayload": lambda value: value is None,
    "String": lambda value: isinstance(value, str),
    "Boolean": lambda value: isinstance(value, bool),
    **dict.fromkeys(("Map", "HashMap"), lambda value: isinstance(value, Mapping)),
    **dict.fromkeys(("List", "ArrayList", "Collection", "Iterator"), is_array),
    **dict.fromkeys(("Integer", "Long"), lambda value: type(value) is int),
    **dict.fromkeys(("Double", "BigDecimal"), lambda value: isinstance(value, Decimal | float)),
    "Number": lambda value: type(value) in _NUMBERS,
    "Date": lambda value: isinstance(value, date),
}


def select(value: Any, key: Any) -> Any:
    """For value.key and value[key]."""
    if value is None:
        raise TypeError(f"{text(key)} is asked of null")
    if isinstance(value, Mapping):
        try:
            return value[key]
        except KeyError:
            return None
    if not isinstance(key, str):
        items = value if isinstance(value, list | str) else list(value)
        if not 0 <= (index := whole(key)) < len(items):
            raise IndexError(f"Index: {index}, Size: {len(items)}")
        return items[index]
    bean = key[:1].upper() + key[1:]
    if name := next((each for each in (key, f"get{bean}", f"is{bean}") if each in METHODS), None):
        return METHODS[name](value)
    raise AttributeError(f"{text(value)[:40]} has no property {key}")


def getter(name: str) -> Callable[[Any], Any] | None:
    """For getFailedRecords() and the like, on what stands in for a bean."""
    if not (found := re.fullmatch(r"(?:get|is)([A-Z])(\w*)|(failedOn)(\w+)", name)):
        return None
    key = name if found[3] else found[1].lower() + found[2]

    def get(value: Any) -> Any:
        if not isinstance(value, Mapping) or key not in value:
            raise AttributeError(f"{text(value)[:40]} has no method {name}()")
        return value[key]

    return get


def _size(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else sum(1 for _ in value)


def _put(mapping: MutableMapping[Any, Any], key: Any, value: Any) -> Any:
    earlier, mapping[key] = mapping.get(key), value
    return earlier


def _remove(value: Any, what: Any) -> Any:
    if isinstance(value, MutableMapping):
        return value.pop(what, None)
    return value.pop(what) if isinstance(what, int) else what in value and not value.remove(what)


def _substring(value: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(value) if end is None else end) <= len(value):
        raise IndexError(f"String index out of range: {start if end is None else end}")
    return value[start:end]


def _replacing(count: int) -> Callable[[str, str, str], str]:
    def replace(value: str, old: str, new: str) -> str:
        def filled(found: re.Match[str]) -> str:
            return re.sub(r"\\(.)|\$(\d)", lambda sign: sign[1] or found[int(sign[2])] or "", new)

        return java_regex(old).sub(filled, value, count)

    return replace


CHANGING: dict[str, Callable[..., Any]] = {
    "put": _put,
    "putAll": lambda value, other: value.update(other),
    "remove": _remove,
    "add": lambda value, *given: (
        number(value) + number(*given)
        if isinstance(value, _NUMBERS)
        else not value.insert(*(len(value), *given)[-2:])
    ),
    "addAll": lambda value, other: not value.extend(other),
    "clear": lambda value: value.clear(),
    "setPayload": lambda value, payload: value.__setitem__("payload", payload),
}
METHODS: dict[str, Callable[..., Any]] = {
    **CHANGING,
    "get": select,
    "size": _size,
    "length": _size,
    "isEmpty": lambda value: not _size(value),
    "contains": _contains,
    "containsKey": lambda value, key: key in value,
    "containsValue": lambda value, item: item in value.values(),
    "keySet": list,
    "values": lambda value: list(value.values()),
    "entrySet": lambda value: [{"key": key, "value": item} for key, item in value.items()],
    "hasNext": lambda value: bool(_size(value)),
    "equals": lambda value, other: bool(value == other),
    "toString": lambda value, pattern=None: dates.format_time(value, pattern) if pattern else text(value),
    "payloadAs": lambda message, kind: text(message["payload"]),
    "getPayloadAsString": lambda message: text(message["payload"]),
    "getResultForStep": lambda result, step: result.steps.get(step),
    "equalsIgnoreCase": lambda value, other: isinstance(other, str) and value.lower() == other.lower(),
    "compareTo": lambda value, other: (value > other) - (value < other),
    "toUpperCase": str.upper,
    "toLowerCase": str.lower,
    "trim": str.strip,
    "concat": str.__add__,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "replace": str.replace,
    "replaceAll": _replacing(0),
    "replaceFirst": _replacing(1),
    "matches": OPERATORS["~="],
    "split": lambda value, separator, limit=0: split(value, java_regex(separator), limit),
    "substring": _substring,
    "charAt": select,
    "indexOf": lambda value, part: value.index(part) if part in value else -1,
    "lastIndexOf": str.rfind,
    **dict.fromkeys(("intValue", "longValue"), whole),
    "doubleValue": lambda value: Decimal(number(value)),
    "subtract": OPERATORS["-"],
    "multiply": OPERATORS["*"],
    "causedBy": exceptions.caused_by,
    "causedExactlyBy": exceptions.caused_exactly_by,
    "causeMatches": exceptions.cause_matches,
    **dates.METHODS,
}
CONSTANTS = {"DateTimeZone.UTC": UTC, "Boolean.TRUE": True, "Boolean.FALSE": False}
_DECIMAL = (
    "Double.parseDouble",
    "Double.valueOf",
    "Float.parseFloat",
    "new Double",
    "new BigDecimal",
    "str2double",
    "str2decimal",
)
_WHOLE = ("Integer.parseInt", "Integer.valueOf", "Long.parseLong", "Long.valueOf", "new Integer", "new Long")
#: Static methods, constructors, and DataMapper's helpers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_WHOLE, whole),
    **dict.fromkeys(_DECIMAL, lambda value: None if value is None else Decimal(number(value))),
    **dict.fromkeys(("Boolean.parseBoolean", "Boolean.valueOf", "str2bool"), truth),
    **dict.fromkeys(("String.valueOf", "Integer.toString", "new String"), text),
    **dict.fromkeys(("new HashMap", "new LinkedHashMap"), lambda other=(): dict(other)),
    **dict.fromkeys(("new ArrayList", "new LinkedList"), lambda other=(): list(other)),
    **dates.FUNCTIONS,
    "UUID.randomUUID": lambda: str(uuid.uuid4()),
    "Thread.sleep": lambda millis: pause(whole(millis) / 1000),
    "NullPayload.getInstance": lambda: None,
    "Math.abs": abs,
    "Math.max": max,
    "Math.min": min,
    "Math.floor": math.floor,
    "Math.ceil": math.ceil,
    "Math.round": lambda value: math.floor(number(value) + Decimal("0.5")),
    "Math.random": lambda: Decimal(repr(random.random())),
    **dict.fromkeys(
        (f"{old}2{new}" for old in ("str", "long", "double", "decimal") for new in ("integer", "long")),
        lambda value: None if value in (None, "") else whole(value),
    ),
    **dict.fromkeys(("num2str", "toString"), lambda value: None if value is None else text(value)),
    "upperCase": lambda value: value and value.upper(),
    "lowerCase": lambda value: value and value.lower(),
    "trim": lambda value: value and value.strip(),
    "concat": lambda *values: "".join(map(text, values)),
    "length": lambda value: len(value or ""),
    "isnull": lambda value: value is None,
    "isBlank": lambda value: not (value or "").strip(),
    "nvl": lambda value, other: other if value is None else value,
}
