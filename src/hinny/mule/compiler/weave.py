"""DataWeave scripts, bound to the event."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

from hinny import dataweave
from hinny.dataweave.compiler.linking import READ
from hinny.model.call import current_call
from hinny.mule.compiler import rows
from hinny.mule.compiler.compiler import Compiler, Flow
from hinny.mule.compiler.table import TABLES
from hinny.mule.compiler.usage import EVERY, Usage
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Problem, Refusal, Unresolved
from hinny.mule.reading.property_files import read_text
from hinny.mule.runtime import outcomes
from hinny.mule.runtime.documents import (
    CSV,
    JAVA,
    JSON,
    PLAIN,
    CsvRow,
    Document,
    Format,
    as_document,
    finished,
    is_array,
    opened,
    with_type,
)
from hinny.mule.runtime.errors import lineage, qualified
from hinny.mule.runtime.event import Event, Expression, Variables, for_script
from hinny.mule.runtime.spools import Items, hold_items
from hinny.pickling import IMMUTABLE

_VARIABLE = re.compile(r"""\bvars\b(?:\s*\.\s*(\w+)|\s*[.\[]\s*["']([^"'$\\]+)["'](?!\s*\+))?""")
_USES_MODULE = re.compile(r"\bimport\b|\w::")
_ONLY_RESOURCES = "readUrl reads only the application's resources, as classpath://NAME."
_event: ContextVar[Event] = ContextVar("hinny.mule.event")


def current_event() -> Event:
    """That of the script under way, for the functions that it calls."""
    return _event.get(None) or Event()


def _payload_for(shape: rows.Shape, items: rows.Shape) -> Expression:
    """For a script that takes a record of CSV, and each of a group of them, in these shapes."""
    of_row, of_item = (dict if each == "object" else for_script for each in (shape, items))

    def get(event: Event) -> Any:
        if type(payload := event.payload) is CsvRow:
            return of_row(payload)
        if event.members and type(payload) in (list, Items) and CsvRow in map(type, islice(payload, 500)):
            return hold_items(of_item(each) if type(each) is CsvRow else each for each in payload)
        return payload.value() if type(payload) is Document else payload

    return get


def _read(content: Any, mime: str = "application/dw", properties: Any = None) -> Any:
    """Records reach an aggregator already parsed, where Mule would give their bytes."""
    if not isinstance(content, str | bytes):
        return content
    if isinstance(content, str) and (call := current_call.get()) and call.group:
        is_json = dataweave.mime_type(mime) in (JSON, "application/dw")
        if is_json and not content.lstrip().startswith(("{", "[", '"')):
            return content  # The record was a JSON string.
    return READ(content, mime, properties or {})


def _about(ask: Callable[[Document], Any], value: Any) -> Any:
    event = current_event()
    documents = (each for each in (event.payload, *event.vars.values()) if type(each) is Document)
    found = next((each for each in documents if each.value() is value or each.value() == value), None)
    return ask(found or Document(PLAIN, data=as_document(value).data))


def _caused_by(error: Any, name: str) -> bool:
    return bool(error) and qualified(name) in lineage(error["errorType"]["asString"])


def source_of(compiler: Compiler, node: Node) -> tuple[str, str | None]:
    """A script, and the resource that holds it if the element does not."""
    if not (resource := node.fixed("resource")):
        return node.text(), None
    file = compiler.layout.find(resource)
    return node.filled(read_text(file)), compiler.layout.label(file)


class Host:
    """What the scripts of both versions of DataWeave get from their application."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._flows: dict[str, Flow] = {}
        self.functions: dict[str, Callable[..., Any]] = {"p": self.property, "lookup": self._lookup}

    def property(self, name: Any) -> str | None:
        try:
            return self._compiler.properties.get(str(name))
        except Unresolved as error:
            raise dataweave.Error(str(error)) from None

    def _lookup(self, name: str, payload: Any, timeout: Any = None) -> Any:
        if name not in self._flows:
            raise dataweave.Error(f"lookup takes the name of a flow, written out. {name} is none.")
        self._flows[name].run(event := Event(payload))
        return opened(event.payload)

    def script(
        self, node: Node, source: str, file: str | None, names: Collection[str], version: int
    ) -> dataweave.Script:
        compiler = self._compiler
        if not source:
            raise node.refusal(f"<{node.tag}> has an empty script.")
        try:
            script = dataweave.compile(
                source, names=names, functions=self.functions, path=compiler.layout.resources, version=version
            )
        except dataweave.CompileError as error:
            before, is_inside, _ = node.raw_text.partition(source[:20].partition("\n")[0])
            line = (
                error.line if file else node.line + (before.count("\n") + error.line - 1 if is_inside else 0)
            )
            raise Refusal(Problem(file or node.file, line, node.problem(error.reason).message)) from None
        if unknown := [name for name in script.uses if name not in names]:
            raise node.refusal(f"The script declares the input {unknown[0]}, which nothing gives it.")
        for name in re.findall(r"""\blookup\(\s*["']([^"']+)["']""", source):
            called = compiler.call(node, compiler.named(node, name, compiler.is_flow, "flow"))
            self._flows[name] = called
            compiler.usage.effects += (called.usage or Usage.unknown()).effects
        for name in re.findall(r"""\b(?:p|envVar)\(\s*["']([^"']+)["']\s*\)""", source):
            # So that a secret is known to be one before anything is logged or stored.
            with suppress(Unresolved):
                compiler.properties.get(name)
        return script


class Weave:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler, layout = compiler, compiler.layout
        app = {"name": layout.name, "encoding": "UTF-8", "workDir": str(layout.root), "standalone": True}
        self._bindings: dict[str, Expression] = {
            "vars": lambda event: Variables(event.vars),
            "attributes": attrgetter("attributes"),
            "error": lambda event: event.error and event.error.view(),
            "message": Event.message,
            "correlationId": attrgetter("correlation_id"),
            "batchJobResult": lambda event: event.vars.get(outcomes.RESULT),
            "dataType": lambda event: {"mimeType": _mime(event.payload), "mediaType": _mime(event.payload)},
            "authentication": lambda event: None,
            "app": lambda event: app,
            "mule": lambda event: {"home": str(layout.root), "version": "4", "clusterId": "", "nodeId": 0},
            "server": lambda event: {
                "host": socket.gethostname(),
                "osName": sys.platform,
                "fileSeparator": os.sep,
                "userDir": os.getcwd(),
                "userHome": str(Path.home()),
            },
        }
        self._host = host = Host(compiler)
        host.functions |= {
            **{f"Mule::{name}": function for name, function in host.functions.items()},
            **dict.fromkeys(("causedBy", "Mule::causedBy"), _caused_by),
            "read": _read,
            "readUrl": self._read_resource,
            "System::envVar": lambda name: host.property(name) if name in os.environ else None,
            "^raw": partial(_about, lambda document: document.open().read()),
            "^mimeType": partial(_about, lambda document: document.format.mime.partition(";")[0]),
            "^mediaType": partial(_about, lambda document: document.format.mime),
            "^contentLength": partial(_about, lambda document: len(document.open().read())),
        }
        for name, function in outcomes.FUNCTIONS.items():
            host.functions[f"Batch::{name}"] = _on_failures(function)

    end = staticmethod(dataweave.expression_end)

    def _read_resource(self, url: str, mime: str = "application/dw", properties: Any = None) -> Any:
        if not str(url).startswith("classpath:"):
            raise dataweave.Error(_ONLY_RESOURCES)
        try:
            file = self._compiler.layout.find(url)
        except Unresolved as error:
            raise dataweave.Error(str(error)) from None
        return dataweave.read(file.read_bytes(), mime, properties, name=file.name)

    def compile(self, node: Node, source: str, file: str | None = None) -> Expression:
        usage, flow = self._compiler.usage, {"name": self._compiler.current.name}
        if (source := source.strip()) == "payload":
            usage.sees_rows = True
            return attrgetter("payload")
        if whole := re.fullmatch(r"vars\.(\w+)", source):
            usage.reads.add(name := whole[1])
            return lambda event: event.variable(name)
        bindings: dict[str, Expression] = {"payload": attrgetter("payload"), **self._bindings}
        bindings["flow"] = lambda event: flow
        script = self._host.script(node, source, file, bindings, 2)
        variables = self._note_usage(node, script, usage)
        shape, items = rows.of_payload(script.tree), rows.of_items(script.tree)
        usage.sees_rows |= "payload" in script.uses and "object" not in (shape, items)
        bindings["payload"] = _as_declared(_payload_for(shape, items), script)
        expression = _bound(script, [bindings[name] for name in script.uses], variables, shape)
        if script.format == JAVA and script.uses == ("payload",) and not script.inputs:
            self._compiler.of_payload[expression] = script.evaluate, bindings["payload"]
        needs_event = ".^" in source or self._asks_for_failures(source)
        return knowing_the_event(expression) if needs_event else expression

    @cached_property
    def _modules_ask(self) -> bool:
        folders = self._compiler.layout.resources
        return any(b"Batch::" in file.read_bytes() for folder in folders for file in folder.rglob("*.dwl"))

    def _asks_for_failures(self, source: str) -> bool:
        return bool(re.search(r"\bBatch\b", source) or (_USES_MODULE.search(source) and self._modules_ask))

    def _note_usage(self, node: Node, script: dataweave.Script, usage: Usage) -> list[str]:
        source = script.source
        found = _VARIABLE.findall(source) if "vars" in script.uses else []
        variables = [plain or quoted or EVERY for plain, quoted in found]
        usage.reads.update(variables, [outcomes.RESULT] * ("batchJobResult" in script.uses))
        usage.sees_failures |= self._asks_for_failures(source)
        if re.search(r"""\breadUrl\(\s*["'](?!classpath:)\w+:""", source):
            raise node.refusal(_ONLY_RESOURCES)
        return variables


TABLES[4].language = Weave


def _on_failures(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        if current_call.get() is None:
            raise dataweave.Error("The functions of Batch work only in a batch step.")
        return function(current_event().failures, *arguments)

    return call


def _mime(value: Any) -> str:
    return value.format.mime if type(value) is Document else JAVA


def knowing_the_event(expression: Expression) -> Expression:
    def evaluate(event: Event) -> Any:
        token = _event.set(event)
        try:
            return expression(event)
        finally:
            _event.reset(token)

    return evaluate


def _as_declared(getter: Expression, script: dataweave.Script) -> Expression:
    """An `input` line says how to read a payload that is text."""
    if "payload" not in script.inputs:
        return getter
    mime, properties = script.inputs["payload"]
    format = Format.for_reading(mime, properties)

    def get(event: Event) -> Any:
        if type(payload := event.payload) is CsvRow:
            return getter(event)
        is_typed = type(payload) is Document and payload.format.kind in (JSON, CSV, "application/xml")
        if is_typed and (payload.format.kind != format.kind or not properties):
            return payload.value()
        return opened(with_type(payload, format))

    return get


def _is_table(value: Any) -> bool:
    return isinstance(next(iter(value), {}) if is_array(value) else value, Mapping)


def _bound(
    script: dataweave.Script, getters: list[Expression], variables: list[str], shape: rows.Shape
) -> Expression:
    evaluate = script.evaluate
    if script.format not in (None, JAVA):
        mime = str(script.mime)
        usual = Format(mime if dataweave.mime_type(mime) == script.format else str(script.format))

        def written(event: Event) -> Any:
            values = [get(event) for get in getters]
            properties = script.properties(*values)
            return (Format(usual.mime, properties) if properties else usual).written(evaluate(*values))

        return written

    def plain(event: Event) -> Any:
        result = evaluate(*[get(event) for get in getters])
        return result if type(result) in IMMUTABLE else finished(result)

    if script.format == JAVA or not (variables or "payload" in script.uses):
        return plain
    reads_payload = "payload" in script.uses

    def inferred(event: Event) -> Any:
        """Without an `output` line, a result has the type of the inputs."""
        result = plain(event)
        if type(result) in IMMUTABLE:
            return result
        inputs = [event.payload if reads_payload else None, *map(event.variable, variables)]
        kinds = {each.format.kind for each in inputs if type(each) is Document} - {JAVA}
        kinds |= {CSV} if shape == "array" and type(event.payload) is CsvRow else set()
        is_typed = kinds == {JSON} or (kinds == {CSV} and _is_table(result))
        return Format(kinds.pop())(result) if is_typed else result

    return inferred
