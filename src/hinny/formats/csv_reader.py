"""Reads delimited text as people save it."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import IO, Any, NamedTuple

from hinny.formats.footer import Parsed
from hinny.formats.header import SAMPLE_ROWS, HeaderRule, Layout, Row
from hinny.formats.reader import TableReader
from hinny.formats.safe import unescape
from hinny.formats.text import BLOCK, check_encoding, count_lines, decode, whole_lines
from hinny.formats.tokens import Dialect, Stretch, stretches
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^\r\n])"?[,;\t]*(\r\n|\r|\n|$)', re.I)
_OTHER_FORMAT = re.compile(r'\s*(?:(PK\x03\x04)|(<(?:\?xml|!doctype|html)\b)|(\[?\s*\{\s*"))', re.I)
_OTHER_NAMES = ("a zip archive or an xlsx workbook", "XML or a web page", "JSON")


def check_marks(**marks: str | None) -> None:
    """Refuses a delimiter, quote or escape that is not one character of its own."""
    given = [mark for mark in marks.values() if mark is not None]
    for option, mark in marks.items():
        if mark is not None and (len(str(mark)) != 1 or str(mark) in "\r\n" or given.count(mark) > 1):
            raise UsageError(f"{option}={mark!r} must be one character that has no other role.")


class Table(NamedTuple):
    dialect: Dialect
    layout: Layout
    #: What follows the header, or more.
    stretches: Iterator[Stretch]


@dataclass(kw_only=True)
class CsvReader(TableReader):
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = '"'
    escape: str | None = None
    #: Take off the apostrophe that the writer puts before text such as "=1+1".
    spreadsheet_safe: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)
        check_marks(delimiter=self.delimiter, quote=self.quote, escape=self.escape)

    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        table = self.table(stream, name)
        if table is None:
            return
        dialect, layout, _ = table
        if self.spreadsheet_safe:
            layout = replace(layout, names=tuple(map(unescape, layout.names)))
        parsed = (_to_chunk(stretch, layout, name) for stretch in table.stretches)
        if self.spreadsheet_safe:
            parsed = ((_unescaped(chunk), texts) for chunk, texts in parsed)
        records = self.only_records(((chunk, texts) for chunk, texts in parsed if texts), layout)
        yield from self.converted(records, name, layout.names, point_is_decimal=dialect.delimiter == ",")

    def table(self, stream: IO[bytes], name: str) -> Table | None:
        """Works out how the file is laid out. None if it holds no row at all."""
        blocks = whole_lines(decode(stream, name, self.encoding), name)
        head, line, delimiter = next(blocks, ""), 1, self.delimiter
        if not (delimiter or self.header_line) and (other := _OTHER_FORMAT.match(head)):
            what = _OTHER_NAMES[(other.lastindex or 1) - 1]
            raise InputError(f"{name} holds {what}, not delimited text. Check the file, or pass format=.")
        if hint := _EXCEL_HINT.match(head):
            head, line, delimiter = head[hint.end() :], 2, delimiter or hint[1]
            if delimiter in (self.quote, self.escape):
                raise InputError(f"{name} line 1: {delimiter!r} cannot be the separator. Pass delimiter=.")
        while (above := (self.header_line or 0) - line) > 0 or not head.strip():
            lines = io.StringIO(head, newline="").readlines()
            skipped = lines[:above] if above > 0 else lines
            line += len(skipped)
            head = "".join(lines[len(skipped) :]) or next(blocks, "")
            if not head:
                if self.header_line:
                    raise InputError(f"{name} has nothing at header_line={self.header_line}.")
                return None
        while len(head) < 8 * BLOCK and count_lines(head) < SAMPLE_ROWS and (more := next(blocks, "")):
            head += more
        sample = "".join(islice(io.StringIO(head, newline=""), 5 * SAMPLE_ROWS))
        dialects = [Dialect(mark, self.quote, self.escape) for mark in delimiter or self._delimiters(sample)]
        best = _choose([_Trial.of(sample, dialect, self.rule, name, line) for dialect in dialects], name)
        rest = stretches(chain([head], blocks), best.dialect, name, line)
        if not best.rows:
            if any(stretch.errors or any(map(any, stretch.rows())) for stretch in rest):
                raise InputError(f"{name} has no header in its first lines. Pass header_line= or quote=.")
            return None
        if self.header and best.broken and best.broken[0] < best.header.line:
            raise InputError(f"{name} line {best.broken[0]}: {best.broken[1]}")
        layout = self.rule.layout(best.rows, name)
        return Table(best.dialect, layout if self.header else replace(layout, line=0), rest)

    def _delimiters(self, sample: str) -> str:
        found = [mark for mark in _DELIMITERS if mark in sample and mark not in (self.quote, self.escape)]
        return "".join(dict.fromkeys([",", *found]))


@dataclass(kw_only=True)
class TsvReader(CsvReader):
    def _delimiters(self, sample: str) -> str:
        return "\t" if "\t" in sample else "\t" + super()._delimiters(sample)


@dataclass
class _Trial:
    """The first rows, as one dialect would cut them."""

    dialect: Dialect
    rows: list[Row]
    position: int
    #: The first row that could not be cut: its line, and why.
    broken: tuple[int, str] | None

    @classmethod
    def of(cls, sample: str, dialect: Dialect, rule: HeaderRule, name: str, line: int) -> "_Trial":
        rows: list[Row] = []
        broken = None
        for stretch in stretches([sample], dialect, name, line):
            rows += filter(lambda row: row.span, map(Row, stretch.lines, stretch.rows()))
            broken = broken or next(((stretch.lines[at], why) for at, why in stretch.errors.items()), None)
        trial = cls(dialect, rows[:SAMPLE_ROWS], rule.find(rows[:SAMPLE_ROWS]), broken)
        later = trial.header.cells[1 : trial.header.span] if rows and rule.present else []
        if later and not dialect.padded and all(cell.startswith(" ") for cell in later):
            return cls.of(sample, replace(dialect, padded=True), rule, name, line)
        return trial

    @property
    def header(self) -> Row:
        return self.rows[self.position]

    @property
    def fitting(self) -> list[int]:
        """The lines of the rows that are as wide as the header."""
        return [row.line for row in self.rows[self.position :] if row.fits(self.header)]

    def has_record_on(self, line: int) -> bool:
        """The line is in a row below the header that fits it."""
        started = [row for row in self.rows[self.position + 1 :] if row.line <= line]
        if not started or not started[-1].fits(self.header):
            return False
        return line <= started[-1].line + sum(map(count_lines, started[-1].cells))

    @property
    def score(self) -> tuple[bool, bool, int, float]:
        if not self.rows or len(self.header.cells) < 2:
            return (False, False, 0, 0)
        share = len(self.fitting) / (len(self.rows) - self.position)
        return (True, share >= 0.5, self.header.span, share)


def _choose(trials: list[_Trial], name: str) -> _Trial:
    tables = [trial for trial in trials if trial.score[1]]

    def mistakes_header_for_title(trial: _Trial) -> bool:
        return any(other.has_record_on(trial.header.line) for other in tables if other is not trial)

    ranked = sorted(
        [trial for trial in tables if not mistakes_header_for_title(trial)] or trials,
        key=lambda trial: trial.score,
        reverse=True,
    )
    if len(ranked) > 1 and ranked[0].score[1] and ranked[0].score == ranked[1].score:
        first, second = (trial.dialect.delimiter for trial in ranked[:2])
        raise InputError(f"{name}: both {first!r} and {second!r} could be the separator. Pass delimiter=.")
    return ranked[0]


def _to_chunk(stretch: Stretch, layout: Layout, name: str) -> Parsed:
    if stretch.lines[0] <= layout.line:
        stretch = stretch.after(layout.line)
    values, separator, width = stretch.values, stretch.separator, layout.width
    # Most stretches need no look at single rows.
    if width == len(layout.names) and not stretch.errors:
        if separator:
            regular = _all_split_into(width, values, separator)
        else:
            regular = width > 1 and set(map(len, values)) == {width} and all(map(any, values))
        repeats = [separator.join(cells) if separator else cells for cells in layout.repeats]
        if regular and not any(row in values for row in repeats):
            return Chunk(values, layout.names, separator, name, stretch.lines), stretch.texts
    return _row_by_row(stretch, layout, name)


def _all_split_into(width: int, texts: list[str], separator: str) -> bool:
    if width == 1 and not {"", "\x1a"}.isdisjoint(map(str.strip, texts)):
        return False
    empty_row = separator * (width - 1)
    return empty_row not in texts and set(map(str.count, texts, repeat(separator))) == {width - 1}


def _row_by_row(stretch: Stretch, layout: Layout, name: str) -> Parsed:
    lines: list[int] = []
    texts, separator = [], stretch.separator
    chunk = Chunk([], layout.names, separator, name, lines)
    for position, cells in enumerate(stretch.rows()):
        picked: list[Any] | str
        if position in stretch.errors:
            picked = stretch.errors[position]
        elif _is_empty(cells) or cells in layout.repeats:
            continue
        elif len(cells) == layout.width:
            picked = layout.pick(cells)
        else:
            picked = _wrong_width(len(cells), layout, stretch.raw(position))
        if isinstance(picked, str):
            chunk.errors[len(lines)] = f"{name} line {stretch.lines[position]}: {picked}"
            chunk.values.append(stretch.raw(position))
        else:
            chunk.values.append(separator.join(picked) if separator else picked)
        lines.append(stretch.lines[position])
        texts.append(stretch.texts[position])
    return chunk, texts


def _is_empty(cells: list[str]) -> bool:
    # Windows ends a file that was joined from others with Ctrl-Z.
    return not any(cells) or (len(cells) == 1 and cells[0].strip() in ("", "\x1a"))


def _wrong_width(count: int, layout: Layout, raw: str) -> str:
    found = f"{count} field{'s' * (count != 1)}, but "
    if layout.line and layout.width == len(layout.names):
        found += f"the header has {layout.width}."
    else:
        found += f"the file's rows have {layout.width}."
    if more := count_lines(raw):
        return f"{found} A quote opens here and closes {more} line{'s' * (more != 1)} later."
    return f"{found} If the file uses another separator, pass delimiter=."


def _unescaped(chunk: Chunk) -> Chunk:
    def cells(value: Any) -> list[str]:
        return list(map(unescape, value.split(chunk.separator) if chunk.separator else value))

    chunk.values = [value if at in chunk.errors else cells(value) for at, value in enumerate(chunk.values)]
    chunk.separator = None
    return chunk
