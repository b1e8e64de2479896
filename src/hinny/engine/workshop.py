"""What one process keeps while it works on an instance: threads, the event loop and open resources."""

from __future__ import annotations

import contextvars
import json
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from hinny.engine.failures import Describer
from hinny.engine.pools import Loop, LoopPool, Pool
from hinny.engine.resources import Resources
from hinny.model.call import Group, current_call
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext
from hinny.model.source import Chunk, current_loading
from hinny.model.step import Plan
from hinny.store import values
from hinny.store.block import Block
from hinny.store.history import step_errors
from hinny.store.instance import InstanceFile


@dataclass(frozen=True)
class Identity:
    """What a worker knows of the instance."""

    home: str
    number: int
    id: str
    uid: str
    params: Mapping[str, Any]
    encoded_vars: bytes


class Workshop:
    def __init__(
        self,
        plan: Plan,
        identity: Identity,
        on_new_kind: Callable[[str, str], None],
        file: InstanceFile | None = None,
        workers: int = 1,
    ) -> None:
        self.plan = plan
        self.identity = identity
        #: None in a worker process.
        self.file = file
        #: How many processes share each limit on concurrency.
        self.workers = workers
        self.names = ["load", *(step.name for step in plan.steps)]
        self.resources = Resources()
        self.describer = Describer(plan.redact, on_new_kind)
        self.met_outage = False
        self.errors_on_closing: list[Exception] = []
        self._vars: dict[str, Any] = values.load(identity.encoded_vars)
        self._vars_are_flat = values.IMMUTABLE.issuperset(map(type, self._vars.values()))
        self._context = contextvars.copy_context()
        self._context.run(current_loading.set, None)
        self._shared: dict[object, Any] = {}
        self._lock = threading.RLock()
        self._commit_sinks = False

    def shared(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            with self._lock:
                if key not in self._shared:
                    self._shared[key] = make()
        return self._shared[key]

    def pool(self, key: object, size: int) -> Pool:
        pool: Pool = self.shared(key, lambda: Pool(size, self._context, self._close_thread))
        return pool

    def loop_pool(self, key: object, size: int) -> LoopPool:
        pool: LoopPool = self.shared(key, lambda: LoopPool(size, self.loop))
        return pool

    @property
    def loop(self) -> Loop:
        loop: Loop = self.shared("loop", lambda: Loop(self._context, self._close_loop))
        return loop

    def _close_thread(self) -> None:
        try:
            self.resources.close(commit=self._commit_sinks)
        except Exception as error:
            self.errors_on_closing.append(error)

    async def _close_loop(self) -> None:
        try:
            await self.resources.close_async()
        except Exception as error:
            self.errors_on_closing.append(error)
        self._close_thread()

    def close(self, *, commit_sinks: bool = False) -> None:
        """Ends the threads, each closing what it opened. The workshop can be used again afterwards."""
        self._commit_sinks = commit_sinks
        for kind in (Pool, Loop):
            for each in list(self._shared.values()):
                if isinstance(each, kind):
                    each.close()
        self._close_thread()
        self._shared = {}

    # Records

    def new_vars(self) -> dict[str, Any]:
        if self._vars_are_flat:
            return self._vars.copy()
        copied: dict[str, Any] = values.load(self.identity.encoded_vars)
        return copied

    def are_initial(self, variables: dict[str, Any]) -> bool:
        """Whether they are still the instance's, and so need not be stored for the record."""
        initial = self._vars
        return len(variables) == len(initial) and all(variables.get(k, self) is v for k, v in initial.items())

    def record(
        self, block: Block, chunk: Chunk, index: int, step: int, payload: Any, given: Any, variables: Any
    ) -> Record:
        number = block.first + index
        failed = index in block.failures
        return Record(
            number=number,
            payload=payload,
            input=given,
            source=chunk.origin(index),
            params=self.identity.params,
            vars=self.new_vars() if variables is None else variables,
            errors=step_errors(block, index, self.names) if failed else [],
            key=f"{self.identity.uid}-{number}-{step}",
            status="failed" if failed else "pending",
        )

    # Sinks

    @contextmanager
    def sink(self, step: int) -> Iterator[Sink]:
        """The step's sink as this thread has opened it. An error aborts it, so that it is opened anew."""
        sink = self.plan.step(step).sink
        assert sink
        try:
            yield self.resources.sink(step, sink, self.sink_context(step))
        except BaseException:
            self.resources.abort_sink(step)
            raise

    def sink_context(self, step: int) -> SinkContext:
        context: SinkContext = self.shared(("context", step), lambda: self._new_sink_context(step))
        return context

    def _new_sink_context(self, step: int) -> SinkContext:
        assert self.file
        return SinkContext(
            job=self.plan.name,
            instance_id=self.identity.id,
            step=self.names[step],
            params=self.identity.params,
            incremental=self.file.summary.incremental,
            notes=Notes(self.file, f"sink {step}"),
        )

    def uses_receipts(self, step: int) -> bool:
        """Whether a connector numbers its writes in this aggregator, so that a group is replayed whole."""
        assert self.file
        return bool(self.file.note(f"receipts {step}"))

    def group(self, step: int, group_id: str, maybe_sent: bool) -> Group:
        def note() -> bool:
            assert self.file
            if not self.uses_receipts(step):
                self.file.set_note(f"receipts {step}", True)
                self.file.commit()
            return True

        def on_call() -> None:
            call = current_call.get()
            # A sink that timed out gets the same group again, but a function's records may be regrouped.
            with (
                call.in_time() if isinstance(call, Phase) and self.plan.step(step).function else nullcontext()
            ):
                self.shared(("receipts", step), note)

        return Group(group_id, maybe_sent, on_call=on_call)


class Notes(MutableMapping[str, Any]):
    def __init__(self, file: InstanceFile, key: str) -> None:
        self._file = file
        self._key = key

    def _read(self) -> dict[str, Any]:
        notes: dict[str, Any] = self._file.note(self._key, {})
        return notes

    def _write(self, change: Callable[[dict[str, Any]], object]) -> None:
        with self._file.lock:
            notes = self._read()
            change(notes)
            self._file.set_encoded_note(self._key, json.dumps(notes))
            self._file.commit()

    def __getitem__(self, key: str) -> Any:
        return self._read()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._write(lambda notes: notes.update({key: value}))

    def __delitem__(self, key: str) -> None:
        self._write(lambda notes: notes.pop(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())


class Phase:
    """The `Call` of code that works on no record: the input, and `on_complete`. Steps' calls extend it."""

    def __init__(self, shop: Workshop, step: str) -> None:
        self.shop = shop
        self.step = step

    @property
    def job(self) -> str:
        return self.shop.plan.name

    @property
    def instance_id(self) -> str:
        return self.shop.identity.id

    @property
    def record(self) -> Record | None:
        return None

    @property
    def group(self) -> Group | None:
        return None

    def resource(self, opener: Callable[[], Any]) -> Any:
        return self.shop.resources.get(opener)

    def in_time(self) -> AbstractContextManager[None]:
        """Surrounds the note of something about to be sent, and refuses it once the call has timed out."""
        return nullcontext()

    def at_most_once(self) -> None:
        """These phases run again after a crash: a report sent twice is better than none."""

    def nothing_sent(self) -> None:
        pass
