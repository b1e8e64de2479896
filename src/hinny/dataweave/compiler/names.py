"""What the names of a script mean: its own, those that it imports, the host's and the library's."""

from __future__ import annotations

import difflib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from hinny.dataweave import library
from hinny.dataweave.compiler.code import Code, Variable
from hinny.dataweave.errors import CompileError
from hinny.dataweave.runtime import types
from hinny.dataweave.runtime.coercion import COERCIONS
from hinny.dataweave.runtime.functions import ABSENT, not_ready
from hinny.dataweave.runtime.values import TypeName
from hinny.dataweave.syntax import nodes as n

Scope = ChainMap[str, Any]
_ANY = types.Basic("Any")
_OTHER_TYPES = {"Dictionary": "Object", "Enum": "String", "NaN": "Null", "Pair": "Object"}
_OTHER_TYPES |= {"Comparable": "Any", "SimpleType": "Any", "StringCoerceable": "Any", "TryResult": "Object"}


class Surroundings(Protocol):
    functions: Mapping[str, Any]
    core: Mapping[str, Any]
    version: int

    def module(self, name: str) -> Mapping[str, Any] | None: ...


@dataclass(eq=False)
class Alias:
    """A type that a script declares."""

    definition: n.TypeNode
    generics: list[str]
    scope: Scope
    resolving: bool = False


class Names:
    def __init__(self, source: str, name: str, around: Surroundings, allowed: Sequence[str] | None) -> None:
        self.source, self.name, self.around, self.allowed = source, name, around, allowed
        self.code = Code()
        self.scope: Scope = ChainMap()
        self.inputs: dict[str, Variable] = {}

    def error(self, node: n.Node, reason: str) -> CompileError:
        return CompileError(reason, self.source, node.at, self.name)

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        self.scope = self.scope.new_child()
        yield
        self.scope = self.scope.parents

    def bind(self, name: str, code: str = "") -> Variable:
        variable = self.scope[name] = Variable(code or self.code.name(), self.code.depth)
        return variable

    def take_in(self, node: n.Import) -> None:
        module = self._module(node, node.module)
        if not node.names:
            self.scope[node.alias + "::"] = module
        for name, alias in node.names:
            if name == "*":
                # Of two modules that have the same name, the first one imported keeps it.
                self.scope.maps[0] = {**module, **self.scope.maps[0]}
            else:
                self.scope[alias] = self._member(node, module, node.module, name)

    def _module(self, node: n.Node, name: str) -> Mapping[str, Any]:
        module = self.scope.get(name + "::") or self.around.module(name)
        if module is None:
            if name.startswith("dw::"):
                raise self.error(node, f"The module {name} is not supported.")
            raise self.error(
                node, f"There is no module {name}: {name.replace('::', '/')}.dwl is not on the path."
            )
        return module

    def _member(self, node: n.Node, module: Mapping[str, Any], module_name: str, name: str) -> Any:
        if name not in module:
            raise self.error(
                node, f"{module_name} has no `{name}`, or it is not supported.{_hint(name, module)}"
            )
        return module[name]

    def meaning(self, node: n.Name, *, called: bool = False) -> Any:
        """A `Variable`, an `Alias`, or a value that is known now."""
        module, _, name = node.name.rpartition("::")
        if module:
            return self._member(node, self._module(node, module), module, name)
        for names in (*self.scope.maps, self.around.functions, self.around.core):
            found = names.get(name, ABSENT)
            # The definition of a variable does not see that variable, nor later ones.
            unborn = isinstance(found, Variable) and not found.ready and found.depth == self.code.depth
            if found is not ABSENT and not unborn:
                return found
        if name in COERCIONS:
            return TypeName(name)
        if name[0] == "$":
            advice = "It belongs on the right of a function such as `map`. In text, write \\$."
            raise self.error(node, f"`{name}` means nothing here. {advice}")
        if called or (name not in self.allowed if self.allowed is not None else name in self.scope):
            known = [*self.scope, *self.around.functions, *self.around.core, *(self.allowed or ())]
            advice = library.advice(name) if self.around.version == 2 else ""
            raise self.error(node, f"Unable to resolve `{name}`.{advice or _hint(name, known)}")
        return self.inputs.setdefault(name, Variable(self.code.name(), 0))

    def use(self, node: n.Name, meaning: Any) -> str:
        if isinstance(meaning, Alias | types.Type):
            return self.code.constant(TypeName(node.name))
        if not isinstance(meaning, Variable):
            return self.code.constant(meaning)
        meaning.uses += 1 if meaning.depth == self.code.depth else 2
        if not meaning.ready:
            failure = self.code.calling(not_ready, self.code.constant(node.name))
            self.code.line(f"if {meaning.code} is {self.code.constant(ABSENT)}: raise {failure}")
        return meaning.code

    def resolve_type(self, node: n.TypeNode, scope: Scope | None = None) -> types.Type:
        scope = self.scope if scope is None else scope
        found = self._bare_type(node, scope)
        if node.schema is None or not isinstance(found, types.Basic):
            return found
        schema = fixed_object(node.schema)
        if schema is None:
            raise self.error(node, "Here, the properties of a type must be literal values.")
        return replace(found, schema={**found.schema, **schema})

    def _bare_type(self, node: n.TypeNode, scope: Scope) -> types.Type:
        if node.form == "name":
            return self._named_type(node, scope)
        if node.form == "literal":
            return types.Literal(repr(node.value), node.value)
        if node.form in ("object", "closed"):
            named = [part for part in node.parts if part.value is not None]
            fields = [(f.value, self.resolve_type(f.parts[0], scope), f.form == "optional") for f in named]
            return types.Shape("Object", fields, node.form == "closed" and len(named) == len(node.parts))
        parts = [self.resolve_type(part, scope) for part in node.parts]
        if node.form == ".":
            for name, found, _ in getattr(parts[0], "fields", ()):
                if name == node.value:
                    return found  # type: ignore[no-any-return]
            raise self.error(node, f"This type has no field `{node.value}`.")
        joined = f" {node.form} ".join(part.name for part in parts)[:200]
        return (types.Union if node.form == "|" else types.Intersection)(joined, parts)

    def _named_type(self, node: n.TypeNode, scope: Scope) -> types.Type:
        name = node.value
        found = self.meaning(n.Name(node.at, name)) if "::" in name else scope.get(name)
        if isinstance(found, types.Type):
            return found
        if not isinstance(found, Alias):
            if (name := _OTHER_TYPES.get(name, name)) not in COERCIONS:
                raise self.error(node, f"There is no type `{name}`.{_hint(name, COERCIONS)}")
            return types.Basic(name)
        if found.resolving:
            return _ANY
        given = [self.resolve_type(part, scope) for part in node.parts] + [_ANY] * len(found.generics)
        found.resolving = True
        inside = found.scope.new_child(dict(zip(found.generics, given, strict=False)))
        resolved = self.resolve_type(found.definition, inside)
        found.resolving = False
        if not found.generics:
            found.scope[name] = resolved
        return resolved


def fixed_object(node: n.Object) -> dict[str, Any] | None:
    """The object, if all its keys and values are literals."""
    found = {}
    for entry in node.entries:
        name = entry.key and entry.key.name
        if entry.condition or not (isinstance(name, n.Constant) and isinstance(entry.value, n.Constant)):
            return None
        found[name.value] = entry.value.value
    return found


def _hint(name: str, known: Any) -> str:
    close = difflib.get_close_matches(name, list(known), 1, 0.75)
    return f" Did you mean `{close[0]}`?" if close else ""
