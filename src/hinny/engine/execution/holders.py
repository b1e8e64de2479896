"""Gathers the values that a message may quote, so that the hidden ones among them can be masked."""

from __future__ import annotations

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import Any

from hinny.engine.execution.port import Port
from hinny.masking.fields import LISTS, Unnamed, members, text_of
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import FAILED
from hinny.store.log import InstanceLog
from hinny.store.selections import Selection

#: It is called only for a job that hides fields, and only when there is something to say.
Holders = Callable[[], Iterable[Any]]

OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_CALLERS = tuple(os.path.join(OURS, "engine", name) for name in ("execution", "lifecycle"))
_MOST_IN_A_VARIABLE = 300


def of_group(block: Block, records: Selection) -> list[Any]:
    """All that is stored of these records."""
    found: list[Any] = [(list(values.payloads), values.vars) for values in block.versions(records)]
    return found + list(_raw_lines(block, records).values())


def of_records(block: Block, records: Selection) -> dict[int, list[Any]]:
    """The same, by position."""
    found: dict[int, list[Any]] = {position: [] for position in selections.positions(records)}
    stored = (each for values in block.versions(records) for each in (values.by_position(), values.vars))
    for some in (*stored, _raw_lines(block, records)):
        for position, value in some.items():
            found[position].append(value)
    return found


def _raw_lines(block: Block, records: Selection) -> dict[int, Any]:
    unparsed = records & block.having(0, FAILED)
    lines = block.values(unparsed, entering=0).by_position() if unparsed else {}
    return {position: Unnamed.of_line(text_of(line)) for position, line in lines.items()}


def of_instance(port: Port) -> Iterator[Any]:
    """Block by block, for code that may have seen any record."""
    return (of_group(block, selections.between(0, block.size)) for block in port.each_block())


def by_number(log: InstanceLog) -> Callable[[int], Any]:
    """Looks records up. It keeps one block, since they are usually asked for in their order."""

    @lru_cache(1)
    def read(number: int) -> dict[int, list[Any]]:
        block = log.block(number)
        return {
            block.first + at: it for at, it in of_records(block, selections.between(0, block.size)).items()
        }

    return lambda record: read(log.block_of(record))[record] if 1 <= record <= log.summary.loaded else None


def frames_of(error: BaseException | None) -> list[FrameType]:
    """Those of the user's code where it raised."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None))
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(OURS)]


def frames_that_log() -> list[FrameType]:
    """Those of the user's code that has called a log handler, and of the error that it is handling."""
    frames, frame = frames_of(sys.exception()), sys._getframe(2).f_back
    while frame and not frame.f_code.co_filename.startswith(_CALLERS):
        if not frame.f_code.co_filename.startswith((OURS, *logging.__path__)):
            frames.append(frame)
        frame = frame.f_back
    return frames


def variables(frames: list[FrameType]) -> list[dict[str, Any]]:
    found = []
    for name, value in [each for frame in frames for each in frame.f_locals.items()]:
        # Such as a proxy that raises when it is looked at.
        with suppress(Exception):
            found.append({name: _start_of(value, iter(range(_MOST_IN_A_VARIABLE)))})
    return found


def _start_of(value: Any, budget: Iterator[int], depth: int = 6) -> Any:
    """A variable may hold the whole input, and a mapping that is no dict may ask a server."""
    if not depth or (isinstance(value, Mapping) and not isinstance(value, dict)):
        return None
    if (fields := members(value)) is not None:
        items = list(zip(budget, fields.items(), strict=False))
        return {key: _start_of(item, budget, depth - 1) for _, (key, item) in items}
    if isinstance(value, LISTS):
        return [_start_of(item, budget, depth - 1) for _, item in zip(budget, value, strict=False)]
    return value
