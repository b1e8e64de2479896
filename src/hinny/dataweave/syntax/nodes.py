"""The tree of a script. `at` is the offset in the source that an error points to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Node:
    at: int


@dataclass(eq=False)
class Constant(Node):
    value: Any


@dataclass(eq=False)
class Name(Node):
    """Also `$`, `$$` and `Module::name`."""

    name: str


@dataclass(eq=False)
class Template(Node):
    """Text with interpolations. Texts and expressions take turns, with a text at each end."""

    parts: list[Node]


@dataclass(eq=False)
class Array(Node):
    #: Each item, and the condition under which it is there.
    items: list[tuple[Node, Node | None]]


@dataclass(eq=False)
class Key(Node):
    name: Node
    namespace: Node | None = None
    attributes: Node | None = None


@dataclass(eq=False)
class Entry(Node):
    """Without a key, the value is spread."""

    key: Key | None
    value: Node
    condition: Node | None = None


@dataclass(eq=False)
class Object(Node):
    entries: list[Entry]


@dataclass(eq=False)
class Chained(Node):
    """What starts by working out its left side. Chains of these can be of any length."""

    left: Node


@dataclass(eq=False)
class Unary(Chained):
    operator: str


@dataclass(eq=False)
class Binary(Chained):
    operator: str
    right: Node


@dataclass(eq=False)
class Infix(Chained):
    function: Name
    right: Node


@dataclass(eq=False)
class Select(Chained):
    """`how` is the selector's sign, such as `.*` or `[?`. `ending` is `?`, `!` or nothing."""

    how: str
    operand: Node | None
    ending: str = ""


@dataclass(eq=False)
class Cast(Chained):
    """`as` or `is`."""

    operator: str
    type: TypeNode


@dataclass(eq=False)
class Case(Node):
    """`how` is `equal`, `is`, `matches`, `if`, `else`, or for a pattern `empty` or `split`."""

    how: str
    names: list[str]
    test: Node | None
    body: Node


@dataclass(eq=False)
class Match(Chained):
    cases: list[Case]


@dataclass(eq=False)
class Change(Node):
    names: list[str]
    path: list[tuple[str, Node]]
    creates: bool
    guard: Node | None
    body: Node


@dataclass(eq=False)
class Update(Chained):
    changes: list[Change]


@dataclass(eq=False)
class Default(Node):
    choices: list[Node]


@dataclass(eq=False)
class If(Node):
    branches: list[tuple[Node, Node]]
    otherwise: Node


@dataclass(eq=False)
class Call(Node):
    function: Node
    arguments: list[Node]


@dataclass(eq=False)
class Parameter(Node):
    name: str
    type: TypeNode | None = None
    default: Node | None = None


@dataclass(eq=False)
class Lambda(Node):
    parameters: list[Parameter]
    body: Node
    generics: list[str] = field(default_factory=list)


@dataclass(eq=False)
class TypeNode(Node):
    """`form` is `name`, `literal`, `|`, `&`, `.`, `object`, `closed` or `field`, `optional`."""

    form: str
    value: Any = None
    parts: list[TypeNode] = field(default_factory=list)
    schema: Object | None = None


@dataclass(eq=False)
class Declaration(Node):
    """`word` is `var`, `fun`, `ns` or `type`."""

    word: str
    name: str
    value: Node
    generics: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Import(Node):
    module: str
    #: Each name and its alias; `*` for all. Empty when the module itself is imported, as `alias`.
    names: list[tuple[str, str]]
    alias: str = ""


@dataclass(eq=False)
class Directive(Node):
    """An `input` or `output` line. `format` is what follows `with`, or else the MIME type."""

    mime: str
    format: str
    properties: Object


@dataclass(eq=False)
class Block(Node):
    """A script, a module (which has no body) or a `do`."""

    declarations: list[Declaration] = field(default_factory=list)
    body: Node | None = None
    imports: list[Import] = field(default_factory=list)
    inputs: dict[str, Directive | None] = field(default_factory=dict)
    output: Directive | None = None
    version: int = 2


def children(parent: Node) -> Iterator[Node]:
    pending: list[Any] = list(vars(parent).values())
    while pending:
        found = pending.pop()
        if isinstance(found, Node):
            yield found
        elif isinstance(found, list | tuple):
            pending += found


def walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (found := pending.pop())
        pending += children(found)
