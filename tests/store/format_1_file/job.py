import os

from hinny import Job, Stop
from hinny.connectors import files, sql

job = Job("file")
job.input(lambda: files.read("tx.csv"))


@job.step
def hold(row):
    if not os.path.exists("go on"):
        raise Stop("Not yet.")


job.aggregator(sql.insert("sqlite:///target.db", "tx"))
