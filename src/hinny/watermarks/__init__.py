"""Watermarks: how a source gives only what is new since the job's last load.

A connector makes a `Watermark` when it is defined. To read, it opens a `Poll`, asks its service for the rows
from `poll.since` on (inclusive, in any order; more do no harm), passes on those that the poll calls new, and
calls `poll.finish()` after the last.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from itertools import islice
from typing import Any

from hinny.model.durations import Duration, seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source, current_loading

__all__ = ["Poll", "Watermark", "Watermarked", "marks", "position", "read", "rewind"]

_DIGEST_BYTES = 8
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\d:\d\d|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}\b")
# How far ahead of our clock a time may be and still move the mark. One without a zone may be in any.
_AHEAD, _AHEAD_WITHOUT_ZONE = timedelta(minutes=5), timedelta(days=1)


def position(value: Any) -> Any:
    """Where a value lies in the order of its kind: an aware datetime, a number, text or bytes."""
    if isinstance(value, str):
        if _NUMBER.fullmatch(value):
            return Decimal(value)
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            if _DATE_OR_TIME.search(value):
                raise InputError(
                    f"{value!r} cannot be a watermark: a time as text must be written like "
                    "2026-01-31T09:30:00, or it does not sort."
                ) from None
            return value
    if isinstance(value, datetime):
        # In UTC, since two times in one zone compare by the wall clock, which repeats an hour each year.
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    if isinstance(value, bytes) or (isinstance(value, int | float | Decimal) and math.isfinite(value)):
        return Decimal(str(value)) if isinstance(value, float) else value
    raise InputError(f"{value!r} cannot be a watermark, which is a time, a date, a number or text.")


def _storable(value: Any) -> Any:
    """The value as a standard type, without a driver's own subclass or time zone class."""
    if isinstance(value, datetime):
        return datetime.fromisoformat(value.isoformat())
    return next((kind(value) for kind in (int, float, str) if isinstance(value, kind)), value)


def _describe(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value))
    if isinstance(value, Mapping):
        return {str(key): each for key, each in value.items()}
    if is_dataclass(value):
        return [getattr(value, each.name) for each in fields(value)]
    if hasattr(value, "__dict__") and " object at 0x" in repr(value):
        return vars(value)
    return repr(value)


_canonical = json.JSONEncoder(sort_keys=True, default=_describe).encode


def _digest(row: Any) -> bytes:
    try:
        text = _canonical(row)
    except TypeError:  # Keys that JSON cannot hold or sort.
        text = ascii(row)
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()


def _key(name: str | None) -> str:
    return "watermark" if name is None else f"watermark:{name}"


@dataclass(frozen=True)
class Watermark:
    """What a source's watermark follows. `name` tells it from the job's other watermarks."""

    field: str
    start: Any = None
    lookback: Duration | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str) or not self.field:
            raise UsageError(f"A watermark names a column or field, not {self.field!r}.")
        if self.lookback is not None:
            seconds(self.lookback, "lookback")
        if self.start is not None:
            try:
                position(self.start)
            except InputError as error:
                raise UsageError(f"start={error}") from None

    def poll(self, loading: Loading, source: object = None) -> Poll:
        """`source` is whatever says which rows are read, so that another source cannot take this mark."""
        return Poll(self, loading, source)


