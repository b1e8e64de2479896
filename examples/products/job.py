"""A shop's price list, as Excel saved it, is applied to the table of products."""

import os
from datetime import date
from decimal import Decimal

from hinny import BadRecord, Job
from hinny.connectors import files, sql

SHOP = os.environ.get("SHOP_URL", "sqlite:///shop.db")
COLUMNS = {"sku": str, "name": str, "price": Decimal, "stock": int, "available_from": date}

job = Job("products", max_failed_records="30%")


@job.input
def price_list(path: str = "products.csv"):
    return files.read(path, columns=COLUMNS, encoding="cp1252")


@job.step
def check(row: dict) -> dict:
    if not (sku := row["sku"].strip()):
        raise BadRecord("The SKU is empty.")
    if row["price"] is None or row["price"] <= 0:
        raise BadRecord("The price must be above zero.")
    # The owner's further columns, such as notes, have no place in the table.
    return {**{name: row[name] for name in COLUMNS}, "sku": sku}


job.aggregator(sql.upsert(SHOP, "products", key="sku"))
