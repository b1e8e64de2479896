"""The protocol of a source that has more to tell than its payloads. Any plain iterable is a source too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat
from typing import Any

from hinny.model.errors import InputError
from hinny.model.record import Origin, PassedLine

_WIDEST_BUILDER = 60


@cache
def _dict_builder(width: int) -> Callable[..., list[Any]]:
    """A display is twice as fast as `dict(zip(...))`. The names are arguments, so no data becomes code."""
    keys, cells = ("".join(f"{letter}{n}, " for n in range(width)) for letter in "kc")
    pairs = ", ".join(f"k{n}: c{n}" for n in range(width))
    builder: Callable[..., list[Any]] = eval(f"lambda rows, {keys}: [{{{pairs}}} for ({cells}) in rows]")
    return builder


@dataclass(slots=True)
class Chunk:
    """Consecutive records from one place. A few hundred to a few thousand make a good chunk.

    `values` has one of three forms, from the most general to the cheapest to store:

    - payloads;
    - with `columns`, a list or tuple of cells for each record, whose payload is then a dict;
    - with `columns` and `separator`, a line for each record that `line.split(separator)` cuts into
      exactly those cells, and that holds no "\\n".

    `errors` maps the position of each row that could not be parsed to the message, and that row's value is
    its raw text. The records share no mutable object, and the source does not touch them again.
    """

    values: list[Any]
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    file: str | None = None
    lines: Sequence[int] | None = None
    errors: dict[int, str] = field(default_factory=dict)

    def payload(self, position: int) -> Any:
        value = self.values[position]
        if self.columns is None or position in self.errors:
            return value
        return dict(zip(self.columns, value.split(self.separator) if self.separator else value, strict=True))

    def payloads(self) -> list[Any]:
        if self.columns is None or self.errors:
            return [self.payload(position) for position in range(len(self.values))]
        rows = map(str.split, self.values, repeat(self.separator)) if self.separator else self.values
        if len(self.columns) > _WIDEST_BUILDER:
            return list(map(dict, map(zip, repeat(self.columns), rows)))
        return _dict_builder(len(self.columns))(rows, *self.columns)

    def origin(self, position: int) -> Origin | None:
        return None if self.file is None else Origin(self.file, self.lines[position] if self.lines else None)


@dataclass
class Loading:
    """What a source is told, and can tell, while it is read into an instance."""

    #: The job's own keys and values. Changes are stored by the commit that ends loading, and not at all if
    #: loading fails or is a trial. Replace a value; a change inside one goes unnoticed.
    state: MutableMapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    #: Set by a source that gives only what is new since the last load, as one with a watermark does.
    incremental: bool = False
    #: What was read (files, tables), without passwords. The files of chunks are added without asking.
    sources: list[str] = field(default_factory=list)
    #: The lines that hold something and are no record. The result and the summary name them.
    passed_over: list[PassedLine] = field(default_factory=list)
    # The rest lets a user's generator wrap a source without losing its line numbers and bad rows.
    unreadable: list[Chunk] = field(default_factory=list)
    origin: Origin | None = None
    #: The user's code has changed the rows since they were parsed, so a row's text does not give a record.
    reshaped: bool = False


current_loading: ContextVar[Loading | None] = ContextVar("hinny.loading", default=None)


class Source(ABC):
    """Does no I/O until it is read, and can be read again."""

    @abstractmethod
    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        """Yields all the records in order. Raising fails the whole load."""

    def __iter__(self) -> Iterator[Any]:
        """The payloads. Outside a job's input, a row that cannot be parsed raises `InputError`."""
        loading = current_loading.get()
        for chunk in self.chunks(loading or Loading()):
            for position, payload in enumerate(chunk.payloads()):
                error = chunk.errors.get(position)
                if loading is None:
                    if error is not None:
                        raise InputError(error)
                elif error is not None:
                    lines = [chunk.lines[position]] if chunk.lines else None
                    loading.unreadable.append(
                        Chunk([payload], chunk.columns, None, chunk.file, lines, {0: error})
                    )
                    continue
                else:
                    loading.origin = chunk.origin(position)
                    loading.reshaped = True
                yield payload
        if loading:
            loading.origin = None
