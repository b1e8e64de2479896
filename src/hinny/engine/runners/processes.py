"""Worker processes on this machine. Each is a new interpreter, on every platform."""

from __future__ import annotations

import codecs
import logging
import pickle
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from hinny.engine.execution.context import WorkerContext
from hinny.engine.execution.control import Halt, Restart
from hinny.engine.execution.stage import Task, lane, lane_width
from hinny.engine.runners.dispatch import Dispatcher, Ticket
from hinny.engine.runners.worker import Assignment
from hinny.model.errors import HinnyError, Misconfigured

log = logging.getLogger("hinny")
# -P keeps the current folder, with a user's queue.py say, from hiding what the worker itself imports.
_START = [
    "-P",
    "-c",
    "import sys; sys.path.append(sys.argv.pop()); from hinny.engine.runners.child import main; main()",
]
_FALSE_STARTS = 3
_ENOUGH_TO_DO = 8


class Processes(Dispatcher):
    """It belongs to the coordinator's thread.

    A worker that has died is replaced when there is work for it.
    """

    def __init__(self, context: WorkerContext, count: int, on_new_kind: Callable[[str, str], None]) -> None:
        super().__init__(context, count, on_new_kind)
        self.assignment = Assignment.of(context, count)
        self.false_starts = 0
        self._children = [_Child(self) for _ in range(count)]

    def send(self, tickets: list[Ticket]) -> None:
        self._children = [child if child.is_alive else _Child(self) for child in self._children]
        shares: dict[_Child, list[Ticket]] = {child: [] for child in self._children}
        for ticket in tickets:
            shares[min(shares, key=lambda child: len(child.tickets) + len(shares[child]))].append(ticket)
        for child, share in shares.items():
            if share:
                child.give(share)

    def tell(self, epoch: int, why: Halt | Restart) -> None:
        for child in self._children:
            child.outbox.put(("halt", epoch, why))

    def is_busy(self) -> bool:
        return all(len(child.tickets) > _ENOUGH_TO_DO for child in self._children)

    def close(self) -> None:
        for child in self._children:
            child.outbox.put(("close",))
        for child in self._children:
            child.join()


class _Child:
    """One worker process, with a thread that writes to it and one that reads from it."""

    def __init__(self, owner: Processes) -> None:
        self.tickets: dict[int, Ticket] = {}
        self.outbox: SimpleQueue[Any] = SimpleQueue()
        self.is_alive = True
        self._owner, self._lock = owner, threading.Lock()
        self._is_ready, self._problem = False, ""
        self._waits: dict[int, Any] = {}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        package_root = str(Path(__file__).parents[3])
        self._process = subprocess.Popen(
            [sys.executable, *_START, package_root], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        levels = {name: logging.getLogger(name).getEffectiveLevel() for name in ("", "hinny")}
        self.outbox.put((owner.assignment, sys.path, levels))
        threading.Thread(target=self._write, name="hinny-to-worker", daemon=True).start()
        self._reader = threading.Thread(target=copy_context().run, args=(self._read,), daemon=True)
        self._reader.start()

    def give(self, tickets: list[Ticket]) -> None:
        with self._lock:
            if self.is_alive:
                self.tickets.update((ticket.number, ticket) for ticket in tickets)
                self.outbox.put(("order", self._owner.order(tickets)))
                return
        self._give_back(tickets, ran=False)

    def join(self) -> None:
        if not self._is_ready:
            self._process.kill()
        self._reader.join()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as stream:
            while message := self.outbox.get():
                stream.write(pickle.dumps(message, 5))
                stream.flush()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with suppress(EOFError, pickle.UnpicklingError), self._process.stdout as stream:
                while self._handle(*pickle.load(stream)):
                    pass
        finally:
            self._process.kill()
            self._process.wait()
            self.outbox.put(None)
            with self._lock:
                self.is_alive, lost = False, list(self.tickets.values())
            self._owner.false_starts = 0 if self._is_ready else self._owner.false_starts + 1
            if lost and self._is_ready:
                log.warning(
                    "A worker process died (exit code %s). Its blocks run again.", self._process.returncode
                )
            self._give_back(lost, ran=self._is_ready)

    def _handle(self, kind: str, content: Any) -> bool:
        if kind == "report":
            with self._lock:
                ticket = self.tickets.pop(content.number)
            self._owner.accept(ticket, content)
        elif kind == "print":
            with suppress(OSError, ValueError):
                print(self._decoder.decode(content), end="")
        elif kind == "log":
            logging.getLogger(content["name"]).handle(logging.makeLogRecord(content))
        elif kind == "waits":
            for step in self._waits.keys() - content.keys():
                self._owner.context.waits.pop(step, None)
            self._owner.context.waits.update(content)
            self._waits = content
        elif kind == "ready":
            self._is_ready = True
        elif kind == "broken":
            self._problem = content
        else:
            self._owner.context.errors_on_closing += map(HinnyError, content)
        return kind != "closed"

    def _give_back(self, tickets: list[Ticket], *, ran: bool) -> None:
        owner, running = self._owner, Counter[object]()
        for ticket in tickets:
            if self._problem or owner.false_starts >= _FALSE_STARTS:
                problem = self._problem or f"It ended with exit code {self._process.returncode}."
                owner.control.interrupt(Misconfigured(f"A worker process cannot load the job. {problem}"))
            is_running = ran
            if isinstance(task := ticket.task, Task):
                # Only the oldest had been started; the others were in the queue.
                running[number := lane(owner.context, task)] += 1
                is_running &= running[number] <= lane_width(owner.context, task, owner.workers)
            ticket.end(None, is_running)
