"""Writes records as a table or as JSON: their input's own columns, then ours. `mending` reads it back."""

from __future__ import annotations

import csv
import os
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any

from hinny import formats
from hinny.formats.json_cursor import loads
from hinny.masking.secrets import MASK
from hinny.model.errors import BadRecord, HinnyError, UsageError
from hinny.operations.examples import Examples, members
from hinny.operations.records import Query, for_display, is_unparsed, scan
from hinny.store import inert
from hinny.store.history import RecordHistory
from hinny.store.log import InstanceLog
from hinny.store.summary import Summary

RECORD, STATUS, ERROR, RAW, INSTANCE = OURS = ("_record", "_status", "_error", "_raw", "_instance")
#: The column of an input that has no fields, such as a number.
VALUE = "value"
TABLES = ("csv", "tsv", "xlsx")
FORMATS = (*TABLES, "jsonl", "json")

_LIKE_OURS = re.compile(f"_*({'|'.join(OURS)})")


def column_of(field: str) -> str:
    """A field that is named like a column of ours gets one more underscore."""
    return f"_{field}" if _LIKE_OURS.fullmatch(field) else field


def field_of(column: str) -> str:
    return column[1:] if _LIKE_OURS.fullmatch(column) else column


def mark_of(summary: Summary) -> str:
    return f"{summary.job}/{summary.id}"


def format_of(path: Path) -> str:
    with suppress(UsageError):
        if path.suffix != ".gz" and (found := formats.format_of(path.name)) in FORMATS:
            return found
    raise UsageError(f"{path.name} must end in one of: {', '.join(f'.{each}' for each in FORMATS)}.")


def fields_in(raw: str, columns: tuple[str, ...] | None) -> dict[str, Any] | None:
    """The fields in the text of a row that could not be parsed, if they can be told apart."""
    with suppress(ValueError, csv.Error):
        if columns is None:
            return value if isinstance(value := loads(raw), dict) else None
        [cells] = csv.reader([raw.rstrip("\r\n")], delimiter=max(",;\t|", key=raw.count), strict=True)
        return dict(zip(columns, cells, strict=True))
    return None


def cells_of(history: RecordHistory, shown: RecordHistory, examples: Examples | None) -> dict[str, Any]:
    """A record's own cells, by field. `examples` is needed for a row that could not be parsed."""
    if is_unparsed(history):
        assert examples is not None
        empty = dict.fromkeys(examples.fields or history.columns or ())
        if examples.reshaped:
            return empty
        found = shown.latest_input != MASK and fields_in(str(shown.latest_input), history.columns)
        return found if found and (not empty or found.keys() & empty.keys()) else empty
    if not isinstance(shown.latest_input, dict):
        return {VALUE: _typed(history.latest_input, shown.latest_input)}
    stored = members(history.latest_input) or {}
    return {name: _typed(stored.get(name), value) for name, value in shown.latest_input.items()}


def _typed(stored: Any, shown: Any) -> Any:
    """Numbers and dates stay what they are, for a spreadsheet to calculate with."""
    is_typed = isinstance(stored, date | time) or (isinstance(stored, Decimal) and stored.is_finite())
    # A sheet would round a time to the millisecond.
    is_typed &= not getattr(stored, "microsecond", 0)
    return stored if is_typed and inert.plain(stored) == shown else shown


def _rows(file: InstanceLog, query: Query) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each record's own cells, and ours."""
    summary = file.summary
    for last, found in scan(file, query, visits=False):
        examples = (
            Examples.near(file, file.block_of(last), inert.load) if any(map(is_unparsed, found)) else None
        )
        for history in found:
            shown = for_display(history, summary)
            ours: dict[str, Any] = {RECORD: history.number}
            if query.status != "failed":
                ours[STATUS] = history.status
            ours[ERROR] = "; ".join(f"{each.step}: {each.type}: {each.message}" for each in shown.errors)
            if is_unparsed(history):
                ours[RAW] = shown.latest_input
            own = {column_of(name): cell for name, cell in cells_of(history, shown, examples).items()}
            yield own, {**ours, INSTANCE: mark_of(summary)}


def write(file: InstanceLog, query: Query, stream: IO[bytes], format: str, limit: int | None = None) -> int:
    """Returns the number of records."""
    columns: dict[str, None] = {}
    used, count, is_ascii = {RECORD, ERROR, INSTANCE}, 0, True
    # The header depends on all the rows, so they wait on disk.
    with tempfile.TemporaryFile(dir=file.scratch) as waiting:
        for own, ours in islice(_rows(file, query), limit):
            columns.update(dict.fromkeys(own))
            used.update(ours)
            row = own | ours
            is_ascii = is_ascii and str(row).isascii()
            pickle.dump(row, waiting)
            count += 1
        options: dict[str, Any] = {}
        if format in TABLES:
            options["columns"] = [*columns, *(name for name in OURS if name in used)]
        if format in ("csv", "tsv") and not is_ascii:
            # Without the mark, Excel takes the file for one in its own code page.
            options["encoding"] = "utf-8-sig"
        writer = formats.writer(format, **options)
        writer.start(stream)
        waiting.seek(0)
        with closing(writer):
            for _ in range(count):
                row = pickle.load(waiting)
                try:
                    writer.write(row)
                except BadRecord as error:
                    raise HinnyError(f"Record {row[RECORD]}: {error} Choose another format.") from None
            writer.finish()
    return count


def save(file: InstanceLog, query: Query, path: Path, limit: int | None = None) -> int:
    """The file appears whole, and only its owner can read it."""
    format = format_of(path)
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.")
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name[:50]}.", delete=False) as stream:
        try:
            count = write(file, query, stream, format, limit)
            stream.close()
            os.replace(stream.name, path)
        except BaseException:
            os.unlink(stream.name)
            raise
    return count
