"""Payloads that are dicts with the same keys, held without a dict for each, because that costs less."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, reduce
from itertools import chain, compress, repeat
from operator import iadd
from typing import Any

_WIDEST_BUILDER = 60


class Table(Sequence[Any]):
    """A sequence of dicts, which are made only if someone asks for them. It never changes."""

    columns: tuple[str, ...]
    #: The Polars frame that holds it, if one does.
    frame: Any = None

    @abstractmethod
    def column(self, name: str) -> list[Any]: ...

    @abstractmethod
    def cut(self, start: int, stop: int) -> Table: ...

    @abstractmethod
    def pick(self, flags: bytes) -> Table:
        """The rows whose flag is 1."""

    @abstractmethod
    def joined(self, others: Sequence[Any]) -> Table | None:
        """With the rows of the others after its own, if they are tables of its kind and its columns."""

    def cells(self) -> list[Any]:
        """All the values in one list, row after row."""
        return row_after_row(list(map(self.column, self.columns)))

    def encode(self) -> Any:
        """What is stored in its place: a list of its cells, a tuple of its columns, or bytes."""
        return self.cells()

    def __iter__(self) -> Iterator[Any]:
        return as_dicts(self.columns, zip(*[iter(self.cells())] * len(self.columns), strict=True))

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            start, stop, step = place.indices(len(self))
            return self.cut(start, max(start, stop)) if step == 1 else list(self)[place]
        place = range(len(self))[place]
        return next(iter(self.cut(place, place + 1)))


class FlatTable(Table):
    """Its cells are immutable values, in one list."""

    def __init__(self, columns: tuple[str, ...], cells: list[Any]) -> None:
        self.columns, self._cells = columns, cells

    def __len__(self) -> int:
        return len(self._cells) // len(self.columns)

    def cells(self) -> list[Any]:
        return self._cells

    def column(self, name: str) -> list[Any]:
        return self.cells()[self.columns.index(name) :: len(self.columns)]

    def cut(self, start: int, stop: int) -> Table:
        width = len(self.columns)
        return FlatTable(self.columns, self.cells()[start * width : stop * width])

    def pick(self, flags: bytes) -> Table:
        each_cell = flags.replace(b"\0", bytes(len(self.columns))).replace(b"\1", b"\1" * len(self.columns))
        return FlatTable(self.columns, list(compress(self.cells(), each_cell)))

    def joined(self, others: Sequence[Any]) -> Table | None:
        cells = self.cells().copy()
        for other in others:
            if not isinstance(other, FlatTable) or other.columns != self.columns:
                return None
            cells += other.cells()
        return FlatTable(self.columns, cells)


class TextTable(FlatTable):
    """Lines that need only be split, which a frame step leaves to Polars."""

    def __init__(self, columns: tuple[str, ...], text: str, separator: str, count: int) -> None:
        super().__init__(columns, [])
        self.text, self.separator, self._count = text, separator, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        # A line at a time, so that its cells are still in the processor's cache when a step reads them.
        return as_dicts(self.columns, map(str.split, self.text.split("\n"), repeat(self.separator)))

    def cells(self) -> list[Any]:
        self._cells = self._cells or self.text.replace("\n", self.separator).split(self.separator)
        return self._cells

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def cut(self, start: int, stop: int) -> Table:
        """It stays text, which takes far less memory while it waits in a group."""
        if not (lines := self._lines[start:stop]):
            return FlatTable(self.columns, [])
        return TextTable(self.columns, "\n".join(lines), self.separator, len(lines))


class Lines(list[str]):
    """A column that is known to hold only text, with no line break."""

    def __init__(self, text: str) -> None:
        self += text.split("\n")
        self.text = text


class ColumnTable(FlatTable):
    """Each column is a list or, if it can be, one text of lines, which costs less to store and to check."""

    def __init__(self, columns: tuple[str, ...], packed: Sequence[Any], count: int) -> None:
        self.columns, self.packed, self._count = columns, packed, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return as_dicts(self.columns, zip(*map(_unpacked, self.packed), strict=True))

    def column(self, name: str) -> list[Any]:
        return _unpacked(self.packed[self.columns.index(name)])

    def cells(self) -> list[Any]:
        return row_after_row(list(map(_unpacked, self.packed)))

    def encode(self) -> Any:
        return tuple(self.packed)

    @cached_property
    def _to_cut(self) -> list[list[Any]]:
        return list(map(_unpacked, self.packed))

    def cut(self, start: int, stop: int) -> Table:
        if (count := len(range(len(self))[start:stop])) == len(self):
            return self
        packed = [
            "\n".join(each[start:stop]) if count and type(each) is Lines else each[start:stop]
            for each in self._to_cut
        ]
        return ColumnTable(self.columns, packed, count)

    def joined(self, others: Sequence[Any]) -> Table | None:
        if not all(isinstance(other, ColumnTable) and other.columns == self.columns for other in others):
            return super().joined(others)
        packed = [
            "\n".join(pieces) if set(map(type, pieces)) == {str} else reduce(iadd, map(_unpacked, pieces), [])
            for pieces in zip(self.packed, *(other.packed for other in others), strict=True)
        ]
        return ColumnTable(self.columns, packed, len(self) + sum(map(len, others)))


def _unpacked(column: Any) -> list[Any]:
    return Lines(column) if type(column) is str else column


def row_after_row(columns: Sequence[Sequence[Any]]) -> list[Any]:
    cells: list[Any] = [None] * sum(map(len, columns))
    for offset, column in enumerate(columns):
        cells[offset :: len(columns)] = column
    return cells


def join(pieces: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """One table if they are alike, and else a list."""
    if len(pieces) == 1:
        return pieces[0]
    first = pieces[0]
    table = first.joined(pieces[1:]) if isinstance(first, Table) else None
    return list(chain.from_iterable(pieces)) if table is None else table


def as_dicts(columns: tuple[str, ...], rows: Any) -> Iterator[Any]:
    if not 0 < len(columns) <= _WIDEST_BUILDER:
        return map(dict, map(zip, repeat(columns), rows))
    return _dict_builder(len(columns))(rows, *map(_interned, columns))


def _interned(name: Any) -> Any:
    """A step then finds a key by its address, since Python interns the names in its code."""
    return sys.intern(name) if type(name) is str else name


@cache
def _dict_builder(width: int) -> Callable[..., Iterator[Any]]:
    """Filling one dict and copying it is twice as fast as `dict(zip(...))`.

    The names are arguments, so no data becomes code.
    """
    keys = [f"k{n}" for n in range(width)]
    fields = "".join(f"row[{key}], " for key in keys)
    builder: Callable[..., Iterator[Any]] = eval(
        f"lambda rows, {', '.join(keys)}: (row.copy() for row in [{{}}] for ({fields}) in rows)"
    )
    return builder
