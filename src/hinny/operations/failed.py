"""A failed record as it is mended: the cells that a person is shown, and the input that changes give."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hinny import pickling
from hinny.operations import export
from hinny.operations.examples import Examples, members
from hinny.operations.export import RAW, VALUE
from hinny.operations.records import for_display, is_unparsed
from hinny.operations.retyping import Unfit, cell_text, retyped, with_changes
from hinny.store import inert, selections
from hinny.store.history import RecordHistory, block_histories
from hinny.store.log import InstanceLog
from hinny.store.summary import Summary


def failed_among(file: InstanceLog, block_number: int, numbers: Iterable[int]) -> list[Failed]:
    """Those of a block's records that are failed now."""
    block = file.block(block_number, inert.load)
    if not (indices := [n - block.first for n in numbers if n - block.first in block.failures]):
        return []
    latest = file.block(block_number).values(selections.of(indices), entering=1).by_position()
    examples, unparsed = Examples.near(file, block_number, pickling.load), block.chunk().errors
    histories = block_histories(file, block, indices, visits=bool(file.summary.redact))
    return [
        Failed(history, file.summary, latest[index], index in unparsed, examples)
        for index, history in zip(indices, histories, strict=True)
    ]


@dataclass
class Failed:
    history: RecordHistory
    summary: Summary
    #: Its input, as the last mend left it.
    latest: Any
    #: It was loaded as a row that could not be parsed.
    was_unparsed: bool
    examples: Examples

    @property
    def number(self) -> int:
        return self.history.number

    @property
    def is_unparsed(self) -> bool:
        return is_unparsed(self.history)

    @cached_property
    def _shown(self) -> RecordHistory:
        return for_display(self.history, self.summary)

    @property
    def _has_fields(self) -> bool:
        return self.is_unparsed or isinstance(self._shown.latest_input, dict)

    @property
    def seen(self) -> dict[str, list[Any]]:
        """The values of the good records nearby, by field."""
        return self.examples.fields if self._has_fields else {VALUE: self.examples.inputs}

    @property
    def raw(self) -> str:
        return str(export.writable(self._shown.input))

    def is_new_raw(self, text: str | None) -> bool:
        return self.was_unparsed and bool(text) and text != self.raw

    def names(self, written: Mapping[str, Any]) -> set[str]:
        return {*written, *self.seen}

    def all_text(self) -> str:
        """All that a download can have said of it."""
        errors = [error.message for error in self._shown.errors]
        return str([self._shown.input, self.written(), errors, *self.seen, export.full_name(self.summary)])

    def written(self) -> dict[str, Any]:
        """Its cells, as a download has them now."""
        return export.cells_of(self.history, self._shown, self.examples)

    def written_as(self, version: str) -> dict[str, Any]:
        """Its cells in the download that has this version, so that a later mend is not taken for undone."""
        if not version and self.was_unparsed:
            return export.cells_of_unparsed(self._shown.input, self.history.columns, self.examples)
        if not version:
            return export.cells_of_input(self.history.input, self._shown.input)
        if version != export.version_of(self._shown):
            raise Unfit(f"record {self.number} was mended since this file was written. Download it again.")
        return self.written()

    def mended(
        self,
        changed: dict[str, Any],
        written: dict[str, Any],
        raw: str | None,
        exact: bool,
        is_json: bool = False,
    ) -> Any:
        """The new input. `changed` has the cells that differ from `written`, and `raw` the corrected text."""
        if raw is not None:
            found = self._cells_in(raw, has_others=bool(changed))
            changed, written = found | changed, {} if found else written
        if not self.is_unparsed:
            stored = members(self.latest) or {} if self._has_fields else {VALUE: self.latest}
            new = {
                n: self._typed(n, cell, stored.get(n), written.get(n), is_json) for n, cell in changed.items()
            }
            if not new:
                return self.latest
            return with_changes(self.latest, new) if self._has_fields else new[VALUE]
        return self._from_nothing(changed, written, exact, is_json)

    def _from_nothing(
        self, changed: dict[str, Any], written: dict[str, Any], exact: bool, is_json: bool
    ) -> Any:
        fields, good = {}, self.examples.inputs
        for name, cell in (written | changed).items():
            seen = self.seen.get(name, ())
            is_needed = 0 < len(good) == len(seen) and "" not in seen
            if is_needed and cell is None and name not in changed and not exact:
                raise Unfit(f"{name} is empty, as it is in no good record. Fill it in, or pass --exact.")
            # In a file of text alone, an empty cell is empty text.
            is_text = self.history.columns and all(type(each) is str for each in seen) and (seen or not good)
            fields[name] = self._typed(name, cell, "" if is_text else None, None, is_json)
        model = good[0] if good else {}
        return fields if isinstance(model, dict) or not members(model) else with_changes(model, fields)

    def _cells_in(self, raw: str, has_others: bool) -> dict[str, Any]:
        columns = self.history.columns
        found = None if self.examples.reshaped else export.fields_in(raw, columns)
        if found is not None or has_others:
            return found or {}
        if self.examples.reshaped:
            raise Unfit(
                f"the job's input changes each row after reading it, so {RAW} cannot be taken. "
                "Fill in the row's columns, with the values that the first step should get."
            )
        what = f"{len(columns)} fields" if columns else "a JSON object"
        raise Unfit(f"{RAW} was changed, but does not hold {what}. Fill in the row's columns instead.")

    def _typed(self, name: str, cell: Any, stored: Any, written: Any, is_json: bool) -> Any:
        try:
            return (
                None if cell is None and is_json else retyped(cell, stored, written, self.seen.get(name, ()))
            )
        except Unfit as error:
            if self.summary.redact:
                raise Unfit(f"{name} {getattr(error, 'without_values', error)}") from None
            raise Unfit(f"{name} {reprlib.repr(cell_text(cell))} {error}") from None
