"""A worker process. It reads pickled messages on standard input, and answers on standard output."""

from __future__ import annotations

import io
import logging
import os
import pickle
import signal
import sys
import threading
from queue import Empty, SimpleQueue
from typing import IO, Any

from hinny.engine.execution import collector
from hinny.engine.runners.worker import Worker
from hinny.masking.errors import as_sentence
from hinny.masking.logs import masked
from hinny.model.call import current_call


class _Answers:
    """The way to the coordinator, which all threads share."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._lock = stream, threading.RLock()

    def send(self, kind: str, content: Any = None) -> None:
        with self._lock:
            try:
                self._stream.write(pickle.dumps((kind, content), 5))
                self._stream.flush()
            except OSError:
                os._exit(1)


class _Printed(io.RawIOBase):
    """What steps print goes to the coordinator's standard output, as it does without workers."""

    def __init__(self, answers: _Answers) -> None:
        self._answers = answers

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        self._answers.send("print", bytes(data))
        return len(data)


class _Logged(logging.Handler):
    """Log lines go to the coordinator's handlers, from any thread."""

    def __init__(self, answers: _Answers) -> None:
        super().__init__()
        self._answers = answers

    def emit(self, record: logging.LogRecord) -> None:
        fields = {"name": record.name, "levelno": record.levelno, "levelname": record.levelname}
        if call := current_call.get():
            fields |= {"step": call.step, "record": call.record and call.record.number}
        self._answers.send("log", {**fields, "msg": masked(record, self.format(record))})


def _listen(stream: IO[bytes], messages: SimpleQueue[Any]) -> None:
    try:
        while True:
            messages.put(pickle.load(stream))
    finally:
        # The pipe closes with the coordinator, however that ends.
        os._exit(1)


def _next(messages: SimpleQueue[Any]) -> Any:
    try:
        return messages.get(timeout=0.5)
    except Empty:
        return ("nothing",)


@collector.unhurried()
def main() -> None:
    # A signal to the whole group is the coordinator's to act on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    messages: SimpleQueue[Any] = SimpleQueue()
    answers = _Answers(os.fdopen(os.dup(1), "wb"))
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(0), "rb"), messages), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Printed(answers)), "utf-8", "replace", line_buffering=True
    )
    assignment, sys.path[:], levels = messages.get()
    logging.basicConfig(handlers=[_Logged(answers)], format="%(message)s")
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    try:
        worker = Worker(assignment)
    except BaseException as error:
        answers.send("broken", as_sentence(error))
        os._exit(1)
    answers.send("ready")
    told: dict[int, Any] = {}
    while (message := _next(messages))[0] != "close":
        if message[0] == "halt":
            worker.halt(*message[1:])
        elif message[0] == "order":
            worker.take(message[1], lambda report: answers.send("report", report))
        if worker.context.waits != told:
            answers.send("waits", told := worker.context.waits.copy())
    errors = worker.close()
    sys.stdout.flush()
    answers.send("closed", errors)
    os._exit(0)
