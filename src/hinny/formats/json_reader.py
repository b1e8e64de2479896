"""Reads JSON and JSON Lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

from hinny.formats.json_cursor import JsonCursor, loads
from hinny.formats.reader import Item, Reader
from hinny.formats.text import check_encoding, decode, split_lines, whole_lines
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk

Path = tuple[str, ...]

# Keys that describe a list, as those of a service's answer or an export do.
_ABOUT_A_LIST = re.compile(
    "count|total|size|length|limit|offset|page|next|prev|cursor|more|done|link|meta|status|success|^ok$|error"
    "|version|generated|exported|timestamp|request|^@|^\\$",
    re.I,
)


@dataclass(kw_only=True)
class JsonLinesReader(Reader):
    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)

    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        blocks = whole_lines(decode(stream, name, self.encoding), name)
        head = list(islice(blocks, 2))
        blocks = chain(head, blocks)
        if _is_plain_json("".join(head)):
            return self.gather(_top_level(JsonCursor(blocks, name)), name)
        return self.gather(_lines(blocks), name)


def _is_plain_json(head: str) -> bool:
    """The text is one array of objects, or is indented, whatever its file is called."""
    first, _, rest = (part.strip() for part in head.lstrip().partition("\n"))
    return first in ("[", "{") or (first.startswith("[{") and not (rest and first.endswith("]")))


def _lines(blocks: Iterable[str]) -> Iterator[Item]:
    for number, text in enumerate(chain.from_iterable(map(split_lines, blocks)), 1):
        if text.strip():
            try:
                yield Item(number, loads(text), text, None, len(text))
            except ValueError as error:
                yield Item(number, None, text, str(error), len(text))


@dataclass(kw_only=True)
class JsonReader(JsonLinesReader):
    """Without `record_path`, a file that is one object is read twice, so its stream must be seekable."""

    #: The keys that lead to the records, as in "data.items". "." is the whole file.
    record_path: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.record_path, str | None):
            raise UsageError('record_path= is text such as "data.items".')

    def chunks(self, stream: IO[bytes], name: str) -> Iterator[Chunk]:
        cursor = JsonCursor(decode(stream, name, self.encoding), name)
        path = tuple(filter(None, (self.record_path or "").removeprefix("$.").split(".")))
        if not cursor.peek():
            raise InputError(f"{name} is empty, which is not JSON. A file without records holds [].")
        if self.record_path is None and cursor.peek() == "{":
            path = _find_records(cursor, name)
            stream.seek(0)
            cursor = JsonCursor(decode(stream, name, self.encoding), name)
        return self.gather(_at_path(cursor, path, name) if path else _top_level(cursor), name)


def _item(cursor: JsonCursor) -> Item:
    cursor.peek()
    line = cursor.line
    value, text, problem = cursor.value()
    return Item(line, value, text, problem, len(text))


def _records(cursor: JsonCursor) -> Iterator[Item]:
    if cursor.peek() == "[":
        for _ in cursor.elements():
            yield _item(cursor)
    else:
        yield _item(cursor)


def _top_level(cursor: JsonCursor) -> Iterator[Item]:
    while cursor.peek():
        yield from _records(cursor)


def _at_path(cursor: JsonCursor, path: Path, name: str) -> Iterator[Item]:
    reached = 0
    keys: list[str] = []

    def walk(depth: int) -> Iterator[Item]:
        nonlocal reached, keys
        if depth > reached:
            reached, keys = depth, []
        if depth == len(path):
            if cursor.peek() not in "[{":
                raise cursor.error(f"record_path={'.'.join(path)!r} leads to a single value, not to records.")
            yield from _records(cursor)
        elif cursor.peek() == "[":
            for _ in cursor.elements():
                yield from walk(depth)
        elif cursor.peek() == "{":
            for key in cursor.members():
                if depth == reached and len(keys) < 20 and key not in keys:
                    keys.append(key)
                # A key may itself hold dots.
                parts = tuple(key.split("."))
                if parts == path[depth : depth + len(parts)]:
                    yield from walk(depth + len(parts))
                else:
                    cursor.skip()
        else:
            cursor.skip()

    while cursor.peek():
        yield from walk(0)
    if reached < len(path):
        place = repr(".".join(path[:reached])) if reached else "The top level"
        found = ", ".join(keys) or "no keys"
        raise InputError(f"{name}: record_path={'.'.join(path)!r} matches nothing. {place} has: {found}.")


def _find_records(cursor: JsonCursor, name: str) -> Path:
    """The path of the one list of objects in an object. Empty if the object is itself a record."""
    full: list[Path] = []
    empty: list[Path] = []
    has_id = has_data = False

    def walk(path: Path) -> None:
        nonlocal has_id, has_data
        if cursor.peek() == "{":
            for key in cursor.members():
                walk((*path, *key.split(".")))
        elif cursor.peek() == "[":
            kinds = set()
            for _ in cursor.elements():
                kinds.add(cursor.peek())
                cursor.value()
            found = full if kinds & {"{", "["} else None if kinds else empty
            if found is not None and len(found) < 10:
                found.append(path)
            has_data |= found is not empty
        else:
            cursor.value()
            has_id |= len(path) == 1 and path[0].lower() == "id"
            has_data |= not any(map(_ABOUT_A_LIST.search, path))

    walk(())
    lists = full or empty
    if cursor.peek() or not lists:
        return ()
    # One order with its lines looks like a batch with its records, and one without lines like an empty batch.
    if len(lists) > 1 or (has_id if full else has_data):
        choices = " or ".join(repr(".".join(path)) for path in lists)
        raise InputError(
            f"{name}: it is not clear where the records are. Pass record_path={choices}, or '.' if the file "
            "is one record."
        )
    return lists[0]
