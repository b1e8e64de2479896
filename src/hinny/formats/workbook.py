"""The rows of an xlsx workbook's sheets.

openpyxl keeps all of a workbook's text in memory, and a little of every row, so the parts are streamed here
and openpyxl is asked only what a number format and a date serial mean.
"""

import posixpath
import re
import tempfile
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import IO, Any

from hinny.formats import limits
from hinny.formats.stretch import Item
from hinny.formats.values import as_text
from hinny.formats.xml_events import END, START, Event, events, local_name
from hinny.model.errors import InputError, needs_extra

with needs_extra("xlsx"):
    from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
    from openpyxl.utils.cell import column_index_from_string
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

_ESCAPED = re.compile(r"_x([0-9A-Fa-f]{4})_")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, ArithmeticError, RuntimeError)


class _SharedStrings:
    """A workbook's texts, which wait on disk. Only the place of each is kept in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._ends, self.get = file, array("Q", [0]), lru_cache(256)(self._read)

    def append(self, text: str) -> None:
        self._ends.append(self._ends[-1] + self._file.write(text.encode(errors="surrogatepass")))

    def _read(self, index: int) -> str:
        size = self._ends[index + 1] - self._file.seek(self._ends[index])
        return self._file.read(size).decode(errors="surrogatepass")


class Workbook:
    def __init__(self, archive: zipfile.ZipFile, name: str, spool: IO[bytes]) -> None:
        self._zip, self._name, self._strings = archive, name, _SharedStrings(spool)
        (main,) = (part for _, kind, part in self._related("") if kind == "officeDocument")
        related = list(self._related(main))
        parts = {id_: part for id_, kind, part in related if kind == "worksheet"}
        #: The part of each sheet, by its name.
        self.sheets: dict[str, str] = {}
        self.visible: list[str] = []
        self._epoch, self._uncalculated = WINDOWS_EPOCH, False
        for tag, attributes in self._elements(main):
            if tag == "sheet" and attributes["id"] in parts:
                self.sheets[attributes["name"]] = parts[attributes["id"]]
                self.visible += [attributes["name"]] * (attributes.get("state", "visible") == "visible")
            elif tag == "calcPr":
                self._uncalculated = attributes.get("fullCalcOnLoad") in ("1", "true")
            elif tag == "workbookPr" and attributes.get("date1904") in ("1", "true"):
                self._epoch = MAC_EPOCH
        self._styles: list[str | int | None] = []
        for _, kind, part in related:
            if kind == "styles":
                self._read_styles(part)
            elif kind == "sharedStrings":
                reading = self._events(part)
                for event, tag, _, _ in reading:
                    if event == START and local_name(tag) == "si":
                        self._strings.append(_unescaped(self._content(reading, tag)[0]))

    def _events(self, part: str) -> Iterator[Event]:
        return events(self._zip.open(part), f"{self._name} ({part})")

    def _elements(self, part: str) -> Iterator[tuple[str, dict[str, str]]]:
        for event, tag, attributes, _ in self._events(part):
            if event == START:
                yield local_name(tag), {local_name(key): value for key, value in attributes.items()}

    def _related(self, part: str) -> Iterator[tuple[str, str, str]]:
        """The id, kind and name of each part that a part refers to."""
        folder, name = posixpath.split(part)
        for tag, link in self._elements(posixpath.join(folder, "_rels", name + ".rels")):
            if tag == "Relationship":
                target = posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/")
                yield link["Id"], link["Type"].rpartition("/")[2], target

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

    def _content(self, reading: Iterator[Event], until: str) -> tuple[str, set[str]]:
        """The text of a cell or a shared string, and the names of the elements in it."""
        text, source, inside, seen = "", "v", "", set()
        for event, value, _, _ in reading:
            if event is START:
                seen.add(inside := value.rpartition(":")[2] if ":" in value else value)
            elif event is END and value == until:
                break
            elif event is END:
                inside = ""
            elif inside in ("t", source) and "rPh" not in seen:
                # Some programs store a cell's text twice, inline and as its value.
                if inside != source:
                    text, source = "", "t"
                text += value
                if len(text) > limits.MAX_RECORD:
                    raise InputError(f"{self._name} has a cell of over {limits.MAX_RECORD:,} characters.")
        return text, seen

    def rows(self, sheet: str, width: int = 0, errors_as_text: bool = False) -> Iterator[Item]:
        """The rows that hold something, with at least `width` cells."""
        reading = self._events(self.sheets[sheet])
        cells: list[Any] = []
        number, column, size, problem = 0, 0, 0, None
        for event, tag, attributes, _ in reading:
            if (name := tag.rpartition(":")[2] if ":" in tag else tag) == "c" and event is START:
                place, kind = attributes.get("r"), attributes.get("t", "n")
                column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                text, parts = self._content(reading, tag)
                # A program that cannot calculate stores nothing or 0, and asks the spreadsheet to do it.
                has_result = text != "0" or not self._uncalculated if text else kind == "str" and "v" in parts
                if "f" in parts and not has_result:
                    problem = f"the formula in column {column} has no stored result. Save it from Excel."
                elif kind == "e" and not errors_as_text:
                    problem = f"column {column} holds the error {text}. Mend it, or pass errors_as_text=True."
                if text and (value := self._value(text, kind, int(attributes.get("s", 0)))) != "":
                    cells += [None] * (column - len(cells))
                    cells[column - 1] = value
                    if (size := size + (len(value) if type(value) is str else 8)) > limits.MAX_RECORD:
                        raise limits.too_large(self._name, number)
            elif name == "row" and event == START:
                number, column, cells, size, problem = int(attributes.get("r", number + 1)), 0, [], 0, None
            elif name == "row" and event == END:
                if 0 < width < len(cells):
                    problem = f"column {len(cells)} holds a value, but lies outside the table."
                cells += [None] * (width - len(cells))
                text = "\t".join([cell if type(cell) is str else as_text(cell) for cell in cells])
                if text.strip() or problem:
                    yield Item(number, cells, text, problem)

    def _value(self, text: str, kind: str, style: int) -> Any:
        if kind in ("b", "d"):
            return text in ("1", "true") if kind == "b" else from_ISO8601(text)
        if kind != "n":
            return self._strings.get(int(text)) if kind == "s" else _unescaped(text)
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


@contextmanager
def open_workbook(stream: IO[bytes], name: str) -> Iterator[Workbook]:
    if stream.read(4) == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{name} has a password, or is an old .xls workbook. Save it as a plain .xlsx.")
    try:
        with zipfile.ZipFile(stream) as archive, tempfile.TemporaryFile() as spool:
            limits.check_archive(name, archive.infolist(), stream.seek(0, 2), limits.MAX_UNPACKED)
            yield Workbook(archive, name, spool)
    except _DAMAGE as error:
        raise InputError(f"{name} is not an xlsx workbook, or is damaged: {error}.") from None


def _meaning(code: str) -> str | int | None:
    """What a number format makes of a number: a kind of time, or digits padded with zeros to a length."""
    if re.fullmatch("0{2,99}", code):
        return len(code)
    kind = "duration" if is_timedelta_format(code) else "moment" if "h" in code.lower() else "date"
    return kind if is_date_format(code) else None


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "_x" in text else text
