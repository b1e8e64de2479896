"""Searches the rows that could not be parsed, whose cells may have moved out of their columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hinny.masking import secrets
from hinny.masking.fields import Unnamed, fields_named
from hinny.masking.masker import Masker
from hinny.store.block import Block

# A name in JSON, with its value unless that has parts of its own.
_PAIR = re.compile(r'"([^"\\]{1,64})"\s*:\s*(?:"([^"\\]*)"|([\w.+-]+))?')


def matching(block: Block, where: Sequence[tuple[str, str]], redact: tuple[str, ...]) -> set[int]:
    """The numbers of the block's records that were loaded as a raw line with these values."""
    # A mended one has a patch in place of its failure.
    if not where or not (block.failures or any(patch.step == 1 for patch in block.patches)):
        return set()
    chunk = block.chunk()
    return {
        block.first + at for at in chunk.errors if _has(str(chunk.values[at]), chunk.columns, where, redact)
    }


def _has(
    line: str, columns: tuple[str, ...] | None, where: Sequence[tuple[str, str]], redact: tuple[str, ...]
) -> bool:
    """A cell that may belong to a hidden field has no names, and is never compared."""
    if not all(value in line for _, value in where):
        return False
    text = secrets.hide(line)
    cells = list(_of_table(text, columns, redact) if columns else _of_json(text, redact))
    if not redact and len(cells) < 2:
        # Such as a line of fixed widths, or XML.
        cells = [({"", *(field for field, _ in where)}, word) for word in re.split(r'[\s<>"]+', text)]
    # A memo may repeat a hidden cell.
    masker = Masker(redact, [Unnamed(cell for names, cell in cells if not names), text])
    return all(
        value == masker.input(value)
        and any(value == cell.strip() and (field in names or (names and not field)) for names, cell in cells)
        for field, value in where
    )


def _of_table(line: str, columns: tuple[str, ...], redact: tuple[str, ...]) -> Iterator[tuple[set[str], str]]:
    """Each cell, with the columns that it may belong to."""
    cells: list[str] = []
    with suppress(csv.Error):
        cells = next(csv.reader([line.rstrip("\r\n")], delimiter=max(",;\t|", key=line.count)), [])
    extra = len(cells) - len(columns)
    for at, cell in enumerate(cells):
        # A cell too many or too few, anywhere before it, has moved it by one.
        possible = columns[max(0, at - max(extra, 0)) : at + max(-extra, 0) + 1]
        yield set() if any(map(fields_named(redact).has, possible)) else set(possible), cell


def _of_json(line: str, redact: tuple[str, ...]) -> Iterator[tuple[set[str], str]]:
    # In broken JSON the nesting is unknown, so each part of a dotted name counts by itself.
    is_hidden = fields_named(tuple(part for name in redact for part in name.split("."))).has
    is_inside = False
    for name, quoted, bare in _PAIR.findall(line):
        is_inside |= is_hidden(name) and not (quoted or bare)
        yield set() if is_inside or is_hidden(name) else {name}, quoted or bare
