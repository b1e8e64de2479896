"""Reads the file that `export` wrote, after a person has mended it, as new inputs for `retry --with`."""

from __future__ import annotations

import logging
import pickle
import re
import reprlib
import sqlite3
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Any

from hinny import pickling
from hinny.connectors import files
from hinny.formats import spellings
from hinny.formats.columns import fold
from hinny.formats.json_cursor import loads
from hinny.formats.text import MARKS, decode
from hinny.formats.values import as_json, as_text
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Loading
from hinny.operations import export, respelling
from hinny.operations.code_pages import UNDECIDED, CodePage
from hinny.operations.export import INSTANCE, OURS, RAW, RECORD
from hinny.operations.failed import Failed, failed_among
from hinny.operations.retyping import Unfit, cell_text
from hinny.operations.wording import counted
from hinny.store.home import Home, Instance
from hinny.store.log import InstanceLog

log = logging.getLogger("hinny")
_HEAD_BYTES = 100_000

# What is said once the whole file has been checked: with the number of cases, and the first of them.
_NOT_FAILED = "Passed over %s: not failed now (%s)."
_UNTOUCHED = f"Passed over %s: not parsed, and not mended (%s). Fill in the columns, or correct {RAW}."
_RESTORED = (
    "Kept the stored value for %s that a spreadsheet seems only to have respelled (%s). "
    "To take cells as they are, pass --exact."
)
_TAKEN = "Took %s as mended, for the same value is now spelled as in the good records (%s)."
_EARLIER = "Kept an earlier mend of %s, which this file was downloaded before (%s)."
_NOTES = "Left out %s, as notes (%s). To add them as fields, pass --exact."


def mend_record(home: Home, instance: Instance, number: int, changes: Mapping[str, str]) -> Any:
    """A failed record's new input, given the text of the fields to change. The job must be imported.

    A row that could not be parsed also takes its corrected text, as `_raw`.
    """
    with home.open_log(instance) as file:
        is_known = file.summary.is_loaded and 1 <= number <= file.summary.loaded
        for record in failed_among(file, file.block_of(number), [number]) if is_known else ():
            written = record.written()
            fields = {name: text for name, text in changes.items() if name != RAW}
            if unknown := [name for name in fields if written and name not in record.names(written)]:
                raise UsageError(f"Record {number} has no field {unknown[0]}.")
            changed = {name: text for name, text in fields.items() if text != as_text(written.get(name))}
            try:
                raw = changes[RAW] if record.is_new_raw(changes.get(RAW)) else None
                if record.is_unparsed and not (changed or raw):
                    raise Unfit(f"it could not be parsed. Fill in its fields, or correct {RAW}.")
                return record.mended(changed, written, raw, exact=True)
            except Unfit as error:
                raise UsageError(f"Record {number}: {error}") from None
    raise UsageError(f"{instance.id} has no failed record {number}.")


@contextmanager
def read_mended(
    home: Home, instance: Instance, path: Path, *, exact: bool = False, encoding: str | None = None
) -> Iterator[Iterator[tuple[int, Any]]]:
    """Checks the whole file, then gives (record number, input) in rising order. The job must be imported."""
    # A database without a name is a temporary file, so a file of any size is sorted in flat memory.
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        waiting.execute("CREATE TABLE row (number INTEGER PRIMARY KEY, place TEXT, cells BLOB)")
        waiting.execute("CREATE TABLE mended (number INTEGER PRIMARY KEY, input BLOB)")
        with home.open_log(instance) as file:
            sheet = _MendedFile(file, path, exact, encoding)
            for number, place, cells in sheet.rows():
                try:
                    waiting.execute("INSERT INTO row VALUES (?, ?, ?)", (number, place, pickle.dumps(cells)))
                except sqlite3.IntegrityError:
                    raise UsageError(f"{place}: record {number} is in the file twice. Keep one.") from None
            for number, mended in sheet.inputs(waiting):
                waiting.execute("INSERT INTO mended VALUES (?, ?)", (number, pickling.dump(mended)))
        stored = waiting.execute("SELECT * FROM mended ORDER BY number")
        yield ((number, pickling.load(data)) for number, data in stored)


