"""Values that Python's own types cannot hold. Each acts as the plain type, and keeps the rest.

Stored records name these classes, so they cannot move or change their names. A watermark knows a value by
its `plain_value`, and a file writes its `json_source`.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from enum import Enum
from json.encoder import encode_basestring
from typing import Any, Self

from hinny.connectors.encoding import LongFloat


class JsonString(str):
    """A JSON document that is one string. Plain text would be taken for the document's source."""

    __slots__ = ()

    @property
    def json_source(self) -> str:
        return encode_basestring(self)


class JsonNull(Enum):
    """A JSON document that is `null`, which is not SQL's NULL."""

    NULL = None

    @property
    def json_source(self) -> str:
        return "null"

    def __bool__(self) -> bool:
        return False

    def plain_value(self) -> None:
        return None


class ExactFloat(LongFloat):
    """A JSON number with more digits than a float has, or a NaN that was stored on purpose."""

    text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self.text, LongFloat.is_in_use = text, True
        return self

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


class Interval(timedelta):
    """An interval whose months, days and hours are apart. As a `timedelta`, a month has 30 days."""

    text = ""

    @classmethod
    def of(cls, span: timedelta, text: str) -> Self:
        self = cls(span.days, span.seconds, span.microseconds)
        self.text = text
        return self

    def plain_value(self) -> timedelta:
        return timedelta(self.days, self.seconds, self.microseconds)

    def __str__(self) -> str:
        return self.text or super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.days, self.seconds, self.microseconds), str(self)

    def __setstate__(self, text: str) -> None:
        self.text = text


class SessionTime(datetime):
    """A MySQL TIMESTAMP as the session's clock shows it. One that is computed from it has no `instant`."""

    instant: datetime | None = None

    @classmethod
    def of(cls, shown: datetime, instant: datetime | None) -> Self:
        self = cls.combine(shown, shown.time())
        self.instant = instant
        return self

    def plain_value(self) -> datetime:
        return datetime.combine(self, self.time())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _session_time, (self.isoformat(), self.instant)


def _session_time(shown: str, instant: datetime | None) -> datetime:
    moment = datetime.fromisoformat(shown)
    return SessionTime.of(moment, instant) if instant else moment
