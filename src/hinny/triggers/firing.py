"""One firing of a trigger, and how its instances come to be started once only."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

from hinny.engine import closing, launch
from hinny.engine.control import POLL, as_sentence, log
from hinny.engine.launch import Request, Settings
from hinny.engine.loading import blocks_of
from hinny.engine.state import JobState
from hinny.model.call import current_call
from hinny.model.errors import HinnyError, Misconfigured, StoreError, Unavailable, UsageError
from hinny.model.result import Result, Status
from hinny.model.source import Chunk, Loading, Source
from hinny.model.step import Plan
from hinny.store.home import Home, Instance

T = TypeVar("T")
#: How many ids of messages and requests a job remembers.
MOST_REMEMBERED = 10_000
#: Errors that are no fault of what fired, which is therefore kept to be tried again.
PASSING = (Unavailable, Misconfigured, StoreError)
_TAKEN = "taken "
_TRIM_EVERY = 500
_taken_so_far = Counter[str]()


class Started(Protocol):
    """What `Firing.submit` gives: the engine's `Handle`, or its like for an instance that was there."""

    id: str
    is_loaded: bool

    def result(self) -> Result: ...


def find(home: Home, job: str, instance_id: str) -> Instance | None:
    return next((each for each in home.with_id(instance_id) if each.job == job), None)


def log_ending(result: Result) -> None:
    if not result.instance_id:
        log.info("The poll found nothing new.", extra={"job": result.job})
        return
    counts = f"{result.successful_records:,} successful, {result.failed_records:,} failed"
    counts += f", {result.pending_records:,} pending" if result.pending_records else ""
    level = (
        logging.INFO if result.ok else logging.ERROR if result.status == Status.FAILED else logging.WARNING
    )
    text = f"Ended as {result.status}: {counts}. {result.reason or ''}".strip()
    log.log(level, "%s", text, extra={"job": result.job, "instance": result.instance_id})


class Underway:
    """A trigger's instances that are being processed. Each one's ending is logged."""

    def __init__(self) -> None:
        self._followers: set[threading.Thread] = set()

    def __len__(self) -> int:
        return len(self._followers)

    def add(self, handle: launch.Handle) -> None:
        follower = threading.Thread(target=self._follow, args=(handle,), name="hinny-follower")
        self._followers.add(follower)
        follower.start()

    def _follow(self, handle: launch.Handle) -> None:
        try:
            log_ending(handle.result())
        except BaseException as error:
            log.error("Interrupted. %s", as_sentence(error), extra={"instance": handle.id})
        finally:
            self._followers.discard(threading.current_thread())

    def wait(self) -> None:
        while self._followers:
            time.sleep(POLL / 5)


class _Earlier:
    is_loaded = True

    def __init__(self, home: Home, instance: Instance) -> None:
        self.id, self._home, self._instance = instance.id, home, instance

    def result(self) -> Result:
        while (result := self._home.result(self._instance)).status.is_live:
            time.sleep(POLL)
        return result


class Firing(Generic[T]):
    """`ids` are the same when it is made again. One that is None cannot be told from a new one."""

    def __init__(
        self,
        data: T,
        ids: Sequence[str | None],
        labels: Mapping[str, Any],
        home: Home,
        settings: Settings,
        underway: Underway,
    ) -> None:
        self.data, self.ids = data, ids
        self._labels, self._home, self._settings, self._underway = labels, home, settings, underway
        #: Each instance that it started, with its job's name.
        self.instances: list[tuple[str, Started]] = []
        #: Why an instance was not loaded, if that is no fault of the data.
        self.cut_short: BaseException | None = None
        self._submits = Counter[str]()
        self._lock = threading.Lock()

    def submit(self, plan: Plan, request: Request) -> Started:
        """Returns when loading has ended, well or not. Without `records`, it reads the job's input."""
        with self._lock:
            self._submits[plan.name] += 1
            number = self._submits[plan.name]
        keys = [_key(each, number) for each in self.ids if each]
        try:
            started = self._earlier(plan.name, number) or self._load(plan, request, keys)
        except (UsageError, StoreError) as error:
            self.cut_short = error
            raise
        if started.id:
            self.instances.append((plan.name, started))
        return started

    def taken_by(self, job: str, number: int = 1) -> list[str | None]:
        """For each of `ids`, the instance of the job that has already loaded it, if any."""
        with JobState(self._home, job) as state:
            return [each and state.get(_key(each, number), (0, None))[1] for each in self.ids]

    def _earlier(self, job: str, number: int) -> Started | None:
        taken = self.taken_by(job, number)
        instance = find(self._home, job, str(taken[0])) if taken and all(taken) else None
        return _Earlier(self._home, instance) if instance else None

    def _load(self, plan: Plan, request: Request, keys: list[str]) -> Started:
        opener = request.opener(plan)

        def chunks(loading: Loading) -> Iterator[Chunk]:
            try:
                yield from blocks_of(opener, loading, plan.block_size)
            except PASSING as error:
                self.cut_short = error
                raise
            if call := current_call.get():
                loading.state.update(dict.fromkeys(keys, (time.time(), call.instance_id)))

        request = replace(
            request,
            records=_Records(chunks),
            labels={**request.labels, **self._labels},
            incremental=request.incremental or bool(self._labels),
        )
        handle = launch.submit(plan, request, self._settings)
        if handle.is_loaded:
            log.info("Loaded.", extra={"job": plan.name, "instance": handle.id})
            self._underway.add(handle)
            _trim(self._home, plan.name, len(keys))
            return handle
        log_ending(result := handle.result())
        if result.status == Status.INTERRUPTED:
            self.cut_short = Unavailable(f"Loading was interrupted. {result.reason}")
            with suppress(HinnyError):
                if instance := find(self._home, plan.name, handle.id):
                    give_up_unloaded(self._home, instance)
        return handle

    def forget(self) -> None:
        """Once the trigger has noted that the firing is over, its jobs need not remember it."""
        for job, count in self._submits.items():
            keys = [_key(each, number + 1) for each in self.ids if each for number in range(count)]
            self._home.change_state(job, dict.fromkeys(keys))


def give_up_unloaded(home: Home, instance: Instance) -> None:
    lock = home.lock(instance)
    if lock.acquire():
        try:
            if (now := home.numbered(instance.number)) and now.is_open and not home.summary(now).is_loaded:
                closing.give_up(home, now, "Its loading was cut short, so its records must come again.")
        finally:
            lock.release()


def _key(firing_id: str, number: int) -> str:
    return f"{_TAKEN}{firing_id} {number}"


def _trim(home: Home, job: str, added: int) -> None:
    before = _taken_so_far[job]
    _taken_so_far[job] += added
    if added and (not before or before // _TRIM_EVERY != _taken_so_far[job] // _TRIM_EVERY):
        taken = sorted((note, key) for key, note in home.state(job).items() if key.startswith(_TAKEN))
        home.change_state(job, {key: None for _, key in taken[:-MOST_REMEMBERED]})


class _Records(Source):
    def __init__(self, chunks: Callable[[Loading], Iterator[Chunk]]) -> None:
        self._chunks = chunks

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        return self._chunks(loading)
