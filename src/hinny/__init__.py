"""Record-by-record batch jobs that survive bad records and crashes."""

import importlib
from typing import TYPE_CHECKING

from hinny.masking.secrets import register as register_secret
from hinny.model.call import current_group, current_record
from hinny.model.errors import (
    BadRecord,
    HinnyError,
    Misconfigured,
    OutcomeUnknown,
    Skip,
    Stop,
    Unavailable,
    UsageError,
)
from hinny.model.notice import Notice
from hinny.model.record import Record
from hinny.model.result import AlreadyDone, JobFailed, Result
from hinny.model.retry import Retry
from hinny.model.sink import Sink, SinkContext
from hinny.model.source import Chunk, Loading, Source

# Imported when asked for, so that the command and DataWeave start without the engine.
_LATER = {
    "Job": "hinny.job",
    "for_each": "hinny.front.each",
    "grouped": "hinny.front.grouping",
    "Watermarked": "hinny.watermarks",
}

if TYPE_CHECKING:
    from hinny.front.each import for_each
    from hinny.front.grouping import grouped
    from hinny.job import Job
    from hinny.watermarks import Watermarked
else:

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module 'hinny' has no attribute {name!r}")
        return getattr(importlib.import_module(_LATER[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LATER]


__all__ = [
    "AlreadyDone",
    "BadRecord",
    "Chunk",
    "HinnyError",
    "Job",
    "JobFailed",
    "Loading",
    "Misconfigured",
    "Notice",
    "OutcomeUnknown",
    "Record",
    "Result",
    "Retry",
    "Sink",
    "SinkContext",
    "Skip",
    "Source",
    "Stop",
    "Unavailable",
    "UsageError",
    "Watermarked",
    "current_group",
    "current_record",
    "for_each",
    "grouped",
    "register_secret",
]
