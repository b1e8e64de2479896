import os

from hinny import BadRecord, Job, grouped
from hinny.connectors import files, sql

SHOP = os.environ.get("SHOP_URL", "sqlite:///shop.db")
job = Job("orders", max_failed_records="5%")
job.input(lambda feed="feed.zip": grouped(files.read(feed, member="lines.csv"), "order_id"))


@job.on_start
def check_control_total(result):
    [control] = files.read(result.params["feed"], member="control.csv")
    total = sum(int(line["quantity"]) for order in result.records() for line in order.payload)
    if total != int(control["quantity"]):
        raise BadRecord(f"The lines add up to {total} items, and the vendor says {control['quantity']}.")


job.distinct(lambda lines: lines[0]["reference"])  # The vendor may send an order again, under a new id.
job.aggregator(sql.lookup(SHOP, "prices", on="sku", into="price"))


@job.step
def price(lines):
    for line in lines:
        line["cents"] = int(line["quantity"]) * line.pop("price")["cents"]
    return {"order_id": lines[0]["order_id"], "reference": lines[0]["reference"], "lines": lines}


orders = sql.insert(SHOP, "orders", columns=["order_id", "reference"], create=True)
lines = sql.insert(SHOP, "order_lines", rows=lambda order: order["lines"], create=True)
job.aggregator(sql.together(orders, lines), name="store")
job.aggregator(files.write("orders-{instance_id}.parquet"))
