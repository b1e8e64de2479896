"""The bare loop for PostgreSQL: one COPY, in one transaction, to $TARGET."""

import csv
import os

import psycopg

from benchmarks.nightly.work import transform, validate

with (
    open("tx.csv", newline="") as file,
    psycopg.connect(os.environ["TARGET"]) as target,
    target.cursor().copy("COPY tx FROM STDIN") as copy,
):
    for tx in csv.DictReader(file):
        try:
            row = transform(validate(tx))
        except ArithmeticError:
            continue
        copy.write_row(tuple(row.values()))
