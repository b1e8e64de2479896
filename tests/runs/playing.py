"""An operator who is in a hurry, but follows hinny's messages. Each command is a process, and may be killed.

A day's file has ids of its own, and the ids that all days share. Each row is inserted, upserted, put in
place of a table, written to a file and appended to another.
"""

import csv
import os
import random
import re
import shlex
import signal
import sys
import traceback
from pathlib import Path

from hinny import Job, cli  # noqa: F401  Imported before the fork.
from hinny.connectors import files, sql  # noqa: F401
from tests.crashes import killer
from tests.crashes.place import KILLED, Place

SCHEMA = """CREATE TABLE inserted (day INTEGER, id INTEGER, amount INTEGER);
CREATE TABLE upserted (day INTEGER, id INTEGER PRIMARY KEY, amount INTEGER);
CREATE TABLE replaced (day INTEGER, id INTEGER, amount INTEGER)"""
JOB = """
job = Job("j", block_size=5, max_failed_records=LIMIT)
job.input(lambda path: files.read(path))
job.step(lambda row: {name: int(value) for name, value in row.items()}, name="check")
job.aggregator(sql.insert("sqlite:///target.db", "inserted"), size=7)
job.aggregator(sql.upsert("sqlite:///target.db", "upserted", key="id"), size=9)
job.aggregator(sql.replace("sqlite:///target.db", "replaced"))
job.aggregator(files.write("written.csv"))
job.aggregator(files.write("appended.csv", if_exists="append"))
"""
ROWS, SHARED = 30, 10


class ForkingPlace(Place):
    """Forks in place of starting Python anew, which would take most of the time."""

    def hinny(self, *arguments, kill_at=None):
        log = self.folder / "output"
        if not (child := os.fork()):
            code = 70
            try:
                os.chdir(self.folder)
                os.environ["HINNY_HOME"] = self.home
                sys.stdout = sys.stderr = open(log, "w", buffering=1)  # noqa: SIM115
                sys.argv = ["hinny", *arguments]
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                if kill_at:
                    killer.die_at(*kill_at)
                cli.main()
            except SystemExit as ending:
                code = ending.code or 0
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.output = " ".join(log.read_text().split()) if log.exists() else ""
        return code


