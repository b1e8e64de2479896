"""Each format is written and read at its usual size and at ten times that, in the same memory."""

import csv
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import measure, report

USUAL_ROWS = {
    "csv": 200_000,
    "csv.gz": 50_000,
    "jsonl": 100_000,
    "json": 50_000,
    "xml": 25_000,
    "xlsx": 20_000,
    "parquet": 50_000,
    "csv.zip": 50_000,
}


def transactions(rows: int) -> Iterator[dict[str, str]]:
    for n in range(rows):
        yield {
            "tx_id": f"T{n:09d}",
            "account": f"{n * 7_919_993 % 10**11:011d}",
            "cif": f"C{n * 31 % 50_000:06d}",
            "kind": ("TRANSFER", "ATM", "QR")[n % 3],
            "amount": f"{n * 7907 % 5_000_000 / 100:.2f}",
            "currency": "USD",
            "booked_at": f"2026-12-30T{n % 24:02d}:{n % 59:02d}:{n % 60:02d}",
            "memo": f"payment ref {n}" if n % 100 else f'rent, "flat {n}"',
        }


def write(path: str, rows: int) -> int:
    from hinny.connectors import files

    return files.save(path, transactions(rows))


def read(path: str, rows: int) -> int:
    from hinny.connectors import files
    from hinny.model.source import Loading

    return sum(len(chunk.payloads()) - len(chunk.errors) for chunk in files.read(path).chunks(Loading()))


def dict_reader(path: str, rows: int) -> int:
    with open(path, newline="") as file:
        return sum(1 for _ in csv.DictReader(file))


def dict_writer(path: str, rows: int) -> int:
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, next(transactions(1)))
        writer.writeheader()
        writer.writerows(transactions(rows))
    return rows


def make_rows(path: str, rows: int) -> int:
    return sum(1 for _ in transactions(rows))


def run(folder: Path, scale: float = 1) -> None:
    def timed(task: Callable[[str, int], int], name: str, rows: int) -> tuple[float, float]:
        measured = measure([sys.executable, "-m", __name__, task.__name__, name, rows], folder)
        count, seconds = measured.output.split()
        if int(count) != rows:
            raise RuntimeError(f"{task.__name__} of {name} gave {count} rows, not {rows}")
        return float(seconds), measured.megabytes

    for extension, usual in USUAL_ROWS.items():
        rows, name = int(usual * scale), f"large.{extension}"
        times = {}
        for task in (write, read):
            _, usual_memory = timed(task, f"usual.{extension}", rows)
            seconds, memory = timed(task, name, 10 * rows)
            times[task] = seconds
            what = f"{task.__name__} {extension}, {10 * rows:,} rows"
            report(what, 10 * rows / seconds, "rows/s")
            report(f"{what}: memory", memory, "MB", at_most=150)
            report(f"{what}: memory, to that for a tenth", memory / usual_memory, "x", at_most=1.25)
        if extension == "csv":
            bare, _ = timed(dict_reader, name, 10 * rows)
            report("read csv, 1% of rows with quotes: time, to csv.DictReader", seconds / bare, "x")
            bare, making = (timed(task, name, 10 * rows)[0] for task in (dict_writer, make_rows))
            ratio = (times[write] - making) / (bare - making)
            report("write csv, without making the rows: time, to csv.DictWriter", ratio, "x", at_most=2)
        (folder / name).unlink()


if __name__ == "__main__":
    started = time.perf_counter()
    print(globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3])), time.perf_counter() - started)
