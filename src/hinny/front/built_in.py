"""`job.distinct` and `job.barrier`.

They are sinks, since the engine gives a sink its records in input order.
"""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any

from hinny.front.keys import Key, reader_of
from hinny.model.errors import Misconfigured, Skip
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext

_KEYS_IN_A_STATEMENT = 500


class _WithoutTarget(Sink):
    adds = False

    def for_trial(self, folder: Callable[[], str]) -> Sink:
        return self

    def probe(self) -> str:
        return "it has no target"


class Barrier(_WithoutTarget):
    """A streaming step runs once all records have arrived, and this one does nothing with them."""

    name, streaming, size, takes_tables = "barrier", True, 1000, True

    def write(self, payloads: list[Any], records: Sequence[Record]) -> None:
        pass


class Distinct(_WithoutTarget):
    """The keys that it has seen lie in a temporary file, which a later run makes anew from the log."""

    name, size = "distinct", 500
    # So a record that is retried from the start is judged again, with the key that it then has.
    withdraws = True
    _context: SinkContext

    def __init__(self, key: Key) -> None:
        self._key_of = reader_of(key)

    def open(self, context: SinkContext) -> Sink:
        opened = copy(self)
        opened._context = context
        return opened

    def _key(self, payload: Any) -> str:
        # Short keys stay as they are, since ids that rise are stored far faster than hashes.
        key = self._key_of(payload)
        return key if len(key) < 64 else hashlib.sha256(key.encode()).hexdigest()

    @cached_property
    def _seen(self) -> sqlite3.Connection:
        db = sqlite3.connect("", check_same_thread=False)
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -64000; CREATE TABLE seen (key PRIMARY KEY) "
            "WITHOUT ROWID"
        )
        written = map(self._key, self._context.written())
        while keys := list(islice(written, _KEYS_IN_A_STATEMENT)):
            _add(db, keys)
        return db

    def write(self, payloads: list[Any], records: Sequence[Record]) -> list[Any] | None:
        answers: list[Any] = []
        for payload in payloads:
            try:
                answers.append(self._key(payload))
            except Exception as error:
                answers.append(error)
        try:
            new = _add(self._seen, [each for each in answers if isinstance(each, str)])
        except Exception as error:
            raise Misconfigured(
                f"The keys that were seen cannot be kept in a temporary file: {error}"
            ) from None
        if len(new) == len(answers):
            return None
        for place, key in enumerate(answers):
            if isinstance(key, str):
                answers[place] = None if key in new else Skip("An earlier record has the same key.")
                new.discard(key)
        return answers

    def commit(self) -> None:
        with suppress(KeyError):
            vars(self).pop("_seen").close()

    abort = commit


def _add(db: sqlite3.Connection, keys: list[str]) -> set[str]:
    """Returns those that were not there."""
    if not keys:
        return set()
    known = db.execute(f"SELECT key FROM seen WHERE key IN ({','.join('?' * len(keys))})", keys)
    new = set(keys).difference(key for (key,) in known)
    db.execute(f"INSERT OR IGNORE INTO seen VALUES {','.join(['(?)'] * len(keys))}", keys)
    return new
