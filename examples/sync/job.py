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
    return sql.select(SHOP, query, watermark="updated_at")


@job.step
def tidy(customer: dict) -> None:
    if not customer["email"]:
        raise BadRecord("The customer has no mail address.")
    customer["email"] = customer["email"].strip().lower()


job.aggregator(sql.upsert(CRM, "contacts", key="id"), name="store")
