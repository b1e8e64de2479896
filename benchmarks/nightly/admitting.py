"""Prints how long the nightly file takes to reach `on_start`, with the rules for repeats `on` or `off`."""

import sys
import time
from contextlib import suppress

from hinny import Job, JobFailed, Stop
from hinny.connectors import files, sql
from hinny.connectors.files import source
from hinny.store.homes import open_home

job = Job("nightly", same_input="run" if sys.argv[1] == "off" else "refuse")
job.aggregator(sql.insert("sqlite:///target.db", "earlier", create=True))
if sys.argv[1] == "earlier":
    for day in range(10):
        files.save("earlier.csv", ({"tx_id": f"{day}-{n}", "memo": "paid"} for n in range(2000)))
        job.run(files.read("earlier.csv"))
    sys.exit()
if sys.argv[1] == "off":
    source.digest = lambda _: ""


@job.on_start
def report(_):
    print(time.perf_counter() - started)
    raise Stop


started = time.perf_counter()
with suppress(JobFailed):
    job.run(files.read("tx.csv"))
with open_home() as home, home.lease(last := next(home.instances())) as lease:
    lease.acquire()
    home.discard(last, lease)
with sql.Database("sqlite:///target.db") as target:
    target.execute("DELETE FROM hinny_receipts WHERE instance_id NOT LIKE 'nightly%'")
