"""Attributes and texts, in which #[...] stands for an expression of the application's language."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Protocol

from hinny.dataweave import CompileError, sole, type_name
from hinny.dataweave.syntax import nodes, parse
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_text, opened, shown
from hinny.mule.runtime.errors import EXPRESSION, failure
from hinny.mule.runtime.event import Event, Expression
from hinny.mule.runtime.records import single_valued

PAYLOAD: Expression = attrgetter("payload")


class Language(Protocol):
    def compile(self, node: Node, source: str, /) -> Expression:
        """Raises a `Refusal`. The expression gives a plain value or a document."""

    def end(self, text: str, start: int, /) -> int:
        """The index of the ] that closes the #[ at `start`."""


class Expressions:
    def __init__(self, language: Language) -> None:
        self.language = language

    def parts(self, node: Node, text: str) -> Iterator[str | Expression]:
        done = 0
        while (start := text.find("#[", done)) >= 0:
            if text[done:start].endswith("\\"):
                yield text[done : start - 1] + "#["
                done = start + 2
                continue
            end = self.language.end(text, start)
            yield text[done:start]
            source = text[start + 2 : end]
            yield self.language.compile(node, source if source.strip() else "null")
            done = end + 1
        yield text[done:]

    def value(self, node: Node, text: str) -> Expression:
        """A lone expression gives its value, and anything else gives text."""
        parts = list(self.parts(node, text))
        if len(parts) == 3 and not isinstance(parts[1], str) and not f"{parts[0]}{parts[2]}".strip():
            return parts[1]
        if all(isinstance(part, str) for part in parts):
            constant = "".join(map(str, parts))
            return lambda event: constant
        return lambda event: "".join(
            [part if isinstance(part, str) else as_text(part(event)) for part in parts]
        )

    def bare(self, node: Node, text: str) -> Expression:
        """For what can only be an expression, and so may come without its #[ ]."""
        return self.value(node, text) if text.lstrip().startswith("#[") else self.language.compile(node, text)

    def rows(self, node: Node, text: str | None) -> Expression:
        """The input of a bulk operation, by default the payload."""
        return self.bare(node, text) if text and unwrapped(text) != "payload" else PAYLOAD

    def plain(self, node: Node, text: str) -> Expression:
        expression = self.bare(node, text)
        return lambda event: opened(expression(event))

    def text(self, node: Node, text: str) -> Callable[[Event], str]:
        expression = self.value(node, text)

        def evaluate(event: Event) -> str:
            if opened(value := expression(event)) is None:
                raise failure(EXPRESSION, f"{_excerpt(text)} is null, but text is needed here.")
            return as_text(value)

        return evaluate

    def optional_text(self, node: Node, text: str | None) -> Callable[[Event], str | None]:
        expression = self.value(node, text or "")
        return lambda event: None if (value := expression(event)) in (None, "") else as_text(value)

    def shown(self, node: Node, text: str) -> Callable[[Event], str]:
        expression = self.value(node, text)
        return lambda event: shown(expression(event))

    def number(self, node: Node, name: str, default: int) -> Callable[[Event], int]:
        if "#[" not in (text := node.get(name, "")):
            constant = node.number(name, default, least=-1)
            return lambda event: constant
        expression = self.text(node, text)

        def evaluate(event: Event) -> int:
            try:
                return int(given := expression(event))
            except ValueError:
                raise failure(EXPRESSION, f"{name} must be a whole number, not {given!r}.") from None

        return evaluate

    def condition(self, node: Node, text: str) -> Callable[[Event], bool]:
        expression = self.bare(node, text)

        def evaluate(event: Event) -> bool:
            value = expression(event)
            if type(value) is bool:
                return value
            value = sole(opened(value))
            return bool(value) and not (isinstance(value, str) and value.strip().lower() == "false")

        return evaluate

    def fields(self, node: Node, text: str | None) -> Callable[[Event], Mapping[str, Any]]:
        """An object, such as parameters or headers. Nothing gives an empty one."""
        if not text:
            return lambda event: {}
        expression = self.plain(node, text)

        def evaluate(event: Event) -> Mapping[str, Any]:
            value = expression(event)
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            if value is not None and not isinstance(value, Mapping):
                raise failure(EXPRESSION, f"{_excerpt(text)} must be an Object, not {type_name(value)}.")
            return single_valued(value) or {}

        return evaluate

    def check_fields(self, node: Node, text: str | None, needed: Iterable[str], where: str) -> None:
        """Refuses an object that is seen to lack a field, since every call would fail."""
        given = _written_keys(unwrapped(text)) if text else []
        for name in needed if given is not None else ():
            if name.lower() not in map(str.lower, given or ()):
                raise node.refusal(
                    f"<{node.tag}> has the parameter {name}, but its {where} give it no value."
                )


def unwrapped(text: str) -> str:
    text = text.strip()
    return text[2:-1].strip() if text.startswith("#[") else text


def _written_keys(source: str) -> list[str] | None:
    """Those of a script that is an object with plain keys."""
    try:
        body = parse(source).body
    except (CompileError, RecursionError):
        return None
    if not isinstance(body, nodes.Object):
        return None
    names = [getattr(entry.key and entry.key.name, "value", None) for entry in body.entries]
    return None if None in names else list(map(str, names))


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 60 else f"{line[:57]}..."