class Operator:
    def __init__(self, folder, random, database=None):
        limit = random.choice(["-1", "0", "1"])
        self.place = ForkingPlace(folder, JOB.replace("LIMIT", limit), SCHEMA, database)
        self.random, self.done = random, []
        #: By day: the ids whose amount is bad in its file, and that file as it was at first.
        self.bad, self.first_texts = {}, {}
        self.newest = {}
        self.tomorrow()

    def ids(self, day):
        return [*range(SHARED), *range(day * 100, day * 100 + ROWS - SHARED)]

    def write(self, day):
        lines = [f"{day},{n},{'x' if n in self.bad[day] else n}\n" for n in self.ids(day)]
        (self.place.folder / f"day{day}.csv").write_text(text := "day,id,amount\n" + "".join(lines))
        return text

    def command(self, *arguments, may_die=True):
        dies = may_die and self.random.random() < 0.6
        kill_at = (
            (self.random.randint(1, self.random.choice([8, 20])), self.random.choice(["before", "after"]))
            if dies
            else None
        )
        code = self.place.hinny(*arguments, kill_at=kill_at)
        self.done.append(
            f"{Path(self.place.home).name}: {shlex.join(arguments)} {kill_at or ''} -> {code}: "
            f"{self.place.output}"
        )
        assert code in (0, 1, 2, 3, 4, KILLED) and not re.search("unexpected|not expect", self.place.output)
        self.check()
        return code

    def run(self, day, *options, may_die=True):
        """If it is refused, takes the first advice that doubles nothing."""
        path = self.random.choice(["day{}.csv", "./day{}.csv", f"{self.place.folder}/day{{}}.csv"]).format(
            day
        )
        code = self.command("run", "job.py", "-p", f"path={path}", *options, may_die=may_die)
        advice = re.findall(r"`hinny ((?:retry|resume) [^`]*)`", self.place.output) if code in (2, 4) else []
        if advice:
            chosen = next((each for each in advice if "--with" in each), advice[0])
            self.command(*shlex.split(chosen), may_die=may_die)
        return code

    # What may happen next

    def tomorrow(self):
        day = len(self.bad) + 1
        self.bad[day] = set(self.random.sample(self.ids(day), self.random.choice([0, 1, 3])))
        self.first_texts[day] = self.write(day)
        self.run(day, *self.random.choice([[], ["--stop-after", "12"]]), may_die=False)

    def rerun(self):
        self.run(self.random.choice(list(self.bad)))

    def mend(self):
        day = self.random.choice(list(self.bad))
        self.bad[day] = set(sorted(self.bad[day])[1:])
        self.write(day)
        self.run(day)

    def trial(self):
        before = self.state()
        self.run(self.random.choice(list(self.bad)), *self.random.choice([["--trial"], ["--limit", "4"]]))
        assert self.state() == before

    def on_an_instance(self):
        results = [each for each in self.place.results() if not each.trial]
        self.command(
            self.random.choice(["retry", "retry", "resume", "cancel"]),
            self.random.choice(results).instance_id,
        )

    def second_home(self):
        """It can know only a file that is as it was when it was loaded."""
        day, own = self.random.choice(list(self.bad)), self.place.home
        loaded = self.place.rows(f"SELECT * FROM inserted WHERE day = {day}")
        if loaded and (self.place.folder / f"day{day}.csv").read_text() == self.first_texts[day]:
            before, self.place.home = self.state(), str(self.place.folder / "second home")
            assert (
                self.place.hinny("run", "job.py", "-p", f"path=day{day}.csv") == 2 and self.state() == before
            )
            self.place.home = own

    def play(self, actions):
        choices = [
            self.tomorrow,
            *[self.rerun, self.mend, self.on_an_instance] * 2,
            self.trial,
            self.second_home,
        ]
        for _ in range(actions):
            self.random.choice(choices)()
        self.finish()

    def finish(self):
        for day in self.bad:
            self.bad[day] = set()
            self.write(day)
            for _ in range(3):
                self.run(day, may_die=False)
        state, last = self.state(), max(self.bad, key=self.order().get)
        everything = sorted((day, n, n) for day in self.bad for n in self.ids(day))
        latest = sorted((last, n, n) for n in self.ids(last))
        assert state["inserted"] == state["appended.csv"] == everything
        assert state["replaced"] == state["written.csv"] == latest
        assert state["upserted"] == sorted(row for row in everything if row[1] >= SHARED or row[0] == last)

    # What must hold

    def order(self):
        """A day that was cancelled before it wrote anything comes again later, as the newest."""
        loaded = (each for each in self.place.results() if each.loaded_records and not each.trial)
        days = [
            int(re.search(r"day(\d+)", each.params["path"])[1])
            for each in loaded
            if each.steps["check"].received
        ]
        return {day: place for place, day in enumerate(days)}

    def state(self):
        found = {
            name: sorted(self.place.rows(f"SELECT * FROM {name}"))
            for name in ("inserted", "upserted", "replaced")
        }
        for name in ("written.csv", "appended.csv"):
            found[name] = sorted(tuple(map(int, row)) for row in csv.reader(self.place.notes(name)[1:]))
        return found

    def check(self):
        state = self.state()
        for name, rows in state.items():
            assert len(rows) == len(set(rows)), f"{name} has a row twice"
        order = self.order()
        now = {("upserted", n): day for day, n, _ in state["upserted"]}
        now |= {name: state[name][0][0] for name in ("replaced", "written.csv") if state[name]}
        for what, day in self.newest.items():
            assert order[now[what]] >= order[day], f"{what}: day {now[what]} has taken the place of day {day}"
        self.newest = now


def main(seed, folder, database=None):
    operator = Operator(folder, random.Random(int(seed)), database)
    try:
        operator.play(14)
    except BaseException:
        print("\n\n".join(operator.done))
        raise
    print(len(operator.done), "commands,", sum(f"-> {KILLED}:" in each for each in operator.done), "killed")


if __name__ == "__main__":
    main(*sys.argv[1:])
