"""Payloads that are dicts with the same keys, held without a dict for each, because that costs less."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, compress, repeat
from typing import Any

_WIDEST_BUILDER = 60


class Table(Sequence[Any]):
    """A sequence of dicts, which are made only if someone asks for them. It never changes."""

    columns: tuple[str, ...]
    #: The Polars frame that holds it, if one does.
    frame: Any = None

    @abstractmethod
    def cells(self) -> list[Any]:
        """All the values in one list, row after row."""

    @abstractmethod
    def cut(self, start: int, stop: int) -> Table: ...

    @abstractmethod
    def pick(self, flags: bytes) -> Table:
        """The rows whose flag is 1."""

    @abstractmethod
    def joined(self, others: Sequence[Any]) -> Table | None:
        """With the rows of the others after its own, if they are tables of its kind and its columns."""

    def column(self, name: str) -> list[Any]:
        return self.cells()[self.columns.index(name) :: len(self.columns)]

    def encode(self) -> Any:
        """What is stored in its place: its cells, or bytes."""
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

    def cells(self) -> list[Any]:
        self._cells = self._cells or self.text.replace("\n", self.separator).split(self.separator)
        return self._cells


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
