"""XML as objects. Attributes and namespaces ride on the keys, and on the values that were under them."""

from itertools import groupby
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options, Source
from hinny.dataweave.formats.xml_writer import XSI
from hinny.dataweave.runtime.values import Entries, Key, Namespace, Pair, make_key, make_object, note
from hinny.formats.xml_events import END, START, events

OPTIONS = {"nullValueOn": ("blank", "empty", "none")}
_XML = Namespace("xml", "http://www.w3.org/XML/1998/namespace")
Prefixes = dict[str, Namespace | None]


def _named(written: str, prefixes: Prefixes, source: Source, line: int) -> tuple[str, Namespace | None]:
    prefix, _, name = written.rpartition(":")
    if prefix not in prefixes:
        raise Error(f"{source.name} line {line}: not XML: the prefix {prefix} is not declared.")
    return name, prefixes[prefix]


def _content(parts: list[Any], null_on: str) -> Any:
    if all(type(part) is str for part in parts):
        text = "".join(parts)
        return (
            None if (null_on == "blank" and not text.strip()) or (null_on == "empty" and not text) else text
        )
    pairs: list[Pair] = []
    for is_text, run in groupby(parts, lambda part: type(part) is str):
        if not is_text:
            pairs += run
        elif (text := "".join(run)).strip():
            pairs.append(("__text", text))
    return make_object(pairs)


def read(source: Source, options: Options) -> Any:
    # For each open element: its key, whether it is nil, the prefixes in force, and its texts and children.
    stack: list[tuple[str, bool, Prefixes, list[Any]]] = [("", False, {"": None, "xml": _XML}, [])]
    for event, text, attributes, line in events(source.stream, source.name, source.encoding or None):
        if event == START:
            prefixes, own, nil = stack[-1][2], {}, False
            declared = {k[6:]: uri for k, uri in attributes.items() if k.partition(":")[0] == "xmlns"}
            if declared:
                prefixes = prefixes | {k: Namespace(k, uri) if uri else None for k, uri in declared.items()}
            for written, value in attributes.items():
                if written.partition(":")[0] != "xmlns":
                    name, namespace = (
                        _named(written, prefixes, source, line) if ":" in written else (written, None)
                    )
                    if name == "nil" and namespace and namespace.uri == XSI.uri:
                        nil = value == "true"
                    else:
                        own[make_key(name, namespace, None)] = value
            stack.append((make_key(*_named(text, prefixes, source, line), own), nil, prefixes, []))
        elif event == END:
            key, nil, _, parts = stack.pop()
            content = None if nil else _content(parts, options["nullValueOn"])
            if type(key) is Key or type(content) is Entries:
                content = note(content, {}, key if type(key) is Key else Key(key))
            stack[-1][3].append((key, content))
        else:
            stack[-1][3].append(text)
    return _content(stack[0][3], "none")
