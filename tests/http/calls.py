"""Stands in for the engine's call, for tests of a connector alone."""

from contextlib import contextmanager
from dataclasses import dataclass

from hinny.model.call import current_call


@dataclass
class Call:
    record: object = None
    group: object = None
    marks: int = 0
    trial: bool = False

    def at_most_once(self):
        self.marks += 1

    def took_effect(self):
        pass

    def nothing_sent(self):
        self.marks -= 1


@contextmanager
def in_step(record=None, group=None):
    call = Call(record, group)
    token = current_call.set(call)
    try:
        yield call
    finally:
        current_call.reset(token)
