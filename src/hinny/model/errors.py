"""The errors by which steps, connectors and the engine tell each other whose fault something is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class HinnyError(Exception):
    """An error whose message is a whole sentence for the user, so it is shown without a traceback."""


class UsageError(HinnyError, ValueError):
    """A wrong call or a wrong job definition. The command exits 2."""


class RunRefused(UsageError):
    """Going on could lose, double or revert a row. The message names the command for each likely intent."""


class InputError(HinnyError):
    """The source as a whole cannot be read, so loading fails."""


class StoreError(HinnyError):
    """A file in the home is damaged, is too new, or cannot be written."""


class BadRecord(HinnyError):
    """This record is at fault and would fail again, so `Retry` does not repeat the call."""


class OutcomeUnknown(BadRecord):
    """A call that must not be repeated may or may not have happened."""


class Unavailable(HinnyError):
    """The target is at fault, not this record. The engine waits and calls again.

    `retry_after` is the wait in seconds that the target asked for. `maybe_sent` says that the call may
    have taken effect, in which case an at-most-once step does not make it again.
    """

    def __init__(
        self, reason: object = "", *, retry_after: float | None = None, maybe_sent: bool = False
    ) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.maybe_sent = maybe_sent


class Misconfigured(HinnyError):
    """Waiting will not help (a missing table, a refused password), so the instance is interrupted at once."""


class Skip(Exception):
    """Raised by a step to end this record as filtered."""


class Stop(Exception):
    """Raised by a step to stop the instance, leaving this record pending."""


class MissingExtra(UsageError, Misconfigured):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the import of an optional dependency, so that its absence gives the install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name}. Install it with: pip install 'hinny[{extra}]'"
        ) from error
