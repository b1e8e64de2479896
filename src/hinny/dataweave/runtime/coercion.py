"""`as`: one function for each type that a value can become. Each takes the value and maybe a schema."""

import base64
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import partial
from itertools import islice
from typing import Any

from hinny.dataweave.errors import CoercionError, Error
from hinny.dataweave.runtime import date_patterns, decimals, regex, temporal
from hinny.dataweave.runtime.number_patterns import number_pattern
from hinny.dataweave.runtime.temporal import bare
from hinny.dataweave.runtime.values import (
    KINDS,
    Key,
    Namespace,
    Noted,
    Period,
    Regex,
    Single,
    Uri,
    entries,
    note,
    sole,
    type_name,
)

Schema = Mapping[str, Any] | None
_MICROSECONDS = {"milliseconds": 10**3, "seconds": 10**6, "minutes": 6 * 10**7, "hours": 36 * 10**8}
_MICROSECONDS["days"] = 24 * _MICROSECONDS["hours"]
_TEMPORAL = ("Date", "DateTime", "Time")
_LOCAL_DATETIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?", re.A).fullmatch
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.A).fullmatch


def _sketch(value: Any, depth: int) -> str:
    name = KINDS[type(value)]
    if name == "Object" and isinstance(value, Mapping):
        pairs = islice(entries(value), 4 if depth else 0)
        shown = [f"{key}: {_sketch(item, depth - 1)}" for key, item in pairs]
        return "{" + ", ".join(shown + ["..."] * (len(value) > len(shown))) + "}"
    if name == "Array" and isinstance(value, list | tuple):
        shown = [_sketch(item, depth - 1) for item in value[: 4 if depth else 0]]
        return "[" + ", ".join(shown + ["..."] * (len(value) > len(shown))) + "]"
    if name == "Null":
        return "null"
    if name == "Unknown":
        return f"Python's {type(value).__name__}"
    if name == "Binary":
        return f"{len(value)} bytes"
    if name not in _TEXTS:
        return "..."
    text = str(value) if isinstance(value, float) else _TEXTS[name](value)
    # A long text is left out whole: the start of a secret would not be recognised and masked.
    text = text if len(text) <= 200 else f"{len(text):,} characters"
    return f'"{text}"' if name in ("String", "Key") else text


def describe(value: Any) -> str:
    """The value for an error message: `String ("abc")`."""
    name = type_name(value)
    return name if name in ("Null", "Function") else f"{name} ({_sketch(value, 1)})"


def refuse(value: Any, target: str, why: object = "") -> CoercionError:
    """In Mule's own words, since scripts and alerts look for them."""
    shown = describe(value)
    if KINDS[type(value)] == "String":
        shown = f"String ({shown[9:-2]})"
    return CoercionError(f"Cannot coerce {shown} to {target}{f' {why}' if why else ''}")


def _option(schema: Mapping[str, Any], name: str) -> str | None:
    value = schema.get(name)
    return value if value is None or type(value) is str else to_string(value)


def decode(data: bytes, encoding: str | None) -> str:
    try:
        return bytes(data).decode(_codec(encoding, data), "replace")
    except (LookupError, ValueError):
        raise Error(f"Unknown encoding {encoding!r}.") from None


def encode(text: str, encoding: str | None) -> bytes:
    try:
        mark = b"\xfe\xff" if (encoding or "").upper() == "UTF-16" else b""
        return mark + text.encode(_codec(encoding, b""), "replace")
    except (LookupError, ValueError):
        raise Error(f"Unknown encoding {encoding!r}.") from None


def _codec(encoding: str | None, data: bytes) -> str:
    """Java's UTF-16 and UTF-32 are big-endian unless marked."""
    marked = data[:2] in (b"\xff\xfe", b"\xfe\xff") or data[:4] == b"\0\0\xfe\xff"
    wide = (encoding or "").upper() in ("UTF-16", "UTF-32")
    return f"{encoding}-BE" if wide and not marked else encoding or "utf-8"


def _binary_text(value: Any) -> str:
    return decode(value, _option(value.schema, "encoding") if isinstance(value, Noted) else None)


_TEXTS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(
        ("String", "Key", "Uri"), lambda value: str.__str__(value) if isinstance(value, str) else str(value)
    ),
    "Number": decimals.text,
    "Boolean": lambda value: "true" if value else "false",
    **dict.fromkeys(_TEMPORAL, temporal.iso_text),
    "Period": temporal.period_text,
    "TimeZone": temporal.zone_text,
    "Binary": _binary_text,
    "Regex": lambda value: value.source,
    "Type": lambda value: value.name,
    "Namespace": lambda value: value.uri,
}


def to_string(value: Any, schema: Schema = None) -> str:
    if schema is None and type(value) is str:
        return value
    name = KINDS[type(value := sole(value))]
    if schema:
        if schema.get("format") is not None and (name == "Number" or name in _TEMPORAL):
            return _formatted(value, schema)
        if name == "Binary" and "encoding" in schema:
            return decode(value, _option(schema, "encoding"))
    if name not in _TEXTS:
        raise refuse(value, "String")
    text = _TEXTS[name](value)
    return note(text, schema) if schema and "format" not in schema else text


