"""Lets the repeat of a group read what its first attempt read.

A write is known by its place among the group's calls. Code that looks before it writes, as in "insert unless
it is there", would take another path once its own earlier writes show, and a new write would pass for an old
one. So what was read before a write is stored with that write, and a repeat is given the same answers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from hinny.connectors.sql.receipts import Receipt, encode_outcome
from hinny.model.call import Group, current_call

# The most that is stored with one write.
_MOST_ROWS, _MOST_CHARACTERS = 10_000, 1_000_000


def digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=6).hexdigest()


class Reads:
    """What one attempt at a group has read from one database since it last wrote there."""

    def __init__(self, group: Group) -> None:
        self._group, self._writes = group, 0
        #: False once more was read than can be stored. A write is then known by its values too.
        self.is_complete = True
        self._start()

    def _start(self) -> None:
        self._answers: list[str] = []
        self._earlier: list[Any] | None = None
        self._is_stored = False
        self.room, self._characters = _MOST_ROWS, 0

    @classmethod
    def current(cls, database: str) -> Reads | None:
        call = current_call.get()
        if call is None or (group := call.group) is None:
            return None
        # Kept on the call, so that it goes when the call does.
        known: dict[str, Reads] = vars(call).setdefault("_sql_reads", {})
        if database not in known or known[database]._group is not group:
            known[database] = cls(group)
        return known[database]

    @property
    def _id(self) -> str:
        return f"{self._group.id}.reads{self._writes}"

    def earlier(self, query: str, find: Callable[[str], list[Any]]) -> list[dict[str, Any]] | None:
        """The rows that an earlier attempt got at this point, if it went on to write."""
        if self._earlier is None:
            found = find(self._id)
            self._is_stored = bool(found)
            self.is_complete &= found != [None]
            self._earlier = list(reversed(found[0] or ())) if found else []
        if self._earlier and self._earlier[-1][0] == digest(query):
            return list(self._earlier.pop()[1])
        return None

    def note(self, query: str, rows: list[dict[str, Any]]) -> None:
        self.room -= len(rows) or 1
        self.is_complete &= self.room >= 0
        if self.is_complete:
            self._answers.append(encode_outcome((digest(query), rows)))
            self._characters += len(self._answers[-1])
            self.is_complete = self._characters <= _MOST_CHARACTERS

    def attach(self, receipt: Receipt, values: object) -> Receipt:
        """The receipt for the next write, carrying what has been read."""
        if not self.is_complete:
            receipt = receipt.part(digest(values))
        if self._earlier is None or self._is_stored:
            return receipt
        return replace(
            receipt, reads=(self._id, f"[{','.join(self._answers)}]" if self.is_complete else "null")
        )

    def wrote(self) -> None:
        self._writes += 1
        self._start()
