"""The nightly workload beside its bare loop, as whole processes with default settings."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import HINNY, ROOT, Measured, measure, report, side_by_side
from benchmarks.nightly.runs import BARE, BARE_COPY, JOB, clear, timed, timed_on, write_input
from benchmarks.nightly.work import connect

ROWS = 1_000_000
REPEATS = 5
# What the engine gains by keeping quick blocks to one thread.
ALL_THREADS = """
from benchmarks.nightly.job import job
from hinny.engine.runners.threads import Threads
Threads.attend = lambda _: None
job.run()
"""


def run(folder: Path, rows: int = ROWS, repeats: int = REPEATS) -> None:
    size, good = write_input(folder, rows).stat().st_size, rows - rows // 100
    commands = (BARE, [*JOB, "--processes", "2"], JOB)
    loop, shared, job = side_by_side(
        *(partial(timed, each, folder, good) for each in commands), repeats=repeats
    )
    bare, ours, memory = loop.seconds, job.seconds, job.megabytes
    stored = sum(path.stat().st_size for path in (folder / "home").rglob("*") if path.is_file())
    report(f"bare loop, {rows:,} rows", bare, "s")
    report("hinny", ours, "s")
    report("hinny against the bare loop", ours / bare, "x", at_most=1.0)
    report("peak memory", memory, "MB", at_most=100)
    report("on two processes against the bare loop", shared.seconds / bare, "x", at_most=0.8)
    report("store against the input's size", stored / size, "x", at_most=1.5)
    shown = measure([*HINNY, "show", "last", "--record", rows - 653], folder)
    report("hinny show --record", shown.seconds, "s", at_most=1)

    untuned = timed([sys.executable, "-c", ALL_THREADS], folder, good)
    report("with all its threads at work, against one", untuned.seconds / ours, "x")
    report(
        "the rules for repeats, after ten earlier files",
        100 * cost_of_the_rules(folder) / ours,
        "%",
        at_most=2,
    )
    with_postgresql(folder, good, repeats)

    write_input(folder, rows, bad_every=None)
    none_fail = timed(JOB, folder, rows)
    write_input(folder, rows, bad_every=1)
    all_fail = timed(JOB, folder, 0)
    report("every record failing against none", all_fail.seconds / none_fail.seconds, "x", at_most=3)
    report("its peak memory", all_fail.megabytes, "MB", at_most=150)

    write_input(folder, 10 * rows)
    tenfold = timed(JOB, folder, 10 * good)
    report(f"{10 * rows:,} rows against {rows:,}", tenfold.seconds / ours, "x", at_most=11)
    report("its peak memory", tenfold.megabytes, "MB", at_most=150)
    report("first new row in the target after resume", resume_delay(folder, 9 * good), "s", at_most=2)


def with_postgresql(folder: Path, good: int, repeats: int) -> None:
    from tests.servers.postgres import running_postgres

    def with_its_home_there() -> Measured:
        home = server.new_database()
        server.run(home, "CHECKPOINT")
        return timed(JOB, folder, good, HINNY_HOME=home)

    with running_postgres(fsync=True) as server:
        on_server = partial(timed_on, server, server.new_database())
        bare, ours = side_by_side(
            *(partial(on_server, each, folder, good) for each in (BARE_COPY, JOB)), repeats=repeats
        )
        local, served = side_by_side(partial(timed, JOB, folder, good), with_its_home_there, repeats=repeats)
    report("bare COPY loop into PostgreSQL", bare.seconds, "s")
    report("hinny into PostgreSQL, groups of 5,000", ours.seconds, "s")
    report("against the bare COPY loop", ours.seconds / bare.seconds, "x", at_most=1.5)
    report("the home in PostgreSQL against a local one", served.seconds / local.seconds, "x", at_most=1.3)
    report("its peak memory", served.megabytes, "MB", at_most=100)


def cost_of_the_rules(folder: Path) -> float:
    """Seconds. They all act before the first step, and that part is far steadier to time than a whole run."""
    script = [sys.executable, "-m", "benchmarks.nightly.admitting"]
    clear(folder)
    measure([*script, "earlier"], folder)
    with_rules, without = (
        min(float(measure([*script, how], folder).output) for _ in range(7)) for how in ("on", "off")
    )
    return with_rules - without


def resume_delay(folder: Path, killed_after: int) -> float:
    """Kills a run near its end, where the store has most to read, and times `hinny resume` to a new row."""
    clear(folder)
    environment = {**os.environ, "HINNY_HOME": str(folder / "home"), "PYTHONPATH": str(ROOT)}
    target = connect(folder / "target.db")

    def stored() -> int:
        return target.execute("SELECT coalesce(max(rowid), 0) FROM tx").fetchall()[0][0]

    def run_until(command: list, rows: int, pause: float) -> None:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env=environment, **quiet) as process:
            while stored() <= rows:
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended too soon")
                time.sleep(pause)
            process.kill()

    run_until(JOB, killed_after, 0.1)
    # Well beyond the groups that the crash left open, so that the row has been through the steps anew.
    beyond, started = stored() + 20_000, time.perf_counter()
    run_until([*HINNY, "resume", "last"], beyond, 0.005)
    target.close()
    return time.perf_counter() - started