class Poll:
    """One reading of a watermarked source."""

    def __init__(self, watermark: Watermark, loading: Loading, source: object) -> None:
        loading.incremental = True
        self._watermark, self._state, self._key = watermark, loading.state, _key(watermark.name)
        self._source = _digest([watermark.field.lower(), source if watermark.name is None else None])
        self._claim(loading)
        ties = self._state.get(f"ties:{self._key}", b"")
        #: The mark was taken from a row, not from `start` or from an operator, so it has the rows' type.
        self.settled = f"ties:{self._key}" in self._state and self._key in self._state
        self._delivered = Counter(ties[at : at + _DIGEST_BYTES] for at in range(0, len(ties), _DIGEST_BYTES))
        self._mark = self._state.get(self._key)
        self._top = None if self._mark is None else position(self._mark)
        #: The lowest value wanted, itself included, in the type of the mark. None asks for every row.
        self.since = self._since()
        self._floor = None if self.since is None else position(self.since)
        self._next_floor = self._floor
        self._future = datetime.now(UTC) + _AHEAD
        # The digests of the rows that the next poll will meet again, by position.
        self._window: dict[Any, bytearray] = {}
        self._prune_at = 1024
        self._any_new = False

    def _claim(self, loading: Loading) -> None:
        claimed = vars(loading).setdefault("_watermarks", set())
        if self._key in claimed:
            raise UsageError(
                "Two sources in this job would share one watermark, and each would skip the other's rows. "
                "Give each a name of its own: watermark_name= for a connector, name= for Watermarked."
            )
        claimed.add(self._key)
        if self._state.get(f"source:{self._key}", self._source) != self._source:
            raise UsageError(
                f"This job's watermark, {self._state.get(self._key)}, was reached with another source, "
                "query, column or parameters. If it holds for this one too, confirm it: hinny watermark JOB "
                "--set VALUE. To load every row again: --set none. To keep a watermark for each source, "
                "name them with watermark_name=."
            )

    def _since(self) -> Any:
        start = self._watermark.start
        if self._mark is None:
            return start
        since = self._look_back(self._mark)
        if start is not None:
            self.check(start, self._mark)
            if position(since) < position(start) <= self._top:
                return start
        return since

    def _look_back(self, mark: Any) -> Any:
        lookback = self._watermark.lookback
        if not lookback:
            return mark
        place = position(mark)
        if isinstance(place, datetime):
            span = timedelta(seconds=math.ceil(seconds(lookback, "lookback")))
            if isinstance(mark, str):
                # Spelled as the mark is, for a source that compares text.
                earlier = datetime.fromisoformat(mark) - span
                if mark[4] != "-" or (len(mark) > 10 and mark[16:17] != ":"):
                    return earlier.isoformat(mark[10] if mark[4] == "-" else "T")
                return earlier.isoformat(mark[10:11] or "T")[: min(len(mark), 19)] + mark[19:]
            if isinstance(mark, datetime):
                return mark - span
            return mark - timedelta(days=math.ceil(span / timedelta(days=1)))
        if isinstance(place, int | Decimal) and isinstance(lookback, int | float):
            return type(mark)(place - math.ceil(lookback))
        raise UsageError(
            f"lookback={lookback!r} does not suit {self._watermark.field}, which holds values like {mark!r}. "
            "Give a length of time for times, or a number for numbers."
        )

    def check(self, value: Any, other: Any) -> None:
        """Raises unless two values of the field are of one kind."""
        try:
            _ = position(value) < position(other)
        except TypeError:
            raise InputError(
                f"The watermark on {self._watermark.field} cannot compare {value!r} with {other!r}. The "
                "field's values, start= and the stored mark must all be times, all numbers or all text."
            ) from None

    def is_new(self, value: Any, row: Any) -> bool:
        """Whether to deliver `row`, whose watermark field holds `value`. Call it once for each row read."""
        return self._admit(self._advance(value), row)

    def new_rows(self, values: Sequence[Any], rows: Sequence[Any]) -> list[Any]:
        """The rows to deliver. Cheaper than `is_new` for each, as fewer need a digest."""
        places = list(map(self._advance, values))
        return [row for place, row in zip(places, rows, strict=True) if self._admit(place, row)]

    def _advance(self, value: Any) -> Any:
        """The value's position, or None for one that must not move the mark."""
        if value is None or value == "":
            return None
        place = position(value)
        try:
            if self._floor is not None and place < self._floor:
                return place
            if isinstance(place, datetime) and place > self._future and self._is_future(value, place):
                return None  # A mistyped year would hide every later row.
            if self._top is None or place >= self._top:
                self._top, self._mark = place, value
                self._next_floor = None if self._watermark.lookback else place
        except TypeError:
            self.check(value, self.since if self._mark is None else self._mark)
            raise
        return place

    def _is_future(self, value: Any, place: datetime) -> bool:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return place > datetime.now(UTC) + (
            _AHEAD if getattr(moment, "tzinfo", None) else _AHEAD_WITHOUT_ZONE
        )

    def _lowest_kept(self) -> Any:
        if self._next_floor is None and self._mark is not None:
            self._next_floor = position(self._look_back(self._mark))
        return self._next_floor

    def _admit(self, place: Any, row: Any) -> bool:
        if place is not None and self._floor is not None and place < self._floor:
            return False
        digest = None
        if place is None or place >= self._lowest_kept():
            digest = _digest(row)
            self._window.setdefault(place, bytearray()).extend(digest)
            if len(self._window) > self._prune_at:
                self._prune()
        if self._delivered:
            digest = digest or _digest(row)
            if self._delivered[digest]:
                # Counted, so that a second identical row is delivered too.
                self._delivered[digest] -= 1
                return False
        self._any_new = True
        return True

    def _prune(self) -> None:
        lowest = self._lowest_kept()
        self._window = {at: each for at, each in self._window.items() if at is None or at >= lowest}
        self._prune_at = 2 * len(self._window) + 1024

    def finish(self) -> None:
        """Moves the mark, once every row has been read. A poll with nothing new changes nothing."""
        if not self._any_new:
            return
        self._prune()
        if self._mark is not None:
            self._state[self._key] = _storable(self._mark)
        self._state[f"ties:{self._key}"] = b"".join(self._window.values())
        self._state[f"source:{self._key}"] = self._source


