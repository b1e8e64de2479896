"""The ways into the engine.

Each does what `admission.decide` says, and returns a result whatever its status.
"""

from __future__ import annotations

import logging
import shlex
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from hinny import pickling
from hinny.engine.execution.control import POLL, Halt, Halted
from hinny.engine.lifecycle import (
    closing,
    hooks,
    loading,
    ordering,
    owning,
    params,
    resuming,
    signals,
    superseding,
    targets,
    working,
)
from hinny.engine.lifecycle.admission import Action, Candidate, Decision, Input, Mode, Other, counted, decide
from hinny.engine.lifecycle.facts import Survey
from hinny.engine.lifecycle.handle import Handle
from hinny.engine.lifecycle.owning import Busy
from hinny.engine.lifecycle.request import Request, Resumption, Settings, check_count
from hinny.engine.lifecycle.run import Run
from hinny.engine.lifecycle.state import JobState
from hinny.model.errors import RunRefused, StoreError, UsageError
from hinny.model.result import AlreadyDone, InputNotProcessed, JobFailed, Result, StartedBy, Status
from hinny.model.step import Plan
from hinny.store.home import IdTaken, Instance
from hinny.store.homes import open_home, result_of

log = logging.getLogger("hinny")


def run(plan: Plan, request: Request, settings: Settings) -> Result:
    """Continues the open instance that the same command left, or else starts a new one."""
    with signals.handled(), _Start(plan, request, settings, Mode.RUN) as start:
        return start.to_the_end()


def submit(plan: Plan, request: Request, settings: Settings) -> Handle:
    """Starts an instance of its own. Returns when loading has ended, well or not."""
    with signals.handled(), ExitStack() as stack:
        start = stack.enter_context(_Start(plan, request, settings, Mode.SUBMIT))
        if ended := start.until_loaded():
            return Handle(ended.instance_id, ended, load_error=start.load_error)
        held = stack.pop_all()

    def rest() -> Result:
        with held:
            return start.to_the_end()

    return Handle(start.instance_id, rest, start.stop)


def finish_open(plan: Plan, request: Request, settings: Settings) -> list[Result]:
    """Has the interrupted instances with the request's labels go on, until one stays interrupted.

    If the request is `incremental`, a poll is to follow, so its open one is finished whatever its status.
    """
    with signals.handled(), _Start(plan, request, settings, Mode.FINISH) as start:
        start.to_the_end()
        return list(start.finished.values())


def resume(plan: Plan, instance: Instance, settings: Settings, how: Resumption | None = None) -> Result:
    how = how or Resumption()
    check_count(how.stop_after, "stop_after")
    with signals.handled(), _Start(plan, Request(records=()), settings, Mode.RESUME, how) as start:
        if again := start.take_over(instance):
            return run(plan, again, settings)
        return start.to_the_end()


def retry(plan: Plan, instance: Instance, settings: Settings, how: Resumption | None = None) -> Result:
    """Sends failed records through again, and with them any that are pending."""
    return resume(plan, instance, settings, replace(how or Resumption(), retry=True))


