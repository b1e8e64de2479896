"""Searches the rows that could not be parsed, whose cells may have moved out of their columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from hinny.masking import secrets
from hinny.masking.fields import Unnamed, fields_named
from hinny.masking.masker import Masker
from hinny.operations.examples import Examples
from hinny.store import inert
from hinny.store.block import Block
from hinny.store.log import InstanceLog

# A name in JSON, with its value unless that has parts of its own.
_PAIR = re.compile(r'"([^"\\]{1,64})"\s*:\s*(?:"([^"\\]*)"|([\w.+-]+))?')


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text))


def matching(file: InstanceLog, block: Block, where: Sequence[tuple[str, str]]) -> set[int]:
    """The numbers of the block's records that were loaded as a raw line with these values."""
    # A mended one has a patch in place of its failure.
    if not where or not (block.failures or any(patch.step == 1 for patch in block.patches)):
        return set()
    chunk, lines = block.chunk(), _Lines(file, block.number)
    return {block.first + at for at in chunk.errors if lines.match(chunk.values[at], chunk.columns, where)}


class _Lines:
    """Those of one block. A cell that may belong to a hidden field is never compared."""

    def __init__(self, file: InstanceLog, block: int) -> None:
        self._file, self._block, self._redact = file, block, tuple(file.summary.redact)

    def match(self, line: object, columns: tuple[str, ...] | None, where: Sequence[tuple[str, str]]) -> bool:
        if not all(value in str(line) for _, value in where):
            return False
        text = secrets.hide(str(line))
        cells = list(self._of_table(text, columns) if columns else self._of_json(text))
        if not self._redact and len(cells) < 2:
            # Such as a line of fixed widths, or XML.
            cells = [({"", *(field for field, _ in where)}, word) for word in re.split(r'[\s<>"]+', text)]
        # A memo may repeat a hidden cell.
        masker = Masker(self._redact, [Unnamed(cell for names, cell in cells if not names), text])
        return all(
            value == masker.input(value)
            and any(
                value == cell.strip() and (field in names or (names and not field)) for names, cell in cells
            )
            for field, value in where
        )

    def _of_table(self, line: str, columns: tuple[str, ...]) -> Iterator[tuple[set[str], str]]:
        """Each cell, with the columns as which it may be searched. It has none if it may be a hidden one."""
        cells: list[str] = []
        with suppress(csv.Error):
            cells = next(csv.reader([line.rstrip("\r\n")], delimiter=max(",;\t|", key=line.count)), [])
        extra, is_hidden = len(cells) - len(columns), fields_named(self._redact).has
        for at, cell in enumerate(cells):
            # A cell too many or too few, anywhere before it, has moved it by one.
            possible = columns[max(0, at - max(extra, 0)) : at + max(-extra, 0) + 1]
            rivals = [self._distance(cell, name) for name in possible if is_hidden(name)]
            open_ones = (name for name in possible if not is_hidden(name))
            yield {it for it in open_ones if not rivals or self._distance(cell, it) < min(rivals)}, cell

    def _distance(self, cell: str, column: str) -> float:
        """How unlike the cell is to the column's values nearby."""
        values = set(map(str, self._examples.fields.get(column, ())))
        distances = (100 * (_shape(cell) != _shape(it)) + abs(len(cell) - len(it)) for it in values)
        # A column of which nothing is known may hold anything.
        return min(distances, default=0)

    @cached_property
    def _examples(self) -> Examples:
        return Examples.near(self._file, self._block, inert.load)

    def _of_json(self, line: str) -> Iterator[tuple[set[str], str]]:
        # In broken JSON the nesting is unknown, so each part of a dotted name counts by itself.
        is_hidden = fields_named(tuple(part for name in self._redact for part in name.split("."))).has
        is_inside = False
        for name, quoted, bare in _PAIR.findall(line):
            is_inside |= is_hidden(name) and not (quoted or bare)
            yield set() if is_inside or is_hidden(name) else {name}, quoted or bare
