"""A configuration file as elements, which notice what of them nobody has read."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import overload

from hinny.formats.xml_events import START, TEXT, events
from hinny.masking.secrets import scrub
from hinny.model.errors import InputError
from hinny.mule.reading.problems import Problem, Refusal, Unresolved
from hinny.mule.reading.properties import Properties

_SCHEMAS = re.compile(r"https?://www\.(?:mulesoft|springframework)\.(?:org|com)/schema/(?:mule/)?(.+?)/?")
_PREFIXES = {"core": "", "ee/core": "ee", "beans": "spring"}
_NOTES = ("documentation", "metadata", "tracking", "xsi")
#: These tune Mule's threads, pools, buffers and editor, or reconnect as hinny always does.
_WITHOUT_EFFECT = re.compile(
    r"annotations|description|reconnect(ion|-forever)?|expiration-policy|tracking:.*"
    r"|(\w+:)?(connection-)?pooling-profile"
    r"|(ee:)?(non-)?repeatable-(in-memory-|file-store-)?(stream|iterable)"
)
_PROPERTY_CALL = re.compile(r"""#\[\s*(?:Mule::)?p\(\s*(['"])([^'"$]+)\1\s*\)\s*]""")
#: Stands for a value that is not known yet, while the rest of its element is checked.
_SOME_TEXT = "1"
_TIME_UNITS = {"NANOSECONDS": 1e-9, "MICROSECONDS": 1e-6, "MILLISECONDS": 1e-3, "SECONDS": 1.0}
_TIME_UNITS |= {"MINUTES": 60.0, "HOURS": 3600.0, "DAYS": 86400.0}


#: Gives the value of an attribute that is an expression, or None while there is no event to work it out for.
computing: ContextVar[Callable[[Node, str, str], str | None] | None] = ContextVar("computing", default=None)


class Node:
    """An element. Its `tag` has the usual prefix of its namespace, whichever prefix the file uses."""

    def __init__(self, tag: str, file: str, line: int, properties: Properties) -> None:
        self.tag, self.file, self.line = tag, file, line
        self.namespace, _, self.name = tag.rpartition(":")
        #: As written, with any ${...} still in them.
        self.attributes: dict[str, str] = {}
        #: Its doc:name and doc:id.
        self.labels: list[str] = []
        self.raw_text = ""
        self.children: list[Node] = []
        #: It is compiled, and so checked, by itself and not with its parent.
        self.stands_alone = False
        self._properties = properties
        self._read: set[str] = set()
        self._is_taken = False

    def __repr__(self) -> str:
        return f"<{self.tag}> at {self.place}"

    @property
    def place(self) -> str:
        return f"{self.file} line {self.line}"

    def problem(self, message: str) -> Problem:
        return Problem(self.file, self.line, scrub(message))

    def refusal(self, message: str) -> Refusal:
        """A property that is blank is the likely cause, since templates come with blanks to fill in."""
        for text in self.attributes.values():
            if found := re.fullmatch(r"\s*\$\{([^{}]+)}\s*", text):
                with suppress(Unresolved):
                    if not self._properties.fill(text).strip():
                        message += f" The property {found[1]} is blank. Give it with -D {found[1]}=VALUE."
        return Refusal(self.problem(message))

    def filled(self, text: str, *, is_secret: bool = False) -> str:
        try:
            return self._properties.fill(text, is_secret=is_secret)
        except Unresolved as error:
            raise self.refusal(str(error)) from None

    # Attributes

    @overload
    def get(self, name: str) -> str | None: ...
    @overload
    def get(self, name: str, default: str) -> str: ...
    def get(self, name: str, default: str | None = None) -> str | None:
        self._read.add(name)
        return self.filled(self.attributes[name]) if name in self.attributes else default

    def need(self, name: str) -> str:
        if not (value := self.get(name)):
            raise self.refusal(f"<{self.tag}> needs the attribute {name}.")
        return value

    def fixed(self, name: str, default: str = "", *, is_secret: bool = False) -> str:
        """An attribute that the element is built with. If it is an expression, `computing` has its value."""
        self._read.add(name)
        value = self.filled(self.attributes.get(name, ""), is_secret=is_secret)
        if called := _PROPERTY_CALL.fullmatch(value):
            try:
                value = self._properties.get(called[2], is_secret=is_secret) or ""
            except Unresolved as error:
                raise self.refusal(str(error)) from None
        elif value.startswith("#["):
            if (compute := computing.get()) is None:
                raise self.refusal(f"{name} of <{self.tag}> cannot be an expression. Use a ${{property}}.")
            if (computed := compute(self, name, value)) is None:
                return default or _SOME_TEXT
            value = computed
        return value or default

    def secret(self, name: str) -> str:
        value = self.fixed(name, is_secret=True)
        self._properties.note_secret(value)
        return value

    def choice(self, name: str, options: Collection[str], default: str) -> str:
        value = self.fixed(name, default).strip()
        for option in options:
            if option.lower() == value.lower():
                return option
        raise self.refusal(
            f'{name}="{value}" of <{self.tag}> is not supported. It takes: {", ".join(options)}.'
        )

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, ("true", "false"), str(default)) == "true"

    def only(self, name: str, *values: str) -> None:
        """Refuses any value but these, which all ask for what happens anyway."""
        self.choice(name, values, values[0])

    def number(self, name: str, default: int | None = None, *, least: int = 0) -> int:
        text = self.fixed(name, "" if default is None else str(default)).strip() or self.need(name)
        if not re.fullmatch(r"[+-]?\d{1,19}", text) or int(text) < least:
            raise self.refusal(f'{name}="{text}" of <{self.tag}> must be a whole number from {least} up.')
        return int(text)

    def seconds(self, name: str, default: int, unit: str, default_unit: str = "MILLISECONDS") -> float:
        return (
            self.number(name, default, least=-1) * _TIME_UNITS[self.choice(unit, _TIME_UNITS, default_unit)]
        )

    def ignore(self, *names: str) -> None:
        """For attributes that change no result."""
        self._read.update(names)

    def ignore_all(self) -> None:
        """For an element that something else stands in for."""
        self.ignore(*self.attributes)
        self.drop(*(child.tag for child in self.children))

    # Content

    def text(self) -> str:
        return self.filled(self.raw_text).strip()

    def all(self, *names: str) -> list[Node]:
        """The children with these names. A name without a prefix is also one of this element's namespace."""
        tags = {*names, *(f"{self.namespace}:{name}" for name in names)}
        found = [child for child in self.children if child.tag in tags]
        for child in found:
            child._is_taken = True
        return found

    def child(self, *names: str) -> Node | None:
        found = self.all(*names)
        if len(found) > 1:
            raise found[1].refusal(f"<{self.tag}> takes only one <{found[0].tag}>.")
        return found[0] if found else None

    def need_child(self, *names: str) -> Node:
        if found := self.child(*names):
            return found
        if others := self.rest():
            raise others[0].unsupported()
        raise self.refusal(f"<{self.tag}> needs a <{names[0]}> inside it.")

    def child_text(self, name: str) -> str | None:
        """A parameter, which is a child's text or, in some versions of a connector, an attribute."""
        child = self.child(name)
        return child.text() if child else self.get(re.sub(r"-(\w)", lambda letter: letter[1].upper(), name))

    def drop(self, *names: str) -> None:
        """For children that change no result."""
        for child in self.all(*names):
            child.stands_alone = True

    def rest(self) -> list[Node]:
        """The children that nothing has asked for."""
        return [child for child in self.children if not child._is_taken]

    def descendants(self) -> Iterator[Node]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def unsupported(self) -> Refusal:
        return self.refusal(f"The element <{self.tag}> is not supported here.")

    def unread(self) -> Iterator[Problem]:
        for name in self.attributes:
            if name not in self._read:
                yield self.problem(f"The attribute {name} of <{self.tag}> is not supported.")
        for child in self.children:
            if not child.stands_alone:
                yield from child.unread() if child._is_taken else child.unsupported().problems


