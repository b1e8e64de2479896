"""Objects as XML. An array repeats its key."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.formats.options import Options
from hinny.dataweave.runtime.coercion import describe, to_string, written
from hinny.dataweave.runtime.values import KINDS, Namespace, Pair, is_null, items, schema_of, streamed_entries

XSI = Namespace("xsi", "http://www.w3.org/2001/XMLSchema-instance")
OPTIONS = {
    "indent": True,
    "writeDeclaration": True,
    "writeNilOnNull": False,
    "escapeGT": False,
    "escapeCR": False,
    "defaultNamespace": "",
    "skipNullOn": ("", "elements", "attributes", "everywhere"),
    "inlineCloseOn": ("empty", "none"),
    "onInvalidChar": ("none", "ignore"),
}
_NAME = re.compile(r"[^\W\d][\w.:\u00b7-]*").fullmatch
_INVALID = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_IN_ATTRIBUTES = {"&": "&amp;", "<": "&lt;", '"': "&quot;", "\n": "&#xa;", "\r": "&#xd;", "\t": "&#x9;"}
_ATTRIBUTE = str.maketrans(_IN_ATTRIBUTES)
_NOTHING: Any = object()


@lru_cache(maxsize=1024)
def _checked(name: str) -> str:
    if not _NAME(name):
        raise Error(f"{describe(name)} cannot be the name of an XML element or attribute.")
    return name


class _Writer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.step = "  " if options["indent"] else ""
        self.skips = options["skipNullOn"]
        self.default = Namespace("", options["defaultNamespace"]) if options["defaultNamespace"] else None

    def _text(self, value: Any) -> str:
        text = written(value) if KINDS[type(value)] == "Number" else to_string(value)
        if found := _INVALID.search(text):
            if self.options["onInvalidChar"] != "ignore":
                raise Error(
                    f'XML cannot hold the character {found[0]!r}. To drop it, set onInvalidChar="ignore".'
                )
            return _INVALID.sub("", text)
        return text

    def _content(self, value: Any) -> str:
        text = self._text(value)
        if schema_of(value).get("cdata"):
            return f"<![CDATA[{text.replace(']]>', ']]]]><![CDATA[>')}]]>"
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace("]]>", "]]&gt;")
        text = text.replace(">", "&gt;") if self.options["escapeGT"] else text
        return text.replace("\r", "&#xd;") if self.options["escapeCR"] else text

    def _tag(self, key: Any, value: Any, outer: dict[str, str]) -> tuple[str, str, dict[str, str]]:
        """The element's name, its attributes as text, and the prefixes in force inside it."""
        prefixes, parts = outer, []

        def qualified(name: str, namespace: Namespace | None) -> str:
            nonlocal prefixes
            if namespace is None:
                return _checked(name)
            prefix, uri = namespace.prefix, namespace.uri
            if prefixes.get(prefix) != uri:
                prefixes = {**prefixes, prefix: uri}
                parts.append(f' xmlns{prefix and ":" + _checked(prefix)}="{uri.translate(_ATTRIBUTE)}"')
            return _checked(f"{prefix}:{name}" if prefix else name)

        name = qualified(to_string(key), getattr(key, "namespace", None) or self.default)
        for label, each in streamed_entries(getattr(key, "attributes", None) or {}):
            if is_null(each) and self.skips in ("attributes", "everywhere"):
                continue
            if isinstance(mentioned := schema_of(each).get("namespace"), Namespace):
                qualified("_", mentioned)
            text = "null" if is_null(each) else self._text(each).translate(_ATTRIBUTE)
            parts.append(f' {qualified(to_string(label), getattr(label, "namespace", None))}="{text}"')
        if is_null(value) and self.options["writeNilOnNull"]:
            parts.append(f' {qualified("nil", XSI)}="true"')
        return name, "".join(parts), prefixes

    def children(self, value: Any) -> Iterator[Pair]:
        for key, item in streamed_entries(value):
            if KINDS[type(item)] == "Array":
                rest = iter(items(item))
                yield key, next(rest, "")
                yield from ((key, each) for each in rest)
            elif not (is_null(item) and self.skips in ("elements", "everywhere")):
                yield key, item

    def element(self, key: Any, value: Any, margin: str, prefixes: dict[str, str]) -> Iterator[str]:
        name, attributes, prefixes = self._tag(key, value, prefixes)
        text, first = "", _NOTHING
        if KINDS[type(value)] == "Object":
            children = self.children(value)
            first = next(children, _NOTHING)
        elif not is_null(value):
            text = self._content(value)
        if first is _NOTHING:
            short = not text and self.options["inlineCloseOn"] == "empty"
            yield f"<{name}{attributes}/>" if short else f"<{name}{attributes}>{text}</{name}>"
            return
        yield f"<{name}{attributes}>"
        inner = margin + self.step
        for label, child in chain([first], children):
            if label == "__text":
                yield "" if is_null(child) else self._content(child)
            else:
                yield inner
                yield from self.element(label, child, inner, prefixes)
        yield f"{'' if label == '__text' else margin}</{name}>"


def write(value: Any, options: Options) -> Iterator[str]:
    writer, margin = _Writer(options), "\n" if options["indent"] else ""
    roots = writer.children(value) if KINDS[type(value)] == "Object" else iter(())
    if (root := next(roots, None)) is None:
        raise Error(f"Cannot write {describe(value)} as XML: it takes an Object with one key, the root.")
    if options["writeDeclaration"]:
        yield f"<?xml version='1.0' encoding='{options['encoding'] or 'UTF-8'}'?>{margin}"
    yield from writer.element(*root, margin, {"xml": "http://www.w3.org/XML/1998/namespace"})
    if second := next(roots, None):
        raise Error(f"Cannot write a second root, <{second[0]}>, in XML. Put the whole under one key.")
