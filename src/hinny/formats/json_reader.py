"""Reads JSON and JSON Lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, starmap

from hinny.formats import envelope
from hinny.formats.json_cursor import JsonCursor, loads
from hinny.formats.reader import File, Reader
from hinny.formats.stretch import Item, Stretch, gathered
from hinny.formats.text import decode, numbered_lines
from hinny.model.errors import InputError

Path = tuple[str, ...]


@dataclass(kw_only=True)
class JsonLinesReader(Reader):
    encoding: str | None = None

    def read(self, file: File) -> Iterator[Stretch]:
        lines = numbered_lines(file.stream, file.name, self.encoding)
        head = list(islice(lines, 2))
        first = head[0][1].strip() if head else ""
        # It may be one array of objects, or indented, whatever its file is called.
        if first in ("[", "{") or (first.startswith("[{") and not (head[1:] and first.endswith("]"))):
            return gathered(_at_path(self._cursor(file), (), file.name))
        return gathered(starmap(_line, chain(head, lines)))

    def _cursor(self, file: File) -> JsonCursor:
        file.stream.seek(0)
        return JsonCursor(decode(file.stream, file.name, self.encoding), file.name)


def _line(number: int, text: str) -> Item:
    try:
        return Item(number, loads(text), text)
    except ValueError as error:
        return Item(number, None, text, str(error))


@dataclass(kw_only=True)
class JsonReader(JsonLinesReader):
    #: The keys that lead to the records, as in "data.items". "." is the whole file.
    record_path: str | None = None

    def read(self, file: File) -> Iterator[Stretch]:
        cursor = self._cursor(file)
        path = tuple(filter(None, str(self.record_path or "").removeprefix("$.").split(".")))
        if not cursor.peek():
            raise InputError(f"{file.name} is empty, which is not JSON. A file without records holds [].")
        if self.record_path is None and cursor.peek() == "{":
            path = _find_records(cursor, file.name)
            cursor = self._cursor(file)
        return gathered(_at_path(cursor, path, file.name))


def _at_path(cursor: JsonCursor, path: Path, name: str) -> Iterator[Item]:
    """The elements of the lists at the path, and the objects there. An empty path is the top level."""
    #: By depth, the first keys that were seen there.
    seen: dict[int, dict[str, None]] = {}

    def walk(depth: int) -> Iterator[Item]:
        keys = seen.setdefault(depth, {})
        if depth == len(path):
            if path and cursor.peek() not in "[{":
                raise cursor.error(f"record_path={'.'.join(path)!r} leads to a single value, not to records.")
            for _ in cursor.elements() if cursor.peek() == "[" else [None]:
                cursor.peek()
                yield Item(cursor.line, *cursor.value())
        elif cursor.peek() == "[":
            for _ in cursor.elements():
                yield from walk(depth)
        elif cursor.peek() == "{":
            for key in cursor.members():
                keys.update({key: None} if len(keys) < 20 else {})
                # A key may itself hold dots.
                if (parts := tuple(key.split("."))) == path[depth : depth + len(parts)]:
                    yield from walk(depth + len(parts))
                else:
                    cursor.skip()
        else:
            cursor.skip()

    while cursor.peek():
        yield from walk(0)
    if (reached := max(seen)) < len(path):
        place = repr(".".join(path[:reached])) if reached else "The top level"
        found = ", ".join(seen[reached]) or "no keys"
        raise InputError(f"{name}: record_path={'.'.join(path)!r} matches nothing. {place} has: {found}.")


def _find_records(cursor: JsonCursor, name: str) -> Path:
    """The path of the one list of objects in an object. Empty if the object is itself a record."""
    full: list[Path] = []
    empty: list[Path] = []
    beside: set[str] = set()

    def walk(path: Path) -> None:
        if cursor.peek() == "{":
            for key in cursor.members():
                walk((*path, *key.split(".")))
        elif cursor.peek() == "[":
            kinds = {cursor.value()[1][0] for _ in cursor.elements()}
            found = full if kinds & {"{", "["} else [] if kinds else empty
            found.extend([path][: 10 - len(found)])
        else:
            cursor.value()
            if len(beside) < 1000 and not any(map(envelope.describes, path)):
                beside.add(".".join(path))

    walk(())
    lists = full or empty
    if cursor.peek() or not lists:
        return ()
    # An empty list may be the day's records, beside a full one of links or errors.
    is_doubtful = envelope.describes(lists[0][-1]) and not all(envelope.describes(e[-1]) for e in empty)
    if len(lists) > 1 or is_doubtful or not envelope.wraps(lists[0][-1], beside):
        raise envelope.unclear(name, [*(".".join(path) for path in full + empty), "."])
    return lists[0]
