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

from hinny.engine.control import Ending, log
from hinny.engine.remote.dispatch import Dispatcher, Lease
from hinny.engine.remote.worker import Assignment
from hinny.engine.stage import lane_key, lanes
from hinny.engine.workshop import Workshop
from hinny.model.errors import HinnyError, Misconfigured

# -P keeps the current folder, with a user's queue.py say, from hiding what the worker itself imports.
_START = [
    "-P",
    "-c",
    "import sys; sys.path.append(sys.argv.pop()); from hinny.engine.remote.child import main; main()",
]
_FALSE_STARTS = 3


class Processes(Dispatcher):
    def __init__(self, shop: Workshop, count: int, on_new_kind: Callable[[str, str], None]) -> None:
        super().__init__(shop, count, on_new_kind)
        self.assignment = Assignment.of(shop, count)
        self.false_starts = 0
        self._children = [_Child(self) for _ in range(count)]

    def send(self, leases: list[Lease]) -> None:
        self._children = [child if child.is_alive else _Child(self) for child in self._children]
        shares: dict[_Child, list[Lease]] = {child: [] for child in self._children}
        for lease in leases:
            shares[min(shares, key=lambda child: len(child.leases) + len(shares[child]))].append(lease)
        for child, share in shares.items():
            if share:
                child.give(share)

    def tell(self, ending: Ending) -> None:
        for child in self._children:
            child.outbox.put(("halt", self.epoch, ending))

    def close(self) -> None:
        for child in self._children:
            child.outbox.put(("close",))
        for child in self._children:
            child.join()


class _Child:
    def __init__(self, owner: Processes) -> None:
        self.leases: dict[int, Lease] = {}
        self.outbox: SimpleQueue[Any] = SimpleQueue()
        self.is_alive = True
        self._owner, self._lock = owner, threading.Lock()
        self._is_ready, self._problem = False, ""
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

    def give(self, leases: list[Lease]) -> None:
        with self._lock:
            if self.is_alive:
                self.leases.update((lease.block.number, lease) for lease in leases)
                self.outbox.put(("order", self._owner.order(leases)))
                return
        self._give_back(leases, ran=False)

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
                self.is_alive, lost = False, list(self.leases.values())
            self._owner.false_starts = 0 if self._is_ready else self._owner.false_starts + 1
            if lost and self._is_ready:
                log.warning(
                    "A worker process died (exit code %s). Its blocks run again.", self._process.returncode
                )
            self._give_back(lost, ran=self._is_ready)

    def _handle(self, kind: str, content: Any) -> bool:
        if kind == "report":
            with self._lock:
                lease = self.leases.pop(content.number)
            self._owner.accept(lease, content)
        elif kind == "print":
            with suppress(OSError, ValueError):
                print(self._decoder.decode(content), end="")
        elif kind == "log":
            logging.getLogger(content["name"]).handle(logging.makeLogRecord(content))
        elif kind == "ready":
            self._is_ready = True
        elif kind == "broken":
            self._problem = content
        else:
            self._owner.shop.errors_on_closing += map(HinnyError, content)
        return kind != "closed"

    def _give_back(self, leases: list[Lease], *, ran: bool) -> None:
        owner, running = self._owner, Counter[object]()
        for lease in leases:
            if self._problem or owner.false_starts >= _FALSE_STARTS:
                problem = self._problem or f"It ended with exit code {self._process.returncode}."
                lease.control.interrupt(Misconfigured(f"A worker process cannot load the job. {problem}"))
            # Only the oldest had been started; the others were in the queue.
            running[key := lane_key(owner.shop.plan, lease.task)] += 1
            lease.give_back(
                worker_died=ran and running[key] <= lanes(owner.shop.plan, lease.task, owner.workers)
            )
