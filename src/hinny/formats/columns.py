"""`columns=`: matches declared names to a file's own, and converts values to the declared types."""

import math
import reprlib
import types
import typing
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

from hinny.formats import spellings
from hinny.formats.values import as_text
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, current_loading

_NUMBERS = (int, float, Decimal)
_DATES = (date, datetime)
_Readings = dict[str, spellings.Readings[Any]]
_WHAT: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    Decimal: "a number",
    date: "a date",
    datetime: "a date and time",
    time: "a time of day",
    bool: "true or false",
}


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    """What is left of a name without its letter case and spacing."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if not c.isspace() and c not in "_-")


class Columns:
    """What the user declared."""

    def __init__(
        self, declared: Mapping[str, Any] | Sequence[str], decimal: str | None, day_first: bool | None
    ) -> None:
        if not isinstance(declared, Mapping | list | tuple) or {type(name) for name in declared} != {str}:
            raise UsageError('columns= is a list of names, or a dict such as {"amount": Decimal}.')
        if decimal not in (None, ".", ","):
            raise UsageError(f'decimal={decimal!r} must be "." or ",".')
        if day_first not in (None, True, False):
            raise UsageError(f"day_first={day_first!r} must be True or False.")
        self.names = tuple(declared)
        self.by_fold = {_fold(name): name for name in self.names}
        if len(self.by_fold) < len(self.names):
            raise UsageError(
                "columns= names a column twice. Letter case and spacing do not tell names apart."
            )
        pairs = declared.items() if isinstance(declared, Mapping) else ()
        self.types = {name: _kind(name, kind) for name, kind in pairs}
        self.decimal, self.day_first = decimal, day_first

    def all_in(self, names: Iterable[str]) -> bool:
        return self.by_fold.keys() <= set(map(_fold, names))


def _kind(name: str, kind: Any) -> Callable[..., Any]:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        choices = [choice for choice in typing.get_args(kind) if choice is not types.NoneType]
        kind = choices[0] if len(choices) == 1 else None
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
    #: The reading to take while no value has shown one.
    usual: int | None = None
    shown: set[int] = field(default_factory=set)
    #: The first value that needed the convention, and the reading that it got.
    relied: tuple[str, int] | None = None

    def observe(self, readings: Iterable[spellings.Readings[Any]]) -> None:
        self.shown.update(int(one is None) for one, other in readings if (one is None) != (other is None))
        self.shown_in_file.update(self.shown)
        if self.relied and self.shown - {self.relied[1]}:
            raise InputError(self.relied[0])

    def settle(self, readings: spellings.Readings[Any], describe: Callable[[], str]) -> Any:
        one, other = readings
        if self.given is not None:
            return readings[self.given]
        if one is None or other is None or one == other:
            return other if one is None else one
        if self.relied is None:
            first, second = (as_text(value).removesuffix("T00:00:00") for value in readings)
            doubt = f"{describe()} could be {first} or {second}. {self.advice}"
            # Only a point can be taken for granted: "1,234" is as often a thousand as not.
            usual = {self.usual} if self.usual is not None and abs(one) < abs(other) else set()
            choices = self.shown or usual | self.shown_in_file
            if len(choices) != 1:
                raise InputError(doubt)
            self.relied = (doubt, min(choices))
        return readings[self.relied[1]]


class Converter:
    """Converts the records of one file."""

    def __init__(self, columns: Columns, name: str, point_is_decimal: bool) -> None:
        self._columns, self._name = columns, name
        if (loading := current_loading.get()) and not {str, *_WHAT}.issuperset(columns.types.values()):
            loading.reshaped = True
        self._unseen = set(columns.names)
        self._keys: tuple[str, ...] = ()
        self._conventions: dict[str, _Convention] = {}
        marks: set[int] = set()
        orders: set[int] = set()
        for column, kind in columns.types.items():
            if kind in _NUMBERS:
                advice = 'Pass decimal="." or decimal=",".'
                given = None if columns.decimal is None else ".,".index(columns.decimal)
                usual = 0 if point_is_decimal and kind is not int else None
                self._conventions[column] = _Convention(advice, given, marks, usual)
            elif kind in _DATES:
                advice = "Pass day_first=True or day_first=False."
                given = None if columns.day_first is None else int(not columns.day_first)
                self._conventions[column] = _Convention(advice, given, orders)

    def check(self, header: tuple[str, ...]) -> None:
        """Each declared name must be in the header, once."""
        names = self._respell(header)
        if len(set(names)) < len(names):
            twice = [old for old, new in zip(header, names, strict=True) if names.count(new) > 1]
            raise InputError(f"{self._name}: the columns {twice[0]!r} and {twice[1]!r} have one name.")
        self.finish()

    def _respell(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(self._columns.by_fold.get(_fold(key), key) for key in keys)
        self._unseen.difference_update(names)
        self._keys = keys
        return names

    def finish(self) -> None:
        if self._unseen and self._keys:
            missing = ", ".join(repr(name) for name in self._columns.names if name in self._unseen)
            raise InputError(f"{self._name} has no column {missing}. It has: {', '.join(self._keys[:50])}.")

    def convert(self, chunk: Chunk, texts: list[str]) -> Chunk:
        """Converts in place. A record that does not convert fails, and its value becomes its raw text."""
        chunk.values = list(chunk.values)  # It may be the same list as `texts`.
        good = [at for at in range(len(chunk.values)) if at not in chunk.errors]
        problems: dict[int, str] = {}
        if chunk.columns is None:
            for at in good:
                if problem := self._respell_keys(chunk, at):
                    problems[at] = problem
            good = [at for at in good if at not in problems]
        else:
            chunk.columns = self._respell(chunk.columns)
            if chunk.separator and self._columns.types:
                for at in good:
                    chunk.values[at] = chunk.values[at].split(chunk.separator)
                chunk.separator = None
        readings = {column: self._observe(chunk, good, column) for column in self._conventions}
        for column in self._columns.types:
            self._convert_column(chunk, good, column, readings.get(column, {}), problems)
        for at, problem in problems.items():
            chunk.values[at], chunk.errors[at] = texts[at].rstrip("\r\n"), f"{chunk.origin(at)}: {problem}"
        return chunk

    def _respell_keys(self, chunk: Chunk, at: int) -> str | None:
        record = chunk.values[at]
        if not isinstance(record, dict):
            return "columns= is given, but this record has no named fields."
        chunk.values[at] = respelled = dict(zip(self._respell(tuple(record)), record.values(), strict=True))
        if len(respelled) < len(record):
            return "two fields have one name, but for letter case or spacing."
        for column in self._columns.names:
            respelled.setdefault(column, None)
        return None

    def _observe(self, chunk: Chunk, good: list[int], column: str) -> _Readings:
        key = column if chunk.columns is None else chunk.columns.index(column)
        parse = spellings.number if self._columns.types[column] in _NUMBERS else spellings.moment
        texts = {cell for at in good if isinstance(cell := chunk.values[at][key], str)}
        readings: _Readings = {text: parse(text.strip()) for text in texts}
        self._conventions[column].observe(readings.values())
        return readings

    def _convert_column(
        self, chunk: Chunk, good: list[int], column: str, readings: _Readings, problems: dict[int, str]
    ) -> None:
        kind, convention = self._columns.types[column], self._conventions.get(column)
        key = column if chunk.columns is None else chunk.columns.index(column)

        def describe() -> str:
            return f"{chunk.origin(at)}: {column} {reprlib.repr(cell)}"

        for at in good:
            value = cell = chunk.values[at][key]
            if cell is None or (kind is not str and isinstance(cell, str) and not cell.strip()):
                chunk.values[at][key] = None
                continue
            if convention and isinstance(cell, str):
                value = convention.settle(readings[cell], describe)
            try:
                chunk.values[at][key] = _cast(value, kind)
            except Exception as error:  # A user's function may raise anything.
                why = f"is not {_WHAT[kind]}." if kind in _WHAT else f"was refused: {error}"
                problems.setdefault(at, f"{column} {reprlib.repr(cell)} {why}")


def _cast(value: Any, kind: Callable[..., Any]) -> Any:
    """The value as `kind`, if that loses nothing."""
    if kind is str:
        return as_text(value)
    if kind not in _WHAT:
        return kind(value)
    if kind in _NUMBERS and type(value) in _NUMBERS:
        if math.isfinite(value) and (kind is not int or value == int(value)):
            return kind(value)
    elif type(value) is kind:
        return value
    elif kind is date and type(value) is datetime and value.time() == time():
        return value.date()
    elif kind is datetime and type(value) is date:
        return datetime.combine(value, time())
    elif kind is time and (parsed := spellings.clock(value.strip())) is not None:
        return parsed
    elif kind is bool:
        return spellings.TRUTHS[str(value).strip().lower()]
    raise ValueError(value)
