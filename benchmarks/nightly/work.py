"""The steps and the table, which the job, the bare loop and the peers all share."""

import sqlite3
from datetime import datetime
from decimal import Decimal

GROUP = 200
INSERT = "INSERT INTO tx VALUES (:id, :cif, :kind, :cents, :day, :memo)"


def validate(tx: dict) -> dict:
    return {**tx, "amount": Decimal(tx["amount"]), "booked_at": datetime.fromisoformat(tx["booked_at"])}


def transform(tx: dict) -> dict:
    return {
        "id": tx["tx_id"],
        "cif": tx["cif"],
        "kind": tx["kind"].lower(),
        "cents": int(tx["amount"] * 100),
        "day": tx["booked_at"].date().isoformat(),
        "memo": tx["memo"].strip(),
    }


def connect(path: object = "target.db") -> sqlite3.Connection:
    target = sqlite3.connect(str(path), timeout=60, check_same_thread=False)
    target.execute("PRAGMA journal_mode = WAL")
    target.execute("PRAGMA synchronous = NORMAL")
    target.execute(
        "CREATE TABLE IF NOT EXISTS tx"
        " (id TEXT PRIMARY KEY, cif TEXT, kind TEXT, cents INTEGER, day TEXT, memo TEXT)"
    )
    return target
