"""Error handlers, and Mule 3's exception strategies."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hinny.model.errors import OutcomeUnknown
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import both
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.errors import MuleError
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.visit import log

_CONTINUING = ("on-error-continue", "catch-exception-strategy")
_SINGLE = (*_CONTINUING, "on-error-propagate", "rollback-exception-strategy", "default-exception-strategy")
_GROUPS = ("error-handler", "choice-exception-strategy")
_STRATEGIES = [f"{kind}exception-strategy" for kind in ("", "catch-", "rollback-", "default-", "choice-")]
_TYPE = re.compile(r"([\w*-]+:)?[\w*-]+")
_THREADS = ("", "dispatcher-", "receiver-", "service-")
_DEFAULTS = ("defaultErrorHandler-ref", "defaultExceptionStrategy-ref")


@dataclass(frozen=True)
class Handler:
    node: Node
    types: list[str]
    when: Callable[[Event], bool] | None
    run: Processor
    continues: bool
    logs: bool
    #: It does more than log, so it must not run again at each attempt of a step that waits out an outage.
    has_effects: bool

    def takes(self, event: Event, error: MuleError) -> bool:
        if not any(map(error.matches, self.types)):
            return False
        trial = event.fork()
        trial.error = error
        try:
            return self.when is None or self.when(trial)
        except Exception as another:
            raise located(another, self.node) from None

    def handle(self, event: Event, error: MuleError) -> None:
        if self.logs:
            log.error("%s %s", error.type, error)
        outer, event.error = event.error, error
        try:
            self.run(event)
        finally:
            event.error = outer
        if not self.continues:
            if self.has_effects and not isinstance(error.fault, OutcomeUnknown):
                error.fault = None
            raise error


@both.config("configuration")
def _configuration(compiler: Compiler, node: Node) -> None:
    """Read by `default`."""


def default(compiler: Compiler) -> list[Node]:
    """The handler of the flows that have none."""
    for node in (each for each in compiler.elements if each.tag == "configuration"):
        node.ignore("defaultResponseTimeout", "defaultTransactionTimeout", "shutdownTimeout")
        node.ignore("defaultObjectSerializer-ref", "defaultProcessingStrategy", "useExtendedTransformations")
        node.ignore("inheritIterableRepeatability", "maxQueueTransactionFilesSize")
        # MEL reads its global functions itself. The others tune threads and the spelling of URLs.
        node.drop(
            "expression-language", "http:config", *(f"default-{each}threading-profile" for each in _THREADS)
        )
        name = node.get(_DEFAULTS[0]) or node.get(_DEFAULTS[1])
        compiler.build(node, _configuration)
        if name:
            return [_named(compiler, node, name)]
    return []


def _named(compiler: Compiler, user: Node, name: str) -> Node:
    return compiler.named(user, name, lambda node: node.tag in (*_SINGLE, *_GROUPS), "error handler")


def taken_from(compiler: Compiler, owner: Node) -> list[Node]:
    return owner.all(*(_STRATEGIES if compiler.version == 3 else ["error-handler"]))


def build(compiler: Compiler, nodes: Sequence[Node]) -> list[Handler]:
    with compiler.measuring(inherited=False) as usage:
        found = [handler for node in nodes for handler in compiler.attempt(node, _handlers) or ()]
    # What a handler does comes only after an error, so it is no part of the flow's usual course.
    usage.effects = [] if not usage.jobs else [*usage.jobs, ""]
    compiler.usage.add(usage)
    return found


def _handlers(compiler: Compiler, node: Node) -> list[Handler]:
    node.ignore("name", "enableNotifications")
    if name := node.get("ref"):
        if compiler.shared.get(("inside", node)):
            raise node.refusal(f"The error handler {name} refers to itself.")
        compiler.shared["inside", node] = True
        try:
            return build(compiler, [_named(compiler, node, name)])
        finally:
            compiler.shared["inside", node] = False
    if node.tag in _GROUPS:
        return build(compiler, node.rest())
    if node.tag not in _SINGLE:
        raise node.unsupported()
    types = [each.strip() for each in (node.get("type") or "ANY").split(",") if each.strip()]
    if wrong := [each for each in types if not _TYPE.fullmatch(each)]:
        raise node.refusal(f"{wrong[0]} is not an error type, which is written like DB:CONNECTIVITY.")
    when = node.child_text("when")
    condition = compiler.expressions.condition(node, when) if when else None
    with compiler.measuring() as usage:
        run = compiler.chain(node.rest())
    continues = node.tag in _CONTINUING
    return [
        Handler(node, types, condition, run, continues, node.flag("logException", True), bool(usage.effects))
    ]


def choose(handlers: Sequence[Handler], event: Event, error: MuleError) -> Handler | None:
    return next((handler for handler in handlers if handler.takes(event, error)), None)


def guarded(body: Processor, handlers: Sequence[Handler]) -> Processor:
    def run(event: Event) -> None:
        members = event.members
        if members:
            event.members = members.guarded()
        try:
            body(event)
        except MuleError as error:
            event.members = members
            if (handler := choose(handlers, event, error)) is None:
                raise
            handler.handle(event, error)
        event.members = members

    return run if handlers else body