def _formatted(value: Any, schema: Mapping[str, Any]) -> str:
    pattern = to_string(schema["format"])
    locale = _option(schema, "locale") if len(schema) > 1 else None
    if not isinstance(value, date | time):
        return number_pattern(pattern, locale).format(decimals.exact(value), _option(schema, "roundMode"))
    try:
        return date_patterns.formatter(pattern, locale)(value)
    except AttributeError as error:
        raise refuse(value, "String", f"with the format {pattern!r}: it has no {error.name}") from None
    except ValueError as error:
        raise refuse(value, "String", f"with the format {pattern!r}: {error}") from None


def formatting(schema: Mapping[str, Any]) -> Callable[[Any], str]:
    """`to_string` for a schema that has only a format. A date's pattern is looked up once."""
    try:
        write = date_patterns.formatter(to_string(schema["format"]), None)
    except (ValueError, Error):
        return partial(to_string, schema=schema)
    if schema["format"] == "yyyy-MM-dd":
        write = date.isoformat

    def format(value: Any) -> str:
        if type(value) is datetime or type(value) is date:
            try:
                return write(value)
            except (AttributeError, ValueError):
                pass  # The general way words the error.
        return to_string(value, schema)

    return format


def written(value: Any) -> str:
    """The text that a writer gives a simple value, which follows the format of its coercion."""
    if isinstance(value, Noted) and value.schema.get("format") is not None:
        return to_string(value, value.schema)
    return to_string(value)


def to_number(value: Any, schema: Schema = None) -> Any:
    number: decimals.Number | None
    if schema is None and type(value) is str and (number := decimals.parse(value)) is not None:
        return number
    name, given = KINDS[type(value := sole(value))], schema or {}
    if name == "Number":
        number = decimals.exact(value)
    elif name in ("String", "Key") and (pattern := _option(given, "format")) is not None:
        number = number_pattern(pattern, _option(given, "locale")).parse(to_string(value))
        if number is None:
            # As in Mule, `default` does not recover from this one.
            raise Error(*refuse(value, "Number", f"with the format {pattern!r}").args)
    elif name in ("String", "Key"):
        number = decimals.parse(to_string(value))
    elif name == "DateTime" and value.tzinfo:
        return temporal.instant(value) // _epoch_unit(given)
    elif name == "Period":
        return _period_number(value, _option(given, "unit"))
    else:
        number = None
    if number is None:
        raise refuse(value, "Number")
    return note(number, schema) if schema else number


def _epoch_unit(schema: Mapping[str, Any]) -> timedelta:
    unit = _option(schema, "unit") or "seconds"
    if unit not in ("seconds", "milliseconds"):
        raise Error(f"Invalid unit {unit!r}: a DateTime counts seconds or milliseconds.")
    return timedelta(microseconds=_MICROSECONDS[unit])


def _period_number(value: Period | timedelta, unit: str | None) -> int:
    if isinstance(value, Period):
        if unit not in (None, "months", "years"):
            raise Error(f"Invalid unit {unit!r}: the period {value} counts years or months.")
        months = value.years * 12 + value.months
        return int(months / 12) if unit == "years" else months
    micros = value // temporal.MICROSECOND
    if unit == "nanos":
        return micros * 1000
    if unit is not None and unit not in _MICROSECONDS:
        raise Error(f"Invalid unit {unit!r}: a duration counts nanos, {', '.join(_MICROSECONDS)}.")
    return abs(micros) // _MICROSECONDS[unit or "seconds"] * (-1 if micros < 0 else 1)


def to_boolean(value: Any, schema: Schema = None) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value := sole(value), str) and (word := value.lower()) in ("true", "false"):
        return word == "true"
    raise refuse(value, "Boolean")


def _narrow(value: Any, target: str, zone_needed: bool) -> Any:
    """The part of a date or time that is the target, or None."""
    if target == "Date":
        return date(value.year, value.month, value.day) if isinstance(value, date) else None
    if not isinstance(value, datetime if "Date" in target else datetime | time):
        return None
    nanos, found = getattr(value, "nanos", 0), bare(value)
    if target.startswith("Local"):
        found = found.replace(tzinfo=None) if found.tzinfo else found
    elif found.tzinfo is None:
        if zone_needed:
            return None
        found = found.replace(tzinfo=UTC)
    if "Date" not in target and isinstance(found, datetime):
        found = found.time().replace(tzinfo=found.tzinfo and timezone(found.utcoffset() or timedelta()))
    return temporal.with_nanos(found, nanos)


