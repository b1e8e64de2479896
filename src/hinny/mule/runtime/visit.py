"""One run of a flow: the instances that it starts, and its work in the background."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from hinny import engine
from hinny.engine import Halted, Handle, Request, Settings, signals
from hinny.model.call import current_call
from hinny.model.result import Result, StartedBy
from hinny.model.step import Plan

log = logging.getLogger("hinny.mule")

Submit = Callable[[Plan, Request], Handle]
#: How many instances one flow or job may have unfinished before it waits, since each holds files open.
_MOST_UNDERWAY = 16
_BACKGROUND_THREADS = 16

_current: ContextVar[Visit | None] = ContextVar("hinny.mule.visit", default=None)
_backlog: ContextVar[deque[Callable[[], None]] | None] = ContextVar("hinny.mule.backlog", default=None)


def home_path() -> str:
    context = engine.current_context()
    return context.identity.home if context else engine.locate_home(Visit.current().settings.home)


def pause(seconds: float = 0) -> None:
    """Sleeps, and unwinds the flow if the process is told to end."""
    deadline = time.monotonic() + seconds
    while not signals.received():
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.1))
    raise Halted


class Visit:
    def __init__(
        self, settings: Settings, submit: Submit | None = None, labels: Mapping[str, Any] | None = None
    ) -> None:
        self.settings, self.labels = settings, dict(labels or {})
        self._submit = submit or (lambda plan, request: engine.submit(plan, request, settings))
        #: The size and time of each file that the flow has read, by its server's URL and its path.
        self.files: dict[tuple[str, str], tuple[int, float]] = {}
        #: What the flow has read, for its instances to name as their sources.
        self.sources: list[str] = []
        #: A job's name, and what the commit that loads it is to store in its state.
        self.watermark: tuple[str, Mapping[str, Any]] | None = None
        #: Is told an object store's key and its value, before the flow itself changes that.
        self.before_storing: Callable[[str, Any], None] | None = None
        #: Errors of the rows, files and messages that the flow was run for.
        self.errors: list[Exception] = []
        self._started: list[Handle | Result] = []
        self._underway: dict[str, deque[int]] = {}
        self._lanes: dict[str, ThreadPoolExecutor] = {}
        self._background: set[Future[None]] = set()
        self._lock = threading.Lock()

    @staticmethod
    def current() -> Visit:
        """Under `hinny resume` and in a worker there is no flow, so what a step starts stands alone."""
        return _current.get() or Visit(Settings())

    @contextmanager
    def entered(self) -> Iterator[Visit]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    # Instances

    def start(self, plan: Plan, request: Request) -> Handle:
        request = replace(request, labels=self.labels, started_by=StartedBy.FLOW)
        call = current_call.get()
        with self._lock:
            underway = self._underway.setdefault(call.instance_id if call else "", deque())
            oldest = underway.popleft() if len(underway) >= _MOST_UNDERWAY else None
        if oldest is not None:
            self._result(oldest)
        started = _start_from_job(plan, request) if call else self._submit(plan, request)
        with self._lock:
            underway.append(len(self._started))
            self._started.append(started)
        if _current.get() is not self:
            started.result()
        return started

    def _result(self, place: int) -> Result:
        started = self._started[place]
        result = self._started[place] = started if isinstance(started, Result) else started.result()
        return result

    def wait(self) -> list[Result]:
        """For all the work and all the instances, those that they start in turn included."""
        results: list[Result] = []
        self.wait_for_background()
        while len(results) < len(self._started):
            results.append(self._result(len(results)))
        return results

    # Work in the background

    def in_background(self, work: Callable[[], None], lane: str = "") -> None:
        """What has a `lane` runs in order. In a job it runs at once, so that no crash can lose it."""
        if current_call.get() is None:
            with self._lock:
                if lane not in self._lanes:
                    self._lanes[lane] = ThreadPoolExecutor(1 if lane else _BACKGROUND_THREADS, "hinny-mule")
                future = self._lanes[lane].submit(copy_context().run, self._guarded, work)
                self._background.add(future)
            future.add_done_callback(self._background.discard)
        elif (backlog := _backlog.get()) is not None and lane:
            backlog.append(work)
        else:
            # A flow that publishes to its own queue is a loop, and must not deepen the stack.
            token = _backlog.set(backlog := deque([work]))
            try:
                while backlog:
                    self._guarded(backlog.popleft())
            finally:
                _backlog.reset(token)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            log.error("%s", error)

    def wait_for_background(self) -> None:
        while self._background:
            time.sleep(0.01)
        for lane in self._lanes.values():
            lane.shutdown()
        self._lanes.clear()


def _start_from_job(plan: Plan, request: Request) -> Handle:
    """A record that is run again after a crash finds the instance that it had started."""
    call, settings = current_call.get(), Settings(home=home_path())
    assert call
    if request.instance_id is None and (key := _key_of_call(call)):
        name = plan.name.replace("/", "_").replace("\\", "_")[:60]
        instance_id = f"{name}-{blake2b(key.encode(), digest_size=8).hexdigest()}"
        request = replace(request, instance_id=instance_id, is_repeatable=True)
    request = replace(request, labels={})
    # An instance begins with a copy of this context, but not in the middle of this thread's backlog.
    context = copy_context()
    context.run(_backlog.set, None)
    handle: Handle = context.run(engine.submit, plan, request, settings)
    return handle


def _key_of_call(call: Any) -> str | None:
    if call.group:
        return str(call.group.next_call())
    if (record := call.record) is None:
        return None
    last, count = getattr(call, "mule_starts", (None, 0))
    call.mule_starts = record, (count := count + 1 if last is record else 1)
    return f"{record.key} {count}"
