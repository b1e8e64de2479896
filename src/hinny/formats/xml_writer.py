"""Writes XML that the XML reader gives back with the same fields."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any
from xml.parsers import expat

from hinny.formats import limits
from hinny.formats.values import as_text, plain
from hinny.formats.writer import TextWriter
from hinny.model.errors import BadRecord, UsageError
from hinny.model.values import fields_of

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_IS_PLAIN = re.compile("[ -%'-;=?-\ud7ff]*").fullmatch
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})


@lru_cache(maxsize=4096)
def _is_name(name: str) -> bool:
    # Which letters beyond ASCII a name may hold is the parser's to say. A prefix would need a namespace.
    if not re.fullmatch(r"(xml:)?[^\s<>/=:\ud800-\udfff]+", name):
        return False
    try:
        expat.ParserCreate().Parse(f"<{name}/>", True)
    except expat.ExpatError:
        return False
    return True


def _escaped(value: Any, table: dict[int, str]) -> str:
    text = as_text(value)
    if forbidden := _FORBIDDEN.search(text):
        raise BadRecord(f"XML cannot hold the character {forbidden[0]!r}.")
    return text.translate(table)


def _element(tag: str, value: Any, depth: int) -> str:
    if depth > limits.MAX_DEPTH:
        raise BadRecord(f"The payload is {limits.TOO_DEEP}")
    if (value := plain(value)) is None:
        return f'<{tag} xsi:nil="true"/>'
    fields = None if type(value) is str else fields_of(value)
    if fields is None and not isinstance(value, list | tuple):
        return f"<{tag}>{_escaped(value, _IN_TEXT)}</{tag}>"
    attributes, content = [], []
    for key, item in ({"item": value} if fields is None else fields).items():
        if type(item) is type(key) is str and _is_name(key) and _IS_PLAIN(item):
            content.append(f"<{key}>{item}</{key}>")
        elif (key := as_text(key)) == "#text":
            content.append(_escaped(item, _IN_TEXT))
        elif not _is_name(key.removeprefix("@")):
            raise BadRecord(f"{key!r} cannot be a name in XML. Rename the key in a step.")
        elif key.startswith("@"):
            if plain(item) is not None:
                attributes.append(f' {key[1:]}="{_escaped(item, _IN_ATTRIBUTE)}"')
        else:
            repeated = isinstance(item, list | tuple) and fields_of(item) is None
            content += [_element(key, one, depth + 1) for one in (item if repeated else [item])]
    return f"<{tag}{''.join(attributes)}>{''.join(content)}</{tag}>"


@dataclass(kw_only=True)
class XmlWriter(TextWriter):
    #: The elements around each record, outermost first, and then its own.
    record_path: str = "records/record"

    def __post_init__(self) -> None:
        *self._around, self._tag = str(self.record_path).strip("/").split("/")
        if not self._around or not all(map(_is_name, [*self._around, self._tag])):
            raise UsageError('record_path= names the root and then the record, as in "orders/order".')

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        root, *inner = self._around
        code = self.encoding.replace("_", "-").upper().removesuffix("-SIG").replace("CP125", "windows-125")
        self.put(f'<?xml version="1.0" encoding="{code}"?>\n')
        self.put(f'<{root} xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">')
        self.put("".join(f"<{tag}>" for tag in inner) + "\n")

    def add(self, payload: Any) -> None:
        self.put(f"  {_element(self._tag, payload, len(self._around) + 1)}\n")

    def finish(self) -> None:
        self.put("".join(f"</{tag}>" for tag in reversed(self._around)) + "\n")
