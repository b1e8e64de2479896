"""DataWeave's values as Python holds them.

Nearly all are plain: None, bool, int, Decimal, str, bytes, list, dict, and the `datetime` classes. The
classes here stand in only where a value holds more than those can. All of them pickle.
"""

from __future__ import annotations

import dataclasses
import io
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from types import FunctionType, GeneratorType
from typing import Any
from uuid import UUID
from weakref import WeakSet

from hinny.dataweave.errors import Error

MAX_ITEMS = 50_000_000  # in a range that has to become a list
Pair = tuple[str, Any]
_WHOLE_CLASSES = (
    "java.lang.Integer",
    "java.lang.Long",
    "java.lang.Short",
    "java.math.BigInteger",
    "int",
    "long",
)


@dataclass(frozen=True)
class Namespace:
    prefix: str
    uri: str


@dataclass(frozen=True)
class Period:
    """A stretch of the calendar. A stretch of the clock is a `timedelta`."""

    years: int = 0
    months: int = 0
    days: int = 0

    def __str__(self) -> str:
        parts = zip((self.years, self.months, self.days), "YMD", strict=True)
        return "P" + ("".join(f"{count}{unit}" for count, unit in parts if count) or "0D")


@dataclass(frozen=True)
class Regex:
    """A regular expression in Java's syntax."""

    source: str


@dataclass(frozen=True)
class TypeName:
    """What `typeOf` returns."""

    name: str


class Single(list[Any]):
    """An array of one item, as Mule makes of a record of CSV and of each of its columns.

    Where only a single value will do, and any other array is an error, it stands for its item.
    """

    __slots__ = ()


def sole(value: Any) -> Any:
    return value[0] if type(value) is Single else value


class Uri(str):
    pass


class Key(str):
    """An object's key, which is not `==` to a String, and which carries XML's attributes and namespace."""

    attributes: dict[str, Any] | None = None
    namespace: Namespace | None = None


def make_key(name: str, namespace: Namespace | None, attributes: dict[str, Any] | None) -> str:
    if namespace is None and not attributes:
        return str.__str__(name)
    key = Key(name)
    key.namespace, key.attributes = namespace, attributes or None
    return key


class Function:
    """A function that is more than a Python lambda: overloaded, typed or the host's."""

    arities: frozenset[int]

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError


class Noted:
    """A value with notes: the schema of its coercion, the XML key that it came under, its nanoseconds."""

    schema: Mapping[str, Any] = {}
    key: Key | None = None
    nanos: int = 0  # those below the microsecond

    def bare(self) -> Any:
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return note, (self.bare(), dict(self.schema), self.key, self.nanos)


class NotedNull(Noted):
    """An empty XML element, which is null and yet has attributes."""

    def bare(self) -> None:
        return None

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "None"


class NotedString(Noted, str):
    def bare(self) -> str:
        return str.__str__(self)


class NotedBinary(Noted, bytes):
    def bare(self) -> bytes:
        return bytes(memoryview(self))


class NotedNumber(Noted, Decimal):
    def bare(self) -> int | Decimal:
        is_whole = self.as_tuple().exponent == 0 or self.schema.get("class") in _WHOLE_CLASSES
        return int(self) if is_whole else Decimal(self)


class NotedDate(Noted, date):
    def bare(self) -> date:
        return date(self.year, self.month, self.day)


class NotedDateTime(Noted, datetime):
    def bare(self) -> datetime:
        return datetime.combine(self.date(), self.timetz())


class NotedTime(Noted, time):
    def bare(self) -> time:
        return time(self.hour, self.minute, self.second, self.microsecond, self.tzinfo)


