"""The common part of MEL, Mule 3's expression language."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from hinny.dataweave.syntax.parser import closing_bracket
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.expressions import unwrapped
from hinny.mule.compiler.table import TABLES
from hinny.mule.compiler.usage import EVERY
from hinny.mule.mule3.mel import dates
from hinny.mule.mule3.mel.parser import MelSyntaxError, Parser, Return, Term, definitions
from hinny.mule.mule3.mel.scope import Scope
from hinny.mule.mule3.weave import Weave1
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Refusal, Unresolved
from hinny.mule.runtime.errors import EXPRESSION, failure
from hinny.mule.runtime.event import Event, Expression

_EVALUATOR = re.compile(r"\s*([a-z][\w-]*):(?!:)(.*)", re.S)
_OLDER_SPELLINGS = {"variable": "flowVars['{}']", "header": "message.inboundProperties['{}']"}
_OLDER_SPELLINGS |= {"map-payload": "payload['{}']"}
_MISTAKES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error)


def _function(name: str, pattern: str) -> Expression | None:
    functions: dict[str, Expression] = {
        "datestamp": lambda event: dates.format_time(dates.now(), pattern or "dd-MM-yy_HH-mm-ss.SSS"),
        "now": lambda event: dates.now(),
        "systime": lambda event: int(time.time() * 1000),
        "uuid": lambda event: str(uuid.uuid4()),
    }
    return functions.get(name.strip().lower())


class Mel:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self.weave = Weave1(compiler)
        self._constants: dict[str, Any] = {
            "app": {"name": compiler.layout.name},
            "mule": {"home": str(compiler.layout.root)},
        }
        self._scripts: dict[tuple[str, ...], Expression] = {}
        #: The functions that are not Java's. Each takes the event first.
        self._functions: dict[str, Callable[..., Any]] = {"dw": self._dw}
        self._read_globals()

    def _read_globals(self) -> None:
        """A function that cannot be read is left out, which refuses only what calls it."""
        for top in self._compiler.elements:
            for node in (each for each in top.descendants() if each.tag == "global-functions"):
                with suppress(Refusal, Unresolved):
                    text = self._compiler.text_of(node)
                    self._functions |= definitions(text, self._functions, self._constants)
        for name in self._functions.keys() - {"dw"}:
            self.weave.offer(name, self._functions[name])

    def _script(self, node: Node, *arguments: str) -> None:
        source, mime = (*arguments, "application/java")[:2]
        header = "" if source.lstrip().startswith("%") else f"%output {mime} --- "
        self._scripts[arguments] = self.weave.compile(node, header + source)

    def _dw(self, event: Event, *arguments: str) -> Any:
        return self._scripts[arguments](event)

    def end(self, text: str, start: int) -> int:
        if (end := closing_bracket(text, start)) is None:
            raise MelSyntaxError("A #[ is never closed.")
        return end

    def _parse(self, node: Node, source: str, *, assigned: bool = False) -> Term:
        if (older := _EVALUATOR.fullmatch(source)) and older[1] in _OLDER_SPELLINGS:
            source = _OLDER_SPELLINGS[older[1]].format(older[2].strip().rpartition(":")[2])
        elif older and older[1] == "groovy" and "$" not in older[2]:
            source = older[2]  # An expression that MEL can read means the same in both.
        elif older:
            raise node.refusal(f"The {older[1]}: evaluator is not supported.")
        try:
            parser = Parser(source, self._functions)
            term = parser.program()
        except MelSyntaxError as error:
            raise node.refusal(f"{error} In: {' '.join(source.split())[:120]}") from None
        except RecursionError:
            raise node.refusal("The expression is nested too deeply.") from None
        for arguments in parser.scripts:
            self._script(node, *arguments)
        usage, changes = self._compiler.usage, parser.changes or assigned
        if parser.names - {"payload"}:
            usage.reads.add(EVERY)
            usage.sets.update([EVERY] * changes)
        usage.sees_failures |= parser.sees_failures or bool(parser.names & {"record", "records"})
        usage.mutates |= changes
        return term

    def program(self, node: Node, source: str) -> Callable[[Event, Mapping[str, Any]], Any]:
        """It is given the event, and any names of its own."""
        get = self._parse(node, source).get

        def evaluate(event: Event, names: Mapping[str, Any]) -> Any:
            try:
                return get(Scope(event, {**self._constants, **names}))
            except Return as returned:
                return returned.value
            except _MISTAKES as error:
                raise _failed(source, error) from None

        return evaluate

    def compile(self, node: Node, source: str) -> Expression:
        if source.strip() in ("payload", "message.payload", "payload:"):
            return lambda event: event.payload
        if source.startswith("function:"):
            name, _, pattern = (
                source.removeprefix("function:").replace("datestamp-", "datestamp:").partition(":")
            )
            if function := _function(name, pattern):
                return function
        program = self.program(node, source)
        return lambda event: program(event, {})

    def target(self, node: Node, text: str) -> Callable[[Event, Any], None]:
        """For an expression that names where a value is to go."""
        source = unwrapped(text)
        if (put := self._parse(node, source, assigned=True).put) is None:
            raise node.refusal(f"Nothing can be assigned to {text}.")

        def assign(event: Event, value: Any) -> None:
            try:
                put(Scope(event, {}), value)
            except _MISTAKES as error:
                raise _failed(source, error) from None

        return assign


TABLES[3].language = Mel


def _failed(source: str, error: Exception) -> Exception:
    reason = "Division by zero." if isinstance(error, ZeroDivisionError) else str(error)
    return failure(
        EXPRESSION, f'Execution of the expression "{" ".join(source.split())[:120]}" failed: {reason}'
    )
