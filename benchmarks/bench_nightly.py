"""The nightly workload beside its bare loop, as whole processes with default settings."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import HINNY, ROOT, measure, report
from benchmarks.nightly.runs import BARE, JOB, clear, timed, write_input
from benchmarks.nightly.work import connect

ROWS = 1_000_000
REPEATS = 5


def run(folder: Path, rows: int = ROWS, repeats: int = REPEATS) -> None:
    size, good = write_input(folder, rows).stat().st_size, rows - rows // 100
    pairs = [(timed(BARE, folder, good), timed(JOB, folder, good)) for _ in range(repeats)]
    bare, ours = (median(each.seconds for each in runs) for runs in zip(*pairs, strict=True))
    memory = max(job.megabytes for _, job in pairs)
    stored = sum(path.stat().st_size for path in (folder / "home").rglob("*") if path.is_file())
    report(f"bare loop, {rows:,} rows", bare, "s")
    report("hinny", ours, "s")
    report("hinny against the bare loop", ours / bare, "x", at_most=1.1)
    report("peak memory", memory, "MB", at_most=150)
    report("store against the input's size", stored / size, "x", at_most=1.5)
    shown = measure([*HINNY, "show", "last", "--record", rows - 653], folder)
    report("hinny show --record", shown.seconds, "s", at_most=1)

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
