"""The ways into the engine: run, submit, resume and retry. Each returns a result, whatever the status."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from hinny.engine import params as stored_params
from hinny.engine import signals, turns
from hinny.engine.closing import give_up
from hinny.engine.control import POLL, as_sentence, log, with_full_stop
from hinny.engine.instances import Busy, Request, check_settings, create, take_over
from hinny.engine.loading import Opener
from hinny.engine.rewind import Rewind
from hinny.engine.run import Run
from hinny.engine.tenure import Settings
from hinny.model.errors import InputNotProcessed, JobFailed, StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.model.step import FailureLimit, Plan
from hinny.store.home import Home, Instance, params_key

__all__ = ["Busy", "Handle", "Request", "Rewind", "Settings", "checked", "resume", "retry", "run", "submit"]


def checked(result: Result) -> Result:
    """Raises `JobFailed` unless the status is one of the two completed ones."""
    if not result.status.is_completed:
        hint = (
            f" The same call continues it, as does: hinny resume {result.instance_id}" if result.open else ""
        )
        ended = "failed" if result.status == Status.FAILED else f"was {result.status}"
        raise JobFailed(f"{result.instance_id} {ended}. {with_full_stop(result.reason or '')}{hint}", result)
    return result


@contextmanager
def _holding(run: Run) -> Iterator[Run]:
    try:
        yield run
    finally:
        run.release()


def run(plan: Plan, request: Request, settings: Settings) -> Result:
    """Continues the open instance that the same command left, or else starts a new one."""
    check_settings(plan, settings)
    opener = request.opener(plan)
    with signals.handled():
        earlier = None
        while request.limit is None and (found := _next_to_continue(plan, request, settings)):
            instance, polls = found
            try:
                earlier = _continue(plan, request, settings, instance, opener, polls=polls)
            except Busy:
                continue
            if (
                not polls
                or earlier.open
                or earlier.status == Status.CANCELLED
                or request.instance_id == instance.id
            ):
                return earlier
            log.info("%s was finished first, as %s.", earlier.instance_id, earlier.status)
        with _holding(create(plan, request, settings)) as new:
            result = new.load(opener, request.limit) or new.finish()
        return earlier if earlier and not result.instance_id else result


def _next_to_continue(plan: Plan, request: Request, settings: Settings) -> tuple[Instance, bool] | None:
    """An open instance with no process, and whether it was fed by a watermark."""
    key = params_key(stored_params.shown(request.params))
    with Home(settings.home) as home:
        named = [each for each in home.with_id(request.instance_id or "") if each.job == plan.name]
        if named and (request.fresh or not named[0].is_open):
            raise UsageError(
                f"The job {plan.name} already has an instance {named[0].id}, so nothing was run."
            )
        above = turns.ancestors(home, turns.parent(home))
        for instance in named or home.open_instances(plan.name):
            try:
                summary = home.summary(instance)
            except StoreError as error:
                if instance.params_key == key and not request.fresh:
                    raise StoreError(
                        f"{error} To give that instance up and start anew, pass --fresh."
                    ) from error
                summary = None
            polls = bool(summary and summary.has_watermark)
            is_ours = instance.number not in above and (polls or instance.params_key == key)
            if summary and summary.labels:
                continue
            if not is_ours:
                if summary and summary.status == Status.INTERRUPTED and not summary.trial:
                    log.warning(
                        "%s has other params, and stays interrupted until it is resumed.", instance.id
                    )
                continue
            if request.fresh or (summary and summary.trial):
                _give_up_if_resting(home, instance, "A new run took its place.")
            elif polls:
                _wait_for_its_process(home, instance)
                return instance, True
            elif not home.lock(instance).is_held():
                return instance, False
    return None


def _wait_for_its_process(home: Home, instance: Instance) -> None:
    if home.lock(instance).is_held():
        log.info("Waiting for %s, since the next poll begins where it ends.", instance.id)
    while home.lock(instance).is_held():
        if ending := signals.received():
            raise JobFailed(
                f"Nothing was run. {ending.reason}", Result(job=instance.job, status=ending.status)
            )
        time.sleep(POLL)


def _give_up_if_resting(home: Home, instance: Instance, reason: str) -> None:
    lock = home.lock(instance)
    if lock.acquire():
        try:
            if (now := home.numbered(instance.number)) and now.is_open:
                give_up(home, now, reason)
        finally:
            lock.release()


def _continue(
    plan: Plan, request: Request, settings: Settings, instance: Instance, opener: Opener, *, polls: bool
) -> Result:
    same_params = instance.params_key == params_key(stored_params.shown(request.params))
    params = request.params if same_params else {}
    with _holding(take_over(plan, instance, settings, params, all_params=same_params)) as run:
        summary = run.summary
        if not run.instance.is_open:
            raise Busy(f"{instance.id} was finished by another process.")
        if not summary.is_loaded:
            return run.load(opener) or run.finish()
        was_halted = summary.status in (Status.STOPPED, Status.FAILED)
        changed = not polls and _has_changed(run, opener, was_halted)
        if changed and was_halted:
            raise UsageError(
                f"{instance.id} is {summary.status} and still open, and the input has changed since. "
                f"To finish it on its stored input, run `hinny resume {instance.id}`. "
                f"To mend its failed records, use `hinny retry {instance.id} --with FILE`. "
                "To give it up and load the new input, pass --fresh (in Python, fresh=True)."
            )
        if request.instance_id in (None, instance.id) or polls:
            log.info("Continuing %s.", instance.id)
        else:
            log.warning(
                "%s is not started, since %s is open. Continuing that.", request.instance_id, instance.id
            )
        tries_again = was_halted and (summary.limit_exceeded or not polls)
        if tries_again and not polls:
            run.count_load_failures()
        result = run.finish(Rewind() if tries_again else None)
    if changed:
        raise InputNotProcessed(
            f"The input has changed since {instance.id} began. That instance was continued on its stored "
            "input, and the new input was not processed. Run the command again for it.",
            result,
        )
    return result


def _has_changed(run: Run, opener: Opener, must_know: bool) -> bool:
    try:
        return not run.has_same_input(opener)
    except (StoreError, UsageError):
        raise
    except Exception as error:
        # Such as a file that on_complete has already archived. The stored records do not need it.
        log.warning(
            "The input cannot be read, to compare it with that of %s. %s", run.summary.id, as_sentence(error)
        )
        return must_know


class Handle:
    """An instance that is being processed in the background. The program waits for it before it exits."""

    def __init__(self, run: Run, ended: Result | None) -> None:
        #: Empty after a poll that found nothing.
        self.id = run.summary.id
        #: Whether the records are safe in the store.
        self.is_loaded = ended is None
        self._run = run
        self._outcome: Future[Result] = Future()
        if ended:
            self._outcome.set_result(ended)
        else:
            work = contextvars.copy_context().run
            threading.Thread(target=work, args=(self._finish,), name="hinny-instance", daemon=False).start()

    def _finish(self) -> None:
        try:
            with _holding(self._run):
                result = self._run.finish()
        except BaseException as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(result)

    @property
    def done(self) -> bool:
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the ending, whatever it is. Raises `TimeoutError` after `timeout` seconds."""
        with signals.handled():
            return self._outcome.result(timeout)

    def wait(self, timeout: float | None = None) -> Result:
        """As `result`, but raises `JobFailed` unless the instance completed."""
        return checked(self.result(timeout))

    def stop(self) -> None:
        """Lets the calls under way finish, and leaves the rest pending. It does not wait."""
        self._run.ask("stop")


