"""What one process keeps while it works on an instance: threads, the event loop and open resources."""

from __future__ import annotations

import contextvars
import json
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from hinny import pickling
from hinny.engine.execution.control import Control
from hinny.engine.execution.failures import Describer
from hinny.engine.execution.pools import Loop, LoopPool, Pool
from hinny.engine.execution.port import Port
from hinny.engine.execution.resources import Resources
from hinny.masking.masker import Masker
from hinny.model.result import Wait
from hinny.model.sink import Sink, SinkContext
from hinny.model.source import current_loading
from hinny.model.step import Plan, Step
from hinny.store.entries import WRITTEN
from hinny.store.summary import StepState

T = TypeVar("T")


@dataclass(frozen=True)
class Identity:
    """What a worker knows of the instance, beside its summary."""

    #: The home's location.
    home: str
    number: int
    params: Mapping[str, Any]
    encoded_vars: bytes
    has_workers: bool


class WorkerContext:
    """All the threads that work on the instance in this process share it."""

    def __init__(
        self,
        plan: Plan,
        identity: Identity,
        port: Port,
        control: Control,
        on_new_kind: Callable[[str, str], None],
        workers: int = 1,
    ) -> None:
        self.plan, self.identity, self.port, self.control = plan, identity, port, control
        #: How many processes share each limit on concurrency.
        self.workers = workers
        #: By their numbers in the instance.
        self.steps: dict[int, Step] = dict(zip(port.summary.present_steps, plan.steps, strict=False))
        self.resources = Resources()
        #: By step, what it is waiting for.
        self.waits: dict[int, Wait] = {}
        self.errors_on_closing: list[Exception] = []
        self._vars: dict[str, Any] = pickling.load(identity.encoded_vars)
        self._kept_vars = pickling.keep(self._vars)
        params = {name: identity.params[name] for name in identity.params if name in identity.params}
        self.describer = Describer(Masker(port.summary.redact, [params, self._vars]), on_new_kind)
        self._variables = contextvars.copy_context()
        self._variables.run(current_loading.set, None)
        self._shared: dict[object, Any] = {}
        self._lock = threading.RLock()

    def state(self, step: int) -> StepState:
        return self.port.summary.steps[step]

    def shared(self, key: object, make: Callable[[], T]) -> T:
        """Made once, and kept until `close`."""
        if key not in self._shared:
            with self._lock:
                if key not in self._shared:
                    self._shared[key] = make()
        made: T = self._shared[key]
        return made

    # Threads

    def pool(self, key: object, size: int) -> Pool:
        return self.shared(key, lambda: Pool(size, self._variables, self._close_thread))

    def loop_pool(self, key: object, size: int) -> LoopPool:
        return self.shared(key, lambda: LoopPool(size, self.loop))

    @property
    def loop(self) -> Loop:
        return self.shared("loop", lambda: Loop(self._variables, self._close_loop))

    def _close_thread(self) -> None:
        try:
            self.resources.close()
        except Exception as error:
            self.errors_on_closing.append(error)

    async def _close_loop(self) -> None:
        try:
            await self.resources.close_async()
        except Exception as error:
            self.errors_on_closing.append(error)
        self._close_thread()

    def close(self) -> list[Exception]:
        """Ends the threads, each closing what it opened, and returns what went wrong.

        It can be used again.
        """
        for kind in (Pool, Loop):
            for each in list(self._shared.values()):
                if isinstance(each, kind):
                    each.close()
        self._close_thread()
        errors, self.errors_on_closing, self._shared = self.errors_on_closing, [], {}
        return errors

    # Vars

    def new_vars(self) -> dict[str, Any]:
        copied: dict[str, Any] = self._kept_vars.copy()
        return copied

    def are_initial(self, variables: dict[str, Any]) -> bool:
        """Whether they are still the instance's, and so need not be stored for the record."""
        initial = self._vars
        return len(variables) == len(initial) and all(variables.get(k, self) is v for k, v in initial.items())

    # Sinks

    @contextmanager
    def sink(self, step: int) -> Iterator[Sink]:
        """The step's sink as this thread has opened it. An error aborts it, so that it is opened anew."""
        sink = self.steps[step].sink
        assert sink
        try:
            yield self.resources.sink(step, sink, lambda: self.sink_context(step))
        except BaseException:
            self.resources.abort_sink(step)
            raise

    def sink_context(self, step: int) -> SinkContext:
        summary = self.port.summary

        def written() -> Iterator[Any]:
            for block in self.port.each_block() if summary.steps[step].successful else ():
                yield from block.values(block.having(step, WRITTEN), entering=step).payloads

        return SinkContext(
            job=summary.job,
            instance_id=summary.id,
            step=summary.steps[step].name,
            params=self.identity.params,
            incremental=summary.incremental,
            polls=summary.polls,
            loaded_records=summary.loaded,
            has_workers=self.identity.has_workers,
            notes=_SinkNotes(self.port, step, self._lock),
            written=written,
        )


class _SinkNotes(MutableMapping[str, Any]):
    def __init__(self, port: Port, step: int, lock: threading.RLock) -> None:
        self._port, self._step, self._lock = port, step, lock

    @property
    def _notes(self) -> dict[str, Any]:
        return self._port.summary.steps[self._step].sink_notes

    def __getitem__(self, key: str) -> Any:
        return pickling.copy(self._notes[key])

    def __setitem__(self, key: str, value: Any) -> None:
        with self._lock:
            self._port.change(self._step, sink_notes={**self._notes, key: json.loads(json.dumps(value))})

    def __delitem__(self, key: str) -> None:
        with self._lock:
            notes = self._notes.copy()
            del notes[key]
            self._port.change(self._step, sink_notes=notes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)

    def __len__(self) -> int:
        return len(self._notes)