def is_failures_file(path: Path) -> bool:
    """Whether it names one of hinny's own columns near its start. Any other is the source file, mended."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as workbook:
            heads = [workbook.open(name).read(_HEAD_BYTES) for name in workbook.namelist()[:50]]
    else:
        with path.open("rb") as stream:
            heads = [stream.read(_HEAD_BYTES)]
    return any(re.search(rb"(?i)\b_(record|instance)\b", head.replace(b"\0", b"")) for head in heads)


def _is_unicode(path: Path) -> bool:
    with path.open("rb") as stream:
        if stream.peek(4).startswith(tuple(MARKS)):
            return True
        try:
            return all(True for _ in decode(stream, path.name))
        except InputError:
            return False


def _shape(text: str) -> str:
    return re.sub(r"\d+", "9", text)


class _MendedFile:
    """Finds the cells that a person has changed. The others stand for the stored values themselves."""

    def __init__(self, file: InstanceLog, path: Path, exact: bool, encoding: str | None) -> None:
        self._file, self._path, self._exact = file, path, exact
        format = export.format_of(path)
        self._is_table = format in export.TABLES
        self._code_page = (
            None if encoding or format not in ("csv", "tsv") or _is_unicode(path) else CodePage()
        )
        # A title may have been put above the header, which is known by these columns.
        self._options: dict[str, Any] = {"header_line": None} if self._is_table else {}
        self._options |= {"columns": [RECORD, INSTANCE]}
        if format != "xlsx":
            self._options["encoding"] = UNDECIDED if self._code_page else encoding
        self._advice = f"Start from the file that `hinny failures {file.summary.id} --output FILE` writes."
        self._cases: Counter[tuple[str, str]] = Counter()
        self._first: dict[str, str] = {}

    def _note(self, message: str, unit: str, example: str) -> None:
        self._cases[message, unit] += 1
        self._first.setdefault(message, example)

    def rows(self) -> Iterator[tuple[int, str, dict[str, Any]]]:
        """(record number, file and line, cells)"""
        summary, name, place = self._file.summary, self._path.name, None
        try:
            for chunk in files.read_back(self._path, **self._options).chunks(Loading()):
                for position, cells in enumerate(chunk.payloads()):
                    place = f"{name} line {chunk.lines[position]}" if chunk.lines else name
                    if position in chunk.errors:
                        raise InputError(chunk.errors[position])
                    theirs, ours = export.name_and_version(cells[INSTANCE])[0], export.full_name(summary)
                    # The letters of a job's name may not have survived a code page.
                    if re.sub(r"[^ ->@-~]", "", theirs) != re.sub(r"[^ ->@-~]", "", ours):
                        raise UsageError(
                            f"{place} is from {theirs or 'no instance'}, not from {ours}. {self._advice}"
                        )
                    readings = spellings.number(as_text(cells[RECORD]).strip())
                    numbers = {int(each) for each in readings if each and each == int(each)}
                    if len(numbers) != 1 or not summary.is_loaded or not 1 <= min(numbers) <= summary.loaded:
                        raise UsageError(
                            f"{place}: {summary.id} has no record {reprlib.repr(cells[RECORD])}."
                        )
                    yield min(numbers), place, cells
        except InputError as error:
            if missing := re.search(f"has no column '({RECORD}|{INSTANCE})'", str(error)):
                raise UsageError(f"{name} has no column {missing[1]}. {self._advice}") from None
            # The reader's advice names options, which the command does not have.
            problem = re.sub(r"(?<=\.) (If the file uses|Pass|Mend it|Declare) .*", "", str(error))
            raise UsageError(f"{problem} Nothing was retried.") from None
        if place is None:
            raise UsageError(f"{name} holds no records. {self._advice}")

    def _paired(self, waiting: sqlite3.Connection) -> Iterator[tuple[Failed | None, str, dict[str, Any]]]:
        rows = waiting.execute("SELECT * FROM row ORDER BY number")
        for block, group in groupby(rows, key=lambda row: self._file.block_of(row[0])):
            some = list(group)
            failed = {each.number: each for each in failed_among(self._file, block, [row[0] for row in some])}
            yield from ((failed.get(number), place, pickle.loads(cells)) for number, place, cells in some)

    def inputs(self, waiting: sqlite3.Connection) -> Iterator[tuple[int, Any]]:
        for record, _, row in self._paired(waiting) if self._code_page else ():
            if record and self._code_page:
                self._code_page.learn([*row, *row.values()], record.all_text())
        for record, place, row in self._paired(waiting):
            try:
                if record:
                    yield from self._mend(record, place, row)
                else:
                    self._note(_NOT_FAILED, "record", place)
            except Unfit as error:
                raise UsageError(f"{place}: {error} Nothing was retried.") from None
        for (message, unit), count in self._cases.items():
            log.warning(message, counted(count, unit), self._first[message])

    def _decoded(self, cell: Any) -> Any:
        return self._code_page.decode(cell) if self._code_page else cell

    def _mend(self, record: Failed, place: str, row: dict[str, Any]) -> Iterator[tuple[int, Any]]:
        written = record.written_as(export.name_and_version(row[INSTANCE])[1])
        changed = {
            name: cell
            for name, cell in self._cells(row, written, record.names(written))
            if self._is_changed(name, cell, written.get(name), record, place)
        }
        raw = as_text(self._decoded(row.get(RAW) or ""))
        is_new_raw = record.is_new_raw(raw) and not respelling.is_respelled(record.raw, raw)
        if record.is_unparsed and not (changed or is_new_raw):
            self._note(_UNTOUCHED, "row", place)
            return
        latest = record.written()
        for name in latest if not is_new_raw else ():
            if name not in changed and latest[name] != written.get(name):
                self._note(_EARLIER, "cell", f"{place}: {name}")
        exact = self._exact or not self._is_table
        yield (
            record.number,
            record.mended(changed, written, raw if is_new_raw else None, exact, not self._is_table),
        )

    def _cells(
        self, row: dict[str, Any], written: dict[str, Any], names: set[str]
    ) -> Iterator[tuple[str, Any]]:
        """By the name of the field, whatever has become of the column's letter case and spacing."""
        # A spreadsheet that was told the wrong encoding keeps the byte-order mark as three letters.
        columns = {
            export.field_of(self._decoded(column).removeprefix("ï»¿")): column
            for column in row
            if column not in OURS
        }
        for name, column in columns.items():
            alike = [each for each in names - columns.keys() if fold(each) == fold(name)]
            if name not in names and len(alike) == 1:
                name = alike[0]
            elif name not in names and (row[column] in (None, "") or column.startswith("_")):
                continue
            elif name not in names and names and self._is_table and not self._exact:
                if missing := [each for each in written if fold(each) not in map(fold, columns)]:
                    raise Unfit(f"the record has no field {name}, and the file no column {missing[0]}.")
                self._note(_NOTES, "cell", f"the column {name}")
                continue
            yield name, self._decoded(row[column])

    def _is_changed(self, name: str, cell: Any, written: Any, record: Failed, place: str) -> bool:
        if not self._is_table:
            return as_json(cell) != as_json(loads(as_json(written)))
        # A sheet's own truth values are those that it spells in capitals.
        is_truth = isinstance(cell, bool) and isinstance(written, str)
        before, now = cell_text(written), cell_text(cell).upper() if is_truth else cell_text(cell)
        if now in (before, as_text(written)) or self._exact:
            return now not in (before, as_text(written))
        # A date in a sheet has no spelling of its own, so it is compared by its value alone.
        is_same_day = isinstance(cell, date) and spellings.moment(now)[0] in spellings.moment(before)
        if not (is_same_day or respelling.is_respelled(before, now)):
            if respelling.SCIENTIFIC.fullmatch(now) and not isinstance(written, float):
                advice = "Write the number out, or pass --exact."
                raise Unfit(f"{name} has an exponent, so a spreadsheet may have dropped digits. {advice}")
            return True
        good = {_shape(each) for each in record.seen.get(name, ()) if isinstance(each, str)}
        is_mend = "?" not in now and _shape(now) in good and _shape(before) not in good
        if isinstance(written, str) or isinstance(cell, str):
            values = "" if record.summary.redact else f" was {before}, and is {now}"
            self._note(_TAKEN if is_mend else _RESTORED, "cell", f"{place}: {name}{values}")
        return is_mend
