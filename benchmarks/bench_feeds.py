"""Grouping and `distinct`, whose keys come in no order, on a million rows and on ten million."""

import json
import random
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import hinny
from benchmarks.harness import HINNY, measure, report
from hinny.connectors import files

ROWS = 1_000_000

grouping = hinny.Job("grouping")
grouping.input(lambda: hinny.grouped(files.read("lines.csv"), "order"))

distinct = hinny.Job("distinct")
distinct.input(lambda: files.read("lines.csv"))
distinct.distinct("order")


def write_lines(folder: Path, rows: int) -> int:
    """Returns the number of orders."""
    orders = [number // 4 for number in range(rows)]
    random.Random(5).shuffle(orders)
    with open(folder / "lines.csv", "w") as file:
        file.write("order,sku,quantity\n")
        file.writelines(f"O{order:09},S{at % 5000:05},{at % 9 + 1}\n" for at, order in enumerate(orders))
    return rows // 4


def run(folder: Path, rows: int = ROWS) -> None:
    first = {}
    for count in (rows, 10 * rows):
        # In a process of its own, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            orders = pool.submit(write_lines, folder, count).result()
        for name in ("grouping", "distinct"):
            shutil.rmtree(folder / "home", ignore_errors=True)
            measured = measure([*HINNY, "run", f"{__file__}:{name}", "--json"], folder)
            result = json.loads(measured.output)
            assert result["successful_records"] - result["filtered_records"] == orders
            if count == rows:
                report(f"{name}, {count:,} rows", first.setdefault(name, measured.seconds), "s")
            else:
                report(
                    f"{name}, {count:,} rows against {rows:,}",
                    measured.seconds / first[name],
                    "x",
                    at_most=12,
                )
                report(f"{name}, their peak memory", measured.megabytes, "MB", at_most=150)
