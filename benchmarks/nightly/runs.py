"""Makes the workload's input, and times one contender on it."""

import random
import shutil
import sys
from contextlib import closing
from pathlib import Path

from benchmarks.harness import HINNY, Measured, measure
from benchmarks.nightly.work import connect

JOB = [*HINNY, "run", Path(__file__).with_name("job.py")]
BARE = [sys.executable, "-m", "benchmarks.nightly.bare"]
BARE_COPY = [sys.executable, "-m", "benchmarks.nightly.bare_copy"]
_TABLE = "CREATE TABLE tx (id text PRIMARY KEY, cif text, kind text, cents bigint, day text, memo text)"


def write_input(folder: Path, rows: int, *, bad_every: int | None = 100) -> Path:
    pick = random.Random(3).randrange
    with open(folder / "tx.csv", "w", newline="") as file:
        file.write("tx_id,account,cif,kind,amount,currency,booked_at,memo\r\n")
        for number in range(1, rows + 1):
            is_bad = bad_every and number % bad_every == 47 % bad_every
            amount = "n/a" if is_bad else f"{pick(1, 50_000)}.{pick(100):02}"
            kind, time = ("ATM", "QR", "TRANSFER")[pick(3)], f"{pick(24):02}:{pick(60):02}:{pick(60):02}"
            file.write(
                f"T{number:09},{pick(10**11):011},C{pick(50_000):06},{kind},{amount},USD,"
                f"2026-12-30T{time},payment ref {pick(10**6)}\r\n"
            )
    return folder / "tx.csv"


def clear(folder: Path) -> None:
    shutil.rmtree(folder / "home", ignore_errors=True)
    for path in folder.glob("*.db*"):
        path.unlink()
    connect(folder / "target.db").close()


def timed(command: list, folder: Path, expected_rows: int, **env: object) -> Measured:
    """One run into an empty table, whose rows are then counted."""
    clear(folder)
    measured = measure(command, folder, exits=(0, 3), **env)
    with closing(connect(folder / "target.db")) as target:
        [(stored,)] = target.execute("SELECT count(*) FROM tx")
    if stored != expected_rows:
        raise RuntimeError(f"{command} stored {stored} rows, not {expected_rows}")
    return measured


def timed_on(server, url: str, command: list, folder: Path, expected_rows: int) -> Measured:
    """As `timed`, into PostgreSQL."""
    clear(folder)
    server.run(url, f"DROP TABLE IF EXISTS tx, hinny_receipts; {_TABLE}")
    server.run(url, "CHECKPOINT")
    measured = measure(command, folder, exits=(0, 3), TARGET=url)
    if (stored := server.run(url, "SELECT count(*) FROM tx")[0][0]) != expected_rows:
        raise RuntimeError(f"{command} stored {stored} rows, not {expected_rows}")
    return measured
