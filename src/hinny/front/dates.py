"""Runs that stand for a date: the values of a backfill, and the id that each one's instance gets."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from hashlib import blake2b
from typing import Any

from hinny.engine import shown_params
from hinny.model.errors import UsageError

MOST_VALUES = 100_000
_DAY, _MONTH, _NUMBER = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{4}-(0[1-9]|1[0-2])", r"[0-9]{1,18}"


def values(text: str) -> list[str]:
    """What a list of values and ranges stands for, such as 2026-01-01..2026-01-31,2026-03-01."""
    found: list[str] = []
    for part in map(str.strip, text.split(",")):
        if not part:
            raise UsageError(f"{text!r} holds an empty value.")
        first, dots, last = map(str.strip, part.partition(".."))
        found += _between(first, last, MOST_VALUES - len(found)) if dots else [part]
    return list(dict.fromkeys(found))


def _between(first: str, last: str, most: int) -> list[str]:
    def are(pattern: str) -> bool:
        return all(re.fullmatch(pattern, each) for each in (first, last))

    def counted(low: int, high: int) -> range:
        if high < low:
            raise UsageError(f"{first}..{last} goes backwards. Write the earlier one first.")
        if high - low >= most:
            raise UsageError(f"A backfill has at most {MOST_VALUES:,} values, and {first}..{last} has more.")
        return range(low, high + 1)

    if are(_DAY):
        return [str(date.fromordinal(each)) for each in counted(_day(first), _day(last))]
    if are(_MONTH):
        months = (12 * int(each[:4]) + int(each[5:]) - 1 for each in (first, last))
        return [f"{each // 12:04}-{each % 12 + 1:02}" for each in counted(*months)]
    if are(_NUMBER):
        if len(first) == 8 and first[:2] in ("19", "20"):
            raise UsageError(f"{first} may be a day or a number. Write a day like 2026-01-31.")
        if len(first) == 6 and first[:2] in ("19", "20") and first[:4] != last[:4]:
            raise UsageError(f"{first} may be a month or a number. Write a month like 2026-01.")
        return [str(each).zfill(len(first)) for each in counted(int(first), int(last))]
    raise UsageError(
        f"{first}..{last} is no range. Give two days like 2026-01-31, two months like 2026-01, or two "
        "whole numbers."
    )


def _day(text: str) -> int:
    try:
        return date.fromisoformat(text).toordinal()
    except ValueError:
        raise UsageError(f"There is no day {text}.") from None


def instance_id(job: str, params: Mapping[str, Any]) -> str:
    """The same whether a param is a date or its text. Of the values, only dates can be read in it."""
    texts = sorted((name, str(value)) for name, value in shown_params(params).items())
    dates = [text for _, text in texts if re.fullmatch(f"{_DAY}|{_MONTH}", text)]
    digest = blake2b(ascii(texts).encode(), digest_size=6).hexdigest()
    return "-".join([re.sub(r"[^\w.-]+", "_", job)[:60], *dates[:1], digest])
