"""What `job.notify` sends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A job has come to need attention, or has recovered."""

    job: str
    needs_attention: bool
    #: One line, and that line followed by the problems and what to do about each.
    subject: str
    text: str
    #: The newest few, each with the fields that `hinny status --json` gives it.
    problems: list[dict[str, Any]] = field(default_factory=list)
    #: Seconds since the epoch.
    at: float = 0.0

    def __str__(self) -> str:
        return self.text


class Heartbeat(ABC):
    """Is told of each good run, and of no trouble."""

    @abstractmethod
    def beat(self) -> None: ...
