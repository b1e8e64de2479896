"""Writes shop.db with 500 customers, one without an address, and an empty crm.db."""

from hinny.connectors import sql

shop, crm = sql.Database("sqlite:///shop.db"), sql.Database("sqlite:///crm.db")
for db, table in (shop, "customers"), (crm, "contacts"):
    db.execute(f"DROP TABLE IF EXISTS {table}")
    db.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, name TEXT, email TEXT, updated_at TIMESTAMP)")
shop.execute_many(
    "INSERT INTO customers VALUES (:id, :name, :email, '2026-01-05 10:00:00')",
    [
        {"id": n, "name": f"Customer {n}", "email": None if n == 7 else f"C{n}@Example.com"}
        for n in range(1, 501)
    ],
)
