"""Mule 3's top-level job, which is a flow that ends by starting an instance."""

from __future__ import annotations

from hinny.mule.compiler.compiler import Compiler, Flow, located
from hinny.mule.compiler.table import mule3
from hinny.mule.elements import batch, flows
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.event import Event, Processor

_THREADS = 16


@mule3.config("batch:job")
def _job(compiler: Compiler, node: Node, flow: Flow) -> None:
    phase, threads = node.child("input"), node.child("threading-profile")
    prepare = compiler.chain(flows.with_source(compiler, flow, phase.rest()) if phase else [])
    if threads:
        threads.ignore(*threads.attributes)
    width = threads.number("maxThreadsActive", _THREADS, least=1) if threads else _THREADS
    start = batch.job(compiler, node, node.need("name"), concurrency=width)

    def run(event: Event) -> None:
        prepare(event)
        try:
            start(event)
        except Exception as error:
            raise located(error, node) from None

    flow.run = run


@mule3.processor("batch:execute", harmless=True)
def _execute(compiler: Compiler, node: Node) -> Processor:
    chosen = flows.referred_to(compiler, node, lambda each: each.tag == "batch:job", "job")

    def run(event: Event) -> None:
        chosen(event).run(inner := event.fork())
        event.payload = inner.payload

    return run
