"""Decides whether to start, continue or refuse, from plain facts and with no I/O.

`decide` names one thing to do. `starting` does it, gathers the facts anew, and asks again. The rules are
explained in docs/guarantees.md.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hinny.model.result import StartedBy, Status


class Mode(Enum):
    #: Continues what the same command left, or else starts an instance.
    RUN = auto()
    #: Starts an instance of its own.
    SUBMIT = auto()
    #: Has no input, and finishes what is open.
    FINISH = auto()
    #: Goes on with one that exists.
    RESUME = auto()


class Input(Enum):
    UNREAD = auto()
    UNREADABLE = auto()
    LOADED = auto()


class Action(Enum):
    READ = auto()
    WAIT = auto()  # for the other's process
    TAKE_TURN = auto()
    ASK_TARGETS = auto()
    DROP = auto()  # the other, which holds nothing
    CANCEL = auto()  # the other
    SET_ASIDE = auto()  # the other, which has written nothing
    FINISH = auto()  # the other, and then decide again
    # The rest end the deciding.
    START = auto()
    CONTINUE = auto()  # the other, in place of the new one
    JOIN = auto()  # the other has this very request
    DONE = auto()  # the other has this id, and has completed
    HOLD = auto()  # the other went on, and the new input must not run now
    REFUSE = auto()
    FAIL = auto()  # since the input cannot be read
    NOTHING = auto()


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """The run that is asked for."""

    mode: Mode = Mode.RUN
    started_by: StartedBy = StartedBy.CALL
    #: Its instance's, once it has one.
    id: str = ""
    fresh: bool = False
    force: bool = False
    trial: bool = False
    is_repeatable: bool = False
    input: Input = Input.UNREAD
    loaded: int = 0
    #: In RESUME mode: its failed and pending records, and whether it is open.
    left: int = 0
    is_open: bool = True
    #: Its records are a poll's, or in FINISH mode, a poll is to follow.
    polls: bool = False
    #: One of the files that it read, and whether they gave all its records and are still there.
    file: str | None = None
    from_files: bool = False
    #: The job has a write that adds, and does not mean to add the same rows each time.
    adds: bool = False
    checks_files: bool = True
    has_begun: bool = False
    has_turn: bool = False
    has_asked_targets: bool = False
    #: In RESUME mode: how the job, and the params that were given, differ from the instance's.
    other_target: str = ""
    other_param: str = ""


@dataclass(frozen=True, kw_only=True)
class Other:
    """Another instance of the job. The differences are phrases, and empty where there is none."""

    id: str
    #: 0 for one in another home, which only a target knows of.
    number: int = 1
    status: Status = Status.INTERRUPTED
    started_by: StartedBy = StartedBy.CALL
    is_open: bool = True
    is_loaded: bool = True
    is_later: bool = False
    has_begun: bool = False
    #: Its own code is what asks for this run.
    is_ancestor: bool = False
    #: It has the id that was asked for, or has loaded the request's keys.
    is_named: bool = False
    has_labels: bool = True
    #: This run has already had it go on.
    was_tried: bool = False
    damage: str = ""
    trial: bool = False
    polls: bool = False
    set_aside: bool = False
    from_input: bool = True
    stopped_by_operator: bool = False
    over_the_limit: bool = False
    reason: str = ""
    loaded: int = 0
    failed: int = 0
    pending: int = 0
    #: Its records that made a write which adds, and whether the target still has any.
    added: int = 0
    rows_remain: bool = True
    other_target: str = ""
    other_param: str = ""
    other_param_but_path: str = ""
    same_records: bool = False
    same_file: bool = False
    #: How many of its records the new input has too, where that may matter.
    shared: int = 0
    #: It has since written what look like most of the failed and pending records of the one that goes on.
    wrote_ours: bool = False

    @property
    def name(self) -> str:
        return shlex.quote(self.id)

    @property
    def is_at_rest(self) -> bool:
        return self.is_open and not self.status.is_live and not self.is_ancestor

    @property
    def is_unfinished(self) -> bool:
        """An earlier one that is meant to go on."""
        has_paused = self.status in (Status.INTERRUPTED, Status.STOPPED, Status.FAILED)
        return has_paused and self.is_loaded and not (self.is_later or self.set_aside or self.trial)

    @property
    def is_by_command(self) -> bool:
        return self.started_by in (StartedBy.CALL, StartedBy.SCHEDULE)


class Decision(NamedTuple):
    action: Action
    other: Other | None = None
    message: str = ""
    #: The other's failed records are tried again.
    retries: bool = False


def decide(new: Candidate, others: Sequence[Other]) -> Decision:
    """`others` are oldest first. The first rule that has something to say decides."""
    rules: Sequence[Callable[[Candidate, Sequence[Other]], Decision | None]]
    if new.input is Input.UNREAD:
        rules = (_its_id,) if new.trial else (_its_id, _leftovers, _fresh, _polls, _interrupted_first)
    else:
        rules = () if new.trial else (_changes, _same_request, _open_instances)
    for rule in rules:
        if decision := rule(new, others):
            return decision
    if new.input is not Input.LOADED:
        is_unread = new.input is Input.UNREAD
        return Decision(
            Action.NOTHING if new.mode is Mode.FINISH else Action.READ if is_unread else Action.FAIL
        )
    if not new.has_turn:
        return Decision(Action.TAKE_TURN)
    if not new.has_asked_targets and not new.trial:
        return Decision(Action.ASK_TARGETS)
    return _files(new, others) or Decision(Action.START, message=_left_alone(new, others))


def counted(count: int) -> str:
    return f"{count:,} record{'' if count == 1 else 's'}"


def _standing(other: Other) -> str:
    counts = f"{other.loaded - other.failed - other.pending:,} successful, {other.failed:,} failed"
    return f"{other.id} is {other.status} ({counts}, {other.pending:,} pending)"


def _again(other: Other) -> str:
    return f", which writes up to {counted(other.added)} a second time" if other.added else ""


# Before the input is read


def _its_id(new: Candidate, others: Sequence[Other]) -> Decision | None:
    for other in (each for each in others if each.is_named):
        may_wait = new.mode is Mode.RUN and not (other.is_ancestor or new.fresh or new.trial)
        if other.status.is_live and not other.is_loaded and (may_wait or new.is_repeatable):
            return Decision(Action.WAIT, other)
        if (other.trial or not other.is_loaded) and not (other.status.is_live or other.damage):
            return Decision(Action.DROP, other)
        if new.is_repeatable:
            return Decision(Action.JOIN, other)
        if other.status.is_live and may_wait:
            return Decision(Action.WAIT, other)
        change = other.other_param or other.other_target
        if not other.is_open and other.status.is_completed and not (change or new.fresh or new.trial):
            message = f"The job already has an instance {other.id}, which is {other.status}. Nothing was run."
            return Decision(Action.DONE, other, message)
        if not (other.is_at_rest and may_wait):
            why = f" It is {other.status}" + (f", and had {change}." if change else ".")
            why += " To run it anew, pass --fresh, and no id." if change else ""
            return Decision(
                Action.REFUSE, other, f"The job already has an instance {other.id}, so nothing was run.{why}"
            )
    return None


def _leftovers(new: Candidate, others: Sequence[Other]) -> Decision | None:
    """A crash left them with no records, or in the middle of a trial."""
    for other in others:
        if not other.is_at_rest or other.damage or (other.is_loaded and not other.trial):
            continue
        if new.mode is not Mode.FINISH:
            if other.is_by_command and new.mode is Mode.RUN and (other.trial or not other.other_param):
                return Decision(Action.DROP, other)
        elif other.trial or (
            other.status == Status.INTERRUPTED and not (other.is_by_command and other.from_input)
        ):
            return Decision(Action.DROP, other)
    return None


def _fresh(new: Candidate, others: Sequence[Other]) -> Decision | None:
    for other in others if new.fresh else ():
        is_the_same = not (other.other_param or other.other_target or other.set_aside) and other.is_by_command
        if other.is_at_rest and (other.polls or is_the_same):
            return Decision(Action.CANCEL, other, "A new run took its place.")
    return None


def _polls(new: Candidate, others: Sequence[Other]) -> Decision | None:
    """The next poll begins where the open one ends, so that comes first, whatever its params."""
    for other in others if new.mode is Mode.RUN or new.polls else ():
        if not (other.polls and other.is_open) or other.is_ancestor:
            continue
        if other.status.is_live:
            return Decision(
                Action.WAIT, other, f"Waiting for {other.id}, since the next poll begins where it ends."
            )
        if other.was_tried or (other.stopped_by_operator and new.started_by is StartedBy.SCHEDULE):
            return _held_up_by(other, "the next poll begins where it ends")
        if other.other_target and new.started_by is StartedBy.CALL and not new.force:
            message = (
                f"{_standing(other)}, and the next poll begins where it ends, but it has "
                f"{other.other_target}. Finish it there with `hinny resume {other.name}`, or here with "
                f"--force. To give it up and poll its rows again, pass --fresh{_again(other)}."
            )
            return Decision(Action.REFUSE, other, message)
        return Decision(
            Action.CONTINUE if other.is_named else Action.FINISH, other, retries=other.over_the_limit
        )
    return None


def _interrupted_first(new: Candidate, others: Sequence[Other]) -> Decision | None:
    """With nobody attending, interrupted instances go on in their order, and no tick adds to them."""
    is_tick = new.mode is Mode.RUN and new.started_by is StartedBy.SCHEDULE
    for other in others if new.mode is Mode.FINISH or is_tick else ():
        if other.is_at_rest and other.status == Status.INTERRUPTED and other.has_labels:
            if other.set_aside or other.damage or (other.was_tried and other.other_target):
                continue
            return (
                _held_up_by(other, "it must be finished first")
                if other.was_tried
                else Decision(Action.FINISH, other)
            )
    return None


def _held_up_by(other: Other, why: str) -> Decision:
    message = (
        f"Nothing new was run, since {other.id} is {other.status} and {why}. {other.reason} Finish it with "
        f"`hinny resume {other.name}`, or give it up with `hinny cancel {other.name}`."
    )
    return Decision(Action.HOLD, other, message)


# With the records stored


def _changes(new: Candidate, others: Sequence[Other]) -> Decision | None:
    if (change := new.other_target or new.other_param) and not new.force:
        message = (
            f"{new.id} began with {change}. Give it the same as then, or its records could end up in two "
            "places. If the change is meant, pass --force."
        )
        return Decision(Action.REFUSE, message=message)
    return None


def _same_request(new: Candidate, others: Sequence[Other]) -> Decision | None:
    """A flow that is run again after a crash finds the instance that it had started with these records."""
    for other in others if new.is_repeatable and not new.has_turn else ():
        if other.has_labels and other.same_records:
            return Decision(Action.JOIN, other)
    return None


def _open_instances(new: Candidate, others: Sequence[Other]) -> Decision | None:
    if new.mode is not Mode.RUN or new.started_by is not StartedBy.CALL or new.polls:
        return None
    named = [each for each in others if each.is_named]
    left = [each for each in named or others if each.is_at_rest and each.is_loaded and each.is_by_command]
    same = [each for each in others if each.same_records and not (each.other_target or each.other_param)]
    same = [each for each in same if each.is_by_command and each.status != Status.CANCELLED]
    if copies := [each for each in same[1:] if each.is_at_rest and not (each.has_begun or each.is_named)]:
        # It was waiting for the first, and a crash came before it could take that one's place.
        return Decision(Action.DROP, copies[0])
    if same and not (same[0].is_at_rest or same[0].was_tried or new.fresh) and named in ([], same[:1]):
        # This run would have continued it, but another process has been quicker.
        return Decision(Action.JOIN, same[0])
    for other in named or others:
        if other.was_tried and (decision := _after_finishing(new, other)):
            return decision
        if other in left and not (other.trial or other.polls) and (decision := _open_instance(new, other)):
            return decision
    for other in named:
        return Decision(
            Action.REFUSE, other, f"The job already has an instance {other.id}, so nothing was run."
        )
    return None


def _open_instance(new: Candidate, other: Other) -> Decision | None:
    difference = other.other_target or other.other_param
    if other.damage:
        advice = "To give that instance up and start anew, pass --fresh."
        return None if other.other_param else Decision(Action.REFUSE, other, f"{other.damage} {advice}")
    if new.fresh:
        is_replaced = other.same_records and not other.other_target
        return Decision(Action.CANCEL, other, "A new run took its place.") if is_replaced else None
    if other.same_records and (not difference or new.force):
        return Decision(Action.CONTINUE, other, retries=other.status != Status.INTERRUPTED)
    if other.same_records and not other.set_aside:
        message = (
            f"{_standing(other)}. It has these same records, but {difference}. To finish it as it began, "
            f"run `hinny resume {other.name}`; to finish it as this command has it, pass --force; to start "
            f"anew beside it or in its place, pass --fresh{'' if other.other_target else _again(other)}."
        )
        return Decision(Action.REFUSE, other, message)
    if difference or other.set_aside:
        return None
    if other.status == Status.INTERRUPTED:
        if new.input is Input.UNREADABLE:
            return Decision(
                Action.CONTINUE, other, f"The input cannot be read, so {other.id} goes on with its own."
            )
        if not (new.adds and new.checks_files and not new.force and _is_mended(new, other)):
            return Decision(Action.FINISH, other)
        if not other.has_begun:
            return Decision(
                Action.SET_ASIDE, other, f"It was set aside, since {new.id} has most of its rows."
            )
    message = (
        f"{_standing(other)}, and the input has changed since. To finish it on its stored input, run `hinny "
        f"resume {other.name}`; if you have mended its file, `hinny retry {other.name} --with "
        f"{_file(new)}`. To give it up and load the new input, pass --fresh (in Python, "
        f"fresh=True){_again(other)}."
    )
    return Decision(Action.REFUSE, other, message)


def _after_finishing(new: Candidate, other: Other) -> Decision | None:
    if other.polls or other.set_aside:
        return None
    if other.is_open:
        return _held_up_by(other, "it must be finished first")
    if other.is_named or (new.loaded and not new.from_files and (new.adds or other.added)):
        message = (
            f"The input has changed since {other.id} began. That instance was finished on its stored input, "
            "and the new input was not processed, since it may be the same data again, which would write "
            f"up to {counted(min(new.loaded, other.loaded))} a second time."
        )
        return Decision(Action.HOLD, other, message)
    return None


def _left_alone(new: Candidate, others: Sequence[Other]) -> str:
    is_told = new.mode is Mode.RUN and new.started_by is StartedBy.CALL and not new.trial
    left = [each for each in others if is_told and each.is_at_rest and each.is_by_command and each.is_loaded]
    notes = []
    for other in left[-3:]:
        difference = other.other_target or other.other_param
        why = f"has {difference}" if difference else "was set aside"
        notes.append(f"{other.id} {why}, and stays {other.status} until it is resumed.")
    return " ".join(notes)


# A file is written once


def _file(new: Candidate) -> str:
    return shlex.quote(new.file) if new.file else "FILE"


def _is_mended(new: Candidate, other: Other) -> bool:
    """Failed rows are those that mending changes, so they do not count towards the half."""
    return bool(other.failed or other.pending) and 2 * other.shared > min(
        other.loaded - other.failed, new.loaded
    )


def _files(new: Candidate, others: Sequence[Other]) -> Decision | None:
    if (
        not (new.file and new.checks_files)
        or (new.force and new.mode is Mode.RESUME)
        or new.trial
        or new.polls
        or new.started_by is StartedBy.FLOW
    ):
        return None
    for other in reversed(others):
        # What came before it was weighed when it began, or was waved aside.
        if (
            other.other_target
            or other.other_param_but_path
            or (not other.is_later and (new.has_begun or new.fresh))
        ):
            continue
        if (
            other.same_file
            and other.status.is_live
            and not other.is_ancestor
            and new.adds
            and not new.has_begun
        ):
            if other.status == Status.RUNNING or not other.is_later:
                return Decision(Action.WAIT, other, f"Waiting for {other.id}, which has the same file.")
        elif (
            (other.same_file or _is_mended(new, other))
            and other.is_unfinished
            and new.mode is Mode.RESUME
            and new.adds
            and not new.has_begun
        ):
            message = (
                f"{_standing(other)}, and has the same rows as {new.id}. Finish it with `hinny resume "
                f"{other.name}`, and drop the copy with `hinny cancel {shlex.quote(new.id)}`."
            )
            return Decision(Action.REFUSE, other, message)
        elif other.added and other.rows_remain and (message := _repeat(new, other)):
            return Decision(Action.REFUSE, other, message)
    return None


def _repeat(new: Candidate, other: Other) -> str:
    anyway = "--force" if new.mode is Mode.RESUME else "--fresh"
    if not other.number:
        return (
            f"The target remembers that {new.file} was loaded into it by {other.id}, which this home does "
            "not have. If that instance did not end, resume it in its own home. To load the file here too, "
            f"pass {anyway}, which writes up to {counted(new.loaded)} a second time."
        )
    if other.wrote_ours:
        return (
            f"{other.id} has since written what look like the {counted(new.left)} that {new.id} has left, "
            f"mended. To leave it at that, run `hinny {'cancel' if new.is_open else 'dismiss'} "
            f"{shlex.quote(new.id)}`. If they are other records, or you want them twice, pass --force."
        )
    left = f"{other.failed:,} failed and {other.pending:,} pending"
    force = " --force" if other.status == Status.CANCELLED else ""
    if other.same_file or other.shared == other.loaded == new.loaded:
        command = f"{'retry' if other.failed else 'resume'} {other.name}{force}"
        rest = f" For its {left}, run `hinny {command}`." if other.failed or other.pending else ""
        return (
            f"{other.id} has loaded a file with the same content as {new.file}, and wrote "
            f"{counted(other.added)}.{rest} To load it again, pass {anyway}, which writes "
            f"{counted(other.added)} a second time."
        )
    again = f"pass {anyway}, which writes {counted(min(other.shared, other.added))} a second time"
    if _is_mended(new, other):
        return (
            f"{new.file} has {other.shared:,} of the {counted(other.loaded)} of {other.id}, which has "
            f"{left}. If it is that file mended, run `hinny retry {other.name} --with {_file(new)}{force}`. "
            f"To load all of it, {again}."
        )
    if other.shared == other.loaded:
        return (
            f"{new.file} holds all {counted(other.loaded)} that {other.id} loaded, and "
            f"{new.loaded - other.loaded:,} more. For a file that grows, write with an upsert, such as "
            f"sql.upsert. To load all of it as it is, {again}."
        )
    return ""
