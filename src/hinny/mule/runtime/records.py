"""Splits a payload into a job's records, or into the elements of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from hinny import dataweave
from hinny.dataweave import Single, entries, sole, type_name
from hinny.model.source import Chunk, Loading, Source
from hinny.mule.runtime.documents import CSV, JSON, NULL, Document, Format, csv_rows, is_array, opened
from hinny.mule.runtime.errors import EXPRESSION, failure
from hinny.mule.runtime.event import Message
from hinny.mule.runtime.spools import hold_items, in_groups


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
    return map(csv_rows(payload.format), parts) if _is_csv(payload) else parts


def _is_csv(payload: Any) -> bool:
    return type(payload) is Document and payload.format.kind == CSV


def single_valued(row: Any) -> Any:
    """The fields of a statement or a request, for which a column of a record of CSV is its one value."""
    if isinstance(row := sole(row), Mapping) and Single in map(type, row.values()):
        return {name: sole(value) for name, value in row.items()}
    return row


def rows_of(value: Any) -> Any:
    """The input of a bulk operation, with a length."""
    if not is_array(rows := opened(value)):
        raise failure(EXPRESSION, f"A bulk operation takes an Array, not {type_name(rows)}.")
    if type(rows) is not list:
        return hold_items(map(single_valued, rows))
    is_plain = set(map(type, rows)) == {dict} and Single not in map(type, chain(*map(dict.values, rows)))
    return rows if is_plain else list(map(single_valued, rows))


class Records(Source):
    """`state` is stored by the commit that ends loading. `marks_rows` gives up the cheapest form of CSV."""

    def __init__(
        self, payload: Any, sources: Iterable[str], state: Mapping[str, Any] | None, *, marks_rows: bool
    ) -> None:
        self._marks_rows = marks_rows
        self._payload, self._sources, self._state = payload, list(sources), state
        self._is_file = _is_csv(payload) and payload.has_data and bool(payload.name)
        if not self._is_file:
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
        if not self._is_file:
            return (Chunk([*map(_as_record, group)]) for group in in_groups(split(self._payload), 500))
        document, format = self._payload, self._payload.format
        chunks = dataweave.csv_records(document.open(), format.mime, format.reading, document.name)
        return map(partial(_marked, csv_rows(format)), chunks) if self._marks_rows else chunks


def _marked(make: Callable[[Any], Any], chunk: Chunk) -> Chunk:
    rows = [make(row) if isinstance(row, dict) else row for row in chunk.payloads()]
    return Chunk(rows, file=chunk.file, lines=chunk.lines, errors=chunk.errors)


def _as_record(part: Any) -> Any:
    return part.payload if type(part) is Message else part


def storable(payload: Any) -> Any:
    """A step's result, as the engine takes it."""
    if payload is None:
        return NULL
    is_json = type(payload) is Document and payload.format.kind == JSON
    if is_json and payload.has_data and not payload.format.takes_data:
        with suppress(dataweave.Error):
            return Format(JSON, payload.format.properties)(payload.value())
    return payload
