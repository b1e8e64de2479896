"""Values that have a media type. Any other value is a plain one, which Mule calls application/java."""

from __future__ import annotations

import codecs
import io
import mimetypes
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message as Header
from functools import cached_property
from typing import IO, Any

from hinny import dataweave
from hinny.formats.text import decode
from hinny.mule.runtime.errors import Printed
from hinny.mule.runtime.spools import PIECE, Items, Spool, hold_bytes, hold_items

JAVA, JSON, CSV, XML = "application/java", "application/json", "application/csv", "application/xml"
TEXT, BINARY = "text/plain", "application/octet-stream"
_UNREAD: Any = object()
_JSON_SCALARS = frozenset({str, int, bool, type(None), Decimal})
_BOTH_WAYS = ("separator", "quote", "escape", "header", "encoding")
_BY_EXTENSION = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "ndjson": "application/x-ndjson",
    "xlsx": "application/xlsx",
}

Data = bytes | str | Spool


@dataclass(frozen=True)
class Format:
    """A media type with its writer's properties. Calling it makes a document, which is how one is stored."""

    mime: str
    properties: Mapping[str, Any] = field(default_factory=dict)
    takes_data: bool = False

    @staticmethod
    def for_reading(mime: str, properties: Mapping[str, Any]) -> Format:
        """Most of a reader's properties become parameters of the type. A quote or a backslash could not."""
        own = Format(mime, properties).reading
        rest = (f'; {name}="{dataweave.to_string(it)}"' for name, it in properties.items() if name not in own)
        return Format(mime + "".join(rest), own)

    def __call__(self, content: Any) -> Document:
        return Document(self, data=content) if self.takes_data else Document(self, value=content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Format, (self.mime, self.properties, self.takes_data)

    @cached_property
    def kind(self) -> str:
        """The type without parameters, under its usual name."""
        return dataweave.mime_type(self.mime)

    @property
    def with_charset(self) -> str:
        """The type as a header gives it to a receiver."""
        encoding = self.properties.get("encoding")
        return f"{self.mime}; charset={encoding}" if encoding and "charset" not in self.mime else self.mime

    @property
    def is_text(self) -> bool:
        return self.kind in (JSON, CSV, XML, "application/x-ndjson") or self.kind.startswith("text/")

    @cached_property
    def of_data(self) -> Format:
        return Format(self.mime, self.properties, True)

    @cached_property
    def reading(self) -> dict[str, Any]:
        """What a reader must know of how it was written."""
        names = _BOTH_WAYS if self.kind == CSV else ("encoding",)
        return {name: self.properties[name] for name in names if name in self.properties}

    @cached_property
    def parameters(self) -> dict[str, Any]:
        header = Header()
        header["content-type"] = self.mime
        given: dict[str, Any] = dict((header.get_params() or [])[1:])
        return {
            "encoding" if name == "charset" else name: value for name, value in given.items()
        } | self.reading

    def written(self, value: Any) -> Document:
        """The value as a later element will read it: in JSON or CSV a date is text."""
        if self.kind == JSON and self.properties.keys() <= {"indent"} and _is_json(value):
            return Document(self, value=value)
        return Document(self, data=hold_bytes(dataweave.chunks(value, self.mime, self.properties)))


PLAIN, AS_JSON = Format(JAVA), Format(JSON)


def _is_json(value: Any, depth: int = 0) -> bool:
    cls = type(value)
    if cls is not dict and cls is not list:
        return cls in _JSON_SCALARS
    items = value.values() if cls is dict else value
    if _JSON_SCALARS.issuperset(map(type, items)):
        return True
    return depth < 50 and all(_is_json(item, depth + 1) for item in items)


class Document:
    """Holds the text, the value or both, and makes the other when it is asked for."""

    __slots__ = ("_data", "_value", "format", "name")

    def __init__(
        self,
        format: Format,
        *,
        data: Data | Callable[[], Data] | None = None,
        value: Any = _UNREAD,
        name: str = "",
    ) -> None:
        self.format, self._data, self._value = format, data, value
        #: The file that it was read from.
        self.name = name

    def __repr__(self) -> str:
        return f"<{self.format.mime} document>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._data is None:
            return self.format, (self._value,)
        data = self.data
        if isinstance(data, Spool):
            data = data.open().read()
        if isinstance(data, bytes) and data.isascii() and b"\0" not in data and self.format.kind != BINARY:
            data = data.decode()  # So that the history shows it as text.
        return self.format.of_data, (data,)

    @property
    def has_data(self) -> bool:
        return self._data is not None

    @property
    def data(self) -> Data:
        if callable(self._data):
            self._data = self._data()
        if self._data is None:
            return hold_bytes(dataweave.chunks(self._value, self.format.mime, self.format.properties))
        return self._data

    def open(self) -> IO[bytes]:
        data = self.data
        if isinstance(data, Spool):
            return data.open()
        encoding = self.format.parameters.get("encoding", "utf-8")
        return io.BytesIO(b"".join(dataweave.encode([data], encoding)) if isinstance(data, str) else data)

    def blocks(self) -> Iterator[str]:
        if isinstance(self._data, str):
            return iter([self._data])
        return decode(self.open(), self.name or "The payload", self.format.parameters.get("encoding"))

    def text(self, most: int | None = None) -> str:
        if isinstance(self._data, str):
            return self._data
        text = ""
        for block in self.blocks():
            text += block
            if most and len(text) > most:
                return f"{text[:most]}... (cut)"
        return text

    def value(self) -> Any:
        if self._value is _UNREAD:
            self._value = self._read()
        return self._value

    def _read(self) -> Any:
        data, kind = self.data, self.format.kind
        if not data and kind != CSV:
            return "" if kind == TEXT else None
        if kind.startswith(("image/", "application/pdf", "application/zip")):
            return self.open().read()
        value = self.parse()
        if not isinstance(value, Iterator):
            return value
        return _Rereading(self) if isinstance(data, Spool) else list(value)

    def parse(self) -> Any:
        source = self._data if isinstance(self._data, str) else self.open()
        return dataweave.read(source, self.format.mime, self.format.reading, lazy=True, name=self.name)

    def retyped(self, format: Format) -> Document:
        if self._data is None and format.kind in (JAVA, self.format.kind):
            return Document(format, value=self._value)
        if (encoding := self.format.parameters.get("encoding")) and "encoding" not in format.parameters:
            format = Format(format.mime, {**format.properties, "encoding": encoding})
        return Document(format, data=self._data if self.has_data else self.data, name=self.name)


class _Rereading:
    """The array in a large document, which is parsed anew at each pass."""

    def __init__(self, document: Document) -> None:
        self._document = document

    def __iter__(self) -> Iterator[Any]:
        yield from self._document.parse()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class CsvRow(dict[str, Any]):
    """A record split from CSV, which Mule makes a CSV of one row."""

    format = Format(CSV)

    def document(self) -> Document:
        return Document(self.format, value=[self])


def csv_rows(format: Format) -> Callable[[Any], CsvRow]:
    """Makes the records of a document in this format."""
    kept = {name: value for name, value in format.parameters.items() if name in _BOTH_WAYS}

    def make(cells: Any) -> CsvRow:
        row = CsvRow(cells)
        row.format = own
        return row

    own = Format(CSV, kept)
    return make if kept else CsvRow


#: A null payload, where None would tell the engine to keep the earlier one.
NULL = PLAIN(None)


def opened(value: Any) -> Any:
    return value.value() if type(value) is Document else value


def finished(result: Any) -> Any:
    """A script's result without its formats, and with any stream read to its end."""
    result = dataweave.plain(result)
    return hold_items(result) if isinstance(result, Iterator) else result


def is_array(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Items | _Rereading)


def is_long(value: Any) -> bool:
    return isinstance(value, Items | _Rereading)


def shown(value: Any) -> str:
    """The value as a logger or a template writes it."""
    value = value.document() if type(value) is CsvRow else dataweave.sole(value)
    if type(value) is str:
        return value
    if type(value) is Document:
        if value.format.kind != JAVA:
            return value.text()
        value = value.value()
    return value.text if isinstance(value, Printed) else dataweave.to_text(value)


def as_text(value: Any) -> str:
    """For a parameter that takes text: a JSON string is given without its quotes."""
    if type(value) is Document and value.format.kind == JSON and isinstance(value.value(), str):
        return str(value.value())
    return shown(value)


def declared(mime: str, encoding: str) -> Callable[[Format], Format]:
    """What an element's mimeType and encoding make of a format. Either may be left out."""
    mime, own = "" if mime == "*/*" else mime, {"encoding": encoding} if encoding else {}
    dataweave.check_input(mime, own)
    return lambda format: Format(mime, own) if mime else Format(format.mime, {**format.properties, **own})


def encoded(document: Document, encoding: str) -> Document:
    """The same text in that encoding. XML names its own, and what is not text has none."""
    format = document.format
    if not encoding or not (format.is_text or isinstance(document.data, str)):
        return document
    if codecs.lookup(encoding) == codecs.lookup(format.parameters.get("encoding", "utf-8")):
        return document
    if format.kind == XML and not isinstance(document.data, str):
        return document
    data = hold_bytes(dataweave.encode(document.blocks(), encoding))
    return Document(Format(format.mime, {**format.properties, "encoding": encoding}), data=data)


def with_type(value: Any, format: Format) -> Any:
    """The same text under another media type, or a plain value that is now written as one."""
    if type(value) is Document and value.format.kind != JAVA:
        return value.value() if format.kind == JAVA else value.retyped(format)
    value = opened(value)
    if format.kind == JAVA:
        return value
    return Document(format, data=value) if isinstance(value, str | bytes) else Document(format, value=value)


def as_document(value: Any, otherwise: Format = AS_JSON) -> Document:
    """What is sent or saved for a value. `otherwise` writes objects and arrays that have no type."""
    if type(value) is Document and value.format.kind != JAVA:
        return value
    if type(value := opened(value)) is CsvRow:
        return value.document()
    if isinstance(value, Mapping) or is_array(value):
        return Document(otherwise, value=value)
    if isinstance(value, bytes):
        return Document(Format(BINARY), data=value)
    return Document(Format(TEXT), data="" if value is None else shown(value))


def as_file(value: Any, name: str) -> Document:
    kind = format_of_file(name).kind
    return as_document(value, Format(kind) if kind in (CSV, XML) else AS_JSON)


def pieces(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(PIECE), b"")


def format_of_file(name: str) -> Format:
    extension = name.rpartition(".")[2].lower()
    return Format(_BY_EXTENSION.get(extension) or mimetypes.types_map.get(f".{extension}", BINARY))
