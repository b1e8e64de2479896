"""Whose fault a database error is."""

from enum import Enum, auto

from hinny.model.errors import BadRecord


class Fault(Enum):
    RECORD = auto()
    #: A deadlock or a lock that was not granted: the same transaction may well succeed next time.
    AGAIN = auto()
    OUTAGE = auto()
    SETUP = auto()


class Refused(BadRecord):
    """The row cannot go into the database as it is. `code` is the database's own code, if it was asked."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class NoSuchName(Refused):
    """A payload's keys do not match the table's columns or the statement's parameters."""
