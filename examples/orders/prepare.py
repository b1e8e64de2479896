"""Writes feed.zip and the shop's prices. `python prepare.py 1000` makes so many orders."""

import random
import sqlite3
import sys
import zipfile
from contextlib import closing

count, draw = int(sys.argv[1]) if sys.argv[1:] else 200, random.Random(1)
# Every fiftieth order is the one before it, sent again; and order 7 has an article that the shop does not.
lines = [
    (f"O{order}", f"R{order - (order % 50 == 0)}", "gone" if (order, n) == (7, 2) else f"S{n}", n)
    for order in range(1, count + 1)
    for n in (1, 2, 3)
]
draw.shuffle(lines)
with zipfile.ZipFile("feed.zip", "w", zipfile.ZIP_DEFLATED) as feed:
    text = "".join(f"{order},{reference},{sku},{quantity}\n" for order, reference, sku, quantity in lines)
    feed.writestr("lines.csv", f"order_id,reference,sku,quantity\n{text}")
    feed.writestr("control.csv", f"quantity\n{sum(line[3] for line in lines)}\n")
with closing(sqlite3.connect("shop.db")) as shop:
    shop.executescript(
        "CREATE TABLE IF NOT EXISTS prices (sku TEXT PRIMARY KEY, cents INTEGER);"
        "REPLACE INTO prices VALUES ('S1', 100), ('S2', 250), ('S3', 999)"
    )
