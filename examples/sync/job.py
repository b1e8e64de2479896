"""Each night, the customers that changed in the shop's database are copied to the CRM's."""

import os

from hinny import BadRecord, Job
from hinny.connectors import sql

SHOP = os.environ.get("SHOP_URL", "sqlite:///shop.db")
CRM = os.environ.get("CRM_URL", "sqlite:///crm.db")

# A limit would let a few bad rows hold up every later night.
job = Job("sync", max_failed_records=-1)
job.schedule(cron="0 2 * * *", timezone="Europe/Berlin")


@job.input
def changed():
    query = "SELECT id, name, email, updated_at FROM customers"
    return sql.select(SHOP, query, watermark="updated_at", lookback="10m")


@job.step
def tidy(customer: dict) -> None:
    if not customer["email"]:
        raise BadRecord("The customer has no mail address.")
    customer["email"] = customer["email"].strip().lower()


# With the condition, retrying an old night's failure cannot undo a later change.
STORE = """
    INSERT INTO contacts (id, name, email, updated_at) VALUES (:id, :name, :email, :updated_at)
    ON CONFLICT (id) DO UPDATE
    SET name = excluded.name, email = excluded.email, updated_at = excluded.updated_at
    WHERE excluded.updated_at >= contacts.updated_at
"""
job.aggregator(sql.execute(CRM, STORE), name="store")
