"""CSV as Mule has it: by default a backslash escapes, and the writer quotes nothing."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.runtime.building import object_entries
from hinny.dataweave.runtime.coercion import describe, to_string, written
from hinny.dataweave.runtime.values import is_null, items, kind, make_object
from hinny.formats.stretch import Stretch
from hinny.formats.text import whole_lines
from hinny.formats.tokens import Dialect, stretches
from hinny.model.source import Chunk

_log = logging.getLogger("hinny.dataweave")
_BOTH = {"separator": ",", "quote": '"', "escape": "\\", "header": True, "ignoreEmptyLine": True}
READER = {**_BOTH, "headerLineNumber": 0, "bodyStartLineNumber": 0}
WRITER = {**READER, "quoteValues": False, "quoteHeader": False, "lineSeparator": "\n"}


def _marks(options: Options) -> tuple[str, str, str]:
    separator, quote, escape = options["separator"].replace("\\t", "\t"), options["quote"], options["escape"]
    if len(separator) != 1 or len(quote) > 1 or len(escape) > 1 or separator in (quote, escape, "\n", "\r"):
        raise Error(
            "The separator, quote and escape of CSV must be one character each, and the separator its own."
        )
    return separator, quote, escape


def _stretches(source: Source, options: Options) -> Iterator[Stretch]:
    separator, quote, escape = _marks(options)
    escape = "" if escape == quote else escape
    blocks: Iterable[str] = whole_lines(source.blocks(), source.name)
    if escape:
        # Before an ordinary character the escape stands for itself, as in C:\temp.
        special = re.escape(separator + quote + escape)
        lone = re.compile(rf"({re.escape(escape)}[{special}\r\n])|({re.escape(escape)})")
        blocks = (lone.sub(r"\1\2\2", block) if escape in block else block for block in blocks)
    if quote and separator != " ":
        # Spaces before an opening quote are not part of the value, although other spaces are.
        q, e = re.escape(quote), re.escape(escape or quote)
        inside = rf"[^{q}{e}]|{q}{q}" + (rf"|{e}." if escape else "")
        padded = re.compile(rf"(?<![^{re.escape(separator)}\r\n]) *+({q}(?:{inside})*+{q})", re.S)
        blocks = (padded.sub(r"\1", block) if f" {quote}" in block else block for block in blocks)
    return stretches(blocks, Dialect(separator, quote or None, escape or None), source.name)


def _header(cells: list[str], source: Source) -> list[str]:
    if len(cells) == 1 and (other := next((sign for sign in ";\t|" if sign in cells[0]), None)):
        _log.warning(
            "%s is read as one column, although its header has %r. If that is the separator, say so: "
            'application/csv; separator="%s"',
            source.name,
            other,
            other.replace("\t", "\\t"),
        )
    return cells


def _row(names: list[str], cells: list[str]) -> dict[str, Any]:
    extra = (f"column_{at}" for at in range(len(names), len(cells)))
    return make_object(list(zip(chain(names, extra), cells, strict=False)))


def chunks(source: Source, options: Options, *, ragged: bool) -> Iterator[Chunk]:
    """The rows with their lines. Unless they may be `ragged`, each must be as wide as the header."""
    names: list[str] | None = None if options["header"] else []
    for stretch in _stretches(source, options):
        lines, start = stretch.lines, 0
        while names is None and start < len(lines):
            if start in stretch.errors:
                raise Error(_problem(stretch, start, source))
            is_skipped = options["ignoreEmptyLine"] and not _text(stretch, start)
            if lines[start] >= options["headerLineNumber"] and not is_skipped:
                names = _header(_cells(stretch, start), source)
            start += 1
        start = max(start, bisect_left(lines, options["bodyStartLineNumber"]))
        if names is None or start == len(lines):
            continue
        values, separator = stretch.values[start:], stretch.separator
        widths = (
            {n + 1 for n in set(map(str.count, values, repeat(separator)))}
            if separator
            else set(map(len, values))
        )
        if widths == {len(names)} == {len(set(names))} and not stretch.errors and "" not in values:
            yield Chunk(values, tuple(names), separator, source.name, lines[start:])
        else:
            rest = range(start, len(lines))
            kept = [at for at in rest if _text(stretch, at)] if options["ignoreEmptyLine"] else rest
            yield _row_by_row(stretch, kept, names, source, ragged or not names)


def _text(stretch: Stretch, position: int) -> str:
    return stretch.texts[position].rstrip("\r\n")


def _cells(stretch: Stretch, position: int) -> list[str]:
    value = stretch.values[position]
    return (value.split(stretch.separator) if stretch.separator else value) or [""]


def _problem(stretch: Stretch, position: int, source: Source) -> str:
    reason = stretch.errors[position].replace("pass quote=None", 'set quote=""')
    return f"{source.name} line {stretch.lines[position]}: {reason}"


def _row_by_row(
    stretch: Stretch, kept: Sequence[int], names: list[str], source: Source, ragged: bool
) -> Chunk:
    chunk = Chunk([], file=source.name, lines=[stretch.lines[position] for position in kept])
    for position in kept:
        cells = _cells(stretch, position)
        if not ragged and len(cells) != len(names):
            count = f"{len(cells)} field{'s' * (len(cells) != 1)}"
            stretch.errors.setdefault(position, f"{count}, but the header has {len(names)}.")
        if position in stretch.errors:
            chunk.errors[len(chunk.values)] = _problem(stretch, position, source)
        chunk.values.append(_text(stretch, position) if position in stretch.errors else _row(names, cells))
    return chunk


def read(source: Source, options: Options) -> Iterator[Any]:
    for chunk in chunks(source, options, ragged=True):
        broken = min(chunk.errors, default=None)
        yield from chunk.payloads()[:broken]
        if broken is not None:
            raise Error(chunk.errors[broken])


def _line_maker(options: Options, quoted: bool) -> Callable[[list[str]], str]:
    separator, quote, escape = _marks(options)
    special = quote + escape + ("" if quoted else separator + "\n\r")
    table = {ord(sign): escape + sign for sign in special}
    needs_escape = re.compile(f"[{re.escape(special)}]" if special else "(?!)").search
    around = quote if quoted else ""
    glue, end = around + separator + around, around + options["lineSeparator"]

    def line(cells: list[str]) -> str:
        if needs_escape("".join(cells)):
            cells = [cell.translate(table) for cell in cells]
        return f"{around}{glue.join(cells)}{end}"

    return line


def write(value: Any, options: Options) -> Iterator[str]:
    if kind(value) not in ("Array", "Object"):
        raise Error(f"Cannot write {describe(value)} as CSV: it takes an Array of Objects, or one Object.")
    line, header = _line_maker(options, options["quoteValues"]), options["header"]
    for row in items(value) if kind(value) == "Array" else [value]:
        pairs = row.items() if type(row) is dict else list(object_entries(row))
        if header:
            yield _line_maker(options, options["quoteHeader"])([to_string(key) for key, _ in pairs])
            header = False
        yield line(
            [cell if type(cell) is str else "" if is_null(cell) else written(cell) for _, cell in pairs]
        )