def _prefix(uri: str) -> str:
    if known := _SCHEMAS.fullmatch(uri):
        return _PREFIXES.get(known[1], known[1].removeprefix("ee/"))
    return "xsi" if uri.endswith("XMLSchema-instance") else f"{{{uri}}}"


def parse(data: bytes, file: str, properties: Properties) -> Node:
    top = Node("", file, 1, properties)
    stack: list[tuple[Node, dict[str, str]]] = [(top, {})]
    try:
        for kind, value, attributes, line in events(io.BytesIO(data), file):
            parent, prefixes = stack[-1]
            if kind == TEXT:
                parent.raw_text += value
            elif kind != START:
                stack.pop()
            else:
                declared = {name[6:]: uri for name, uri in attributes.items() if name.startswith("xmlns")}
                prefixes = prefixes | {name: _prefix(uri) for name, uri in declared.items()}
                written, _, name = value.rpartition(":")
                node = Node(f"{prefixes.get(written, written)}:{name}".lstrip(":"), file, line, properties)
                if written not in prefixes and parent is not top:
                    node = Node(f"{{no namespace}}{value}", file, line, properties)
                for key, text in attributes.items():
                    written = key.rpartition(":")[0]
                    is_note = written == "doc" or (written and prefixes.get(written) in _NOTES)
                    if not is_note and not key.startswith("xmlns"):
                        node.attributes[key] = text
                    elif (
                        key.endswith((":name", ":id"))
                        and prefixes.get(written, "documentation") == "documentation"
                    ):
                        node.labels.insert(0 if key.endswith(":name") else 1, text)
                if not _WITHOUT_EFFECT.fullmatch(node.tag):
                    parent.children.append(node)
                stack.append((node, prefixes))
    except InputError as error:
        where = re.match(rf"{re.escape(file)} line (\d+): (.*?\.)(?: If the file|$)", str(error))
        line, reason = (int(where[1]), where[2]) if where else (1, str(error))
        raise Refusal(Problem(file, line, f"The file cannot be read: {reason}")) from None
    return top.children[0]
