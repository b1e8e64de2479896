"""The protocol of a source that has more to tell than its payloads. Any plain iterable is a source too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

from hinny.model.errors import InputError
from hinny.model.record import Origin, PassedLine, origin_of
from hinny.model.tables import as_dicts


@dataclass(slots=True)
class Chunk:
    """Consecutive records from one place. A few hundred to a few thousand make a good chunk.

    `values` has one of three forms, from the most general to the cheapest to store:

    - payloads, in a list or a `Table`;
    - with `columns`, a list or tuple of cells for each record, whose payload is then a dict;
    - with `columns` and `separator`, a line for each record that `line.split(separator)` cuts into
      exactly those cells, and that holds no "\\n".

    `errors` maps the position of each row that could not be parsed to the message, and that row's value is
    its raw text. The records share no mutable object, and the source does not touch them again.
    """

    values: Any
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
        if self.columns is None:
            return list(self.values)
        if self.errors:
            return [self.payload(position) for position in range(len(self.values))]
        rows = map(str.split, self.values, repeat(self.separator)) if self.separator else self.values
        return list(as_dicts(self.columns, rows))

    def origin(self, position: int) -> Origin | None:
        return (
            None if self.file is None else origin_of(self.file, self.lines[position] if self.lines else None)
        )


class InputFile(NamedTuple):
    #: Of its bytes, by which it is known under any name.
    hash: str
    #: Whether it could be read again now.
    is_there: Callable[[], bool]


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
    #: The rows were changed after they were parsed, so a row's text does not give a record.
    reshaped: bool = False
    #: The files that were read, by the names that their chunks have.
    files: dict[str, InputFile] = field(default_factory=dict)
    #: For a job with a frame step: makes a `Table` of an Arrow batch and its columns' names, if it can.
    in_columns: Callable[[Any, Sequence[str]], Any] | None = None
    #: Turns chunks into payloads for the user's own loop, without losing their lines and bad rows.
    follow: Callable[[Iterator[Chunk]], Iterator[Any]] | None = None


current_loading: ContextVar[Loading | None] = ContextVar("hinny.loading", default=None)


class Source(ABC):
    """Does no I/O until it is read, and can be read again."""

    @abstractmethod
    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        """Yields all the records in order. Raising fails the whole load."""

    def probe(self) -> str | None:
        """Tries the login and the place, for `hinny check --connect`, and says what it reached.

        It reads no record, and raises if the job could not work. None says that nothing can be tried.
        """
        return None

    def __iter__(self) -> Iterator[Any]:
        """The payloads. Outside a job's input, a row that cannot be parsed raises `InputError`."""
        loading = current_loading.get() or Loading()
        yield from (loading.follow or _strictly)(self.chunks(loading))


def _strictly(chunks: Iterator[Chunk]) -> Iterator[Any]:
    for chunk in chunks:
        for position, payload in enumerate(chunk.payloads()):
            if position in chunk.errors:
                raise InputError(chunk.errors[position])
            yield payload