class Watermarked(Source):
    """Gives the rows of `fetch(since)` that the job has not loaded before.

    `fetch` returns every row whose `field` is at or after `since`, in any order. `since` is `start` at first,
    which may be None.
    """

    def __init__(
        self,
        fetch: Callable[[Any], Iterable[Any]],
        field: str,
        *,
        start: Any = None,
        lookback: Duration | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(fetch):
            raise UsageError("Watermarked takes a function, which is given `since` and returns the rows.")
        self._fetch, self._watermark = fetch, Watermark(field, start, lookback, name)

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        rows = map(deepcopy, self._rows(loading))  # A source may reuse or share what it yields.
        while values := list(islice(rows, 500)):
            yield Chunk(values)

    def __iter__(self) -> Iterator[Any]:
        return self._rows(current_loading.get() or Loading())

    def _rows(self, loading: Loading) -> Iterator[Any]:
        poll = self._watermark.poll(loading)
        for row in self._fetch(poll.since):
            if poll.is_new(self._value(row), row):
                yield row
        poll.finish()

    def _value(self, row: Any) -> Any:
        field = self._watermark.field
        try:
            return row[field] if isinstance(row, Mapping) else getattr(row, field)
        except (KeyError, AttributeError):
            has = (
                f"has {', '.join(map(str, row))}"
                if isinstance(row, Mapping)
                else f"is a {type(row).__name__}"
            )
            raise InputError(f"A row has no field {field!r} for the watermark. It {has}.") from None


def marks(state: Mapping[str, Any]) -> dict[str | None, Any]:
    """All the watermarks in a job's state, by name. The one without a name is under None."""
    parts = {key: key.partition(":") for key in state}
    return {name or None: state[key] for key, (kind, _, name) in parts.items() if kind == "watermark"}


def read(state: Mapping[str, Any], name: str | None = None) -> Any:
    """The watermark in a job's state, or None."""
    return state.get(_key(name))


def rewind(state: MutableMapping[str, Any], text: str, name: str | None = None) -> Any:
    """Sets the watermark, so that the next poll gives every row from that value on, and returns the value.

    "" or "none" removes it, and the next poll begins at `start`.
    """
    key, text, known = _key(name), text.strip(), marks(state)
    if known and name not in known:
        names = ", ".join(each or "one without a name" for each in known)
        raise UsageError(f"Say which of the job's watermarks to set. It has: {names}.")
    value = None if text.lower() in ("", "none") else _parse(text, state.get(key))
    for each in (key, f"ties:{key}", f"source:{key}"):
        state.pop(each, None)
    if value is not None:
        state[key] = value
    return value


def _parse(text: str, like: Any) -> Any:
    try:
        place = position(text)
        if isinstance(like, bytes):
            return bytes.fromhex(text)
        if like is not None:
            _ = place < position(like)
    except (InputError, TypeError, ValueError):
        example = like.hex() if isinstance(like, bytes) else "2026-01-31T09:30:00" if like is None else like
        raise UsageError(f"{text!r} is not a value for this watermark. Write it like {example}.") from None
    if isinstance(like, str) or isinstance(place, str):
        return text
    if isinstance(place, Decimal):
        return int(place) if place == int(place) else type(like)(place) if type(like) is float else place
    moment = datetime.fromisoformat(text)
    if isinstance(like, datetime):
        if like.tzinfo is None:
            return place.replace(tzinfo=None)
        return moment if moment.tzinfo else moment.replace(tzinfo=like.tzinfo)
    return moment.date() if isinstance(like, date) else moment
