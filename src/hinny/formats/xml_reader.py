"""Reads the elements at one path of an XML file as records."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import chain
from typing import Any

from hinny.formats import envelope, limits
from hinny.formats.reader import File, Reader
from hinny.formats.stretch import Item, Stretch, gathered
from hinny.formats.xml_events import END, START, Event, events, local_name
from hinny.model.errors import InputError, UsageError

_MOST_KINDS = 10_000
#: Where the standards of news feeds put the records, by the root's name and namespace.
_FEEDS = {"^rss ": "channel/item", "^feed .*/[Aa]tom": "entry", "^RDF .*/(rss|simple)/": "item"}


@dataclass(kw_only=True)
class XmlReader(Reader):
    encoding: str | None = None
    #: Such as "orders/order". It matches the end of an element's path, or all of it if it starts with "/".
    record_path: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record_path is not None and not (type(self.record_path) is str and _steps(self.record_path)):
            raise UsageError('record_path= is text such as "orders/order".')

    def read(self, file: File) -> Iterator[Stretch]:
        return gathered(self._items(file, file.name))

    def _items(self, file: File, name: str) -> Iterator[Item]:
        def from_start() -> Iterator[Event]:
            file.stream.seek(0)
            return events(file.stream, name, self.encoding)

        path = self.record_path or _find_records(_survey(from_start(), name), name)
        if path is None:
            return
        steps, anchored = _steps(path), path.startswith("/") and not path.startswith("//")
        # A file may be without records on some day, if it has the element that would hold them.
        inside: list[str] = []
        reading, before, is_right = from_start(), END, self.record_path is None
        for event in reading:
            if event[0] == START and _matches([*inside, event[1]], steps, anchored):
                yield _record(event, reading, name)
                is_right, before = True, END
            elif event[0] == START:
                inside, before = [*inside, event[1]], START
            elif event[0] == END:
                is_right |= before == START and len(steps) > 1 and _matches(inside, steps[:-1], anchored)
                inside, before = inside[:-1], END
        if not is_right:
            known = ", ".join(sorted(_survey(from_start(), name).paths(), key=lambda p: p.count("/"))[:12])
            raise InputError(f"{name}: record_path={path!r} matches nothing. The file has: {known}.")


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def _matches(inside: list[str], steps: list[str], anchored: bool) -> bool:
    if len(inside) < len(steps) or (anchored and len(inside) > len(steps)):
        return False
    pairs = zip(ends := inside[-len(steps) :], steps, strict=True)
    return ends == steps or all(step in (tag, local_name(tag), "*") for tag, step in pairs)


def _own(attributes: dict[str, str]) -> dict[str, Any]:
    """The attributes that are data, as keys of a payload."""
    return {f"@{key}": text for key, text in attributes.items() if key.split(":")[0] not in ("xmlns", "xsi")}


def _record(first: Event, reading: Iterator[Event], name: str) -> Item:
    """Reads on to the end of the element that `first` starts."""
    # For each open element: its attributes, its fields and the pieces of its text.
    inside, markup, size, elements, value = list[Any](), io.StringIO(), 0, 0, None
    for kind, text, attributes, _ in chain([first], reading):
        if kind is START:
            inside.append([attributes, _own(attributes) if attributes else {}, []])
            pairs = "".join([f' {k}="{escape(v)}"' for k, v in attributes.items()]) if attributes else ""
            text, elements = f"<{text}{pairs}>", elements + 1
            if elements > (most := limits.MAX_RECORD_ELEMENTS):
                raise InputError(f"{name} line {first[3]}: a record is past the limit of {most:,} elements.")
        elif kind is END:
            attributes, fields, pieces = inside.pop()
            if (own := "".join(pieces)) and fields and own.strip():
                fields["#text"] = own
            value = fields or (None if attributes and attributes.get("xsi:nil") in ("true", "1") else own)
            if not inside:
                break
            if text not in (parent := inside[-1][1]):
                parent[text] = value
            elif type(parent[text]) is list:
                parent[text].append(value)
            else:
                parent[text] = [parent[text], value]
            text = f"</{text}>"
        else:
            inside[-1][2].append(text)
            text = escape(text, quote=False) if "&" in text or "<" in text or ">" in text else text
        if (size := size + markup.write(text)) > limits.MAX_RECORD:
            raise limits.too_large(name, first[3])
    return Item(first[3], value, f"{markup.getvalue()}</{first[1]}>")


@dataclass(slots=True, eq=False)
class _Kind:
    """All the elements at one path."""

    path: str
    name: str
    count: int = 0
    has_text: bool = False
    attributes: dict[str, str] = field(default_factory=dict)
    children: dict[str, _Kind] = field(default_factory=dict)

    def paths(self) -> list[str]:
        return [self.path, *(path for child in self.children.values() for path in child.paths())]

    def is_list_of(self, child: _Kind) -> bool:
        one = child.name.lower()
        return self.name.lower() in (one + "s", one + "es", one[:-1] + "ies", one + "list", one + "set")

    def lists(self) -> list[_Kind]:
        """The children that repeat, that may repeat by their name, or that hold such."""
        return [c for c in self.children.values() if c.count > 1 or self.is_list_of(c) or c.lists()]


def _survey(reading: Iterator[Event], name: str) -> _Kind:
    inside, kinds = [_Kind("", "")], 0
    for kind, text, attributes, _ in reading:
        here = inside[-1]
        if kind is START:
            if (child := here.children.get(text)) is None:
                child = here.children[text] = _Kind(f"{here.path}/{text}", local_name(text))
                if (kinds := kinds + 1) > _MOST_KINDS:
                    raise InputError(f"{name} has too many kinds of element. Pass record_path=.")
            inside.append(child)
            child.count += 1
            child.attributes = child.attributes or attributes
        elif kind is END:
            inside.pop()
        elif not here.has_text:
            here.has_text = not text.isspace()
    return next(iter(inside[0].children.values()))


def _find_records(root: _Kind, name: str) -> str | None:
    """The path of the records, where the file leaves no doubt. None if it holds none."""
    for sign, path in _FEEDS.items():
        if re.search(sign, f"{root.name} {root.attributes.get('xmlns')}"):
            return f"{root.path}/{path}"
    here = root
    while here.count == 1 and (children := list(here.children.values())):
        lists, values = here.lists(), {each for each in children if not envelope.describes(each.name)}
        nested = [each for each in children if each.children or (_own(each.attributes) and not children[1:])]
        main, *rivals = lists or [each for each in nested if each in values] or nested or [here]
        beside = [each.name for each in children if each is not main]
        # The root's attributes describe the file, unless one is an id.
        beside += [key[1:] for key in _own(here.attributes) if here is not root or envelope.ID.fullmatch(key)]
        is_clear = not rivals and main is not here and (main in values or all(c is main for c in nested))
        if is_clear and here.is_list_of(main):
            return main.path
        if is_clear and envelope.wraps(main.name, beside):
            here = main
        elif lists or (here is root and not any(each.has_text for each in values)):
            raise envelope.unclear(name, [each.path for each in [*(lists or children), here]])
        else:
            return here.path
    return here.path if here.count > 1 or here.has_text or (here is not root and here.attributes) else None
