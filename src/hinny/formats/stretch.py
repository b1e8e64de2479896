"""Rows on their way from a file to a `Chunk`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hinny.formats import limits


class Item(NamedTuple):
    """One row."""

    line: int
    value: Any
    #: The row as the file has it.
    text: str
    #: Why it cannot be read.
    error: str | None = None
    #: An empty line stands above it.
    gap: bool = False


@dataclass(slots=True)
class Stretch:
    """Consecutive rows: the line on which each starts, its value, and its text."""

    lines: Sequence[int]
    #: As in a `Chunk`: payloads, lists of cells, or with `separator`, lines that split into cells.
    values: Any
    texts: list[str]
    #: Why a row cannot be read, by its position.
    errors: dict[int, str] = field(default_factory=dict)
    separator: str | None = None
    #: The names of a table's columns.
    names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[Item]:
        return map(self.item, range(len(self)))

    def item(self, at: int) -> Item:
        value, error = self.values[at], self.errors.get(at)
        cells = value.split(self.separator) if self.separator and not error else value
        return Item(self.lines[at], cells, self.texts[at], error)

    def part(self, start: int, stop: int) -> "Stretch":
        errors = {at - start: why for at, why in self.errors.items() if start <= at < stop}
        lines, values, texts = self.lines[start:stop], self.values[start:stop], self.texts[start:stop]
        return replace(self, lines=lines, values=values, texts=texts, errors=errors)


def gathered(items: Iterable[Item], names: tuple[str, ...] | None = None) -> Iterator[Stretch]:
    def stretch() -> Stretch:
        lines, values, texts, errors, _ = map(list, zip(*batch, strict=True))
        return Stretch(lines, values, texts, {at: why for at, why in enumerate(errors) if why}, None, names)

    batch: list[Item] = []
    size = 0
    for item in items:
        size += len(item.text)
        if batch and (len(batch) == limits.CHUNK_ROWS or size > limits.CHUNK_SIZE):
            yield stretch()
            batch, size = [], len(item.text)
        batch.append(item)
    if batch:
        yield stretch()


def first_items(items: Iterable[Item]) -> list[Item]:
    """The rows by which a file's layout is judged."""
    found, size = [], 0
    for item in items:
        found.append(item)
        if len(found) == 100 or ((size := size + len(item.text)) > limits.CHUNK_SIZE and len(found) > 2):
            break
    return found
