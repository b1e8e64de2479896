"""Cuts a source into blocks, of so many records and so many bytes at most, and encodes them."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any

from hinny import pickling
from hinny.engine.lifecycle.request import Opener, check_records
from hinny.engine.lifecycle.tracing import Tracer
from hinny.masking.secrets import scrub
from hinny.model import tables
from hinny.model.errors import InputError
from hinny.model.source import Chunk, Loading, Source, current_loading
from hinny.model.step import Plan
from hinny.store.block import encode_input

#: A block of more than one record is cut short near this, unless its job asks for very many.
BLOCK_BYTES = 1_000_000


def size_at(plan: Plan, records_before: int) -> int:
    """Larger blocks cost less for each record. A hundredth of the input is too little to hold up the end."""
    return plan.block_size * (min(max(records_before // 10_000, 1), 5) if plan.blocks_grow else 1)


def _unstorable(payload: Any) -> tuple[str, str]:
    return scrub(reprlib.repr(payload)), f"The record cannot be stored: {pickling.why_unstorable(payload)}"


def _chunks_of(items: Iterable[Any], tracer: Tracer, size_at: Callable[[int], int]) -> Iterator[Chunk]:
    chunk, lines, weight, before, size = Chunk([]), list[Any](), 0, 0, size_at(0)

    def finished() -> Iterator[Chunk]:
        nonlocal chunk, lines, weight, before, size
        size = size_at(before := before + len(lines))
        if chunk.values:
            yield replace(chunk, lines=lines if chunk.file else None)
        chunk, lines, weight = Chunk([], file=chunk.file), [], 0

    for item in items:
        file, line = (tracer.has_followed and tracer.origin(item)) or (None, None)
        if tracer.unreadable or file != chunk.file:
            yield from finished()
            yield from tracer.unreadable
            tracer.unreadable.clear()
            chunk.file = file
        try:
            # A generator may change and yield the same object again.
            kept = pickling.keep(item)
        except Exception:
            kept, chunk.errors[len(lines)] = _unstorable(item)
        if type(kept) is pickling.Pickled:
            weight, kept = weight + len(kept.data), kept.copy()
        else:
            weight += sum(map(length_hint, kept.values())) if type(kept) is dict else length_hint(kept)
        chunk.values.append(kept)
        lines.append(line)
        if len(lines) == size or weight > BLOCK_BYTES:
            yield from finished()
    yield from finished()
    yield from tracer.unreadable


def _slice(chunk: Chunk, start: int, stop: int) -> Chunk:
    errors = {n - start: why for n, why in chunk.errors.items() if start <= n < stop} if chunk.errors else {}
    lines = chunk.lines and chunk.lines[start:stop]
    return Chunk(chunk.values[start:stop], chunk.columns, chunk.separator, chunk.file, lines, errors)


def _kind(chunk: Chunk) -> object:
    """Chunks of one kind can share a block."""
    return chunk.columns, chunk.file, isinstance(chunk.values, tables.Table)


def _join(pieces: list[Chunk]) -> Chunk:
    same_form = len({piece.separator for piece in pieces}) == 1
    are_tables = isinstance(pieces[0].values, tables.Table)
    values = tables.join([piece.values for piece in pieces]) if are_tables else []
    joined = Chunk(values, pieces[0].columns, pieces[0].separator if same_form else None, pieces[0].file)
    for piece in () if are_tables else pieces:
        joined.errors.update((len(joined.values) + n, message) for n, message in piece.errors.items())
        if same_form or not piece.separator:
            joined.values += piece.values
        else:
            joined.values += (
                v if n in piece.errors else v.split(piece.separator) for n, v in enumerate(piece.values)
            )
    spans: list[Any] = [piece.lines for piece in pieces]
    if all(isinstance(it, range) for it in spans) and spans[-1].stop - spans[0].start == len(joined.values):
        joined.lines = range(spans[0].start, spans[-1].stop)
    elif all(spans):
        joined.lines = list(chain.from_iterable(spans))
    return joined


def _encode(chunk: Chunk) -> bytes:
    """Fails the records that cannot be stored."""
    try:
        return encode_input(chunk)
    except Exception:
        for position, value in enumerate(chunk.values):
            if pickling.why_unstorable(value):
                chunk.values[position], chunk.errors[position] = _unstorable(value)
        return encode_input(chunk)


def _encoded(chunk: Chunk, most_bytes: int) -> Iterator[tuple[Chunk, bytes]]:
    data, count = _encode(chunk), len(chunk.values)
    if len(data) <= 2 * most_bytes or count == 1:
        yield chunk, data
        return
    size, data = max(1, count * most_bytes // len(data)), b""
    for start in range(0, count, size):
        yield from _encoded(_slice(chunk, start, start + size), most_bytes)


def cut(chunks: Iterable[Chunk], plan: Plan) -> Iterator[tuple[Chunk, bytes]]:
    """A block is short at the end, where the file or the columns change, and where its records are large."""
    most_bytes = max(BLOCK_BYTES, 200 * plan.block_size)
    pieces, count, weight, before = list[Chunk](), 0, 0, 0
    for chunk in chunks:
        if pieces and _kind(chunk) != _kind(pieces[0]):
            yield from _encoded(_join(pieces), most_bytes)
            pieces, count, weight = [], 0, 0
        start, end = 0, len(chunk.values)
        while start < end:
            size = size_at(plan, before - count)
            pieces.append(piece := _slice(chunk, start, start + size - count))
            before += len(piece.values)
            start, count = start + len(piece.values), count + len(piece.values)
            if count < size:
                weight += sum(map(len, piece.values)) if piece.separator else len(_encode(piece))
            if count == size or weight > most_bytes:
                yield from _encoded(_join(pieces) if len(pieces) > 1 else piece, most_bytes)
                pieces, count, weight = [], 0, 0
    if pieces:
        yield from _encoded(_join(pieces), most_bytes)


def chunks_of(
    opener: Opener, loading: Loading, tracer: Tracer, plan: Plan, skip: int = 0, limit: int | None = None
) -> Generator[Chunk, None, None]:
    """Reads the input: after the first `skip` records, at most `limit`."""
    if plan.has_frames:
        from hinny.frames import from_arrow

        loading.in_columns = from_arrow
    loading.follow, token = tracer.follow, current_loading.set(loading)
    stream: Any = None
    try:
        source = opener()
        check_records(source, "What the job's input returns")
        is_source = isinstance(source, Source)
        stream = source.chunks(loading) if is_source else iter(source)
        # A trial does not read further than it must.
        sizes = (lambda _: 1) if limit else partial(size_at, plan)
        chunks, seen = stream if is_source else _chunks_of(stream, tracer, sizes), 0
        for chunk in chunks:
            start, stop, seen = skip - seen, skip + (limit or 2**62) - seen, seen + len(chunk.values)
            yield chunk if start <= 0 and stop >= len(chunk.values) else _slice(chunk, max(start, 0), stop)
            if stop <= len(chunk.values):
                break
        if is_source and tracer.unreadable:
            # It belongs to no record, so it must not pass as one, nor vanish.
            raise InputError(f"The input reads a row that cannot be parsed. {tracer.unreadable[0].errors[0]}")
    finally:
        if isinstance(stream, Generator):
            stream.close()
        current_loading.reset(token)
