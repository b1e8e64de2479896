"""The rows of an xlsx workbook's sheets.

openpyxl keeps all of a workbook's text in memory, and a little of every row, so the parts are streamed here
and openpyxl is asked only what a number format and a date serial mean.
"""

import posixpath
import re
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, time
from decimal import Decimal
from typing import IO, Any, NamedTuple

from hinny.formats import limits
from hinny.formats.xml_events import END, START, Event, events, local_name
from hinny.model.errors import InputError, needs_extra

with needs_extra("xlsx"):
    from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
    from openpyxl.utils.cell import column_index_from_string
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

_ESCAPED = re.compile(r"_x([0-9A-Fa-f]{4})_")
_SPAN = struct.Struct("<QI")
_SMALL = 64 * 2**20


class Sheet(NamedTuple):
    name: str
    part: str
    visible: bool


class SheetRow(NamedTuple):
    number: int
    #: Up to the last cell that holds something.
    cells: list[Any]
    problem: str | None
    size: int


class _SharedStrings:
    """The first strings, which are those most often repeated, stay in memory. The rest go to disk."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._first: list[str] = []
        self._room, self._end = 4 * 2**20, 0
        self._spans, self._texts = (cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115

    def append(self, text: str) -> None:
        self._room -= len(text) + 60
        if self._room > 0:
            self._first.append(text)
        else:
            size = self._texts.write(text.encode(errors="surrogatepass"))
            self._spans.write(_SPAN.pack(self._end, size))
            self._end += size

    def __getitem__(self, index: int) -> str:
        if index < len(self._first):
            return self._first[index]
        self._spans.seek((index - len(self._first)) * _SPAN.size)
        start, size = _SPAN.unpack(self._spans.read(_SPAN.size))
        self._texts.seek(start)
        return self._texts.read(size).decode(errors="surrogatepass")


class Workbook:
    def __init__(self, stream: IO[bytes], name: str, cleanup: ExitStack) -> None:
        self._name = name
        self._zip = cleanup.enter_context(zipfile.ZipFile(stream))
        self._check_size()
        (main,) = (part for _, kind, part in self._related("") if kind == "officeDocument")
        related = self._related(main)
        parts = {id_: part for id_, kind, part in related if kind == "worksheet"}
        self.sheets: list[Sheet] = []
        self._epoch = WINDOWS_EPOCH
        for tag, attributes in self._elements(main):
            if tag == "sheet" and attributes["id"] in parts:
                visible = attributes.get("state", "visible") == "visible"
                self.sheets.append(Sheet(attributes["name"], parts[attributes["id"]], visible))
            elif tag == "workbookPr" and attributes.get("date1904") in ("1", "true"):
                self._epoch = MAC_EPOCH
        self._strings = _SharedStrings(cleanup)
        self._styles: list[str | int | None] = []
        for _, kind, part in related:
            if kind == "styles":
                self._read_styles(part)
            elif kind == "sharedStrings":
                reading = self._events(part)
                for event, tag, _, _ in reading:
                    if event == START and local_name(tag) == "si":
                        self._strings.append(_unescaped(self._content(reading, tag)[0] or ""))

    def _check_size(self) -> None:
        # zipfile gives no more of a part than the size that the archive states.
        size = sum(part.file_size for part in self._zip.infolist())
        packed = sum(part.compress_size for part in self._zip.infolist())
        if size > min(limits.MAX_WORKBOOK, max(_SMALL, limits.MAX_WORKBOOK_RATIO * packed)):
            raise InputError(
                f"{self._name} would unpack to {size:,} bytes. The limit is {limits.MAX_WORKBOOK:,} bytes, "
                f"and {limits.MAX_WORKBOOK_RATIO} times the file's size."
            )

    def _events(self, part: str) -> Iterator[Event]:
        with self._zip.open(part) as stream:
            yield from events(stream, f"{self._name} ({part})")

    def _elements(self, part: str) -> Iterator[tuple[str, dict[str, str]]]:
        for event, tag, attributes, _ in self._events(part):
            if event == START:
                yield local_name(tag), {local_name(key): value for key, value in attributes.items()}

    def _related(self, part: str) -> list[tuple[str, str, str]]:
        """The id, kind and name of each part that a part refers to."""
        folder, name = posixpath.split(part)
        return [
            (
                link["Id"],
                link["Type"].rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/"),
            )
            for tag, link in self._elements(posixpath.join(folder, "_rels", name + ".rels"))
            if tag == "Relationship"
        ]

    def _read_styles(self, part: str) -> None:
        codes, section = dict(BUILTIN_FORMATS), ""
        # Dates of East Asian editions, whose codes the standard leaves to the program.
        codes |= dict.fromkeys([*range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd")
        for tag, attributes in self._elements(part):
            if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
                section = tag
            elif tag == "numFmt" and section == "numFmts":
                codes[int(attributes["numFmtId"])] = attributes["formatCode"]
            elif tag == "xf" and section == "cellXfs":
                self._styles.append(_meaning(codes.get(int(attributes.get("numFmtId", 0)), "General")))

    def _content(self, reading: Iterator[Event], until: str) -> tuple[str | None, bool]:
        """The text of a cell or a shared string, None if it has none, and whether it has a formula."""
        text, formula, wanted, phonetic = None, False, False, False
        for event, value, _, _ in reading:
            if event == START:
                tag = value.rpartition(":")[2]
                wanted = tag in ("v", "t") and not phonetic
                formula |= tag == "f"
                phonetic |= tag == "rPh"
            elif event == END:
                if value == until:
                    break
                wanted = False
            elif wanted:
                text = value if text is None else text + value
                if len(text) > limits.MAX_RECORD:
                    raise InputError(
                        f"{self._name} has a cell of more than {limits.MAX_RECORD:,} characters."
                    )
        return text, formula

    def rows(self, sheet: Sheet) -> Iterator[SheetRow]:
        """The rows that hold something."""
        reading = self._events(sheet.part)
        cells: list[Any] = []
        number, column, size, problem = 0, 0, 0, None
        for event, tag, attributes, _ in reading:
            tag_name = tag.rpartition(":")[2]
            if event == START and tag_name == "c":
                place = attributes.get("r")
                column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                text, formula = self._content(reading, tag)
                kind = attributes.get("t", "n")
                if text is None and formula and kind != "str":
                    problem = (
                        f"the formula in column {column} has no stored result. Save the file from Excel."
                    )
                value = None if text is None else self._value(text, kind, int(attributes.get("s", 0)))
                if value is not None and value != "":
                    cells += [None] * (column - len(cells))
                    cells[column - 1] = value
                    size += len(value) if type(value) is str else 8
                    if size > limits.MAX_RECORD:
                        raise limits.too_large(self._name, number)
            elif event == START and tag_name == "row":
                number, column = int(attributes.get("r", number + 1)), 0
                cells, size, problem = [], 0, None
            elif event == END and tag_name == "row" and (cells or problem):
                yield SheetRow(number, cells, problem, size + len(cells))

    def _value(self, text: str, kind: str, style: int) -> Any:
        if kind == "s":
            return self._strings[int(text)]
        if kind == "b":
            return text in ("1", "true")
        if kind == "d":
            return from_ISO8601(text)
        if kind != "n":
            return _unescaped(text)
        meaning = self._styles[style] if style < len(self._styles) else None
        number = float(text)
        if isinstance(meaning, str) and abs(number) < 2_900_000:
            moment: Any = from_excel(number, self._epoch, timedelta=meaning == "duration")
            whole_day = meaning == "date" and isinstance(moment, datetime) and moment.time() == time()
            return moment.date() if whole_day else moment
        # A spreadsheet shows 15 digits. Those after them are the noise of binary fractions.
        exact = Decimal(text if text.lstrip("-").isdecimal() else f"{number:.15g}")
        if exact != exact.to_integral_value():
            return exact
        return f"{int(exact):0{meaning}}" if isinstance(meaning, int) else int(exact)


def _meaning(code: str) -> str | int | None:
    """What a number format makes of a number: a kind of time, or digits padded with zeros to a length."""
    if re.fullmatch("0{2,99}", code):
        return len(code)
    if not is_date_format(code):
        return None
    return "duration" if is_timedelta_format(code) else "moment" if "h" in code.lower() else "date"


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text
