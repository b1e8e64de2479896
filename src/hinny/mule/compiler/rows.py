"""How a script takes a record of CSV.

Mule makes each record a CSV of one row, and so an array of one object. A script that could not run on that
array, such as `payload.total as Number`, gets the object instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from hinny.dataweave.library import CORE
from hinny.dataweave.syntax import nodes as n

#: None if the script would run on either.
Shape = Literal["array", "object"] | None


def _takes_array(function: n.Node, position: int) -> bool:
    overloads = getattr(CORE.get(getattr(function, "name", "")), "overloads", None)
    return overloads is not None and any(
        kinds[position : position + 1] in (("Array",), ("Stream",), ("Any",)) for kinds, _ in overloads
    )


def _needs(parent: n.Node, child: n.Node, is_column: bool) -> Shape:
    match parent:
        case n.Select(how="[", operand=n.Constant(value=int())) if child is parent.left:
            return "array"
        case n.Select(how="[", operand=n.Infix(function=n.Name(name="to"))) if child is parent.left:
            return "object" if is_column else "array"
        case n.Infix(function=n.Name(name="++")):
            other = parent.right if child is parent.left else parent.left
            return "object" if isinstance(other, n.Constant | n.Template | n.Object) else None
        case n.Infix():
            position = int(child is parent.right)
            if not _takes_array(parent.function, position):
                return "object" if parent.function.name in CORE else None
            return None if position else "array"
        case n.Call(function=n.Name(name=name)) if name in CORE:
            return None if _takes_array(parent.function, parent.arguments.index(child)) else "object"
        case n.Cast(operator="as"):
            return "array" if parent.type.value == "Array" else "object"
        case n.Binary(operator="==" | "!=" | "~="):
            return None
        case n.Binary() | n.Unary() | n.Template() | n.Update():
            return "object"
    return None


def _uses(parent: n.Node, name: str) -> Iterator[Shape]:
    pending = [parent]
    while pending:
        parent = pending.pop()
        for child in n.children(parent):
            if name == "$" and isinstance(parent, n.Infix) and child is parent.right and _calls_back(parent):
                continue
            pending.append(child)
            value = child.choices[0] if isinstance(child, n.Default) else child
            is_column = isinstance(value, n.Select) and isinstance(getattr(value.operand, "value", 0), str)
            value = value.left if is_column else value  # type: ignore[attr-defined]
            if isinstance(value, n.Name) and value.name == name:
                yield _needs(parent, child, is_column)


def _calls_back(node: n.Infix) -> bool:
    return getattr(CORE.get(node.function.name), "takes_callback", False)


def _agreed(shapes: set[Shape]) -> Shape:
    return "array" if "array" in shapes else "object" if "object" in shapes else None


def of_payload(tree: n.Node) -> Shape:
    return _agreed(set(_uses(tree, "payload")))


def of_items(tree: n.Node) -> Shape:
    """For an aggregator's payload: how the callbacks that go through it take each record."""
    shapes: set[Shape] = set()
    for node in n.walk(tree):
        if isinstance(node, n.Infix) and getattr(node.left, "name", "") == "payload" and _calls_back(node):
            parameters = node.right.parameters if isinstance(node.right, n.Lambda) else []
            shapes.update(_uses(node.right, parameters[0].name if parameters else "$"))
    return _agreed(shapes)
