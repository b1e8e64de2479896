"""Cache and Idempotent Message Validator, which know a message that has come before."""

from __future__ import annotations

import threading
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

from hinny.model.call import current_call
from hinny.model.errors import Skip
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import both, mule3, mule4
from hinny.mule.compiler.usage import Usage
from hinny.mule.elements.object_store import ObjectStore, store_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_document, opened
from hinny.mule.runtime.errors import EXPRESSION, failure
from hinny.mule.runtime.event import Event, Expression, Processor

#: Without a store of its own, a cache keeps so many answers, and a validator an id for so many seconds.
_MOST_CACHED, _USUAL_TTL = 10_000, 300
_STRATEGY = "ee:object-store-caching-strategy"


def _key(value: Any) -> str:
    return sha256(as_document(value).open().read()).hexdigest()


@dataclass
class _Cache:
    store: ObjectStore
    key: Expression = lambda event: event.payload
    is_synchronized: bool = True
    usage: Usage = field(default_factory=Usage)
    locks: WeakValueDictionary[str, Any] = field(default_factory=WeakValueDictionary)

    def lock(self, key: str) -> Any:
        with self.store.lock:
            return self.locks.setdefault(key, threading.RLock()) if self.is_synchronized else nullcontext()


def _in_memory(compiler: Compiler) -> ObjectStore:
    return ObjectStore(compiler, "", persistent=False, most=_MOST_CACHED)


@both.config(_STRATEGY)
def _strategy(compiler: Compiler, node: Node) -> _Cache:
    node.drop("simple-event-copy-strategy", "serializable-event-copy-strategy")
    with compiler.measuring() as usage:
        key = compiler.expressions.value(node, node.get("keyGenerationExpression") or "#[payload]")
    return _Cache(store_of(compiler, node, _in_memory(compiler)), key, node.flag("synchronized", True), usage)


def _cache_of(compiler: Compiler, node: Node) -> _Cache:
    cache: _Cache = compiler.config(node, _STRATEGY, attribute="cachingStrategy-ref")
    compiler.usage.add(cache.usage)
    return cache


@both.processor("ee:cache", harmless=True)
def _cache(compiler: Compiler, node: Node) -> Processor:
    cache = _cache_of(compiler, node) if node.get("cachingStrategy-ref") else _Cache(_in_memory(compiler))
    applies = compiler.expressions.condition(node, node.get("filterExpression") or "#[true]")
    body = compiler.chain(node.rest())
    # Only MEL changes a value in place.
    own: Any = deepcopy if compiler.version == 3 else list

    def run(event: Event) -> None:
        if not applies(event):
            return body(event)
        with cache.lock(key := _key(cache.key(event))):
            if entry := cache.store.get(key):
                return event.set_message(*own(entry[1]))
            body(event)
            return cache.store.put(key, own([event.payload, event.attributes]))

    return run


@both.processor("ee:invalidate-cache", "ee:invalidate-key")
def _invalidate(compiler: Compiler, node: Node) -> Processor:
    cache = _cache_of(compiler, node)
    if node.name == "invalidate-cache":
        return lambda event: cache.store.clear()
    text = node.get("keyGenerationExpression")
    key = compiler.expressions.value(node, text) if text else cache.key
    return lambda event: cache.store.change({_key(key(event)): None})


@mule4.processor("idempotent-message-validator")
@mule3.processor("idempotent-message-filter")
def _validator(compiler: Compiler, node: Node) -> Processor:
    node.ignore("valueExpression", "storePrefix")
    usual = "#[correlationId]" if compiler.version == 4 else "#[message.id]"
    given = compiler.expressions.value(node, node.get("idExpression") or usual)
    store = store_of(compiler, node, ObjectStore(compiler, "", persistent=False, ttl=_USUAL_TTL))
    raises = compiler.version == 4 or node.flag("throwOnUnaccepted")
    compiler.usage.sees_failures = True  # So that the step is given its record.

    def run(event: Event) -> None:
        if opened(id := given(event)) is None:
            raise failure(EXPRESSION, "The message's id is null.")
        # A record that is run again, after an outage or a crash or by a retry, is no duplicate of itself.
        call, key = current_call.get(), _key(id)
        bearer = call and (call.group.id if call.group else call.record and call.record.key)
        bearer = bearer and f"{bearer} {node.place} {event.vars.get('counter')}"
        with store.lock:
            if (entry := store.get(key)) is None:
                return store.put(key, bearer)
        if bearer and entry[1] == bearer:
            return None
        if raises:
            raise failure("MULE:DUPLICATE_MESSAGE", "A message with this id has come before.")
        raise Skip(f"{node.place}: a message with this id has come before.")

    return run
