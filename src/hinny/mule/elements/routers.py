"""Routers: Choice, Scatter-Gather, Parallel For Each, First Successful and Round Robin."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from hinny.model.call import current_group
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import both, mule3, mule4
from hinny.mule.elements.scopes import repeated
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.records import split

_MOST_THREADS = 64


@both.processor("choice", harmless=True)
def _choice(compiler: Compiler, node: Node) -> Processor:
    def branch(_: Compiler, when: Node) -> tuple[Node, Callable[[Event], bool], Processor]:
        body = compiler.chain(when.rest())
        return when, compiler.condition(when, when.need("expression")), body

    branches = [found for when in node.all("when") if (found := compiler.attempt(when, branch))]
    other = node.child("otherwise")
    otherwise = compiler.chain(other.rest() if other else [])

    def run(event: Event) -> None:
        for when, applies, body in branches:
            try:
                if not applies(event):
                    continue
            except Exception as error:
                raise located(error, when) from None
            return body(event)
        return otherwise(event)

    return run


def _routes(compiler: Compiler, node: Node) -> list[Processor]:
    if compiler.version == 3:
        return [compiler.chain([each]) for each in node.rest()]
    return [compiler.chain(route.rest()) for route in node.all("route")]


class _Parallel:
    """Runs routes side by side, and raises one error for all that failed once all have ended."""

    def __init__(self, node: Node) -> None:
        self._width = min(node.number("maxConcurrency", 0) or _MOST_THREADS, _MOST_THREADS)
        self._timeout = node.number("timeout", 0) / 1000

    def _outcome(self, route: Processor, event: Event) -> Event | MuleError:
        try:
            if not self._timeout:
                route(event)
                return event
            # A route cannot be killed. One that is too slow runs on, and its result is dropped.
            own = ThreadPoolExecutor(1, "hinny-mule")
            future = own.submit(copy_context().run, route, event)
            own.shutdown(wait=False)
            future.result(self._timeout)
        except TimeoutError:
            return failure("MULE:TIMEOUT", f"The route took more than {self._timeout:g} s.")
        except MuleError as error:
            return error
        return event

    def run(self, outer: Event, work: Iterable[tuple[Processor, Event]]) -> list[Event]:
        # An aggregator's writes are told apart by their order, which must be the same after a crash.
        if self._width == 1 or outer.transaction or current_group():
            outcomes = list(itertools.starmap(self._outcome, work))
        else:
            with ThreadPoolExecutor(self._width, "hinny-mule") as pool:
                futures = [pool.submit(copy_context().run, partial(self._outcome, *each)) for each in work]
            outcomes = [future.result() for future in futures]
        errors = {str(at): each for at, each in enumerate(outcomes) if isinstance(each, MuleError)}
        if not errors:
            return [each for each in outcomes if isinstance(each, Event)]
        listed = "".join(f"\n\tRoute {at}: {each}" for at, each in itertools.islice(errors.items(), 10))
        fault = next((each.fault for each in errors.values() if each.fault), None)
        composite = failure("MULE:COMPOSITE_ROUTING", f"Exception(s) were found for route(s):{listed}", fault)
        results = {str(at): each.message() for at, each in enumerate(outcomes) if isinstance(each, Event)}
        failures = {at: each.view() for at, each in errors.items()}
        composite.underlying = list(errors.values())
        composite.message = {"payload": {"failures": failures, "results": results}, "attributes": None}
        raise composite


@both.processor("scatter-gather", harmless=True)
@mule3.processor("all", harmless=True)
def _scatter_gather(compiler: Compiler, node: Node) -> Processor:
    as_list = bool(node.child("collect-list"))
    node.drop("threading-profile")
    with compiler.measuring() as usage:
        routes, parallel = _routes(compiler, node), _Parallel(node)
    compiler.usage.is_unordered |= bool(usage.effects)

    def run(event: Event) -> None:
        ended, before = parallel.run(event, [(route, event.fork()) for route in routes]), event.vars
        changes: dict[str, list[object]] = {}
        for each in ended:
            for name, value in each.vars.items():
                if before.get(name, before) is not value:
                    changes.setdefault(name, []).append(value)
            event.record_vars = {**event.record_vars, **each.record_vars}
        event.vars = {
            **before,
            **{name: found if len(found) > 1 else found[0] for name, found in changes.items()},
        }
        messages = [each.message() for each in ended]
        if compiler.version == 3:
            event.set_message([each["payload"] for each in messages])
        else:
            event.set_message(messages if as_list else {str(at): each for at, each in enumerate(messages)})

    return run


@mule4.processor("parallel-foreach", harmless=True)
def _parallel_for_each(compiler: Compiler, node: Node) -> Processor:
    collection = compiler.expressions.bare(node, node.get("collection") or "payload")
    body, parallel = repeated(compiler, node.rest()), _Parallel(node)

    def route(event: Event, element: object) -> tuple[Processor, Event]:
        own = event.fork()
        own.take(element)
        own.members = None
        return body, own

    def run(event: Event) -> None:
        ended = parallel.run(event, (route(event, element) for element in split(collection(event))))
        event.set_message([each.message() for each in ended])

    return run


@both.processor("first-successful", harmless=True)
def _first_successful(compiler: Compiler, node: Node) -> Processor:
    routes = _routes(compiler, node)

    def run(event: Event) -> None:
        for left, route in zip(reversed(range(len(routes))), routes, strict=True):
            trial = event.fork()
            trial.members = event.members and event.members.guarded()
            try:
                route(trial)
            except MuleError:
                if not left:
                    raise
            else:
                trial.members = event.members
                return event.become(trial)
        return None

    return run


@both.processor("round-robin", harmless=True)
def _round_robin(compiler: Compiler, node: Node) -> Processor:
    turns = itertools.cycle(_routes(compiler, node) or [compiler.chain([])])
    return lambda event: next(turns)(event)
