"""Types at run time, for `is`, `as`, `case is` and typed parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hinny.dataweave.errors import CoercionError
from hinny.dataweave.runtime.coercion import COERCIONS, refuse
from hinny.dataweave.runtime.operators import equal
from hinny.dataweave.runtime.values import KINDS, as_object, schema_of, type_name

_SAME_AS = {"CData": "String", "Iterator": "Array"}


class Type:
    name: str

    def admits(self, value: Any) -> bool:
        raise NotImplementedError

    def coerce(self, value: Any, schema: Mapping[str, Any] | None = None) -> Any:
        if not self.admits(value):
            raise refuse(value, self.name)
        return value


@dataclass
class Basic(Type):
    """As in Mule, the items of an array are not looked at."""

    name: str
    schema: Mapping[str, Any] = field(default_factory=dict)

    def admits(self, value: Any) -> bool:
        name = _SAME_AS.get(self.name, self.name)
        if name not in ("Any", type_name(value)) and (name != "Array" or KINDS[type(value)] != name):
            return False
        return not self.schema or all(equal(schema_of(value).get(k), v) for k, v in self.schema.items())

    def coerce(self, value: Any, schema: Mapping[str, Any] | None = None) -> Any:
        return COERCIONS[self.name](value, {**self.schema, **(schema or {})} or None)


@dataclass
class Literal(Type):
    name: str
    value: Any

    def admits(self, value: Any) -> bool:
        return equal(value, self.value)


@dataclass
class Union(Type):
    name: str
    members: list[Type]

    def admits(self, value: Any) -> bool:
        return any(member.admits(value) for member in self.members)

    def coerce(self, value: Any, schema: Mapping[str, Any] | None = None) -> Any:
        if self.admits(value):
            return value
        for member in self.members:
            try:
                return member.coerce(value, schema)
            except CoercionError:
                continue
        raise refuse(value, self.name)


@dataclass
class Intersection(Type):
    name: str
    members: list[Type]

    def admits(self, value: Any) -> bool:
        return all(member.admits(value) for member in self.members)


@dataclass
class Shape(Type):
    """An object type: each field's name, type and whether it may be left out."""

    name: str
    fields: list[tuple[str, Type, bool]]
    closed: bool = False

    def admits(self, value: Any) -> bool:
        if KINDS[type(value)] != "Object":
            return False
        value = as_object(value)
        if self.closed and not {name for name, _, _ in self.fields}.issuperset(value):
            return False
        return all(
            wanted.admits(value[name]) if name in value else optional
            for name, wanted, optional in self.fields
        )

    def coerce(self, value: Any, schema: Mapping[str, Any] | None = None) -> Any:
        return COERCIONS["Object"](value, schema) if schema else super().coerce(value)
