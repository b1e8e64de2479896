"""What firing does for a job that is written in Python."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from functools import partial
from typing import Any

from hinny import formats
from hinny.connectors import files
from hinny.connectors.files.location import split_login
from hinny.connectors.queue import Message
from hinny.engine import launch
from hinny.engine.closing import STOPPED_BY_OPERATOR
from hinny.engine.control import log
from hinny.engine.instances import check_settings
from hinny.engine.launch import Request, Settings
from hinny.front.triggers import Declaration, Endpoint, Schedule, Subscription, Watch
from hinny.job import Job
from hinny.model.errors import InputError, Unavailable, UsageError
from hinny.model.result import Status
from hinny.store.summary import Summary
from hinny.triggers.base import Trigger
from hinny.triggers.bodies import Bodies, Body
from hinny.triggers.firing import Firing, find, log_ending
from hinny.triggers.folder import FolderTrigger
from hinny.triggers.http import HttpTrigger
from hinny.triggers.http_server import HttpRequest, Reply
from hinny.triggers.queue import QueueTrigger
from hinny.triggers.resuming import Resumer, ran_elsewhere
from hinny.triggers.schedule import ScheduleTrigger


class ServedJob:
    """Raises `UsageError` if a trigger does not suit the job. It does no I/O."""

    def __init__(self, job: Job, settings: Settings) -> None:
        self._job, self._plan, self._settings = job, job.plan(), settings
        check_settings(self._plan, settings)
        self.resumer = Resumer(self._plan, settings, [each.params for each in job.triggers])
        self.triggers = [self._trigger(each) for each in job.triggers]
        keys = [each.key for each in self.triggers if each.exclusive]
        for each in self.triggers:
            if keys.count(each.key) > 1:
                raise UsageError(f"The job {job.name} declares one trigger twice: {each.what}.")

    def _trigger(self, declared: Declaration) -> Trigger:
        name, settings = self._plan.name, self._settings
        if isinstance(declared, Schedule):
            if self._plan.input is None:
                raise UsageError(f"The job {name} has a schedule but no input. Mark one with @job.input.")
            Request(params=declared.params).opener(self._plan)
            tick = partial(self._tick, declared)
            return ScheduleTrigger(name, declared, tick, settings, jobs=[name], busy=self.resumer.busy)
        if isinstance(declared, Watch):
            self._check(declared)
            return FolderTrigger(name, declared, partial(self._load_file, declared), settings)
        Request(records=(), params=declared.params).opener(self._plan)
        if declared.format:
            formats.format_of("", declared.format)
        if isinstance(declared, Subscription):
            return QueueTrigger(name, declared, partial(self._load_messages, declared), settings)
        return HttpTrigger(name, declared, partial(self._load_request, declared), settings)

    # A tick

    def _tick(self, schedule: Schedule, firing: Firing[float]) -> None:
        plan, resumer = self._plan, self.resumer
        name = re.sub(r"[^\w.-]+", "_", plan.name)[:60]
        # The same if the tick is made again after a crash.
        instance_id = (
            f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(firing.data))}-{str(firing.ids[0])[:6]}"
        )
        if find(resumer.home, plan.name, instance_id):
            return
        resumer.resume_all()
        if resumer.is_stopping:
            firing.cut_short = Unavailable("The process is stopping.")
            return
        unfinished = [summary for _, summary in resumer.open_instances() if not summary.labels]
        request = Request(params=schedule.params, instance_id=instance_id)
        if not any(summary.has_watermark for summary in unfinished):
            log_ending(launch.submit(plan, request, self._settings).result())
            return
        blocking = [summary for summary in unfinished if _is_not_ours_to_continue(summary)]
        if not blocking:
            result = launch.run(plan, request, self._settings)
            log_ending(result)
            if result.instance_id != instance_id:
                blocking = [each for _, each in resumer.open_instances() if each.id == result.instance_id]
        for summary in blocking[:1]:
            log.warning(
                f"The tick is blocked, since {summary.id} is {summary.status} and the next poll begins where "
                f"it ends. {summary.reason or ''} Finish it with `hinny resume {summary.id}`, or give it up "
                f"with `hinny cancel {summary.id}`.",
                extra={"job": plan.name, "instance": summary.id},
            )

    # A trigger's data

    def _check(self, watch: Watch) -> None:
        _, reading = split_login(dict(watch.options))
        if self._plan.input:
            self._plan.input({**watch.params, self._job.file_param(watch): "file"})
            if reading:
                raise UsageError(
                    f"job.watch has no option {next(iter(reading))}= when the job has an input, since that "
                    "reads the file."
                )
        elif reading:
            _check_reading(files.locate(watch.url).path, reading)

    def _load_file(self, watch: Watch, firing: Firing[files.File]) -> None:
        file, plan = firing.data, self._plan
        # Only a File carries the login.
        params = {**watch.params, self._job.file_param(watch): file if file.server else file.path}
        if plan.input is None:
            plan = replace(plan, input=lambda _: partial(_read, file, split_login(dict(watch.options))[1]))
        firing.submit(plan, Request(params=params))

    def _load_messages(self, subscription: Subscription, firing: Firing[list[Message]]) -> None:
        name = f"the message from {subscription.queue}"
        known = zip(firing.data, firing.ids, firing.taken_by(self._plan.name), strict=True)
        new = {id or place: message for place, (message, id, taken) in enumerate(known) if not taken}
        if repeats := len(firing.data) - len(new):
            log.info("%d of the messages had been loaded before.", repeats, extra={"job": self._plan.name})
        if new:
            bodies = [Body(name, each.body, each.content_type, subscription.format) for each in new.values()]
            firing.submit(self._plan, Request(records=Bodies(bodies), params=subscription.params))

    def _load_request(self, endpoint: Endpoint, firing: Firing[HttpRequest]) -> Reply:
        request = firing.data
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            return Reply.json(415, {"error": "Send the body uncompressed."})
        records = Bodies(
            [Body("the request", request.body, request.headers["Content-Type"], endpoint.format)]
        )
        if records.problems:
            return Reply.json(400, {"error": f"Nothing was stored: {records.problems[0]}"})
        params = {**request.path_params, **endpoint.params}
        started = firing.submit(self._plan, Request(records=records, params=params))
        if not started.is_loaded:
            raise Unavailable(f"{started.id} was not loaded.")
        return Reply.json(202, {"instance_id": started.id, "job": self._plan.name})


def _is_not_ours_to_continue(summary: Summary) -> bool:
    if summary.status == Status.STOPPED and summary.reason == STOPPED_BY_OPERATOR:
        return True
    # One that is interrupted has only just been tried.
    return summary.has_watermark and (summary.status == Status.INTERRUPTED or ran_elsewhere(summary))


def _read(file: files.File, options: dict[str, Any]) -> Any:
    try:
        return files.read(file, **options)
    except UsageError as error:
        # Such as a PDF among the CSV files. The fault is the file's, not the job's.
        raise InputError(str(error)) from None


def _check_reading(path: str, options: dict[str, Any]) -> None:
    """Refuses options that no file in the folder could take."""
    errors = []
    for format in [options.get("format")] if "format" in options else ["csv", "json", "jsonl", "xml", "xlsx"]:
        try:
            files.read(path, **{**options, "format": format})
        except UsageError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
