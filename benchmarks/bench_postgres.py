"""A CSV file into PostgreSQL beside `psql \\copy`, and large results out of PostgreSQL and MariaDB."""

import csv
import random
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.harness import measure, report

ROWS = 1_000_000
REPEATS = 3
TABLE = """CREATE TABLE tx (
    tx_id text PRIMARY KEY, account text, cif text, kind text, amount numeric(12, 2) CHECK (amount > 0),
    currency char(3), booked_at timestamp, memo text)"""


def generate(path: Path, rows: int, *, bad: bool) -> int:
    """Returns the number of bad rows. They lie at random, and only the database can tell them."""
    draw, refused = random.Random(7).randrange, 0
    with open(path, "w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["tx_id", "account", "cif", "kind", "amount", "currency", "booked_at", "memo"])
        for number in range(2, rows + 2):
            fault = draw(300) if bad else None
            refused += fault in (0, 1, 2)
            out.writerow([
                f"T{1 if fault == 0 else number:09d}",
                f"{draw(10**11):011d}",
                f"C{draw(50_000):06d}",
                ("TRANSFER", "ATM", "QR")[draw(3)],
                f"{draw(100, 5_000_000) / (-100 if fault == 1 else 100):.2f}",
                "DOLLAR" if fault == 2 else "USD",
                f"2026-12-30T{draw(24):02d}:{draw(60):02d}:{draw(60):02d}",
                f"payment ref {draw(10**6)}",
            ])  # fmt: skip
    return refused


def load(url: str, path: str) -> None:
    from hinny import Job
    from hinny.connectors import files, sql

    job = Job("load", max_failed_records=-1)
    job.aggregator(sql.insert(url, "tx"), size=5000)
    print(job.run(files.read(path)).failed_records)


def copy(url: str) -> None:
    from hinny import Job
    from hinny.connectors import sql

    job = Job("copy")
    job.aggregator(sql.insert(url, "copied"), size=5000)
    job.run(sql.select(url, "SELECT * FROM origin"))


def run(folder: Path, rows: int = ROWS, repeats: int = REPEATS) -> None:
    from tests.servers.mariadb import running_mariadb
    from tests.servers.postgres import program, running_postgres

    here = [sys.executable, "-m", "benchmarks.bench_postgres"]
    generate(folder / "clean.csv", rows, bad=False)
    refused = generate(folder / "bad.csv", rows, bad=True)

    def copy_within(name, server, series):
        url = server.new_database()
        server.run(url, f"CREATE TABLE origin AS SELECT seq AS id, md5(concat(seq)) AS memo FROM {series}")
        server.run(url, "CREATE TABLE copied (id integer, memo text)")
        copied = measure([*here, "copy", url], folder)
        assert server.run(url, "SELECT count(*), count(DISTINCT id) FROM copied") == [(rows, rows)]
        report(f"{name}: {rows:,} rows selected and written back", copied.seconds, "s")
        report(f"{name}: its peak memory", copied.megabytes, "MB", at_most=150)

    with running_postgres(fsync=True) as server:
        url = server.new_database()

        def timed(command, failures=0):
            shutil.rmtree(folder / "home", ignore_errors=True)
            server.run(url, f"DROP TABLE IF EXISTS tx, hinny_receipts; {TABLE}")
            # The row whose key the duplicates repeat.
            server.run(url, "INSERT INTO tx (tx_id) VALUES ('T000000001')")
            server.run(url, "CHECKPOINT")
            measured = measure(command, folder)
            assert int(measured.output or 0) == failures
            assert server.run(url, "SELECT count(*) - 1 FROM tx") == [(rows - failures,)]
            return measured

        psql = [program("psql"), "-Xq", url, "-c", "\\copy tx FROM clean.csv CSV HEADER"]
        rounds = [
            (
                timed(psql),
                timed([*here, "load", url, "clean.csv"]),
                timed([*here, "load", url, "bad.csv"], refused),
            )
            for _ in range(repeats)
        ]
        bare, clean, bad = (median(each.seconds for each in runs) for runs in zip(*rounds, strict=True))
        report(f"psql \\copy, {rows:,} rows", bare, "s")
        report("hinny, groups of 5,000", clean, "s")
        report("hinny against psql", clean / bare, "x", at_most=4)
        report(f"hinny, with {refused:,} rows refused by the database", bad, "s")
        report("with refused rows against without", bad / clean, "x", at_most=4)
        report("peak memory", max(each.megabytes for runs in rounds for each in runs[1:]), "MB")
        copy_within("PostgreSQL", server, f"generate_series(1, {rows}) AS seq")
    with running_mariadb(fsync=True) as server:
        copy_within("MariaDB", server, f"seq_1_to_{rows}")


if __name__ == "__main__":
    {"load": load, "copy": copy}[sys.argv[1]](*sys.argv[2:])
