"""Accounts move from an old system's table to a new one. It stops early if many do not fit."""

import os
from decimal import Decimal

from hinny import BadRecord, Job
from hinny.connectors import sql

OLD = os.environ.get("OLD_URL", "sqlite:///old.db")
NEW = os.environ.get("NEW_URL", "sqlite:///new.db")
STATES = {"A": "active", "C": "closed"}

job = Job("migration", max_failed_records=10)


@job.input
def accounts():
    return sql.select(OLD, "SELECT acct_no, state, balance FROM acct ORDER BY acct_no")


@job.step
def convert(old: dict) -> dict:
    if old["state"] not in STATES:
        raise BadRecord(f"The state {old['state']!r} is not in STATES.")
    try:
        cents = int(Decimal(old["balance"]) * 100)
    except ArithmeticError:
        raise BadRecord(f"The balance {old['balance']!r} is not a number.") from None
    return {"number": old["acct_no"], "state": STATES[old["state"]], "cents": cents}


job.aggregator(sql.insert(NEW, "accounts"))
