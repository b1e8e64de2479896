"""Reads the file that `export` wrote, after a person has mended it, as new inputs for `retry --with`.

A cell that is as it was written stands for the stored value itself, so only what was changed is converted.
"""

from __future__ import annotations

import logging
import pickle
import re
import reprlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from hinny import pickling
from hinny.connectors import files
from hinny.formats import spellings
from hinny.formats.json_cursor import loads
from hinny.formats.values import as_json, as_text
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Loading
from hinny.operations import export, respelling
from hinny.operations.examples import Examples, members
from hinny.operations.export import INSTANCE, OURS, RAW, RECORD, VALUE
from hinny.operations.records import for_display, is_unparsed
from hinny.operations.retyping import Unfit, retyped, text_of, with_changes
from hinny.operations.wording import counted
from hinny.store import inert, selections
from hinny.store.history import RecordHistory, block_histories
from hinny.store.home import Home, Instance
from hinny.store.log import InstanceLog

log = logging.getLogger("hinny")

_UNTOUCHED = object()


@contextmanager
def read_mended(
    home: Home, instance: Instance, path: Path, *, exact: bool = False
) -> Iterator[Iterator[tuple[int, Any]]]:
    """Checks the whole file, then gives (record number, input) in rising order. The job must be imported."""
    # A database without a name is a temporary file, so a file of any size is sorted in flat memory.
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        waiting.execute("CREATE TABLE row (number INTEGER PRIMARY KEY, place TEXT, cells BLOB)")
        waiting.execute("CREATE TABLE mended (number INTEGER PRIMARY KEY, input BLOB)")
        with home.open_log(instance) as file:
            for number, place, cells in _rows(file, path):
                try:
                    waiting.execute("INSERT INTO row VALUES (?, ?, ?)", (number, place, pickle.dumps(cells)))
                except sqlite3.IntegrityError:
                    raise UsageError(f"{place}: record {number} is in the file twice. Keep one.") from None
            mender = _Mender(file, exact, is_table=export.format_of(path) in export.TABLES)
            rows = waiting.execute("SELECT * FROM row ORDER BY number")
            for block, some in groupby(rows, key=lambda row: file.block_of(row[0])):
                for number, mended in mender.mend_block(block, list(some)):
                    waiting.execute("INSERT INTO mended VALUES (?, ?)", (number, pickling.dump(mended)))
            mender.tell(path)
        stored = waiting.execute("SELECT * FROM mended ORDER BY number")
        yield ((number, pickling.load(data)) for number, data in stored)


def _fold(name: str) -> str:
    return re.sub(r"(?<=[^\W_])[\s_-]+", "", name.strip()).casefold()


def _rows(file: InstanceLog, path: Path) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """(record number, file and line, cells)"""
    summary, mark, count = file.summary, export.mark_of(file.summary), 0
    # A title may have been put above the header.
    options: dict[str, Any] = {"header_line": None} if export.format_of(path) in export.TABLES else {}
    advice = f"Start from the file that `hinny failures {summary.id} --output FILE` writes."
    try:
        for chunk in files.read_back(path, **options).chunks(Loading()):
            for position, row in enumerate(chunk.payloads()):
                place = f"{path.name} line {chunk.lines[position]}" if chunk.lines else path.name
                if position in chunk.errors:
                    raise InputError(chunk.errors[position])
                cells = {_fold(k) if _fold(k) in OURS else k: v for k, v in (members(row) or {}).items()}
                if missing := [name for name in (RECORD, INSTANCE) if name not in cells]:
                    raise UsageError(f"{place} has no column {missing[0]}. {advice}")
                if (theirs := as_text(cells[INSTANCE]).strip()) != mark:
                    raise UsageError(f"{place} is from {theirs or 'no instance'}, not from {mark}. {advice}")
                readings = spellings.number(as_text(cells[RECORD]).strip())
                numbers = {int(each) for each in readings if each and each == int(each)}
                if len(numbers) != 1 or not summary.is_loaded or not 1 <= min(numbers) <= summary.loaded:
                    raise UsageError(f"{place}: {summary.id} has no record {reprlib.repr(cells[RECORD])}.")
                count += 1
                yield min(numbers), place, cells
    except InputError as error:
        # The reader's advice names options, which the command does not have.
        problem = re.sub(r" (If the file uses|Pass \w+=).*", "", str(error))
        raise UsageError(f"{problem} Nothing was retried.") from None
    if not count:
        raise UsageError(f"{path.name} holds no records. {advice}")


