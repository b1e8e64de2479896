"""Small runs, steps that wait, and steps in other processes."""

import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.engine_jobs import WAIT
from benchmarks.harness import HINNY, measure, report

JOBS = Path(__file__).with_name("engine_jobs.py")
IMPORT = (
    "import time; started = time.perf_counter(); from hinny import Job; print(time.perf_counter() - started)"
)
SMALL_RUN = """
import time
from hinny import Job
job = Job("small")
job.step(lambda row: {**row, "twice": 2 * row["n"]})
rows = [{"n": n} for n in range(1000)]
started = time.perf_counter()
job.run(rows)
print(time.perf_counter() - started)
"""
# The processor time of the coordinator alone: its workers are other processes, and are not counted.
COORDINATOR = """
import sys, time
from benchmarks.engine_jobs import idle
from benchmarks.nightly.job import job as nightly
job, params = (idle, {"count": 1_000_000}) if sys.argv[1] == "idle" else (nightly, {})
handle = job.submit(params=params, processes=2)
started = time.process_time()
print(handle.wait().loaded_records / (time.process_time() - started))
"""


def run(folder: Path) -> None:
    from benchmarks.nightly.runs import clear, write_input
    from tests.servers.dask import running_dask

    def printed(*arguments: str, repeats: int = 9) -> float:
        return median(
            float(measure([sys.executable, "-c", *arguments], folder).output) for _ in range(repeats)
        )

    def seconds(job: str, count: int, *options: str) -> float:
        return measure([*HINNY, "run", f"{JOBS}:{job}", "-p", f"count={count}", *options], folder).seconds

    report("import hinny, with Job and the engine", 1000 * printed(IMPORT), "ms", at_most=100)
    report(
        "1,000 records through the first job.run of a process", 1000 * printed(SMALL_RUN), "ms", at_most=50
    )
    for job, concurrency in (("plain", 64), ("asynchronous", 1000)):
        ceiling = concurrency / WAIT
        share = 100 * 15 / seconds(job, int(15 * ceiling))
        report(
            f"{job} step that waits 50 ms, at concurrency {concurrency:,}",
            share,
            "% of ceiling",
            at_least=90,
        )

    plain = median(seconds("bare_steps", 500_000) for _ in range(3))
    for job, what in (("with_record", "take record"), ("with_accept", "have an accept")):
        taken = median(seconds(job, 500_000) for _ in range(3))
        report(f"three steps that {what}, against plain ones", taken / plain, "x", at_most=2)
    large = measure([*HINNY, "run", f"{JOBS}:large"], folder, HINNY_HOME=folder / "large")
    report("250 records of 5 MB", large.megabytes, "MB", at_most=300)
    shutil.rmtree(folder / "large")

    count = 20_000
    alone = median(seconds("busy", count) for _ in range(3))
    report(f"a CPU-bound step, {count:,} records, in one process", alone, "s")
    report(
        "on 2 processes",
        alone / median(seconds("busy", count, "--processes", "2") for _ in range(3)),
        "x",
        at_least=1.8,
    )
    with running_dask(folder) as cluster:
        seconds("busy", 1000, "--dask", cluster.address)
        on_dask = median(seconds("busy", count, "--dask", cluster.address) for _ in range(3))
    report("on 2 Dask workers", alone / on_dask, "x", at_least=1.6)

    report(
        "the coordinator alone, handing out and recording",
        printed(COORDINATOR, "idle", repeats=1),
        "records/s",
    )
    write_input(folder, 1_000_000)
    clear(folder)
    report(
        "the same with the nightly job, whose sink it runs",
        printed(COORDINATOR, "nightly", repeats=1),
        "records/s",
    )
