"""What a spreadsheet makes of a CSV cell by merely opening and saving it.

It takes whatever it can for a number, a date or a truth value, and writes that in its own way. So a cell that
still means what was written, in a form that spreadsheets write, is not one that a person has changed.
"""

import re
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from itertools import product
from typing import Any

from hinny.formats import spellings
from hinny.formats.safe import escape

#: As a spreadsheet writes a number without a unit: no leading zero, and no trailing one.
_GENERAL = re.compile(r"-?(0|[1-9]\d*)([.,]\d*[1-9])?", re.A)
_UNIT = re.compile("[$€£%]")
SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?E[+-]\d{2,3}", re.A)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PART_OF_A_DATE = re.compile(rf"\d{{1,4}}[-/]\d\d?|{_MONTH}[- ]?\d{{1,4}}|\d\d?[-. ]+{_MONTH}", re.I)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")


def is_respelled(written: str, cell: str) -> bool:
    return any(test(written, cell) for test in (_as_number, _as_moment, _as_text))


def _numbers(text: str) -> list[Decimal]:
    return [number for number in spellings.number(_UNIT.sub("", text).strip()) if number is not None]


def _as_number(written: str, cell: str) -> bool:
    unit = _UNIT.findall(cell)
    if unit != _UNIT.findall(written) or not (unit or _GENERAL.fullmatch(cell) or SCIENTIFIC.fullmatch(cell)):
        return False
    # It keeps 15 digits, and writes fewer of a long fraction, or with an exponent.
    is_short = "E" in cell or (len(cell) >= 11 and not cell.lstrip("-").isdigit())
    for now in _numbers(cell) if unit else _numbers(cell.replace(",", "."))[:1]:
        digits = len(now.as_tuple().digits) if is_short else 15
        roundings = [Context(digits, rounding) for rounding in (ROUND_HALF_UP, ROUND_DOWN)]
        if any(now in (before, *(each.plus(before) for each in roundings)) for before in _numbers(written)):
            return True
    return False


def _as_moment(written: str, cell: str) -> bool:
    if _ISO.match(cell) and not _ISO.match(written):
        return False
    if _PART_OF_A_DATE.fullmatch(written):
        return any(spellings.moment(cell)) or bool(
            _PART_OF_A_DATE.fullmatch(cell) and re.search("[a-z]", cell)
        )
    if (clock := spellings.clock(written)) is not None:
        return clock == spellings.clock(cell)
    # Within one way of writing dates, it does not swap days and months.
    pair: Any = zip if "/" in written and "/" in cell else product
    for before, now in pair(spellings.moment(written), spellings.moment(cell)):
        if before and now and before.tzinfo == now.tzinfo and before.year % 100 == now.year % 100:
            # It may drop the century, the seconds, or some of their fraction.
            lost = (
                before - (now if str(now.year) in cell else now.replace(year=before.year))
            ).total_seconds()
            if -0.001 < lost < (1 if now.second else 60 if ":" in cell else 0.001):
                return True
    return False


def _as_text(written: str, cell: str) -> bool:
    def saved(text: str) -> str:
        """With one kind of line end, and with "?" for what the file's code page lacks."""
        text = "".join(c if c.isascii() or c in cell else "?" for c in re.sub("\r\n?", "\n", text))
        return text if written.isascii() else re.sub(r"\?+", "?", text)

    if cell in ("TRUE", "FALSE"):
        return written.upper() == cell
    if escape(written) == cell or escape(cell) == written:
        return True  # It was saved in another format, and only CSV has an apostrophe before a formula.
    # It may also have been told the wrong encoding.
    is_misread = not written.isascii() and (
        written.encode().decode("cp1252", "ignore") == cell.encode("cp1252", "ignore").decode("cp1252")
    )
    return is_misread or saved(written) == saved(cell)
