"""Scopes: For Each, Try, Until Successful and Async."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from hinny.model.call import current_call
from hinny.model.errors import OutcomeUnknown
from hinny.mule.compiler.compiler import Compiler, unless_filtered
from hinny.mule.compiler.table import both, mule3, mule4
from hinny.mule.elements import handlers
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import JAVA, Document, opened
from hinny.mule.runtime.errors import CRITICAL, EXPRESSION, MuleError, failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.records import split
from hinny.mule.runtime.spools import in_groups
from hinny.mule.runtime.visit import Visit, log, pause


def repeated(compiler: Compiler, nodes: list[Node]) -> Processor:
    """The body of a loop, after any job in which the flow may have more to do."""
    with compiler.measuring() as usage:
        body = compiler.chain(nodes)
    compiler.usage.effects += [""] * bool(usage.effects)
    return unless_filtered(body) if compiler.version == 3 else body


@both.processor("foreach", harmless=True)
def _for_each(compiler: Compiler, node: Node) -> Processor:
    given, is_mule3 = node.get("collection"), compiler.version == 3
    collection = compiler.expressions.bare(node, given or "payload")
    size = node.number("batchSize", 1)
    counter = node.get("counterVariableName", "counter")
    root = node.get("rootMessageVariableName", "rootMessage")
    body = repeated(compiler, node.rest())

    def elements_of(items: Any) -> Iterable[Any]:
        if isinstance(opened(items), Mapping):
            if is_mule3:
                return list(opened(items).values())
            if not given and (type(items) is not Document or items.format.kind == JAVA):
                raise failure(
                    EXPRESSION, "For Each does not take a Map as the payload. Use entriesOf(payload)."
                )
        if size < 2:
            return split(items)
        groups = (list(map(opened, group)) for group in in_groups(split(items), size))
        is_json = type(items) is Document and items.format.kind.endswith("json")
        return map(items.format, groups) if is_json else groups

    def run(event: Event) -> None:
        message, members, items = event.message(), event.members, collection(event)
        outer = {name: event.vars[name] for name in (counter, root) if name in event.vars}
        is_of_members = members is not None and members.are(opened(items))
        has_records = members and members.records is not None and items is members.payload and size < 2
        turns = members.each_record(members, event) if members and has_records else itertools.repeat(None)
        is_in_job, step = current_call.get() is not None, max(size, 1)
        try:
            for number, element in enumerate(elements_of(items)):
                if not is_in_job:
                    pause()
                next(turns)
                event.take(element)
                event.vars = {**event.vars, counter: number + 1, root: message}
                event.members = members.narrowed(number * step, step) if members and is_of_members else None
                body(event)
                _restore(event, outer, counter, root)
            next(turns)
        except MuleError:
            _restore(event, outer, counter, root)
            raise
        finally:
            event.members = members
        event.take(message)

    return run


def _restore(event: Event, outer: Mapping[str, Any], *names: str) -> None:
    event.vars = {**{name: value for name, value in event.vars.items() if name not in names}, **outer}


@mule4.processor("try", harmless=True)
@mule3.processor("transactional", harmless=True)
def _try(compiler: Compiler, node: Node) -> Processor:
    attribute, usual = (
        ("transactionalAction", "INDIFFERENT") if node.name == "try" else ("action", "ALWAYS_BEGIN")
    )
    action = node.choice(attribute, ("INDIFFERENT", "ALWAYS_BEGIN", "BEGIN_OR_JOIN"), usual)
    node.only("transactionType", "LOCAL")
    own = handlers.taken_from(compiler, node)
    with compiler.measuring() as usage:
        body = compiler.chain(node.rest())
    its_handlers = handlers.build(compiler, own)
    plain, databases = handlers.guarded(body, its_handlers), list(dict.fromkeys(usage.databases))
    if action == "INDIFFERENT" or not databases:
        return plain
    if len(databases) > 1:
        raise node.refusal("A transaction can hold the statements of only one database configuration.")

    def run(event: Event) -> None:
        if event.transaction is None:
            _transact(databases[0], body, its_handlers, event)
        elif action == "ALWAYS_BEGIN":
            raise failure(
                "MULE:TRANSACTION", "A transaction is already active, so ALWAYS_BEGIN cannot begin one."
            )
        else:
            plain(event)

    return run


def _transact(database: Any, body: Processor, its_handlers: list[handlers.Handler], event: Event) -> None:
    """A handler that continues runs before the commit, and one that propagates after the rollback."""
    entering, propagating = event.fork(), list[handlers.Handler]()

    def work(transaction: Any) -> None:
        event.become(entering)
        event.transaction = (database, transaction)
        event.members = entering.members and entering.members.guarded()
        try:
            body(event)
        except MuleError as error:
            handler = handlers.choose(its_handlers, event, error)
            if handler is None or not handler.continues:
                propagating[:] = [handler] if handler else []
                raise
            handler.handle(event, error)
        finally:
            event.transaction, event.members = None, entering.members

    try:
        database.transaction(work)
    except MuleError as error:
        if not propagating:
            raise
        propagating[0].handle(event, error)


@both.processor("until-successful", harmless=True)
def _until_successful(compiler: Compiler, node: Node) -> Processor:
    expressions = compiler.expressions
    retries = expressions.number(node, "maxRetries", 5)
    millis = expressions.number(node, "millisBetweenRetries", 60_000)
    seconds, failed = 0, None
    if compiler.version == 3:
        node.ignore("objectStore-ref")
        if not node.flag("synchronous"):
            raise node.refusal('In Mule 3, <until-successful> is supported only with synchronous="true".')
        seconds = node.number("secondsBetweenRetries", 0)
        failed = (text := node.get("failureExpression")) and expressions.condition(node, text)
    body = repeated(compiler, node.rest())

    def run(event: Event) -> None:
        most, wait, members = retries(event), seconds or millis(event) / 1000, event.members
        for attempt in itertools.count():
            trial = event.fork()
            trial.members = members and members.guarded()
            try:
                body(trial)
                if failed and failed(trial):
                    raise failure(EXPRESSION, "The failure expression is true.")
            except MuleError as error:
                if error.type == CRITICAL or isinstance(error.fault, OutcomeUnknown):
                    raise
                if attempt == most:
                    exhausted = failure(
                        "MULE:RETRY_EXHAUSTED", f"'until-successful' retries exhausted: {error.description}"
                    )
                    exhausted.underlying, exhausted.message = [error], error.message
                    raise exhausted from None
                log.warning("Attempt %d failed, and is made again in %g s. %s", attempt + 1, wait, error)
                pause(wait)
            else:
                trial.members = members
                event.become(trial)
                return

    return run


@both.processor("async", harmless=True)
def _async(compiler: Compiler, node: Node) -> Processor:
    node.ignore("name", "processingStrategy")
    lane = node.place if node.number("maxConcurrency", 0) else ""
    with compiler.measuring() as usage:
        body = unless_filtered(compiler.chain(node.rest()))
    compiler.usage.is_unordered |= bool(usage.effects)

    def run(event: Event) -> None:
        own = event.fork()
        own.members = own.transaction = None
        Visit.current().in_background(lambda: body(own), lane)

    return run
