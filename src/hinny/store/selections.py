"""A selection is a set of a block's records, held as an int in which byte N is 1 if record N belongs to it.

So `&`, `|`, `& ~` and `bit_count()` work on a whole block at once, with no Python object for each record.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress, count

Selection = int


def from_flags(flags: bytes | bytearray) -> Selection:
    return int.from_bytes(flags, "little")


def flags(selection: Selection) -> bytes:
    """A byte for each position, up to the last one that is selected."""
    return selection.to_bytes((selection.bit_length() + 7) // 8, "little")


def of(positions: Collection[int]) -> Selection:
    if not positions:
        return 0
    chosen = bytearray(max(positions) + 1)
    for position in positions:
        chosen[position] = 1
    return from_flags(chosen)


def between(start: int, stop: int) -> Selection:
    return from_flags(b"\1" * (stop - start)) << 8 * start if start < stop else 0


def positions(selection: Selection) -> list[int]:
    chosen = flags(selection)
    if selection.bit_count() * 8 > len(chosen):
        return list(compress(count(), chosen))
    position = -1
    return [position := chosen.index(1, position + 1) for _ in range(selection.bit_count())]


def before(selection: Selection, position: int) -> Selection:
    return selection & ((1 << 8 * position) - 1)


def lowest(selection: Selection) -> int:
    return (selection & -selection).bit_length() // 8


def first(selection: Selection, most: int) -> Selection:
    """Its first so many records."""
    if selection.bit_count() <= most:
        return selection
    chosen, end = flags(selection), lowest(selection)
    while most:
        most, end = most - chosen.count(1, end, end + most), end + most
    return before(selection, end)
