"""Flows, and references to them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from hinny.mule.compiler.compiler import Compiler, Flow
from hinny.mule.compiler.table import both
from hinny.mule.compiler.usage import Usage
from hinny.mule.elements import handlers
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Refusal
from hinny.mule.runtime.errors import failure
from hinny.mule.runtime.event import Event, Processor


@both.config("flow", "sub-flow")
def _flow(compiler: Compiler, node: Node, flow: Flow) -> None:
    node.need("name")
    node.ignore("processingStrategy")
    flow.is_started = node.choice("initialState", ("started", "stopped"), "started") == "started"
    own = handlers.taken_from(compiler, node)
    processors = with_source(compiler, flow, node.rest()) if node.tag == "flow" else node.rest()
    if function := compiler.replacement(node):
        # The flow keeps its source. Its handlers go with the processors that they were written for.
        node.ignore_all()
        flow.run = compiler.in_turn([(function, node)])
        return
    body = compiler.chain(processors)
    if node.tag == "flow":
        body = handlers.guarded(body, handlers.build(compiler, own or handlers.default(compiler)))
    elif own:
        raise own[0].unsupported()
    limit = node.number("maxConcurrency", 0)
    flow.run = _limited(body, limit) if limit else body


def with_source(compiler: Compiler, flow: Flow, nodes: list[Node]) -> list[Node]:
    """Compiles the first element if it is a source, and returns the others."""
    if not nodes or nodes[0].tag not in compiler.table.sources or nodes[0] in compiler.replacements.functions:
        return nodes
    try:
        with compiler.computing(compiler.before_any_event):
            flow.starter = compiler.build(nodes[0], compiler.table.sources[nodes[0].tag])
    except Refusal as refusal:
        flow.source_problems += refusal.problems
    return nodes[1:]


def _limited(body: Processor, limit: int) -> Processor:
    slots, inside = threading.Semaphore(limit), threading.local()

    def run(event: Event) -> None:
        if getattr(inside, "is_running", False):
            return body(event)
        with slots:
            inside.is_running = True
            try:
                return body(event)
            finally:
                inside.is_running = False

    return run


def referred_to(
    compiler: Compiler, node: Node, fits: Callable[[Node], bool], what: str
) -> Callable[[Event], Flow]:
    """The flow or job that the element names, which an expression may choose."""
    if "#[" not in (name := node.need("name")):
        flow = compiler.call(node, compiler.named(node, name, fits, what))
        compiler.usage.add(flow.usage or Usage.unknown())
        return lambda event: flow
    chosen = compiler.expressions.text(node, name)
    flows = {each.attributes.get("name"): compiler.flow(each) for each in compiler.elements if fits(each)}
    if what == "job":
        compiler.current.calls += [(node, flow) for flow in flows.values()]
    for flow in flows.values():
        compiler.usage.effects += flow.usage.jobs if flow.usage and not flow.starter else []
    compiler.usage.add(Usage.unknown())

    def choose(event: Event) -> Flow:
        if (flow := flows.get(name := chosen(event))) is None:
            raise failure("MULE:ROUTING", f"There is no {what} named {name}.")
        if flow.problems:
            raise failure("MULE:ROUTING", f"The {what} {name} cannot run, because of {flow.problems[0]}")
        return flow

    return choose


@both.processor("flow-ref", harmless=True)
def _flow_ref(compiler: Compiler, node: Node) -> Processor:
    chosen = referred_to(compiler, node, compiler.is_flow, "flow")
    return lambda event: chosen(event).run(event)
