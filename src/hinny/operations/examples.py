"""What the good records near a failed one look like, which tells the types that a mended one must have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hinny.store import inert
from hinny.store.block import Load
from hinny.store.instance import InstanceFile

_ENOUGH = 20
_FARTHEST = 20


def members(value: Any) -> dict[str, Any] | None:
    """The fields of a dict or an object, by the names under which they are shown."""
    if isinstance(value, Mapping):
        return {key if type(key) is str else str(inert.plain(key)): item for key, item in value.items()}
    if isinstance(value, inert.Foreign):
        return members(value.contents())
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return getattr(value, "__dict__", None) or None


@dataclass
class Examples:
    inputs: list[Any] = field(default_factory=list)
    #: The values that are not None, by field.
    fields: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: list[Any]) -> Examples:
        found = cls(inputs)
        for each in inputs:
            for name, value in (members(each) or {}).items():
                found.fields.setdefault(name, []).extend([] if value is None else [value])
        return found

    @classmethod
    def near(cls, file: InstanceFile, number: int, load: Load) -> Examples:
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
        return cls.of(good or failed)
