"""Ctrl-C and SIGTERM: the first lets calls under way finish, and the second exits at once."""

from __future__ import annotations

import _thread
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hinny.engine.execution.control import Halt, log
from hinny.model.result import Status
from hinny.store.home import Home

EXIT_INTERRUPTED = 4

#: The `halt` of each run under way in this process.
listeners: set[Callable[[Halt], None]] = set()
_received: list[Halt] = []


def received() -> Halt | None:
    """The halt that a signal has asked for, while `handled` is in force."""
    return _received[0] if _received else None


def _on_signal(number: int, _frame: object) -> None:
    if _received:
        os._exit(EXIT_INTERRUPTED)
    _received.append(Halt(Status.INTERRUPTED, f"It received {signal.Signals(number).name}."))
    Home.is_ending = True
    for halt in list(listeners):
        halt(_received[0])
    # From a thread, since the code that the signal interrupted may be in the middle of logging.
    _thread.start_new_thread(log.warning, ("Finishing the calls under way. A second signal exits at once.",))


@contextmanager
def handled() -> Iterator[None]:
    """Does nothing off the main thread, and leaves alone a signal that the program handles or ignores."""
    is_main = threading.current_thread() is threading.main_thread()
    usual = (signal.SIG_DFL, signal.default_int_handler)
    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(each) in usual
    ]
    earlier = {number: signal.signal(number, _on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if earlier:
            _received.clear()
            Home.is_ending = False
