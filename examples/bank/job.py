"""Transactions from an SFTP landing zone, with their customers' names, into a PostgreSQL warehouse."""

import os
from datetime import datetime
from decimal import Decimal

from hinny import BadRecord, Job, Result
from hinny.connectors import files, http, mail, sql

LANDING = os.environ.get("LANDING_URL", "sftp://batch@landing.example/bank")
WAREHOUSE = os.environ.get("WAREHOUSE_URL", "postgresql://batch@warehouse.example/bank")
LOGIN = {"key_file": os.environ.get("LANDING_KEY"), "known_hosts": os.environ.get("LANDING_KNOWN_HOSTS")}

customers = http.Client(os.environ.get("CUSTOMERS_URL", "https://cif.example"), cache=50_000)
mailer = mail.Mailer(os.environ.get("SMTP_URL", "smtp://mail.example"), sender="batch@bank.example")

job = Job("bank", max_failed_records="10%")


@job.input
def transactions(name: str):
    return files.read(f"{LANDING}/in/{name}", **LOGIN)


@job.step
def validate(tx: dict) -> dict:
    try:
        amount = Decimal(tx["amount"])
    except ArithmeticError:
        raise BadRecord(f"The amount {tx['amount']!r} is not a number.") from None
    booked_at = datetime.fromisoformat(tx["booked_at"])
    return {"id": tx["tx_id"], "cif": tx["cif"], "amount": amount, "booked_at": booked_at, "memo": tx["memo"]}


@job.step(concurrency=16)
def enrich(tx: dict) -> None:
    tx["customer"] = customers.get("/customers/{cif}", cif=tx["cif"])["name"]


job.aggregator(sql.insert(WAREHOUSE, "transactions"), name="store", size=500)
job.aggregator(sql.dead_letters(WAREHOUSE), name="dead_letter")


@job.on_complete
def archive_and_report(result: Result) -> None:
    # A file whose instance failed stays where it is, so that the same command continues it.
    if result.status != "failed":
        files.move(
            f"{LANDING}/in/{result.params['name']}", f"{LANDING}/archive/", if_exists="rename", **LOGIN
        )
    mailer.report(result, to="operations@bank.example")
