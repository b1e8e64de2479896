"""The Validation module."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Sized
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from hinny.dataweave import java_regex, to_date, to_local_datetime
from hinny.model.errors import HinnyError
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import both
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_text, is_array, opened
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import Event, Processor

_EMAIL = re.compile(
    r"[^\s@.(),:;<>\[\]\\\"]+(\.[^\s@.(),:;<>\[\]\\\"]+)*@([^\W_]([\w-]*[^\W_])?\.)+[^\W\d_]{2,}"
)
_NUMBER = re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d+)?(\.\d+)?(?<=\d)")
_BITS = {"SHORT": 15, "INTEGER": 31, "LONG": 63, "DOUBLE": 0, "FLOAT": 0}

#: Gives the complaint about a value, if there is one.
Check = Callable[[Any], str | bool | None]


def _text(value: Any) -> str:
    return "" if value is None else as_text(value)


def _is_true(value: Any) -> bool:
    return _text(value).strip().lower() == "true"


def _size(value: Any) -> int:
    if isinstance(value, Sized):
        return len(value)
    return sum(1 for _ in value) if is_array(value) else len(_text(value))


def _is_ip(value: Any) -> bool:
    try:
        return bool(ipaddress.ip_address(_text(value)))
    except ValueError:
        return False


def _is_url(value: Any) -> bool:
    try:
        return urlsplit(_text(value)).scheme in ("http", "https", "ftp", "file", "mailto", "jar")
    except ValueError:
        return False


#: By element: the attribute that holds the value, the error's identifier, and the check.
_SIMPLE: dict[str, tuple[str, str, Check]] = {
    "is-true": (
        "expression",
        "INVALID_BOOLEAN",
        lambda v: not _is_true(v) and "Value was expected to be true but it was false instead",
    ),
    "is-false": (
        "expression",
        "INVALID_BOOLEAN",
        lambda v: _is_true(v) and "Value was expected to be false but it was true instead",
    ),
    "is-null": ("value", "NOT_NULL", lambda v: v is not None and "value was expected to be null"),
    "is-not-null": ("value", "NULL", lambda v: v is None and "value was expected not to be null"),
    "is-blank-string": (
        "value",
        "NOT_BLANK_STRING",
        lambda v: bool(_text(v).strip()) and "String is not blank",
    ),
    "is-not-blank-string": ("value", "BLANK_STRING", lambda v: not _text(v).strip() and "String is blank"),
    "is-empty-collection": (
        "values",
        "NOT_EMPTY_COLLECTION",
        lambda v: _size(v) > 0 and "Collection is not empty",
    ),
    "is-not-empty-collection": (
        "values",
        "EMPTY_COLLECTION",
        lambda v: not _size(v) and "Collection is empty",
    ),
    "is-empty": ("value", "NOT_EMPTY_COLLECTION", lambda v: _size(v) > 0 and "value is not empty"),
    "is-not-empty": ("value", "EMPTY_COLLECTION", lambda v: not _size(v) and "value is empty"),
    "is-email": (
        "email",
        "INVALID_EMAIL",
        lambda v: not _EMAIL.fullmatch(_text(v)[:400]) and f"{_text(v)} is not a valid email address",
    ),
    "is-ip": ("ip", "INVALID_IP", lambda v: not _is_ip(v) and f"{_text(v)} is not a valid ip address"),
    "is-url": ("url", "INVALID_URL", lambda v: not _is_url(v) and f"{_text(v)} is not a valid url"),
}


def _number(node: Node) -> Check:
    kind = node.choice("numberType", _BITS, "DOUBLE")
    node.only("locale", "en", "en_US", "US", "en_GB")
    low, high = (node.fixed(name) for name in ("minValue", "maxValue"))
    if not all(_NUMBER.fullmatch(each) for each in (low, high) if each):
        raise node.refusal("minValue and maxValue are numbers.")

    def check(value: Any) -> str | None:
        text, bits = _text(value).strip(), _BITS[kind]
        number = Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None
        if number is None or (bits and ("." in text or not -(2**bits) <= number < 2**bits)):
            return f"{text} is not a valid {kind} value"
        if low and number < Decimal(low.replace(",", "")):
            return f"{text} is lower than {low}"
        return f"{text} is greater than {high}" if high and number > Decimal(high.replace(",", "")) else None

    return check


def _regex(node: Node) -> Check:
    source = node.fixed("regex")
    pattern = java_regex(source if node.flag("caseSensitive", True) else f"(?i){source}")
    return lambda value: not pattern.fullmatch(_text(value)) and f"{_text(value)} does not match {source}"


def _sized(node: Node) -> Check:
    low, high = node.number("min", 0), node.number("max", 2**62)

    def check(value: Any) -> str | None:
        if (size := _size(value)) < low:
            return f"value was expected to have a size of at least {low} but it was found to be of {size}"
        if size > high:
            return f"value was expected to have a size of at most {high} but it was found to be of {size}"
        return None

    return check


def _time(node: Node) -> Check:
    schema = {"format": node.fixed("pattern") or node.need("pattern"), "locale": node.fixed("locale", "en")}
    has_date = re.search("[yud]", re.sub("'.*?'", "", schema["format"]))
    read = (
        to_date
        if has_date
        else lambda text, schema: to_local_datetime(
            f"2000-01-01 {text}", {**schema, "format": f"yyyy-MM-dd {schema['format']}"}
        )
    )

    def check(value: Any) -> str | None:
        try:
            read(_text(value), schema)
        except HinnyError:
            return f"{_text(value)} is not a valid time for the pattern {schema['format']}"
        return None

    return check


_WITH_OPTIONS: dict[str, tuple[str, str, Callable[[Node], Check]]] = {
    "is-number": ("value", "INVALID_NUMBER", _number),
    "matches-regex": ("value", "MISMATCH", _regex),
    "validate-size": ("value", "INVALID_SIZE", _sized),
    "is-time": ("time", "INVALID_TIME", _time),
}


@both.config("validation:config")
def _config(compiler: Compiler, node: Node) -> None:
    pass


def _common(compiler: Compiler, node: Node) -> Callable[[Event], str | None]:
    if node.get("config-ref"):
        compiler.config(node, "validation:config")
    node.ignore("exceptionClass")
    return compiler.expressions.optional_text(node, node.get("message"))


@both.processor(*(f"validation:{name}" for name in (*_SIMPLE, *_WITH_OPTIONS)), harmless=True)
def _validator(compiler: Compiler, node: Node) -> Processor:
    if node.name in _SIMPLE:
        attribute, identifier, check = _SIMPLE[node.name]
    else:
        attribute, identifier, make = _WITH_OPTIONS[node.name]
        check = make(node)
    message, text = _common(compiler, node), node.child_text(attribute)
    compile = compiler.expressions.bare if attribute == "expression" else compiler.expressions.value
    value = compile(node, "#[payload]" if text is None else text)

    def run(event: Event) -> None:
        if complaint := check(opened(value(event))):
            raise failure(f"VALIDATION:{identifier}", message(event) or str(complaint))

    return run


@both.processor("validation:all", "validation:any", harmless=True)
def _group(compiler: Compiler, node: Node) -> Processor:
    holder, message = node.child("validations") or node, _common(compiler, node)
    checks = [compiler.chain([each]) for each in holder.rest()]

    def run(event: Event) -> None:
        complaints = []
        for check in checks:
            try:
                check(event)
            except MuleError as error:
                if not error.type.startswith("VALIDATION:"):
                    raise
                complaints.append(error.description)
        if complaints and (node.name == "all" or len(complaints) == len(checks)):
            raise failure("VALIDATION:MULTIPLE", message(event) or "\n".join(complaints))

    return run
