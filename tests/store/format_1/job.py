import os
import signal
import time
from datetime import datetime
from decimal import Decimal

from hinny import Job, Watermarked
from hinny.connectors import sql

job = Job("saved", block_size=4, max_concurrency=1, max_failed_records=-1)
target = sql.Database("sqlite:///target.db")


@job.input
def rows(highest: int):
    table = [{"id": n, "amount": "n/a" if n % 10 == 3 else f"{n}.25"} for n in range(1, highest + 1)]
    return Watermarked(lambda since: table, "id")


@job.step
def validate(row, record):
    record.vars["seen"] = True
    amount = Decimal("0" if os.path.exists("mended") else row["amount"])
    return {"id": row["id"], "amount": amount, "at": datetime(2026, 12, row["id"])}


@job.aggregator(size=5)
def store(group):
    target.execute_many("INSERT INTO tx VALUES (:id)", group)
    # Killed after the target's commit, so the group is left open and only its receipt tells.
    if group[0]["id"] == 11 and not os.path.exists("go on"):
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)


job.aggregator(sql.dead_letters("sqlite:///target.db"))
