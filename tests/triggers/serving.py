"""`hinny serve` as a real process, and triggers stepped by hand on a fake clock."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

from hinny.engine import Settings
from hinny.operations import health as model
from hinny.store.homes import open_home, result_of
from hinny.triggers.jobs import ServedJob
from tests.servers import wait_until


class Serving:
    def __init__(self, folder, arguments, environment):
        self.log_path = folder / f"serve-{os.urandom(3).hex()}.log"
        command = [sys.executable, "-m", "hinny", "serve", *map(str, arguments)]
        with open(self.log_path, "w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env={**os.environ, **environment}, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self.log_path.read_text()

    def lines(self):
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]

    def until(self, condition):
        """`condition` is a function, or text to find in the log."""

        def holds():
            assert self.process.poll() is None, self.log
            return condition in self.log if isinstance(condition, str) else condition()

        try:
            return wait_until(holds, seconds=90)
        except TimeoutError:
            raise AssertionError(f"gave up waiting for {condition!r}:\n{self.log}") from None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log


@contextmanager
def serving(folder, *arguments, **environment):
    server = Serving(folder, arguments, environment)
    try:
        yield server
    finally:
        server.kill()


def hinny(*arguments, cwd=None):
    command = [sys.executable, "-m", "hinny", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


def write_job(folder, body, name="job.py"):
    head = (
        "import os, time\nfrom pathlib import Path\nfrom hinny import *\nfrom hinny.connectors import files\n"
    )
    (folder / name).write_text(head + textwrap.dedent(body))


def results(job=None):
    """Oldest first."""
    with open_home() as home:
        return [result_of(home, each) for each in reversed(list(home.instances(job)))]


def statuses(job=None):
    return [str(each.status) for each in results(job)]


def state(job):
    with open_home() as home:
        return home.state(job)


def health(job):
    with open_home() as home:
        return model.of_job(home, job)


def problems(job):
    """Each one's kind and words, oldest first."""
    return [(each.kind, model.told(each)) for each in reversed(health(job).problems)]


def miss_a_run(job, ago=3600):
    """Moves the job's stored next run into the past, as if the time had come while nothing served."""
    with open_home() as home:
        [key] = [key for key in home.state(job) if key.startswith("schedule ")]
        home.change_state(job, {key: (time.time() - ago, [])})


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


def trigger_of(job, clock):
    """The job's one trigger, as a new process would make it."""
    served = ServedJob(job, Settings())
    [trigger] = served.triggers
    trigger.clock = served.resumer.clock = clock
    return trigger


def step(trigger, seconds=0):
    """Lets time pass, steps once, and waits for all that this started."""
    trigger.clock.now += seconds
    trigger.step()
    for thread in list(getattr(trigger, "_running", {}).values()):
        thread.join()
    trigger.underway.wait()
