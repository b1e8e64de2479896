"""Tells what a spreadsheet does to a cell by merely opening and saving it from what a person changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from typing import Any

from hinny.formats import spellings

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?", re.A)
#: As a spreadsheet writes a number: no leading zero, and no trailing one.
_GENERAL = re.compile(r"-?(0|[1-9]\d*)([.,]\d*[1-9])?", re.A)
SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?E[+-]\d{2,3}", re.A)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SHORT_DATE = re.compile(rf"\d\d?[-.] ?{_MONTH}|{_MONTH}[- ]\d\d", re.I)
_TAKEN_FOR_A_DATE = re.compile(rf"\d{{1,4}}[-/.]\d{{1,4}}|{_MONTH}[a-z]*[- ]?\d{{1,4}}", re.I)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_KEPT_DIGITS = 15
#: From which a sheet counts its dates.
_DAY_ZERO = datetime(1899, 12, 30)


def is_respelled(written: str, cell: str, examples: Sequence[Any] = ()) -> bool:
    """Whether `cell` is what a spreadsheet makes of `written`. `examples` are the column's good values."""
    shapes = {_shape(each) for each in examples if isinstance(each, str)}
    if cell.isascii() and "?" not in cell and _shape(cell) in shapes and _shape(written) not in shapes:
        # It now looks like the good ones, as it did not before: that is a mend.
        return False
    if _shape(written) in shapes and _shape(cell) not in shapes:
        # It has lost the form of the good ones, and is still the same number: a format was applied.
        point, comma = spellings.number(written)
        if (number := comma if point is None else point) is not None and number in spellings.number(cell):
            return True
    return any(test(written, cell) for test in (_as_number, _as_time, _as_text))


def _shape(text: str) -> str:
    return re.sub(r"\d+", "9", text)


def _as_number(written: str, cell: str) -> bool:
    if not (_NUMBER.fullmatch(written) and (_GENERAL.fullmatch(cell) or SCIENTIFIC.fullmatch(cell))):
        return False
    if "," in written and "," not in cell:
        return False
    before, now = (Decimal(each.replace(",", ".")) for each in (written, cell))
    digits = len(now.as_tuple().digits)
    is_rounded = "E" in cell or (len(cell) >= 11 and not cell.lstrip("-").isdigit())
    roundings = [Context(_KEPT_DIGITS, rounding) for rounding in (ROUND_HALF_UP, ROUND_DOWN)]
    if is_rounded:
        roundings.append(Context(digits, ROUND_HALF_UP))
    return before == now or any(each.plus(before) == now for each in roundings)


def _is_same_moment(before: datetime | None, now: datetime | None) -> bool:
    if before is None or now is None or before.tzinfo or now.tzinfo:
        return False
    # A spreadsheet shows no seconds, or no fraction of one, and a year may have lost its century.
    lost = timedelta(seconds=1 if now.second else 60) if before.second or before.microsecond else timedelta()
    same_day = (before.year % 100, before.month, before.day) == (now.year % 100, now.month, now.day)
    gone = before - datetime.combine(before.date(), now.time())
    return same_day and not now.microsecond and (not gone or timedelta() < gone < lost)


def date_orders(written: str, cell: str) -> set[int]:
    """The readings under which `cell` is the ISO date `written`: 0 for day first, 1 for month first."""
    before = spellings.moment(written)[0] if _ISO.match(written) and not _ISO.match(cell) else None
    readings = enumerate(spellings.moment(cell) if before else ())
    if not re.search(r"\d{4}", cell) or (before and str(before.year) in cell):
        return {order for order, now in readings if _is_same_moment(before, now)}
    return set()


def _as_time(written: str, cell: str) -> bool:
    if _SHORT_DATE.fullmatch(cell):
        return bool(_TAKEN_FOR_A_DATE.fullmatch(written))
    if (clock := spellings.clock(written)) is not None:
        return clock == spellings.clock(cell)
    if _ISO.match(written) and _ISO.match(cell):
        before, now = spellings.moment(written)[0], spellings.moment(cell)[0]
        return before is not None and before == now
    if _ISO.match(written):
        day = spellings.moment(written)[0]
        is_serial = day is not None and len(written) == 10 and cell == str((day - _DAY_ZERO).days)
        return is_serial or bool(date_orders(written, cell))
    if _ISO.match(cell) or spellings.moment(written) == (None, None):
        return False
    # In the same local form, with other zeros or without the century.
    return any(map(_is_same_moment, spellings.moment(written), spellings.moment(cell))) and (
        re.sub(r"\d", "", written)[:2] == re.sub(r"\d", "", cell)[:2] and _same_century(written, cell)
    )


def _same_century(written: str, cell: str) -> bool:
    years = set(re.findall(r"\d{4}", f"{written} {cell}"))
    return len(years) <= 1 and (not years or bool(re.search(r"\d{4}", written)))


def _as_text(written: str, cell: str) -> bool:
    if cell in ("TRUE", "FALSE"):
        return written.upper() == cell
    forms = {written.replace("\r\n", "\n"), re.sub(r"\r?\n", "\r\n", written)}
    if not written.isascii():
        # Saved in a Windows code page, or opened as if it were in one.
        forms |= {each.encode("cp1252", "replace").decode("cp1252") for each in forms}
        forms.add(written.encode(errors="replace").decode("cp1252", "replace"))
    return cell in forms
