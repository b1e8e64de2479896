"""A folder with a job's file and a home of its own, in which real `hinny` processes run."""

import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from hinny.store.copying import copy_home
from hinny.store.history import histories
from hinny.store.homes import open_home, result_of

ROOT = Path(__file__).parents[2]
KILLED = -9
_PRELUDE = """
import os, signal, sys, time
from hinny import *
from hinny.connectors import files, sql

def note(name, text):
    with open(os.path.join(os.environ["PLACE"], name), "a") as file:
        file.write(f"{text}\\n")

def exists(name):
    return os.path.exists(os.path.join(os.environ["PLACE"], name))

def wait_for(name):
    while not exists(name):
        time.sleep(0.01)

def die():
    os.kill(os.getpid(), signal.SIGKILL)

"""


class Place:
    def __init__(self, folder, source, schema="", database=None):
        """With `database`, a PostgreSQL URL, the home lies there."""
        self.folder, self._database = Path(folder), database
        self.home = self._new_home()
        self.folder.mkdir(exist_ok=True)
        prelude = _PRELUDE.replace('os.environ["PLACE"]', repr(str(self.folder)))
        (self.folder / "job.py").write_text(prelude + textwrap.dedent(source))
        self.execute(schema)

    def _new_home(self):
        return f"{self._database}?schema=h{uuid4().hex}" if self._database else str(self.folder / "home")

    def save(self):
        """Returns a function that puts the files and the home back as they are now."""
        saved, old_home = shutil.copytree(self.folder, self.folder.with_name("saved")), self.home

        def restore():
            shutil.rmtree(self.folder)
            shutil.copytree(saved, self.folder)
            if self._database:
                self.home = self._new_home()
                with open_home(old_home) as source, open_home(self.home) as target:
                    copy_home(source, target)

        restore()
        return restore

    def start(self, *arguments, kill_at=None, **options):
        program = ["-m", "tests.crashes.killer", *map(str, kill_at)] if kill_at else ["-m", "hinny"]
        environment = {**os.environ, "HINNY_HOME": self.home, "PYTHONPATH": str(ROOT)}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return subprocess.Popen(
            [sys.executable, *program, *arguments], cwd=self.folder, env=environment, text=True, **options
        )

    def hinny(self, *arguments, **options):
        """The exit code. What it printed is in `output`."""
        with self.start(*arguments, **options) as process:
            try:
                self.output = process.communicate(timeout=200)[0]
            finally:
                process.kill()
        return process.returncode

    def run(self, *arguments, **options):
        return self.hinny("run", "job.py", *arguments, **options)

    def touch(self, name):
        (self.folder / name).touch()

    def notes(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def rows(self, query):
        with closing(sqlite3.connect(self.folder / "target.db", timeout=30)) as target:
            return target.execute(query).fetchall()

    def execute(self, script):
        with closing(sqlite3.connect(self.folder / "target.db", timeout=30)) as target:
            target.executescript(script)

    def results(self):
        """Oldest first."""
        with open_home(self.home) as home:
            return [result_of(home, instance) for instance in reversed(list(home.instances()))]

    def result(self):
        results = self.results()
        assert len(results) == 1, [
            (it.status, it.loaded_records, it.pending_records, it.reason) for it in results
        ]
        return results[0]

    def stories(self):
        with open_home(self.home) as home, home.open_log(next(home.instances())) as file:
            return [
                (each.status, each.payload, [(visit.step, visit.outcome) for visit in each.visits])
                for each in histories(file, visits=True)
            ]
