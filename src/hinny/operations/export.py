"""Writes records as a table or as JSON: their input's own columns, then ours. `mending` reads it back."""

from __future__ import annotations

import csv
import hashlib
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
from hinny.masking import secrets
from hinny.masking.text import MASK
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

_MENDED = " mended:"
_LIKE_OURS = re.compile(f"_*({'|'.join(OURS)})")


def column_of(field: str) -> str:
    """A field that is named like a column of ours gets one more underscore."""
    return f"_{field}" if _LIKE_OURS.fullmatch(field) else field


def field_of(column: str) -> str:
    return column[1:] if _LIKE_OURS.fullmatch(column) else column


def full_name(summary: Summary) -> str:
    return f"{summary.job}/{summary.id}"


def version_of(shown: RecordHistory) -> str:
    """Tells a record's inputs apart, as they were shown."""
    return hashlib.sha256(ascii(shown.latest_input).encode()).hexdigest()[:8]


def _needs_version(history: RecordHistory, shown: RecordHistory) -> bool:
    """It was mended; or a secret is masked that the process which reads the file back may not know.

    That one would take the mask for a new value. With the version, it refuses the file.
    """
    if (text := ascii(shown.latest_input)) != ascii(shown.input):
        return True
    return MASK in text and secrets.holds_known(repr(history.latest_input))


def name_and_version(cell: Any) -> tuple[str, str]:
    """The instance and the version that a row's `_instance` names."""
    name, _, version = str(cell or "").strip().partition(_MENDED)
    return name, version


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
        # The commonest separator must give the row's columns, and no other may.
        cut = {sign: next(csv.reader([raw.rstrip("\r\n")], delimiter=sign), []) for sign in ",;\t|"}
        [cells] = csv.reader([raw.rstrip("\r\n")], delimiter=max(cut, key=raw.count), strict=True)
        if all(other == cells for other in cut.values() if len(other) == len(columns)):
            return dict(zip(columns, cells, strict=True))
    return None


def cells_of(history: RecordHistory, shown: RecordHistory, examples: Examples | None) -> dict[str, Any]:
    """A record's own cells, by field. `examples` is needed for a row that could not be parsed."""
    if is_unparsed(history):
        assert examples is not None
        return cells_of_unparsed(shown.latest_input, history.columns, examples)
    return cells_of_input(history.latest_input, shown.latest_input)


def cells_of_unparsed(raw: Any, columns: tuple[str, ...] | None, examples: Examples) -> dict[str, Any]:
    empty = dict.fromkeys(examples.fields or columns or ())
    found = not examples.reshaped and raw != MASK and fields_in(str(raw), columns)
    return dict(writable(found if found and (not empty or found.keys() & empty.keys()) else empty))


def cells_of_input(stored: Any, shown: Any) -> dict[str, Any]:
    if not isinstance(shown, dict):
        return {VALUE: writable(_typed(stored, shown))}
    fields = members(stored) or {}
    return dict(writable({name: _typed(fields.get(name), value) for name, value in shown.items()}))


def writable(value: Any) -> Any:
    """No file can hold half of an emoji, so it is shown as its escape, \\ud83d."""
    if isinstance(value, dict):
        return {writable(key): writable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(writable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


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
            version = version_of(shown) if _needs_version(history, shown) else ""
            yield own, writable({**ours, INSTANCE: full_name(summary) + (version and _MENDED + version)})


def write(file: InstanceLog, query: Query, stream: IO[bytes], format: str, limit: int | None = None) -> int:
    """Returns the number of records."""
    columns: dict[str, None] = {}
    used, count = {RECORD, ERROR, INSTANCE}, 0
    # The header depends on all the rows, so they wait on disk.
    with tempfile.TemporaryFile(dir=file.scratch) as waiting:
        for own, ours in islice(_rows(file, query), limit):
            columns.update(dict.fromkeys(own))
            used.update(ours)
            pickle.dump(own | ours, waiting)
            count += 1
        options: dict[str, Any] = {}
        if format in TABLES:
            options["columns"] = [*columns, *(name for name in OURS if name in used)]
        if format in ("csv", "tsv"):
            # Without the mark, Excel reads the file in its machine's code page, and saves it so.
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
