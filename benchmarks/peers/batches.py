"""What the peers that work by the task share."""

import csv
from collections.abc import Iterator
from itertools import islice

from benchmarks.nightly.work import GROUP, INSERT, connect, transform, validate

target = connect()


def batches() -> Iterator[list[dict]]:
    with open("tx.csv", newline="") as file:
        rows = csv.DictReader(file)
        while batch := list(islice(rows, GROUP)):
            yield batch


def good_rows(batch: list[dict]) -> list[dict]:
    rows = []
    for tx in batch:
        try:
            rows.append(transform(validate(tx)))
        except ArithmeticError:
            continue
    return rows


def store(batch: list[dict]) -> None:
    with target:
        target.executemany(INSERT, good_rows(batch))
