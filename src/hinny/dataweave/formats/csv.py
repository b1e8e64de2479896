"""CSV as Mule has it: by default a backslash escapes, and the writer quotes nothing."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.runtime.building import object_entries
from hinny.dataweave.runtime.coercion import describe, to_string, written
from hinny.dataweave.runtime.values import is_null, items, kind, make_object
from hinny.formats.text import whole_lines
from hinny.formats.tokens import Dialect, stretches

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


def _rows(source: Source, options: Options) -> Iterator[tuple[int, list[str]]]:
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
    for stretch in stretches(blocks, Dialect(separator, quote or None, escape or None), source.name):
        for line, cells, text, problem, _ in stretch:
            if problem:
                problem = problem.replace("pass quote=None", 'set quote=""')
                raise Error(f"{source.name} line {line}: {problem}")
            if len(cells) > 1 or text or not options["ignoreEmptyLine"]:
                yield line, cells


def read(source: Source, options: Options) -> Iterator[Any]:
    rows = _rows(source, options)
    names: list[str] = []
    if options["header"]:
        names = next((cells for line, cells in rows if line >= options["headerLineNumber"]), [])
    if len(names) == 1 and (other := next((sign for sign in ";\t|" if sign in names[0]), None)):
        _log.warning(
            "%s is read as one column, although its header has %r. If that is the separator, say so: "
            'application/csv; separator="%s"',
            source.name,
            other,
            other.replace("\t", "\\t"),
        )
    first, repeats = options["bodyStartLineNumber"], len(set(names)) < len(names)
    for line, cells in rows:
        if line >= first:
            if len(cells) > len(names):
                names += (f"column_{at}" for at in range(len(names), len(cells)))
            pairs = zip(names, cells, strict=False)
            yield make_object(list(pairs)) if repeats else dict(pairs)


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
