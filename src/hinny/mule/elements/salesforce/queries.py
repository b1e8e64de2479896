"""SOQL and SOSL. Records come as Mule has them from the SOAP API: every value is text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from functools import lru_cache, reduce
from typing import Any
from urllib.parse import quote_plus

from hinny.connectors.salesforce.soql import Outline, literal, placeholders
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3, mule4
from hinny.mule.elements.salesforce.config import client_of
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import as_text, opened
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.spools import hold_items

_STRING_OR_NAME = re.compile(r"\\.|'|(?<![\w:]):([A-Za-z_]\w*)")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+0000")
_OPENS_LIST = re.compile(r"\bin\s*\(\s*'$", re.I)
_IN_STRING = re.compile(r"""(\\[\\'"nrtbf_%])|[\\'\n\r]""")
_IN_BRACES = re.compile(r"(\\.)|[\\{}]")


def _escaped(text: str) -> str:
    """What the application has escaped itself stays as it is."""
    return _IN_STRING.sub(lambda found: found[1] or literal(found[0])[1:-1], text)


def _inside(before: str, value: Any) -> str:
    """A value as it goes after this much of a query. It cannot end its string or search term."""
    bare = re.sub(r"\\.", "", before)
    if bare.lstrip()[:4].lower() == "find" and "{" in bare and "}" not in bare:
        return _IN_BRACES.sub(lambda found: found[1] or f"\\{found[0]}", as_text(value))
    if bare.count("'") % 2:
        # In IN (':ids'), applications join the values with the quotes between them.
        items = re.split(r"'\s*,\s*'", as_text(value)) if _OPENS_LIST.search(before) else [as_text(value)]
        return "','".join(map(_escaped, items))
    return literal(value) if isinstance(value, date) or type(value) is list else as_text(value)


def query_text(compiler: Compiler, node: Node, *names: str) -> Callable[[Event], str]:
    """`names` are the children or attributes that may hold it."""
    if not (text := next(filter(None, [node.child_text(name) for name in names]), None)):
        raise node.refusal(f"<{node.tag}> needs a query.")
    expressions, given = compiler.expressions, node.child_text("parameters")
    parts = list(expressions.parts(node, text.strip().removeprefix("dsql:")))
    if len(parts) == 1 and not text.lstrip().lower().startswith("find"):
        expressions.check_fields(node, given, sorted(placeholders(str(parts[0]))), "parameters")
    params = expressions.fields(node, given)

    def evaluate(event: Event) -> str:
        query, values = "", params(event)
        for part in parts:
            query += part if isinstance(part, str) else _inside(query, opened(part(event)))

        def fill(found: re.Match[str]) -> str:
            return _inside(query[: found.start()], values[found[1]]) if found[1] in values else found[0]

        return _STRING_OR_NAME.sub(fill, query) if values else query

    return evaluate


def _double(number: Decimal) -> str:
    """As Java writes one."""
    if number and not Decimal("0.001") <= abs(number) < 10**7:
        digits, _, exponent = f"{number.normalize():E}".partition("E")
        return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"
    text = f"{number.normalize():f}"
    return text if "." in text else f"{text}.0"


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return f"{value[:-5]}Z" if value.endswith("+0000") and _MOMENT.fullmatch(value) else value
    if isinstance(value, Mapping):
        return {name: _as_text(item) for name, item in value.items() if name != "attributes"}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if value is None else _double(value) if isinstance(value, Decimal) else as_text(value)


def _record(row: Mapping[str, Any], object: str) -> dict[str, Any]:
    """It has an Id and a type, whatever was selected."""
    record: dict[str, Any] = _as_text(row)
    record |= {"Id": record.get("Id"), "type": object}
    return {name: record[name] for name in _as_hashed(tuple(record))}


@lru_cache
def _as_hashed(names: tuple[str, ...]) -> list[str]:
    """In the order of Java's HashMap, which is that of the columns when Mule writes the records out."""
    buckets = 16
    while len(names) > buckets * 0.75:
        buckets *= 2

    def bucket(name: str) -> int:
        code = reduce(lambda code, letter: (code * 31 + ord(letter)) % 2**32, name, 0)
        return (code ^ code >> 16) % buckets

    return sorted(names, key=bucket)


@mule4.processor("salesforce:query", "salesforce:query-all", "salesforce:query-single", harmless=True)
@mule3.processor(
    "sfdc:query", "sfdc:query-all", "sfdc:query-single", "sfdc:non-paginated-query", harmless=True
)
def _query(compiler: Compiler, node: Node) -> Processor:
    client, query = client_of(compiler, node), query_text(compiler, node, "salesforce-query", "query")
    node.ignore("fetchSize")

    def run(event: Event) -> None:
        found = client.query(text := query(event), include_deleted=node.name == "query-all")
        object = Outline(text).object
        rows = (_record(row, object) for row in found)
        if node.name == "query-single":
            event.set_message(next(rows, {} if compiler.version == 4 else None))
        else:
            event.set_message(hold_items(rows))

    return run


@mule4.processor("salesforce:search", harmless=True)
@mule3.processor("sfdc:search", harmless=True)
def _search(compiler: Compiler, node: Node) -> Processor:
    client, query = client_of(compiler, node), query_text(compiler, node, "search-string", "query")

    def run(event: Event) -> None:
        found = client.request("GET", f"search?q={quote_plus(query(event))}")["searchRecords"]
        records = [_record(row, row["attributes"]["type"]) for row in found]
        hits = [{"record": each, "searchRecordMetadata": None, "snippet": None} for each in records]
        result = {"queryId": None, "searchRecords": hits, "searchResultsMetadata": None}
        event.set_message(result if compiler.version == 4 else records)

    return run
