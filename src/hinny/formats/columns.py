"""`columns=`: matches declared names to a file's own, and converts values to the declared types."""

import math
import reprlib
import types
import typing
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from hinny.formats import spellings
from hinny.formats.json_cursor import loads
from hinny.formats.stretch import Stretch
from hinny.formats.values import as_text
from hinny.model.errors import InputError, UsageError

_NUMBERS, _DATES = (int, float, Decimal), (date, datetime)
WHAT: dict[object, str] = {int: "a whole number", float: "a number", Decimal: "a number", date: "a date"}
WHAT |= {datetime: "a date and time", time: "a time of day", bool: "true or false"}
WHAT |= {dict: "a JSON object", list: "a JSON list"}
_FROM_TEXT: dict[object, Callable[[str], Any]] = {time: spellings.clock, dict: loads, list: loads}


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What is left of a name without its letter case and spacing."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if not c.isspace() and c not in "_-")


class Columns:
    """What the user declared."""

    def __init__(self, declared: Any, decimal: str | None, day_first: bool | None) -> None:
        if not isinstance(declared, Mapping | list | tuple) or {type(name) for name in declared} != {str}:
            raise UsageError('columns= is a list of names, or a dict such as {"amount": Decimal}.')
        if decimal not in (None, ".", ",") or day_first not in (None, True, False):
            raise UsageError('decimal= is "." or ",", and day_first= is True or False.')
        self.names = tuple(declared)
        self.by_fold = {fold(name): name for name in self.names}
        if len(self.by_fold) < len(self.names):
            raise UsageError("columns= names a column twice. Case and spacing do not tell names apart.")
        pairs = declared.items() if isinstance(declared, Mapping) else ()
        self.types = {name: _kind(name, kind) for name, kind in pairs}
        #: Which reading of a number, and of a date, the options ask for.
        self.mark = None if decimal is None else ".,".index(decimal)
        self.order = None if day_first is None else int(not day_first)
        self.has_functions = not {str, as_text, *WHAT}.issuperset(self.types.values())

    def all_in(self, names: Iterable[str]) -> bool:
        return self.by_fold.keys() <= set(map(fold, names))


def _kind(name: str, kind: Any) -> Callable[..., Any]:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        choices = [choice for choice in typing.get_args(kind) if choice is not types.NoneType]
        kind = as_text if choices == [str] else choices[0] if len(choices) == 1 else None
    if not callable(kind):
        raise UsageError(f"columns= needs a type such as Decimal or date, or a function, for {name!r}.")
    return typing.cast("Callable[..., Any]", kind)


@dataclass
class _Convention:
    """Which of two readings a column uses, as far as its values have shown."""

    advice: str
    #: Set by an option, and then the other reading is never taken.
    given: int | None
    #: What the file's columns of the same sort have shown. They share this set.
    shown_in_file: set[int]
    shown: set[int] = field(default_factory=set)
    #: The first value that needed the convention, and the reading that it got.
    relied: tuple[str, int] | None = None

    def observe(self, readings: Iterable[spellings.Readings[Any]]) -> None:
        self.shown.update(int(one is None) for one, other in readings if (one is None) != (other is None))
        self.shown_in_file.update(self.shown)
        if self.relied and self.shown - {self.relied[1]}:
            raise InputError(self.relied[0])

    def settle(self, readings: spellings.Readings[Any], place: tuple[Any, ...], point_is_usual: bool) -> Any:
        one, other = readings
        if self.given is not None:
            return readings[self.given]
        if one is None or other is None or one == other:
            return other if one is None else one
        if self.relied is None:
            first, second = (as_text(value).removesuffix("T00:00:00") for value in readings)
            doubt = "{} line {}: {} {!r} could be {} or {}. {}".format(*place, first, second, self.advice)
            # Only a point can be taken for granted: "1,234" is as often a thousand as not.
            usual = {0} if point_is_usual and abs(one) < abs(other) else set()
            choices = self.shown or usual | self.shown_in_file
            if len(choices) != 1:
                raise InputError(doubt)
            self.relied = (doubt, min(choices))
        return readings[self.relied[1]]


