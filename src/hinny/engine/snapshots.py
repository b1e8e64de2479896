"""Copies of records' values, safe from whatever a later step changes in place."""

from __future__ import annotations

import gc
from collections.abc import Collection, Sequence
from typing import Any

from hinny.model.errors import BadRecord
from hinny.store import values
from hinny.store.block import Patch, Values


class CannotStore(BadRecord):
    """A payload or a variable holds something that cannot be written to disk."""


def _copy_if_flat(items: Collection[Any]) -> list[Any] | None:
    """Much faster than encoding, for the usual block of flat dicts."""
    types = set(map(type, items))
    if types == {dict}:
        # The quickest way to all their values.
        if values.IMMUTABLE.issuperset(map(type, gc.get_referents(*items))):
            return list(map(dict.copy, items))
    elif types <= values.IMMUTABLE:
        return list(items)
    return None


class Snapshot:
    """The values with which some records enter `step`. Those that cannot be stored are left out."""

    def __init__(self, step: int, indices: Sequence[int], live: Values, *, encode: bool) -> None:
        self.step = step
        self.indices = indices
        self.unstorable: dict[int, CannotStore] = {}
        self._flat: tuple[list[Any], dict[int, Any]] | None = None
        self._encoded = b""
        payloads, variables = _choose(indices, live)
        if not encode and (copies := _copy_if_flat(payloads)) is not None:
            vars_copies = _copy_if_flat(variables.values()) if variables else []
            if vars_copies is not None:
                self._flat = copies, dict(zip(variables, vars_copies, strict=True))
                return
        try:
            self._encoded = values.dump((payloads, variables))
        except Exception:
            for index, payload in zip(indices, payloads, strict=True):
                for what, value in (("The payload", payload), ("A variable", variables.get(index))):
                    if why := values.why_unstorable(value):
                        self.unstorable[index] = CannotStore(f"{what} cannot be stored: {why}")
            self.indices = [index for index in indices if index not in self.unstorable]
            self._encoded = values.dump(_choose(self.indices, live))

    def _contents(self) -> Values:
        payloads, variables = self._flat or values.load(self._encoded)
        return dict(zip(self.indices, payloads, strict=True)), variables

    def patch(self, indices: Sequence[int] | None = None) -> Patch:
        """For all its records, or for some of them."""
        if indices is None or len(indices) == len(self.indices):
            return self.step, self.indices, self._encoded or values.dump(self._flat)
        return self.step, indices, values.dump(_choose(indices, self._contents()))

    def restore(self, indices: Sequence[int], live: Values) -> None:
        payloads, variables = self._contents()
        copy = values.copy if self._flat else lambda value: value
        for index in indices:
            live[0][index] = copy(payloads[index])
            live[1].pop(index, None)
            if index in variables:
                live[1][index] = copy(variables[index])


def _choose(indices: Sequence[int], live: Values) -> tuple[list[Any], dict[int, Any]]:
    payloads, variables = live
    chosen_vars = {index: variables[index] for index in indices if index in variables} if variables else {}
    return list(map(payloads.__getitem__, indices)), chosen_vars
