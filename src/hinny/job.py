"""The Python front: a job as users define and run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from hinny import engine
from hinny.front import data_frames
from hinny.front.definition import JobDefinition
from hinny.front.job_files import Defined, is_importing, load_job
from hinny.front.options import RunOptions, refuse_unknown
from hinny.model.call import is_trial
from hinny.model.result import Result

# Instances store "hinny.job:load_job" as the way to their job.
__all__ = ["Job", "load_job"]


class Job(JobDefinition):
    """Streams records through steps. The name is the job's identity in the home.

    `max_concurrency` is the number of blocks in flight. `max_failed_records` is a number, a percentage such
    as "5%", or -1 for no limit. `outage_wait` is how long a step waits for a target that is down. `keep` is
    how long the records of a completed instance are kept; None is for ever. `audit_payloads` also stores the
    payload after each step. `redact` names fields to hide wherever records are shown or mailed. With
    `same_input="run"`, a file whose rows the job has added before is not refused.
    """

    def run(self, records: Iterable[Any] | None = None, **options: Unpack[RunOptions]) -> Result:
        """Loads `records`, or the job's input, and waits. Raises `JobFailed` unless the instance completes.

        An open instance that the same call left behind is continued, unless `fresh` gives it up. `trial`
        leaves nothing behind, and `limit` is a trial on the first records.
        """
        from hinny.operations import running

        return engine.checked(running.run(self, *_request(records, options)))

    def submit(self, records: Iterable[Any] | None = None, **options: Unpack[RunOptions]) -> engine.Handle:
        """Starts an instance of its own, and returns once it is loaded. Raises `JobFailed` if that fails."""
        from hinny.operations import running

        handle = running.submit(self, *_request(records, options))
        if not handle.is_loaded:
            handle.wait()
        return handle


def _request(
    records: Iterable[Any] | None, options: Mapping[str, Any]
) -> tuple[engine.Request, engine.Settings]:
    refuse_unknown(options, RunOptions, "job.run")
    given = {name: value for name, value in options.items() if value is not None}
    if is_importing.get():
        raise Defined(["records"] * (records is not None) + [name for name in given if given[name]])
    settings = engine.Settings(processes=given.pop("processes", None), dask=given.pop("dask", None))
    if is_trial():
        # What a trial starts must leave nothing behind either.
        given |= {"trial": True, "stop_after": None}
    return engine.Request(records=data_frames.as_records(records), **given), settings
