"""Reads the elements at one path of an XML file as records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import IO, Any

from hinny.formats import limits
from hinny.formats.reader import Item, Reader
from hinny.formats.text import check_encoding
from hinny.formats.xml_events import END, START, Event, events, local_name
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk

_MOST_KINDS = 10_000


@dataclass(kw_only=True)
class XmlReader(Reader):
    """The stream must be seekable: it is read again if `record_path` is not given, or matches nothing."""

    encoding: str | None = None
    #: Such as "orders/order". It matches the end of an element's path, or all of it if it starts with "/".
    record_path: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)
        if self.record_path is not None and not (
            isinstance(self.record_path, str) and _steps(self.record_path)
        ):
            raise UsageError('record_path= is text such as "orders/order".')

    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        return self.gather(self._items(stream, name), name)

    def _items(self, stream: IO[bytes], name: str) -> Iterator[Item]:
        def from_start() -> Iterator[Event]:
            stream.seek(0)
            return events(stream, name, self.encoding)

        path = self.record_path or _find_records(_survey(from_start(), name), name)
        if path is None:
            return
        steps, anchored = _steps(path), path.startswith("/") and not path.startswith("//")
        matched = empty_parent = False
        inside: list[str] = []
        reading, before = from_start(), END
        for event in reading:
            kind, tag = event[:2]
            if kind == START:
                inside.append(tag)
                before = START
                if _matches(inside, steps, anchored):
                    yield _record(event, reading, name, keep_text=self.columns is not None)
                    matched, before = True, END
                    inside.pop()
            elif kind == END:
                empty_parent |= before == START and len(steps) > 1 and _matches(inside, steps[:-1], anchored)
                before = END
                inside.pop()
        if not (matched or empty_parent):
            known = ", ".join(_survey(from_start(), name).paths()[:12])
            raise InputError(f"{name}: record_path={path!r} matches nothing. The file has: {known}.")


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def _matches(inside: list[str], steps: list[str], anchored: bool) -> bool:
    if len(inside) < len(steps) or (anchored and len(inside) > len(steps)):
        return False
    pairs = zip(reversed(inside), reversed(steps), strict=False)
    return all(step in (tag, local_name(tag), "*") for tag, step in pairs)


def _own(attributes: dict[str, str]) -> dict[str, Any]:
    """The attributes that are data, as keys of a payload."""
    return {
        f"@{key}": text for key, text in attributes.items() if key.partition(":")[0] not in ("xmlns", "xsi")
    }


def _record(first: Event, reading: Iterator[Event], name: str, *, keep_text: bool) -> Item:
    """Reads on to the end of the element that `first` starts."""
    # For each open element: its attributes, its fields and the pieces of its text.
    open_: list[tuple[dict[str, str], dict[str, Any], list[str]]] = []
    raw: list[str] = []
    size, elements, event = 0, 0, first
    while True:
        kind, text, attributes, _ = event
        size += len(text) + 2
        if keep_text:
            raw.append(_markup(event))
        if kind == START:
            elements += 1
            if elements > limits.MAX_RECORD_ELEMENTS:
                raise InputError(
                    f"{name} line {first[3]}: a record has more than {limits.MAX_RECORD_ELEMENTS:,} "
                    "elements, which is the limit."
                )
            open_.append((attributes, _own(attributes) if attributes else {}, []))
            if attributes:
                size += sum(map(len, attributes)) + sum(map(len, attributes.values()))
        elif kind == END:
            value = _value(*open_.pop())
            if not open_:
                return Item(first[3], value, "".join(raw), None, size)
            fields = open_[-1][1]
            if text not in fields:
                fields[text] = value
            elif isinstance(fields[text], list):
                fields[text].append(value)
            else:
                fields[text] = [fields[text], value]
        else:
            open_[-1][2].append(text)
        if size > limits.MAX_RECORD:
            raise limits.too_large(name, first[3])
        event = next(reading)


def _value(attributes: dict[str, str], fields: dict[str, Any], pieces: list[str]) -> Any:
    text = "".join(pieces)
    if not fields:
        return None if attributes.get("xsi:nil") in ("true", "1") else text
    if text.strip():
        fields["#text"] = text
    return fields


def _markup(event: Event) -> str:
    kind, text, attributes, _ = event
    if kind == START:
        return "<" + text + "".join(f' {key}="{escape(value)}"' for key, value in attributes.items()) + ">"
    return f"</{text}>" if kind == END else escape(text, quote=False)


@dataclass(slots=True)
class _Kind:
    """All the elements at one path."""

    path: str
    count: int = 0
    has_attributes: bool = False
    has_text: bool = False
    children: dict[str, _Kind] = field(default_factory=dict)

    def paths(self) -> list[str]:
        below = [path for child in self.children.values() for path in child.paths()]
        return sorted(filter(None, [self.path, *below]), key=lambda path: path.count("/"))

    @property
    def has_fields(self) -> bool:
        return bool(self.children) or self.has_attributes

    @property
    def holds_list(self) -> bool:
        if len(self.children) == 1:
            return any(child.has_fields or child.count > 1 for child in self.children.values())
        return any(child.count > 1 and child.has_fields for child in self.children.values())


def _survey(reading: Iterator[Event], name: str) -> _Kind:
    inside, kinds = [_Kind("")], 0
    for kind, text, attributes, _ in reading:
        here = inside[-1]
        if kind == START:
            if text not in here.children:
                here.children[text] = _Kind(f"{here.path}/{text}")
                kinds += 1
                if kinds > _MOST_KINDS:
                    raise InputError(
                        f"{name} has too many kinds of element to look through. Pass record_path=."
                    )
            child = here.children[text]
            child.count += 1
            if attributes and not child.has_attributes:
                child.has_attributes = bool(_own(attributes))
            inside.append(child)
        elif kind == END:
            inside.pop()
        elif not here.has_text:
            here.has_text = not text.isspace()
    return inside[0]


def _find_records(document: _Kind, name: str) -> str | None:
    """The path of the records, where the file leaves no doubt. None if it holds none."""
    (root,) = document.children.values()
    here = root
    while here.count == 1:
        children = list(here.children.values())
        if not children:
            return here.path if here.has_text or (here is not root and here.has_attributes) else None
        lists = [child for child in children if child.count > 1 or child.holds_list]
        values = [child for child in children if child.has_text and child.count == 1]
        others = [child for child in children if child.has_fields and child not in lists]
        if len(children) == 1 and not (values and not children[0].has_attributes):
            here = children[0]
        elif not lists and (values or here is not root or not others):
            break
        elif len(lists) == 1 and not (here is not root and (values or here.has_attributes)):
            here = lists[0]
        else:
            # One order with several lines looks the same as a batch with a header and several orders.
            choices = " or ".join(repr(kind.path) for kind in [*(lists or others)[:6], here])
            raise InputError(
                f"{name}: it is not clear which elements are the records. Pass record_path={choices}."
            )
    return here.path
