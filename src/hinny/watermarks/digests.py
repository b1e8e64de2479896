"""Knows rows and ids again, in a few bytes for each."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import blake2b
from typing import Any

DIGEST_BYTES = 8
_IDS_IN_A_BITMAP = 1024


def _describe(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC) if 1 < value.year < 9999 else value)
    if type(value) in (datetime, Decimal):
        return repr(value)
    if hasattr(type(value), "plain_value"):  # A connector's own type counts as the one that it stands for.
        return value.plain_value()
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


def digest(row: Any) -> bytes:
    """Digests are stored, so a row must keep its digest from one version of hinny to the next."""
    try:
        text = _canonical(row)
    except TypeError:  # Keys that JSON cannot hold or sort.
        text = ascii(row)
    return blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()


class Digests:
    """A multiset of digests, packed by their first two bytes. A `Counter` would take ten times the memory."""

    def __init__(self, packs: Iterable[bytes] = ()) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        for pack in packs:
            for at in range(0, len(pack), DIGEST_BYTES):
                self._buckets[pack[at : at + 2]] += pack[at : at + DIGEST_BYTES]

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def add(self, one: bytes) -> None:
        self._buckets[one[:2]] += one

    def _find(self, one: bytes) -> int:
        bucket = self._buckets.get(one[:2], b"")
        at = bucket.find(one)
        while at > 0 and at % DIGEST_BYTES:
            at = bucket.find(one, at + 1)
        return at

    def __contains__(self, one: bytes) -> bool:
        return self._find(one) >= 0

    def take(self, one: bytes) -> bool:
        """Removes one that begins so, once, so that a second identical row is not taken for the first."""
        if (at := self._find(one)) >= 0:
            del self._buckets[one[:2]][at : at + DIGEST_BYTES]
        return at >= 0

    def packs(self) -> list[bytes]:
        return list(map(bytes, self._buckets.values()))


class Ids:
    """A set of positions: a bit for each whole number where they lie close, and otherwise a digest."""

    def __init__(self, bitmaps: Mapping[int, int] | None = None, others: Iterable[bytes] = ()) -> None:
        self._bitmaps, self._others, self._added = dict(bitmaps or {}), Digests(others), 0

    def __contains__(self, place: Any) -> bool:
        if (number := _whole(place)) is not None:
            bitmap, bit = divmod(number, _IDS_IN_A_BITMAP)
            if self._bitmaps.get(bitmap, 0) >> bit & 1:
                return True
        return bool(self._others) and digest(str(place)) in self._others

    def add(self, place: Any) -> None:
        if (number := _whole(place)) is not None:
            bitmap, bit = divmod(number, _IDS_IN_A_BITMAP)
            # A bitmap takes the room of about 32 digests.
            if bitmap in self._bitmaps or len(self._bitmaps) < 10_000 + self._added // 32:
                self._bitmaps[bitmap] = self._bitmaps.get(bitmap, 0) | 1 << bit
                self._added += 1
                return
        self._others.add(digest(str(place)))

    def stored(self) -> tuple[dict[int, int], list[bytes]]:
        return self._bitmaps, self._others.packs()


def _whole(place: Any) -> int | None:
    if isinstance(place, int):
        return place
    return int(place) if isinstance(place, Decimal) and place == place.to_integral_value() else None
