"""Takes an instance through its phases: load, process, complete."""

from __future__ import annotations

import inspect
import time
from contextlib import ExitStack, closing
from dataclasses import replace

from hinny.engine import turns
from hinny.engine.calls import Halt
from hinny.engine.closing import close, purge_due
from hinny.engine.control import POLL, Ending, as_sentence, log
from hinny.engine.failures import user_traceback
from hinny.engine.loading import Opener, blocks_of, is_same_input, store_block
from hinny.engine.passes import process
from hinny.engine.recovery import after_crash
from hinny.engine.rewind import Rewind, rewind, withdraw
from hinny.engine.state import JobState
from hinny.engine.streams import is_half_sent
from hinny.engine.tenure import Tenure
from hinny.masking.secrets import scrub
from hinny.model.errors import StoreError, UsageError
from hinny.model.result import Result, Status
from hinny.model.source import Loading
from hinny.model.step import LOAD, FailureLimit
from hinny.store import values


class Run(Tenure):
    # Loading

    def load(self, opener: Opener, limit: int | None = None) -> Result | None:
        """None once the records are stored. Else the instance has ended, as the result says."""
        try:
            with self.phase(LOAD), JobState(self.home, self.plan.name, self._check_in) as state:
                ending = self._try_loading(opener, limit, state)
                if ending is None:
                    return self._keep_loaded(state)
            self.file.forget_records()
            return self._end(ending)
        except StoreError as error:
            return self._after_store_error(error)

    def has_same_input(self, opener: Opener) -> bool:
        with self.phase(LOAD), closing(self._shop.resources):
            return is_same_input(self.file, opener)

    def _try_loading(self, opener: Opener, limit: int | None, state: JobState) -> Ending | None:
        summary, control, loading = self.summary, self._new_control(), Loading(state, params=self.params)
        self.file.forget_records()
        summary.sources, summary.status, summary.reason = [], Status.LOADING, None
        summary.load_error = summary.on_complete_error = None
        try:
            with (
                closing(self._shop.resources),
                closing(blocks_of(opener, loading, summary.block_size, limit)) as blocks,
            ):
                for chunk in blocks:
                    store_block(self.file, chunk, self._shop.describer)
                    self._check_in()
            summary.sources = list(dict.fromkeys(map(scrub, [*loading.sources, *summary.sources])))
            summary.passed_over = loading.passed_over
            summary.incremental |= loading.incremental
            self.file.set_note("reshaped", loading.reshaped)
            for number, step in enumerate(self.plan.steps, 1):
                if step.sink:
                    step.sink.check(self._shop.sink_context(number))
        except Halt:
            return control.ending
        except StoreError:
            raise
        except UsageError:
            self.file.close()
            self.home.discard(self.instance)
            raise
        except Exception as error:
            summary.load_error = as_sentence(error)
            if trace := user_traceback(error):
                log.error("Loading failed:\n%s%s", trace, summary.load_error)
            return Ending(Status.FAILED, f"Loading failed, so no step ran. {summary.load_error}")
        return None

    def _keep_loaded(self, state: JobState) -> Result | None:
        summary = self.summary
        if summary.trial:
            state.changes = {}
        if summary.has_watermark and not summary.loaded:
            state.save()
            self.file.close()
            self.home.discard(self.instance)
            summary.status, summary.id = Status.COMPLETED, ""
            return summary.result(is_open=False)
        if state.changes:
            self.file.set_encoded_note("state", values.dump(state.changes))
        self.count_load_failures()
        summary.is_loaded, summary.limit_exceeded = True, self._allowance() < 0
        self._set_status(Status.QUEUED)
        state.copy_from(self.instance, self.file)
        return None

    def count_load_failures(self) -> None:
        """Has the rows that could not be parsed count against this run's limit."""
        self._load_failures = self.summary.step_counts[0][1]

    def _allowance(self) -> float:
        given = self.file.note("limit")
        limit = self.plan.limit if given is None else FailureLimit(given)
        return limit.allowance(self.summary.loaded) - self._load_failures

    # Processing

    def finish(self, how: Rewind | None = None) -> Result:
        """Takes a loaded instance to an ending, after setting back its failed records if `how` is given."""
        try:
            if not self.instance.state_copied and self.file.encoded_note("state"):
                with JobState(self.home, self.plan.name) as state:
                    state.lock()
            with self.phase("process"):
                ended = Status(self.summary.status).is_completed
                if how and ended:
                    ended, how = not self._rewind(how), None
                if ended:
                    # Nothing to retry, or only the closing was cut short.
                    return self._close()
                return self._end(self._work(how))
        except StoreError as error:
            return self._after_store_error(error)

    def _rewind(self, how: Rewind) -> int:
        def reopen() -> None:
            if not self.instance.is_open:
                self.home.reopen(self.instance)
                self.instance = replace(self.instance, closing_summary=None)

        return rewind(self._desk, how, reopen)

    def _work(self, how: Rewind | None) -> Ending | None:
        summary, desk = self.summary, self._desk
        if summary.status in (Status.FAILED, Status.STOPPED):
            summary.limit_exceeded = False
        summary.on_complete_error = None
        if self._crashed:
            after_crash(desk)
        self._new_control()
        try:
            with ExitStack() as stack:
                stack.push(self._close_workshop)
                self._wait_for_turn()
                self._set_status(Status.RUNNING)
                self._start_workers(stack)
                if how and summary.failed and self._settle_failures():
                    self._rewind(how)
                    summary.limit_exceeded = False
                    self.file.commit()
                if not self._control.ending:
                    self._process()
        except Halt:
            pass
        except StoreError:
            raise
        except Exception as error:
            self._control.interrupt(error)
        if ending := self._control.ending:
            return ending
        return Ending(Status.FAILED, self._over_the_limit()) if summary.limit_exceeded else None

    def _wait_for_turn(self) -> None:
        while self.plan.scheduling_strategy == "ordered_sequential":
            if not (ahead := turns.ahead_of(self.home, self.instance, self._started_by)):
                return
            if self.summary.reason != (reason := f"It waits for {ahead.id}."):
                log.info("%s waits for the older instance %s.", self.summary.id, ahead.id)
                self._set_status(Status.QUEUED, reason)
            self._control.sleep(POLL)
            self._check_in()
            # Only its lock is watched, since a long queue cannot afford to list itself at each look.
            while self._started_by is None and self.home.lock(ahead).is_held():
                self._control.sleep(POLL)
                self._check_in()

    def _start_workers(self, stack: ExitStack) -> None:
        if self.settings.dask or (self.settings.processes or 1) > 1:
            from hinny.engine.remote import start_workers

            workers = start_workers(
                self._desk, self.settings.processes, self.settings.dask, self._log_new_kind
            )
            self._desk.workers = stack.enter_context(closing(workers))

    def _settle_failures(self) -> bool:
        """Before failed records are set back, none of them may be left in a group that is half sent."""
        numbers = range(1, len(self.plan.steps) + 1)
        whole = any(is_half_sent(self._desk, number) for number in numbers)
        process(self._desk, self._control, failed_only=not whole)
        return self._control.ending is None

    def _process(self) -> None:
        summary, desk = self.summary, self._desk
        control = self._new_control(self._allowance())
        if not summary.limit_exceeded and control.allowance >= 0:
            process(desk, control)
        summary.limit_exceeded |= control.allowance < 0
        if summary.limit_exceeded and (control.ending is None or control.ending.status == Status.FAILED):
            process(desk, self._new_control(), failed_only=True)
        elif not control.ending:
            withdraw(desk, control)

    def _close_workshop(self, _type: object, error: BaseException | None, _trace: object) -> None:
        if error:
            # Or its threads would go on, and wait for a coordinator that has left.
            self._control.interrupt(error)
        self._shop.close(commit_sinks=True)
        for error in self._shop.errors_on_closing:
            self._control.halt(
                Ending(Status.INTERRUPTED, f"Closing a sink or resource failed. {as_sentence(error)}")
            )

    def _over_the_limit(self) -> str:
        given = self.file.note("limit", self.plan.limit.given)
        return f"More records failed than max_failed_records={given} allows."

    # Completing

    def _end(self, ending: Ending | None) -> Result:
        summary = self.summary
        if ending is None:
            ending = Ending(Status.COMPLETED_WITH_FAILURES if summary.failed else Status.COMPLETED)
        for kind, (count, step, error_type, *_) in summary.kinds.items():
            if count > 1 and kind in self._logged_kinds:
                name = summary.step_names[step]
                log.warning(
                    "%d records failed at %s with that %s.", count, name, error_type, extra={"tally": True}
                )
        is_open = not (ending.status.is_completed or summary.trial or summary.load_error)
        is_open &= ending.status != Status.CANCELLED
        if self.plan.on_complete and (ending.status.is_completed or ending.status == Status.FAILED):
            self._set_status(Status(summary.status), summary.reason)
            if failure := self._complete(ending, is_open):
                ending, is_open = failure, summary.is_loaded and not summary.trial
        self._set_status(ending.status, ending.reason or None)
        return self._result(is_open=True) if is_open else self._close()

    def _complete(self, ending: Ending, is_open: bool) -> Ending | None:
        """On disk the instance stays live meanwhile, so that a crash has this run again."""
        result = replace(
            self._result(is_open=is_open),
            status=ending.status,
            reason=ending.reason or None,
            ended_at=time.time(),
        )
        closed_before = len(self._shop.errors_on_closing)
        try:
            with self.phase("on_complete"), closing(self._shop):
                for function in self.plan.on_complete:
                    if inspect.iscoroutine(answer := function(result)):
                        self._shop.loop.run(answer)
            if errors := self._shop.errors_on_closing[closed_before:]:
                raise errors[0]
        except Exception as error:
            message = self.summary.on_complete_error = as_sentence(error)
            if trace := user_traceback(error):
                log.error("on_complete failed:\n%s%s", trace, message)
            return Ending(Status.FAILED, f"{ending.reason} on_complete failed. {message}".strip())
        return None

    def _close(self) -> Result:
        result = self._result(is_open=False)
        self.file.close()
        if self.instance.is_open:
            purge_due(self.home)
            close(self.home, self.instance, self.summary)
        return result
