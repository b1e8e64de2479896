"""What the good records near a failed one look like, which tells the types that a mended one must have."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

from hinny.masking import fields as masking
from hinny.store import inert
from hinny.store.log import InstanceLog
from hinny.store.values import Load

_ENOUGH = 20
_FARTHEST = 20


def wrapped(value: Any) -> tuple[Callable[[Any], Any], Any] | None:
    """(make, contents) for an object that is stored as a call on one value, and so is shown as that value."""
    kind: Any = type(value)
    if kind.__reduce__ is object.__reduce__ or kind.__module__ in ("builtins", "datetime", "decimal"):
        return None
    make, arguments, *state = value.__reduce__()
    return (make, arguments[0]) if len(arguments) == 1 and not any(state) else None


def members(value: Any) -> dict[str, Any] | None:
    """The fields of a dict or an object, by the names under which they are shown."""
    if isinstance(value, Mapping):
        return {key if type(key) is str else str(inert.plain(key)): item for key, item in value.items()}
    if isinstance(value, inert.Foreign):
        return members(value.contents())
    if not is_dataclass(value) and (inner := wrapped(value)):
        return members(inner[1])
    # A named tuple is shown as a list.
    found = None if isinstance(value, tuple) else masking.members(value)
    return None if found is None else dict(found)


@dataclass
class Examples:
    inputs: list[Any] = field(default_factory=list)
    #: The values that are not None, by field.
    fields: dict[str, list[Any]] = field(default_factory=dict)
    #: The user's code changed the rows after they were read, so a row's own text does not give a record.
    reshaped: bool = False

    @classmethod
    def of(cls, inputs: list[Any]) -> Examples:
        found = cls(inputs)
        for each in inputs:
            for name, value in (members(each) or {}).items():
                found.fields.setdefault(name, []).extend([] if value is None else [value])
        return found

    @classmethod
    def near(cls, file: InstanceLog, number: int, load: Load) -> Examples:
        """From that block and its neighbours in the same file. If all have failed, any that were parsed."""
        good: list[Any] = []
        failed: list[Any] = []
        nearby = range(max(0, number - _FARTHEST), min(file.summary.blocks, number + _FARTHEST + 1))
        source = None
        for other in sorted(nearby, key=lambda other: abs(other - number)):
            block = file.block(other, load)
            chunk = block.chunk()
            source = chunk.file if other == number else source
            for index in range(block.size) if chunk.file == source else ():
                some = failed if index in block.failures else good
                if index not in chunk.errors and len(some) < 5 * _ENOUGH:
                    some.append(chunk.payload(index))
            if len(good) >= _ENOUGH or (not good and len(failed) >= 5 * _ENOUGH and other != number):
                break
        return replace(cls.of(good or failed), reshaped=file.summary.reshaped)
