"""Adds an instance's records to a file, once, however often its sink runs."""

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, NotRequired, TypedDict

from hinny.formats.csv_reader import CsvReader
from hinny.formats.text import decode
from hinny.model.errors import InputError, Misconfigured

_BLOCK = 2**20
_LEAD = 256


class Segment(TypedDict):
    """The bytes that one instance put in a file. It is kept in the sink's notes."""

    offset: int
    size: int
    digest: str
    #: Of the first line, by which the segment is found again after those before it have grown.
    lead: str
    #: How many lines before it were like its first.
    twins: NotRequired[int]
    #: Of the write, by which the file system can tell that it did not happen.
    token: NotRequired[str]


def blocks(stream: IO[bytes], offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    stream.seek(offset)
    while block := stream.read(_BLOCK if size is None else min(size, _BLOCK)):
        size = size and size - len(block)
        yield block


def digest(stream: IO[bytes], offset: int = 0, size: int | None = None) -> str:
    total = hashlib.sha256()
    for block in blocks(stream, offset, size):
        total.update(block)
    return total.hexdigest()


def _lead(line: bytes) -> str:
    return hashlib.blake2b(line[:_LEAD], digest_size=8).hexdigest()


def describe(records: IO[bytes], start: int, offset: int, old: IO[bytes] | None) -> Segment:
    """The segment that the bytes of `records` from `start` on will be, once they stand at `offset`."""
    size = records.seek(0, os.SEEK_END) - start
    records.seek(start)
    first = records.readline(_LEAD)
    segment = Segment(offset=offset, size=size, digest=digest(records, start), lead=_lead(first))
    if old is not None:
        segment["twins"] = sum(at < offset for at in _starts(old, lambda line: line.startswith(first)))
    return segment


def _starts(old: IO[bytes], is_wanted: Callable[[bytes], bool]) -> Iterator[int]:
    offset = old.seek(0)
    for line in old:
        if is_wanted(line):
            yield offset
        offset += len(line)


def _places(old: IO[bytes], segment: Segment) -> list[int]:
    return list(_starts(old, lambda line: _lead(line) == segment["lead"]))


def stands_at(old: IO[bytes], segment: Segment, offset: int) -> bool:
    return segment["size"] > 0 and digest(old, offset, segment["size"]) == segment["digest"]


def was_published(old: IO[bytes], segment: Segment) -> bool:
    """It may have moved since, but the same bytes from an earlier instance do not count."""
    if stands_at(old, segment, segment["offset"]):
        return True
    moved = _places(old, segment)[segment["twins"] :] if "twins" in segment else []
    return any(stands_at(old, segment, at) for at in moved)


def find(old: IO[bytes], segment: Segment) -> int | None:
    """Where a segment that was published stands now."""
    if stands_at(old, segment, segment["offset"]):
        return segment["offset"]
    starts = sorted(_places(old, segment), key=lambda start: abs(start - segment["offset"]))
    return next((start for start in starts if stands_at(old, segment, start)), None)


def options_to_match(
    old: IO[bytes], name: str, options: dict[str, Any], *, delimited: bool
) -> dict[str, Any]:
    """The writer's options, completed so that new records look like those in the file."""
    encoding = options.get("encoding", "utf-8")
    try:
        old.seek(0)
        for _ in decode(old, name, encoding):
            pass
        old.seek(0)
        if not delimited or not options.get("header", True):
            return options
        safe = options.get("spreadsheet_safe", True)
        known: dict[str, Any] = {"header_line": 1} if options.get("columns") else {}
        reader = CsvReader(
            encoding=encoding, delimiter=options.get("delimiter"), spreadsheet_safe=safe, **known
        )
        table = reader.table(old, name)
    except InputError as error:
        raise Misconfigured(f"Records cannot be appended: {error}") from None
    if table is None:
        return options
    names = list(table.layout.names)
    if len(table.layout.named) != len(names) or not set(options.get("columns") or ()) <= set(names):
        raise Misconfigured(
            f"Records cannot be appended to {name}: it has other columns ({', '.join(names)})."
        )
    old.seek(0)
    newline = "\r\n" if old.readline(_BLOCK).endswith(b"\r\n") else "\n"
    return {"newline": newline, **options, "columns": names, "delimiter": table.dialect.delimiter}
