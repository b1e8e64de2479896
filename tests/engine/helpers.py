"""What the engine's tests share."""

import threading
import time

from hinny import JobFailed, Misconfigured, Sink, engine
from hinny.model.call import current_group
from hinny.store.history import histories
from hinny.store.homes import open_home


def ended(job, records=None, **options):
    """The result, whatever the status."""
    try:
        result = job.run(records, **options)
    except JobFailed as error:
        result = error.result
    assert result.loaded_records == result.successful_records + result.failed_records + result.pending_records
    return result


def counts(result):
    return result.successful_records, result.failed_records, result.pending_records


def instance_of(result):
    with open_home() as home:
        [instance] = home.with_id(result.instance_id)
        return instance


def resume(job, result, **options):
    return engine.resume(job.plan(), instance_of(result), engine.Settings(), engine.Resumption(**options))


def retry(job, result, **how):
    return engine.retry(job.plan(), instance_of(result), engine.Settings(), engine.Resumption(**how))


def history(result, number):
    with open_home() as home, home.open_log(instance_of(result)) as file:
        return next(histories(file, start=number, visits=True))


def story(result, number):
    return [(visit.step, visit.outcome) for visit in history(result, number).visits]


def fail_if(condition):
    def check(payload):
        if condition(payload):
            raise ValueError(f"bad: {payload}")

    return check


class Gauge:
    """Counts the calls under way. The first `expected` wait for each other, so the peak is not luck."""

    def __init__(self, expected):
        self.expected, self.now, self.peak = expected, 0, 0
        self._lock, self._reached = threading.Lock(), threading.Event()

    def __call__(self, _payload):
        with self._lock:
            self.now += 1
            self.peak = max(self.peak, self.now)
            if self.now >= self.expected:
                self._reached.set()
        assert self._reached.wait(20)
        time.sleep(0.001)
        with self._lock:
            self.now -= 1


class Target(Sink):
    """Keeps what it is given, once for each group id, as a sink with receipts does."""

    name = "target"

    def __init__(self, answer=lambda payload: None):
        self.answer, self.rows, self.receipts, self.calls = answer, [], {}, []

    def open(self, context):
        self.calls.append("open")

    def write(self, payloads, records):
        receipt = current_group().next_call()
        if receipt not in self.receipts:
            answers = self.receipts[receipt] = [self.answer(payload) for payload in payloads]
            self.rows += [p for p, a in zip(payloads, answers, strict=True) if not isinstance(a, Exception)]
        return self.receipts[receipt]

    def commit(self):
        self.calls.append("commit")

    def abort(self):
        self.calls.append("abort")


def interrupted_once(job):
    """Adds a step that interrupts the first instance at its first call."""
    errors = [Misconfigured("Not yet.")]

    @job.step
    def interrupt(payload):
        if errors:
            raise errors.pop()
