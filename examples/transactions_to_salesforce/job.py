"""At 02:00, the day's high-value transactions become Cases in Salesforce."""

import os
from decimal import Decimal

from hinny import BadRecord, Job, Result
from hinny.connectors import mail, salesforce, sql

DATABASE = os.environ.get("DATABASE_URL", "sqlite:///bank.db")
HIGH_VALUE = 10_000

bank = sql.Database(DATABASE)
org = salesforce.Client.from_environment()
mailer = mail.Mailer(os.environ.get("SMTP_URL", "smtp://127.0.0.1:8025"), sender="batch@bank.example")

job = Job("transactions_to_salesforce", max_failed_records="10%")
job.schedule(cron="0 2 * * *", timezone="Europe/Berlin")


@job.input
def transactions():
    # A watermark, not a date, so that a night on which the machine was down leaves no gap.
    query = "SELECT id, customer_id, amount, booked_at FROM transactions"
    return sql.select(DATABASE, query, watermark="booked_at", lookback="1h")


@job.step
def enrich(tx: dict) -> None:
    customer = bank.one("SELECT name, email FROM customers WHERE id = :id", {"id": tx["customer_id"]})
    if customer is None:
        raise BadRecord(f"There is no customer {tx['customer_id']}.")
    tx.update(customer)


@job.filter
def is_high_value(tx: dict) -> bool:
    return Decimal(str(tx["amount"])) > HIGH_VALUE


@job.step
def to_case(tx: dict) -> dict:
    return {
        "Transaction_Id__c": str(tx["id"]),
        "Subject": f"Review {tx['amount']:,.2f} from {tx['name']}",
        "SuppliedEmail": tx["email"],
    }


# An upsert by external id can be sent again after a crash, and still makes one Case.
job.aggregator(salesforce.upsert(org, "Case", key="Transaction_Id__c"), name="open_case", size=200)
job.aggregator(sql.dead_letters(DATABASE), name="dead_letter")


@job.on_complete
def mail_tallies(result: Result) -> None:
    mailer.report(result, to="operations@bank.example")
