"""What a worker does, wherever it runs: it loads the job, and takes blocks through stages."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hinny.engine.control import Control, Ending, as_sentence
from hinny.engine.params import register_secrets
from hinny.engine.runners import Finished, Threads
from hinny.engine.stage import Task
from hinny.engine.workshop import Identity, Workshop
from hinny.model.errors import Misconfigured
from hinny.model.step import JobReference
from hinny.store import values
from hinny.store.block import Block, Entry, StoredBlock


@dataclass(frozen=True)
class Assignment:
    reference: JobReference
    #: Without its params, which may hold classes that only the job's file defines.
    identity: Identity
    encoded_params: bytes
    names: list[str]
    workers: int

    @staticmethod
    def of(shop: Workshop, workers: int) -> Assignment:
        assert shop.plan.reference
        identity = shop.identity
        return Assignment(
            shop.plan.reference,
            replace(identity, params={}),
            values.dump(identity.params),
            shop.names,
            workers,
        )


class Order(NamedTuple):
    """An ending holds for all the orders of one epoch."""

    epoch: int
    task: Task
    allowance: float
    blocks: list[StoredBlock]


class Report(NamedTuple):
    number: int
    entry: Entry | None
    ending: Ending | None
    #: (kind, text) of the errors that this worker has met for the first time.
    new_kinds: list[tuple[str, str]]


class Worker:
    def __init__(self, assignment: Assignment) -> None:
        plan = assignment.reference.plan()
        params = values.load(assignment.encoded_params)
        register_secrets(params)
        self._new_kinds: list[tuple[str, str]] = []
        identity = replace(assignment.identity, params=params)
        self._shop = Workshop(plan, identity, self._note_kind, workers=assignment.workers)
        if self._shop.names != assignment.names:
            raise Misconfigured(
                f"Its file gives the steps {', '.join(self._shop.names[1:])}, which are not the instance's."
            )
        self._threads = Threads(self._shop)
        self._controls: dict[int, Control] = {}
        self._lock = threading.Lock()

    def _note_kind(self, kind: str, text: str) -> None:
        with self._lock:
            self._new_kinds.append((kind, text))

    def _control(self, epoch: int) -> Control:
        return self._controls.setdefault(epoch, Control())

    def take(self, order: Order, send: Callable[[Report], None]) -> None:
        control = self._control(order.epoch)
        control.allowance = min(control.allowance, order.allowance)

        def post(finished: Finished, *, can_wait: bool = False) -> None:
            with self._lock:
                new_kinds, self._new_kinds = self._new_kinds, []
            send(Report(finished.number, finished.entry, control.ending, new_kinds))

        self._threads.submit([Block(stored) for stored in order.blocks], order.task, control, post)

    def halt(self, epoch: int, ending: Ending) -> None:
        self._control(epoch).halt(ending)

    def close(self) -> list[str]:
        """Returns what went wrong in closing resources."""
        self._shop.close()
        return [as_sentence(error) for error in self._shop.errors_on_closing]
