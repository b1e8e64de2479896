"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import SKIP_NULL, Options, Source
from hinny.dataweave.runtime import decimals
from hinny.dataweave.runtime.coercion import written
from hinny.dataweave.runtime.values import KINDS, Pair, is_null, items, make_object, streamed_entries
from hinny.formats.json_cursor import JsonCursor
from hinny.formats.text import split_lines, whole_lines

WRITER = {"indent": True, "skipNullOn": SKIP_NULL, "duplicateKeyAsArray": False, "writeAttributes": False}
LINES_READER = {"ignoreEmptyLine": True, "skipInvalid": False}
_ODD_NUMBER = re.compile(r"NaN|Infinity|[eE][+-]?[0-9]{4}").search
_SPELLINGS: dict[type, Any] = {
    str: encode_basestring,
    int: decimals.text,
    Decimal: decimals.text,
    bool: lambda value: "true" if value else "false",
    type(None): lambda value: "null",
}


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a number")


_decode = json.JSONDecoder(
    parse_float=decimals.EXACT.create_decimal,
    parse_constant=_refuse_constant,
    object_pairs_hook=make_object,
    strict=False,
).decode


def _parse(text: str, name: str, line: int = 1) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise Error(
            f"{name} line {line + error.lineno - 1}: not JSON: {error.msg.removesuffix(' at')}."
        ) from None
    except ValueError as error:
        raise Error(f"{name} line {line}: not JSON: {str(error).partition(':')[0]}.") from None


def read(source: Source, options: Options) -> Any:
    blocks = source.blocks()
    start = [next(blocks, ""), next(blocks, "")]
    if not start[1] or not start[0].lstrip().startswith("["):
        value = _parse("".join([*start, *blocks]), source.name)
        return iter(value) if type(value) is list else value
    return _elements(
        JsonCursor((block for part in (start, blocks) for block in part), source.name), source.name
    )


def _elements(cursor: JsonCursor, name: str) -> Iterator[Any]:
    for _ in cursor.elements():
        value, text, problem = cursor.value()
        # DataWeave allows a repeated key, which the cursor objects to, and is stricter with numbers.
        yield _parse(text, name, cursor.line) if problem or _ODD_NUMBER(text) else value
    if cursor.peek():
        raise cursor.error("not JSON: text follows the end of the array.")


def read_lines(source: Source, options: Options) -> Iterator[Any]:
    lines = (line for block in whole_lines(source.blocks(), source.name) for line in split_lines(block))
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() or not options["ignoreEmptyLine"]:
                yield _parse(line, source.name, number)
        except Error:
            if not options["skipInvalid"]:
                raise


class _Writer:
    def __init__(self, options: Options) -> None:
        self.step = "  " if options["indent"] else ""
        self.skip_items = options["skipNullOn"] in ("arrays", "everywhere")
        self.skip_fields = options["skipNullOn"] in ("objects", "everywhere")
        self.gathers, self.attributes = options["duplicateKeyAsArray"], options["writeAttributes"]

    def _fields(self, value: Any) -> Iterable[Pair]:
        pairs = streamed_entries(value)
        if self.attributes:
            pairs = ((key, _with_attributes(key, item)) for key, item in pairs)
        if self.skip_fields:
            pairs = (pair for pair in pairs if not is_null(pair[1]))
        if not self.gathers:
            return pairs
        groups: dict[str, list[Any]] = {}
        for key, item in pairs:
            groups.setdefault(key, []).append(item)
        return [(key, group if len(group) > 1 else group[0]) for key, group in groups.items()]

    def texts(self, value: Any, margin: str) -> Iterator[str]:
        """`margin` is the line break and the spaces before the value's closing bracket."""
        members: Iterable[tuple[Any, Any]]
        match KINDS[type(value)]:
            case "Object":
                opening, closing, members = "{", "}", self._fields(value)
            case "Array":
                opening, closing = "[", "]"
                members = ((None, item) for item in items(value) if not (self.skip_items and is_null(item)))
            case _:
                yield _scalar(value)
                return
        inner = margin + self.step
        pending, before = [opening], inner
        for key, item in members:
            if opening == "{":
                before += encode_basestring(key if type(key) is str else written(key)) + ": "
            if spell := _SPELLINGS.get(type(item)):
                pending.append(before + spell(item))
            if not spell or len(pending) > 1000:
                yield "".join(pending) + ("" if spell else before)
                pending = []
                if not spell:
                    yield from self.texts(item, inner)
            before = "," + inner
        # Mule leaves a blank line between brackets that hold nothing.
        yield "".join(pending) + (inner if before == inner else "") + margin + closing


def _with_attributes(key: str, value: Any) -> Any:
    if not (attributes := getattr(key, "attributes", None)):
        return value
    content = streamed_entries(value) if KINDS[type(value)] == "Object" else [("__text", value)]
    return make_object([*((f"@{name}", each) for name, each in attributes.items()), *content])


def _scalar(value: Any) -> str:
    match KINDS[type(value)]:
        case "Null":
            return "null"
        case "Number":
            return decimals.text(value)
        case "Boolean":
            return written(value)
    return encode_basestring(written(value))


def write(value: Any, options: Options) -> Iterator[str]:
    return _Writer(options).texts(value, "\n" if options["indent"] else "")


def write_lines(value: Any, options: Options) -> Iterator[str]:
    writer = _Writer({**options, "indent": False})
    for item in items(value) if KINDS[type(value)] == "Array" else [value]:
        yield from writer.texts(item, "")
        yield "\n"
