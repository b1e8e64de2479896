"""Plain text, bytes and web forms."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, quote_plus

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.runtime.building import object_entries
from hinny.dataweave.runtime.coercion import describe, written
from hinny.dataweave.runtime.values import is_null, items, kind, make_object


def read_bytes(source: Source, options: Options) -> bytes:
    return source.stream.read()


def read_text(source: Source, options: Options) -> str:
    return "".join(source.blocks())


def write_text(value: Any, options: Options) -> Iterator[str]:
    if kind(value) in ("Object", "Array"):
        raise Error(
            f"Cannot write {describe(value)} as plain text. Make a String of it, or use another format."
        )
    yield "" if is_null(value) else written(value)


def read_form(source: Source, options: Options) -> Any:
    return make_object(list(parse_qsl(read_text(source, options).strip(), keep_blank_values=True)))


def write_form(value: Any, options: Options) -> Iterator[str]:
    def encoded(part: Any) -> str:
        return quote_plus(written(part), "*", options["encoding"] or None, "replace")

    yield "&".join(
        encoded(key) + ("" if is_null(each) else "=" + encoded(each))
        for key, item in object_entries(value)
        for each in (items(item) if kind(item) == "Array" else [item])
    )