def _temporal(target: str, value: Any, schema: Schema) -> Any:
    name, found = KINDS[type(value := sole(value))], None
    pattern = _option(schema, "format") if schema else None
    if name in ("String", "Key") and schema and pattern is not None:
        try:
            parser = date_patterns.parser(pattern, _option(schema, "locale"))
            found = _narrow(parser.parse(to_string(value), _option(schema, "mode")), target, True)
            if found is None:
                raise ValueError(f"the pattern does not give all of a {target}")
        except (ValueError, OverflowError) as error:
            raise refuse(value, target, f"with the format {pattern!r}: {error}") from None
    elif name in ("String", "Key"):
        found = _narrow(temporal.parse_iso(to_string(value)), target, False)
    elif name in _TEMPORAL:
        found = _narrow(value, target, False)
    elif name == "Number" and target == "DateTime":
        found = temporal.EPOCH + int(decimals.exact(value)) * _epoch_unit(schema or {})
    if found is None:
        raise refuse(value, target)
    return note(found, schema, None, getattr(found, "nanos", 0)) if schema else found


def to_date(value: Any, schema: Schema = None) -> Any:
    if schema is None and type(value) is str and _DATE(value):
        try:
            return date.fromisoformat(value)
        except ValueError:
            raise refuse(value, "Date") from None
    return _temporal("Date", value, schema)


def to_local_datetime(value: Any, schema: Schema = None) -> Any:
    if schema is None and type(value) is str and _LOCAL_DATETIME(value):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            raise refuse(value, "LocalDateTime") from None
    return _temporal("LocalDateTime", value, schema)


def to_zone(value: Any, schema: Schema = None) -> Any:
    name = KINDS[type(value)]
    if name == "TimeZone":
        return value
    zone = temporal.parse_zone(value) if isinstance(value, str) else None
    if name in ("DateTime", "Time"):
        zone = temporal.field(value, "timezone")
    if zone is None:
        raise refuse(value, "TimeZone")
    return zone


def to_period(value: Any, schema: Schema = None) -> Any:
    period = temporal.parse_period(value) if isinstance(value, str) else value
    if KINDS[type(period)] != "Period":
        raise refuse(value, "Period")
    return period


def _from_base64(text: str) -> bytes:
    letters = "".join(text.split()).rstrip("=")
    return base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True)


def to_binary(value: Any, schema: Schema = None) -> Any:
    name, given = KINDS[type(value)], schema or {}
    if name == "Binary":
        data = bytes(value)
    elif name == "Number":
        whole = int(decimals.exact(value))
        data = whole.to_bytes(whole.bit_length() // 8 + 1, signed=True)
    elif name not in ("String", "Key"):
        raise refuse(value, "Binary")
    elif (base := _option(given, "base")) in ("16", "64"):
        try:
            data = bytes.fromhex(value) if base == "16" else _from_base64(value)
        except ValueError:
            raise refuse(value, "Binary", f"in base {base}") from None
    else:
        data = encode(to_string(value), _option(given, "encoding"))
    return note(data, schema) if schema else data


def to_regex(value: Any, schema: Schema = None) -> Regex:
    if type(value) is Regex:
        return value
    if not isinstance(value, str):
        raise refuse(value, "Regex")
    regex.pattern(value)
    return Regex(str(value))


def to_key(value: Any, schema: Schema = None) -> Key:
    if KINDS[type(value)] not in _TEXTS:
        raise refuse(value, "Key")
    return value if type(value) is Key else Key(to_string(value))


def to_namespace(value: Any, schema: Schema = None) -> Namespace:
    if type(value) is Namespace:
        return value
    if not isinstance(value, dict) or "uri" not in value:
        raise refuse(value, "Namespace")
    return Namespace(to_string(value.get("prefix", "")), to_string(value["uri"]))


def _checked(target: str, name: str) -> Callable[..., Any]:
    def coerce(value: Any, schema: Schema = None) -> Any:
        if type(value) is Single and name != "Array":
            value = value[0]
        if KINDS[type(value)] != name:
            raise refuse(value, target)
        return note(value, schema) if schema else value

    return coerce


COERCIONS: dict[str, Callable[..., Any]] = {
    "String": to_string,
    "Number": to_number,
    "Boolean": to_boolean,
    "Date": to_date,
    "LocalDateTime": to_local_datetime,
    "DateTime": lambda value, schema=None: _temporal("DateTime", value, schema),
    "Time": lambda value, schema=None: _temporal("Time", value, schema),
    "LocalTime": lambda value, schema=None: _temporal("LocalTime", value, schema),
    "TimeZone": to_zone,
    "Period": to_period,
    "Binary": to_binary,
    "Regex": to_regex,
    "Key": to_key,
    "Namespace": to_namespace,
    "Uri": lambda value, schema=None: Uri(to_string(value)),
    "CData": lambda value, schema=None: note(to_string(value), {"cdata": True}),
    "Any": lambda value, schema=None: note(value, schema) if schema else value,
    **{name: _checked(name, name) for name in ("Object", "Array", "Null", "Function", "Type", "Nothing")},
    "Range": _checked("Range", "Array"),
    "Iterator": _checked("Iterator", "Array"),
}
