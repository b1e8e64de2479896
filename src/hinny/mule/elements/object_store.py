"""Object Store. A persistent one lives in the home, under the application's name."""

from __future__ import annotations

import time
from collections import OrderedDict
from typing import Any

from hinny.model.call import current_call
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule4
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import opened
from hinny.mule.runtime.errors import failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.variables import conceal, reveal
from hinny.mule.runtime.visit import Visit

#: When it was stored, and the value.
Entry = tuple[float, Any]


class ObjectStore:
    def __init__(
        self, compiler: Compiler, name: str, *, persistent: bool = True, ttl: float = 0, most: int = 0
    ) -> None:
        self._keys, self._properties, self._prefix = compiler.keys, compiler.properties, f"store {name}\n"
        self._memory = None if persistent else OrderedDict[str, Entry]()
        self._ttl, self._most, self.lock = ttl, most, compiler.keys.lock
        self._swept_at = 0.0

    def _is_live(self, entry: Entry | None) -> bool:
        return entry is not None and (self._ttl <= 0 or time.time() - entry[0] < self._ttl)

    def _stored(self) -> dict[str, Entry]:
        found = self._keys.under(self._prefix) if self._memory is None else self._memory
        return {
            key.removeprefix(self._prefix): entry
            for key, entry in sorted(found.items(), key=lambda each: each[1][0])
        }

    def get(self, key: str) -> Entry | None:
        entry = self._keys.get(self._prefix + key) if self._memory is None else self._memory.get(key)
        return (entry[0], reveal(entry[1], self._properties)) if entry and self._is_live(entry) else None

    def all(self) -> dict[str, Any]:
        """Oldest first."""
        with self.lock:
            return {
                key: reveal(each[1], self._properties)
                for key, each in self._stored().items()
                if self._is_live(each)
            }

    def put(self, key: str, value: Any) -> None:
        with self.lock:
            if self._memory is None and 0 < self._ttl < time.time() - self._swept_at:
                self._swept_at, stored = time.time(), self._keys.under(self._prefix)
                self._keys.change({name: None for name, entry in stored.items() if not self._is_live(entry)})
            self.change({key: (time.time(), conceal(value, self._properties))})
            if self._most and self._memory is None:
                self.change(dict.fromkeys(list(self._stored())[: -self._most]))
            while self._memory and (
                0 < self._most < len(self._memory) or not self._is_live(next(iter(self._memory.values())))
            ):
                self._memory.popitem(last=False)

    def clear(self) -> None:
        with self.lock:
            self.change(dict.fromkeys(self._stored()))

    def change(self, entries: dict[str, Entry | None]) -> None:
        if self._memory is not None:
            for key, entry in entries.items():
                # The dict's order is that of age.
                self._memory.pop(key, None)
                if entry is not None:
                    self._memory[key] = entry
        elif changes := {self._prefix + key: entry for key, entry in entries.items()}:
            if current_call.get() is None and (note := Visit.current().before_storing):
                for key in changes:
                    note(key, self._keys.get(key))
            self._keys.change(changes)


@mule4.config("os:object-store", "os:private-object-store")
def _store(compiler: Compiler, node: Node) -> ObjectStore:
    node.ignore("expirationInterval", "expirationIntervalUnit", "config-ref")
    ttl = node.seconds("entryTtl", 0, "entryTtlUnit", "SECONDS")
    name = node.get("alias") or node.need("name")
    return ObjectStore(
        compiler,
        name,
        persistent=node.flag("persistent", True),
        ttl=ttl,
        most=max(node.number("maxEntries", 0, least=-1), 0),
    )


def store_of(compiler: Compiler, node: Node, otherwise: ObjectStore | None = None) -> ObjectStore:
    if own := node.child("os:private-object-store"):
        return _store(compiler, own)
    if not node.get("objectStore"):
        return otherwise or ObjectStore(compiler, "")
    store: ObjectStore = compiler.config(node, "os:object-store", attribute="objectStore")
    return store


def _missing(key: str) -> Exception:
    return failure("OS:KEY_NOT_FOUND", f"ObjectStore doesn't contain any value for key '{key}'.")


@mule4.processor("os:store", "os:remove")
@mule4.processor("os:retrieve", "os:contains", harmless=True)
def _keyed(compiler: Compiler, node: Node) -> Processor:
    store, expressions = store_of(compiler, node), compiler.expressions
    given = expressions.optional_text(node, node.need("key"))
    if node.name == "store":
        value = expressions.value(node, node.child_text("value") or "#[payload]")
        must_be_new, needs_value = node.flag("failIfPresent"), node.flag("failOnNullValue", True)
    elif node.name == "retrieve":
        value = expressions.value(node, node.child_text("default-value") or "#[null]")

    def run(event: Event) -> None:
        if not (key := given(event)) or not key.strip():
            raise failure("OS:INVALID_KEY", "Key cannot be null nor empty.")
        if node.name == "contains":
            event.set_message(store.get(key) is not None)
        elif node.name == "retrieve":
            entry = store.get(key)
            if opened(found := entry[1] if entry else value(event)) is None:
                raise _missing(key)
            event.set_message(found)
        elif node.name == "remove":
            with store.lock:
                if store.get(key) is None:
                    raise _missing(key)
                store.change({key: None})
        elif opened(new := value(event)) is not None:
            with store.lock:
                if must_be_new and store.get(key):
                    raise failure(
                        "OS:KEY_ALREADY_EXISTS", f"ObjectStore already contains an object for key '{key}'."
                    )
                store.put(key, new)
        elif needs_value:
            raise failure(
                "OS:NULL_VALUE", 'A null value was provided. To skip it, set failOnNullValue="false".'
            )

    return run


@mule4.processor("os:retrieve-all", "os:retrieve-all-keys", harmless=True)
def _retrieve_all(compiler: Compiler, node: Node) -> Processor:
    store = store_of(compiler, node)
    if node.name == "retrieve-all-keys":
        return lambda event: event.set_message(list(store.all()))
    return lambda event: event.set_message({key: opened(value) for key, value in store.all().items()})


@mule4.processor("os:clear")
def _clear(compiler: Compiler, node: Node) -> Processor:
    store = store_of(compiler, node)
    return lambda event: store.clear()
