"""Record-by-record batch jobs that survive bad records and crashes."""

from hinny.front.each import for_each
from hinny.job import Job
from hinny.model.call import current_group, current_record
from hinny.model.errors import (
    BadRecord,
    HinnyError,
    JobFailed,
    Misconfigured,
    OutcomeUnknown,
    Skip,
    Stop,
    Unavailable,
    UsageError,
)
from hinny.model.record import Record
from hinny.model.result import Result
from hinny.model.retry import Retry
from hinny.model.secrets import register as register_secret
from hinny.model.sink import Sink, SinkContext
from hinny.model.source import Chunk, Loading, Source
from hinny.model.watermark import Watermarked

__all__ = [
    "BadRecord",
    "Chunk",
    "HinnyError",
    "Job",
    "JobFailed",
    "Loading",
    "Misconfigured",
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
    "register_secret",
]
