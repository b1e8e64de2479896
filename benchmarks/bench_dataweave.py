"""A DataWeave mapping beside the same Python lambda, and a script that streams one file into another."""

import sys
import time
from decimal import Decimal
from pathlib import Path

from benchmarks.harness import measure, report
from hinny import dataweave

MAPPING = """{
  id: payload.id,
  name: payload.first ++ " " ++ payload.last,
  email: lower(trim(payload.email)),
  age: payload.age as Number,
  adult: payload.age as Number >= 18,
  total: payload.quantity * payload.price,
  status: payload.status default "new",
  city: payload.address.city,
  tier: if (payload.quantity > 5) "bulk" else "single",
  country: upper(payload.address.country)
}"""
STREAMING = """
from hinny import dataweave
script = dataweave.compile('''output application/csv
---
payload filter ($.id != "") map {id: $.id, name: upper($.name), amount: $.amount}''')
with open("in.csv", "rb") as source, open("out.csv", "wb") as target:
    script.write(target, dataweave.read(source, "text/csv", lazy=True))
"""


def in_python(row):
    return {
        "id": row["id"],
        "name": row["first"] + " " + row["last"],
        "email": row["email"].strip().lower(),
        "age": int(row["age"]),
        "adult": int(row["age"]) >= 18,
        "total": row["quantity"] * row["price"],
        "status": "new" if row["status"] is None else row["status"],
        "city": row["address"]["city"],
        "tier": "bulk" if row["quantity"] > 5 else "single",
        "country": row["address"]["country"].upper(),
    }


def _row(number):
    return {
        "id": number,
        "first": f"First{number}",
        "last": f"Last{number}",
        "email": f" User{number}@Example.com ",
        "age": str(number % 90),
        "quantity": number % 11,
        "price": Decimal(number % 10_000) / 100,
        "status": None if number % 3 else "active",
        "address": {"city": f"City{number % 50}", "country": "nl"},
    }


def _seconds(function, rows):
    started = time.process_time()
    for row in rows:
        function(row)
    return time.process_time() - started


def _mapping():
    script, rows = dataweave.compile(MAPPING), [_row(number) for number in range(50_000)]
    if list(map(script, rows)) != list(map(in_python, rows)):
        raise AssertionError("The script and the Python function disagree.")
    timings = [(_seconds(script, rows), _seconds(in_python, rows)) for _ in range(9)]
    woven, python = map(min, zip(*timings, strict=True))
    report("DataWeave, ten-field mapping", len(rows) / woven, "records/s")
    report("DataWeave, ten-field mapping against the same in Python", woven / python, "x", at_most=6)


def _streaming(folder, records):
    with open(folder / "in.csv", "w") as file:
        file.write("id,name,amount\n")
        file.writelines(f"{number},name {number},{number % 977}.50\n" for number in range(records))
    streamed = measure([sys.executable, "-c", STREAMING], folder)
    with open(folder / "out.csv") as file:
        if sum(1 for _ in file) != records + 1:
            raise AssertionError("The script lost records.")
    report(f"DataWeave, {records:,} records from CSV to CSV", records / streamed.seconds, "records/s")
    report(f"DataWeave, {records:,} records from CSV to CSV: memory", streamed.megabytes, "MB")


def run(folder: Path, records: int = 10_000_000) -> None:
    # A child's peak memory counts from its parent's, so this goes before the rows are made.
    _streaming(folder, records)
    _mapping()
