"""The nightly workload on Huey, DBOS and dlt, in an environment of their own."""

import subprocess
import venv
from pathlib import Path

from benchmarks.harness import ROOT, report
from benchmarks.nightly.runs import BARE, JOB, timed, write_input

ROWS = 1_000_000


def run(folder: Path, rows: int = ROWS) -> None:
    python = ROOT / "build" / "peers" / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
    requirements = ROOT / "benchmarks" / "peers" / "requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "-qq", "-r", requirements], check=True)

    write_input(folder, rows)
    good = rows - rows // 100
    bare, ours = timed(BARE, folder, good).seconds, timed(JOB, folder, good).seconds
    report("hinny against the bare loop", ours / bare, "x")
    for name in ("Huey", "DBOS", "dlt"):
        command = [python, "-m", f"benchmarks.peers.on_{name.lower()}"]
        theirs = timed(command, folder, good, RUNTIME__DLTHUB_TELEMETRY="false", DLT_DATA_DIR=folder / "home")
        report(f"{name} against the bare loop", theirs.seconds / bare, "x")
        report(f"hinny against {name}", ours / theirs.seconds, "x", at_most=1)
