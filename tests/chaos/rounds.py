"""Runs one random job twice, cleanly and under faults, and compares what the two leave behind."""

import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from itertools import zip_longest

from tests.chaos.jobs import RECORDS, SCHEMA
from tests.crashes.place import Place
from tests.engine.model import observed

FAULTS = ["kill"] * 4 + ["lost reply"] * 3 + ["worker kill", "database restart", "full disk", "SIGTERM"]
MOST_FAULTS = 25
_JOB = """
from tests.chaos.jobs import build
job = build({seed}, {url!r}, {pause})
note("processes", os.getpid())
"""


def _difference(found, wanted):
    pairs = zip_longest(found, wanted) if isinstance(found, list) else [(found, wanted)]
    return "; ".join([f"{ours} is not {theirs}" for ours, theirs in pairs if ours != theirs][:5])


class Round:
    """A fault counts only if it is seen to hit a process or a connection that was at work."""

    def __init__(self, seed, folder, postgres, proxy):
        self.seed, self.postgres, self.proxy = seed, postgres, proxy
        self.chance, self.folder = random.Random(seed), folder
        self.options = self.chance.choice([[], ["--processes", "2"]])
        self.faults = Counter()

    def run(self):
        """Raises AssertionError if the two runs differ."""
        clean, clean_url = self._new_place("clean", pause=0)
        assert clean.run() == 3, clean.output
        place, url = self._new_place("faulty", pause=0.004)
        while not (place.results() and not place.results()[0].open):
            self._attempt(place)
        wanted, found = self._state(clean, clean_url), self._state(place, url)
        for key in wanted:
            assert found[key] == wanted[key], (
                f"seed {self.seed}, {key}: {_difference(found[key], wanted[key])}"
            )
        assert len(found["records"]) == RECORDS
        for table in ("early", "late"):
            assert len({n for n, _ in found[table]}) == len(found[table])
        return self.faults

    def _new_place(self, name, pause):
        url = self.postgres.new_database()
        self.postgres.run(url, SCHEMA)
        through_proxy = url.replace(f":{self.postgres.port}/", f":{self.proxy.port}/")
        return Place(
            self.folder / f"{self.seed}-{name}", _JOB.format(seed=self.seed, url=through_proxy, pause=pause)
        ), url

    def _state(self, place, url):
        def select(query):
            return self.postgres.run(url, query)

        return {
            **observed(place.result()),
            "status": place.result().status,
            "early": select("SELECT n, trail FROM early ORDER BY id"),
            "late": select("SELECT n, trail FROM late ORDER BY id"),
            "dead letters": select("SELECT record_number, step, error, payload FROM dead_letters ORDER BY 1"),
        }

    def _draw(self):
        return self.chance.choice(FAULTS) if self.faults.total() < MOST_FAULTS else None

    def _attempt(self, place):
        """The command, once, with faults until it ends."""
        fault = self._draw()
        if fault == "full disk":
            room = self.chance.randrange(60_000, 500_000)
            place.run(
                *self.options, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            )
            self.faults[fault] += "disk is full" in place.output
            return
        (place.folder / "processes").unlink(missing_ok=True)
        lost = self.proxy.lost
        with (
            open(place.folder / "log", "a") as log,
            place.start("run", "job.py", *self.options, stdout=log) as process,
        ):
            while not place.notes("processes") and process.poll() is None:
                time.sleep(0.005)
            while fault and self._is_running_after(process, self.chance.uniform(0, 0.5)):
                self._inject(fault, place, process)
                fault = self._draw()
            try:
                process.wait(200)
            finally:
                process.kill()
        self.proxy.lose_after = None
        self.faults["lost reply"] += self.proxy.lost - lost
        assert process.returncode in (3, 4, -signal.SIGKILL, -signal.SIGTERM), place.notes("log")[-30:]

    @staticmethod
    def _is_running_after(process, seconds):
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            return True
        return False

    def _inject(self, fault, place, process):
        if fault == "lost reply":
            self.proxy.lose_after = self.chance.randrange(3)
        elif fault == "database restart":
            self.postgres.stop(crash=self.chance.random() < 0.5)
            self.faults[fault] += process.poll() is None
            self.postgres.start()
        elif fault == "worker kill":
            children = subprocess.run(
                ["pgrep", "-P", str(process.pid)], capture_output=True, text=True
            ).stdout
            for child in children.split()[:1]:
                try:
                    os.kill(int(child), signal.SIGKILL)
                    self.faults[fault] += 1
                except ProcessLookupError:
                    pass
        elif fault in ("kill", "SIGTERM"):
            process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            process.wait(200)
            self.faults[fault] += any(result.open for result in place.results())
