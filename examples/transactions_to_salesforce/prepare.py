"""Writes bank.db with made-up customers and transactions. Some transactions are bad on purpose."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

CUSTOMERS, TRANSACTIONS = 100, 3000


def transaction(n: int, day: datetime) -> tuple[int, int, int, str]:
    """Every third is of high value, and every 250th names no known customer."""
    customer = 999 if n % 250 == 0 else n % CUSTOMERS
    return n, customer, n + (10_000 if n % 3 == 0 else 0), str(day + timedelta(seconds=20 * n))


if __name__ == "__main__":
    yesterday = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
    with closing(sqlite3.connect("bank.db")) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, email TEXT)")
        db.execute(
            "CREATE TABLE transactions"
            " (id INTEGER PRIMARY KEY, customer_id INTEGER, amount NUMERIC, booked_at TIMESTAMP)"
        )
        # Salesforce refuses the address of customer 7.
        emails = {n: "unknown" if n == 7 else f"customer{n}@example.test" for n in range(CUSTOMERS)}
        db.executemany(
            "INSERT INTO customers VALUES (?, ?, ?)", [(n, f"Customer {n}", emails[n]) for n in emails]
        )
        rows = [transaction(n, yesterday) for n in range(1, TRANSACTIONS + 1)]
        db.executemany("INSERT INTO transactions VALUES (?, ?, ?, ?)", rows)
