"""Reading and writing, by MIME type."""

import codecs
import difflib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from hinny.dataweave.errors import OVERRUNS, Error, overrun
from hinny.dataweave.formats import csv, excel, json, native, simple, xml_reader, xml_writer
from hinny.dataweave.formats.options import Options, Source, with_defaults
from hinny.dataweave.formats.xml_writer import XSI
from hinny.dataweave.runtime.coercion import to_binary
from hinny.dataweave.runtime.values import kind
from hinny.model.errors import InputError
from hinny.model.source import Chunk

__all__ = ["BINARY", "DATAWEAVE", "JAVA", "JSON", "XSI", "chunks", "mime_type", "read", "render", "to_text"]

JAVA = "application/java"
JSON = "application/json"
DATAWEAVE = "application/dw"
BINARY = "application/octet-stream"
_CHUNK = 2**16


class _Format(NamedTuple):
    read: Callable[[Source, Options], Any]
    reader_options: Options
    write: Callable[[Any, Options], Iterable[str]]
    writer_options: Options


_FORMATS = {
    JSON: _Format(json.read, {}, json.write, json.WRITER),
    JAVA: _Format(simple.read_text, {}, json.write, json.WRITER),
    "application/x-ndjson": _Format(json.read_lines, json.LINES_READER, json.write_lines, json.WRITER),
    "application/csv": _Format(csv.read, csv.READER, csv.write, csv.WRITER),
    "application/xml": _Format(xml_reader.read, xml_reader.OPTIONS, xml_writer.write, xml_writer.OPTIONS),
    "application/x-www-form-urlencoded": _Format(simple.read_form, {}, simple.write_form, {}),
    "text/plain": _Format(simple.read_text, {}, simple.write_text, {}),
    BINARY: _Format(simple.read_bytes, {}, simple.write_text, {}),
    DATAWEAVE: _Format(native.read, {"onlyData": True}, native.write, native.WRITER),
}
_SUBTYPES = {mime.partition("/")[2]: mime for mime in _FORMATS}
_SUBTYPES |= {"ndjson": "application/x-ndjson", "jsonl": "application/x-ndjson", "binary": BINARY}
_SUBTYPES |= {"urlencoded": _SUBTYPES["x-www-form-urlencoded"], "text": "text/plain", "x-java-object": JAVA}
_SUBTYPES |= {"*": JAVA}
_SUBTYPES |= dict.fromkeys(("xlsx", "vnd.openxmlformats-officedocument.spreadsheetml.sheet"), excel.MIME)
_AS_TEXT = ("text/html",)


def mime_type(text: str) -> str:
    """The usual name of the type, without parameters. A type that no format is near to stays as it is."""
    name = text.partition(";")[0].strip().lower()
    subtype = name.rpartition("/")[2].rpartition("+")[2]
    if subtype in _SUBTYPES:
        return _SUBTYPES[subtype]
    close = difflib.get_close_matches(subtype, ("java", "json", "csv", "xml", "plain"), 1, 0.75)
    return _SUBTYPES[close[0]] if close else name


def _format(mime: str) -> _Format:
    name = mime_type(mime)
    found = _FORMATS.get("text/plain" if name in _AS_TEXT else name)
    if found is None:
        raise Error(f"The format {mime} is not supported. These are: {', '.join(_FORMATS)}.")
    return found


def check_output(mime: str, properties: Mapping[str, Any]) -> str:
    with_defaults(_format(mime).writer_options, properties)
    return mime_type(mime)


def check_input(mime: str, properties: Mapping[str, Any]) -> None:
    """Raises for a reader property or an encoding with which nothing could be read."""
    format = _FORMATS.get(mime_type(mime))
    with_defaults(format.reader_options if format else excel.READER, properties, mime)


def read(
    source: str | bytes | IO[bytes],
    mime: str,
    properties: Mapping[str, Any] | None = None,
    *,
    lazy: bool = False,
    name: str = "",
) -> Any:
    """The value of a text. Parameters of the MIME type, as in `text/csv; header=false`, are properties."""
    is_workbook = mime_type(mime) == excel.MIME
    parse, known = (excel.read, excel.READER) if is_workbook else _format(mime)[:2]
    options = with_defaults(known, properties, mime)
    if isinstance(source, str):
        source, options["encoding"] = source.encode(errors="replace"), "utf-8"
    stream = io.BytesIO(source) if isinstance(source, bytes | bytearray) else source
    try:
        value = parse(Source(stream, name or f"The {mime_type(mime)} input", options["encoding"]), options)
        if not isinstance(value, Iterator):
            return value
        return _translated(value) if lazy else list(value)
    except (InputError, *OVERRUNS) as error:
        raise _as_error(error) from None


def csv_records(stream: IO[bytes], mime: str, properties: Mapping[str, Any], name: str) -> Iterator[Chunk]:
    """The rows that `read` gives, with their lines. One that is broken or ragged has an error."""
    options = with_defaults(csv.READER, properties, mime)
    return _translated(csv.chunks(Source(stream, name, options["encoding"]), options, ragged=False))


def _as_error(error: BaseException) -> Error:
    return Error(str(error)) if isinstance(error, InputError) else overrun(error)


def _translated(values: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from values
    except (InputError, *OVERRUNS) as error:
        raise _as_error(error) from None


def render(value: Any, mime: str = JSON, properties: Mapping[str, Any] | None = None) -> str:
    format = _format(mime)
    try:
        return "".join(format.write(value, with_defaults(format.writer_options, properties, mime)))
    except OVERRUNS as error:
        raise overrun(error) from None


def chunks(value: Any, mime: str = JSON, properties: Mapping[str, Any] | None = None) -> Iterator[bytes]:
    """The value's text, encoded, in pieces of about 64 KB."""
    format = _format(mime)
    options = with_defaults(format.writer_options, properties, mime)
    if format.write is simple.write_text and (kind(value) == "Binary" or mime_type(mime) == BINARY):
        return iter([to_binary(value)])
    return _translated(encode(format.write(value, options), options["encoding"] or "utf-8"))


def encode(texts: Iterable[str], encoding: str) -> Iterator[bytes]:
    encoder = codecs.getincrementalencoder(encoding)()
    pending, size = [], 0
    try:
        for text in texts:
            pending.append(text)
            size += len(text)
            if size >= _CHUNK:
                yield encoder.encode("".join(pending))
                pending, size = [], 0
        yield encoder.encode("".join(pending), True)
    except UnicodeEncodeError as error:
        raise Error(f"{error.object[error.start]!r} cannot be written in {encoding}.") from None


def to_text(value: Any, mime: str | None = None) -> str:
    """A text as it is, and other values in their format or, without one, as Java prints them."""
    if kind(value) in ("Object", "Array") and mime and mime_type(mime) != JAVA:
        return render(value, mime)
    try:
        return native.java_text(value)
    except OVERRUNS as error:
        raise overrun(error) from None
