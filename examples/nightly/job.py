"""A bank's nightly file of transactions goes into a table, and its bad rows into another."""

import os
from datetime import datetime
from decimal import Decimal

from hinny import BadRecord, Job, Result
from hinny.connectors import files, sql

WAREHOUSE = os.environ.get("WAREHOUSE_URL", "sqlite:///warehouse.db")

job = Job("nightly", max_failed_records="5%")


@job.input
def transactions(path: str = "transactions.csv"):
    return files.read(path)


@job.step
def validate(tx: dict) -> dict:
    try:
        amount = Decimal(tx["amount"])
    except ArithmeticError:
        raise BadRecord(f"The amount {tx['amount']!r} is not a number.") from None
    return {**tx, "amount": amount, "booked_at": datetime.fromisoformat(tx["booked_at"])}


@job.step
def transform(tx: dict) -> dict:
    return {
        "id": tx["tx_id"],
        "cif": tx["cif"],
        "kind": tx["kind"].lower(),
        "cents": int(tx["amount"] * 100),
        "day": tx["booked_at"].date(),
        "memo": tx["memo"].strip(),
    }


job.aggregator(sql.insert(WAREHOUSE, "tx"), name="store", size=200)
job.aggregator(sql.dead_letters(WAREHOUSE), name="dead_letter")


@job.on_complete
def report(result: Result) -> None:
    print(f"{result.successful_records:,} transactions stored, {result.failed_records:,} in dead_letters.")
