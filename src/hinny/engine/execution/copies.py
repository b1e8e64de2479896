"""A step gets a copy of each value, and the engine keeps a copy of each result.

So a failure leaves the values whole that entered the step, and no two records ever share an object. The
functions here take `Values` that hold what `pickling.keep` gave.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import iadd
from types import CoroutineType
from typing import Any

from hinny import pickling
from hinny.model.errors import BadRecord, Misconfigured
from hinny.model.tables import ColumnTable, Table
from hinny.store.entries import Patch
from hinny.store.values import Values


class CannotStore(BadRecord):
    """A payload or a variable holds something that cannot be written to disk."""


def keep(value: Any, what: str = "The payload") -> Any:
    try:
        return pickling.keep(value)
    except Exception:
        refuse_a_coroutine(value)
        raise CannotStore(f"{what} cannot be stored: {pickling.why_unstorable(value)}") from None


def refuse_a_coroutine(result: Any) -> None:
    if type(result) is CoroutineType:
        result.close()
        raise Misconfigured("A plain function returned a coroutine. Make the step `async def`, and await it.")


def _are_dicts(payloads: Sequence[Any]) -> bool:
    return set(map(type, payloads)) == {dict}


def hand_out(kept: Values) -> Iterator[Any]:
    """A new copy of each payload, made when it is asked for."""
    if isinstance(kept.payloads, Table):
        return iter(kept.payloads)
    return map(dict.copy if _are_dicts(kept.payloads) else pickling.copy_of, kept.payloads)


def patch_of(step: int, kept: Values) -> tuple[Patch, Values]:
    """The patch with which these records enter the step, and what it holds."""
    payloads = kept.payloads
    if not isinstance(payloads, Table):
        payloads = as_table(payloads) or list(hand_out(kept))
    values = Values(kept.selection, payloads, {position: each.copy() for position, each in kept.vars.items()})
    data = values.encode()
    return Patch(step, values.selection, data), values.for_waiting(data)


def as_table(payloads: Sequence[Any]) -> Table | None:
    """If they are flat dicts with the same keys, in the same order."""
    if not _are_dicts(payloads):
        return None
    columns, count = list(payloads[0]), len(payloads)
    if set(map(type, columns)) != {str} or reduce(iadd, payloads, []) != columns * count:
        return None
    cells, packed = reduce(iadd, map(dict.values, payloads), list[Any]()), []
    for offset in range(len(columns)):
        if (column := pickling.packed(values := cells[offset :: len(columns)])) is None:
            return None
        packed.append(column if type(column) is str and column.count("\n") < count else values)
    return ColumnTable(tuple(columns), packed, count)
