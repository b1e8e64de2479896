"""Splits a payload into a job's records, or into the elements of a loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hinny import dataweave, formats
from hinny.dataweave import entries, type_name
from hinny.model.source import Chunk, Loading, Source
from hinny.mule.runtime.documents import CSV, JSON, NULL, CsvRow, Document, Format, is_array, opened, pieces
from hinny.mule.runtime.errors import EXPRESSION, failure
from hinny.mule.runtime.event import Message
from hinny.mule.runtime.spools import hold_items, in_groups

_READER_OPTIONS = {"separator": "delimiter", "quote": "quote", "escape": "escape", "encoding": "encoding"}


def split(payload: Any) -> Iterable[Any]:
    """An array gives its items, and an object each of its entries. Parts of JSON stay JSON."""
    value = opened(payload)
    if isinstance(value, Mapping):
        parts: Iterable[Any] = [{key: item} for key, item in entries(value)]
    elif is_array(value):
        parts = value
    else:
        advice = " If it is text in some format, give it its MIME type." * isinstance(value, str | bytes)
        raise failure(EXPRESSION, f"Expecting Array or Object but got {type_name(value)}.{advice}")
    if type(payload) is Document and payload.format.kind == JSON:
        format = Format(JSON, payload.format.properties)
        return (format(part) if isinstance(part, dict | list) else part for part in parts)
    return map(CsvRow, parts) if type(payload) is Document and payload.format.kind == CSV else parts


def rows_of(value: Any) -> Any:
    """The input of a bulk operation, with a length."""
    if not is_array(rows := opened(value)):
        raise failure(EXPRESSION, f"A bulk operation takes an Array, not {type_name(rows)}.")
    return rows if hasattr(rows, "__len__") else hold_items(rows)


def _csv_reader(payload: Any) -> formats.Reader | None:
    """hinny's own reader knows each row's line, and fails a broken row alone."""
    if type(payload) is not Document or payload.format.kind != CSV or not payload.name:
        return None
    given = {name: value for name, value in payload.format.parameters.items() if name != "streaming"}
    if str(given.pop("header", True)).lower() != "true" or not given.keys() <= _READER_OPTIONS.keys():
        return None
    options = {
        _READER_OPTIONS[name]: str(value).replace("\\t", "\t") or None for name, value in given.items()
    }
    if "escape" not in options and _has_escapes(payload, options.get("delimiter") or ","):
        return None
    if options.get("escape") == options.get("quote", '"'):
        options["escape"] = None
    return formats.reader("csv", **options)


def _has_escapes(document: Document, separator: str) -> bool:
    """Mule's writer puts a backslash before a separator or a quote, and only its reader undoes that."""
    escapes, last = (f"\\{separator}".encode(), b'\\"'), b""
    for piece in pieces(document.open()):
        if b"\\" in (piece := last + piece) and any(escape in piece for escape in escapes):
            return True
        last = piece[-1:]
    return False


class Records(Source):
    """`state` is stored by the commit that ends loading. `marks_rows` gives up the cheapest form of CSV."""

    def __init__(
        self, payload: Any, sources: Iterable[str], state: Mapping[str, Any] | None, *, marks_rows: bool
    ) -> None:
        self._marks_rows = marks_rows
        self._payload, self._sources, self._state = payload, list(sources), state
        self._reader = _csv_reader(payload)
        if not self._reader:
            split(payload)  # What cannot be split starts no instance.
        self.count = 0

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        loading.sources += self._sources
        self.count = 0
        for chunk in self._chunks():
            self.count += len(chunk.values)
            yield chunk
        if self._state is not None:
            loading.incremental = True
            loading.state.update(self._state)

    def _chunks(self) -> Iterator[Chunk]:
        if self._reader:
            chunks = self._reader.chunks(self._payload.open(), self._payload.name)
            return map(_marked, chunks) if self._marks_rows else chunks
        return (Chunk([*map(_as_record, group)]) for group in in_groups(split(self._payload), 500))


def _marked(chunk: Chunk) -> Chunk:
    rows = [CsvRow(row) if isinstance(row, dict) else row for row in chunk.payloads()]
    return Chunk(rows, file=chunk.file, lines=chunk.lines, errors=chunk.errors)


def _as_record(part: Any) -> Any:
    return part.payload if type(part) is Message else part


def storable(payload: Any) -> Any:
    """A step's result, as the engine takes it."""
    if payload is None:
        return NULL
    if type(payload) is Document and payload.format.kind == JSON and payload.has_data:
        try:
            return Format(JSON, payload.format.properties)(payload.value())
        except dataweave.Error:
            return payload
    return payload
