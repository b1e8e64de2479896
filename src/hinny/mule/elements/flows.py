"""Flows, and references to them."""

from __future__ import annotations

import threading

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
    body = compiler.chain(with_source(compiler, flow, node.rest()) if node.tag == "flow" else node.rest())
    if node.tag == "flow":
        body = handlers.guarded(body, handlers.build(compiler, own or handlers.default(compiler)))
    elif own:
        raise own[0].unsupported()
    limit = node.number("maxConcurrency", 0)
    flow.run = _limited(body, limit) if limit else body


def with_source(compiler: Compiler, flow: Flow, nodes: list[Node]) -> list[Node]:
    """Compiles the first element if it is a source, and returns the others."""
    if not nodes or nodes[0].tag not in compiler.table.sources:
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


@both.processor("flow-ref", harmless=True)
def _flow_ref(compiler: Compiler, node: Node) -> Processor:
    if "#[" not in (name := node.need("name")):
        flow = compiler.call(node, compiler.named(node, name, compiler.is_flow, "flow"))
        compiler.usage.add(flow.usage or Usage.unknown())
        return lambda event: flow.run(event)
    chosen = compiler.expressions.text(node, name)
    flows = {
        each.attributes.get("name"): compiler.flow(each)
        for each in compiler.elements
        if compiler.is_flow(each)
    }
    compiler.usage.add(Usage.unknown())

    def run(event: Event) -> None:
        if (flow := flows.get(name := chosen(event))) is None:
            raise failure("MULE:ROUTING", f"There is no flow named {name}.")
        if flow.problems:
            raise failure("MULE:ROUTING", f"The flow {name} cannot run, because of {flow.problems[0]}")
        flow.run(event)

    return run
