"""Compiles an application's flows, and whatever they refer to."""

from __future__ import annotations

import difflib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from hinny.model.errors import HinnyError, Skip, StoreError
from hinny.model.step import Plan
from hinny.mule.compiler import replacements
from hinny.mule.compiler.expressions import Expressions
from hinny.mule.compiler.table import ERROR_TYPES, TABLES
from hinny.mule.compiler.usage import EVERY, Usage
from hinny.mule.reading.markup import Node, computing
from hinny.mule.reading.problems import Problem, Refusal, Unresolved
from hinny.mule.reading.property_files import read_text
from hinny.mule.reading.sources import Sources
from hinny.mule.running.starter import Starter
from hinny.mule.runtime.errors import EXPRESSION, MuleError, failure, qualified, typed
from hinny.mule.runtime.event import Event, Expression, Processor
from hinny.mule.runtime.keys import Keys
from hinny.mule.runtime.paths import PathMap

T = TypeVar("T")
#: An element, and the name and the text of an attribute of it that is an expression.
_Attribute = tuple[Node, str, str]
_MOST_VARIANTS = 64
_OUT_OF_REACH = {
    "scripting": "Scripts in Groovy and the like are not supported.",
    "java": "Calls into Java are not supported.",
    **dict.fromkeys(("apikit", "mule-apikit"), "APIkit is not supported."),
    "wsc": "SOAP is not supported.",
    "anypoint-mq": "Anypoint MQ is not supported.",
}


def _nothing(event: Event) -> None:
    pass


@dataclass(eq=False)
class Flow:
    """A flow, a sub-flow, or a job of Mule 3."""

    name: str
    node: Node
    run: Processor = _nothing
    starter: Starter | None = None
    #: None while it is being compiled.
    usage: Usage | None = None
    problems: list[Problem] = field(default_factory=list)
    #: These keep it from being started, but not from being called.
    source_problems: list[Problem] = field(default_factory=list)
    calls: list[tuple[Node, Flow]] = field(default_factory=list)
    is_started: bool = True


