"""Cuts a source into blocks, to store them or to compare them with those that are stored."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from hinny.engine.failures import Describer
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, UsageError
from hinny.model.source import Chunk, Loading, Source, current_loading
from hinny.model.step import LOAD
from hinny.store import values
from hinny.store.block import Block, encode_input
from hinny.store.instance import InstanceFile

Opener = Callable[[], Any]
_MOST_SOURCES = 1000


def check_records(records: object, what: str) -> None:
    if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
        hint = " To read a file, give files.read(path)." if isinstance(records, str) else ""
        raise UsageError(
            f"{what} must be a list, a generator or a source of records, not {type(records).__name__}.{hint}"
        )


def _unstorable(payload: Any) -> tuple[str, str]:
    return scrub(reprlib.repr(payload)), f"The record cannot be stored: {values.why_unstorable(payload)}"


def _chunks_of(items: Iterable[Any], loading: Loading, size: int, limit: int | None) -> Iterator[Chunk]:
    chunk, lines = Chunk([]), list[Any]()

    def finished() -> Iterator[Chunk]:
        nonlocal chunk, lines
        if chunk.values:
            yield replace(chunk, lines=lines if chunk.file else None)
        chunk, lines = Chunk([]), []

    for item in islice(items, limit):
        file, line = loading.origin or (None, None)
        if loading.unreadable or file != chunk.file or len(lines) == size:
            yield from finished()
            yield from loading.unreadable
            loading.unreadable.clear()
            chunk.file = file
        try:
            # A generator may change and yield the same object again.
            chunk.values.append(values.copy(item))
        except Exception:
            text, chunk.errors[len(lines)] = _unstorable(item)
            chunk.values.append(text)
        lines.append(line)
    yield from finished()
    yield from loading.unreadable


def _slice(chunk: Chunk, start: int, stop: int) -> Chunk:
    errors = (
        {n - start: chunk.errors[n] for n in range(start, stop) if n in chunk.errors} if chunk.errors else {}
    )
    lines = chunk.lines and chunk.lines[start:stop]
    return Chunk(chunk.values[start:stop], chunk.columns, chunk.separator, chunk.file, lines, errors)


def _join(pieces: list[Chunk]) -> Chunk:
    if len(pieces) == 1:
        return pieces[0]
    same_form = len({piece.separator for piece in pieces}) == 1
    joined = Chunk([], pieces[0].columns, pieces[0].separator if same_form else None, pieces[0].file)
    for piece in pieces:
        joined.errors.update((len(joined.values) + n, message) for n, message in piece.errors.items())
        if same_form or not piece.separator:
            joined.values += piece.values
        else:
            joined.values += (
                v if n in piece.errors else v.split(piece.separator) for n, v in enumerate(piece.values)
            )
    if all(piece.lines for piece in pieces):
        joined.lines = list(chain.from_iterable(piece.lines or () for piece in pieces))
    return joined


def _reblock(chunks: Iterable[Chunk], size: int, limit: int | None) -> Iterator[Chunk]:
    pieces: list[Chunk] = []
    room, left = size, float("inf") if limit is None else limit
    for chunk in chunks:
        if pieces and (chunk.columns, chunk.file) != (pieces[0].columns, pieces[0].file):
            yield _join(pieces)
            pieces, room = [], size
        start, end = 0, int(min(len(chunk.values), left))
        while start < end:
            stop = min(start + room, end)
            pieces.append(_slice(chunk, start, stop))
            room, start = room - (stop - start), stop
            if not room:
                yield _join(pieces)
                pieces, room = [], size
        if not (left := left - end):
            break
    if pieces:
        yield _join(pieces)


def blocks_of(
    opener: Opener, loading: Loading, size: int, limit: int | None = None
) -> Generator[Chunk, None, None]:
    """A block is short only at the end, and where the file or the columns change."""
    token = current_loading.set(loading)
    stream: Any = None
    try:
        source = opener()
        check_records(source, "What the job's input returns")
        stream = source.chunks(loading) if isinstance(source, Source) else iter(source)
        chunks = stream if isinstance(source, Source) else _chunks_of(stream, loading, size, limit)
        yield from _reblock(chunks, size, limit)
    finally:
        if isinstance(stream, Generator):
            stream.close()
        current_loading.reset(token)


def _encode(chunk: Chunk) -> bytes:
    """Fails the records that cannot be stored."""
    try:
        return encode_input(chunk)
    except Exception:
        for position, value in enumerate(chunk.values):
            if values.why_unstorable(value):
                chunk.values[position], chunk.errors[position] = _unstorable(value)
        return encode_input(chunk)


def store_block(file: InstanceFile, chunk: Chunk, describer: Describer) -> None:
    sources = file.summary.sources
    if chunk.file and chunk.file not in sources[-1:] and len(sources) < _MOST_SOURCES:
        sources.append(chunk.file)
    stored = file.add_block(len(chunk.values), _encode(chunk))
    if chunk.errors:
        block = Block(stored)
        for index, message in chunk.errors.items():
            raw = [chunk.values[index]]
            block.fail(index, *describer.describe(BadRecord(message), 0, LOAD, block.first + index, raw.copy))
        file.add_entry(block.entry())


def is_same_input(file: InstanceFile, opener: Opener) -> bool:
    count = 0
    with closing(blocks_of(opener, Loading(), file.summary.block_size)) as chunks:
        for count, chunk in enumerate(chunks, 1):
            if count > file.summary.blocks:
                return False
            block = file.block(count - 1)
            if _encode(chunk) != block.encoded_input() and not _equal(
                chunk.payloads(), block.chunk().payloads()
            ):
                return False
    return count == file.summary.blocks


def _equal(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    try:
        return bool(ours == theirs)
    except Exception:  # Such as arrays, whose comparison has no truth value.
        return False
