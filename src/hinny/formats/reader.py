"""What the readers of all formats share. A reader's fields are its options."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from hinny.formats.columns import Columns, Converter
from hinny.formats.stretch import Stretch
from hinny.model.errors import UsageError
from hinny.model.record import PassedLine
from hinny.model.source import Chunk, Loading

#: Passed lines that are named: of one kind in one file, and in one load. And the characters kept of each.
_MOST_ALIKE, _MOST_PASSED, _LONGEST = 50, 1000, 2000


@dataclass
class File:
    """A file while it is read."""

    #: It is seekable, since a reader may look through it before it reads it.
    stream: IO[bytes]
    #: What origins and messages call it.
    name: str
    loading: Loading
    #: The format suggests that "1.234" is a fraction.
    point_is_decimal: bool = True
    _passed: dict[str, set[int]] = field(default_factory=dict)

    def pass_over(self, line: int, kind: str, text: str) -> None:
        passed, lines = self.loading.passed_over, self._passed.setdefault(kind, set())
        if (room := min(_MOST_ALIKE - len(lines), _MOST_PASSED - len(passed))) >= 0 and line not in lines:
            lines.add(line)
            text = text[:_LONGEST] if room else "(This line and further ones are not listed.)"
            passed.append(PassedLine(self.name, line, kind, text))


@dataclass(kw_only=True)
class Reader(ABC):
    columns: Mapping[str, Any] | Sequence[str] | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        for option in ("header", "header_line", "subheader", "footer"):
            if not isinstance(count := getattr(self, option, None) or 0, int) or count < 0:
                raise UsageError(f"{option}={count!r} is not a number of lines.")
        self.declared = None if self.columns is None else Columns(self.columns, self.decimal, self.day_first)
        if self.columns is None and (self.decimal is not None or self.day_first is not None):
            raise UsageError("decimal= and day_first= say how columns= converts values, so pass it too.")

    @abstractmethod
    def read(self, file: File) -> Iterator[Stretch]:
        """The records. A table without any gives an empty stretch, for its names."""

    def chunks(self, stream: IO[bytes], name: str, loading: Loading | None = None) -> Iterator[Chunk]:
        file = File(stream, name, loading or Loading())
        converter = self.declared and Converter(self.declared, name)
        file.loading.reshaped |= bool(self.declared and self.declared.has_functions)
        for stretch in self.read(file):
            if converter:
                converter.convert(stretch, file.point_is_decimal)
            chunk = Chunk(stretch.values, stretch.names, stretch.separator, name, stretch.lines)
            for at, why in sorted(stretch.errors.items()):
                chunk.values[at], chunk.errors[at] = stretch.texts[at], f"{chunk.origin(at)}: {why}"
            if stretch:
                yield chunk
        if converter:
            converter.finish()


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A name that comes again gets a number: `Cur.`, `Cur._2`."""
    found: dict[str, int] = {}
    for name in names:
        numbered = name
        while numbered in found:
            found[name] += 1
            numbered = f"{name}_{found[name]}"
        found[numbered] = 1
    return tuple(found)
