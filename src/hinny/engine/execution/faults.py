"""Whose fault an error is: the record's, the target's, perhaps either's, or one that halts the instance."""

from __future__ import annotations

import errno
import re
from _socket import gaierror  # The class of `socket`, which is slow to import.
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import InvalidOperation
from typing import Any

from hinny.model.errors import BadRecord, Misconfigured, Stop, StoreError, Unavailable
from hinny.model.step import Step

_JUDGED, _HALTING = (BadRecord, Unavailable), (Stop, Misconfigured, StoreError)
_ABOUT_A_VALUE = {BadRecord, ValueError, TypeError, KeyError, IndexError, ZeroDivisionError, InvalidOperation}
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)
# Clients written in C have no Python error as their cause, so only their class and their words tell.
_CLIENT_ERROR = re.compile("Connect|Operational|Interface|Transport|Protocol|Network|Disconnected")
_LOST = re.compile(
    r"connection.{,40}(refused|reset|closed|lost|failed|aborted|timed out)"
    r"|(closed the|lost|terminating) connection|gone away|can't connect|disconnected",
    re.I | re.S,
)


class CannotOpen(Misconfigured):
    """Opening a sink or a resource is never a record's fault. The cause tells whether it is an outage."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _never_connected(error: BaseException) -> bool:
    is_unreachable = isinstance(error, OSError) and error.errno in _NO_ROUTE
    return is_unreachable or isinstance(error, ConnectionRefusedError | gaierror | CannotOpen)


def _is_server_error(holder: object) -> bool:
    """As the usual HTTP clients tell it, in their error or in its response."""
    for name in ("status", "status_code"):
        if isinstance(status := getattr(holder, name, None), int) and 500 <= status < 600:
            return True
    return False


def is_bad_data(error: BaseException) -> bool:
    """Whether it is one of the usual errors about a value, with nothing in it that points elsewhere."""
    return type(error) in _ABOUT_A_VALUE and not (error.__cause__ or error.__context__ or error.__dict__)


def is_doubtful(error: BaseException) -> bool:
    """Whether it may be the target's fault or the record's, so that only the step's other calls can tell."""
    for each in _causes(error):
        # One of hinny's own errors has been judged already, whatever caused it.
        if (said := getattr(each, "maybe_outage", None)) is not None or isinstance(each, _JUDGED):
            return bool(said)
        if (
            (isinstance(each, OSError) and (isinstance(each, ConnectionError) or _never_connected(each)))
            or _is_server_error(each)
            or (hasattr(each, "response") and _is_server_error(each.response))
            or (_CLIENT_ERROR.search(type(each).__name__) and _LOST.search(str(each)))
        ):
            return True
    return False


def is_outage(step: Step, error: BaseException) -> bool:
    if isinstance(error, CannotOpen) and error.__cause__:
        return is_outage(step, error.__cause__) or is_doubtful(error.__cause__)
    if isinstance(error, OSError) and error.errno in _FULL_DISK:
        return True
    is_certain = isinstance(error, Unavailable) and not getattr(error, "maybe_outage", False)
    return is_certain or isinstance(error, step.unavailable_on)


def halts(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return isinstance(error, _HALTING)
    return type(error).__name__ != "CancelledError"


def may_have_happened(error: BaseException) -> bool:
    if (said := getattr(error, "maybe_sent", None)) is not None:
        return bool(said)
    return not any(map(_never_connected, _causes(error)))


def retry_after(error: BaseException) -> float:
    """Other libraries' errors have this attribute too, some with a header's text or a timedelta."""
    given: Any = getattr(error, "retry_after", 0)
    with suppress(TypeError, ValueError):
        return given.total_seconds() if isinstance(given, timedelta) else float(given)
    return 0.0


def outage_pause(failures: int) -> float:
    """Seconds before the next call, after so many in a row have met an outage."""
    return min(0.1 * 2.0 ** min(failures - 1, 10), 5.0)