class Converter:
    """Converts the records of one file, in place."""

    def __init__(self, columns: Columns, name: str) -> None:
        self._columns, self._name = columns, name
        self._unseen = set(columns.names)
        self._keys: tuple[str, ...] = ()
        numbers = ('Pass decimal="." or decimal=",".', columns.mark, set[int]())
        dates = ("Pass day_first=True or day_first=False.", columns.order, set[int]())
        self._conventions = {
            column: _Convention(*(numbers if kind in _NUMBERS else dates))
            for column, kind in columns.types.items()
            if kind in _NUMBERS + _DATES
        }

    def _respell(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """A key that is spelled exactly as declared keeps others from taking its name."""
        declared = self._columns.by_fold
        names = tuple(key if (name := declared.get(fold(key), key)) in keys else name for key in keys)
        self._unseen.difference_update(names)
        self._keys = keys
        return names

    def finish(self) -> None:
        if self._unseen and self._keys:
            missing = ", ".join(repr(name) for name in self._columns.names if name in self._unseen)
            raise InputError(f"{self._name} has no column {missing}. It has: {', '.join(self._keys[:50])}.")

    def convert(self, stretch: Stretch, point_is_decimal: bool) -> None:
        if stretch.names is None:
            self._respell_keys(stretch)
        else:
            old, stretch.names = stretch.names, (names := self._respell(stretch.names))
            if len(set(names)) < len(names):
                twice = [key for key, name in zip(old, names, strict=True) if names.count(name) > 1]
                raise InputError(f"{self._name}: the columns {twice[0]!r} and {twice[1]!r} have one name.")
            self.finish()
        if (mark := stretch.separator) and self._columns.types:
            stretch.values, stretch.separator = [line.split(mark) for line in stretch.values], None
        good = [(at, row) for at, row in enumerate(stretch.values) if at not in stretch.errors]
        keys = {name: stretch.names.index(name) if stretch.names else name for name in self._columns.types}
        readings: dict[str, dict[str, spellings.Readings[Any]]] = {}
        for column, convention in self._conventions.items():
            parse = spellings.number if self._columns.types[column] in _NUMBERS else spellings.moment
            texts = {cell for _, row in good if isinstance(cell := row[keys[column]], str)}
            readings[column] = {text: parse(text.strip()) for text in texts}
            convention.observe(readings[column].values())
        for column, kind in self._columns.types.items():
            key, is_usual = keys[column], point_is_decimal and kind in (float, Decimal)
            known, rule = readings.get(column), self._conventions.get(column)
            for at, row in good if kind is not str else [it for it in good if type(it[1][key]) is not str]:
                value = cell = row[key]
                if cell is None or (isinstance(cell, str) and not cell.strip()):
                    row[key] = None
                    continue
                if known and rule and isinstance(cell, str):
                    value, other = pair = known[cell]
                    if value is not other and (other is not None or rule.given):
                        value = rule.settle(pair, (self._name, stretch.lines[at], column, cell), is_usual)
                try:
                    row[key] = value if type(value) is kind and value is not cell else _cast(value, kind)
                except Exception as error:  # A user's function may raise anything.
                    why = f"is not {WHAT[kind]}." if kind in WHAT else f"was refused: {error}"
                    stretch.errors.setdefault(at, f"{column} {reprlib.repr(cell)} {why}")

    def _respell_keys(self, stretch: Stretch) -> None:
        for at, record in enumerate(stretch.values):
            if not isinstance(record, dict):
                stretch.errors.setdefault(at, "columns= is given, but this record has no named fields.")
                continue
            fields = dict(zip(self._respell(tuple(record)), record.values(), strict=True))
            if len(fields) < len(record):
                stretch.errors.setdefault(at, "two fields have one name, but for letter case or spacing.")
            stretch.values[at] = fields | {name: None for name in self._columns.names if name not in fields}


def _cast(value: Any, kind: Callable[..., Any]) -> Any:
    """The value as `kind`, if that loses nothing."""
    if kind is str:
        return as_text(value)
    if kind not in WHAT:
        return kind(value)
    if kind in _NUMBERS and type(value) in _NUMBERS:
        if math.isfinite(value) and (kind is not int or value == int(value)):
            # A float becomes the decimal that it is shown as, not its binary expansion.
            return Decimal(str(value)) if kind is Decimal and type(value) is float else kind(value)
    elif type(value) is kind:
        return value
    elif kind is date and type(value) is datetime and value.time() == time():
        return value.date()
    elif kind is datetime and type(value) is date:
        return datetime.combine(value, time())
    elif kind in _FROM_TEXT and type(parsed := _FROM_TEXT[kind](value.strip())) is kind:
        return parsed
    elif kind is bool:
        return spellings.TRUTHS[str(value).strip().lower()]
    raise ValueError(value)
