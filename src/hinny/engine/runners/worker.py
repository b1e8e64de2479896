"""What a worker does, wherever it runs: it loads the job, takes blocks through stages, and sends groups."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from hinny import pickling
from hinny.engine.execution import groups
from hinny.engine.execution.context import Identity, WorkerContext
from hinny.engine.execution.control import Control, Halt, Halted, Restart
from hinny.engine.execution.groups import GroupCall, Outcome
from hinny.engine.execution.retries import Caller, Doubt
from hinny.engine.execution.stage import Task
from hinny.engine.runners.runner import Finished
from hinny.engine.runners.threads import Threads
from hinny.masking import secrets
from hinny.masking.errors import as_sentence
from hinny.model.errors import Misconfigured, Unavailable
from hinny.model.step import JobReference
from hinny.store.block import Block, StoredBlock
from hinny.store.entries import Entry
from hinny.store.log import OpenGroup
from hinny.store.summary import StepState, Summary


@dataclass(frozen=True)
class Assignment:
    reference: JobReference
    #: Without its params, which may hold classes that only the job's file defines.
    identity: Identity
    encoded_params: bytes
    encoded_summary: str
    workers: int

    @staticmethod
    def of(context: WorkerContext, workers: int) -> Assignment:
        reference, identity = context.plan.reference, context.identity
        assert reference
        params, summary = pickling.dump(identity.params), context.port.summary.encode()
        return Assignment(reference, replace(identity, params={}), params, summary, workers)


class GroupTask(NamedTuple):
    """A group to send, with the step's state as it is now."""

    group: OpenGroup
    state: StepState
    maybe_sent: bool
    is_blamed: bool


class Order(NamedTuple):
    """Each block gets a report, or else the group does. A halt holds for all the orders of its epoch."""

    epoch: int
    allowance: float
    task: Task | GroupTask
    blocks: list[StoredBlock]


class Report(NamedTuple):
    #: The block's number, or the group's with a minus sign.
    number: int
    result: Entry | Outcome | None
    doubt: Doubt | None
    halted: Halt | Restart | None
    #: (kind, text) of the errors that this worker has met for the first time.
    new_kinds: list[tuple[str, str]]


_sent_along: ContextVar[dict[int, StoredBlock]] = ContextVar("hinny.blocks")


class _WorkerPort:
    """It knows only what was sent.

    A step that needs more has the coordinator start again, and run it itself.
    """

    def __init__(self, summary: Summary, control: Control) -> None:
        self.summary, self._control = summary, control

    def block(self, number: int) -> Block:
        return Block(_sent_along.get()[number])

    def confirm(self) -> None:
        pass

    def can_save(self) -> bool:
        return False

    def _give_back(self, step: int) -> NoReturn:
        self._control.halt(Restart(step))
        raise Halted

    def each_block(self) -> Iterator[Block]:
        raise Misconfigured("A sink that reads what it has written cannot have concurrency.")

    def save(self, block: Block) -> None:
        pass

    def mark_records(self, step: int, block: Block) -> None:
        self._give_back(step)

    def mark_group(self, group: OpenGroup) -> None:
        self._give_back(group.step)

    def change(self, step: int, **fields: Any) -> None:
        self._give_back(step)


class Worker:
    """One thread gives it orders, and its own threads carry them out."""

    def __init__(self, assignment: Assignment) -> None:
        plan, summary = assignment.reference.plan(), Summary.decode(assignment.encoded_summary)
        names = [step.name for step in plan.steps]
        if names != [state.name for state in summary.present_steps.values()]:
            raise Misconfigured(f"Its file gives the steps {', '.join(names)}, which are not the instance's.")
        identity = replace(assignment.identity, params=pickling.load(assignment.encoded_params))
        secrets.register_params(identity.params)
        self._new_kinds: list[tuple[str, str]] = []
        self._control = control = Control()
        port = _WorkerPort(summary, control)
        self.context = WorkerContext(plan, identity, port, control, self._note_kind, assignment.workers)
        self._threads = Threads(self.context)

    def _note_kind(self, kind: str, text: str) -> None:
        self._new_kinds.append((kind, text))

    def _enter(self, epoch: int) -> None:
        if epoch > self._control.epoch:
            self._control.go_on(float("inf"))
            self._control.epoch = epoch

    def take(self, order: Order, send: Callable[[Report], None]) -> None:
        control, task = self._control, order.task
        self._enter(order.epoch)
        control.allowance = min(control.allowance, order.allowance)

        def report(number: int, result: Entry | Outcome | None, doubt: Doubt | None) -> None:
            new_kinds, self._new_kinds = self._new_kinds, []
            send(Report(number, result, doubt, control.halted, new_kinds))

        def post(finished: Finished, *, can_wait: bool = False) -> None:
            report(finished.number, finished.entry, finished.doubt)

        if isinstance(task, Task):
            self._threads.submit([Block(stored) for stored in order.blocks], task, post)
            self._threads.attend()
        else:
            step = task.group.step
            self.context.port.summary.steps[step] = task.state
            pool = self.context.pool(("groups", step), Caller.of(self.context, step).width)
            pool.submit(lambda: report(-task.group.number, *self._send(task, order.blocks)))

    def _send(self, task: GroupTask, blocks: list[StoredBlock]) -> tuple[Outcome | None, Doubt | None]:
        _sent_along.set({block.number: block for block in blocks})
        call, sent = GroupCall(self.context, task.group, maybe_sent=task.maybe_sent), None
        call.is_blamed = task.is_blamed
        with self._control.guard():
            sent = None if self._control.halted else groups.send(call)
        if not isinstance(sent, Outcome):
            return None, sent
        # A clock's reading means nothing on another machine, and not every error can travel.
        children = [each._replace(outage_began=0, error=_portable(each.error)) for each in sent.children]
        return sent._replace(children=children), None

    def halt(self, epoch: int, why: Halt | Restart) -> None:
        self._enter(epoch)
        if epoch == self._control.epoch:
            self._control.halt(why)

    def close(self) -> list[str]:
        """Returns what went wrong in closing resources."""
        return [as_sentence(error) for error in self.context.close()]


def _portable(error: BaseException | None) -> BaseException | None:
    try:
        copied: BaseException | None = pickle.loads(pickle.dumps(error))
    except Exception:
        return error and Unavailable(as_sentence(error))
    return copied
