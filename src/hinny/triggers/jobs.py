"""What firing does for a job that is written in Python."""

from __future__ import annotations

import logging
import re
import time
from dataclasses import replace
from functools import partial
from typing import Any

from hinny import engine, formats
from hinny.connectors import files
from hinny.connectors.files.location import split_login
from hinny.connectors.queue import Message
from hinny.engine import Request, Settings
from hinny.front import dates
from hinny.front.definition import JobDefinition
from hinny.front.triggers import Declaration, Endpoint, Schedule, Subscription, Watch
from hinny.masking.secrets import MASK
from hinny.model.errors import InputError, Unavailable, UsageError
from hinny.model.result import StartedBy
from hinny.model.sink import SinkContext
from hinny.model.step import Plan
from hinny.triggers.base import Trigger, short_hash
from hinny.triggers.bodies import Bodies, Body
from hinny.triggers.firing import Firing
from hinny.triggers.folder import FolderTrigger
from hinny.triggers.http import HttpTrigger
from hinny.triggers.queue import QueueTrigger
from hinny.triggers.requests import HttpRequest, Reply
from hinny.triggers.resuming import Resumer
from hinny.triggers.schedule import ScheduleTrigger

log = logging.getLogger("hinny")
#: A tick looks among so many instances for one that has had its params.
_RECENT = 2000


class ServedJob:
    """Raises `UsageError` if a trigger does not suit the job. It does no I/O."""

    def __init__(self, job: JobDefinition, settings: Settings) -> None:
        #: The secrets among the params that functions have given to ticks.
        self._secrets: dict[str, Any] = {}
        known = [each.params for each in job.triggers if not callable(each.params)]
        settings = replace(settings, serving=True, known_params=[*known, self._secrets])
        self._job, self._plan, self._settings = job, job.plan(), settings
        settings.check(self._plan)
        self.resumer = Resumer(self._plan, settings)
        self.triggers = [self._trigger(each) for each in job.triggers]
        keys = [each.key for each in self.triggers if each.exclusive]
        for each in self.triggers:
            if keys.count(each.key) > 1:
                raise UsageError(f"The job {job.name} declares one trigger twice: {each.what}.")

    def _trigger(self, declared: Declaration) -> Trigger:
        name, settings = self._plan.name, self._settings
        if isinstance(declared, Schedule):
            if not self._job.input_function:
                raise UsageError(f"The job {name} has a schedule but no input. Mark one with @job.input.")
            trigger = ScheduleTrigger(
                name, declared, partial(self._tick, declared), settings, busy=self._busy
            )
            if callable(declared.params):
                # Two functions cannot be compared, so their place among the like schedules tells them apart.
                alike = [it for it in self._job.triggers if callable(it.params) and str(it) == str(declared)]
                trigger.key = short_hash(trigger.what, alike.index(declared))
            else:
                Request(params=declared.params).opener(self._plan)
            return trigger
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

    def _busy(self) -> str | None:
        running = self.resumer.notes.running(self._plan.name)
        return f"{running[-1]} is still running" if running else None

    def _tick(self, schedule: Schedule, firing: Firing[float]) -> None:
        plan, params = self._plan, schedule.params_at(firing.data)
        name = re.sub(r"[^\w.-]+", "_", plan.name)[:60]
        # The same if the tick is made again after a crash.
        instance_id = (
            f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(firing.data))}-{str(firing.ids[0])[:6]}"
        )
        if callable(schedule.params):
            shown = engine.shown_params(params)
            self._secrets |= {key: it for key, it in params.items() if MASK in str(shown[key])}
            notes = self.resumer.notes
            loaded = [it for it in notes.runs_with(params, plan.defaults, _RECENT) if it.is_loaded]
            done = [it for it in loaded if engine.has_same_targets(it, plan, notes.home)]
            # Without `catch_up`, a schedule that ticks more often than its params change means to.
            if done and (schedule.catch_up or all(it.started_by is not StartedBy.SCHEDULE for it in done)):
                log.info("The tick is passed over: %s has had its params.", done[0].id, extra={"job": name})
                return
            if schedule.catch_up and not loaded:
                instance_id = dates.instance_id(plan.name, params)
        request = Request(
            params=params, instance_id=instance_id, started_by=StartedBy.SCHEDULE, is_repeatable=True
        )
        firing.run(plan, request)

    # A trigger's data

    def _check(self, watch: Watch) -> None:
        _, reading = split_login(dict(watch.options))
        if self._job.input_function and self._plan.input:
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
        if not self._job.input_function:
            plan = replace(plan, input=lambda _: partial(self._job.read_watched, watch, file))
        skip = firing.loaded_before and _to_skip(plan, file, firing.loaded_before)
        if firing.submit(plan, Request(params=params, skip=skip)).is_loaded:
            self.resumer.hurry()

    def _load_messages(self, subscription: Subscription, firing: Firing[list[Message]]) -> None:
        name = f"the message from {subscription.queue}"
        known = zip(firing.data, firing.ids, firing.taken_by(self._plan.name), strict=True)
        new = {id: message for message, id, taken in known if not taken}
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


def _to_skip(plan: Plan, file: files.File, loaded: int) -> int:
    """For a file that has grown. Where it stands for all that a sink replaces, its start is needed again."""
    replacing = [step for step in plan.steps if step.sink and step.sink.replaces(SinkContext())]
    if not (adding := [step for step in plan.steps if step.adds]):
        return 0 if replacing else loaded
    if whole := [step for step in replacing if step.accept_policy != "only_failures"]:
        raise InputError(
            f"{file.name} has grown since it was loaded up to record {loaded:,}. {whole[0].name} "
            f"needs the whole file again, and {adding[0].name} must not get its start twice. Remove what "
            f"{adding[0].name} wrote of it, and then load the file with `hinny run --fresh`."
        )
    return loaded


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