def submit(plan: Plan, request: Request, settings: Settings) -> Handle:
    """Always starts an instance of its own. Returns when loading has ended, well or not."""
    check_settings(plan, settings)
    opener = request.opener(plan)
    if request.fresh:
        _next_to_continue(plan, request, settings)
    new = create(plan, request, settings)
    try:
        with signals.handled():
            ended = new.load(opener, request.limit)
    except BaseException:
        new.release()
        raise
    if ended:
        new.release()
    return Handle(new, ended)


def resume(
    plan: Plan,
    instance: Instance,
    settings: Settings,
    *,
    max_failed_records: int | str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Result:
    """`params` gives those again that were not stored, since they hold a secret."""
    return _operate(plan, instance, settings, None, max_failed_records, params or {})


def retry(
    plan: Plan,
    instance: Instance,
    settings: Settings,
    how: Rewind,
    *,
    max_failed_records: int | str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Result:
    """Sends failed records through again, and with them any that are pending."""
    return _operate(plan, instance, settings, how, max_failed_records, params or {})


def _operate(
    plan: Plan,
    instance: Instance,
    settings: Settings,
    how: Rewind | None,
    limit: int | str | None,
    params: Mapping[str, Any],
) -> Result:
    check_settings(plan, settings)
    with signals.handled(), _holding(take_over(plan, instance, settings, params)) as run:
        summary, closed = run.summary, run.instance.closing_summary is not None
        status = run.home.summary(run.instance).status if closed else summary.status
        if summary.trial:
            raise UsageError(f"{instance.id} was a trial on the first records, which is never continued.")
        if closed and not (how and Status(status).is_completed):
            hint = f" To send its failed records through again: hinny retry {instance.id}"
            can_retry = status == Status.COMPLETED_WITH_FAILURES
            raise UsageError(f"{instance.id} has ended as {status}.{hint if can_retry else ''}")
        if limit is not None:
            run.file.set_note("limit", FailureLimit(limit).given)
            summary.limit_exceeded = False
        if summary.is_loaded:
            return run.finish(how)
        if summary.from_input and plan.input:
            return run.load(plan.input(run.params)) or run.finish()
        run.file.close()
        give_up(
            run.home, run.instance, "Its loading never ended, and only whoever started it has the records."
        )
        return run.home.result(run.instance)