class Compiler:
    def __init__(self, sources: Sources, paths: PathMap, *, public: bool) -> None:
        self.version, self.layout, self.properties = sources.version, sources.layout, sources.properties
        self.paths, self.public = paths, public
        self.table = TABLES[self.version]
        self.elements = sources.elements
        self.keys = Keys(self.layout.name)
        self.expressions: Expressions = Expressions(self.table.language(self))
        self.replacements = replacements.Replacements(
            self.elements, self.properties.given.get(replacements.PROPERTY)
        )
        #: The elements that cannot run, for each of which a Python function could stand in.
        self.refused: dict[Node, None] = {}
        self.flows: dict[Node, Flow] = {}
        #: Each job's plan, and the flow that holds it.
        self.jobs: dict[str, tuple[Plan, Flow]] = {}
        #: What the modules of elements share within one application.
        self.shared: dict[object, Any] = {}
        #: For an expression or a processor that needs only the payload, the same without an event, and what
        #: gives it a payload that is more than a plain object.
        self.of_payload: dict[Callable[[Event], Any], tuple[Callable[[Any], Any], Expression]] = {}
        #: What `hinny check --connect` tries, by its configuration's name or its server.
        self.probes: dict[str, Callable[[], str]] = {}
        #: For a processor that only writes its payload's rows, what writes those of several groups at once.
        self.together: dict[Processor, Callable[..., bool]] = {}
        self.usage = Usage()
        #: The flow that is being compiled.
        self.current = Flow("", Node("", "", 0, self.properties))
        self._configs: dict[Node, Any] = {}
        self._asked: list[_Attribute] = []
        self._rebuilding = threading.RLock()
        self._named: dict[str, list[Node]] = {}
        for node in self.elements:
            with suppress(Refusal):
                self._named.setdefault(node.get("name", ""), []).append(node)

    # Finding what is referred to

    def is_flow(self, node: Node) -> bool:
        return node.tag in ("flow", "sub-flow", "batch:job")

    def named(self, user: Node, name: str, fits: Callable[[Node], bool], what: str) -> Node:
        """Of two with one name, the one in the user's own file is meant."""
        found = [node for node in self._named.get(name, ()) if fits(node)]
        found = [node for node in found if node.file == user.file] or found
        if len(found) > 1 and len(set(map(_written, found))) > 1:
            raise user.refusal(f"The name {name} is given twice: in {found[0].place} and {found[1].place}.")
        if found:
            return found[0]
        if others := self._named.get(name):
            raise user.refusal(
                f"{name}, in {others[0].place}, is a <{others[0].tag}>, which cannot be used here."
            )
        names = [key for key, nodes in self._named.items() if any(map(fits, nodes))]
        close = difflib.get_close_matches(name, names, 1)
        raise user.refusal(
            f"There is no {what} named {name}." + (f" Did you mean {close[0]}?" if close else "")
        )

    def config(self, user: Node, *tags: str, attribute: str = "config-ref") -> Any:
        """What the builder of the top-level element made of it."""
        node = self.named(user, user.need(attribute), lambda node: node.tag in tags, f"<{tags[0]}>")
        if node in self._configs:
            if isinstance(built := self._configs[node], Refusal):
                raise built
            return built
        node.ignore("name")
        asked = len(self._asked)
        try:
            built = self.build(node, self.table.configs[node.tag])
        except Refusal as refusal:
            if len(self._asked) == asked:
                self._configs[node] = refusal
            raise
        # One with expressions is built anew, with each operation that is built for their values.
        if len(self._asked) == asked:
            self._configs[node] = built
        return built

    def text_of(self, node: Node) -> str:
        """The element's own, or that of the resource that its `file` names."""
        return read_text(self.layout.find(file)) if (file := node.fixed("file")) else node.text()

    def flow(self, node: Node) -> Flow:
        if node not in self.flows:
            flow = self.flows[node] = Flow(node.attributes.get("name", ""), node)
            outer, self.current = self.current, flow
            with self.measuring(inherited=False) as usage, self.computing(None):
                self.attempt(node, self.table.configs[node.tag], flow)
            flow.usage, self.current = usage, outer
        return self.flows[node]

    def call(self, user: Node, node: Node) -> Flow:
        """The flow, which the one being compiled needs in order to run."""
        flow = self.flow(node)
        self.current.calls.append((user, flow))
        return flow

    # Building

    @contextmanager
    def measuring(self, *, inherited: bool = True) -> Iterator[Usage]:
        outer = self.usage
        self.usage = inner = Usage()
        try:
            yield inner
        finally:
            self.usage = outer
            if inherited:
                outer.add(inner)

    def build(self, node: Node, builder: Callable[..., T], *arguments: Any) -> T:
        """Refuses the element if anything of it was left unread."""
        node.stands_alone = True
        try:
            built = builder(self, node, *arguments)
        except (HinnyError, Unresolved) as error:
            raise node.refusal(str(error)) from None
        if unread := list(node.unread()):
            raise Refusal(*unread)
        return built

    def attempt(self, node: Node, builder: Callable[..., T], *arguments: Any) -> T | None:
        """Notes a refusal and goes on, so that one check finds all of a flow's problems."""
        try:
            return self.build(node, builder, *arguments)
        except Refusal as refusal:
            self.current.problems += refusal.problems
            return None

    @contextmanager
    def computing(self, value: Callable[[_Attribute], str | None] | None) -> Iterator[list[_Attribute]]:
        """Within it, `value` answers for attributes that are expressions. Gives those that were asked for."""
        outer, asked = self._asked, list[_Attribute]()

        def compute(*attribute: Any) -> str | None:
            assert value
            asked.append(attribute)
            return value(attribute)

        token, self._asked = computing.set(compute if value else None), asked
        try:
            yield asked
        finally:
            computing.reset(token)
            self._asked = outer

    def before_any_event(self, attribute: _Attribute) -> str:
        """A source is set up once, so its expressions see no message."""
        node, _, text = attribute
        return self.expressions.optional_text(node, text)(Event()) or ""

    def operation(self, node: Node, builder: Callable[[Compiler, Node], Processor]) -> Processor:
        """If it or its configuration has expressions as attributes, it is built for each set of values."""
        with self.computing(lambda attribute: None) as asked:
            run = builder(self, node)
        if not asked:
            return run
        values = {each: self.expressions.optional_text(each[0], each[2]) for each in asked}
        # No transaction can hold a database that is chosen by the event.
        self.usage.databases += [object()] * any(
            each.namespace == "db" for each, _, _ in asked if each is not node
        )

        @lru_cache(_MOST_VARIANTS)
        def variant(*given: str) -> Processor:
            known = dict(zip(values, given, strict=True))
            with self._rebuilding, self.measuring(inherited=False), self.computing(known.get):
                try:
                    return builder(self, node)
                except (Refusal, Unresolved) as error:
                    reason = error.problems[0].message if isinstance(error, Refusal) else str(error)
                    raise failure(EXPRESSION, reason) from None

        return lambda event: variant(*[value(event) or "" for value in values.values()])(event)

    def replacement(self, node: Node) -> Processor | None:
        """The Python function that stands in for the flow or the element."""
        if (function := self.replacements.take(node)) is None:
            return None
        self.usage.add(Usage({EVERY}, {EVERY}, sees_rows=True, effects=[""]))
        return replacements.processor(function)

    def condition(self, node: Node, text: str) -> Callable[[Event], bool]:
        """That of a step or of a `when`, or the Python function that stands in for it."""
        if function := self.replacements.take(node):
            self.usage.add(Usage({EVERY}, sees_rows=True))
            return replacements.condition(function)
        try:
            return self.expressions.condition(node, text)
        except Refusal:
            self.refused[node] = None
            raise

    def _processor(self, node: Node) -> Processor:
        problems, refused = len(self.current.problems), len(self.refused)
        run = self.attempt(node, _processor)
        # A missing value is mended with -D, and an inner element's problem by replacing that one.
        own = [each for each in self.current.problems[problems:] if "-D " not in each.message]
        if own and (run is None or len(self.refused) == refused):
            self.refused[node] = None
        return run or _nothing

    def chain(self, nodes: Iterable[Node]) -> Processor:
        return self.in_turn([(self._processor(node), node) for node in nodes])

    def in_turn(self, parts: list[tuple[Processor, Node]]) -> Processor:
        """Any error leaves it typed, and with its place."""
        mappings = {node: self.shared.get(("error mappings", node), ()) for _, node in parts}

        def run(event: Event) -> None:
            for processor, node in parts:
                try:
                    processor(event)
                except (StoreError, Skip):
                    raise
                except Exception as error:
                    raise located(error, node, mappings[node]) from None

        if len(parts) == 1 and parts[0][0] in self.of_payload and not any(mappings.values()):
            self.of_payload[run] = self.of_payload[parts[0][0]]
        if len(parts) == 1 and parts[0][0] in self.together:
            self.together[run] = self.together[parts[0][0]]
        return run


