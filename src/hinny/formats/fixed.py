"""Lines of text in which each field has its own positions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice, pairwise
from statistics import mode
from typing import Any

from hinny.formats.footer import without_footer
from hinny.formats.kinds import Row, most, words_over_figures
from hinny.formats.reader import File, Reader
from hinny.formats.stretch import Item, Stretch, first_items, gathered
from hinny.formats.text import numbered_lines
from hinny.formats.values import as_text, plain
from hinny.formats.writer import TextWriter
from hinny.model.errors import BadRecord, UsageError
from hinny.model.values import fields_of

_ADVICE = "Count a header or a trailer in header= or footer=, or pass ragged=True to take any line."


def _slices(fields: Mapping[str, tuple[int, int]]) -> dict[str, slice]:
    try:
        if fields and all(type(a) is type(b) is int and 0 < a <= b for a, b in fields.values()):
            return {name: slice(first - 1, last) for name, (first, last) in fields.items()}
    except (AttributeError, TypeError, ValueError):
        pass
    raise UsageError('fields= gives each first and last position, from 1, as in {"ref": (1, 9)}.')


@dataclass(kw_only=True)
class FixedReader(Reader):
    fields: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    encoding: str | None = None
    #: Lines before the records, and after them.
    header: int = 0
    footer: int = 0
    ragged: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._slices = list(_slices(self.fields).values())

    def read(self, file: File) -> Iterator[Stretch]:
        lines = numbered_lines(file.stream, file.name, self.encoding)
        for line, text in islice(lines, self.header):
            file.pass_over(line, "header", text)
        items = (Item(line, [text[part].strip(" ") for part in self._slices], text) for line, text in lines)
        stretches = without_footer(gathered(items, tuple(self.fields)), self.footer, file)
        items = (item for stretch in stretches for item in stretch)
        return gathered(items if self.ragged else self._checked(items), tuple(self.fields))

    def _checked(self, items: Iterator[Item]) -> Iterator[Item]:
        """Fails a line of another length than most have, and a first or last one unlike those between."""
        top = first_items(items)
        last, sizes = max(self._slices, key=lambda part: part.stop), [len(item.text) for item in top] or [0]
        common = mode(sizes) if most(size == mode(sizes) for size in sizes) else 0
        usual = max(common, last.stop)
        is_trimmed, between = not any(item.text.endswith(" ") for item in top), list(map(Row, top[1:-1]))
        for item, following in pairwise(chain(top, items, [Item(0, None, "")])):
            size, is_end = len(item.text), following.value is None and not self.footer
            # Editors take the spaces off a line's end, but a figure that ends early may have been cut short.
            may_be_short = size >= last.stop or (is_trimmed and re.search(r"[^\d\s.,+-]", item.text[last]))
            if (size < usual and not may_be_short) or len(item.text.rstrip()) > usual == common:
                item = item._replace(error=f"{size} characters, where a record has {usual}. {_ADVICE}")
            elif (is_end or (item is top[0] and not self.header)) and words_over_figures(Row(item), between):
                item = item._replace(error=f"this line has words where the records have figures. {_ADVICE}")
            yield item


@dataclass(kw_only=True)
class FixedWriter(TextWriter):
    fields: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    newline: str = "\n"

    def __post_init__(self) -> None:
        self._slices = dict(sorted(_slices(self.fields).items(), key=lambda pair: pair[1].start))
        if any(one.stop > other.start for one, other in pairwise(self._slices.values())):
            raise UsageError("Fields that are written may not overlap.")

    def add(self, payload: Any) -> None:
        values, line = fields_of(payload), ""
        if values is None or not values.keys() <= self._slices.keys():
            raise BadRecord(f"A record has only the fields {', '.join(self.fields)}.")
        for name, part in self._slices.items():
            text, width = as_text(value := plain(values.get(name))), part.stop - part.start
            if len(text) > width or re.search("[\r\n]", text):
                raise BadRecord(f"{name!r} does not fit into {width} characters on one line.")
            pad = text.rjust if type(value) in (int, float, Decimal) else text.ljust
            line = line.ljust(part.start) + pad(width)
        self.put(line + self.newline)