class _Mender:
    def __init__(self, file: InstanceLog, exact: bool, is_table: bool) -> None:
        self._file, self._exact, self._is_table = file, exact, is_table
        self._not_failed = self._untouched = self._restored = 0
        self._example_of_restored = ""
        #: Columns that are no field of the records.
        self._notes: dict[str, None] = {}
        #: For day first and for month first, a cell that is as it was only if it is read so.
        self._orders: dict[int, str] = {}

    def mend_block(self, number: int, rows: list[tuple[int, str, bytes]]) -> Iterator[tuple[int, Any]]:
        file = self._file
        block = file.block(number, inert.load)
        failed = [row for row in rows if row[0] - block.first in block.failures]
        self._not_failed += len(rows) - len(failed)
        if not failed:
            return
        indices = [row[0] - block.first for row in failed]
        originals = file.block(number).values(selections.of(indices), entering=1).by_position()
        examples = Examples.near(file, number, pickling.load)
        histories = block_histories(file, block, indices, visits=bool(file.summary.redact))
        for (record, place, cells), history in zip(failed, histories, strict=True):
            try:
                mended = self._mend(
                    pickle.loads(cells), history, originals[record - block.first], examples, place
                )
            except Unfit as error:
                raise UsageError(f"{place}: {error} Nothing was retried.") from None
            if mended is _UNTOUCHED:
                self._untouched += 1
            else:
                yield record, mended

    def _mend(
        self, row: dict[str, Any], history: RecordHistory, original: Any, examples: Examples, place: str
    ) -> Any:
        shown = for_display(history, self._file.summary)
        written = export.cells_of(history, shown, examples)
        has_fields = is_unparsed(history) or isinstance(shown.latest_input, dict)
        seen = examples.fields if has_fields else {VALUE: examples.inputs}
        changed = {
            name: cell
            for name, cell in self._cells(row, written, seen)
            if self._is_changed(name, cell, written.get(name), seen.get(name, ()), place)
        }
        if is_unparsed(history):
            return self._from_nothing(row, history, shown.latest_input, written, changed, examples)
        stored = members(original) or {} if has_fields else {VALUE: original}
        changes = {
            name: self._retyped(name, cell, stored.get(name), written.get(name), seen.get(name, ()))
            for name, cell in changed.items()
        }
        if not changes:
            return original
        return with_changes(original, changes) if has_fields else changes[VALUE]

    def _from_nothing(
        self,
        row: dict[str, Any],
        history: RecordHistory,
        raw: Any,
        written: dict[str, Any],
        changed: dict[str, Any],
        examples: Examples,
    ) -> Any:
        """A row that could not be parsed is mended in its columns, or else in its raw text."""
        new_raw = as_text(row.get(RAW))
        if new_raw and new_raw != raw and not respelling.is_respelled(str(raw), new_raw):
            if examples.reshaped and not changed:
                raise Unfit(
                    f"the job's input changes each row after reading it, so {RAW} cannot be taken. "
                    "Fill in the row's columns, with the values that the first step should get."
                )
            found = None if examples.reshaped else export.fields_in(new_raw, history.columns)
            if found is None and not changed:
                what = f"{len(history.columns)} fields" if history.columns else "a JSON object"
                raise Unfit(
                    f"{RAW} was changed, but does not hold {what}. Fill in the row's columns instead."
                )
            written = found or written
        elif not changed:
            return _UNTOUCHED
        if examples.reshaped and self._is_table and not self._exact:
            for name in (name for name in written if name not in changed):
                if len(seen := examples.fields.get(name, ())) == len(examples.inputs) and "" not in seen:
                    raise Unfit(f"{name} is empty, as it is in no good record. Fill it in, or pass --exact.")
        fields = {}
        for name, cell in (written | changed).items():
            seen = examples.fields.get(name, ())
            # In a file of text alone, an empty cell is empty text.
            is_text = history.columns is not None and all(isinstance(each, str) for each in seen)
            is_text &= bool(seen) or not examples.inputs
            fields[name] = self._retyped(name, cell, "" if is_text else None, None, seen)
        model = examples.inputs[0] if examples.inputs else {}
        return fields if isinstance(model, dict) or not members(model) else with_changes(model, fields)

    def _cells(
        self, row: dict[str, Any], written: dict[str, Any], seen: dict[str, list[Any]]
    ) -> Iterator[tuple[str, Any]]:
        """By the name of the field, whatever has become of the column's letter case and spacing."""
        for column, cell in row.items():
            name = export.field_of(column)
            if column in OURS:
                continue
            if name not in written and name not in seen:
                alike = [each for each in {**written, **seen} if _fold(each) == _fold(name)]
                if len(alike) == 1 and alike[0] not in row:
                    name = alike[0]
                elif cell in (None, "") or column.startswith("_"):
                    continue
                elif self._is_table and not self._exact and (written or seen):
                    present = {_fold(export.field_of(each)) for each in row}
                    if missing := [each for each in written if _fold(each) not in present]:
                        raise Unfit(f"the record has no field {name}, and the file no column {missing[0]}.")
                    self._notes[column] = None
                    continue
            yield name, cell

    def _is_changed(self, name: str, cell: Any, written: Any, examples: Any, place: str) -> bool:
        if not self._is_table:
            return as_json(cell) != as_json(loads(as_json(written)))
        # A sheet's own truth values are those that it spells in capitals.
        is_truth = isinstance(cell, bool) and isinstance(written, str)
        before, now = text_of(written), text_of(cell).upper() if is_truth else text_of(cell)
        if now in (before, as_text(written)):
            return False
        if self._exact:
            return True
        if not respelling.is_respelled(before, now, examples):
            if respelling.SCIENTIFIC.fullmatch(now) and not isinstance(written, float):
                raise Unfit(
                    f"{name} is {now}, so a spreadsheet may have dropped digits. "
                    "Write the number out, or pass --exact."
                )
            return True
        if len(orders := respelling.date_orders(before, now)) == 1:
            self._orders.setdefault(orders.pop(), f"{place}: {name} {now}")
        if len(self._orders) == 2:
            raise Unfit(
                f"it is not clear whether days or months come first ({' and '.join(self._orders.values())}). "
                "Write the dates like 2026-12-31, or save the file as .xlsx."
            )
        if isinstance(written, str) or isinstance(cell, str):
            self._restored += 1
            self._example_of_restored = self._example_of_restored or f"{place}: {name} is {before}, not {now}"
        return False

    def _retyped(self, name: str, cell: Any, original: Any, written: Any, examples: Any) -> Any:
        if cell is None and not self._is_table:
            return None
        try:
            return retyped(cell, original, written, examples)
        except Unfit as error:
            value = "" if self._file.summary.redact else f" {reprlib.repr(text_of(cell))}"
            raise Unfit(f"{name}{value} {error}") from None

    def tell(self, path: Path) -> None:
        if self._not_failed:
            log.warning(
                "Passed over %s in %s: not failed now.", counted(self._not_failed, "record"), path.name
            )
        if self._untouched:
            log.warning(
                "Passed over %s in %s: not parsed, and not mended. Fill in the columns, or correct %s.",
                *(counted(self._untouched, "row"), path.name, RAW),
            )
        if self._notes:
            log.warning(
                "Left out, as notes: %s. To add them as fields, pass --exact.", ", ".join(self._notes)
            )
        if self._restored:
            log.warning(
                "Kept the stored value for %s that a spreadsheet seems only to have respelled (%s). "
                "To take cells as they are, pass --exact.",
                *(counted(self._restored, "cell"), self._example_of_restored),
            )


def is_failures_file(path: Path) -> bool:
    import zipfile

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as z:
            return any(b"_record" in z.read(n) for n in z.namelist())
    return b"_record" in path.read_bytes().replace(b"\0", b"").lower()
