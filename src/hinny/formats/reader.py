"""What the readers of all formats share. A reader's fields are its options."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import IO, Any, NamedTuple

from hinny.formats.columns import Columns, Converter
from hinny.formats.footer import Parsed, without_footer
from hinny.formats.header import HeaderRule, Layout
from hinny.formats.subheader import without_subheader
from hinny.model.errors import UsageError
from hinny.model.source import Chunk


class Item(NamedTuple):
    """One record of a format that is read a record at a time."""

    line: int
    value: Any
    #: The record as the file has it, if the format can tell.
    raw: str
    #: Why the record cannot be read.
    error: str | None = None
    #: Characters that it took in the file.
    size: int = 0


@dataclass(kw_only=True)
class Reader(ABC):
    columns: Mapping[str, Any] | Sequence[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        self.declared = None if self.columns is None else Columns(self.columns, self.decimal, self.day_first)
        if self.columns is None and (self.decimal is not None or self.day_first is not None):
            raise UsageError(
                "decimal= and day_first= say how columns= converts values, so pass columns= too."
            )

    @abstractmethod
    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        """The records in the stream. `name` is what origins and messages call it."""

    def gather(self, items: Iterable[Item], name: str) -> Iterator[Chunk]:
        """Makes chunks of items whose values are payloads."""
        return self.converted(in_chunks(items, name), name, None, point_is_decimal=True)

    def converted(
        self, parsed: Iterable[Parsed], name: str, header: tuple[str, ...] | None, *, point_is_decimal: bool
    ) -> Iterator[Chunk]:
        if self.declared is None:
            yield from (chunk for chunk, _ in parsed)
            return
        converter = Converter(self.declared, name, point_is_decimal)
        if header:
            converter.check(header)
        yield from starmap(converter.convert, parsed)
        converter.finish()


def in_chunks(items: Iterable[Item], name: str, header: tuple[str, ...] | None = None) -> Iterator[Parsed]:
    for batch in _batches(items):
        chunk = Chunk(
            [item.raw if item.error else item.value for item in batch],
            header,
            file=name,
            lines=[item.line for item in batch],
            errors={at: f"{name} line {it.line}: {it.error}" for at, it in enumerate(batch) if it.error},
        )
        yield chunk, [item.raw for item in batch]


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += item.size
        if len(batch) == 1000 or size > 2**20:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(kw_only=True)
class TableReader(Reader):
    header: bool = True
    header_line: int | None = None
    #: Rows under the header that are not records, such as one of units.
    subheader: int | None = None
    #: Rows at the end that are not records.
    footer: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.footer is not None and (type(self.footer) is not int or self.footer < 0):
            raise UsageError("footer= is the number of rows at the end that are not records.")
        if self.subheader is not None and (type(self.subheader) is not int or self.subheader < 0):
            raise UsageError("subheader= is the number of rows under the header that are not records.")
        self.rule = HeaderRule(self.header, self.header_line, self.declared)

    def only_records(self, parsed: Iterable[Parsed], layout: Layout) -> Iterator[Parsed]:
        return without_footer(without_subheader(parsed, self.subheader, layout.subheader_line), self.footer)
