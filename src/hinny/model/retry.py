"""How often, and how patiently, a failed call is made again."""

import random
from dataclasses import dataclass

from hinny.model.durations import Duration, seconds
from hinny.model.errors import BadRecord, UsageError


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` calls in all. The wait starts at `delay` seconds and doubles up to `max_delay`."""

    attempts: int = 3
    delay: Duration = 0.5
    on: type[Exception] | tuple[type[Exception], ...] = Exception
    max_delay: Duration = 60.0

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or self.attempts < 1:
            raise UsageError(f"Retry(attempts={self.attempts!r}): give a whole number from 1 up.")
        for name in ("delay", "max_delay"):
            object.__setattr__(self, name, seconds(getattr(self, name), f"Retry's {name}"))
        object.__setattr__(self, "on", exception_types(self.on, "Retry's on"))

    def allows(self, error: BaseException, attempts_made: int) -> bool:
        return (
            attempts_made < self.attempts and isinstance(error, self.on) and not isinstance(error, BadRecord)
        )

    def wait(self, attempts_made: int) -> float:
        """Seconds before the next call. Jitter only lengthens it, so `delay` is a floor."""
        delay, most = seconds(self.delay, "delay"), seconds(self.max_delay, "max_delay")
        return min(delay * 2.0 ** min(attempts_made - 1, 60) * random.uniform(1, 1.25), max(most, delay))


def exception_types(given: object, option: str) -> tuple[type[Exception], ...]:
    types = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in types):
        raise UsageError(f"{option} takes exception classes, not {given!r}.")
    return types