class _Start:
    """One call into the engine. It belongs to one thread at a time, and holds at most one instance."""

    def __init__(
        self, plan: Plan, request: Request, settings: Settings, mode: Mode, how: Resumption | None = None
    ) -> None:
        settings.check(plan)
        self._plan, self._request, self._settings = plan, request, settings
        self._opener = request.opener(plan) if mode in (Mode.RUN, Mode.SUBMIT) else list
        self._how = how or Resumption(force=request.force, stop_after=request.stop_after)
        self._new = Candidate(
            mode=mode,
            started_by=request.started_by,
            fresh=request.fresh,
            force=self._how.force,
            trial=request.is_trial,
            is_repeatable=request.is_repeatable or bool(request.keys),
            polls=mode is Mode.FINISH and request.incremental,
            adds=any(step.adds for step in plan.steps),
            checks_files=plan.same_input == "refuse",
        )
        self._home = open_home(settings.home)
        self._survey = Survey(self._home, plan, request, mode)
        self._run: Run | None = None
        self._others: list[Other] = []
        self._claims: targets.FileClaims | None = None
        self._joined: Instance | None = None
        self._counts_load_failures, self._is_nested = mode is not Mode.RESUME, False
        self.load_error: Exception | None = None
        #: The instances that it had go on first, by number.
        self.finished: dict[int, Result] = {}

    def __enter__(self) -> _Start:
        return self

    def __exit__(self, *_: object) -> None:
        self._let_go()
        self._home.close()

    def _let_go(self) -> None:
        held, self._run, self._survey.run = self._run, None, None
        if held:
            held.release()

    @property
    def instance_id(self) -> str:
        return self._joined.id if self._joined else self._new.id

    def stop(self) -> None:
        """From any thread."""
        with open_home(self._home.location) as home:
            if instance := home.find(self._plan.name, self.instance_id):
                home.ask(instance, "stop")
        if held := self._run:
            held.ask("stop")

    # Deciding, again and again

    def until_loaded(self) -> Result | None:
        """A result if it ends before anything is left to wait for."""
        while not self._joined and (decision := self._decide()).action is not Action.TAKE_TURN:
            if result := self._act(decision):
                return result
        return None

    def to_the_end(self) -> Result:
        while not self._joined:
            if result := self._act(self._decide()):
                return result
        return self._join(self._joined)

    def _decide(self) -> Decision:
        self._others = self._survey.others()
        return decide(self._new, self._others)

    def _act(self, decision: Decision) -> Result | None:
        try:
            return self._do(decision)
        except Halted:
            halt = self._run and self._run.control.halted
            assert self._run and isinstance(halt, Halt)
            if not self._run.summary.is_loaded:
                self._run.log.forget_records()
            return self._run.end(halt)
        except StoreError as error:
            if self._run is None or decision.action is Action.REFUSE:
                raise
            return self._run.after_store_error(error)
        except RunRefused as refusal:
            if decision.action is Action.REFUSE:
                raise
            return self._refuse(Decision(Action.REFUSE, message=str(refusal)))

    def _do(self, decision: Decision) -> Result | None:
        action, other, message, _ = decision
        instance = self._home.numbered(other.number) if other else None
        if other and other.number and instance is None:
            return None
        match action:
            case Action.READ:
                return self._read()
            case Action.TAKE_TURN:
                self._take_turn()
            case Action.ASK_TARGETS:
                assert self._run
                self._claims = self._survey.ask_targets(self._run)
                self._new = replace(self._new, has_asked_targets=True)
            case Action.START:
                return self._begin(message)
            case Action.REFUSE:
                return self._refuse(decision)
            case Action.FAIL:
                assert self._run and self.load_error
                return hooks.end(self._run, Halt(Status.FAILED, loading.explain(self._run, self.load_error)))
            case Action.NOTHING:
                return Result(job=self._plan.name)
            case _:
                assert instance
                return self._do_with(instance, decision)
        return None

    def _do_with(self, instance: Instance, decision: Decision) -> Result | None:
        match decision.action:
            case Action.WAIT:
                self._wait_for(instance, decision.message)
            case Action.DROP | Action.CANCEL | Action.SET_ASIDE:
                with closing.at_rest(self._home, instance, POLL) as held:
                    if held and decision.action is Action.DROP:
                        self._home.discard(*held)
                    elif held and held[0].is_open and decision.action is Action.SET_ASIDE:
                        closing.set_stopped(self._home, *held, decision.message, aside=True)
                    elif held and held[0].is_open:
                        closing.give_up(self._home, *held, decision.message)
            case Action.FINISH | Action.CONTINUE:
                return self._go_on_with(instance, decision)
            case Action.JOIN:
                self._discard()
                self._joined = instance
            case Action.DONE:
                raise AlreadyDone(decision.message, result_of(self._home, instance, load=pickling.load))
            case Action.HOLD:
                result = self.finished.get(instance.number) or result_of(self._home, instance)
                if self._new.mode is Mode.FINISH:
                    self.finished.setdefault(instance.number, result)
                elif self._new.started_by is StartedBy.SCHEDULE:
                    raise InputNotProcessed(decision.message, result)
                elif self._run:
                    raise InputNotProcessed(decision.message + self._put_away(decision.message), result)
                return result
        return None

    # The new instance

    def _read(self) -> Result | None:
        request, others = self._request, self._others
        self._survey.take_samples()
        try:
            has_its_id = not any(each.is_named for each in others)
            self._run = new = owning.create(
                self._plan, request, self._settings, request.instance_id if has_its_id else None
            )
        except IdTaken:
            return None
        self._new = replace(self._new, id=new.summary.id)
        is_contested = (
            self._new.mode is Mode.RUN and request.started_by is StartedBy.CALL and not request.is_trial
        )
        is_contested &= any(each.is_at_rest for each in others)
        try:
            self.load_error = loading.load(
                new, request, self._opener, self._survey.samples.see, is_contested=is_contested
            )
        except UsageError as error:
            if new.summary.is_loaded:
                raise UsageError(f"{error}{self._put_away(str(error))}") from None
            self._discard()
            raise
        if new.summary.polls and not new.summary.is_loaded and not self.load_error:
            self._discard()
            empty = replace(new.summary.result(is_open=False), status=Status.COMPLETED, instance_id="")
            return next(reversed(self.finished.values()), empty)
        self._know(new)
        return None

    def _know(self, held: Run) -> None:
        summary, self._survey.run = held.summary, held
        self._new = replace(
            self._new,
            id=summary.id,
            input=Input.LOADED if summary.is_loaded else Input.UNREADABLE,
            loaded=summary.loaded,
            left=summary.failed + summary.pending,
            is_open=held.instance.is_open,
            polls=summary.polls,
            file=next(iter(summary.files.values()), None),
            from_files=summary.from_files,
            has_begun=summary.has_begun,
        )

    def _discard(self) -> None:
        if self._run:
            self._run.discard()
            self._let_go()

    def _put_away(self, why: str) -> str:
        """Drops the new instance if its records are not lost by that, and else sets it aside and says so."""
        if (new := self._run) is None:
            return ""
        if (
            not new.summary.loaded
            or new.summary.from_files
            or any(each.same_records for each in self._others)
        ):
            self._discard()
            return ""
        new.summary.set_aside = True
        new.end(Halt(Status.STOPPED, f"It was set aside. {why}"))
        name = shlex.quote(new.summary.id)
        return (
            f" The new input ({counted(new.summary.loaded)}) is set aside: `hinny resume {name}` runs it, "
            f"and `hinny cancel {name}` drops it."
        )

    def _refuse(self, decision: Decision) -> Result:
        held, message = self._run, decision.message
        if held and self._new.mode is Mode.RESUME:
            if self._is_nested and decision.other and not held.summary.has_begun:
                # It repeats a file, and must not hold up the runs that follow.
                held.summary.set_aside = True
                held.end(Halt(Status.STOPPED, f"It was set aside. {message}"))
            elif held.instance.is_open and held.summary.status.is_live:
                held.end(Halt(Status.INTERRUPTED, message))
        elif held and self._new.started_by is StartedBy.FOLDER:
            # It stays as a failed load, so that the file goes to its errors and the job needs attention.
            held.log.forget_records()
            held.summary.is_loaded, held.summary.load_error = False, message
            return hooks.end(held, Halt(Status.FAILED, message))
        else:
            message += self._put_away(message)
        raise (StoreError if decision.other and decision.other.damage else RunRefused)(message)

    def _take_turn(self) -> None:
        held = self._run
        assert held
        if held.summary.set_aside and self._new.mode is not Mode.RESUME:
            held.summary.set_aside = False
            held.set_status(Status.QUEUED)
        serving = self._settings.serving and self._new.mode is not Mode.RESUME
        while self._plan.scheduling_strategy == "ordered_sequential" and (
            older := ordering.older_to_wait_for(
                self._home, held.instance, held.summary, held.parent, serving=serving
            )
        ):
            held.wait_for(older)
        self._new = replace(self._new, has_turn=True)

    def _begin(self, left_alone: str) -> Result | None:
        held = self._run
        assert held
        if self._new.mode is Mode.RESUME:
            if not self._how.force:
                superseding.check(held)
                if held.instance.is_open:
                    targets.check_written(held)
            resuming.take_up(held, self._how)
        if self._claims and not self._claims.take():
            self._new = replace(self._new, has_asked_targets=False)
            return None
        if left_alone:
            log.warning("%s", left_alone)
        return working.work(held, self._how, counts_load_failures=self._counts_load_failures)

    # Instances that exist

    def take_over(self, instance: Instance) -> Request | None:
        """Returns the request to run in its place, if its loading never ended."""
        closing.obey(self._home, instance)
        self._run = held = owning.take_over(self._plan, instance, self._settings, self._how.params)
        summary, given = held.summary, self._how.params
        resuming.check(held, self._how)
        if not summary.is_loaded:
            again = resuming.request_again(held, self._how)
            self._joined = None if again else instance
            self._let_go()
            return again
        if not held.instance.state_copied and held.log.note("state"):
            with JobState(self._home.location, summary.job) as state:
                state.lease()
        summary.takeovers += 1
        self._survey.params = params.known(held.params)
        self._survey.defaults = dict.fromkeys(summary.default_params)
        self._know(held)
        others = [name for name in summary.params if name not in given]
        self._new = replace(
            self._new,
            started_by=summary.started_by,
            fresh=summary.fresh,
            other_target=self._survey.other_target(summary),
            other_param=params.difference(summary, given, (), ignoring=others),
        )
        return None

    def _go_on_with(self, instance: Instance, decision: Decision) -> Result | None:
        request, other = self._request, decision.other
        assert other
        is_the_answer = decision.action is Action.CONTINUE
        if decision.message:
            why = self._run and self.load_error and self._run.context.describer.of_input(self.load_error)
            log.warning("%s %s", decision.message, why or "")
        elif is_the_answer and request.instance_id not in (None, instance.id):
            log.warning(
                "%s is not started, since %s is open. Continuing that.", request.instance_id, instance.id
            )
        else:
            log.info("Continuing %s.", instance.id)
        if (
            self._run
            and self._run.summary.set_aside
            and not is_the_answer
            and (self._new.from_files or not self._new.adds)
        ):
            self._run.summary.set_aside = False
            self._run.set_status(Status.QUEUED)
        given = self._survey.params if not other.other_param or (request.force and not other.polls) else {}
        given = {name: value for name, value in given.items() if name not in self._survey.defaults}
        how = replace(self._how, params=given, retry=decision.retries)
        try:
            result = self._resume_other(
                instance,
                other,
                how,
                counts_load_failures=decision.retries and not other.polls,
                is_the_answer=is_the_answer,
            )
        except Busy:
            return None
        self._survey.tried.add(instance.number)
        self.finished[instance.number] = result
        if is_the_answer or (
            self._new.mode is Mode.RUN and other.polls and result.status == Status.CANCELLED
        ):
            return result
        log.info("%s went on first, and is %s.", result.instance_id, result.status)
        return None

    def _resume_other(
        self,
        instance: Instance,
        other: Other,
        how: Resumption,
        *,
        counts_load_failures: bool,
        is_the_answer: bool,
    ) -> Result:
        home, serving = self._home, self._settings.serving
        with resuming.past_a_refusal(home, instance, serving=serving, is_the_answer=is_the_answer):
            if serving and other.other_target and resuming.began_elsewhere(home.summary(instance)):
                resuming.in_its_folder(home, instance)
                return result_of(home, instance)
            with _Start(self._plan, Request(records=()), self._settings, Mode.RESUME, how) as start:
                start._counts_load_failures, start._is_nested = counts_load_failures, True
                again = start.take_over(instance)
                if start._run and not start._run.instance.is_open:
                    raise Busy(f"{instance.id} was finished by another process.")
                if is_the_answer:
                    self._discard()
                if again is None:
                    return start.to_the_end()
            return run(self._plan, again, self._settings)
        return result_of(home, instance)

    def _wait_for(self, instance: Instance, message: str) -> None:
        log.info("%s", message or f"Waiting for {instance.id}.")
        if self._run:
            self._run.wait_for(instance)
            self._new = replace(self._new, has_asked_targets=False)
            self._survey.earlier = []
            return
        lease = self._home.lease(instance)
        while lease.is_held():
            if halt := signals.received():
                raise JobFailed(
                    f"Nothing was run. {halt.reason}", Result(job=instance.job, status=halt.status)
                )
            lease.wait(POLL)

    def _join(self, instance: Instance) -> Result:
        """A trigger leaves an interrupted one to `serve`, but a flow has to see its own to the end."""
        if (
            self._new.started_by is StartedBy.FLOW
            and self._home.summary(instance).status == Status.INTERRUPTED
        ):
            with suppress(Busy):
                return resume(self._plan, instance, self._settings)
        while (result := result_of(self._home, instance)).status.is_live:
            if halt := signals.received():
                return replace(result, status=halt.status, reason=halt.reason)
            time.sleep(POLL)
        return result
