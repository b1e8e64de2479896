"""Java's DecimalFormat patterns, such as `#,##0.00`."""

import decimal
import re
from decimal import Decimal
from functools import lru_cache

from hinny.dataweave.errors import CoercionError
from hinny.dataweave.runtime import decimals, locales
from hinny.dataweave.runtime.decimals import ROUNDING, Number

_MODES = {
    name: getattr(decimal, "ROUND_" + name)
    for name in ("UP", "DOWN", "CEILING", "FLOOR", "HALF_UP", "HALF_DOWN", "HALF_EVEN")
}
_PIECE = re.compile(r"(?P<digits>[#0,.]+(?:E0+)?)|'(?P<quoted>(?:[^']|'')+)'|(?P<other>''|[^'])|'", re.S)
_DIGITS = re.compile(r"([#,]*[0,]*)(?:(\.)(0*)(#*))?(?:E(0+))?")


class NumberPattern:
    def __init__(self, pattern: str, locale: str | None) -> None:
        self.point, self.group = locales.separators(locale)
        self.scale = 1
        positive, *negative = self._split(pattern)
        self.prefix, digits, self.suffix = positive
        self.negative = ("-" + self.prefix, self.suffix)
        if negative and any(negative[0]) and negative[0][::2] != positive[::2]:
            self.negative = (negative[0][0], negative[0][2])
        found = _DIGITS.fullmatch(digits if pattern else "#,###." + "#" * 340)
        if not found or found[1].endswith(",") or len(digits) > 400:
            raise CoercionError(f"Malformed number pattern {pattern!r}.")
        whole, point, fixed, optional, exponent = (part or "" for part in found.groups())
        self.grouping = len(whole.rpartition(",")[2]) if "," in whole else 0
        self.least_whole, self.most_whole = whole.count("0"), len(whole.replace(",", ""))
        self.least_fraction, self.most_fraction = len(fixed), len(fixed + optional)
        if point and not self.least_whole and not fixed:  # Java reads #.## as 0.##, and .## as .0#
            self.least_whole, self.least_fraction = (1, 0) if whole else (0, min(1, len(optional)))
        self.always_point = bool(point) and not self.most_fraction
        self.exponent = len(exponent)
        self.unit = Decimal((0, (1,), -self.most_fraction))
        group = re.escape(self.group) if self.grouping else ""
        self._read = re.compile(rf"([\d{group}]*)(?:{re.escape(self.point)}(\d*))?(E-?\d+)?").match

    def _split(self, pattern: str) -> list[list[str]]:
        """Prefix, digits and suffix, for positive numbers and maybe for negative ones."""
        parts = [["", "", ""]]
        for piece in _PIECE.finditer(pattern):
            part, other = parts[-1], piece["other"]
            if piece["digits"]:
                part[1] += piece["digits"]
            elif other == ";":
                parts.append(["", "", ""])
            elif other or piece["quoted"]:
                self.scale = {"%": 100, "‰": 1000}.get(other, self.scale)
                part[2 if part[1] else 0] += (other or piece["quoted"]).replace("''", "'")
            else:
                raise CoercionError(f"Malformed number pattern {pattern!r}: a quote is not closed.")
        return parts

    def format(self, number: Number, mode: str | None = None) -> str:
        rounding = _MODES.get(mode or "HALF_UP")
        if rounding is None:
            raise CoercionError(f"Unknown roundMode {mode!r}. These are known: {', '.join(_MODES)}.")
        value, exponent = ROUNDING.multiply(number, self.scale), ""
        if self.exponent:
            value, exponent = self._scientific(value, rounding)
        rounded = value.quantize(self.unit, rounding, ROUNDING)
        whole, _, fraction = format(rounded.copy_abs(), "f").partition(".")
        fraction = fraction.rstrip("0").ljust(self.least_fraction, "0")
        whole = whole.lstrip("0").rjust(self.least_whole, "0") or ("" if fraction else "0")
        if size := self.grouping:
            ends = range(len(whole) % size or size, len(whole) + 1, size)
            whole = self.group.join([whole[max(0, end - size) : end] for end in ends])
        prefix, suffix = self.negative if number < 0 else (self.prefix, self.suffix)
        point = self.point if fraction or self.always_point else ""
        return f"{prefix}{whole}{point}{fraction}{exponent}{suffix}"

    def _scientific(self, value: Decimal, rounding: str) -> tuple[Decimal, str]:
        engineering = self.most_whole > max(1, self.least_whole)
        digits = (self.most_whole if engineering else self.least_whole) + self.most_fraction
        value = decimal.Context(max(1, digits), rounding).plus(value)
        power = 0
        if value and engineering:
            power = value.adjusted() // self.most_whole * self.most_whole
        elif value:
            power = value.adjusted() + 1 - self.least_whole
        return ROUNDING.scaleb(value, -power), f"E{'-' * (power < 0)}{abs(power):0{self.exponent}}"

    def parse(self, text: str) -> Number | None:
        """Like Java, reads as far as the text is a number."""
        for sign, (prefix, suffix) in (("-", self.negative), ("", (self.prefix, self.suffix))):
            found = self._read(text, len(prefix)) if text.startswith(prefix) else None
            if found and text.startswith(suffix, found.end()):
                fraction = f".{found[2]}" if found[2] else ""
                number = decimals.parse(sign + found[1].replace(self.group, "") + fraction + (found[3] or ""))
                if number is not None:
                    return number if self.scale == 1 else decimals.divide(number, self.scale)
        return None


number_pattern = lru_cache(maxsize=512)(NumberPattern)
