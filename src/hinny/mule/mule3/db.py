"""Mule 3's Database connector."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from hinny.connectors import sql
from hinny.connectors.sql.statement import parse
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.elements import jdbc, procedures
from hinny.mule.elements.db import Operation
from hinny.mule.mule3.core import mel_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import opened
from hinny.mule.runtime.event import Event, Expression, Processor
from hinny.mule.runtime.records import rows_of

_CONFIGS = [f"db:{kind}-config" for kind in ("generic", "mysql", "oracle", "derby")]


@mule3.config(*_CONFIGS)
def _config(compiler: Compiler, node: Node) -> sql.Database:
    node.drop("data-types")
    return jdbc.database(compiler, node, node)


def _query(compiler: Compiler, node: Node) -> tuple[Callable[[Event], str], dict[str, Expression]]:
    """The statement, and its parameters by name."""
    expressions, params = compiler.expressions, dict[str, Expression]()
    if reference := node.child("template-query-ref"):
        template = compiler.named(
            reference, reference.need("name"), lambda each: each.tag == "db:template-query", "query"
        )
        template.ignore("name")
        statement, params = compiler.build(template, _query)
    elif (dynamic := node.child("dynamic-query")) or node.raw_text.strip():
        statement = expressions.text(node, (dynamic or node).text())
    else:
        written, text = node.need_child("parameterized-query"), ""
        for part in expressions.parts(written, compiler.text_of(written)):
            if not isinstance(part, str):
                params[name := f"hinny_{len(params)}"] = part
            text += part if isinstance(part, str) else f" :{name} "
        text = re.sub(r"' (:hinny_\d+) '", r" \1 ", text)
        if params.keys() - {name for kind in ("postgresql", "mysql") for name in parse(text, kind).names}:
            raise written.refusal(
                "An expression inside a quoted string cannot be a parameter. Let it give the whole string."
            )
        statement = lambda event: text  # noqa: E731
    for each in node.all("in-param", "inout-param"):
        each.ignore("type")
        value = each.get("value", each.get("defaultValue", "NULL"))
        params[each.need("name")] = expressions.value(each, "#[null]" if value == "NULL" else value)
    return statement, params


@mule3.processor("db:select", "db:insert", "db:update", "db:delete", "db:execute-ddl", "db:stored-procedure")
def _operation(compiler: Compiler, node: Node) -> Processor:
    operation, (statement, params) = Operation(compiler, node, *_CONFIGS), _query(compiler, node)
    source = compiler.expressions.bare(node, node.get("source") or "payload")
    assign = mel_of(compiler).target(node, node.get("target") or "payload")
    is_bulk, most = node.flag("bulkMode"), node.number("maxRows", 0)
    outputs = {each.need("name"): each.fixed("type") for each in node.all("out-param", "inout-param")}

    def values(event: Event, payload: Any) -> dict[str, Any]:
        own = event.fork()
        own.payload = payload
        return {name: opened(value(own)) for name, value in params.items()}

    def run(event: Event) -> None:
        payload, text = source(event), statement(event)
        if node.name == "select":
            assign(event, operation.select(event, text, values(event, payload), most))
        elif node.name == "stored-procedure":
            database, given = operation.database(event), values(event, payload)
            assign(event, procedures.call(database, operation.url, text, given, outputs))
        elif is_bulk:
            assign(
                event, operation.execute_many(event, text, [values(event, each) for each in rows_of(payload)])
            )
        else:
            assign(event, operation.database(event).execute(text, values(event, payload)).affected_rows)

    return run


@mule3.processor("db:bulk-execute")
def _script(compiler: Compiler, node: Node) -> Processor:
    operation = Operation(compiler, node, *_CONFIGS)
    script = compiler.expressions.text(node, compiler.text_of(node))
    return lambda event: setattr(event, "payload", operation.execute_script(event, script(event)))