def unless_filtered(body: Processor) -> Processor:
    """A filter of Mule 3 ends the work on its event. In a step, the engine counts the record as filtered."""

    def run(event: Event) -> None:
        with suppress(Skip):
            body(event)

    return run


def located(error: Exception, node: Node, mappings: Iterable[tuple[str, str]] = ()) -> MuleError:
    found = typed(error, *ERROR_TYPES.get(node.namespace, ("MULE", None)))
    if not found.place:
        if target := next((target for source, target in mappings if found.matches(source)), None):
            mapped = failure(target, found.description, found.fault)
            mapped.message, found = found.message, mapped
        found.place = node.place
    return found


def _written(node: Node) -> str:
    return repr([(each.tag, each.attributes, each.raw_text.strip()) for each in (node, *node.descendants())])


def unsupported(node: Node) -> Refusal:
    if reason := _OUT_OF_REACH.get(node.namespace):
        return node.refusal(f"<{node.tag}>: {reason}")
    return node.refusal(f"The element <{node.tag}> is not supported.")


def _processor(compiler: Compiler, node: Node) -> Processor:
    table = compiler.table
    if (run := compiler.replacement(node)) is None and node.tag not in table.processors:
        raise node.unsupported() if node.tag in table.sources else unsupported(node)
    compiler.shared["error mappings", node] = [
        (each.get("sourceType", "ANY"), qualified(each.need("targetType")))
        for each in node.all("error-mapping")
    ]
    if run:
        node.ignore_all()
    elif node.namespace in ("", "batch"):
        with compiler.computing(None):
            run = table.processors[node.tag](compiler, node)
    else:
        run = compiler.operation(node, table.processors[node.tag])
    if node.tag not in table.harmless:
        compiler.usage.effects.append("")
    return _into_target(compiler, node, run) if compiler.version == 4 else run


def _into_target(compiler: Compiler, node: Node, run: Processor) -> Processor:
    if not (target := node.get("target")):
        node.ignore("targetValue")
        return run
    value = compiler.expressions.value(node, node.get("targetValue") or "#[payload]")
    compiler.usage.sets.add(target)

    def run_for_target(event: Event) -> None:
        inner = event.fork()
        run(inner)
        event.set_variable(target, value(inner))

    return run_for_target