class Entries(Noted, dict[str, Any]):
    """An object that repeats a key, or has notes. `pairs` holds it all; as a dict, the last value wins."""

    def __init__(self, pairs: Iterable[Pair] = ()) -> None:
        self.pairs = list(pairs)
        dict.__init__(self, self.pairs)

    def bare(self) -> dict[str, Any]:
        return make_object(self.pairs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Entries, (self.pairs,), {name: v for name, v in vars(self).items() if name != "pairs"}

    def __setitem__(self, name: str, value: Any) -> None:
        at = next((at for at, pair in enumerate(self.pairs) if pair[0] == name), None)
        if at is None:
            self.pairs.append((name, value))
        else:
            later = [pair for pair in self.pairs[at:] if pair[0] != name]
            self.pairs[at:] = [(self.pairs[at][0], value), *later]
        dict.__setitem__(self, name, value)

    def __delitem__(self, name: str) -> None:
        dict.__delitem__(self, name)
        self.pairs = [pair for pair in self.pairs if pair[0] != name]

    def pop(self, name: str, *default: Any) -> Any:
        self.pairs = [pair for pair in self.pairs if pair[0] != name]
        return dict.pop(self, name, *default)

    # dict's own versions would change the dict and not the pairs.
    update: Any = MutableMapping.update
    setdefault: Any = MutableMapping.setdefault
    popitem: Any = MutableMapping.popitem
    clear: Any = MutableMapping.clear


class LazyObject:
    """An object into which a stream is spread. A writer streams it; anything else makes it whole."""

    def __init__(self, pairs: Iterator[Pair]) -> None:
        self.pairs = pairs
        self.made: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return make_object, (list(entries(as_object(self))),)


def note(value: Any, schema: Mapping[str, Any], key: Key | None = None, nanos: int = 0) -> Any:
    """A copy of the value with these notes, or the value itself if its kind takes none."""
    noted: Noted
    match KINDS[type(value)]:
        case "String":
            noted = NotedString(value)
        case "DateTime":
            noted = NotedDateTime.combine(value.date(), value.timetz())
        case "Date":
            noted = NotedDate(value.year, value.month, value.day)
        case "Time":
            noted = NotedTime(value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
        case "Number":
            noted = NotedNumber(value)
        case "Binary":
            noted = NotedBinary(value)
        case "Object":
            noted = Entries(entries(value))
        case "Null" if key is not None:
            noted = NotedNull()
        case _:
            return value
    noted.schema = schema
    if key is not None:
        noted.key = key
    if nanos:
        noted.nanos = nanos
    return noted


def schema_of(value: Any) -> Mapping[str, Any]:
    return value.schema if isinstance(value, Noted) else {}


class _Kinds(dict[type, str]):
    """Python class to kind. A kind is a type's name, but for the Local types, which go by their value."""

    def __missing__(self, cls: type) -> str:
        found = next((name for bases, name in _BASES if issubclass(cls, bases)), "Unknown")
        self[cls] = "Object" if found == "Unknown" and dataclasses.is_dataclass(cls) else found
        return self[cls]


_BASES: list[tuple[Any, str]] = [
    ((type(None), NotedNull), "Null"),
    (bool, "Boolean"),
    (Key, "Key"),
    (Uri, "Uri"),
    ((str, UUID), "String"),
    ((int, Decimal, float), "Number"),
    ((Mapping, LazyObject), "Object"),
    ((bytes, bytearray, memoryview), "Binary"),
    (datetime, "DateTime"),
    (date, "Date"),
    (time, "Time"),
    ((Period, timedelta), "Period"),
    (tzinfo, "TimeZone"),
    (Regex, "Regex"),
    (TypeName, "Type"),
    (Namespace, "Namespace"),
    ((FunctionType, Function), "Function"),
    (io.IOBase, "Unknown"),
    (Iterable, "Array"),
]
KINDS = _Kinds()


def kind(value: Any) -> str:
    return KINDS[type(value)]


def type_name(value: Any) -> str:
    name = KINDS[type(value)]
    if name in ("DateTime", "Time") and value.tzinfo is None:
        return "Local" + name
    return "Range" if type(value) is range else name


def is_null(value: Any) -> bool:
    return value is None or type(value) is NotedNull


def make_object(pairs: list[Pair]) -> dict[str, Any]:
    made = dict(pairs)
    return made if len(made) == len(pairs) else Entries(pairs)


def as_object(value: Any) -> Any:
    """Anything of the kind Object, as a mapping."""
    if isinstance(value, Mapping):
        return value
    if type(value) is LazyObject:
        if value.made is None:
            value.made = make_object(list(items(value.pairs)))
        return value.made
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def entries(value: Any) -> Iterable[Pair]:
    if type(value) is dict:
        return value.items()
    value = as_object(value)
    return value.pairs if type(value) is Entries else value.items()


def streamed_entries(value: Any) -> Iterable[Pair]:
    if type(value) is LazyObject and value.made is None:
        return items(value.pairs)
    return entries(value)


def keyed(value: Any) -> list[tuple[Key, Any]]:
    """The entries as a script's callback sees them."""
    return [(key if type(key) is Key else Key(key), item) for key, item in entries(value)]


# A spent iterator looks like an empty array. Remembering which were started turns a wrong answer into an
# error. Of a host's iterators that take no weak reference, only the latest can be remembered.
_started: WeakSet[Iterator[Any]] = WeakSet()
_latest: deque[Iterator[Any]] = deque(maxlen=16)


def stream(members: Iterable[Any]) -> Iterator[Any]:
    return (member for member in members)


def items(array: Any) -> Iterable[Any]:
    """Anything of the kind Array, to be gone through once."""
    if type(array) is not list and isinstance(array, Iterator):
        generator = type(array) is GeneratorType
        if array in (_started if generator else tuple(_latest)):
            raise Error("A stream can be read only once. To use it twice, name it first with `var`.")
        (_started.add if generator else _latest.append)(array)
    return array  # type: ignore[no-any-return]


def as_list(array: Any) -> list[Any]:
    if type(array) is list:
        return array
    if type(array) is range and len(array) > MAX_ITEMS:
        raise Error(f"A range of {len(array):,} numbers is too long to hold. The limit is {MAX_ITEMS:,}.")
    return list(items(array))


def is_lazy(array: Any) -> bool:
    """Whether what is made from this array should be made item by item."""
    if type(array) is range:
        return len(array) > 100_000
    return type(array) is not list and not isinstance(array, Collection)


def hold(value: Any) -> Any:
    """The value in a form that can be used more than once."""
    return as_list(value) if KINDS[type(value)] == "Array" and isinstance(value, Iterator) else value
