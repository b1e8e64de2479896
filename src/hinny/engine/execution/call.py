"""One call of the user's code: what connectors learn of it through `current_call`, and what it has done."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.holders import Holders, frames_that_log, variables
from hinny.engine.execution.resources import Opener, after_an_error, has_transactions
from hinny.masking.masker import Masker
from hinny.model.call import Group, current_call
from hinny.model.record import Record


class PhaseCall:
    """A call that works on no record: the input, or a hook. It belongs to the thread that makes it."""

    #: The resources with `commit` and `rollback` that it has used.
    transactions: tuple[Any, ...] = ()
    #: It has asked for nothing, so nothing but its result needs a look.
    is_plain = True
    #: On the event loop: the lock that it holds on such resources, since all async calls share them.
    _turn: Any = None
    #: For a hook: gives all that is stored of the record with a number.
    look_up: Callable[[int], Any] | None = None

    def __init__(self, context: WorkerContext, step: str) -> None:
        self.context, self.step = context, step

    @property
    def job(self) -> str:
        return self.context.plan.name

    @property
    def instance_id(self) -> str:
        return self.context.port.summary.id

    @property
    def trial(self) -> bool:
        return self.context.port.summary.trial

    @property
    def record(self) -> Record | None:
        return None

    @property
    def group(self) -> Group | None:
        return None

    def at_most_once(self) -> None:
        """These phases run again after a crash: a report sent twice is better than none."""

    def nothing_sent(self) -> None:
        pass

    def took_effect(self) -> None:
        pass

    def masked(self, line: str, *, short: bool) -> str:
        """For a line that is logged during the call."""
        if not self.context.describer.masker.names:
            return self.context.describer.masker.text(line)
        held: list[Any] = variables(frames := frames_that_log())
        if self.look_up:
            records = (it for frame in frames for it in frame.f_locals.values() if type(it) is Record)
            held += [self.look_up(record.number) for record in records]
        return self._masker().text(line, held, short=short)

    def _masker(self) -> Masker:
        return self.context.describer.masker

    # Resources

    def resource(self, opener: Opener) -> Any:
        if inspect.isasyncgenfunction(opener):
            return self.resource_on_loop(opener)
        return self._use(self.context.resources.get(opener))

    async def resource_on_loop(self, opener: Opener) -> Any:
        import asyncio

        resource = self.context.resources.get(opener)
        if inspect.isasyncgenfunction(opener):
            resource = await resource
        if has_transactions(resource) and not self._turn:
            await (turn := self.context.shared("transactions", asyncio.Lock)).acquire()
            self._turn = turn
        return self._use(resource)

    def _use(self, resource: Any) -> Any:
        if has_transactions(resource) and not any(resource is each for each in self.transactions):
            self.transactions, self.is_plain = (*self.transactions, resource), False
        return resource

    async def end_transactions(self, *, commit: bool) -> None:
        """It suspends only for a resource that is async. If a commit fails, the rest is rolled back."""
        try:
            while commit and self.transactions:
                if inspect.isawaitable(done := self.transactions[0].commit()):
                    await done
                self.transactions = self.transactions[1:]
        finally:
            left, self.transactions = self.transactions, ()
            for resource in left:
                with after_an_error("A resource could not be rolled back"):
                    if inspect.isawaitable(done := resource.rollback()):
                        await done
            if turn := vars(self).pop("_turn", None):
                turn.release()


class StepCall(PhaseCall):
    """A call of a step, with all its attempts."""

    #: Calls made so far, the one under way included.
    attempt = 1
    #: Of those, the ones that an outage cut short.
    outages = 0
    outage_began = 0.0
    #: How many things this attempt has sent that must not be sent again.
    sent = 0
    is_marked = False
    may_retry = True
    #: It is the step's `accept` that is being asked.
    is_accept = False
    #: For an error that may be the target's fault: other calls have succeeded since this one last had it;
    #: or the step has no other call that could show.
    is_blamed = False
    is_alone = False
    #: Set while an attempt that timed out is still running; it then ends with the event.
    overdue: threading.Event | None = None
    #: The error with which the step's own timeout last ended an attempt.
    cut_off: BaseException | None = None
    #: A lock, for a call with a timeout: it becomes overdue before or after it notes a send, never during.
    sending: AbstractContextManager[Any] = nullcontext()
    _for_logs: tuple[object, Masker] | None = None

    def __init__(self, context: WorkerContext, number: int) -> None:
        self.context, self.number, self.step = context, number, context.steps[number].name

    def bind(self) -> Callable[..., Any]:
        """The function with this attempt's payload and record bound to it."""
        raise NotImplementedError

    def restore(self) -> None:
        """Undoes what an attempt changed in the payload and vars."""

    def holders(self) -> Iterable[Any]:
        """The values that an error's message may quote."""
        return []

    def in_hand(self) -> tuple[object, Holders]:
        """Those that a log line may quote, after something that changes when they do."""
        return None, self.holders

    def _masker(self) -> Masker:
        """It is kept, since a call may log a line for each of its many records."""
        which, holders = self.in_hand()
        if not self._for_logs or self._for_logs[0] != which:
            # Reading them may itself log a line, which must not come back here.
            self._for_logs = which, (masker := self.context.describer.masker)
            self._for_logs = which, masker.knowing(holders())
        return self._for_logs[1]

    def store_mark(self, marked: bool) -> None:
        pass

    def shown(self, error: BaseException) -> str:
        return self.context.describer.sentence(error, self.holders)

    def mark(self, marked: bool) -> None:
        if marked != self.is_marked:
            self._note_first(adds=True)
            self.store_mark(marked)
            self.is_marked, self.is_plain = marked, False

    def _note_first(self, **fields: bool) -> None:
        """Notes what the step has turned out to do. A sink may know better whether that adds."""
        sink, state = self.context.steps[self.number].sink, self.context.state(self.number)
        if sink and (sink.adds is False or sink.withdraws):
            fields["adds"] = False
        if any(getattr(state, name) != value for name, value in fields.items()):
            self.context.port.change(self.number, **fields)

    @contextmanager
    def in_time(self) -> Iterator[None]:
        """Surrounds the note of something about to be sent, and refuses it once the call has timed out."""
        with self.sending:
            if self.overdue and not self.overdue.is_set():
                raise TimeoutError("The step has timed out, so nothing more is sent for it.")
            yield

    def at_most_once(self) -> None:
        with self.in_time():
            self.mark(True)
            self.sent += 1

    def nothing_sent(self) -> None:
        self.sent -= 1

    def took_effect(self) -> None:
        step = self.context.steps[self.number]
        self.sent += step.at_most_once and not (step.sink or self.is_accept)

    def new_group(self, group_id: str, maybe_sent: bool) -> Group:
        # A weak reference, since a cycle would keep the group's values until the collector runs.
        before_a_receipt = weakref.WeakMethod(self._before_a_receipt)
        return Group(group_id, maybe_sent, on_call=lambda: (method := before_a_receipt()) and method())

    def _before_a_receipt(self) -> None:
        # A sink that timed out gets the same group again, but a function's records may be regrouped.
        if self.context.steps[self.number].function:
            with self.in_time():
                self._note_first(uses_receipts=True, adds=True)
        elif not self.context.state(self.number).uses_receipts:
            self._note_first(uses_receipts=True, adds=True)


def current_context() -> WorkerContext | None:
    """That of the instance whose input, step or hook is running."""
    call = current_call.get()
    return call.context if isinstance(call, PhaseCall) else None
