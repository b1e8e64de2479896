"""Whose fault a database error is."""

from enum import Enum, auto
from typing import NamedTuple

from hinny.model.errors import BadRecord, Unavailable


class Fault(Enum):
    RECORD = auto()
    #: A deadlock or a serialization failure: the same transaction may well succeed at once.
    AGAIN = auto()
    #: The wait for another session's lock has run out.
    LOCKED = auto()
    OUTAGE = auto()
    SETUP = auto()


class Diagnosis(NamedTuple):
    fault: Fault
    code: str | None
    message: str


class Refused(BadRecord):
    """The row cannot go into the database as it is. `code` is the database's own code, if it was asked."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class Locked(Unavailable):
    """The database is there, but another session holds a lock."""


class NoSuchName(Refused):
    """A payload's keys do not match the table's columns or the statement's parameters."""
