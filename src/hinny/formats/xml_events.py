"""XML of any size as a stream of events. No entity is expanded and nothing outside the stream is read."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any
from xml.parsers import expat

from hinny.formats import limits
from hinny.formats.text import BLOCK, decode
from hinny.model.errors import InputError

START, TEXT, END = "start", "text", "end"

#: The kind; the element's name as written, or the text; and for a start, the attributes and the line.
Event = tuple[str, str, dict[str, str], int]


def events(stream: IO[bytes], name: str, encoding: str | None = None) -> Iterator[Event]:
    """One text may come as several events. `encoding` overrules the one that the document declares."""
    return chain.from_iterable(_batches(stream, name, encoding))


def _batches(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[list[Event]]:
    parser = expat.ParserCreate(intern=None)
    parser.buffer_text = True
    # Default values of attributes could multiply a document's size, as entities can.
    parser.specified_attributes = True
    found, inside, none = list[Event](), list[str](), dict[str, str]()

    def error(problem: str) -> InputError:
        return InputError(f"{name} line {parser.CurrentLineNumber}: {problem}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        inside.append(tag)
        if len(inside) > limits.MAX_DEPTH:
            raise error(f"the file is {limits.TOO_DEEP}")
        found.append((START, tag, attributes, parser.CurrentLineNumber))

    def refuse_entity(entity: str, *_: Any) -> None:
        raise error(f"the entity &{entity}; is refused, since entities can read files or fill the memory.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: found.append((END, inside.pop(), none, 0))
    parser.CharacterDataHandler = lambda text: found.append((TEXT, text, none, 0))
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity

    raw = iter(lambda: stream.read(BLOCK), b"")
    blocks: Iterator[Any] = decode(stream, name, encoding) if encoding else raw
    # People leave an empty line above the declaration, where XML allows none.
    block: Any = next(blocks, b"")
    declared = block.lstrip()
    if declared[:5] in ("<?xml", b"<?xml") and (blank := len(block) - len(declared)):
        close = declared.find("?>" if encoding else b"?>") + 2
        block = declared[:close] + block[:blank] + declared[close:]
    silent = 0  # Bytes since the last tag.
    while True:
        try:
            parser.Parse(block, not block)
        except expat.ExpatError as problem:
            advice = " If the file is not in the encoding that it declares, pass encoding=."
            advice *= "token" in str(problem)
            raise error(f"not XML: {expat.ErrorString(problem.code)}.{advice}") from None
        except (ValueError, LookupError):
            raise error("the declared encoding cannot be used as it is. Name it with encoding=.") from None
        silent = 0 if any(event[0] != TEXT for event in found) else silent + len(block)
        if silent > limits.MAX_RECORD:
            raise limits.too_large(name, parser.CurrentLineNumber)
        yield found
        found.clear()
        if not block:
            return
        block = next(blocks, b"")


def local_name(name: str) -> str:
    return name.rpartition(":")[2]
