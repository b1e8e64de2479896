"""Takes some records of one block through one step that is called for each."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from gc import is_tracked
from typing import Any

from hinny import pickling
from hinny.engine.execution import copies
from hinny.engine.execution.call import StepCall
from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.holders import Holders, of_records
from hinny.engine.execution.pools import drive
from hinny.engine.execution.records import LazyRecord, RecordFacts
from hinny.engine.execution.retries import ABANDONED, Caller, Deferred, Doubt, Failed
from hinny.engine.execution.verdicts import Verdict
from hinny.model.call import current_call
from hinny.model.errors import OutcomeUnknown, Skip
from hinny.model.step import UserFunction
from hinny.pickling import IMMUTABLE, keep
from hinny.store import selections
from hinny.store.block import Block
from hinny.store.entries import MARKED, UNVISITED
from hinny.store.values import Values

#: Seconds after which a slow step saves what it has done.
SAVE_EVERY = 0.25
#: Once so many results of a step have been flat dicts, each made within so many seconds, which no call to a
#: service is, the next ones are checked a block at a time.
_PROVEN, _QUICK = 20_000, 20e-6
#: Each record's position, and the payload to give it.
Todo = Iterator[tuple[int, Any]]


class RecordCall(StepCall):
    position = 0
    payload: Any = None
    built: LazyRecord | None

    def __init__(self, run: StepRun) -> None:
        self.run, self.context, self.number, self.step = run, run.context, run.number, run.step.name
        # Here and not in the class, where Python is slower to find them.
        self.is_plain, self.built = True, None

    @property
    def record(self) -> LazyRecord:
        if self.built is None:
            self.built = self.run.facts.record(self.position, self.payload, self.attempt)
        return self.built

    def bind(self) -> Callable[..., Any]:
        function = self.run.step.function
        assert function
        if function.takes_record:
            return partial(function.fn, self.payload, record=self.record)
        return partial(function.fn, self.payload)

    def restore(self) -> None:
        self.payload, self.built = self.run.entering(self.position), None

    def holders(self) -> list[Any]:
        changed = [self.built.payload, self.built.__dict__.get("vars")] if self.built else []
        return [[self.payload, *changed, *self.run.stored[self.position]]]

    def in_hand(self) -> tuple[object, Holders]:
        return self.position, self.holders

    def store_mark(self, marked: bool) -> None:
        self.run.mark(self.position, marked)


class StepRun:
    """It belongs to the thread that has the block. With `concurrency`, other threads make the calls.

    `values` enter the step. If they are `unsaved`, they are the engine's copies. `checkpoint(verdict, saves)`
    puts a verdict in the block, and with `saves` also all values that are not yet there.
    """

    def __init__(
        self,
        context: WorkerContext,
        block: Block,
        number: int,
        values: Values,
        checkpoint: Callable[[Verdict, bool], None],
        *,
        unsaved: bool,
    ) -> None:
        self.context, self.block, self.number, self.step = context, block, number, context.steps[number]
        self._control, self._caller = context.control, Caller.of(context, number)
        self._values, self._unsaved, self._checkpoint = values, unsaved, checkpoint
        self.facts = RecordFacts(context, block, number, values.selection, partial(_vars_of, values, unsaved))
        self._verdict = Verdict(block.number, block.first, number)
        self._lock = threading.RLock()
        self._since = time.perf_counter()
        self._ticks = -1 if self._control.halted else self._control.ticks
        #: For an aggregator, the records that its `accept` has let in.
        self.admitted: list[int] = []
        #: Some records are due once more, since their results were not copied in time.
        self.has_left_some = False
        #: Once a result has been a flat dict, those that seem to be are copied first and checked together.
        self._has_copies = False
        # Errors that may be the target's fault: see `_may_call`.
        self._earlier: frozenset[int] = frozenset()
        self._blames = False
        self._doubt: Doubt | None = None
        self._doubted_at, self._in_a_row = 0.0, 0

    def entering(self, position: int) -> Any:
        """A new copy of the payload with which a record entered the step."""
        record = selections.of([position])
        if self._unsaved:
            return next(copies.hand_out(self._values.only(record)))
        with self._lock:
            return self.block.values(record, entering=self.number).payloads[0]

    @cached_property
    def stored(self) -> dict[int, list[Any]]:
        """It takes no lock, since a log handler asks for it, and a block's patches are only added to."""
        return of_records(self.block, self._values.selection)

    def run(self, earlier: Doubt | None, *, blames: bool) -> tuple[Doubt | None, bool]:
        """Returns what is still in doubt, and whether another call has succeeded since its last error."""
        step, values = self.step, self._values
        if earlier and earlier.step == self.number:
            self._earlier, self._blames = earlier.records, blames
        payloads = copies.hand_out(values) if self._unsaved else values.payloads
        todo = zip(selections.positions(values.selection), payloads, strict=True)
        function = step.function
        has_rules = step.rate or step.timeout or step.at_most_once or self._earlier or self._caller.unknown
        if step.aggregates or function is None:
            self.admitted += [call.position for call in self._calls(todo)]
        elif step.concurrency:
            self._run_side_by_side(todo)
        elif has_rules or function.is_async or function.resources or not self._run_plainly(todo, function):
            self._caller.finish(self._run_in_turn(todo))
        following = self.context.steps.get(self.number + 1)
        is_last = not following or following.aggregates
        self.checkpoint(saves=self.context.plan.saves_each_step, is_last=is_last)
        return self._doubt, self._caller.succeeded_at > self._doubted_at

    # Three ways to make the calls

    def _run_plainly(self, todo: Todo, function: UserFunction) -> bool:
        """The usual way, and the engine's innermost loop. Returns False if the rest needs more care."""
        fn, takes_record, control = function.fn, function.takes_record, self._control
        accept, keeps_result = self.step.accept, self.step.kind != "filter"
        new_record, has_record = self.facts.record, takes_record or accept is not None
        kept, ticks = self._verdict.payloads, self._ticks
        # It becomes `dict` with `_has_copies`, so that one test of a result's type covers both.
        flat: Any = None
        is_proven = self._caller.flat_results >= _PROVEN
        current_call.set(call := RecordCall(self))
        for call.position, call.payload in todo:
            if control.ticks != ticks:
                if not self.poll_control():
                    break
                kept, ticks = self._verdict.payloads, self._ticks
            if has_record:
                call.built = new_record(call.position, call.payload, 1) if takes_record else None
            if accept is None or self._accepts(call, accept):
                try:
                    result = fn(call.payload, record=call.built) if takes_record else fn(call.payload)
                    if call.is_plain and (call.built is None or (has_record and not call.built.has_vars)):
                        if result is None and flat:
                            result = (call.built or call).payload
                        # A dict that the collector ignores is nearly always flat. `checkpoint` makes sure.
                        if type(result) is flat and (
                            (is_proven and not is_tracked(result))
                            or IMMUTABLE.issuperset(map(type, result.values()))
                        ):
                            kept[call.position] = result.copy()
                            continue
                    self._caller.attempts.commit(call)
                except BaseException as error:
                    if self._caller.fails_at_once(call, error):
                        self._fail(call, error)
                        call.built = None
                        continue
                    result, call.is_plain = self._after_error(call, error), False
                self._settle(call, result)
                # An error refers to this frame, so it would keep the block until the collector comes.
                del result
            if self._in_a_row or self._caller.unknown:
                return False
            kept = self._verdict.payloads
            if keeps_result and type(kept.get(call.position)) is dict:
                self._has_copies, flat = True, dict
            elif type(kept.get(call.position)) is pickling.Pickled:
                self._caller.flat_results = -math.inf
            if call.attempt == 1 and not call.is_marked and not call.sent:
                call.is_plain, call.built = True, None
            else:
                current_call.set(call := RecordCall(self))
        return True

    def _after_error(self, call: RecordCall, error: BaseException) -> Any:
        try:
            self._caller.attempts.after_error(call, error)
        except Exception as in_committing:
            error = in_committing
        return drive(self._caller.call_with_retries(call, error))

    async def _run_in_turn(self, todo: Todo) -> None:
        for call in self._calls(todo):
            self._settle(call, await self._caller.call_with_retries(call))

    def _run_side_by_side(self, todo: Todo) -> None:
        calls = list(self._calls(todo))
        left, finished = calls.copy(), threading.Event()

        async def visit(call: RecordCall) -> None:
            with self._control.guard():
                if not self._control.halted and self._may_call(call):
                    result = await self._caller.call_with_retries(call)
                    with self._lock:
                        self._settle(call, result)
            left.pop()
            if not left:
                finished.set()

        key, width = ("calls", self.number), self._caller.width
        if self.step.is_async:
            self.context.loop_pool(key, width).submit([partial(visit, call) for call in calls])
        else:
            pool = self.context.pool(key, width)
            for call in calls:
                pool.submit(partial(lambda call: drive(visit(call)), call))
        while calls and not finished.wait(SAVE_EVERY):
            self.poll_control()

    def _calls(self, todo: Todo) -> Iterator[RecordCall]:
        """One for each record that `accept` lets in, until the run is halted."""
        for position, payload in todo:
            if self._control.ticks != self._ticks and not self.poll_control():
                return
            call = RecordCall(self)
            call.position, call.payload = position, payload
            call.is_blamed = self._blames and self.block.first + position in self._earlier
            if self._may_call(call) and (self.step.accept is None or self._accepts(call, self.step.accept)):
                yield call

    def _accepts(self, call: RecordCall, accept: UserFunction) -> bool:
        """An `accept` is asked once, but waits out an outage as its step does."""
        if current_call.get() is not call:
            current_call.set(call)
        while True:
            try:
                if accept.takes_record or accept.resources:
                    given = {name: call.resource(opener) for name, opener in accept.resources}
                    answer = accept.fn(
                        call.payload, **given, **({"record": call.record} if accept.takes_record else {})
                    )
                else:
                    answer = accept.fn(call.payload)
                if call.transactions:
                    self._caller.attempts.commit(call)
                if answer is True or _is_true(answer):
                    return True
                break
            except BaseException as error:
                self._caller.attempts.after_error(call, error)
                if (ending := self._recover_unretried(call, error)) is not None:
                    self._settle(call, ending)
                    return False
        self._verdict.turned_away.append(call.position)
        if not self.step.aggregates:
            self._keep(call, call.payload)
        return False

    def _recover_unretried(self, call: RecordCall, error: BaseException) -> Any:
        call.is_accept, call.is_plain = True, False
        ending, call.is_accept = drive(self._caller.recover(call, error)), False
        if ending is None:
            _ = call.record
        return ending

    # Errors that may be the target's fault

    def _may_call(self, call: RecordCall) -> bool:
        """After such an error, a record that has had none is called next. Two in a row end the task."""
        if not self._in_a_row or call.is_blamed:
            return True
        is_untried = self.block.first + call.position not in self._earlier
        with self._lock:
            if self._caller.succeeded_at > self._doubted_at:
                self._in_a_row = 0
            elif self._doubt and not (is_untried and self._in_a_row == 1):
                records = self._doubt.records | (set() if is_untried else {self.block.first + call.position})
                self._doubt = Doubt(
                    self.number, self._doubt.reason, records, self._doubt.has_untried or is_untried
                )
                return False
        return True

    def _note_doubt(self, call: RecordCall, error: BaseException) -> None:
        doubt = self._doubt or Doubt(self.number, "")
        records = doubt.records | {self.block.first + call.position}
        self._doubt = doubt._replace(reason=call.shown(error), records=records)
        self._in_a_row = 1 + (0 if self._caller.succeeded_at > self._doubted_at else self._in_a_row)
        self._doubted_at = time.monotonic()

    # Outcomes

    def _settle(self, call: RecordCall, result: Any) -> None:
        position, verdict = call.position, self._verdict
        if result is ABANDONED:
            return
        if type(result) is Deferred:
            self._note_doubt(call, result.error)
            return
        if self._caller.unknown or (type(result) is Failed and isinstance(result.error, OutcomeUnknown)):
            self._caller.note_ending([result.error if type(result) is Failed else None])
        if call.attempt > 1:
            verdict.attempts[position] = call.attempt
        payload = call.payload if call.built is None else call.built.payload
        if type(result) is Failed and not isinstance(result.error, Skip):
            self._fail(call, result.error)
        elif type(result) is Failed:
            verdict.end(position, self.context.describer.message(result.error, call.holders))
            self._keep(call, payload)
        elif self.step.kind == "filter":
            self._filter(call, payload, result)
        else:
            self._keep(call, payload if result is None else result)
        if call.is_marked:
            self._save_progress()

    def _filter(self, call: RecordCall, payload: Any, answer: Any) -> None:
        try:
            if answer is not True and not _is_true(answer):
                self._verdict.end(call.position)
        except Exception as error:
            self._settle(call, self._recover_unretried(call, error) or ABANDONED)
        else:
            self._keep(call, payload)

    def _keep(self, call: RecordCall, payload: Any) -> None:
        verdict, position = self._verdict, call.position
        variables = call.built.vars if call.built and call.built.has_vars else None
        if variables is not None:
            # Whatever it had before is replaced, also by nothing.
            verdict.vars[position] = None
        verdict.keep(self.context, position, payload, variables)
        if position in verdict.failed:
            self._count_failure(position)

    def _fail(self, call: RecordCall, error: BaseException) -> None:
        self._verdict.fail(self.context, call.position, error, call.holders)
        self._count_failure(call.position)

    def _count_failure(self, position: int) -> None:
        if position not in self.block.failures:
            self._control.count_failures(1)

    def checkpoint(self, *, saves: bool, is_last: bool = False) -> None:
        with self._lock:
            table = None
            if self._has_copies:
                # Making a table checks them too, and is not in vain if they are about to be saved.
                table = copies.as_table(list(self._verdict.payloads.values())) if is_last else None
                if table is None:
                    self._check_copies(self._verdict)
            verdict, self._verdict = self._verdict, Verdict(self.block.number, self.block.first, self.number)
            if self._values.vars or verdict.vars:
                self._carry_vars(verdict)
            rest = self._values.selection & ~selections.of(verdict.failed)
            if rest.bit_count() == len(verdict.payloads) and not self.step.concurrency:
                # All that did not fail are there, in their order, so their positions need no look.
                verdict.kept = Values(rest, table or list(verdict.payloads.values()), verdict.vars)
            now = time.perf_counter()
            verdict.seconds, self._since = now - self._since, now
            if self._has_copies and verdict.seconds < _QUICK * len(verdict.payloads):
                self._caller.flat_results += len(verdict.payloads)
            self._checkpoint(verdict, saves)

    def _check_copies(self, verdict: Verdict) -> None:
        if pickling.are_flat(verdict.payloads.values()):
            return
        copied, verdict.payloads = verdict.payloads, {}
        for position, kept in copied.items():
            if type(kept) is not dict:
                verdict.payloads[position] = kept
            elif IMMUTABLE.issuperset(map(type, kept.values())):
                verdict.keep(self.context, position, kept, None)
                if position in verdict.failed:
                    self._count_failure(position)
            else:
                # Such as a buffer, which later calls may have changed, so the record gets another call.
                self._caller.flat_results, self.has_left_some = -math.inf, True

    def _carry_vars(self, verdict: Verdict) -> None:
        entered = {at: own for at, own in self._values.vars.items() if at in verdict.payloads}
        carried = entered if self._unsaved else {at: keep(own) for at, own in entered.items()}
        changed = carried | verdict.vars
        verdict.vars = {at: own for at, own in changed.items() if own is not None and at in verdict.payloads}

    def poll_control(self) -> bool:
        """Saves the progress of a slow block. False once the run is halted."""
        self._ticks = -1 if self._control.halted else self._control.ticks
        if self._control.halted:
            return False
        if time.perf_counter() - self._since >= SAVE_EVERY / 2 and self.context.port.can_save():
            self._save_progress()
        return True

    def _save_progress(self) -> None:
        with self._lock:
            self.checkpoint(saves=True)
            self.context.port.save(self.block)

    def mark(self, position: int, marked: bool) -> None:
        with self._lock:
            if self.context.port.can_save():
                self.checkpoint(saves=True)
                self.block.set(self.number, selections.of([position]), MARKED if marked else UNVISITED)
            self.context.port.mark_records(self.number, self.block)


def _vars_of(values: Values, unsaved: bool, position: int) -> Any:
    own = values.vars.get(position)
    return own if own is None else own.copy() if unsaved else pickling.copy(own)


def _is_true(answer: Any) -> bool:
    copies.refuse_a_coroutine(answer)
    return bool(answer)
