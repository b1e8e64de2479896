"""Values as DataWeave spells them, and as Java prints them."""

import base64
from collections.abc import Iterator
from json.encoder import encode_basestring
from typing import Any

from hinny.dataweave.errors import CompileError, Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.runtime import decimals
from hinny.dataweave.runtime.coercion import describe, to_string
from hinny.dataweave.runtime.values import entries, items, kind, make_object, schema_of, type_name
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax import parse
from hinny.dataweave.syntax.scanner import RESERVED, WORD

WRITER = {"ignoreSchema": False, "indent": "  "}


def read(source: Source, options: Options) -> Any:
    """Only literals, since an input must not run as a script unless the script calls `read` on it."""

    def literal(node: n.Node | None) -> Any:
        match node:
            case n.Constant():
                return node.value
            case n.Unary(operator="-", left=n.Constant(value=number)) if kind(number) == "Number":
                return decimals.multiply(number, -1)
            case n.Array() if not any(condition for _, condition in node.items):
                return [literal(item) for item, _ in node.items]
            case n.Object() if all(e.key and not (e.condition or e.key.attributes) for e in node.entries):
                pairs = [(literal(e.key.name), literal(e.value)) for e in node.entries if e.key]
                return make_object([(to_string(key), item) for key, item in pairs])
        raise Error(f"{source.name} holds more than literal values. If it has another format, name that.")

    try:
        return literal(parse("".join(source.blocks())).body)
    except CompileError as error:
        advice = "If it has another format, name that."
        raise Error(f"{source.name} line {error.line}: {error.reason} {advice}") from None


def write(value: Any, options: Options) -> Iterator[str]:
    step = options["indent"]

    def quoted(text: str) -> str:
        return encode_basestring(text).replace("$", "\\$")

    def inline(pairs: Any) -> str:
        return ", ".join(f"{key_text(key)}: {spell(item, '')}" for key, item in pairs)

    def key_text(key: Any) -> str:
        name, namespace = to_string(key), getattr(key, "namespace", None)
        text = name if WORD.fullmatch(name) and name not in RESERVED else quoted(name)
        text = f"{namespace.prefix}#{text}" if namespace and namespace.prefix else text
        return f"{text} @({inline(entries(key.attributes))})" if getattr(key, "attributes", None) else text

    def spell(value: Any, margin: str) -> str:
        inner, schema = margin + step, schema_of(value)
        match kind(value):
            case "Object":
                fields = [f"\n{inner}{key_text(key)}: {spell(item, inner)}" for key, item in entries(value)]
                text = f"{{{','.join(fields)}\n{margin}}}" if fields else "{}"
            case "Array":
                members = [f"\n{inner}{spell(item, inner)}" for item in items(value)]
                text = f"[{', '.join(members)}\n{margin}]" if members else "[]"
            case "Null":
                text = "null"
            case "Number" | "Boolean":
                text = to_string(value)
            case "Date" | "DateTime" | "Time" | "Period" | "TimeZone":
                text = f"|{to_string(value)}|"
            case "Regex":
                text = f"/{value.source}/"
            case "Binary":
                return f'"{base64.b64encode(value).decode()}" as Binary {{base: "64"}}'
            case _:
                text = quoted(to_string(value))
        shown = schema and not options["ignoreSchema"]
        return f"{text} as {type_name(value)} {{{inline(schema.items())}}}" if shown else text

    yield spell(value, "")


def java_text(value: Any) -> str:
    match kind(value):
        case "Object":
            return "{" + ", ".join(f"{key}={java_text(item)}" for key, item in entries(value)) + "}"
        case "Array":
            return "[" + ", ".join(map(java_text, items(value))) + "]"
        case "Null":
            return "null"
        case "Function":
            return describe(value)
        case "Unknown":
            return str(value)
    return to_string(value)
