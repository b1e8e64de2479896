"""An entry says what has happened to a block since its last one. Steps are numbered from 1; 0 is the load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hinny.store.selections import Selection

# A record's outcome at a step, one byte each.
UNVISITED = 0
SUCCESSFUL = 1
FAILED = 2
SKIPPED = 3  # by the accept policy
TURNED_AWAY = 4  # by `accept`
ENDED = 5  # by a filter or `Skip`
GONE = 6  # ended at an earlier step
ALREADY_WRITTEN = 7  # in an earlier pass
WAITING = 8  # for its group
MARKED = 9  # for a call that must not be repeated
SUPERSEDED = 10  # by what a later record wrote
CARRIED = 11  # successful at the step whose place this one took, when the job's steps changed


def among(*outcomes: int) -> bytes:
    """A table for `bytes.translate` that leaves 1 for these outcomes and 0 for the others."""
    return bytes(code in outcomes for code in range(256))


RESOLVED = among(*range(SUCCESSFUL, WAITING), SUPERSEDED, CARRIED)
WRITTEN = among(SUCCESSFUL, ALREADY_WRITTEN, CARRIED)

#: (step, type, message, time, kind)
Failure = tuple[int, str, str, float, str]


class Position(NamedTuple):
    """How far a block has come: its first unfinished step, and whether it only waits for its groups there."""

    step: int
    is_waiting: bool = False


class Patch(NamedTuple):
    """The encoded values with which some records enter a step."""

    step: int
    selection: Selection
    data: bytes
    #: Only in format 1, whose payloads are in the order of these positions.
    order: Sequence[int] = ()


class Body(NamedTuple):
    """What is stored of an entry."""

    #: (step, every record's outcome there, time, attempts other than 1, notes) for each step that changed.
    visits: list[tuple[int, bytes, float, dict[int, int], dict[int, str]]]
    failures: list[tuple[int, Failure]]
    #: The first three fields of each `Patch`.
    patches: list[tuple[int, Any, bytes]]
    #: The positions whose failures a retry has cleared.
    cleared: list[int]
    #: (step, position) of each write that a later pass must not repeat. A negative step takes it back.
    written: list[tuple[int, int]]


@dataclass(slots=True)
class Entry:
    """An encoded `Body`, with what the coordinator needs to know without decoding it."""

    block: int
    position: Position
    failed: int
    body: bytes
    #: Changes to the instance's (successful, failed, filtered).
    counts: tuple[int, int, int]
    #: Changes to steps' counts, as (step, successful, failed, filtered, superseded, seconds).
    steps: list[tuple[int, int, int, int, int, float]]
    #: Changes to kinds of error, as [count, step, type, message, record number].
    kinds: dict[str, list[Any]]
