"""The nightly workload as frame steps, beside Polars alone."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import HINNY, report, side_by_side
from benchmarks.nightly.runs import timed, timed_on, write_input

ROWS = 1_000_000
ALONE = [sys.executable, "-m", "benchmarks.nightly.frame_work"]
JOB = [*HINNY, "run", Path(__file__).with_name("nightly") / "frame_job.py"]


def run(folder: Path, rows: int = ROWS) -> None:
    from tests.servers.postgres import running_postgres

    write_input(folder, rows)
    good = rows - rows // 100
    alone, ours = side_by_side(*(partial(timed, each, folder, good) for each in (ALONE, JOB)))
    report(f"Polars alone into SQLite, {rows:,} rows", alone.seconds, "s")
    report("its peak memory", alone.megabytes, "MB")
    report("hinny's frame steps", ours.seconds, "s")
    report("against Polars alone", ours.seconds / alone.seconds, "x", at_most=1.6)
    report("peak memory", ours.megabytes, "MB", at_most=300)
    with running_postgres(fsync=True) as server:
        on_server = partial(timed_on, server, server.new_database())
        theirs, served = side_by_side(*(partial(on_server, each, folder, good) for each in (ALONE, JOB)))
    report("Polars alone into PostgreSQL", theirs.seconds, "s")
    report("hinny's frame steps into PostgreSQL", served.seconds, "s")
    report("against Polars alone into PostgreSQL", served.seconds / theirs.seconds, "x", at_most=2)
    write_input(folder, 20 * rows)
    large = timed(JOB, folder, 20 * good)
    report(f"{20 * rows:,} rows against {rows:,}", large.seconds / ours.seconds, "x", at_most=22)
    report("their peak memory", large.megabytes, "MB", at_most=300)
