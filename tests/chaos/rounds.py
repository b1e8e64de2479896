"""Runs one random job twice, cleanly and under faults, and compares what the two leave behind."""

import itertools
import os
import random
import re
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
FAULTS += ["stop", "second resume", "freeze"]
MOST_FAULTS = 25
_JOB = """
from tests.chaos.jobs import build
job = build({seed}, {url!r}, {pause})
note("processes", os.getpid())
from hinny.store.postgresql import leases
leases.SILENCE, leases._BEAT = 1.5, 0.2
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
        self.faults, self.has_its_home_there = Counter(), self.chance.random() < 0.5

    def run(self):
        """Raises AssertionError if the two runs differ."""
        clean, clean_url = self._new_place("clean", pause=0)
        assert clean.run() == 3, clean.output
        place, url = self._new_place("faulty", pause=0.004)
        for attempts in itertools.count():
            if not all(result.open for result in place.results()):
                break
            assert attempts < 100, f"seed {self.seed} does not end: {place.notes('log')[-9:]}"
            self._attempt(place)
        wanted, found = self._state(clean, clean_url), self._state(place, url)
        assert len(found["records"]) == RECORDS
        for table in ("early", "late"):
            assert len({n for n, _ in found[table]}) == len(found[table])
        if found["blamed"]:
            # Two deaths under one record that ran alone fail it, as promised, so no clean run compares.
            deaths = sum(self.faults[each] for each in ("kill", "worker kill", "freeze"))
            assert deaths >= 4 * found["blamed"], f"seed {self.seed} blames a record too soon"
            print(f"seed {self.seed}: a record was killed twice, so the round does not count", flush=True)
            return Counter()
        for key in wanted:
            assert found[key] == wanted[key], (
                f"seed {self.seed}, {key}: {_difference(found[key], wanted[key])}"
            )
        return self.faults

    def _new_place(self, name, pause):
        url = self.postgres.new_database()
        self.postgres.run(url, SCHEMA)
        through_proxy = url.replace(f":{self.postgres.port}/", f":{self.proxy.port}/")
        job = _JOB.format(seed=self.seed, url=through_proxy, pause=pause)
        home = through_proxy if self.has_its_home_there and pause else None
        return Place(self.folder / f"{self.seed}-{name}", job, database=home), url

    def _state(self, place, url):
        def select(query):
            return self.postgres.run(url, query)

        # A run that is killed while it compares its input with the open instance's leaves it set aside.
        [result] = [each for each in place.results() if "set aside" not in (each.reason or "")]
        return {
            **observed(result),
            "status": result.status,
            "blamed": sum(kind.count for kind in result.errors if kind.type == "ProcessDied"),
            "early": select("SELECT n, trail FROM early ORDER BY id"),
            "late": select("SELECT n, trail FROM late ORDER BY id"),
            **{
                name: select(f"SELECT * FROM {name} ORDER BY {name}") for name in ("parent", "child", "whole")
            },
            "dead letters": select("SELECT record_number, step, error, payload FROM dead_letters ORDER BY 1"),
        }

    def _draw(self):
        return self.chance.choice(FAULTS) if self.faults.total() < MOST_FAULTS else None

    @staticmethod
    def _command(place):
        """After a stop, `run` would also try the failed records again, which the clean run does not."""
        is_stopped = any(
            each.status == "stopped" and each.loaded_records and "set aside" not in each.reason
            for each in place.results()
        )
        # With an id, since another process may complete the instance just before this one looks.
        return ("resume", "last") if is_stopped else ("run", "job.py", "--instance-id", "faulty")

    def _attempt(self, place):
        """The command, once, with faults until it ends."""
        fault = self._draw()
        if fault == "full disk" and not self.has_its_home_there:
            room = self.chance.randrange(60_000, 500_000)
            place.hinny(
                *self._command(place),
                *self.options,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
            )
            self.faults[fault] += "disk is full" in place.output
            return
        (place.folder / "processes").unlink(missing_ok=True)
        lost = self.proxy.lost
        with (
            open(place.folder / "log", "a") as log,
            place.start(*self._command(place), *self.options, stdout=log) as process,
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
        # 1 is for a home that is down when the command starts, and 2 for an instance that another has.
        assert not re.search("not expect|An unexpected", (place.folder / "log").read_text()), place.folder
        assert process.returncode in (1, 2, 3, 4, -signal.SIGKILL, -signal.SIGTERM), place.notes("log")[-30:]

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
        elif fault == "stop":
            self.proxy.lose_after = None
            if place.hinny("stop", "last", "--json") == 0 and '"status": "stopped"' in place.output:
                self.faults[fault] += 1
        elif fault == "second resume":
            with place.start("resume", "last", *self.options) as second:
                self.faults[fault] += "running in another process" in second.communicate(timeout=200)[0]
        elif fault == "freeze" and self.has_its_home_there:
            process.send_signal(signal.SIGSTOP)
            time.sleep(1.6)
            with place.start("resume", "last", *self.options, stdout=subprocess.DEVNULL) as second:
                self._is_running_after(second, self.chance.uniform(0.5, 2))
                process.send_signal(signal.SIGCONT)
                self.faults[fault] += process.wait(200) == 4
                second.kill()
        elif fault in ("kill", "SIGTERM"):
            process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            process.wait(200)
            self.faults[fault] += any(result.open for result in place.results())
