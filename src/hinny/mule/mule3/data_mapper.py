"""Flat DataMapper graphs: one reader, one MEL script and one writer."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from hinny.formats.xml_events import START, TEXT, events, local_name
from hinny.model.errors import UsageError
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.mule3.core import mel_of
from hinny.mule.mule3.mel import dates, java
from hinny.mule.mule3.mel.scope import seen
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import Document, Format, as_document
from hinny.mule.runtime.errors import failure
from hinny.mule.runtime.event import Event, Processor
from hinny.mule.runtime.spools import hold_bytes, hold_items, in_groups

Row = dict[str, Any]
_READERS, _WRITERS = ("BEAN_READER", "DATA_READER"), ("DATA_WRITER", "MAP_WRITER")
_TYPES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("integer", "long"), java.whole),
    **dict.fromkeys(("number", "decimal", "double"), lambda value: Decimal(java.number(value))),
    "boolean": java.truth,
}
_REFERENCE = re.compile(r"\s*\$0\.(\w+)\s*")


@dataclass(frozen=True)
class _Field:
    name: str
    label: str
    type: str
    format: str | None

    def typed(self, value: Any) -> Any:
        if value is None or self.type == "string":
            return value if value is None or isinstance(value, date) else java.text(value)
        if value == "":
            return None
        if self.type == "date" and isinstance(value, str):
            is_formatted = self.format and "T" not in value
            return dates.parse_time(value, str(self.format)) if is_formatted else dates.moment(value)
        return _TYPES[self.type](value) if self.type in _TYPES else value

    def written(self, value: Any) -> str:
        if isinstance(value, date) and self.type == "date":
            return dates.format_time(value, self.format or "yyyy-MM-dd HH:mm:ss")
        return "" if value is None else java.text(value)


class _Side:
    """The reader or the writer, with the record on its edge."""

    def __init__(self, node: Element, record: Element) -> None:
        self.node, self.kind = node, node.get("type")
        self.delimiter = _unescaped(record.get("fieldDelimiter", ","))
        self.line_end = _unescaped(re.split(r"\\+\|", record.get("recordDelimiter", "\\n"))[0]) or "\n"
        self.skipped = int(node.get("skipRows") or record.get("skipSourceRows") or 0)
        self.fields = [
            _Field(
                name := each.get("name", ""),
                each.get("label") or name,
                each.get("type", "string"),
                each.get("format"),
            )
            for each in record.iter("Field")
            if "__artificialType" not in each.attrib and each.find("attr[@name='__artificialType']") is None
        ]

    def option(self, name: str) -> str:
        return self.node.get(name) or self.node.findtext(f"attr[@name='{name}']") or ""

    def mapping(self) -> Iterator[tuple[str, str, dict[str, str], int]]:
        text = re.sub(r"<\?xml.*?\?>", "", self.option("mapping"))
        return events(io.BytesIO(text.encode()), "Its mapping")


def _unescaped(text: str) -> str:
    return text.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r")


def _key(name: str) -> str:
    return re.sub(r"_x([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), local_name(name))


def _reader(side: _Side) -> Callable[[Any], Iterable[Row]]:
    if side.kind == "DATA_READER":
        quoting: Any = csv.QUOTE_NONE if side.option("quotedStrings") == "false" else csv.QUOTE_MINIMAL

        def read_text(payload: Any) -> Iterable[Row]:
            text = io.TextIOWrapper(
                as_document(payload).open(), side.option("charset") or "utf-8-sig", newline=""
            )
            for cells in islice(
                filter(None, csv.reader(text, delimiter=side.delimiter, quoting=quoting)), side.skipped, None
            ):
                cells = [cell.strip() for cell in cells] if side.option("trim") == "true" else cells
                if len(cells) != len(side.fields):
                    raise ValueError(f"A row has {len(cells)} fields, but the graph has {len(side.fields)}.")
                yield {field.name: field.typed(cell) for field, cell in zip(side.fields, cells, strict=True)}

        return read_text
    mapped = {each.get("cloverField"): each for kind, _, each, _ in side.mapping() if kind == START}
    keys = [
        (field, _key(found["xpath"]), found.get("trim") == "true")
        for field in side.fields
        if (found := mapped.get(field.name))
    ]

    def read_map(item: Any) -> Row:
        values = ((field, java.select(item, key), trims) for field, key, trims in keys)
        return {
            field.name: field.typed(value.strip() if trims and isinstance(value, str) else value)
            for field, value, trims in values
        }

    return lambda payload: map(read_map, [value] if isinstance(value := seen(payload), Mapping) else value)


def _map_writer(side: _Side) -> Callable[[Iterable[Row], bool], Any]:
    keys, name = dict[str, str](), ""
    for kind, value, attributes, _ in side.mapping():
        if kind == START:
            name = next(
                (text for key, text in attributes.items() if local_name(key) in ("name", "key")), value
            )
        texts = (
            {name: value}
            if kind == TEXT
            else {name if local_name(key) == "value" else key: text for key, text in attributes.items()}
        )
        keys |= {_key(key): found[1] for key, text in texts.items() if (found := _REFERENCE.fullmatch(text))}

    def write(rows: Iterable[Row], is_single: bool) -> Any:
        maps = hold_items({key: row.get(field) for key, field in keys.items()} for row in rows)
        return next(iter(maps)) if is_single else maps

    return write


def _text_writer(side: _Side) -> Callable[[Iterable[Row], bool], Any]:
    fields = [field for field in side.fields if field.name not in side.option("excludeFields").split(";")]
    header = [[field.label for field in fields]] * (side.option("outputFieldNames") == "true")
    quoting: Any = csv.QUOTE_ALL if side.option("quotedStrings") == "true" else csv.QUOTE_MINIMAL
    format = Format("text/csv", {"encoding": side.option("charset") or "utf-8", "separator": side.delimiter})

    def encoded(rows: Iterable[Row]) -> Iterator[bytes]:
        lines = chain(header, ([field.written(row.get(field.name)) for field in fields] for row in rows))
        for group in in_groups(lines, 1000):
            text = io.StringIO()
            csv.writer(
                text, delimiter=side.delimiter, lineterminator=side.line_end, quoting=quoting
            ).writerows(group)
            yield text.getvalue().encode(format.properties["encoding"])

    return lambda rows, is_single: Document(format, data=hold_bytes(encoded(rows)))


def _parts(graph: Element) -> tuple[_Side, str, _Side]:
    nodes = list(graph.iter("Node"))
    found = [
        [each for each in nodes if each.get("type") in kinds] for kinds in (_READERS, ("REFORMAT",), _WRITERS)
    ]
    if len(nodes) != 3 or not all(found):
        kinds = ", ".join(str(each.get("type")) for each in nodes)
        raise UsageError(
            f"Only flat graphs from maps or CSV, to maps or CSV, are supported. This one has: {kinds}."
        )
    (reader,), (transform,), (writer,) = found

    def side(node: Element, end: str, label: str) -> _Side:
        edge = next(
            (each for each in graph.iter("Edge") if each.get(end, "").partition(":")[0] == node.get("id")),
            None,
        )
        wanted = ("_type", label) if edge is None else ("id", edge.get("metadata"))
        records = [each.find("Record") for each in graph.iter("Metadata") if each.get(wanted[0]) == wanted[1]]
        if not records or records[0] is None:
            raise UsageError(f"The graph has no metadata for its {node.get('type')}.")
        return _Side(node, records[0])

    script = transform.findtext("attr[@name='melScript']")
    if script is None:
        raise UsageError("The graph's script is not in MEL.")
    return side(reader, "fromNode", "Input"), script, side(writer, "toNode", "Output")


@mule3.config("data-mapper:config")
def _config(compiler: Compiler, node: Node) -> Node:
    node.need("transformationGraphPath")
    return node


@mule3.processor("data-mapper:transform", harmless=True)
def _transform(compiler: Compiler, node: Node) -> Processor:
    node.ignore("stream")
    config = compiler.config(node, "data-mapper:config")
    file = compiler.layout.find(config.need("transformationGraphPath"))
    where = Node("Graph", compiler.layout.label(file), 1, compiler.properties)
    try:
        reader, script, writer = _parts(fromstring(file.read_bytes()))
        read, write = _reader(reader), (_map_writer if writer.kind == "MAP_WRITER" else _text_writer)(writer)
    except (ParseError, ValueError, KeyError) as error:
        raise where.refusal(f"The graph cannot be used: {error}") from None
    program = mel_of(compiler).program(where, script)

    def mapped(event: Event) -> Iterator[Row]:
        for number, row in enumerate(read(event.payload)):
            output: Row = {}
            program(event, {"input": {"__id": str(number), **row}, "output": output})
            yield {field.name: field.typed(output.get(field.name)) for field in writer.fields}

    def run(event: Event) -> None:
        is_single = reader.kind == "BEAN_READER" and isinstance(seen(event.payload), Mapping)
        try:
            event.payload = write(mapped(event), is_single)
        except (ValueError, TypeError, AttributeError, csv.Error) as error:
            raise failure("MULE:TRANSFORMATION", f"{where.file}: {error}") from None

    return run
