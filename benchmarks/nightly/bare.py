"""The loop that one writes with no framework: nothing to resume from, and no history."""

import csv

from benchmarks.nightly.work import GROUP, INSERT, connect, transform, validate

with open("tx.csv", newline="") as file, connect() as target:
    rows = []
    for tx in csv.DictReader(file):
        try:
            rows.append(transform(validate(tx)))
        except ArithmeticError:
            continue
        if len(rows) == GROUP:
            target.executemany(INSERT, rows)
            target.commit()
            rows = []
    target.executemany(INSERT, rows)
